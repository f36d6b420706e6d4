//! What a decision shares with the service that waits for it.

use std::sync::{
    OnceLock,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use hookwire_proto::v1::Decision;

use crate::pool::Placement;

#[derive(Default)]
pub(crate) struct Progress {
    pub(crate) placement: Placement,
    /// The size of the reply for whose sake the decision has moved to the pool.
    reply_bytes: AtomicUsize,
    /// A decision in the pool races with the service's timer. Whichever comes first gives the one
    /// decision that the host, the journal and the observers all get.
    settled: OnceLock<Decision>,
}

impl Progress {
    /// Moves the decision to the pool, because a reply of this size has come.
    pub(super) async fn move_for_reply(&self, bytes: usize) {
        self.reply_bytes.store(bytes, Relaxed);
        self.placement.move_to_pool().await;
    }

    pub(crate) fn reply_bytes(&self) -> usize {
        self.reply_bytes.load(Relaxed)
    }

    /// Makes `decision` the one that counts, unless another was first.
    pub(crate) fn try_settle(&self, decision: &Decision) -> bool {
        self.settled.set(decision.clone()).is_ok()
    }

    /// Offers the pipeline's decision. Returns the service's, if that was first.
    pub(super) fn overruling(&self, decision: &Decision) -> Option<&Decision> {
        if !self.placement.wants_pool() || self.try_settle(decision) {
            return None;
        }
        self.settled.get()
    }
}
