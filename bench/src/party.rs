//! A process that takes part, and what the system says of it.

use std::{
    env, fs,
    process::{Child, Command},
    time::Duration,
};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};

pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

/// It is ended when this is dropped.
pub(crate) struct Party(pub(crate) Child);

impl Party {
    pub(crate) fn start(command: &mut Command) -> Result<Self> {
        Ok(Self(
            command
                .spawn()
                .with_context(|| format!("cannot start {command:?}"))?,
        ))
    }

    pub(crate) fn has_ended(&mut self) -> bool {
        !matches!(self.0.try_wait(), Ok(None))
    }
}

impl Drop for Party {
    fn drop(&mut self) {
        if !self.has_ended() {
            signal(self.0.id(), Signal::TERM);
            signal(self.0.id(), Signal::CONT);
        }
        if let Err(error) = self.0.wait() {
            eprintln!("cannot end process {}: {error}", self.0.id());
        }
    }
}

/// This program, in another role.
pub(crate) fn role(name: &str) -> Result<Command> {
    let mut command = Command::new(env::current_exe()?);
    command.arg(name);
    Ok(command)
}

/// Says whether the process was still there.
pub(crate) fn signal(pid: u32, signal: Signal) -> bool {
    Pid::from_raw(pid.cast_signed()).is_some_and(|pid| kill_process(pid, signal).is_ok())
}

pub(crate) async fn until<T>(what: &str, mut attempt: impl AsyncFnMut() -> Option<T>) -> Result<T> {
    let attempts = async {
        loop {
            match attempt().await {
                Some(found) => return found,
                None => tokio::time::sleep(Duration::from_millis(5)).await,
            }
        }
    };
    tokio::time::timeout(PATIENCE, attempts)
        .await
        .with_context(|| format!("gave up waiting until {what}"))
}

/// What a process holds.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Usage {
    pub(crate) mebibytes: f64,
    pub(crate) threads: f64,
    pub(crate) descriptors: f64,
}

impl Usage {
    pub(crate) fn of(pid: u32) -> Result<Self> {
        let status = fs::read_to_string(format!("/proc/{pid}/status"))
            .context("this needs Linux's /proc")?;
        let field = |name| {
            status.lines().find_map(|line| {
                line.strip_prefix(name)?
                    .split_whitespace()
                    .next()?
                    .parse::<f64>()
                    .ok()
            })
        };
        let (kibibytes, threads) = field("VmRSS:")
            .zip(field("Threads:"))
            .context("the process has ended")?;
        Ok(Self {
            mebibytes: kibibytes / 1024.0,
            threads,
            descriptors: fs::read_dir(format!("/proc/{pid}/fd"))?.count() as f64,
        })
    }
}
