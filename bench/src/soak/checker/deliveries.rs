//! Checks that one observer got each event of its profile in order, or a gap in its place.

use std::collections::{BTreeMap, HashSet};

use crate::soak::{
    CROWD,
    evidence::{Evidence, ObserverLog},
    recorder::{Mark, Record},
};

/// The reasons for which events that the broker has acknowledged can be lost to a later fault.
const LATER_FAULTS: [&str; 2] = ["broker_restart", "store_damaged"];

/// Running totals of the gaps in one log.
#[derive(Clone, Copy, Default)]
struct GapTotals {
    /// How many gaps had no count.
    of_unknown_size: u64,
    /// How many events all the other gaps stand for.
    events: u64,
    /// How many gaps had one of the reasons in [`LATER_FAULTS`].
    of_later_faults: u64,
}

impl GapTotals {
    /// Whether the gaps that came after `earlier` can account for `missing` events.
    fn cover(self, earlier: Self, missing: u64) -> bool {
        self.of_unknown_size > earlier.of_unknown_size || self.events - earlier.events >= missing
    }
}

/// How far a log has come through the events of one source.
struct Cursor<'a> {
    source: u32,
    /// Whether the source ran only during a crowd, when there was no other fault.
    is_crowding: bool,
    /// The profile of each event that the source sent.
    sent: &'a [u8],
    /// The number after that of the last event that arrived.
    next: usize,
    /// The totals at the time when that event arrived.
    gaps: GapTotals,
}

impl Cursor<'_> {
    /// Moves on to the event `number`, and returns a breach if that event is out of order or if the
    /// gaps since the last event do not cover the events of `profile` that were skipped.
    fn advance(&mut self, number: usize, profile: u8, gaps: GapTotals) -> Option<String> {
        let source = self.source;
        let expected = std::mem::replace(&mut self.next, number + 1);
        let earlier_gaps = std::mem::replace(&mut self.gaps, gaps);
        if number < expected {
            return Some(format!("reordered: event {number} of source {source}"));
        }

        let skipped = &self.sent[expected..number];
        let missing = skipped
            .iter()
            .filter(|&&sent_to| sent_to == profile)
            .count() as u64;
        let is_due_to_crowd = self.is_crowding
            && profile != CROWD
            && gaps.of_later_faults == earlier_gaps.of_later_faults;
        let kind = if !gaps.cover(earlier_gaps, missing) {
            "lost"
        } else if missing > 0 && is_due_to_crowd {
            "crowded"
        } else {
            return None;
        };
        Some(format!(
            "{kind}: {missing} of source {source} are missing before its event {number}"
        ))
    }
}

/// Checks that the events of each source arrived in order. If events are missing between two that
/// arrived, a gap must stand in that very place, and be large enough.
pub(super) fn check(evidence: &Evidence, log: &ObserverLog) -> Vec<String> {
    let mut breaches = Vec::new();
    let mut gaps = GapTotals::default();
    let mut cursors = BTreeMap::new();
    for (&source, sent) in &evidence.sent {
        cursors.insert(
            source,
            Cursor {
                source,
                is_crowding: evidence.timeline.crowds.contains_key(&source),
                sent,
                next: 0,
                gaps,
            },
        );
    }

    // Delivery is at least once, so only the first copy of an event or a gap counts.
    let mut seen_events = HashSet::new();
    let mut seen_gaps = HashSet::new();
    for record in &log.records {
        if let Record::Gap { id, reason, count } = record
            && seen_gaps.insert(id)
        {
            gaps.of_later_faults += u64::from(LATER_FAULTS.contains(&reason.as_str()));
            match count {
                Some(count) => gaps.events += count,
                None => gaps.of_unknown_size += 1,
            }
        }

        if let Some(mark) = record.mark()
            && seen_events.insert(mark)
        {
            let Mark { source, number } = mark;
            match cursors.get_mut(&source) {
                Some(cursor) if cursor.sent.get(number) == Some(&log.profile) => {
                    breaches.extend(cursor.advance(number, log.profile, gaps));
                }
                _ => breaches.push(format!("misrouted: event {number} of source {source}")),
            }
        }
    }

    // Events that are missing at the end of a source need a gap too.
    for cursor in cursors.values_mut() {
        breaches.extend(cursor.advance(cursor.sent.len(), log.profile, gaps));
    }
    breaches
}
