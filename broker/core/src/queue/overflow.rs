//! Picks the event that a full queue drops.
//!
//! The loss falls on whatever has filled the queue (promise P8): on the profile that holds the
//! most, and within that profile on the largest backlog, which is either one replica's or that of
//! the sessions that are held up.

use std::collections::{BTreeMap, BTreeSet};

use super::session::{Backlog, Size, Summary, Victim};
use crate::fair::{Position, Slot};

/// The limit that a queue has exceeded.
#[derive(Clone, Copy)]
pub(super) enum Measure {
    Events,
    Bytes,
}

impl Measure {
    fn of(self, size: Size) -> u64 {
        match self {
            Self::Events => size.events,
            Self::Bytes => size.bytes,
        }
    }
}

/// The sessions' summaries, ranked. A queue keeps these only from an overflow until it is empty.
#[derive(Default)]
pub(super) struct Victims {
    profiles: BTreeMap<Slot, Profile>,
    by_events: BTreeSet<(u64, Slot)>,
    by_bytes: BTreeSet<(u64, Slot)>,
}

#[derive(Default)]
struct Profile {
    size: Size,
    /// The backlogs that have events. There is at most one for each replica, and one more.
    backlogs: BTreeMap<Backlog, Candidates>,
}

#[derive(Default)]
struct Candidates {
    size: Size,
    /// One victim from each session.
    victims: BTreeSet<Victim>,
}

impl Victims {
    /// Notes that the summary of one of a profile's sessions has changed.
    pub(super) fn replace(&mut self, slot: Slot, old: &Summary, new: &Summary) {
        let profile = self.profiles.entry(slot).or_default();
        self.by_events.remove(&(profile.size.events, slot));
        self.by_bytes.remove(&(profile.size.bytes, slot));
        profile.size.replace(old.size, new.size);
        if profile.size.events > 0 {
            self.by_events.insert((profile.size.events, slot));
            self.by_bytes.insert((profile.size.bytes, slot));
        }

        if let Some(victim) = old.victim {
            let candidates = profile.backlogs.entry(old.backlog).or_default();
            candidates.size.replace(old.size, Size::default());
            candidates.victims.remove(&victim);
            if candidates.victims.is_empty() {
                profile.backlogs.remove(&old.backlog);
            }
        }
        if let Some(victim) = new.victim {
            let candidates = profile.backlogs.entry(new.backlog).or_default();
            candidates.size.replace(Size::default(), new.size);
            candidates.victims.insert(victim);
        }
        if profile.size.events == 0 {
            self.profiles.remove(&slot);
        }
    }

    pub(super) fn pick(&self, measure: Measure) -> Option<Position> {
        let &(_, slot) = match measure {
            Measure::Events => self.by_events.last()?,
            Measure::Bytes => self.by_bytes.last()?,
        };
        // Of equal backlogs this takes the last, so the reversal has the held sessions go first.
        let backlogs = self.profiles.get(&slot)?.backlogs.values().rev();
        let largest = backlogs.max_by_key(|candidates| measure.of(candidates.size))?;
        let number = largest.victims.last()?.number;
        Some(Position { slot, number })
    }
}
