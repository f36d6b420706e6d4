//! Looks after a sidecar whose process the broker has not launched.
//!
//! The broker cannot restart such a process. It only hangs up on one that has stopped answering, so
//! that calls fail at once or go to another replica.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::{polling::until, spec::SidecarSpec, task::SidecarTask};
use crate::{clock, sidecar::Phase};

/// How long calls wait for a plugin elsewhere to find a broker that has just started. The SDKs
/// pause for less than this between two attempts.
const FIRST_CONNECTION_WITHIN: Duration = Duration::from_secs(1);

/// Runs `connecting` until the sidecar has drained.
pub(super) async fn run(task: &SidecarTask, connecting: impl Future<Output = ()>) {
    let hanging_up = until(|| task.has_no_connection());
    tokio::select! {
        () = connecting => {}
        () = watch_streams(task) => {}
        () = task.drain_when_due(hanging_up) => {}
    }
}

/// Waits for the first connection, and then hangs up on each stream that has stopped answering.
/// This never returns.
async fn watch_streams(task: &SidecarTask) {
    // Except for a canary, a token works only once its sidecar is in force.
    if matches!(task.managed.spec, SidecarSpec::DialsIn(_)) {
        until(|| task.managed.has_been_in_force()).await;
    }
    let has_started = until(|| task.managed.has_started());
    // A plugin that has not connected by then is absent, which each call finds out for itself.
    drop(timeout(FIRST_CONNECTION_WITHIN, has_started).await);
    task.sidecar().startup.set_phase(Phase::Settled);

    let limit = task.limits.unresponsive;
    loop {
        sleep(task.check_interval()).await;
        let now = clock::now();
        task.sidecar().update(|exchange| {
            if let Some(stream) = exchange.silent_stream(now, limit) {
                tracing::warn!("hung up on the plugin, which answered no call for {limit:?}");
                exchange.handle_hang_up(stream, now);
            }
        });
    }
}
