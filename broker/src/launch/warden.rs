//! Makes launched processes die with the broker, even when it is killed.
//!
//! The warden is a small process that reads process groups from a pipe, and ends them when the pipe closes. Unlike
//! Linux's parent-death signal, that also reaches a plugin's own children, and works on other systems.

use std::{
    collections::HashSet,
    io::{self, BufRead, Write},
    os::unix::process::CommandExt,
    path::Path,
    process::{Child, Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process_group, test_kill_process_group};

/// Between SIGTERM and SIGKILL: enough for a plugin to end what it has started in groups of their own.
pub(super) const TERMINATION_GRACE: Duration = Duration::from_millis(500);

/// The broker's end of the pipe.
pub(super) struct Warden(Mutex<Child>);

impl Warden {
    pub(super) fn start(hookwire: &Path) -> io::Result<Self> {
        let mut command = Command::new(hookwire);
        // Its own group keeps it out of reach of a Ctrl-C that is meant for the broker.
        command
            .arg("warden")
            .env_clear()
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .process_group(0);
        command.spawn().map(|child| Self(Mutex::new(child)))
    }

    pub(super) fn watch(&self, group: Pid) {
        self.tell(group.as_raw_pid());
    }

    pub(super) fn forget(&self, group: Pid) {
        self.tell(-group.as_raw_pid());
    }

    fn tell(&self, line: i32) {
        if let Some(Err(error)) = self
            .0
            .lock()
            .stdin
            .as_mut()
            .map(|pipe| pipe.write_all(format!("{line}\n").as_bytes()))
        {
            tracing::error!(%error, "the warden is gone, so plugins may outlive a broker that is killed; restart it");
        }
    }

    /// Closes the pipe, and waits for the warden to end.
    pub(super) fn dismiss(&self) -> io::Result<()> {
        self.0.lock().wait().map(drop)
    }
}

/// Signals a whole process group, and wakes it if it is stopped.
pub(crate) fn signal_group(group: Pid, signal: Signal) {
    for signal in [signal, Signal::CONT] {
        match kill_process_group(group, signal) {
            Ok(()) | Err(rustix::io::Errno::SRCH) => {}
            Err(error) => {
                tracing::warn!(%error, group = group.as_raw_pid(), "cannot signal a plugin's processes")
            }
        }
    }
}

/// The warden itself: `hookwire warden`.
pub(crate) fn run() {
    let mut groups = HashSet::new();
    for line in io::stdin().lock().lines().map_while(Result::ok) {
        match line.parse::<i32>() {
            // Group 1 would mean every process.
            Ok(group @ 2..) => groups.extend(Pid::from_raw(group)),
            Ok(forgotten) => groups.retain(|group| -group.as_raw_pid() != forgotten),
            Err(_) => {}
        }
    }
    groups
        .iter()
        .for_each(|&group| signal_group(group, Signal::TERM));
    let terminated = Instant::now();
    while !groups.is_empty() && terminated.elapsed() < TERMINATION_GRACE {
        thread::sleep(Duration::from_millis(10));
        groups.retain(|&group| test_kill_process_group(group).is_ok());
    }
    groups
        .iter()
        .for_each(|&group| signal_group(group, Signal::KILL));
}
