//! Helpers for this crate's tests.

use std::time::Instant;

/// Returns a moment from which a test counts its own time.
#[expect(
    clippy::disallowed_methods,
    reason = "an `Instant` can be made in no other way"
)]
pub(crate) fn start_time() -> Instant {
    Instant::now()
}
