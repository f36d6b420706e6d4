//! From an event to its decision.
//!
//! This file finds out whom the deployment has for an event, and `calls.rs` asks them. A decision
//! always comes within its budget (promise P2). An event that cannot be put to its deciders counts
//! as a failure of each of them, and each then follows its failure policy (promise P3).

mod calls;
mod explain;
mod shadow;

use std::time::Duration;

use hookwire_core::pipeline;
use hookwire_proto::{
    Cause, Failure,
    catalogue::Hook,
    v1::{Decision, Event, Step},
    wire,
};
use prost::Message;

pub(crate) use self::{explain::explain, shadow::ask_shadows};
use crate::deployment::{BoundProfile, BoundRoute, Deployment};

/// How one event is to be decided.
#[derive(Clone, Copy)]
pub(crate) struct Options {
    pub(crate) budget: Duration,
    /// How much the caller can receive.
    pub(crate) max_answer_bytes: usize,
    /// In a dry run nothing is counted or recorded, and no bypass applies.
    pub(crate) is_dry_run: bool,
}

impl Options {
    /// Returns the options for a decision that no gateway has asked for.
    pub(crate) fn for_hook(hook: &Hook) -> Self {
        Self {
            budget: Duration::from_millis(hook.budget_ms.into()),
            max_answer_bytes: wire::MAX_EVENT_BYTES,
            is_dry_run: false,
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
}

/// Decides `event`, and leaves the final value in its payload.
pub(crate) async fn decide(
    deployment: &Deployment,
    hook: &Hook,
    event: &mut Event,
    options: Options,
    transcript: Option<&mut Transcript>,
) -> Decision {
    let profile = deployment.profile_for_event(&event.profile);
    let profile = profile.as_deref();
    let routes = profile.map(|profile| profile.table.as_ref());

    let mut decision = Decision::allow();
    if let Some(reason) = deployment.table.refusal(routes, event) {
        decision.refuse(&reason, hook.withholds());
    } else if let Some(profile) = profile {
        decision = ask_profile(profile, hook, event, options, transcript).await;
    }

    if !options.is_dry_run {
        if let Some(profile) = profile {
            profile.note_event(event);
        }
        record(deployment, profile, event, &decision, &decision.steps);
    }
    decision
}

async fn ask_profile(
    profile: &BoundProfile,
    hook: &Hook,
    event: &mut Event,
    options: Options,
    transcript: Option<&mut Transcript>,
) -> Decision {
    // The routes borrow the tool's name, while the transforms change the event.
    let tool = event.tool.clone();
    let mut deciders = Vec::new();
    let mut bypassed = Vec::new();
    for route in profile.routes(&event.hook, &tool) {
        if !route.subscription().is_awaited() {
            continue;
        }
        let plugin = route.subscription().plugin();
        if !options.is_dry_run && profile.bypasses().of(plugin).is_some() {
            bypassed.push(Step {
                plugin: plugin.to_owned(),
                bypassed: true,
                ..Step::default()
            });
        } else {
            deciders.push(route);
        }
    }

    let mut decision = if deciders.is_empty() {
        Decision::allow()
    } else if let Some(_permit) = profile.try_reserve_call(event.encoded_len()) {
        calls::ask_all(hook, &deciders, event, options, transcript).await
    } else {
        fail_all(hook, &deciders, &Cause::Overloaded.into())
    };
    decision.steps.append(&mut bypassed);
    decision
}

fn fail_all(hook: &Hook, deciders: &[BoundRoute], failure: &Failure) -> Decision {
    let subscriptions = deciders.iter().map(|decider| decider.subscription());
    pipeline::fail_all(hook, subscriptions, failure)
}

/// Counts `steps`, which are some or all of the decision's, and puts the decision in the journal.
pub(crate) fn record<'a>(
    deployment: &Deployment,
    profile: Option<&BoundProfile>,
    event: &Event,
    decision: &Decision,
    steps: impl IntoIterator<Item = &'a Step>,
) {
    let route_of = |step: &Step| {
        let mut routes = profile?.routes(&event.hook, "");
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
