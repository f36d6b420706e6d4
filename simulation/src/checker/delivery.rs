//! P7, and P8 for observers: each event arrives in order, or a gap takes its place.

use std::{collections::HashMap, time::Duration};

use super::run::{FOR_EVER, Fired, NOTED_WITHIN, Received, Run};
use crate::{
    history::{Fault, Files},
    roles::{AUDIT, CALM},
};

/// How soon the calm profile's observer gets an event, whatever happens to others or to the disk.
const PROMPT: Duration = Duration::from_millis(1500);
/// How many events the broker makes at most to close one session.
const CLOSES_PER_SESSION: u64 = 3;

pub(super) fn check(run: &Run, breaches: &mut Vec<String>) {
    for (plugin, profile, received) in run.queues() {
        let queue = format!("{plugin} in {profile}");
        let fired: Vec<_> = run
            .events
            .iter()
            .filter(|event| event.name.profile == profile)
            .collect();
        // An event is the gateway's to deliver only once its hook has returned.
        let mut missing = fired.clone();
        missing.retain(|event| {
            event.returned_at.is_some()
                && !received.times.contains_key(event.name.id.as_str())
                && run.is_owed(plugin, event)
        });

        check_order(run, &queue, received, breaches);
        check_gaps(run, &queue, received, &missing, breaches);
        check_counts(&queue, received, &fired, run, breaches);
        if plugin == AUDIT {
            check_durability(run, &queue, received, &missing, breaches);
        }
        if profile == CALM {
            check_promptness(run, received, &fired, breaches);
        }
    }
}

fn check_order(run: &Run, queue: &str, received: &Received, breaches: &mut Vec<String>) {
    let mut latest_of_session = HashMap::new();
    for event in &received.events {
        let Some(&index) = run.index.get(event.name.id.as_str()) else {
            continue;
        };
        // Events without a session have an order only within their host.
        let session = (run.events[index].host, &event.name.session);
        let latest = latest_of_session.entry(session).or_insert(index);
        // A gateway may send an event again for which a crash has left a gap.
        let fired_at = run.events[index].at;
        let is_late_copy = received
            .gaps
            .iter()
            .any(|gap| gap.at > fired_at && gap.count.is_none());
        if index < *latest && !is_late_copy {
            breaches.push(format!(
                "P7: {queue} has got {} out of order",
                event.name.id
            ));
        }
        *latest = index.max(*latest);
    }
}

/// A gap without a count covers any earlier event. The counts must cover the rest.
fn check_gaps(
    run: &Run,
    queue: &str,
    received: &Received,
    missing: &[&Fired],
    breaches: &mut Vec<String>,
) {
    let uncounted = received.gaps.iter().filter(|gap| gap.count.is_none());
    let covered_until = uncounted.map(|gap| gap.at).max().unwrap_or_default();
    let mut uncovered = missing.to_vec();
    uncovered.retain(|event| event.at > covered_until && !could_not_be_noted(run, event));

    let Some(first) = uncovered.first() else {
        return;
    };
    let later_gaps = received.gaps.iter().filter(|gap| gap.at > first.at);
    let counted: u64 = later_gaps.filter_map(|gap| gap.count).sum();
    if uncovered.len() as u64 > counted {
        breaches.push(format!(
            "P7: {queue} lacks {} events from {} on, and its gaps count {counted}",
            uncovered.len(),
            first.name.id
        ));
    }
}

fn could_not_be_noted(run: &Run, event: &Fired) -> bool {
    // A host that is frozen writes no note.
    let mut noted_by = event.at + NOTED_WITHIN;
    for freeze in run.spans(|fault| fault == Fault::Frozen(event.host)) {
        if (event.at..noted_by).contains(&freeze.start) {
            noted_by += freeze.end - freeze.start;
        }
    }
    let mut kills = run.spans(|fault| fault == Fault::Killed(event.host));
    kills.any(|kill| kill.start < noted_by) || run.has_lost_notes(event.at)
}

/// No gap may claim more events than can be missing. After a restart or a loss of connection, an
/// event that was in flight may be both delivered and counted.
fn check_counts(
    queue: &str,
    received: &Received,
    fired: &[&Fired],
    run: &Run,
    breaches: &mut Vec<String>,
) {
    let is_doubt = |fault| matches!(fault, Fault::BrokerAway { .. } | Fault::HostStopped);
    if run.spans(is_doubt).next().is_some() {
        return;
    }
    let sessions = fired
        .iter()
        .filter(|event| event.name.hook == "pre_llm_call")
        .count() as u64;
    let at_most = fired.len() as u64 + CLOSES_PER_SESSION * sessions;
    let counted: u64 = received.gaps.iter().filter_map(|gap| gap.count).sum();
    let delivered = received.events.len() as u64;
    if counted > 0 && counted + delivered > at_most + sessions {
        breaches.push(format!(
            "P7: {queue} has got {delivered} events and gaps for {counted}, of {at_most}"
        ));
    }
}

/// With a sound disk, no crash is an excuse for losing what a durable queue has acknowledged.
fn check_durability(
    run: &Run,
    queue: &str,
    received: &Received,
    missing: &[&Fired],
    breaches: &mut Vec<String>,
) {
    let harms_queues = |fault| match fault {
        Fault::Deleted(files) | Fault::Damaged(files) => {
            matches!(files, Files::Queues | Files::AllData)
        }
        _ => matches!(fault, Fault::DiskFull | Fault::DiskStalled(_)),
    };
    let is_always_durable = run
        .configurations(Duration::ZERO..FOR_EVER)
        .iter()
        .all(|config| config.is_durable);
    let has_own_losses = received
        .gaps
        .iter()
        .any(|gap| matches!(gap.reason, "queue_full" | "poison" | "source_overflow"));
    if is_always_durable
        && !has_own_losses
        && run.spans(harms_queues).next().is_none()
        && let Some(lost) = missing.iter().find(|event| event.acknowledged_at.is_some())
    {
        breaches.push(format!(
            "P7: the durable queue of {queue} has lost {}",
            lost.name.id
        ));
    }
}

fn check_promptness(run: &Run, received: &Received, fired: &[&Fired], breaches: &mut Vec<String>) {
    for event in fired {
        let Some(returned_at) = event.returned_at else {
            continue;
        };
        let due = returned_at + PROMPT;
        let delivered_at = received.times.get(event.name.id.as_str());
        if delivered_at.is_none_or(|&at| at > due) && !run.is_cut_off(event.host, event.at..due) {
            breaches.push(format!(
                "P8: the calm profile's event {} was held up",
                event.name.id
            ));
        }
    }
}
