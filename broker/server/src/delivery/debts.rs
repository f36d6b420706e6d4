//! The gaps that observers are owed, and that cannot be queued for them yet.
//!
//! An observer may be owed a gap while it is not listed, or while its profile has yet to send an
//! event. Each such gap stays in the ledger until it is in the observer's queue (promise P7).

use std::collections::HashMap;

use hashlink::LruCache;
use hookwire_core::{
    id,
    item::{Gap, GapReason},
    plugin::QueueName,
};
use hookwire_home::ledger::{Note, Owed};

use crate::ledger::Ledger;

/// How many of the profiles that have found no place are remembered.
const MAX_TURNED_AWAY: usize = 32_768;

pub(super) struct Debts {
    ledger: Ledger,
    /// Each gap, with the key of its note.
    by_queue: HashMap<QueueName, Vec<(String, Gap)>>,
    /// The unlisted profiles that have lost events for lack of a place, with the keys of their notes.
    turned_away: LruCache<String, String>,
    /// The reason of a gap that is owed in every profile, since some notes could not be read.
    pub(super) owed_to_all: Option<GapReason>,
    /// The keys of the gaps that have been taken.
    paid: Vec<String>,
}

impl Debts {
    pub(super) fn new(ledger: Ledger) -> Self {
        Self {
            ledger,
            by_queue: HashMap::new(),
            turned_away: LruCache::new(MAX_TURNED_AWAY),
            owed_to_all: None,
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
        let key = self.note(&queue.plugin, &queue.profile, reason);
        self.keep(queue, key, Gap::new(reason, None));
    }

    /// Notes that each observer of a profile is owed a gap, once the profile has a place.
    pub(super) fn turn_away(&mut self, profile: &str) {
        if self.turned_away.get(profile).is_some() {
            return;
        }
        if self.turned_away.len() == MAX_TURNED_AWAY {
            self.paid
                .extend(self.turned_away.remove_lru().map(|(_, key)| key));
        }
        let key = self.note("", profile, GapReason::QueueFull);
        self.turned_away.insert(profile.to_owned(), key);
    }

    /// Returns whether the profile has been turned away, in which case the caller is to queue a gap
    /// for each of its observers.
    pub(super) fn take_turned_away(&mut self, profile: &str) -> bool {
        let key = self.turned_away.remove(profile);
        let was_turned_away = key.is_some();
        self.paid.extend(key);
        was_turned_away
    }

    /// Notes a gap of unknown size in the ledger, and returns the note's key.
    fn note(&self, plugin: &str, profile: &str, reason: GapReason) -> String {
        let key = format!("debt/{}", id::random());
        let owed = Owed {
            plugin: plugin.to_owned(),
            profile: profile.to_owned(),
            reason: reason.name().to_owned(),
            count: None,
        };
        self.ledger.set(key.clone(), Note::Owed(owed));
        key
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
