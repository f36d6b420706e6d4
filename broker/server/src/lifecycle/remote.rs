//! Looks after a sidecar whose process the broker has not launched.
//!
//! The broker cannot restart such a process. It only hangs up on one that has stopped answering, so
//! that calls fail at once or go to another replica.

use tokio::time::sleep;

use super::{polling::until, task::SidecarTask};
use crate::clock;

/// Runs `connecting` until the sidecar has drained.
pub(super) async fn run(task: &SidecarTask, connecting: impl Future<Output = ()>) {
    let hanging_up = until(|| task.has_no_connection());
    tokio::select! {
        () = connecting => {}
        () = disconnect_silent_streams(task) => {}
        () = task.drain_when_due(hanging_up) => {}
    }
}

/// Hangs up on each stream that has stopped answering. This never returns.
async fn disconnect_silent_streams(task: &SidecarTask) {
    let limit = task.limits.unresponsive;
    loop {
        sleep(task.check_interval()).await;
        let now = clock::now();
        task.sidecar().update(|exchange| {
            exchange.handle_tick(now);
            if let Some(stream) = exchange.silent_stream(now, limit) {
                tracing::warn!("hung up on the plugin, which answered no call for {limit:?}");
                exchange.handle_disconnect(stream, now);
            }
        });
    }
}
