//! P6: every turn and session that opened is closed, and a turn that is still running is not.

use std::{collections::HashSet, time::Duration};

use super::run::{Delivered, Fired, NOTED_WITHIN, Received, Run};
use crate::{
    history::{Fact, Fault, Files},
    roles::{AUDIT, MOVING},
};

/// The broker cannot tell a host that has been silent for ten seconds from a dead one.
const SILENCE: Duration = Duration::from_secs(10);

pub(super) fn check(run: &Run, breaches: &mut Vec<String>) {
    let is_always_audited = run
        .configurations(Duration::ZERO..Duration::MAX)
        .iter()
        .all(|config| config.is_audited);
    for (plugin, profile, received) in run.queues() {
        let mut closes = HashSet::new();
        for event in &received.events {
            closes.insert((event.name.session.as_str(), event.name.hook.as_str()));
            if let Some(opening) = opening_of(run, event)
                && is_false_close(run, opening, event)
            {
                let session = &event.name.session;
                breaches.push(format!(
                    "P6: {plugin} was told that the running turn {session} has ended"
                ));
            }
        }
        if (plugin, profile) == (AUDIT, MOVING) && !is_always_audited {
            continue;
        }
        for event in &received.events {
            let session = event.name.session.as_str();
            let ends = ["post_llm_call", "on_session_end", "on_session_finalize"];
            if event.name.hook == "pre_llm_call"
                && let Some(missing) = ends
                    .into_iter()
                    .find(|hook| !closes.contains(&(session, hook)))
                && !may_be_lost(run, received, event)
            {
                breaches.push(format!(
                    "P6: {plugin} has had no {missing} for {session} in {profile}"
                ));
            }
        }
    }
}

/// Returns the event that has opened the session of a close that the broker has made.
fn opening_of<'a>(run: &'a Run, close: &Delivered) -> Option<&'a Fired<'a>> {
    close.close_reason?;
    run.events
        .iter()
        .find(|event| event.name.session == close.name.session)
}

fn is_false_close(run: &Run, opening: &Fired, close: &Delivered) -> bool {
    let host = opening.host;
    let has_ended = run
        .history
        .iter()
        .take_while(|entry| entry.at <= close.at)
        .any(|entry| match entry.fact {
            Fact::GatewayClosing => entry.process == host,
            Fact::Began(fault) => fault == Fault::Killed(host),
            _ => false,
        });
    // Several short silences in a row, with the recovery from each, may make a long one.
    let hindrances = run.spans(|fault| {
        fault == Fault::Frozen(host)
            || fault == Fault::Partitioned(host)
            || fault == Fault::Deleted(Files::Sockets)
    });
    let silence: Duration = hindrances
        .map(|span| run.until_repairable(span))
        .map(|span| span.end - span.start + SILENCE / 4)
        .sum();
    // A stopping broker takes a hang-up on a Unix socket for the host's end, since no real network
    // can reset one. The simulated network has no other kind of socket.
    let mut stops = run.spans(|fault| fault == Fault::BrokerAway { is_crash: false });
    let was_reset = stops.any(|stop| {
        stop.start <= close.at && run.is_during(stop, |fault| fault == Fault::Partitioned(host))
    });
    // The broker supplies the answer of a turn whose own answer was lost.
    !has_ended && !was_reset && silence < SILENCE && close.close_reason != Some("no_answer")
}

/// Whether the closes of a turn may be missing for a reason that the observer was told of, or
/// because its note could not outlast a crash.
fn may_be_lost(run: &Run, received: &Received, opening: &Delivered) -> bool {
    let fired_at = run.events[run.index[opening.name.id.as_str()]].at;
    // A gap for a dead source is no excuse, since the closes are to follow that very gap.
    let mut gaps = received.gaps.iter();
    let is_told =
        gaps.any(|gap| gap.at > fired_at && !matches!(gap.reason, "source_lost" | "source_unsent"));

    let mut crashes = run.spans(|fault| fault == Fault::BrokerAway { is_crash: true });
    let was_in_hand = crashes.any(|crash| {
        let mut own = run
            .events
            .iter()
            .filter(|event| event.name.session == opening.name.session);
        own.any(|event| {
            event.at < crash.end
                && event
                    .acknowledged_at
                    .is_none_or(|at| at + NOTED_WITHIN > crash.start)
        })
    });
    let is_damaged = run.is_during(fired_at..Duration::MAX, |fault| {
        fault == Fault::Damaged(Files::Ledger)
    });
    is_told || was_in_hand || is_damaged || run.has_lost_notes(fired_at)
}
