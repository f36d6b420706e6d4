//! From an event to its decision.
//!
//! This file finds out whom the deployment has for an event, and `calls.rs` asks them. A decision
//! always comes within its budget (promise P2). An event that cannot be put to its deciders counts
//! as a failure of each of them, and each then follows its failure policy (promise P3).

mod calls;
mod explain;
mod progress;
mod shadow;
mod starting;

use std::{collections::BTreeMap, time::Duration};

use hookwire_core::pipeline;
use hookwire_proto::{
    Cause, Failure,
    canonical::EncodedEvent,
    catalogue::Hook,
    v1::{Decision, Step},
    wire,
};
use smallvec::SmallVec;

pub(crate) use self::{explain::explain, progress::Progress, shadow::ask_shadows};
use crate::{
    clock,
    deployment::{BoundProfile, BoundRoute, Deployment},
    pool::Pool,
};

/// How one event is to be decided.
#[derive(Clone, Copy)]
pub(crate) struct Options<'a> {
    pub(crate) budget: Duration,
    /// How much the caller can receive.
    pub(crate) max_answer_bytes: usize,
    /// In a dry run nothing is counted or recorded, and no bypass applies.
    pub(crate) is_dry_run: bool,
    /// Whether the plugins are asked for the facts that they went by.
    pub(crate) wants_facts: bool,
    /// Whether the event came with two payload fields of one name, of which it has only the last.
    pub(crate) has_duplicate_field: bool,
    /// Lets the decision move to the pool. Without this, the decision stays on its thread.
    pub(crate) progress: Option<&'a Progress>,
}

impl Options<'_> {
    /// Returns the options for a decision that no gateway has asked for.
    pub(crate) fn for_hook(hook: &Hook) -> Self {
        Self {
            budget: Duration::from_millis(hook.budget_ms.into()),
            max_answer_bytes: wire::MAX_EVENT_BYTES,
            is_dry_run: false,
            wants_facts: false,
            has_duplicate_field: false,
            progress: None,
        }
    }
}

/// What the plugins have said, in the order of their answers. A decision leaves most of this out,
/// because it may quote the payload.
pub(crate) type Transcript = Vec<Remark>;

/// What one plugin has said, or how it has failed.
pub(crate) struct Remark {
    pub(crate) plugin: String,
    pub(crate) text: String,
    pub(crate) facts: BTreeMap<String, String>,
}

/// Decides `event`, and leaves the final value in its payload.
pub(crate) async fn decide(
    deployment: &Deployment,
    hook: &Hook,
    event: &mut EncodedEvent,
    options: Options<'_>,
    transcript: Option<&mut Transcript>,
) -> Decision {
    let profile = deployment.profile_for_event(event.profile());
    let profile = profile.as_deref();

    let original = event.clone();
    let mut decision = Decision::allow();
    if let Some(reason) = deployment.refusal(profile, event) {
        decision.refuse(&reason, hook.withholds());
    } else if let Some(profile) = profile {
        let pool = &deployment.sidecars.lifecycle.pool;
        decision = ask_profile(pool, profile, hook, event, options, transcript).await;
    }
    if let Some(progress) = options.progress
        && let Some(first) = progress.overruling(&decision)
    {
        // The host has gone on without whatever the transforms have made of the value.
        decision = first.clone();
        *event = original;
    }

    if !options.is_dry_run {
        if let Some(profile) = profile {
            profile.note_event(event);
        }
        record(deployment, profile, event, &decision, &decision.steps);
    }
    decision
}

/// Decides `event` with no effect, and returns what the plugins have said as well. Returns `None` if
/// the hook is unknown.
pub(crate) async fn dry_run(
    deployment: &Deployment,
    event: &mut EncodedEvent,
    wants_facts: bool,
) -> Option<(Decision, Transcript)> {
    let hook = deployment.hook(event.hook())?;
    let options = Options {
        is_dry_run: true,
        wants_facts,
        ..Options::for_hook(hook)
    };
    clock::stamp_encoded(event);
    let mut transcript = Transcript::new();
    let decision = decide(deployment, hook, event, options, Some(&mut transcript)).await;
    Some((decision, transcript))
}

