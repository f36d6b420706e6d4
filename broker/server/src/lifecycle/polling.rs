//! Waiting for a sidecar to reach some state.

use std::time::Duration;

use tokio::time::{Instant, sleep};

const SHORTEST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// Waits for `condition`. Polling is enough for the few moments around a sidecar's start and end,
/// and it keeps any signalling off the path of each event.
///
/// Each pause is a fifth of the time waited so far. A short wait therefore ends promptly, and
/// hundreds of long ones cost little.
pub(crate) async fn until(condition: impl Fn() -> bool) {
    let started_at = Instant::now();
    while !condition() {
        sleep((started_at.elapsed() / 5).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_long_wait_looks_only_a_few_times_a_second() {
        let looks = Cell::new(0);
        let ends_at = Instant::now() + Duration::from_secs(30);
        until(|| {
            looks.set(looks.get() + 1);
            Instant::now() >= ends_at
        })
        .await;
        assert!(looks.get() < 200, "{looks:?}");
    }
}
