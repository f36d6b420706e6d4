//! The messages that have yet to be published, in each partition's order. The delivery thread
//! bounds them, since it hands the store only so much that is not done.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
};

use super::{Partition, message::Content};
use crate::store::Done;

/// One hold on an append, which is done when every hold has been [released](Self::release).
/// Dropping a hold never reports that.
#[derive(Clone)]
pub(super) struct AckHold(Arc<Done>);

impl AckHold {
    pub(super) fn new(done: Done) -> Self {
        Self(Arc::new(done))
    }

    pub(super) fn release(self) {
        if let Some(done) = Arc::into_inner(self.0) {
            done.report();
        }
    }
}

#[derive(Default)]
pub(super) struct Outbox {
    partitions: HashMap<Partition, VecDeque<(Content, AckHold)>>,
}

impl Outbox {
    pub(super) fn push(&mut self, partition: &Partition, content: Content, hold: AckHold) {
        let waiting = self.partitions.entry(partition.clone()).or_default();
        waiting.push_back((content, hold));
    }

    /// Returns what to publish next in a partition. That stays the same until
    /// [`Self::handle_published`] is called.
    pub(super) fn next(&self, partition: &Partition) -> Option<Content> {
        let (content, _) = self.partitions.get(partition)?.front()?;
        Some(content.clone())
    }

    /// Notes that JetStream has stored the message that [`Self::next`] gave.
    pub(super) fn handle_published(&mut self, partition: &Partition) {
        if let Some(waiting) = self.partitions.get_mut(partition)
            && let Some((_, hold)) = waiting.pop_front()
        {
            hold.release();
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.partitions.values().all(VecDeque::is_empty)
    }
}
