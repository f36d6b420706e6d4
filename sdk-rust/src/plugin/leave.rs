//! How a replica stops without failing the calls that it holds: it asks its brokers to drain it.

use std::time::Duration;

use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::log::log;

const DRAINED_WITHIN: Duration = Duration::from_secs(10);

/// Has each lane ask to be drained, and waits for `streams` to end. Returns `None` if that takes
/// too long.
pub(super) async fn leave<T>(
    leaving: &CancellationToken,
    streams: impl Future<Output = T>,
) -> Option<T> {
    leaving.cancel();
    let ended = timeout(DRAINED_WITHIN, streams).await.ok();
    if ended.is_none() {
        log!("stopping with work in flight, because it took more than {DRAINED_WITHIN:?}");
    }
    ended
}