async fn ask_profile(
    pool: &Pool,
    profile: &BoundProfile,
    hook: &Hook,
    event: &mut EncodedEvent,
    options: Options<'_>,
    transcript: Option<&mut Transcript>,
) -> Decision {
    let mut deciders = SmallVec::<[_; 4]>::new();
    let mut bypassed = Vec::new();
    for route in profile.routes(event.hook(), event.tool()) {
        if !route.subscription().is_awaited() {
            continue;
        }
        let plugin = route.subscription().plugin();
        if !options.is_dry_run && profile.bypasses().of(plugin).is_some() {
            bypassed.push(bypassed_step(plugin));
        } else {
            deciders.push(route);
        }
    }

    let mut decision = if deciders.is_empty() {
        Decision::allow()
    } else if let Some(_permit) = profile.try_reserve_call(event.bytes().len()) {
        calls::ask_all(pool, hook, &deciders, event, options, transcript).await
    } else {
        fail_all(hook, &deciders, &Cause::Overloaded.into())
    };
    decision.steps.append(&mut bypassed);
    decision
}

/// Returns the decision for an event whose deciders the broker is too busy to ask, and `why` says
/// how. This goes by the plan, so it needs no payload, and no profile that has joined.
pub(crate) fn give_up(
    deployment: &Deployment,
    hook: &Hook,
    event: &EncodedEvent,
    why: &str,
) -> Decision {
    let mut decision = Decision::allow();
    let Some(planned) = deployment.table.plan().hook(event.profile(), event.hook()) else {
        return decision;
    };
    if !planned.refusal.is_empty() {
        decision.refuse(&planned.refusal, hook.withholds());
        return decision;
    }

    let profile = deployment.known_profile(event.profile());
    let is_bypassed = |plugin| {
        let bypasses = profile.as_deref().map(BoundProfile::bypasses);
        bypasses.is_some_and(|bypasses| bypasses.of(plugin).is_some())
    };
    let failure = Cause::Overloaded.with(why);
    for decider in &planned.deciders {
        let plugin = &decider.plugin;
        if !decider.covers(event.tool()) {
            continue;
        }
        if is_bypassed(plugin) {
            decision.steps.push(bypassed_step(plugin));
        } else {
            decision.fail(plugin, &failure, decider.fail_closed, hook.withholds());
        }
    }
    decision
}

fn bypassed_step(plugin: &str) -> Step {
    Step {
        plugin: plugin.to_owned(),
        bypassed: true,
        ..Step::default()
    }
}

fn fail_all(hook: &Hook, deciders: &[BoundRoute], failure: &Failure) -> Decision {
    let subscriptions = deciders.iter().map(|decider| decider.subscription());
    pipeline::fail_all(hook, subscriptions, failure)
}

/// Counts `steps`, which are some or all of the decision's, and puts the decision in the journal.
pub(crate) fn record<'a>(
    deployment: &Deployment,
    profile: Option<&BoundProfile>,
    event: &EncodedEvent,
    decision: &Decision,
    steps: impl IntoIterator<Item = &'a Step>,
) {
    let route_of = |step: &Step| {
        let mut routes = profile?.routes(event.hook(), "");
        routes.find(|route| route.subscription().plugin() == step.plugin)
    };
    for step in steps {
        if let Some(route) = route_of(step) {
            route.subscriber.count(step);
        }
    }
    if decision.is_decided() {
        let fails_open =
            |step: &Step| route_of(step).is_some_and(|route| route.subscription().fails_open());
        deployment.journal.note_decided(event, decision, fails_open);
    }
}

#[cfg(test)]
mod rig;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;
