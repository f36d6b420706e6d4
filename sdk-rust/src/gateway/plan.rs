//! What a gateway concludes from its plan: who wants an event, and the verdict when the broker
//! gives none. Nothing here does I/O.
//!
//! The plan is `None` if the gateway has never reached a broker and found no saved plan.

use hookwire_proto::{
    Failure,
    catalogue::{Catalogue, Hook},
    v1::{Decision, Event, HookPlan, HookTraits, Interest, Plan},
};

/// The hook's budget and field, from the plan if it has them, or else from the bundled catalogue.
pub(super) fn traits(plan: Option<&Plan>, hook: &str) -> HookTraits {
    if let Some(plan) = plan
        && let Some(traits) = plan.hooks.get(hook)
    {
        return traits.clone();
    }
    match Catalogue::bundled().hooks.get(hook) {
        Some(bundled) => bundled.traits(),
        None => Hook::default().traits(),
    }
}

fn hook_plan<'a>(plan: Option<&'a Plan>, event: &Event) -> Option<&'a HookPlan> {
    plan?.hook(&event.profile, &event.hook)
}

/// The plugins that the host must wait for on this event.
pub(super) fn deciders<'a>(
    plan: Option<&'a Plan>,
    event: &'a Event,
) -> impl Iterator<Item = &'a Interest> {
    let deciders: &[Interest] = match hook_plan(plan, event) {
        Some(wanted) => &wanted.deciders,
        None => &[],
    };
    deciders
        .iter()
        .filter(|decider| decider.covers(&event.tool))
}

/// The plugins that observe this event.
pub(super) fn observers<'a>(
    plan: &'a Plan,
    event: &'a Event,
) -> impl Iterator<Item = &'a Interest> {
    let observers: &[Interest] = match hook_plan(Some(plan), event) {
        Some(wanted) => &wanted.observers,
        None => &[],
    };
    observers
        .iter()
        .filter(|observer| observer.covers(&event.tool))
}

/// The decision when no decider could be asked: each has failed, and follows its own failure
/// policy.
pub(super) fn without_broker(plan: Option<&Plan>, event: &Event, failure: &Failure) -> Decision {
    let mut decision = Decision::allow();
    let withholds = traits(plan, &event.hook).withholds;

    if let Some(wanted) = hook_plan(plan, event)
        && !wanted.refusal.is_empty()
    {
        decision.refuse(&wanted.refusal, withholds);
    }
    // Without a plan, a guard may exist that the gateway has never heard of.
    if plan.is_none() && fails_closed_by_default(&event.hook) {
        let reason = format!(
            "{failure}, and no saved plan says whether this call has a guard. \
             Start it with `hookwire serve`."
        );
        decision.refuse(&reason, withholds);
    }
    for decider in deciders(plan, event) {
        decision.fail(&decider.plugin, failure, decider.fail_closed, withholds);
    }
    decision
}

fn fails_closed_by_default(hook: &str) -> bool {
    Catalogue::bundled()
        .hooks
        .get(hook)
        .is_some_and(|hook| hook.fail_closed)
}
