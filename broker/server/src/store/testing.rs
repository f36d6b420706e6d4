//! Helpers for the stores' tests, which lead every queue to one [`Observer`].

use std::{
    collections::{HashMap, HashSet},
    ops::Range,
    sync::Arc,
};

use hookwire_core::{exchange::Slot, limits::Retention};

use super::{
    QueueName,
    destination::{Destination, Destinations},
};
use crate::sidecar::test_observer::{Observer, PROFILES, Told};

/// Returns the name of the observer's queue in the profile with this slot.
pub(super) fn queue_name(slot: Slot) -> QueueName {
    QueueName {
        plugin: "audit".into(),
        profile: PROFILES[slot].into(),
    }
}

/// Returns destinations that lead both queues to the observer's present sidecar, with no handover.
pub(super) fn destinations(observer: &Observer, retention: Retention) -> Destinations {
    let sidecar = Arc::clone(&observer.sidecar);
    let find = move |name: &QueueName| {
        let mut profiles = PROFILES.iter();
        Some(Destination {
            sidecar: Arc::clone(&sidecar),
            slot: profiles.position(|profile| *profile == name.profile)?,
            retention,
            counts: HashMap::new(),
        })
    };
    Destinations {
        known: vec![queue_name(0), queue_name(1)],
        handed_over: HashSet::new(),
        find: Box::new(find),
    }
}

/// Returns what an observer is told if it gets exactly the events with these numbers.
pub(super) fn events(numbers: Range<u64>) -> Vec<Told> {
    numbers.map(Told::Event).collect()
}
