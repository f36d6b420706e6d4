//! Makes launched processes end with the broker, even when the broker is killed.
//!
//! The *reaper* is a small process that reads the ids of process groups from a pipe, and ends those
//! groups when the pipe closes. Unlike Linux's parent-death signal, this also reaches a plugin's
//! own children, and it works on other systems.
//!
//! Each line in the pipe is a number. A positive one adds a group, and its negative removes it.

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
use rustix::{
    io::Errno,
    process::{Pid, Signal, kill_process_group, test_kill_process_group},
};

/// The time between SIGTERM and SIGKILL. It is enough for a plugin to end the processes that it has
/// started in groups of their own.
pub(super) const TERMINATION_GRACE: Duration = Duration::from_millis(500);

/// The broker's handle to the reaper.
pub(super) struct Reaper {
    process: Mutex<Child>,
}

impl Reaper {
    pub(super) fn start(hookwire: &Path) -> io::Result<Self> {
        let process = Command::new(hookwire)
            .arg("reaper")
            .env_clear()
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            // A group of its own keeps the reaper from a Ctrl-C that is meant for the broker.
            .process_group(0)
            .spawn()?;
        Ok(Self {
            process: Mutex::new(process),
        })
    }

    pub(super) fn watch(&self, group: Pid) {
        self.send(group.as_raw_pid());
    }

    /// Call this once the group has ended, since the system may then give its id to another.
    pub(super) fn forget(&self, group: Pid) {
        self.send(-group.as_raw_pid());
    }

    /// Closes the pipe, and waits for the reaper to end.
    pub(super) fn stop(&self) -> io::Result<()> {
        self.process.lock().wait()?;
        Ok(())
    }

    fn send(&self, number: i32) {
        // One write for the whole line, so that a broker that is killed leaves no half of a number.
        if let Some(pipe) = &mut self.process.lock().stdin
            && let Err(error) = pipe.write_all(format!("{number}\n").as_bytes())
        {
            tracing::error!(
                %error,
                "the reaper is gone, so plugins may outlive a killed broker; restart the broker"
            );
        }
    }
}

/// Signals a whole process group, and wakes the group if it is stopped.
pub(super) fn signal_group(group: Pid, signal: Signal) {
    for signal in [signal, Signal::CONT] {
        match kill_process_group(group, signal) {
            Ok(()) | Err(Errno::SRCH) => {}
            Err(error) => {
                let group = group.as_raw_pid();
                tracing::warn!(%error, group, "cannot signal a plugin's processes");
            }
        }
    }
}

/// Runs the reaper until its standard input closes. The broker starts this as `hookwire reaper`.
pub fn run_reaper() {
    let mut groups = HashSet::new();
    for line in io::stdin().lock().lines().map_while(Result::ok) {
        match line.parse::<i32>() {
            // A signal to group 1 would go to every process.
            Ok(added @ 2..) => groups.extend(Pid::from_raw(added)),
            Ok(removed) => groups.retain(|group| -group.as_raw_pid() != removed),
            Err(_) => {}
        }
    }

    for &group in &groups {
        signal_group(group, Signal::TERM);
    }
    let terminated_at = Instant::now();
    while !groups.is_empty() && terminated_at.elapsed() < TERMINATION_GRACE {
        thread::sleep(Duration::from_millis(10));
        groups.retain(|&group| test_kill_process_group(group).is_ok());
    }
    for &group in &groups {
        signal_group(group, Signal::KILL);
    }
}
