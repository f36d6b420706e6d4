//! What follows when an observed item is settled.
//!
//! A store removes a record only when it is told to through [`Ack::ack`]. That happens once the
//! observer has answered the record, or the gap that has taken its place. For a plugin that never
//! answers gaps, a gap is acknowledged when it is sent. Dropping a receipt does nothing, so a
//! record whose sidecar goes away stays in its store.

use std::sync::Arc;

use hookwire_core::exchange::Settlement;

use crate::counts::Counts;

/// Where a store hears that one queue's records may be removed.
pub(crate) trait Ack: Send + Sync {
    /// Acknowledges the record with this number. This is called under the sidecar's lock, on any
    /// thread, so it must return at once and must not use the sidecar.
    fn ack(&self, number: u64);
}

/// A record in a store that is waiting to be acknowledged.
#[derive(Clone)]
pub(crate) struct StoredRecord {
    pub(crate) number: u64,
    pub(crate) queue: Arc<dyn Ack>,
}

/// What travels with an observed item until the item is settled.
#[derive(Clone)]
pub(crate) struct Receipt {
    /// The counts of the subscription by which an event came.
    pub(crate) counts: Option<Arc<Counts>>,
    /// The item's record, if the item came from a store.
    pub(crate) record: Option<StoredRecord>,
}

impl Receipt {
    pub(super) fn count_retry(&self) {
        if let Some(counts) = &self.counts {
            counts.count_retry();
        }
    }

    pub(super) fn settle(self, settlement: Settlement, unix_now: i64) {
        if let Some(counts) = self.counts {
            match settlement {
                Settlement::Acknowledged => counts.count_acknowledgement(unix_now),
                Settlement::Rejected => counts.count_rejection(),
                Settlement::BecameGap => {}
            }
        }
        if let Some(record) = self.record {
            record.queue.ack(record.number);
        }
    }
}
