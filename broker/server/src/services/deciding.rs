//! One request for a decision, whether it came on a stream or as a unary call.
//!
//! A gateway that uses the stream publishes each decided event itself. A unary caller is simpler,
//! so the broker does that for it. `call.rs` chooses the thread that all this runs on.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use futures::future::join_all;
use hookwire_core::{
    access::{OUT_OF_SCOPE, Scope},
    id,
};
use hookwire_proto::{
    canonical::EncodedEvent,
    catalogue::Hook,
    names,
    v1::{
        DecideRequest, DecideResponse, DecideStreamResponse, Decision, StalePlan,
        decide_response::Answer,
    },
    wire,
};
use prost::Message;
use tokio::time::timeout;
use tonic::Status;

use super::{caller::Caller, outline::Method, request::Request};
use crate::{
    clock,
    control::Control,
    decision::{self, Options, Progress, Transcript},
    deployment::Deployment,
};

/// The most that is taken off a budget for the answer's way back to the gateway.
const MAX_MARGIN: Duration = Duration::from_millis(25);
/// An error quotes at most this much of an unknown hook's name.
const MAX_QUOTED_BYTES: usize = 200;

/// One request, as it has arrived.
pub(super) struct Call {
    pub(super) control: Arc<Control>,
    pub(super) deployment: Arc<Deployment>,
    pub(super) caller: Caller,
    pub(super) method: Method,
    pub(super) message: Bytes,
    pub(super) arrived_at: Instant,
    pub(super) progress: Progress,
}

impl Call {
    /// Encodes the response. Only a call on a stream has an id.
    pub(super) fn response(&self, call_id: u64, response: DecideResponse) -> Bytes {
        let encoded = match self.method {
            Method::Unary => response.encode_to_vec(),
            Method::Stream => {
                let response = Some(response);
                DecideStreamResponse { call_id, response }.encode_to_vec()
            }
        };
        encoded.into()
    }

    /// Returns when the call must be answered, even without a decision from the pipeline. An
    /// operator who asks for an explanation waits as long as that takes.
    pub(super) fn last_moment(&self, request: &DecideRequest) -> Option<Instant> {
        if request.explain && self.method == Method::Unary {
            return None;
        }
        let hook = self.deployment.hook(&request.event.as_ref()?.hook)?;
        let limit = time_limit(hook, request.time_left_ms);
        Some(self.arrived_at + limit - margin(limit) / 2)
    }
}

pub(super) struct Answered {
    /// The encoded response.
    pub(super) response: Bytes,
    /// What is left of the request. The response need not wait for this to be dropped.
    pub(super) request: Request,
}

/// Why a request got no decision.
enum Undecided {
    StalePlan(StalePlan),
    UnknownHook,
    OutOfScope {
        /// Whether a block on this hook also replaces the hook's text.
        withholds: bool,
    },
}

/// Decodes a call, decides it, and encodes the response.
pub(super) async fn answer(call: Arc<Call>) -> Result<Answered, Status> {
    let mut request = Request::read(call.method, &call.message)?;
    let scope = call.caller.scope(&call.deployment.config)?;
    let response = match call.method {
        // The box keeps the future of a call on a stream small.
        Method::Unary => Box::pin(unary(&call, scope, &mut request)).await?,
        Method::Stream => streamed(&call, scope, &mut request).await,
    };
    let response = call.response(request.call_id, response);
    Ok(Answered { response, request })
}

async fn streamed(call: &Call, scope: &Scope, request: &mut Request) -> DecideResponse {
    response(match decide(call, scope, request, None).await {
        Ok(decision) => Answer::Decision(decision),
        Err(Undecided::StalePlan(stale)) => Answer::StalePlan(stale),
        // No guard can be configured for a hook that the catalogue lacks.
        Err(Undecided::UnknownHook) => Answer::Decision(Decision::allow()),
        Err(Undecided::OutOfScope { withholds }) => {
            Answer::Decision(refusal(OUT_OF_SCOPE, withholds))
        }
    })
}

/// Answers a unary call, asks the shadows, and hands the event to its observers.
async fn unary(
    call: &Call,
    scope: &Scope,
    request: &mut Request,
) -> Result<DecideResponse, Status> {
    let deployment = &call.deployment;
    let sent = request.event.clone();
    let mut transcript = Transcript::new();
    let wanted_transcript = request.options.explain.then_some(&mut transcript);
    let decision = match decide(call, scope, request, wanted_transcript).await {
        Ok(decision) => decision,
        Err(Undecided::StalePlan(stale)) => return Ok(response(Answer::StalePlan(stale))),
        Err(Undecided::UnknownHook) => return Err(unknown_hook(deployment, &request.event)),
        Err(Undecided::OutOfScope { .. }) => return Err(Status::permission_denied(OUT_OF_SCOPE)),
    };
    let Request { event, options, .. } = request;

    let mut shadows = Vec::new();
    if !options.dry_run
        && let Some(profile) = deployment.known_profile(event.profile())
    {
        shadows = decision::ask_shadows(deployment, &profile, event, options.explain);
    }
    let mut explanation = Vec::new();
    if options.explain {
        let mut decisions = vec![(decision.clone(), transcript)];
        decisions.extend(join_all(shadows).await.into_iter().flatten());
        explanation = decision::explain(deployment, scope, event, &decisions);
    }
    if !options.dry_run {
        let is_standalone = options.standalone;
        publish(call, &sent, event, &decision, is_standalone).await;
    }
    Ok(DecideResponse {
        answer: Some(Answer::Decision(decision)),
        explanation,
    })
}

