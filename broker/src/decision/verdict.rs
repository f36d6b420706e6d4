//! From an event to its verdict: whom the table has for it, who is bypassed, and the account of what they said.

use std::time::Duration;

use hookwire_proto::{
    Cause,
    catalogue::Hook,
    json, names,
    v1::{Decision, Event, Step},
};
use prost::Message;

use super::{Transcript, decide, fail_all};
use crate::routing::{Profile, Route, Table};

/// How one event is to be decided.
pub(crate) struct Terms<'a> {
    pub(crate) budget: Duration,
    /// How much the caller can receive.
    pub(crate) max_answer_bytes: usize,
    /// Nothing is counted or recorded, and no bypass applies.
    pub(crate) is_dry_run: bool,
    pub(crate) transcript: Option<&'a mut Transcript>,
}

/// Decides `event`, and leaves the final value in its payload.
pub(crate) async fn verdict(
    table: &Table,
    hook: &Hook,
    event: &mut Event,
    terms: Terms<'_>,
) -> Decision {
    let (profile, is_dry_run) = (table.profile(&event.profile), terms.is_dry_run);
    let decision = match (refusal(table, profile.as_deref(), event), &profile) {
        (None, Some(profile)) => ask(profile, hook, event, terms).await,
        (refusal, _) => {
            let mut decision = Decision::allow();
            refusal
                .iter()
                .for_each(|reason| decision.refuse(reason, hook.withholds()));
            decision
        }
    };
    if !is_dry_run {
        profile.iter().for_each(|profile| profile.note_event(event));
        account(table, profile.as_deref(), event, &decision, &decision.steps);
    }
    decision
}

/// Why the event is blocked without anyone being asked, if it is.
fn refusal(table: &Table, profile: Option<&Profile>, event: &Event) -> Option<String> {
    if profile.is_some_and(|profile| profile.is_listed) {
        return None;
    }
    let planned = table.plan.hook(&event.profile, &event.hook)?;
    if !planned.refusal.is_empty() {
        return Some(planned.refusal.clone());
    }
    // The guards of "*" hold for every profile, also for one that we cannot start them for.
    let lacks_guard = profile.is_none()
        && planned
            .deciders
            .iter()
            .any(|it| it.fail_closed && it.covers(&event.tool));
    lacks_guard.then(|| match names::is_valid(&event.profile) {
        true => "too many unlisted profiles are in use. List this one, or raise `limits.unlisted_profiles`.".to_owned(),
        false => format!("the profile's name is invalid, so its guards cannot start; {}.", names::RULE),
    })
}

async fn ask(profile: &Profile, hook: &Hook, event: &mut Event, terms: Terms<'_>) -> Decision {
    let (tool, plugin) = (event.tool.clone(), |route: &Route| {
        route.subscription().interest.plugin.clone()
    });
    let (bypassed, deciders): (Vec<_>, Vec<_>) = (profile.routes(&event.hook, &tool))
        .filter(|route| route.subscription().is_awaited())
        .partition(|route| {
            !terms.is_dry_run
                && profile
                    .bypass_of(&route.subscription().interest.plugin)
                    .is_some()
        });
    let mut decision = match profile.admit(event.encoded_len()) {
        _ if deciders.is_empty() => Decision::allow(),
        None => fail_all(hook, &deciders, &Cause::Overloaded.into()),
        Some(_room) => decide_unless_too_deep(hook, &deciders, event, terms).await,
    };
    decision.steps.extend(bypassed.into_iter().map(|it| Step {
        plugin: plugin(it),
        bypassed: true,
        ..Step::default()
    }));
    decision
}

pub(super) async fn decide_unless_too_deep(
    hook: &Hook,
    deciders: &[&Route],
    event: &mut Event,
    terms: Terms<'_>,
) -> Decision {
    if event.payload.values().any(|text| json::is_too_deep(text)) {
        return fail_all(
            hook,
            deciders,
            &Cause::TooDeep.with(format_args!("the limit is {} levels", json::MAX_DEPTH)),
        );
    }
    decide(
        hook,
        deciders,
        event,
        terms.budget,
        terms.max_answer_bytes,
        terms.transcript,
    )
    .await
}

/// Counts these of a decision's steps, and puts it in the journal.
pub(crate) fn account<'a>(
    table: &Table,
    profile: Option<&Profile>,
    event: &Event,
    decision: &Decision,
    steps: impl IntoIterator<Item = &'a Step>,
) {
    let route = |step: &Step| {
        profile?
            .routes(&event.hook, "")
            .find(|it| it.subscription().interest.plugin == step.plugin)
    };
    steps
        .into_iter()
        .for_each(|step| route(step).into_iter().for_each(|route| route.count(step)));
    if decision.is_decided() {
        table.journal.decided(event, decision, |step| {
            route(step).is_some_and(|route| route.fails_open())
        });
    }
}
