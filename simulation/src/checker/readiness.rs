//! P10: `status` does not say "ready" while the broker cannot keep a promise.

use std::time::Duration;

use super::run::{RECOVERY, Run};
use crate::{
    history::{Fact, Fault, Time},
    roles::AUDIT,
};

/// How long the disk may be stalled before the broker must say so.
const STALL_SHOWN_WITHIN: Duration = Duration::from_secs(8);

pub(super) fn check(run: &Run, breaches: &mut Vec<String>) {
    for entry in run.history {
        if let Fact::Status {
            asked_at,
            is_ready: true,
            ..
        } = entry.fact
            && let Some(trouble) = trouble(run, asked_at, entry.at)
        {
            breaches.push(format!(
                "P10: status said ready at {:.3?}, while {trouble}",
                entry.at
            ));
        }
    }
}

/// Returns what the broker must have known to be wrong throughout a request for its status.
fn trouble(run: &Run, asked_at: Time, answered_at: Time) -> Option<&'static str> {
    let is_hindered = |since: Time| {
        run.is_during(since..answered_at, |fault| {
            matches!(fault, Fault::BrokerAway { .. } | Fault::BrokerFrozen)
        })
    };
    for stall in run.spans(|fault| matches!(fault, Fault::DiskStalled(_))) {
        // A broker that has nothing to write cannot know, and loses nothing.
        let mut events = run.events.iter();
        let has_work = events.any(|event| {
            event.name.hook == "pre_llm_call"
                && stall.start < event.at
                && event.at + STALL_SHOWN_WITHIN < asked_at
                && !run.is_cut_off(event.host, event.at..event.at + RECOVERY)
        });
        if has_work && answered_at < stall.end && !is_hindered(stall.start) {
            return Some("the disk was stalled");
        }
    }

    // A store that has failed both shortly before and after has failed in between.
    for full in run.spans(|fault| fault == Fault::DiskFull) {
        for (_, _, received) in run.queues().filter(|&(plugin, ..)| plugin == AUDIT) {
            let failed = received
                .gaps
                .iter()
                .filter(|gap| gap.reason == "store_failed");
            let (before, after): (Vec<_>, Vec<_>) = failed.partition(|gap| gap.at < asked_at);
            let (Some(last), Some(next)) = (before.last(), after.first()) else {
                continue;
            };
            let is_unbroken = received
                .events
                .iter()
                .all(|event| event.at < last.at || event.at > next.at);
            let is_close = next.at - last.at < RECOVERY && answered_at < next.at;
            if full.start < last.at
                && next.at < full.end
                && is_unbroken
                && is_close
                && !is_hindered(last.at)
            {
                return Some("a durable queue was losing events");
            }
        }
    }
    None
}
