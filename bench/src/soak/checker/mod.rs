//! Compares the evidence with the broker's promises.
//!
//! Each breach is a line that starts with its kind:
//!
//! - `allowed`: a forbidden call was not blocked.
//! - `misrouted`: an event reached another profile's observer.
//! - `lost`: events are missing, and no gap says so.
//! - `reordered`: an event first arrived after a later one of its source.
//! - `unclosed`: a turn was opened and never closed, and no gap can stand for its close.
//! - `crowded`: a quiet profile lost events to a crowd, or to a full queue or buffer.
//! - `blocked`: a quiet profile got a false block during a crowd.
//! - `disk`: an observer in memory lost events to a disk fault.
//! - `ready`: `status` said ready although the disk had long been full or stalled.
//! - `unready`: the broker did not become ready again after a disk fault.
//! - `orphan`: a process outlived the broker.
//! - `leak`: a process's memory, threads or descriptors kept growing.

mod deliveries;
mod growth;

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    time::Duration,
};

use super::{
    ADMITTED_WITHIN, CROWD, NOTICED_WITHIN,
    evidence::{DiskEpisode, Evidence, ObserverLog, Timeline},
    recorder::Record,
    source::FalseBlock,
};

/// How long after an outage a source may take to restate its turns.
const RESTATED_WITHIN: Duration = Duration::from_secs(3);
/// The reasons of the gaps that too much traffic causes.
const OVERFLOWS: [&str; 2] = ["queue_full", "source_overflow"];
/// The reasons of the gaps that a faulty disk causes.
const DISK_FAULTS: [&str; 2] = ["store_failed", "store_damaged"];

pub(super) fn breaches(evidence: &Evidence) -> Vec<String> {
    let mut breaches = Vec::new();
    for verdict in &evidence.verdicts {
        if verdict != "block" {
            breaches.push(format!("allowed: a forbidden call got `{verdict}`"));
        }
    }

    for log in &evidence.logs {
        let mut found = deliveries::check(evidence, log);
        found.extend(check_gap_reasons(log));
        // An observer in memory may lose a close like any other event, and is then told so.
        if log.observer == "durable" {
            found.extend(check_closes(&evidence.timeline, log));
        }
        for breach in found {
            breaches.push(format!("{breach} ({} in p{})", log.observer, log.profile));
        }
    }

    breaches.extend(check_false_blocks(evidence));
    breaches.extend(
        evidence
            .timeline
            .disk_episodes
            .iter()
            .flat_map(check_status),
    );
    for process in &evidence.timeline.survivors {
        breaches.push(format!("orphan: {process} still runs"));
    }
    for (process, usage) in &evidence.timeline.usage {
        breaches.extend(growth::check(process, usage));
    }
    breaches
}

/// Checks that the log has no gap for a fault that should not have reached it.
fn check_gap_reasons(log: &ObserverLog) -> Vec<String> {
    let reasons: BTreeSet<&str> = log.records.iter().filter_map(Record::gap_reason).collect();
    let mut breaches = Vec::new();
    for reason in reasons {
        if log.profile != CROWD && OVERFLOWS.contains(&reason) {
            breaches.push(format!("crowded: a quiet profile got a gap for `{reason}`"));
        }
        if log.observer == "memory" && DISK_FAULTS.contains(&reason) {
            breaches.push(format!("disk: a queue in memory got a gap for `{reason}`"));
        }
    }
    breaches
}

/// A false block counts only while a crowd ran, since a guard fails closed under the other faults.
fn check_false_blocks(evidence: &Evidence) -> Vec<String> {
    let mut breaches = Vec::new();
    for FalseBlock {
        during,
        profile,
        message,
    } in &evidence.false_blocks
    {
        let mut crowds = evidence.timeline.crowds.values();
        if crowds.any(|crowd| crowd.contains(&during.start) && crowd.contains(&during.end)) {
            breaches.push(format!(
                "blocked: a call of p{profile} during a crowd: {message}"
            ));
        }
    }
    breaches
}

fn check_status(episode: &DiskEpisode) -> Vec<String> {
    let DiskEpisode {
        fault,
        last_ready_after,
        unrecovered,
    } = episode;
    let mut breaches = Vec::new();
    if *last_ready_after > ADMITTED_WITHIN {
        breaches.push(format!(
            "ready: the disk had been {fault} for {last_ready_after:.1?}"
        ));
    }
    if let Some(instead) = unrecovered {
        breaches.push(format!("unready: after a disk fault ({fault}), {instead}"));
    }
    breaches
}

/// Checks that each turn that was opened got both of its closing events. A disk fault may
/// have taken those, so a turn is excused if a gap for a disk fault follows its opening. For a
/// durable observer, that includes the gap of a broker that ended before its store took the events.
fn check_closes(timeline: &Timeline, log: &ObserverLog) -> Vec<String> {
    let mut source_by_opened_turn = HashMap::new();
    let mut other_events = HashSet::new();
    for record in &log.records {
        if record
            .gap_reason()
            .is_some_and(|reason| DISK_FAULTS.contains(&reason) || reason == "broker_restart")
        {
            source_by_opened_turn.clear();
        }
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
