//! Keeps a launched sidecar's process running, and ends it in good order.
//!
//! A process that exits, never connects or stops answering is started again after a delay that
//! grows. Each process gets a token and a process group of its own, and neither outlasts it. Calls
//! wait for a process that is starting, unless the plugin is in a crash loop.

use std::{
    future::pending,
    io,
    os::unix::process::ExitStatusExt,
    process::ExitStatus,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use backon::{BackoffBuilder, ExponentialBuilder};
use hookwire_core::{access::TokenDigest, id};
use tokio::time::{sleep, sleep_until, timeout};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::{
    idle::until_idle,
    launch::Launch,
    output,
    polling::until,
    process::{Process, Signal},
    reaper::TERMINATION_GRACE,
    starts::StartPermit,
    task::SidecarTask,
};
use crate::{clock, sidecar::Phase};

const MAX_RESTART_DELAY: Duration = Duration::from_secs(5);
const RESTART_DELAYS: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(50))
    .with_max_delay(MAX_RESTART_DELAY)
    .without_max_times();
/// After a process that has lasted this long, the delays start from the shortest again.
const STEADY_AFTER: Duration = Duration::from_secs(10);
/// So many processes in a row that have not lasted are a crash loop. So is one that never connects.
const CRASH_LOOP: u32 = 3;
/// How long a process that has lost its connection may take to make another.
const RECONNECT_GRACE: Duration = Duration::from_secs(2);
/// How long the broker goes on reading the replies and output of a process that has ended.
const FINAL_READ_WITHIN: Duration = Duration::from_millis(200);

/// How a process has come to its end.
enum End {
    /// The process had nothing to do.
    Idle,
    /// The text completes a sentence whose subject is the plugin.
    Exited { how: String, had_started: bool },
}

/// Runs one process after another, until the sidecar's stop is due.
pub(super) async fn run(task: &SidecarTask, launch: &Launch) {
    let sidecar = task.sidecar();
    let mut delays = RESTART_DELAYS.build();
    let mut crashes = 0;
    while let Some(permit) = until_turn_to_start(task).await {
        let started_at = clock::now();
        let end = tokio::select! {
            end = run_process(task, launch) => end,
            never = permit.hold(&sidecar.startup) => never,
        };
        if matches!(end, Ok(End::Idle)) || clock::now() - started_at >= STEADY_AFTER {
            delays = RESTART_DELAYS.build();
            crashes = 0;
        }
        let (end, had_started) = match end {
            Ok(End::Idle) => {
                let mut process = sidecar.process.lock();
                process.pid = None;
                process.idle_reports = std::mem::take(&mut process.reports);
                continue;
            }
            Ok(End::Exited { how, had_started }) => (how, had_started),
            Err(error) => (format!("could not be started: {error}"), false),
        };
        let delay = delays.next().unwrap_or(MAX_RESTART_DELAY);
        let restart_at = clock::now() + delay;

        // The end is noted before the waiting calls fail, because their failures quote it.
        {
            let mut process = sidecar.process.lock();
            process.pid = None;
            process.last_end.clone_from(&end);
            process.reports.clear();
        }
        sidecar.update(|exchange| exchange.handle_exit(restart_at));
        crashes = CRASH_LOOP.min(crashes + 1);
        if !had_started || crashes == CRASH_LOOP {
            sidecar.startup.set_phase(Phase::Settled);
        }
        if task.is_stop_due() {
            return;
        }

        // The backoff computes in floating point, which leaves stray nanoseconds.
        let shown = Duration::from_millis(delay.as_millis() as u64);
        tracing::warn!("the plugin {end}; restarting it in {shown:?}");
        tokio::select! {
            biased;
            () = task.until_stop_is_due() => return,
            () = sleep_until(restart_at.into()) => sidecar.process.lock().restarts += 1,
        }
    }
}

/// Waits until a process is needed and may start. Returns `None` if the sidecar stops first.
async fn until_turn_to_start(task: &SidecarTask) -> Option<StartPermit> {
    let sidecar = task.sidecar();
    let startup = &sidecar.startup;
    let turn = async {
        task.managed.until_predecessors_have_ended().await;
        if startup.phase() == Phase::Idle {
            startup.until_work().await;
            startup.set_phase(Phase::Resuming);
        }
        let plugin = task.managed.key.plugin();
        let is_builtin = task.managed.is_plain_builtin;
        task.lifecycle
            .starts
            .acquire(plugin, is_builtin, startup)
            .await
    };
    tokio::select! {
        biased;
        () = task.until_too_late_to_start() => None,
        permit = turn => Some(permit),
    }
}

