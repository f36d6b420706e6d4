//! Waiting for a sidecar to reach some state.

use std::time::Duration;

use tokio::time::sleep;

/// Waits for `condition`. Polling is enough for the few moments around a sidecar's start and end,
/// and it keeps any signalling off the path of each event.
pub(super) async fn until(condition: impl Fn() -> bool) {
    while !condition() {
        sleep(Duration::from_millis(5)).await;
    }
}
