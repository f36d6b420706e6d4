//! One request for a decision, however it came.

use std::time::Duration;

use hookwire_proto::{
    Cause,
    catalogue::Hook,
    json, names,
    v1::{DecideRequest, Decision, Event, StalePlan},
    wire,
};

use crate::{decision, routing::Table};

const MAX_MARGIN: Duration = Duration::from_millis(25);

/// Why a request got no decision.
pub(super) enum Undecided {
    Stale(StalePlan),
    UnknownHook(String),
}

/// Decides the request's event, and returns it with the final value in its payload.
pub(super) async fn decide(table: &Table, request: DecideRequest) -> Result<(Event, Decision), Undecided> {
    let mut event = request.event.unwrap_or_default();
    let hooks = &table.config.catalogue.hooks;
    let Some(hook) = hooks.get(&event.hook) else {
        return Err(Undecided::UnknownHook(names::unknown("hook", &event.hook, hooks.keys().map(String::as_str))));
    };
    if !request.plan_id.is_empty() && request.plan_id != table.plan.id {
        return Err(Undecided::Stale(StalePlan { current_plan_id: table.plan.id.clone() }));
    }
    crate::stamp(&mut event);
    let limit =
        Some(request.time_left_ms).filter(|&left| left > 0).map_or(hook.budget_ms, |left| left.min(hook.budget_ms));
    let limit = Duration::from_millis(limit.into());
    // The margin lets our verdict, which names the plugin at fault, reach the caller before it gives up on us.
    let budget = limit - (limit / 10).min(MAX_MARGIN);
    let decision = route(table, hook, &mut event, budget, wire::content_limit(request.max_frame_bytes)).await;
    tracing::debug!(hook = event.hook, profile = ?event.profile, verdict = decision.verdict().name(), by = decision.decided_by);
    Ok((event, decision))
}

async fn route(table: &Table, hook: &Hook, event: &mut Event, budget: Duration, max_answer_bytes: usize) -> Decision {
    let refuse = |reason: &str| {
        let mut decision = Decision::allow();
        decision.refuse(reason, hook.withholds());
        decision
    };
    let profile = table.profile(&event.profile);
    let planned = table.plan.hook(&event.profile, &event.hook);
    if let Some(planned) = planned.filter(|planned| !planned.refusal.is_empty()) {
        return refuse(&planned.refusal);
    }
    let Some(profile) = profile else {
        // The guards of "*" hold for every profile, also for one that we cannot start them for.
        let mut guards = planned.into_iter().flat_map(|planned| &planned.deciders);
        return match guards.any(|guard| guard.fail_closed && guard.covers(&event.tool)) {
            false => Decision::allow(),
            true if names::is_valid(&event.profile) => {
                refuse("too many unlisted profiles are in use. List this one, or raise `limits.unlisted_profiles`.")
            }
            true => refuse(&format!("the profile's name is invalid, so its guards cannot start; {}.", names::RULE)),
        };
    };

    let mut deciders = profile.routes(&event.hook, &event.tool);
    deciders.retain(|route| route.subscription().roles.decides());
    if deciders.is_empty() {
        return Decision::allow();
    }
    let Some(_room) = profile.admit(prost::Message::encoded_len(event)) else {
        return decision::fail_all(hook, &deciders, &Cause::Overloaded.into());
    };
    if event.payload.values().any(|text| json::is_too_deep(text)) {
        return decision::fail_all(
            hook,
            &deciders,
            &Cause::TooDeep.with(format_args!("the limit is {} levels", json::MAX_DEPTH)),
        );
    }
    decision::decide(hook, &deciders, event, budget, max_answer_bytes).await
}