/// Runs one process to its end, and says how it ended.
async fn run_process(task: &SidecarTask, launch: &Launch) -> io::Result<End> {
    let lifecycle = &task.lifecycle;
    let sidecar = task.sidecar();
    let started_at = clock::now();
    let had_started = AtomicBool::new(false);
    let exited = |how: &str| End::Exited {
        how: how.to_owned(),
        had_started: had_started.load(Ordering::Relaxed),
    };
    let token = id::random();
    let digest = TokenDigest::of(&token);
    lifecycle.tokens.register(digest, sidecar);
    let _valid = scopeguard::guard((), |()| lifecycle.tokens.revoke(digest, sidecar));
    let (mut launched, printed) = tokio::select! {
        started = launch.start(task, &token) => started?,
        () = task.until_too_late_to_start() => return Ok(exited("was stopped")),
    };

    let process = &mut launched.process;
    let pid = Some(process.group().id());
    sidecar.process.lock().pid = pid;
    tracing::debug!(pid, "launched");
    let forwarding = output::forward(printed, Arc::clone(sidecar)).in_current_span();
    let forwarding = lifecycle.health.supervise("plugin output", forwarding);
    let forwarding = AbortOnDropHandle::new(tokio::spawn(forwarding));

    let becoming_idle = async {
        until(|| task.managed.has_started()).await;
        had_started.store(true, Ordering::Relaxed);
        sidecar.startup.set_phase(Phase::Settled);
        until_idle(task, clock::now() - started_at).await;
    };
    let mut has_crashed = false;
    let end = tokio::select! {
        status = process.wait() => status.map(|status| {
            has_crashed = !was_killed(status);
            exited(&format!("ended with {status}"))
        }),
        symptom = until_unresponsive(task) => {
            terminate(process).await;
            Ok(exited(&symptom))
        }
        // A process that is told to drain exits by itself, which the first branch sees. So this
        // branch completes only if the process could not be told, or is out of time.
        () = task.drain_when_due(pending()) => {
            terminate(process).await;
            Ok(exited("was stopped"))
        }
        () = becoming_idle => {
            terminate(process).await;
            Ok(End::Idle)
        }
    };
    // From this moment calls wait for the next process, until it is known to be a crash loop.
    if let Ok(End::Exited {
        had_started: true, ..
    }) = end
    {
        sidecar.startup.set_phase(Phase::Starting);
    }
    // The process may have left children behind.
    drop(launched);

    // The last replies may still be in the socket, and the reason for a crash in the pipe.
    let final_read = async {
        until(|| task.has_no_connection()).await;
        forwarding.await
    };
    if let Ok(Ok(Some(Err(error)))) = timeout(FINAL_READ_WITHIN, final_read).await {
        tracing::warn!(%error, "could not read all of the plugin's output");
    }
    if !has_crashed {
        sidecar.update(|exchange| exchange.handle_kill(clock::now()));
    }
    end
}

/// Whether a process was ended by one of the signals that operators send.
fn was_killed(status: ExitStatus) -> bool {
    let signals = [
        Signal::SIGHUP,
        Signal::SIGINT,
        Signal::SIGKILL,
        Signal::SIGTERM,
    ];
    // A shell between the broker and the plugin reports a signal as 128 plus its number.
    let signal = status.signal().or(status.code().map(|code| code - 128));
    signals.iter().any(|&sent| signal == Some(sent as i32))
}

/// Waits until the process counts as hung, and returns the symptom.
async fn until_unresponsive(task: &SidecarTask) -> String {
    let limit = task.limits.unresponsive;
    let sidecar = task.sidecar();
    let started_at = clock::now();
    let mut last_connected_at: Option<Instant> = None;
    loop {
        sleep(task.check_interval()).await;
        let now = clock::now();
        if task.managed.is_connected() {
            last_connected_at = Some(now);
        }
        match last_connected_at {
            None if now - started_at >= limit => {
                return format!("did not connect within {limit:?}");
            }
            // A process that was drained has the rest of the drain limit to save its state.
            Some(connected_at) if now - connected_at >= RECONNECT_GRACE && !task.is_stop_due() => {
                return "lost its connection, or stopped answering pings".to_owned();
            }
            _ => {}
        }
        if sidecar.exchange().silent_stream(now, limit).is_some() {
            return format!("answered no call for {limit:?}");
        }
    }
}

/// Ends a process. One that is stuck in the kernel outlasts even SIGKILL, and is not waited for.
async fn terminate(process: &mut Process) {
    process.group().signal(Signal::SIGTERM);
    if timeout(TERMINATION_GRACE, process.wait()).await.is_err() {
        process.group().signal(Signal::SIGKILL);
        process.kill();
        drop(timeout(TERMINATION_GRACE, process.wait()).await);
    }
}
