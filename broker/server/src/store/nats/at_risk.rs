//! Keeps the ledger in step with the outbox, so that a crash during an outage leaves a gap.
//!
//! Not every event in the outbox has a source that would send it again: the broker makes some
//! itself, and acknowledges the rest after a long outage. So a queue is marked in the ledger while
//! its events are stuck. A queue whose events flow is not marked, and costs no write to the disk.

use std::collections::{HashMap, HashSet};

use hookwire_core::item::Gap;
use tokio::time::Instant;

use crate::{ledger::Ledger, store::QueueName};

pub(super) struct QueuesAtRisk {
    ledger: Ledger,
    /// The queues that are marked in the ledger. A mark stays until everything that has waited
    /// since the time beside it is published.
    marked: HashMap<QueueName, Instant>,
}

impl QueuesAtRisk {
    pub(super) fn new(ledger: Ledger) -> Self {
        Self {
            ledger,
            marked: HashMap::new(),
        }
    }

    /// Returns the gap that the previous broker has left for a queue, if any.
    pub(super) fn owed(&self, name: &QueueName) -> Option<Gap> {
        self.ledger.owed(&name.plugin, &name.profile)
    }

    /// Takes over the previous broker's mark, whose gap was put in the outbox before `now`. The
    /// mark so stays until that gap is published.
    pub(super) fn adopt_mark(&mut self, name: &QueueName, now: Instant) {
        self.marked.insert(name.clone(), now);
    }

    /// Marks the queues in `stuck`, which have had something waiting since `since`, and clears the
    /// marks that are no longer needed.
    pub(super) fn update(&mut self, stuck: HashSet<QueueName>, since: Instant) {
        let recovered = self
            .marked
            .extract_if(|name, marked_at| *marked_at <= since && !stuck.contains(name));
        for (name, _) in recovered {
            self.ledger.clear(&name.plugin, &name.profile);
        }

        for name in stuck {
            if !self.marked.contains_key(&name) {
                self.ledger.mark_at_risk(&name.plugin, &name.profile);
            }
            self.marked.insert(name, since);
        }
    }
}
