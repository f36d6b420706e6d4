//! One request for a decision, whether it came on a stream or as a unary call.
//!
//! A gateway that uses the stream publishes each decided event itself. A unary caller is simpler,
//! so the broker does that for it.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use hookwire_core::{
    access::{OUT_OF_SCOPE, Scope},
    id,
};
use hookwire_proto::{
    catalogue::Hook,
    names,
    v1::{
        DecideRequest, DecideResponse, DecideStreamRequest, DecideStreamResponse, Decision, Event,
        StalePlan, decide_response::Answer,
    },
    wire,
};
use tokio::time::timeout;
use tonic::Status;

use super::caller::Caller;
use crate::{
    clock,
    control::Control,
    decision::{self, Options, Transcript},
    deployment::Deployment,
};

/// The most that is taken off a budget for the answer's way back to the gateway.
const MAX_MARGIN: Duration = Duration::from_millis(25);

/// Why a request got no decision.
enum Undecided {
    StalePlan(StalePlan),
    /// The text says which hooks there are.
    UnknownHook(String),
    OutOfScope {
        /// Whether a block on this hook also replaces the hook's text.
        withholds: bool,
    },
}

/// Answers one call on a stream. An error would end the calls of every session on the stream, so
/// only a revoked token gives one.
pub(super) async fn streamed(
    deployment: Arc<Deployment>,
    caller: Caller,
    mut call: Box<DecideStreamRequest>,
) -> Result<DecideStreamResponse, Status> {
    let scope = caller.scope(&deployment.config)?;
    let request = call.request.get_or_insert_default();
    let answer = match decide(&deployment, scope, request, None).await {
        Ok(decision) => Answer::Decision(decision),
        Err(Undecided::StalePlan(stale)) => Answer::StalePlan(stale),
        // No guard can be configured for a hook that the catalogue lacks.
        Err(Undecided::UnknownHook(_)) => Answer::Decision(Decision::allow()),
        Err(Undecided::OutOfScope { withholds }) => {
            Answer::Decision(refusal(OUT_OF_SCOPE, withholds))
        }
    };
    Ok(DecideStreamResponse {
        call_id: call.call_id,
        response: Some(response(answer)),
    })
}

/// Answers a unary call, asks the shadows, and hands the event to its observers.
pub(super) async fn unary(
    control: Arc<Control>,
    caller: Caller,
    mut request: DecideRequest,
) -> Result<DecideResponse, Status> {
    let deployment = control.deployment();
    let scope = caller.scope(&deployment.config)?;
    if let Some(event) = &mut request.event {
        event.take_own_ids();
    }
    let mut transcript = Transcript::new();
    let wanted_transcript = request.explain.then_some(&mut transcript);
    let decision = match decide(&deployment, scope, &mut request, wanted_transcript).await {
        Ok(decision) => decision,
        Err(Undecided::StalePlan(stale)) => return Ok(response(Answer::StalePlan(stale))),
        Err(Undecided::UnknownHook(message)) => return Err(Status::invalid_argument(message)),
        Err(Undecided::OutOfScope { .. }) => return Err(Status::permission_denied(OUT_OF_SCOPE)),
    };
    let event = request.event.unwrap_or_default();

    let mut shadows = Vec::new();
    if !request.dry_run
        && let Some(profile) = deployment.known_profile(&event.profile)
    {
        shadows = decision::ask_shadows(&deployment, &profile, &event);
    }
    let mut explanation = Vec::new();
    if request.explain {
        let mut decisions = vec![(decision.clone(), transcript)];
        decisions.extend(join_all(shadows).await.into_iter().flatten());
        explanation = decision::explain(&deployment, scope, &event, &decisions);
    }
    if !request.dry_run {
        publish(&control, &deployment, event, &decision, request.standalone).await;
    }
    Ok(DecideResponse {
        answer: Some(Answer::Decision(decision)),
        explanation,
    })
}

