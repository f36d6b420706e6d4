//! Starts and signals child processes, and reads from Linux's `/proc` what they use.
//!
//! No child outlives its [`Process`], so one round cannot disturb the next.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::{Child, Command},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};

/// The limit on every wait, which is far longer than anything should take.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

/// A child process. Dropping this value sends it SIGTERM and waits for it to exit.
pub(crate) struct Process {
    child: Child,
}

impl Process {
    pub(crate) fn start(command: &mut Command) -> Result<Self> {
        let child = command
            .spawn()
            .with_context(|| format!("cannot start {command:?}"))?;
        Ok(Self { child })
    }

    pub(crate) fn pid(&self) -> u32 {
        self.child.id()
    }

    pub(crate) fn has_ended(&mut self) -> bool {
        !matches!(self.child.try_wait(), Ok(None))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if !self.has_ended() {
            signal(self.pid(), Signal::TERM);
            // A stopped process handles SIGTERM only after it is continued.
            signal(self.pid(), Signal::CONT);
        }
        if let Err(error) = self.child.wait() {
            eprintln!("cannot end process {}: {error}", self.pid());
        }
    }
}

/// A command that runs this program in another role.
pub(crate) fn role(name: &str) -> Result<Command> {
    let mut command = Command::new(env::current_exe()?);
    command.arg(name);
    Ok(command)
}

/// Compiles C `code` to a library for `LD_PRELOAD`, and returns the library's path in `folder`.
pub(crate) fn build_preload(folder: &Path, code: &str) -> Result<PathBuf> {
    let (source, library) = (folder.join("preload.c"), folder.join("preload.so"));
    fs::write(&source, code)?;
    let output = Command::new("cc")
        .args(["-O2", "-shared", "-fPIC", "-o"])
        .args([&library, &source])
        .output()
        .context("cannot run the C compiler `cc`")?;
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{errors}");
    Ok(library)
}

/// Sends a signal, unless the process has already gone.
pub(crate) fn signal(pid: u32, signal: Signal) {
    if let Some(pid) = Pid::from_raw(pid.cast_signed()) {
        let _ = kill_process(pid, signal);
    }
}

/// Repeats `attempt` until it gives a value. `what` completes "gave up waiting until ...".
pub(crate) async fn until<T>(what: &str, mut attempt: impl AsyncFnMut() -> Option<T>) -> Result<T> {
    let attempts = async {
        loop {
            if let Some(found) = attempt().await {
                return found;
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(PATIENCE, attempts)
        .await
        .with_context(|| format!("gave up waiting until {what}"))
}

/// What a process holds at one moment.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Usage {
    /// The resident memory.
    pub(crate) mebibytes: f64,
    /// The part of that which is the process's own, and not a cached copy of a file.
    pub(crate) anonymous_mebibytes: f64,
    pub(crate) threads: f64,
    pub(crate) descriptors: f64,
}

impl Usage {
    pub(crate) fn of(pid: u32) -> Result<Self> {
        let status = fs::read_to_string(format!("/proc/{pid}/status"))
            .context("this needs Linux's /proc")?;
        // A zombie's status has no `VmRSS`.
        let field = |name| status_field(&status, name).context("the process has ended");
        Ok(Self {
            mebibytes: field("VmRSS:")? / 1024.0,
            anonymous_mebibytes: field("RssAnon:")? / 1024.0,
            threads: field("Threads:")?,
            descriptors: fs::read_dir(format!("/proc/{pid}/fd"))?.count() as f64,
        })
    }
}

/// The proportional set size of a process and all its descendants, in MiB. This counts a page that
/// they share only once.
pub(crate) fn tree_mebibytes(pid: u32) -> Result<f64> {
    let rollup = fs::read_to_string(format!("/proc/{pid}/smaps_rollup"))?;
    let mut total = status_field(&rollup, "Pss:").unwrap_or(0.0) / 1024.0;
    for entry in fs::read_dir("/proc")? {
        let path = entry?.path();
        let child = path
            .file_name()
            .and_then(|name| name.to_str()?.parse().ok());
        let status = fs::read_to_string(path.join("status")).unwrap_or_default();
        if let Some(child) = child
            && status_field(&status, "PPid:") == Some(pid.into())
        {
            // A child that has ended meanwhile uses nothing.
            total += tree_mebibytes(child).unwrap_or(0.0);
        }
    }
    Ok(total)
}

/// The number on the line of `/proc/PID/status` that starts with `name`.
fn status_field(status: &str, name: &str) -> Option<f64> {
    let value = status.lines().find_map(|line| line.strip_prefix(name))?;
    value.split_whitespace().next()?.parse().ok()
}

/// The processor time that the present threads of a process have used, in microseconds.
pub(crate) fn processor_micros(pid: u32) -> Result<f64> {
    let mut nanos = 0.0;
    for thread in fs::read_dir(format!("/proc/{pid}/task"))? {
        // A thread that has ended meanwhile has no file.
        let figures = fs::read_to_string(thread?.path().join("schedstat")).unwrap_or_default();
        nanos += status_field(&figures, "").unwrap_or(0.0);
    }
    ensure!(nanos > 0.0, "this needs Linux's /proc/PID/schedstat");
    Ok(nanos / 1e3)
}
