//! Makes launched processes end with the broker, even when the broker is killed.
//!
//! The *reaper* is a small process that reads the ids of process groups from a pipe, and ends those
//! groups when the pipe closes. Unlike Linux's parent-death signal, this also reaches a plugin's
//! own children, and it works on other systems.
//!
//! A line in the pipe with a positive number adds a group, and its negative removes the group. An
//! empty line is a ping, which the reaper answers with an empty line. The broker never waits to
//! write. It replaces a reaper that has ended, has missed a line or does not answer a ping.

use std::{
    collections::HashSet,
    io::{self, BufRead, Write},
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use rustix::process::{Pid, test_kill_process_group};
use tokio::{
    io::AsyncReadExt,
    time::{sleep, timeout, timeout_at},
};

use super::{
    Lifecycle,
    process::{Group, Input, Launcher, Output, Process, Signal},
};

/// The time between SIGTERM and SIGKILL. It is enough for a plugin to end the processes that it has
/// started in groups of their own.
pub(super) const TERMINATION_GRACE: Duration = Duration::from_millis(500);
const PING_EVERY: Duration = Duration::from_secs(1);
const ANSWER_WITHIN: Duration = Duration::from_secs(3);
const PART: &str = "reaper";

/// The broker's handle to the reaper.
pub(super) struct Reaper {
    watched: Mutex<Watched>,
    /// The supervisor holds this lock until the broker stops.
    running: tokio::sync::Mutex<Running>,
}

struct Watched {
    groups: HashSet<Group>,
    /// `None` once the broker has stopped.
    pipe: Option<Input>,
    has_missed_a_line: bool,
}

struct Running {
    process: Process,
    answers: Output,
}

impl Reaper {
    pub(super) fn start(launcher: &Launcher) -> io::Result<Self> {
        let (process, pipe, answers) = launcher.start_reaper()?;
        Ok(Self {
            watched: Mutex::new(Watched {
                groups: HashSet::new(),
                pipe: Some(pipe),
                has_missed_a_line: false,
            }),
            running: tokio::sync::Mutex::new(Running { process, answers }),
        })
    }

    pub(super) fn watch(&self, group: Group) {
        let mut watched = self.watched.lock();
        watched.groups.insert(group);
        watched.send(&group.id().to_string());
    }

    /// Call this once the group has ended, since the system may then give its id to another.
    pub(super) fn forget(&self, group: Group) {
        let mut watched = self.watched.lock();
        watched.groups.remove(&group);
        watched.send(&format!("-{}", group.id()));
    }

    /// Kills the groups that are left, and then the reaper. The wait for the reaper's end lasts
    /// until `deadline` at most.
    pub(super) async fn stop(&self, deadline: tokio::time::Instant) {
        let left = self.watched.lock().groups.clone();
        for group in left {
            group.signal(Signal::SIGKILL);
            self.forget(group);
        }

        let exit = async {
            let process = &mut self.running.lock().await.process;
            process.kill();
            process.wait().await
        };
        // The system cleans up after a reaper that takes longer.
        drop(timeout_at(deadline, exit).await);
        // Closing the pipe ends the reaper too. A supervisor that still ran would replace it.
        self.watched.lock().pipe = None;
    }

    /// Waits until the reaper has failed, and says how.
    async fn until_failed(&self, running: &mut Running) -> &'static str {
        loop {
            self.watched.lock().send("");
            match timeout(ANSWER_WITHIN, running.answers.read_u8()).await {
                Ok(Ok(_)) => {}
                Ok(Err(_)) => return "has ended",
                Err(_) => return "does not answer",
            }
            if self.watched.lock().has_missed_a_line {
                return "has fallen behind";
            }
            if timeout(PING_EVERY, running.process.wait()).await.is_ok() {
                return "has ended";
            }
        }
    }

    /// Tells a new reaper all the groups.
    fn switch_to(&self, pipe: Input) {
        let mut watched = self.watched.lock();
        watched.pipe = Some(pipe);
        watched.has_missed_a_line = false;
        for group in watched.groups.clone() {
            watched.send(&group.id().to_string());
        }
    }
}

impl Watched {
    fn send(&mut self, line: &str) {
        if let Some(pipe) = &mut self.pipe {
            self.has_missed_a_line |= pipe.write_line(line).is_err();
        }
    }
}

/// Replaces each reaper that fails. This never returns.
pub(super) async fn supervise(lifecycle: &Arc<Lifecycle>) {
    let reaper = &lifecycle.reaper;
    let mut running = reaper.running.lock().await;
    loop {
        let failure = reaper.until_failed(&mut running).await;
        tracing::warn!("the reaper {failure}");
        // The old reaper must be dead before its pipe closes, or it would end every plugin.
        running.process.kill();

        while let Err(error) = replace(lifecycle, &mut running).await {
            let problem = format!(
                "cannot be started again, so plugins may outlive a killed broker: {error}; \
                 restart the broker"
            );
            lifecycle.health.report(PART, Some(problem));
            sleep(PING_EVERY).await;
        }
        tracing::info!("the reaper has been replaced");
        lifecycle.health.report(PART, None);
    }
}

/// Starts another reaper, and waits for its first answer.
async fn replace(lifecycle: &Arc<Lifecycle>, running: &mut Running) -> io::Result<()> {
    let shared = Arc::clone(lifecycle);
    let starting = move || shared.launcher.start_reaper();
    let (process, pipe, answers) = lifecycle.files.try_run(starting).await??;
    *running = Running { process, answers };
    lifecycle.reaper.switch_to(pipe);

    lifecycle.reaper.watched.lock().send("");
    let answer = timeout(ANSWER_WITHIN, running.answers.read_u8()).await;
    if matches!(answer, Ok(Ok(_))) {
        return Ok(());
    }
    running.process.kill();
    Err(io::Error::other("a new reaper does not answer"))
}

/// Runs the reaper until its standard input closes. The broker starts this as `hookwire reaper`.
pub fn run_reaper() {
    let mut groups = HashSet::new();
    for line in io::stdin().lock().lines().map_while(Result::ok) {
        match line.parse::<i32>() {
            // A signal to group 1 would go to every process.
            Ok(added @ 2..) => groups.extend(Pid::from_raw(added)),
            Ok(removed) => groups.retain(|group| -group.as_raw_pid() != removed),
            // The answer fails only if the broker is gone, which the next read finds out.
            Err(_) => drop(io::stdout().write_all(b"\n")),
        }
    }

    for &group in &groups {
        Group(group).signal(Signal::SIGTERM);
    }
    let terminated_at = Instant::now();
    while !groups.is_empty() && terminated_at.elapsed() < TERMINATION_GRACE {
        thread::sleep(Duration::from_millis(10));
        groups.retain(|&group| test_kill_process_group(group).is_ok());
    }
    for &group in &groups {
        Group(group).signal(Signal::SIGKILL);
    }
}
