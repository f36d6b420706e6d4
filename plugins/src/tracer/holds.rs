//! Keeps the events of a span unacknowledged until the span has been sent.
//!
//! The broker sends nothing more while too much is unacknowledged. If open spans held all of that,
//! the events that end them could never come. So open spans may hold only half of it. Beyond that
//! allowance an event is acknowledged at once, and its span does not survive a restart.

use std::sync::{Arc, LazyLock};

use hookwire_sdk::{Event, Hold};
use prost::Message;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Half of the bytes that the broker leaves unacknowledged.
const ALLOWANCE_BYTES: usize = 4 << 20;
/// Each event counts as at least this large, which keeps open spans to half of the broker's 1024
/// events.
const MIN_EVENT_BYTES: usize = ALLOWANCE_BYTES / 512;

/// The allowance of the whole process, with one permit for each byte.
static ALLOWANCE: LazyLock<Arc<Semaphore>> =
    LazyLock::new(|| Arc::new(Semaphore::new(ALLOWANCE_BYTES)));

/// The unacknowledged events that one span was made from.
#[derive(Debug, Default)]
pub(super) struct HeldEvents {
    holds: Vec<Hold>,
    /// The span's share of the allowance, while the span is open.
    permits: Vec<OwnedSemaphorePermit>,
}

impl HeldEvents {
    /// Holds an event of a span that is still open, if the allowance has room for it.
    pub(super) fn hold_if_room(&mut self, event: &Event) {
        let bytes = event.encoded_len().max(MIN_EVENT_BYTES);
        if let Ok(bytes) = u32::try_from(bytes)
            && let Ok(permit) = Arc::clone(&ALLOWANCE).try_acquire_many_owned(bytes)
        {
            self.holds.push(event.hold().until_later_event());
            self.permits.push(permit);
        }
    }

    /// Holds the event that ends the span. The span now waits for no further event, so it gives its
    /// share of the allowance back.
    pub(super) fn hold_last(&mut self, event: &Event) {
        self.permits.clear();
        self.holds.push(event.hold());
    }

    /// Takes over the events that `other` holds.
    pub(super) fn append(&mut self, other: &mut Self) {
        self.holds.append(&mut other.holds);
        self.permits.append(&mut other.permits);
    }

    pub(super) fn holds(&self) -> &[Hold] {
        &self.holds
    }
}
