//! P7, and P8 for observers: each event arrives in order, or a gap takes its place.

use std::{collections::HashMap, time::Duration};

use super::run::{Delivered, FOR_EVER, Fired, NOTED_WITHIN, Received, Run};
use crate::{
    history::{Fault, Files, Time},
    roles::{AUDIT, CALM, UNRESPONSIVE},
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
        if index < *latest && !may_be_late_copy(run, received, &run.events[index], event.at) {
            breaches.push(format!(
                "P7: {queue} has got {} out of order",
                event.name.id
            ));
        }
        *latest = index.max(*latest);
    }
}

/// Whether a gap may stand in the place of an event that its gateway has then sent again.
fn may_be_late_copy(run: &Run, received: &Received, event: &Fired, delivered_at: Time) -> bool {
    // A broker can store a gap for an event, and crash before it has acknowledged that event.
    let has_crashed = run
        .spans(|fault| fault == Fault::BrokerAway { is_crash: true })
        .filter(|away| away.start < delivered_at && away.end > event.at)
        .any(|away| event.acknowledged_at.is_none_or(|at| at > away.start));
    let mut later_gaps = received.gaps.iter().filter(|gap| gap.at > event.at);
    later_gaps.any(|gap| gap.count.is_none() || (has_crashed && gap.at <= delivered_at))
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
    if counted > 0 && counted + delivered > at_most + sessions + read_after_cut_off(run, received) {
        breaches.push(format!(
            "P7: {queue} has got {delivered} events and gaps for {counted}, of {at_most}"
        ));
    }
}

/// Counts the events that may have waited in the socket of a frozen observer which the broker has
/// cut off. Such an observer still reads them once it is thawed.
fn read_after_cut_off(run: &Run, received: &Received) -> u64 {
    let is_observer =
        |fault| matches!(fault, Fault::Frozen(it) if received.processes.contains(&it));
    // The broker cuts off an observer that misses a ping, which has two thirds of the limit.
    let freezes: Vec<_> = run
        .spans(is_observer)
        .filter(|freeze| freeze.end - freeze.start >= UNRESPONSIVE * 2 / 3)
        .collect();
    let spans_a_freeze = |event: &&Delivered| {
        // An event that the broker has made has no time of firing.
        let index = run.index.get(event.name.id.as_str());
        let fired_at = index.map_or(Duration::ZERO, |&index| run.events[index].at);
        freezes
            .iter()
            .any(|freeze| fired_at < freeze.end && event.at > freeze.start)
    };
    received.events.iter().filter(spans_a_freeze).count() as u64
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
