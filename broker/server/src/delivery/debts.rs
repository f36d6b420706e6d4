//! The gaps that observers are owed, and that cannot be queued for them yet.
//!
//! An observer may be owed a gap while it is not listed, or while its profile has yet to send an
//! event. Each such gap stays in the ledger until it is in the observer's queue (promise P7).

use std::collections::HashMap;

use hashlink::LruCache;
use hookwire_core::{
    item::{Gap, GapReason},
    plugin::QueueName,
};
use hookwire_home::ledger::{Exceptions, Note, Owed};

use crate::{clock, ledger::Ledger};

/// How many of the profiles that have found no place are remembered by name.
const MAX_TURNED_AWAY: usize = 32_768;
/// For how long a profile that sends its first event is told of notes that could not be read.
const OWED_TO_ALL_SECONDS: i64 = 30 * 24 * 3600;
/// How many of the profiles that have been told are remembered. Any other may be told again.
const MAX_TOLD: usize = 4096;

pub(super) struct Debts {
    ledger: Ledger,
    /// Each gap, with the key of its note.
    by_queue: HashMap<QueueName, Vec<(String, Gap)>>,
    /// The unlisted profiles that have lost events for lack of a place, with the keys of their
    /// notes.
    turned_away: LruCache<String, String>,
    owed_to_all: Option<OwedToAll>,
    /// Whether the note of `owed_to_all` is out of date.
    has_changed_exceptions: bool,
    /// The keys of the gaps that have been taken.
    paid: Vec<String>,
}

/// A gap that is owed in every profile, since the names of those that are owed it are unknown:
/// their notes could not be read, or they were too many. Each name that comes gets the gap once.
struct OwedToAll {
    key: String,
    reason: GapReason,
    exceptions: Exceptions,
}

impl Debts {
    pub(super) fn new(ledger: Ledger) -> Self {
        Self {
            ledger,
            by_queue: HashMap::new(),
            turned_away: LruCache::new(MAX_TURNED_AWAY),
            owed_to_all: None,
            has_changed_exceptions: false,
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
        let key = self.ledger.note_loss(&queue.plugin, &queue.profile, reason);
        self.keep(queue, key, Gap::new(reason, None));
    }

    /// Notes that each observer of a profile is owed a gap, once the profile has a place.
    /// `served` gives the profiles that have one now.
    pub(super) fn turn_away(&mut self, profile: &str, served: impl FnOnce() -> Vec<String>) {
        if self.turned_away.get(profile).is_some() {
            return;
        }
        if self.turned_away.len() == MAX_TURNED_AWAY
            && let Some((forgotten, key)) = self.turned_away.remove_lru()
        {
            self.owe_unknown_names(&forgotten, served);
            self.paid.push(key);
        }
        let key = self.ledger.note_loss("", profile, GapReason::QueueFull);
        self.turned_away.insert(profile.to_owned(), key);
    }

    /// Has each name that comes from now on begin with a gap, since it may be the `forgotten` one.
    fn owe_unknown_names(&mut self, forgotten: &str, served: impl FnOnce() -> Vec<String>) {
        let reason = GapReason::QueueFull;
        let owed = self.owed_to_all.get_or_insert_with(|| OwedToAll {
            key: self.ledger.note_loss("", "", reason),
            reason,
            exceptions: Exceptions {
                told: served(),
                ..Exceptions::default()
            },
        });
        owed.exceptions.told.retain(|name| name != forgotten);
        owed.exceptions.after_unix_seconds = clock::unix_seconds() + OWED_TO_ALL_SECONDS;
        self.has_changed_exceptions = true;
    }

    /// Takes over a gap that is owed in every profile, and that the ledger has under `key`.
    /// `exceptions` is `None` if no broker has begun to pay it.
    pub(super) fn owe_all(
        &mut self,
        key: String,
        reason: GapReason,
        exceptions: Option<Exceptions>,
    ) {
        // Of two such gaps the newer one stays, because it is owed to all that the other is.
        if exceptions.is_some() && self.owed_to_all.is_some() {
            return self.paid.push(key);
        }
        let exceptions = exceptions.unwrap_or_else(|| Exceptions {
            told: Vec::new(),
            after_unix_seconds: clock::unix_seconds() + OWED_TO_ALL_SECONDS,
        });
        let owed = OwedToAll {
            key,
            reason,
            exceptions,
        };
        let older = self.owed_to_all.replace(owed);
        self.paid.extend(older.map(|older| older.key));
    }

    /// Takes the reasons of the gaps that each of a profile's observers is owed. The caller is to
    /// queue those gaps, which have no count.
    pub(super) fn take_for_profile(&mut self, profile: &str) -> Vec<GapReason> {
        let mut reasons = Vec::new();
        if let Some(key) = self.turned_away.remove(profile) {
            self.paid.push(key);
            reasons.push(GapReason::QueueFull);
        }
        let is_over =
            |owed: &mut OwedToAll| clock::unix_seconds() > owed.exceptions.after_unix_seconds;
        self.paid
            .extend(self.owed_to_all.take_if(is_over).map(|owed| owed.key));
        if let Some(owed) = &mut self.owed_to_all
            && let told = &mut owed.exceptions.told
            && !told.iter().any(|name| name == profile)
        {
            reasons.push(owed.reason);
            if told.len() < MAX_TOLD {
                told.push(profile.to_owned());
                self.has_changed_exceptions = true;
            }
        }
        reasons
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
        if std::mem::take(&mut self.has_changed_exceptions)
            && let Some(owed) = &self.owed_to_all
        {
            let note = Owed {
                reason: owed.reason.name().to_owned(),
                exceptions: Some(owed.exceptions.clone()),
                ..Owed::default()
            };
            self.ledger.set(owed.key.clone(), Note::Owed(note));
        }
        for key in self.paid.drain(..) {
            self.ledger.clear(key);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_profile_that_was_turned_away_gets_its_gap_however_many_names_have_come_since() {
        let mut debts = Debts::new(Ledger::default());
        for number in 0..MAX_TURNED_AWAY + 2 {
            debts.turn_away(&format!("p{number}"), || vec!["served".to_owned()]);
        }
        assert_eq!(debts.take_for_profile("served"), []);
        for name in ["p0", "p1"] {
            assert_eq!(debts.take_for_profile(name), [GapReason::QueueFull]);
            assert_eq!(debts.take_for_profile(name), []);
        }
    }
}
