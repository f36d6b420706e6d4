//! Runs a host's code in a short-lived child process.
//!
//! That code loads other people's plugins, which may hang or start processes of their own. So the
//! child has a time limit, and nothing in its process group outlives the call.

use std::{
    io,
    process::{Output, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::Value;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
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
        let _group = kill_group_on_drop(&self.leader);
        match timeout(limit, self.leader.wait_with_output()).await {
            Ok(output) => Ok(output?),
            Err(_) => bail!("it did not finish within {limit:?}"),
        }
    }
}

/// Starts a JSON-RPC server, sends it `requests` on its standard input, and returns its reply to
/// the last of them. The input stays open, since such a server stops when that ends.
pub(crate) async fn request_reply(
    command: &mut Command,
    requests: &[Value],
    limit: Duration,
) -> Result<Value> {
    command.stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut server = command.stderr(Stdio::null()).process_group(0).spawn()?;
    let _group = kill_group_on_drop(&server);
    let pipes = server.stdin.take().zip(server.stdout.take());
    let (mut input, output) = pipes.context("it has no pipes")?;
    let mut lines = BufReader::new(output).lines();

    let exchange = async {
        let mut reply = Value::Null;
        for request in requests {
            input.write_all(format!("{request}\n").as_bytes()).await?;
            while reply["id"] != request["id"] {
                let line = lines.next_line().await?.context("it has ended")?;
                reply = serde_json::from_str(&line).unwrap_or_default();
            }
        }
        Ok(reply)
    };
    let reply = timeout(limit, exchange).await;
    reply.with_context(|| format!("it did not answer within {limit:?}"))?
}

/// Returns a guard that kills what is left of the group of `leader`, also if its future is dropped.
fn kill_group_on_drop(leader: &Child) -> impl Drop + use<> {
    let group = leader.id().and_then(|id| Pid::from_raw(id.cast_signed()));
    scopeguard::guard(group, |group| {
        if let Some(group) = group {
            // The call fails when the group has already ended, which is the usual case.
            let _ = kill_process_group(group, Signal::KILL);
        }
    })
}

/// Returns the last line of a process's error output. Python puts the cause of a failure there.
pub(crate) fn last_line(output: &[u8]) -> Option<String> {
    let text = String::from_utf8_lossy(output);
    text.trim_end().lines().last().map(str::to_owned)
}
