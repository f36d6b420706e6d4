//! Runs one script. If the call is given up, the script's whole process group is killed.

use std::{
    future::pending,
    io,
    process::{ExitStatus, Stdio},
    time::Duration,
};

use hookwire_sdk::{Result, Retry};
use rustix::{
    io::Errno,
    process::{Pid, Signal, kill_process_group},
};
use serde::de::IgnoredAny;
use tokio::{
    io::AsyncWriteExt,
    process::{Child, ChildStdin, Command},
    time::{Instant, timeout_at},
};

use super::output::Output;

/// How a script ended, and what it printed.
pub(super) struct Finished {
    pub(super) status: ExitStatus,
    pub(super) stdout: Vec<u8>,
    pub(super) stderr: String,
}

/// Runs `command` with `input`. If this future is dropped or fails, the script's whole process
/// group is killed, unless the script has ended.
///
/// A script that has ended has answered. If it has printed no answer, and a process that it left
/// behind still could, that process gets until `answer_within` from the start.
pub(super) async fn run(
    mut command: Command,
    input: &[u8],
    answer_within: Duration,
) -> Result<Finished> {
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .process_group(0);
    let mut child = command.spawn().map_err(|error| {
        let program = command.as_std().get_program().display();
        // The script has not seen the event, so an observer must get it again (promise P7).
        Retry::new(format!("cannot run `{program}`: {error}"))
    })?;
    let group = KillOnDrop::group_of(&child);
    let (Some(stdin), Some(stdout), Some(stderr)) =
        (child.stdin.take(), child.stdout.take(), child.stderr.take())
    else {
        return Err("the script has no pipes".into());
    };

    let mut output = Output::new(stdout, stderr);
    let answer_by = Instant::now() + answer_within;
    // All three pipes are served together, or a script that fills one of them would hang.
    let serving = async {
        tokio::try_join!(write_stdin(stdin, input), output.read_until(|_| false))?;
        pending().await
    };
    let status = tokio::select! {
        status = child.wait() => status?,
        failed = serving => return failed,
    };
    // As in Hermes, a script that ends in time may leave background processes running.
    group.disarm();

    // Such a process holds the pipes open. It may also be what passes the answer on, as `tee` does.
    let has_answer = |stdout: &[u8]| serde_json::from_slice::<IgnoredAny>(stdout).is_ok();
    output.read_waiting()?;
    if let Ok(read) = timeout_at(answer_by, output.read_until(has_answer)).await {
        read?;
    }
    let (stdout, stderr) = output.finish();
    Ok(Finished {
        status,
        stdout,
        stderr,
    })
}

/// Writes the input, and closes the pipe.
async fn write_stdin(mut pipe: ChildStdin, input: &[u8]) -> io::Result<()> {
    match pipe.write_all(input).await {
        // A script need not read its input.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written,
    }
}

/// Kills a process group when dropped, which is how a cancelled call's script is stopped.
struct KillOnDrop {
    group: Option<Pid>,
}

impl KillOnDrop {
    fn group_of(leader: &Child) -> Self {
        let group = leader.id().and_then(|id| Pid::from_raw(id.cast_signed()));
        Self { group }
    }

    fn disarm(mut self) {
        self.group = None;
    }
}

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        let Some(group) = self.group else {
            return;
        };
        match kill_process_group(group, Signal::KILL) {
            // `SRCH` means that the group has already ended.
            Ok(()) | Err(Errno::SRCH) => {}
            Err(error) => eprintln!("cannot kill a script's process group: {error}"),
        }
    }
}
