//! The messages of one queue that have yet to be published. The outbox does no I/O.
//!
//! The outbox keeps each partition in order, and drops nothing. The delivery thread bounds what it
//! has handed to the store and not heard back about, and so bounds the outbox.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use hookwire_core::item::Item;

use super::message::Content;
use crate::store::Done;

#[derive(Default)]
pub(super) struct Outbox {
    /// The messages of each partition that has any.
    partitions: BTreeMap<u32, VecDeque<Pending>>,
}

struct Pending {
    content: Content,
    /// The messages of one append share this, and the last of them to be stored reports it.
    done: Arc<Done>,
}

impl Outbox {
    pub(super) fn push(&mut self, items: Vec<Item>, partitions: u32, done: Done) {
        let done = Arc::new(done);
        for item in items {
            match item {
                Item::Event(event) => {
                    let partition = (event.session % u64::from(partitions)) as u32;
                    self.push_message(partition, Content::Event(event.encoded), &done);
                }
                // A gap must come before the later events of every session, so each partition gets
                // it. The copies have one id, so a stream of the whole queue keeps only the first.
                Item::Gap(gap) => {
                    let content = Content::of_gap(&gap);
                    for partition in 0..partitions {
                        self.push_message(partition, content.clone(), &done);
                    }
                }
            }
        }
        release(done);
    }

    /// Returns the oldest message of each partition. That stays the same until
    /// [`Self::handle_stored`] is called for the partition.
    pub(super) fn oldest(&self) -> Vec<(u32, Content)> {
        let mut oldest = Vec::new();
        for (partition, messages) in &self.partitions {
            if let Some(pending) = messages.front() {
                oldest.push((*partition, pending.content.clone()));
            }
        }
        oldest
    }

    /// Notes that JetStream has stored a partition's oldest message.
    pub(super) fn handle_stored(&mut self, partition: u32) {
        let Some(messages) = self.partitions.get_mut(&partition) else {
            return;
        };
        if let Some(stored) = messages.pop_front() {
            release(stored.done);
        }
        if messages.is_empty() {
            self.partitions.remove(&partition);
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.partitions.is_empty()
    }

    fn push_message(&mut self, partition: u32, content: Content, done: &Arc<Done>) {
        let messages = self.partitions.entry(partition).or_default();
        messages.push_back(Pending {
            content,
            done: Arc::clone(done),
        });
    }
}

fn release(done: Arc<Done>) {
    if let Some(last) = Arc::into_inner(done) {
        last.report();
    }
}
