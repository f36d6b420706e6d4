//! What a gateway concludes from its plan: who wants an event, and the verdict when the broker
//! gives none. Nothing here does I/O.
//!
//! The plan is `None` if the gateway has never reached a broker and found no saved plan to use.

use std::borrow::Cow;

use hookwire_proto::{
    Failure,
    catalogue::{Catalogue, Hook},
    v1::{Decision, Event, HookPlan, HookTraits, Interest, Plan},
};

/// Why a gateway has no plan, which decides what fails closed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Absence {
    /// Nothing shows that a broker was ever used from this home.
    NeverSaved,
    /// The plan is damaged, deleted or not read yet, or the home has only other connections' plans.
    Unusable,
}

/// The hooks on which the builtin `redact` fails closed by default.
const REDACTED_HOOKS: [&str; 2] = ["transform_tool_result", "transform_terminal_output"];

impl Absence {
    /// Whether `hook` is blocked for a plugin that the gateway has never heard of.
    fn blocks(self, name: &str) -> bool {
        let Some(hook) = Catalogue::bundled().hooks.get(name) else {
            return false;
        };
        match self {
            Self::NeverSaved => hook.fail_closed || REDACTED_HOOKS.contains(&name),
            Self::Unusable => !hook.veto.is_empty() || hook.replaces_value(),
        }
    }
}

/// The hook's budget and field, from the plan if it has them, or else from the bundled catalogue.
pub(super) fn traits<'a>(plan: Option<&'a Plan>, hook: &str) -> Cow<'a, HookTraits> {
    if let Some(plan) = plan
        && let Some(traits) = plan.hooks.get(hook)
    {
        return Cow::Borrowed(traits);
    }
    Cow::Owned(match Catalogue::bundled().hooks.get(hook) {
        Some(bundled) => bundled.traits(),
        None => Hook::default().traits(),
    })
}

/// The plugins that the host must wait for, on an event of this tool.
pub(super) fn deciders<'a>(
    planned: Option<&'a HookPlan>,
    tool: &'a str,
) -> impl Iterator<Item = &'a Interest> {
    let deciders = planned.map_or(&[][..], |planned| &planned.deciders);
    deciders.iter().filter(|decider| decider.covers(tool))
}

/// The plugins that observe this event.
pub(super) fn observers<'a>(
    plan: &'a Plan,
    event: &'a Event,
) -> impl Iterator<Item = &'a Interest> {
    let planned = plan.hook(&event.profile, &event.hook);
    let observers = planned.map_or(&[][..], |planned| &planned.observers);
    observers
        .iter()
        .filter(|observer| observer.covers(&event.tool))
}

/// The decision when no decider could be asked: each has failed, and follows its own failure
/// policy. `absence` counts only if there is no plan.
pub(super) fn without_broker(
    plan: Option<&Plan>,
    absence: Absence,
    event: &Event,
    failure: &Failure,
) -> Decision {
    let mut decision = Decision::allow();
    let withholds = traits(plan, &event.hook).withholds;

    let planned = plan.and_then(|plan| plan.hook(&event.profile, &event.hook));
    if let Some(wanted) = planned
        && !wanted.refusal.is_empty()
    {
        decision.refuse(&wanted.refusal, withholds);
    }
    // Without a plan, a guard may exist that the gateway has never heard of.
    if plan.is_none() && absence.blocks(&event.hook) {
        let reason = format!(
            "{failure}, and no saved plan says whether this call has a guard. \
             Start it with `hookwire serve`."
        );
        decision.refuse(&reason, withholds);
    }
    for decider in deciders(planned, &event.tool) {
        decision.fail(&decider.plugin, failure, decider.fail_closed, withholds);
    }
    decision
}
