//! A process that takes part in a round.

use std::{
    path::Path,
    process::{Child, Command},
    time::Duration,
};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};

/// It is ended when this is dropped.
pub(crate) struct Party(Child);

impl Party {
    /// Starts `command`, and waits until it has made its socket.
    pub(crate) async fn listening(command: &mut Command, socket: &Path) -> Result<Self> {
        let party = Self(command.spawn().with_context(|| format!("cannot start {command:?}"))?);
        let made = async {
            while !socket.exists() {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        };
        tokio::time::timeout(Duration::from_secs(10), made)
            .await
            .with_context(|| format!("{command:?} does not listen"))?;
        Ok(party)
    }
}

impl Drop for Party {
    fn drop(&mut self) {
        let signalled = kill_process(Pid::from_child(&self.0), Signal::TERM).map_err(std::io::Error::from);
        if let Err(error) = signalled.and_then(|()| self.0.wait()) {
            eprintln!("cannot end process {}: {error}", self.0.id());
        }
    }
}
