//! One decision, from the gateway's side: its budget, its retries, and the verdict when the broker gives none.

use std::time::Duration;

use hookwire_proto::{
    Cause, Failure,
    catalogue::{Catalogue, Hook},
    v1::{
        self, Decision, Event, FieldSelection, HookTraits, Interest, Plan, decide_response::Answer,
    },
    wire,
};
use prost::Message;
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use super::{
    Fields,
    link::{Link, Phase, State},
};

/// How often an absent broker is tried, while a call that would otherwise block has time left.
const RETRY_EVERY: Duration = Duration::from_millis(20);
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);

/// Whether the host must wait for a decision.
pub(super) fn is_needed(state: &State, profile: &str, hook: &str, tool: &str) -> bool {
    let wanted = state
        .plan
        .as_ref()
        .and_then(|plan| plan.hook(profile, hook));
    let planned = wanted
        .is_some_and(|it| !it.refusal.is_empty() || it.deciders.iter().any(|one| one.covers(tool)));
    // A plan that is not live may lack a guard that the broker has by now.

    planned || (state.session().is_none() && Catalogue::bundled().can_be_decided(hook))
}

pub(super) fn traits(plan: Option<&Plan>, hook: &str) -> HookTraits {
    let bundled = || {
        Catalogue::bundled()
            .hooks
            .get(hook)
            .map_or_else(|| Hook::default().traits(), Hook::traits)
    };
    plan.and_then(|plan| plan.hooks.get(hook))
        .cloned()
        .unwrap_or_else(bundled)
}

pub(super) async fn decide(
    link: &Link,
    source: &v1::Source,
    event: &Event,
    fields: &impl Fields,
) -> Decision {
    let started = Instant::now();
    let (mut tried, mut whole_payload) = (false, false);
    loop {
        let (plan, session, unresponsive, absent, news) = {
            let state = link.state();
            if !is_needed(&state, &event.profile, &event.hook, &event.tool) {
                return Decision::allow();
            }
            (
                state.plan.clone(),
                state.session().cloned(),
                state.unresponsive,
                matches!(state.phase, Phase::Absent),
                state.news,
            )
        };
        let plan = plan.as_deref();
        let deadline = started + Duration::from_millis(traits(plan, &event.hook).budget_ms.into());
        let fail = |cause: Cause| without_broker(plan, event, &cause.into());

        // Only a call that would be blocked is worth the wait for a broker that is in trouble.
        if unresponsive && !fail(Cause::BrokerTimeout).is_block() {
            return fail(Cause::BrokerTimeout);
        }
        let Some(session) = session else {
            if absent && tried {
                let decision = without_broker(
                    plan,
                    event,
                    &Cause::BrokerUnreachable.with(&link.state().problem),
                );
                // No plugin is named by a refusal or by the lack of a plan, and waiting would change neither.
                if decision.decided_by.is_empty() || Instant::now() + RETRY_EVERY >= deadline {
                    return decision;
                }
                sleep_until(Instant::now() + RETRY_EVERY).await;
            }
            if timeout_at(deadline, link.attempt()).await.is_err() {
                // A retry may start with no time left, so its timeout is no sign of an unresponsive broker.
                if absent {
                    return fail(Cause::BrokerUnreachable);
                }
                link.note_silence_since(news);
                return fail(Cause::BrokerTimeout);
            }
            tried = true;
            continue;
        };

        let wanted = deciders(plan, event).map(|decider| decider.fields.as_ref());
        let selection = FieldSelection::union(wanted).filter(|_| !whole_payload);
        let sent = Event {
            payload: fields.encode(selection.as_ref()),
            source: Some(source.clone()),
            ..event.clone()
        };
        if sent.encoded_len() > wire::MAX_EVENT_BYTES {
            return without_broker(plan, event, &Cause::Oversize.with("the limit is 32 MiB"));
        }
        let request = v1::DecideRequest {
            event: Some(sent),
            time_left_ms: wire::millis(deadline.saturating_duration_since(Instant::now())),
            plan_id: selection
                .and(plan)
                .map(|plan| plan.id.clone())
                .unwrap_or_default(),
            max_frame_bytes: wire::MAX_FRAME_BYTES as u32,
            ..v1::DecideRequest::default()
        };
        match timeout_at(deadline, session.call(request))
            .await
            .map(|response| response.map(|it| it.answer))
        {
            Ok(Some(Some(Answer::Decision(decision)))) if decision.verdict().name().is_some() => {
                return decision;
            }
            Ok(Some(Some(Answer::StalePlan(_)))) if !whole_payload => whole_payload = true,
            Ok(Some(_)) => {
                return without_broker(
                    plan,
                    event,
                    &Cause::BrokerUnreachable.with("its answer is unknown"),
                );
            }
            Ok(None) => {}
            Err(_) => {
                link.note_silence_since(news);
                return fail(Cause::BrokerTimeout);
            }
        }
    }
}

pub(super) async fn probe(link: &Link, event: &Event) -> crate::Result<Decision> {
    let request = v1::DecideRequest {
        event: Some(event.clone()),
        dry_run: true,
        probe: true,
        ..v1::DecideRequest::default()
    };
    let ask = async {
        link.attempt().await;
        let session = link.state().session().cloned()?;
        session.call(request).await?.answer
    };
    match timeout(PROBE_TIMEOUT, ask).await {
        Ok(Some(Answer::Decision(decision))) => Ok(decision),
        Ok(_) => Err(Cause::BrokerUnreachable
            .with(&link.state().problem)
            .to_string()
            .into()),
        Err(_) => Err(Failure::from(Cause::BrokerTimeout).to_string().into()),
    }
}

fn deciders<'a>(plan: Option<&'a Plan>, event: &'a Event) -> impl Iterator<Item = &'a Interest> {
    let wanted = plan.and_then(|plan| plan.hook(&event.profile, &event.hook));
    wanted
        .into_iter()
        .flat_map(|wanted| &wanted.deciders)
        .filter(|decider| decider.covers(&event.tool))
}

/// The verdict when no decider could be asked: each has failed, and follows its own policy.
pub(super) fn without_broker(plan: Option<&Plan>, event: &Event, failure: &Failure) -> Decision {
    let mut decision = Decision::allow();
    let withholds = traits(plan, &event.hook).withholds;
    match plan.map(|plan| plan.hook(&event.profile, &event.hook)) {
        Some(Some(wanted)) if !wanted.refusal.is_empty() => decision.refuse(&wanted.refusal, withholds),
        None if Catalogue::bundled().hooks.get(&event.hook).is_some_and(|hook| hook.fail_closed) => decision.refuse(
            &format!(
                "{failure}, and no saved plan says whether this call has a guard. Start it with `hookwire serve`."
            ),
            withholds,
        ),
        _ => {}
    }
    for decider in deciders(plan, event) {
        decision.fail(&decider.plugin, failure, decider.fail_closed, withholds);
    }
    decision
}
