//! Promise P7 for queues in memory, over random disconnects on both legs, restarts and overflow.

use std::{collections::BTreeSet, sync::Arc};

use fastrand::Rng;
use hookwire_proto::v1::Source;
use hookwire_sdk::Home;
use tokio::time::Instant;

use super::{Gap, Item, QueueLimits, ledger::Ledger, sources::Sources};
use crate::link::observer::{Observer, PROFILES, Told, numbered};

/// A source's entry: a profile's event of this number, or word that the source has dropped it.
#[derive(Clone, Copy)]
struct Entry {
    seat: usize,
    number: u64,
    is_dropped: bool,
}

fn simulate(seed: u64, ledger: &Ledger) -> Observer {
    let mut rng = Rng::with_seed(seed);
    let limits = QueueLimits {
        events: rng.u64(1..40),
        bytes: rng.u64(20..600),
    };
    let (mut observer, mut sources, source) = (
        Observer::new(limits),
        Sources::default(),
        Arc::new(Source::default()),
    );
    let (mut entries, mut sent, mut acknowledged) = (Vec::<Entry>::new(), [0, 0], 0);

    for step in (0..300).rev() {
        let action = if step == 0 { 0 } else { rng.u8(..40) };
        match action {
            0..10 => {
                let repeats = sources.handle_batch(
                    &source,
                    acknowledged as u64 + 1,
                    entries.len() - acknowledged,
                    Instant::now(),
                );
                for entry in entries[acknowledged..].iter().skip(repeats) {
                    let gap = entry
                        .is_dropped
                        .then(|| Item::Gap(Gap::new("source_overflow", Some(1))));
                    let item = gap.unwrap_or_else(|| {
                        numbered(entry.seat, entry.number, entry.number % 7 == 0)
                    });
                    observer
                        .sidecar
                        .exchange()
                        .handle_observed(entry.seat, item);
                }
                // The acknowledgement may be lost with the connection, and the source then sends it all again.
                acknowledged = if action < 7 {
                    entries.len()
                } else {
                    acknowledged
                };
                if action == 1 && rng.u8(..4) == 0 {
                    let is_orderly = rng.bool();
                    for (seat, profile) in PROFILES.iter().enumerate() {
                        ledger.note(
                            "audit",
                            profile,
                            observer
                                .sidecar
                                .exchange()
                                .undelivered(seat)
                                .filter(|_| is_orderly),
                        );
                    }
                    sources = Sources::default();
                    observer.move_to_new_sidecar(limits);
                    for (seat, gap) in PROFILES
                        .iter()
                        .enumerate()
                        .filter_map(|(seat, it)| Some((seat, ledger.owed("audit", it)?)))
                    {
                        observer
                            .sidecar
                            .exchange()
                            .handle_observed(seat, Item::Gap(gap));
                    }
                }
            }
            10..25 => {
                let seat = usize::from(rng.u8(..4) == 0);
                for _ in 0..rng.usize(1..6) {
                    entries.push(Entry {
                        seat,
                        number: sent[seat],
                        is_dropped: rng.u8(..30) == 0,
                    });
                    sent[seat] += 1;
                }
            }
            25..34 => _ = observer.work(rng.usize(..4) * rng.usize(..8)),
            34..39 => observer.connect(rng.u32(1..10)),
            _ => observer.disconnect(),
        }
    }
    observer.connect(5);
    observer.work(10_000);
    (0..2).for_each(|seat| observer.assert_accounts_for(seat, sent[seat], seed));
    observer
}

#[test]
fn what_an_observer_got_and_its_gaps_account_for_all_that_was_sent_in_order() {
    let folder = tempfile::tempdir().unwrap();
    let ledger = Ledger::at(Home::at(&folder).unwrap().data_dir());
    let told = (0..500).flat_map(|seed| simulate(seed, &ledger).told.into_iter().flatten());
    let reasons: BTreeSet<_> = told
        .filter_map(|told| {
            if let Told::Gap(reason, _) = told {
                Some(reason)
            } else {
                None
            }
        })
        .collect();
    assert_eq!(
        Vec::from_iter(reasons),
        ["broker_restart", "poison", "queue_full", "source_overflow"]
    );
}
