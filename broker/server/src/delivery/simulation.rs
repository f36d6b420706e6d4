//! Promise P7 for queues in memory, under random disconnects on both sides of the broker, restarts
//! and overflow.

use std::collections::BTreeSet;

use fastrand::Rng;
use hookwire_core::{
    exchange::Slot,
    item::{Gap, GapReason, Item},
    limits::QueueLimits,
    sources::Sources,
};
use hookwire_proto::v1::Source;

use crate::{
    clock,
    sidecar::test_observer::{Observer, Told, numbered},
};

/// A source's entry: a profile's event with this number, or word that the source has dropped it.
struct Entry {
    slot: Slot,
    number: u64,
    is_dropped: bool,
}

/// One source, one broker and one observer.
struct Simulation {
    rng: Rng,
    limits: QueueLimits,
    observer: Observer,
    sources: Sources,
    entries: Vec<Entry>,
    /// How many of the entries the source knows the broker to have.
    acknowledged: usize,
    /// How many events each profile has had.
    made: [u64; 2],
}

impl Simulation {
    fn make_events(&mut self) {
        let slot = usize::from(self.rng.u8(..4) == 0);
        for _ in 0..self.rng.usize(1..6) {
            self.entries.push(Entry {
                slot,
                number: self.made[slot],
                is_dropped: self.rng.u8(..30) == 0,
            });
            self.made[slot] += 1;
        }
    }

    /// The source sends all that has not been acknowledged.
    fn publish(&mut self) {
        let batch = &self.entries[self.acknowledged..];
        let first = self.acknowledged as u64 + 1;
        let source = Source::default();
        let repeats = self
            .sources
            .handle_batch(&source, first, batch.len(), clock::now());
        for entry in batch.iter().skip(repeats) {
            let item = if entry.is_dropped {
                Item::Gap(Gap::new(GapReason::SourceOverflow, Some(1)))
            } else {
                numbered(entry.slot, entry.number, entry.number % 7 == 0)
            };
            self.observer.sidecar.observe(entry.slot, item, None);
        }
    }

    fn restart_broker(&mut self) {
        let is_orderly = self.rng.bool();
        // After a crash, the ledger does not say how many events the queues held.
        let owed = [0, 1].map(|slot| {
            let events = self.observer.sidecar.exchange().undelivered_events(slot);
            events.filter(|_| is_orderly)
        });

        self.sources = Sources::default();
        self.observer.move_to_new_sidecar(self.limits);
        for (slot, events) in owed.into_iter().enumerate() {
            if events != Some(0) {
                let gap = Gap::new(GapReason::BrokerRestart, events);
                self.observer.sidecar.observe(slot, Item::Gap(gap), None);
            }
        }
    }

    fn step(&mut self) {
        match self.rng.u8(..40) {
            action @ 0..7 => {
                self.publish();
                self.acknowledged = self.entries.len();
                if action == 1 && self.rng.u8(..4) == 0 {
                    self.restart_broker();
                }
            }
            // The acknowledgement is lost with the connection, so the source will send it all
            // again.
            7..10 => self.publish(),
            10..25 => self.make_events(),
            25..34 => {
                self.observer
                    .work(self.rng.usize(..4) * self.rng.usize(..8));
            }
            34..39 => self.observer.connect(self.rng.u32(1..10)),
            _ => self.observer.disconnect(),
        }
    }
}

/// Runs and checks one simulation, and returns its observer.
fn simulate(seed: u64) -> Observer {
    let mut rng = Rng::with_seed(seed);
    let limits = QueueLimits {
        events: rng.u64(1..40),
        bytes: rng.u64(20..600),
    };
    let mut simulation = Simulation {
        rng,
        limits,
        observer: Observer::new(limits),
        sources: Sources::default(),
        entries: Vec::new(),
        acknowledged: 0,
        made: [0, 0],
    };
    for _ in 0..299 {
        simulation.step();
    }
    simulation.publish();

    let mut observer = simulation.observer;
    observer.connect(5);
    observer.work(10_000);
    for (slot, made) in simulation.made.into_iter().enumerate() {
        observer.assert_accounts_for(slot, made, seed);
    }
    observer
}

#[test]
fn what_an_observer_got_and_its_gaps_account_for_all_that_was_sent_in_order() {
    let mut reasons = BTreeSet::new();
    for seed in 0..500 {
        for told in simulate(seed).told.into_iter().flatten() {
            if let Told::Gap(reason, _) = told {
                reasons.insert(reason);
            }
        }
    }
    assert_eq!(
        Vec::from_iter(reasons),
        ["broker_restart", "queue_full", "source_overflow"]
    );
}
