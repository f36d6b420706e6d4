//! Which queues may have records in the store.
//!
//! An observer that is no longer durable must get its stored events before any newer ones (promise
//! P7). So its queue is *draining*: new events still go through the store, until the queue has been
//! empty for a moment. The ledger carries that over a restart.

use std::collections::{HashMap, HashSet};

use hookwire_core::plugin::QueueName;
use hookwire_home::ledger::{Note, StoredQueue};

use crate::ledger::Ledger;

/// How many checks in a row must find a queue empty. A store's reports lag a little.
const EMPTY_CHECKS: u8 = 3;

pub(super) struct StoredQueues {
    ledger: Ledger,
    all: HashSet<QueueName>,
    /// Each draining queue, with the number of checks that have found it empty.
    draining: HashMap<QueueName, u8>,
}

impl StoredQueues {
    pub(super) fn new(ledger: Ledger) -> Self {
        Self {
            ledger,
            all: HashSet::new(),
            draining: HashMap::new(),
        }
    }

    /// Notes that the queue is durable, or was under an earlier broker.
    pub(super) fn insert(&mut self, queue: &QueueName) {
        self.draining.remove(queue);
        if self.all.insert(queue.clone()) {
            let note = Note::Stored(StoredQueue {
                plugin: queue.plugin.clone(),
                profile: queue.profile.clone(),
            });
            self.ledger.set(key_of(queue), note);
        }
    }

    /// Notes that the queue's observer is not durable.
    pub(super) fn drain(&mut self, queue: &QueueName) {
        if self.all.contains(queue) {
            self.draining.entry(queue.clone()).or_default();
        }
    }

    pub(super) fn remove(&mut self, queue: &QueueName) {
        self.draining.remove(queue);
        if self.all.remove(queue) {
            self.ledger.clear(key_of(queue));
        }
    }

    /// Whether the next item of an observer that is not durable must go through the store.
    pub(super) fn takes_next_item(&mut self, queue: impl FnOnce() -> QueueName) -> bool {
        // Nearly always no queue is draining, and then the name is not worth making.
        if self.draining.is_empty() {
            return false;
        }
        let Some(empty_checks) = self.draining.get_mut(&queue()) else {
            return false;
        };
        *empty_checks = 0;
        true
    }

    /// Ends the draining of each queue that has stayed empty. Call this about once a second.
    pub(super) fn handle_tick(&mut self, is_empty: impl Fn(&QueueName) -> bool) {
        let mut drained = Vec::new();
        for (queue, empty_checks) in &mut self.draining {
            *empty_checks = if is_empty(queue) {
                *empty_checks + 1
            } else {
                0
            };
            if *empty_checks == EMPTY_CHECKS {
                drained.push(queue.clone());
            }
        }
        for queue in drained {
            self.remove(&queue);
        }
    }
}

fn key_of(QueueName { plugin, profile }: &QueueName) -> String {
    format!("stored/{plugin}/{profile}")
}
