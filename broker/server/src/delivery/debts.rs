//! The gaps that observers are owed, and that cannot be queued for them yet.
//!
//! An observer may be owed a gap while it is not listed, or while its profile has yet to send an
//! event. Each such gap stays in the ledger until it is in the observer's queue (promise P7).

use std::collections::HashMap;

use hookwire_core::{
    id,
    item::{Gap, GapReason},
    plugin::QueueName,
};
use hookwire_home::ledger::{Note, Owed};

use crate::ledger::Ledger;

pub(super) struct Debts {
    ledger: Ledger,
    /// Each gap, with the key of its note.
    by_queue: HashMap<QueueName, Vec<(String, Gap)>>,
    /// The keys of the gaps that have been taken.
    paid: Vec<String>,
}

impl Debts {
    pub(super) fn new(ledger: Ledger) -> Self {
        Self {
            ledger,
            by_queue: HashMap::new(),
            paid: Vec::new(),
        }
    }

    /// Keeps a gap that the ledger has under `key`. Joining like gaps of unknown size bounds the
    /// list, however often the observer is missed.
    pub(super) fn keep(&mut self, queue: QueueName, key: String, gap: Gap) {
        let gaps = self.by_queue.entry(queue).or_default();
        if gap.count.is_none() && gaps.iter().any(|(_, kept)| kept.is_like(&gap)) {
            self.paid.push(key);
        } else {
            gaps.push((key, gap));
        }
    }

    /// Notes and keeps a new gap of unknown size.
    pub(super) fn add(&mut self, queue: QueueName, reason: GapReason) {
        let key = format!("debt/{}", id::random());
        let owed = Owed {
            plugin: queue.plugin.clone(),
            profile: queue.profile.clone(),
            reason: reason.name().to_owned(),
            count: None,
        };
        self.ledger.set(key.clone(), Note::Owed(owed));
        self.keep(queue, key, Gap::new(reason, None));
    }

    /// Takes the gaps that one observer is owed, which the caller is to queue.
    pub(super) fn take(&mut self, queue: &QueueName) -> Vec<Gap> {
        let mut gaps = Vec::new();
        for (key, gap) in self.by_queue.remove(queue).unwrap_or_default() {
            self.paid.push(key);
            gaps.push(gap);
        }
        gaps
    }

    pub(super) fn clear_soon(&mut self, key: String) {
        self.paid.push(key);
    }

    /// Clears the notes of the gaps that have been taken. The notes of the queues that hold those
    /// gaps must have been set.
    pub(super) fn settle(&mut self) {
        for key in self.paid.drain(..) {
            self.ledger.clear(key);
        }
    }
}
