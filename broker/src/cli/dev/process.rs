//! A child process whose whole group ends when its handle is dropped.
//!
//! A command such as `go run` or `npm start` runs the plugin as a child of its own.

use std::{ffi::OsString, io, process::Stdio};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::{Child, Command};

pub(super) struct Process {
    child: Child,
    group: Pid,
}

impl Process {
    /// Starts the plugin with the user's own environment and output, unless `command` is empty.
    pub(super) fn start_plugin(
        command: &[OsString],
        variables: &[(&str, String)],
    ) -> Result<Option<Self>> {
        let Some((program, arguments)) = command.split_first() else {
            return Ok(None);
        };
        let mut command = Command::new(program);
        command.args(arguments).envs(variables.iter().cloned());
        // These would have an SDK look for its broker elsewhere.
        command
            .env_remove("HOOKWIRE_LISTEN")
            .env_remove("HOOKWIRE_TOKEN_FILE");
        let started = Self::start(&mut command);
        started
            .map(Some)
            .with_context(|| format!("cannot start `{}`", program.display()))
    }

    pub(super) fn start(command: &mut Command) -> io::Result<Self> {
        let child = command.stdin(Stdio::null()).process_group(0).spawn()?;
        let group = child.id().and_then(|id| Pid::from_raw(id.cast_signed()));
        let group = group.ok_or(io::ErrorKind::NotFound)?;
        Ok(Self { child, group })
    }

    /// Waits for the process, and returns words that complete a sentence about it.
    pub(super) async fn wait(&mut self) -> String {
        match self.child.wait().await {
            Ok(status) => format!("ended with {status}"),
            Err(error) => format!("cannot be waited for: {error}"),
        }
    }

    pub(super) fn has_succeeded(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(Some(status)) if status.success())
    }

    pub(super) fn signal(&self, signal: Signal) {
        // This fails only if the whole group has ended.
        let _ = kill_process_group(self.group, signal);
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
    }
}
