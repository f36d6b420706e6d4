//! Keeps a launched sidecar's process running, and ends it in good order.
//!
//! A process that exits, never connects or stops answering is started again after a delay that
//! grows. Each process gets a token and a process group of its own, and neither outlasts it.

use std::{
    future::pending,
    io,
    sync::Arc,
    time::{Duration, Instant},
};

use backon::{BackoffBuilder, ExponentialBuilder};
use hookwire_core::{access::TokenDigest, id};
use tokio::time::{sleep, sleep_until, timeout};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::{
    launch::Launch,
    output,
    polling::until,
    process::{Process, Signal},
    reaper::TERMINATION_GRACE,
    task::SidecarTask,
};
use crate::clock;

const MAX_RESTART_DELAY: Duration = Duration::from_secs(5);
const RESTART_DELAYS: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(50))
    .with_max_delay(MAX_RESTART_DELAY)
    .without_max_times();
/// After a process that has lasted this long, the delays start from the shortest again.
const STEADY_AFTER: Duration = Duration::from_secs(10);
/// How long a process that has lost its connection may take to make another.
const RECONNECT_GRACE: Duration = Duration::from_secs(2);
/// How long the broker goes on reading the replies and output of a process that has ended.
const FINAL_READ_WITHIN: Duration = Duration::from_millis(200);

/// Runs one process after another, until the sidecar's stop is due.
pub(super) async fn run(task: &SidecarTask, launch: &Launch) {
    let sidecar = task.sidecar();
    let mut delays = RESTART_DELAYS.build();
    loop {
        let started_at = clock::now();
        let end = match run_process(task, launch).await {
            Ok(end) => end,
            Err(error) => format!("could not be started: {error}"),
        };
        if clock::now() - started_at >= STEADY_AFTER {
            delays = RESTART_DELAYS.build();
        }
        let delay = delays.next().unwrap_or(MAX_RESTART_DELAY);
        let restart_at = clock::now() + delay;

        // The end is noted before the waiting calls fail, because their failures quote it.
        {
            let mut process = sidecar.process.lock();
            process.pid = None;
            process.last_end.clone_from(&end);
            process.problems.clear();
        }
        sidecar.update(|exchange| exchange.handle_exit(restart_at));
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

/// Runs one process to its end, and says how it ended.
async fn run_process(task: &SidecarTask, launch: &Launch) -> io::Result<String> {
    let lifecycle = &task.lifecycle;
    let sidecar = task.sidecar();
    let token = id::random();
    let digest = TokenDigest::of(&token);
    lifecycle.tokens.register(digest, sidecar);
    let _valid = scopeguard::guard((), |()| lifecycle.tokens.revoke(digest, sidecar));
    let (mut launched, printed) = tokio::select! {
        started = launch.start(task, &token) => started?,
        () = task.until_too_late_to_start() => return Ok("was stopped".to_owned()),
    };

    let process = &mut launched.process;
    let pid = Some(process.group().id());
    sidecar.process.lock().pid = pid;
    tracing::debug!(pid, "launched");
    let forwarding = output::forward(printed, Arc::clone(sidecar)).in_current_span();
    let forwarding = lifecycle.health.supervise("plugin output", forwarding);
    let forwarding = AbortOnDropHandle::new(tokio::spawn(forwarding));

    let end = tokio::select! {
        status = process.wait() => status.map(|status| format!("ended with {status}")),
        symptom = until_unresponsive(task) => {
            terminate(process).await;
            Ok(symptom)
        }
        // A process that is told to drain exits by itself, which the first branch sees. So this
        // branch completes only if the process could not be told, or is out of time.
        () = task.drain_when_due(pending()) => {
            terminate(process).await;
            Ok("was stopped".to_owned())
        }
    };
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
    end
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
        sidecar.update(|exchange| exchange.handle_tick(now));

        if task.managed.is_connected() {
            last_connected_at = Some(now);
        }
        match last_connected_at {
            None if now - started_at >= limit => {
                return format!("did not connect within {limit:?}");
            }
            Some(connected_at) if now - connected_at >= RECONNECT_GRACE => {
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
    process.group().signal(Signal::TERM);
    if timeout(TERMINATION_GRACE, process.wait()).await.is_err() {
        process.kill();
        drop(timeout(TERMINATION_GRACE, process.wait()).await);
    }
}
