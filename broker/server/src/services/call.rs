//! One call for a decision, from its encoded request to its encoded response.
//!
//! A small call is answered on the thread that decides. A call that is large, or that gets a large
//! reply, moves to its profile's share of the pool. This thread then only keeps the time: if the
//! pool has no decision when the budget ends, the failure policy decides (promise P2).

use std::sync::Arc;

use bytes::Bytes;
use futures::{FutureExt, future::BoxFuture};
use hookwire_proto::v1::{DecideRequest, Decision, decide_response::Answer};
use tokio::time::timeout_at;
use tonic::Status;

use super::{
    caller::Caller,
    deciding::{self, Answered, Call},
    outline::{self, Method},
};
use crate::{
    clock,
    control::Control,
    decision::{self, Progress},
    pool::Owner,
};

/// Answers one encoded call. An error on a stream would end the calls of every session, so there
/// only a revoked token and a message that cannot be decoded give one.
pub(super) async fn answer(
    control: Arc<Control>,
    caller: Caller,
    method: Method,
    message: Bytes,
) -> Result<Bytes, Status> {
    let call = Arc::new(Call {
        deployment: control.deployment(),
        control,
        caller,
        method,
        message,
        arrived_at: clock::now(),
        progress: Progress::default(),
    });
    let placement = &call.progress.placement;
    if outline::is_large(method, &call.message) {
        placement.start_in_pool();
    }
    let mut answering = deciding::answer(Arc::clone(&call)).boxed();
    match placement.run_at_home(&mut answering).await {
        Some(answered) => Ok(answered?.response),
        // The box keeps the rare case from making every call's future large.
        None => Box::pin(answer_in_pool(call, answering)).await,
    }
}

async fn answer_in_pool(
    call: Arc<Call>,
    answering: BoxFuture<'static, Result<Answered, Status>>,
) -> Result<Bytes, Status> {
    let mut outline = outline::outline(call.method, &call.message);
    let call_id = outline.call_id;
    let respond = |decision| call.response(call_id, deciding::response(Answer::Decision(decision)));
    let request = outline.request.get_or_insert_default();
    if call.method == Method::Unary {
        request.event.get_or_insert_default().take_own_ids();
    }
    let share = call.control.lifecycle.pool.share(owner(&call, request)?);

    let Some(room) = share.try_reserve(call.message.len() + call.progress.reply_bytes()) else {
        // A unary call is also the event's only way to its observers, so its caller must hear that
        // the event was not taken (promise P7).
        if call.method == Method::Unary {
            return Err(Status::resource_exhausted(
                "this profile has 256 MiB of large calls under way; send the event again later",
            ));
        }
        let decision = give_up(&call, request, "its profile has 256 MiB under way");
        let decision = decision.unwrap_or_else(|| {
            deciding::refusal("too many large calls are waiting. Try again.", false)
        });
        if !request.dry_run {
            record(&call, request, &decision);
        }
        return Ok(respond(decision));
    };

    // In a task of its own, the call is recorded and published even if it is given up below.
    let driven = Arc::clone(&call);
    let mut task = tokio::spawn(async move {
        let answered = share.follow(&driven.progress.placement, answering).await?;
        share.pool().free((answered.request, driven, room));
        Ok(answered.response)
    });
    if let Some(deadline) = call.last_moment(request) {
        if let Ok(ended) = timeout_at(deadline.into(), &mut task).await {
            return ended.map_err(|error| Status::internal(error.to_string()))?;
        }
        if let Some(decision) = give_up(&call, request, "it is too large to be judged in time")
            && call.progress.try_settle(&decision)
        {
            return Ok(respond(decision));
        }
    }
    task.await
        .map_err(|error| Status::internal(error.to_string()))?
}

/// A caller can use up only the shares of its own profiles. Profiles that the broker does not serve
/// yet have one share between them, so made-up names get no more.
fn owner(call: &Call, request: &DecideRequest) -> Result<Owner, Status> {
    let scope = call.caller.scope(&call.deployment.config)?;
    if let Some(event) = &request.event
        && scope.includes(&event.profile)
        && call.deployment.known_profile(&event.profile).is_some()
    {
        return Ok(Owner::Calls(event.profile.clone()));
    }
    Ok(Owner::Calls(String::new()))
}

/// Returns what the failure policy makes of a call's outline. Returns `None` if the outline does
/// not say whose policy that is.
fn give_up(call: &Call, outline: &DecideRequest, why: &str) -> Option<Decision> {
    let deployment = &call.deployment;
    let event = outline.event.as_ref()?;
    let hook = deployment.hook(&event.hook)?;
    let scope = call.caller.scope(&deployment.config).ok()?;
    if event.profile.is_empty() || !scope.includes(&event.profile) {
        return None;
    }
    Some(decision::give_up(deployment, hook, &event.into(), why))
}

fn record(call: &Call, outline: &DecideRequest, decision: &Decision) {
    if let Some(event) = &outline.event
        && let Ok(scope) = call.caller.scope(&call.deployment.config)
        && scope.includes(&event.profile)
    {
        let profile = call.deployment.known_profile(&event.profile);
        let profile = profile.as_deref();
        decision::record(
            &call.deployment,
            profile,
            &event.into(),
            decision,
            &decision.steps,
        );
    }
}
