//! Runs one script, so that nothing of it outlives a call that is given up.

use std::{
    io,
    process::{ExitStatus, Stdio},
};

use hookwire_sdk::{Result, proto::wire};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    process::Command,
};

const KEPT_STDERR_BYTES: u64 = 4096;

pub(super) struct Finished {
    pub(super) status: ExitStatus,
    pub(super) stdout: Vec<u8>,
    pub(super) stderr: String,
}

/// Runs `command` with `input`. If this future is dropped or fails, the script's whole process group is killed.
pub(super) async fn run(mut command: Command, input: &[u8]) -> Result<Finished> {
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .process_group(0)
        .spawn()
        .map_err(|error| {
            format!(
                "cannot run `{}`: {error}",
                command.as_std().get_program().display()
            )
        })?;
    let mut group = KillOnDrop(child.id().and_then(|id| Pid::from_raw(id.cast_signed())));
    let (Some(mut stdin), Some(stdout), Some(mut stderr)) =
        (child.stdin.take(), child.stdout.take(), child.stderr.take())
    else {
        return Err("the script has no pipes".into());
    };

    let write = async move {
        match stdin.write_all(input).await {
            // A script need not read its input.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            written => written,
        }
    };
    let read_stdout = async {
        let output = read_up_to(stdout, wire::MAX_FRAME_BYTES as u64).await?;
        let is_whole = output.len() < wire::MAX_FRAME_BYTES;
        is_whole
            .then_some(output)
            .ok_or_else(|| io::Error::other("the script printed 32 MiB or more"))
    };
    let read_stderr = async {
        let kept = read_up_to(&mut stderr, KEPT_STDERR_BYTES).await?;
        tokio::io::copy(&mut stderr, &mut tokio::io::sink())
            .await
            .map(|_| kept)
    };
    let ((), stdout, stderr) = tokio::try_join!(write, read_stdout, read_stderr)?;
    // Reaped last, so that the group's id cannot be reused while we might still signal it.
    let status = child.wait().await?;
    // As in Hermes, a script that ends in time may leave helpers running.
    group.0 = None;
    Ok(Finished {
        status,
        stdout,
        stderr: String::from_utf8_lossy(&stderr).trim().to_owned(),
    })
}

async fn read_up_to(pipe: impl AsyncRead + Unpin, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    pipe.take(limit).read_to_end(&mut bytes).await?;
    Ok(bytes)
}

struct KillOnDrop(Option<Pid>);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        if let Some(Err(error)) = self.0.map(|group| kill_process_group(group, Signal::KILL))
            && error != rustix::io::Errno::SRCH
        {
            eprintln!("cannot kill a script's process group: {error}");
        }
    }
}
