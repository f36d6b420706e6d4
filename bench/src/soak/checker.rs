//! Compares the evidence with the broker's promises.
//!
//! Each breach is a line that starts with its kind:
//!
//! - `allowed`: a forbidden call was not blocked.
//! - `misrouted`: an event reached another profile's observer.
//! - `lost`: events are missing, and no gap says so.
//! - `reordered`: an event first arrived after a later one of its source.
//! - `unclosed`: a turn was opened and never closed.
//! - `orphan`: a process outlived the broker.
//! - `leak`: a process's memory, threads or descriptors kept growing.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    time::Duration,
};

use super::{
    NOTICED_WITHIN,
    evidence::{Evidence, ObserverLog, Timeline},
    recorder::{Mark, Record},
};
use crate::{
    process::Usage,
    statistics::{median, percentile},
};

/// How long after an outage a source may take to restate its turns.
const RESTATED_WITHIN: Duration = Duration::from_secs(3);

pub(super) fn breaches(evidence: &Evidence) -> Vec<String> {
    let mut breaches = Vec::new();
    for verdict in &evidence.verdicts {
        if verdict != "block" {
            breaches.push(format!("allowed: a forbidden call got `{verdict}`"));
        }
    }

    for log in &evidence.logs {
        let mut found = check_deliveries(evidence, log);
        // An observer in memory may lose a close like any other event, and is then told so.
        if log.observer == "durable" {
            found.extend(check_closes(&evidence.timeline, log));
        }
        for breach in found {
            breaches.push(format!("{breach} ({} in p{})", log.observer, log.profile));
        }
    }

    for process in &evidence.timeline.survivors {
        breaches.push(format!("orphan: {process} still runs"));
    }
    for (process, usage) in &evidence.timeline.usage {
        breaches.extend(check_growth(process, usage));
    }
    breaches
}

/// Running totals of the gaps in one log.
#[derive(Clone, Copy, Default)]
struct GapTotals {
    /// How many gaps had no count.
    of_unknown_size: u64,
    /// How many events all the other gaps stand for.
    events: u64,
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
        if gaps.cover(earlier_gaps, missing) {
            return None;
        }
        Some(format!(
            "lost: {missing} of source {source} before its event {number}"
        ))
    }
}

/// Checks that the events of each source arrived in order. If events are missing between two that
/// arrived, a gap must stand in that very place, and be large enough.
fn check_deliveries(evidence: &Evidence, log: &ObserverLog) -> Vec<String> {
    let mut breaches = Vec::new();
    let mut gaps = GapTotals::default();
    let mut cursors = BTreeMap::new();
    for (&source, sent) in &evidence.sent {
        cursors.insert(
            source,
            Cursor {
                source,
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
        if let Record::Gap { id, count } = record
            && seen_gaps.insert(id)
        {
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

/// Checks that each turn that was opened got both of its closing events.
fn check_closes(timeline: &Timeline, log: &ObserverLog) -> Vec<String> {
    let mut source_by_opened_turn = HashMap::new();
    let mut other_events = HashSet::new();
    for record in &log.records {
        let Record::Event { mark, hook, turn } = record else {
            continue;
        };
        if let Some(mark) = mark
            && hook == "pre_llm_call"
        {
            source_by_opened_turn.insert(turn, mark.source);
        } else {
            other_events.insert((turn, hook.as_str()));
        }
    }

    let mut breaches = Vec::new();
    for (turn, source) in source_by_opened_turn {
        let is_closed = other_events.contains(&(turn, "post_llm_call"))
            && other_events.contains(&(turn, "on_session_end"));
        if !is_closed && !died_with_a_broker(timeline, source) {
            breaches.push(format!("unclosed: turn {turn}"));
        }
    }
    breaches
}

/// Whether a source was killed so near an outage that no broker could know its open turns. The
/// promise that every turn is closed does not cover such a source.
fn died_with_a_broker(timeline: &Timeline, source: u32) -> bool {
    let Some(&killed) = timeline.sources_killed.get(&source) else {
        return false;
    };
    timeline.outages.iter().any(|outage| {
        outage.start < killed + NOTICED_WITHIN && killed < outage.end + RESTATED_WITHIN
    })
}

/// Something that a process could leak.
struct Resource {
    name: &'static str,
    amount: fn(&Usage) -> f64,
    /// How much the amount may grow beyond a tenth.
    slack: f64,
}

const RESOURCES: [Resource; 3] = [
    Resource {
        name: "MiB",
        amount: |usage| usage.mebibytes,
        slack: 4.0,
    },
    Resource {
        name: "threads",
        amount: |usage| usage.threads,
        slack: 2.0,
    },
    Resource {
        name: "descriptors",
        amount: |usage| usage.descriptors,
        slack: 2.0,
    },
];

/// Compares the median of the last third of the samples with the greatest of the middle third. The
/// first third is left for caches to fill.
fn check_growth(process: &str, usage: &[Usage]) -> Vec<String> {
    let third = usage.len() / 3;
    let mut breaches = Vec::new();
    for Resource {
        name,
        amount,
        slack,
    } in RESOURCES
    {
        let figures: Vec<f64> = usage.iter().map(amount).collect();
        let before = percentile(&figures[third..2 * third], 100);
        let after = median(&figures[2 * third..]);
        if after > before * 1.1 + slack {
            breaches.push(format!(
                "leak: the {process}'s {name} went from {before:.0} to {after:.0}"
            ));
        }
    }
    breaches
}