pub(super) fn unknown_hook(deployment: &Deployment, event: &EncodedEvent) -> Status {
    let name = wire::cut(event.hook().to_owned(), MAX_QUOTED_BYTES);
    let known = deployment.config.routing.catalogue.hooks.keys();
    Status::invalid_argument(names::unknown("hook", &name, known.map(String::as_str)))
}

/// Hands a unary call's event to its observers, if it has any. `sent` is the event as it came.
async fn publish(
    call: &Call,
    sent: &EncodedEvent,
    event: &mut EncodedEvent,
    decision: &Decision,
    is_standalone: bool,
) {
    let (control, deployment) = (&call.control, &call.deployment);
    let planned = deployment.table.plan().hook(event.profile(), event.hook());
    let observers = planned.map_or(&[][..], |planned| &planned.observers);
    if observers.is_empty() {
        return;
    }
    let Some(hook) = deployment.hook(event.hook()) else {
        return;
    };
    if decision.is_decided() {
        let mut decision = decision.clone();
        if decision.value.is_some() && observers.iter().any(|observer| observer.originals) {
            decision.original = sent.shared_field(&hook.field);
        }
        event.edit(|event| event.settle(&hook.field, decision));
    }
    // If nobody has decided the event, the response only acknowledges it, and may wait for the
    // store. A decision never waits for that (promise P1).
    let durable = deployment.durable_queues(event);
    let waits_for_store = !decision.is_decided() && !durable.is_empty();
    let accepted = control
        .dispatcher
        .publish_now(event.clone(), durable, is_standalone);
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
    call: &Call,
    scope: &Scope,
    request: &mut Request,
    transcript: Option<&mut Transcript>,
) -> Result<Decision, Undecided> {
    let deployment = &call.deployment;
    let Request {
        event,
        has_duplicate_field,
        options: request,
        ..
    } = request;

    let Some(hook) = deployment.hook(event.hook()) else {
        if !request.dry_run && scope.includes(event.profile()) {
            deployment.journal.note_unknown_hook(event);
        }
        return Err(Undecided::UnknownHook);
    };
    if !scope.includes(event.profile()) {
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

    let limit = time_limit(hook, request.time_left_ms);
    let options = Options {
        budget: (limit - margin(limit)).saturating_sub(clock::now() - call.arrived_at),
        has_duplicate_field: *has_duplicate_field,
        progress: Some(&call.progress),
        max_answer_bytes: wire::content_limit(request.max_frame_bytes),
        is_dry_run: request.dry_run,
        wants_facts: request.explain,
    };
    let decision = decision::decide(deployment, hook, event, options, transcript).await;
    tracing::debug!(
        hook = event.hook(),
        profile = ?event.profile(),
        verdict = decision.verdict().name(),
        by = decision.decided_by
    );
    Ok(decision)
}

/// Returns the time for a decision. `time_left_ms` is what the gateway allows, or 0 if it has not
/// said.
fn time_limit(hook: &Hook, time_left_ms: u32) -> Duration {
    let millis = match time_left_ms {
        0 => hook.budget_ms,
        left => left.min(hook.budget_ms),
    };
    Duration::from_millis(millis.into())
}

/// With a margin, the broker's verdict reaches the gateway before the gateway gives up. That
/// verdict is the better one, as it names the plugin at fault.
fn margin(limit: Duration) -> Duration {
    (limit / 10).min(MAX_MARGIN)
}

/// Returns a block that no other broker would word the same way, which proves to the sender of a
/// probe that it has reached this one. Brokers with the same folder and configuration agree.
fn answer_probe(deployment: &Deployment, event: &EncodedEvent) -> Decision {
    let config = &deployment.config;
    let broker = id::derived(&[&config.folder.display().to_string(), &config.digest]);
    let reason = format!(
        "this call is a test: probe {} of profile `{}` reached {broker}.",
        event.call_id(),
        event.profile()
    );
    refusal(&reason, false)
}

pub(super) fn refusal(reason: &str, withholds: bool) -> Decision {
    let mut decision = Decision::allow();
    decision.refuse(reason, withholds);
    decision
}

pub(super) fn response(answer: Answer) -> DecideResponse {
    DecideResponse {
        answer: Some(answer),
        explanation: Vec::new(),
    }
}
