//! Runs one script. If the call is given up, the script's whole process group is killed.

use std::{
    io,
    process::{ExitStatus, Stdio},
};

use hookwire_sdk::{Result, Retry, proto::wire};
use rustix::{
    io::Errno,
    process::{Pid, Signal, kill_process_group},
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::{Child, ChildStderr, ChildStdin, ChildStdout, Command},
};

const KEPT_STDERR_BYTES: u64 = 4096;

/// How a script ended, and what it printed.
pub(super) struct Finished {
    pub(super) status: ExitStatus,
    pub(super) stdout: Vec<u8>,
    pub(super) stderr: String,
}

/// Runs `command` with `input`. If this future is dropped or fails, the script's whole process
/// group is killed.
pub(super) async fn run(mut command: Command, input: &[u8]) -> Result<Finished> {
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

    // All three pipes are served together, or a script that fills one of them would hang.
    let ((), stdout, stderr) = tokio::try_join!(
        write_stdin(stdin, input),
        read_stdout(stdout),
        read_stderr(stderr)
    )?;

    // The script is reaped last, so that the group's id cannot be reused while we might still
    // signal it.
    let status = child.wait().await?;
    // As in Hermes, a script that ends in time may leave background processes running.
    group.disarm();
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

async fn read_stdout(pipe: ChildStdout) -> io::Result<Vec<u8>> {
    let mut output = Vec::new();
    pipe.take(wire::MAX_FRAME_BYTES as u64)
        .read_to_end(&mut output)
        .await?;
    if output.len() >= wire::MAX_FRAME_BYTES {
        return Err(io::Error::other("the script printed 32 MiB or more"));
    }
    Ok(output)
}

/// Returns the start of stderr. The rest is read and discarded, so that the script does not block.
async fn read_stderr(mut pipe: ChildStderr) -> io::Result<String> {
    let mut kept = Vec::new();
    (&mut pipe)
        .take(KEPT_STDERR_BYTES)
        .read_to_end(&mut kept)
        .await?;
    tokio::io::copy(&mut pipe, &mut tokio::io::sink()).await?;
    Ok(String::from_utf8_lossy(&kept).trim().to_owned())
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
