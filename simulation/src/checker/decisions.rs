//! P1 to P4, and P8 for calls: what a host has had to wait for, and what it has been let do.

use std::{collections::HashSet, time::Duration};

use hookwire_sdk::proto::catalogue::Catalogue;

use super::run::{Fired, Run};
use crate::{
    history::{Fact, Fault, Files},
    roles::{BUDGET, CALM, FORBIDDEN, MOVING},
};

/// What the scheduler may add to any wait.
const SLACK: Duration = Duration::from_millis(100);
/// A host waits this long at most for the broker to receive a closing event.
const LINGER: Duration = Duration::from_millis(50);
/// How long a call takes at most when neither its guard nor the broker is in trouble.
const PROMPT: Duration = Duration::from_millis(300);

pub(super) fn check(run: &Run, breaches: &mut Vec<String>) {
    let mut allowed = HashSet::new();
    for entry in run.history {
        if let Fact::Allowed { id, command } = &entry.fact {
            allowed.insert((id.as_str(), command.as_str()));
        }
    }
    for event in &run.events {
        let Some(returned_at) = event.returned_at else {
            continue;
        };
        let id = event.name.id.as_str();
        let period = event.at..returned_at;
        let took = returned_at - event.at;
        let was_frozen =
            || run.is_during(period.clone(), |fault| fault == Fault::Frozen(event.host));

        let Some(command) = event.command else {
            if took > waits_at_most(run, event) + SLACK && !was_frozen() {
                breaches.push(format!(
                    "P1: the host has waited {took:.3?} for the event {id}"
                ));
            }
            continue;
        };
        if took > budget(run, event) + SLACK && !was_frozen() {
            breaches.push(format!("P2: the call {id} has taken {took:.3?}"));
        }
        if let Some(runs) = event.runs
            && is_guarded(run, event)
        {
            if runs.starts_with(FORBIDDEN) {
                breaches.push(format!("P3: the forbidden call {id} has run"));
            } else if !allowed.contains(&(id, runs)) {
                breaches.push(format!(
                    "P4: the call {id} has run `{runs}`, which no guard saw"
                ));
            }
        }
        if event.name.profile == CALM && !run.is_cut_off(event.host, period.clone()) {
            if event.runs.is_none() && !command.starts_with(FORBIDDEN) {
                breaches.push(format!(
                    "P8: the calm profile's harmless call {id} was blocked"
                ));
            } else if took > PROMPT {
                breaches.push(format!(
                    "P8: the calm profile's call {id} has taken {took:.3?}"
                ));
            }
        }
    }
}

/// A gateway that has neither a broker nor a saved plan knows only the hook's default budget.
fn budget(run: &Run, event: &Fired) -> Duration {
    let harms_plan = |fault| {
        let is_plan = |files| matches!(files, Files::Plan | Files::AllData);
        matches!(fault, Fault::Deleted(files) | Fault::Damaged(files) if is_plan(files))
    };
    let may_lack_plan = run.spans(harms_plan).any(|span| span.start < event.at)
        && run.is_cut_off(event.host, event.host_started_at..event.host_started_at)
        && run.is_cut_off(event.host, event.at..event.at);
    if !may_lack_plan {
        return BUDGET;
    }
    let traits = Catalogue::bundled().hooks[event.name.hook.as_str()].traits();
    Duration::from_millis(traits.budget_ms.into())
}

/// A gateway that has no connection tries the broker once for each hook that could have a guard,
/// since its plan may be out of date.
fn waits_at_most(run: &Run, event: &Fired) -> Duration {
    let is_decidable = event.name.hook == "pre_llm_call";
    match is_decidable && run.is_cut_off(event.host, event.at..event.at) {
        true => LINGER + Duration::from_secs(1),
        false => LINGER,
    }
}

/// Whether the host must have known that the call has a guard.
fn is_guarded(run: &Run, event: &Fired) -> bool {
    let known = || run.configurations(event.host_started_at..event.at);
    event.name.profile != MOVING || known().iter().all(|config| config.is_guarded)
}
