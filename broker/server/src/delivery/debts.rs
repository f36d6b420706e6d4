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
use hookwire_home::ledger::{Exceptions, Note, Owed};

use crate::{clock, ledger::Ledger};

/// How many of the profiles that have found no place are remembered.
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
    has_told_more: bool,
    /// The keys of the gaps that have been taken.
    paid: Vec<String>,
}

/// A gap that is owed in every profile, since some notes could not be read. The names of the
/// unlisted profiles were in those notes, so each name that comes is given the gap once.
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
            has_told_more: false,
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
                self.has_told_more = true;
            }
        }
        reasons
    }

    /// Notes a gap of unknown size in the ledger, and returns the note's key.
    fn note(&self, plugin: &str, profile: &str, reason: GapReason) -> String {
        let key = format!("debt/{}", id::random());
        let owed = Owed {
            plugin: plugin.to_owned(),
            profile: profile.to_owned(),
            reason: reason.name().to_owned(),
            ..Owed::default()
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
        if std::mem::take(&mut self.has_told_more)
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
