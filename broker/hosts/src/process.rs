//! Runs a host's code in a short-lived child process.
//!
//! That code loads other people's plugins, which may hang or start processes of their own. So the
//! child has a time limit, and nothing in its process group outlives the call.

use std::{
    io,
    process::{Output, Stdio},
    time::Duration,
};

use anyhow::{Result, bail};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{
    process::{Child, Command},
    time::timeout,
};

/// How many child processes a command runs at once to load plugins. Each is a whole interpreter.
pub const MAX_CONCURRENT_LOADS: usize = 4;

/// A child process that leads a process group of its own.
pub(crate) struct ProcessGroup {
    leader: Child,
}

impl ProcessGroup {
    /// Starts `command` with no standard input.
    pub(crate) fn spawn(command: &mut Command) -> io::Result<Self> {
        let leader = command.stdin(Stdio::null()).process_group(0).spawn()?;
        Ok(Self { leader })
    }

    /// Waits up to `limit` for the leader and for the end of any piped output, and then kills what
    /// is left of the group.
    pub(crate) async fn finish_within(self, limit: Duration) -> Result<Output> {
        let leader_id = self.leader.id();
        let group = leader_id.and_then(|id| Pid::from_raw(id.cast_signed()));
        // The guard also runs if the caller drops this future.
        scopeguard::defer! {
            if let Some(group) = group {
                // The call fails when the group has already ended, which is the usual case.
                let _ = kill_process_group(group, Signal::KILL);
            }
        }

        match timeout(limit, self.leader.wait_with_output()).await {
            Ok(output) => Ok(output?),
            Err(_) => bail!("it did not load within {limit:?}"),
        }
    }
}

/// Returns the last line of a process's error output. Python puts the cause of a failure there.
pub(crate) fn last_line(output: &[u8]) -> Option<String> {
    let text = String::from_utf8_lossy(output);
    text.trim_end().lines().last().map(str::to_owned)
}