/// Hands a unary call's event to its observers, if it has any.
async fn publish(
    control: &Control,
    deployment: &Deployment,
    mut event: Event,
    decision: &Decision,
    is_standalone: bool,
) {
    let planned = deployment.table.plan().hook(&event.profile, &event.hook);
    if planned.is_none_or(|planned| planned.observers.is_empty()) {
        return;
    }
    let Some(hook) = deployment.hook(&event.hook) else {
        return;
    };
    if decision.is_decided() {
        event.settle(&hook.field, decision.clone());
    }
    // If nobody has decided the event, the response only acknowledges it, and may wait for the
    // store. A decision never waits for that (promise P1).
    let waits_for_store = !decision.is_decided() && deployment.is_durable(&event);
    let accepted = control.dispatcher.publish_now(event, is_standalone);
    if waits_for_store && let Some(accepted) = accepted {
        // The event stays on its way to the store, however the wait ends.
        let limit = Duration::from_millis(hook.budget_ms.into()) / 2;
        let stored = async {
            if let Ok(handled) = accepted.await {
                handled.until_safe(std::future::pending()).await;
            }
        };
        drop(timeout(limit, stored).await);
    }
}

/// Decides the request's event, and leaves the final value in its payload.
async fn decide(
    deployment: &Deployment,
    scope: &Scope,
    request: &mut DecideRequest,
    transcript: Option<&mut Transcript>,
) -> Result<Decision, Undecided> {
    let event = request.event.get_or_insert_default();
    // Only the broker says what was decided.
    event.decision = None;

    let Some(hook) = deployment.hook(&event.hook) else {
        let known = deployment.config.routing.catalogue.hooks.keys();
        let message = names::unknown("hook", &event.hook, known.map(String::as_str));
        return Err(Undecided::UnknownHook(message));
    };
    if !scope.includes(&event.profile) {
        let withholds = hook.withholds();
        return Err(Undecided::OutOfScope { withholds });
    }
    // A gateway with an older plan may have left out a field that a new guard needs (promise P4).
    let plan_id = &deployment.table.plan().id;
    if !request.plan_id.is_empty() && request.plan_id != *plan_id {
        let current_plan_id = plan_id.clone();
        return Err(Undecided::StalePlan(StalePlan { current_plan_id }));
    }
    if request.probe {
        return Ok(answer_probe(deployment, event));
    }

    clock::stamp(event);
    let options = Options {
        budget: budget(hook, request.time_left_ms),
        max_answer_bytes: wire::content_limit(request.max_frame_bytes),
        is_dry_run: request.dry_run,
    };
    let decision = decision::decide(deployment, hook, event, options, transcript).await;
    tracing::debug!(
        hook = event.hook,
        profile = ?event.profile,
        verdict = decision.verdict().name(),
        by = decision.decided_by
    );
    Ok(decision)
}

/// Returns the time for a decision. `time_left_ms` is what the gateway allows, or 0 if it has not
/// said.
fn budget(hook: &Hook, time_left_ms: u32) -> Duration {
    let millis = match time_left_ms {
        0 => hook.budget_ms,
        left => left.min(hook.budget_ms),
    };
    let limit = Duration::from_millis(millis.into());
    // With a margin, the broker's verdict reaches the gateway before the gateway gives up. That
    // verdict is the better one, as it names the plugin at fault.
    limit - (limit / 10).min(MAX_MARGIN)
}

/// Returns a block that no other broker would word the same way, which proves to the sender of a
/// probe that it has reached this one. Brokers with the same folder and configuration agree.
fn answer_probe(deployment: &Deployment, event: &Event) -> Decision {
    let config = &deployment.config;
    let broker = id::derived(&[&config.folder.display().to_string(), &config.digest]);
    let reason = format!(
        "this call is a test: probe {} of profile `{}` reached {broker}.",
        event.call_id, event.profile
    );
    refusal(&reason, false)
}

fn refusal(reason: &str, withholds: bool) -> Decision {
    let mut decision = Decision::allow();
    decision.refuse(reason, withholds);
    decision
}

fn response(answer: Answer) -> DecideResponse {
    DecideResponse {
        answer: Some(answer),
        explanation: Vec::new(),
    }
}
