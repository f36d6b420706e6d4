//! Runs one of a plugin's tools or commands for a host.
//!
//! An invocation is sent at most once, and ends within the plugin's `time_limit`. It holds no lease,
//! so a reload that replaces the plugin gives it only `limits.drain` to finish.

use std::{sync::Arc, time::Duration};

use hookwire_proto::{
    Cause, Failure, json,
    v1::{Call, Completion, InvokeRequest, Outcome, Reply},
};
use prost::Message;
use tokio::time::timeout;

use crate::{clock, deployment::Deployment, lifecycle::until, sidecar::Sidecar};

/// How long a plugin that has connected may take to open its lane for invocations too.
const LANE_WITHIN: Duration = Duration::from_secs(2);

/// Dropping the future cancels the invocation.
pub(crate) async fn invoke(deployment: Arc<Deployment>, request: InvokeRequest) -> Completion {
    let InvokeRequest {
        plugin,
        invocation,
        event,
    } = request;
    let mut event = event.unwrap_or_default();
    let profile = deployment.profile_for_event(&event.profile);
    let member = profile.as_ref().and_then(|profile| profile.member(&plugin));
    let member = member.filter(|member| {
        let grants = &member.plugin().grants;
        let mut kinds = invocation.iter().map(|invocation| invocation.kind());
        kinds.all(|kind| grants.allow_invocation(kind))
    });
    let (Some(bound), Some(member)) = (&profile, member) else {
        return Completion::not_provided(&plugin, &event.profile);
    };

    let Some(_permit) = bound.try_reserve_invocation(event.encoded_len()) else {
        return Completion::unanswered(&plugin, &Cause::Overloaded.into());
    };
    let (sidecar, slot) = (Arc::clone(member.sidecar()), member.slot());
    let time_limit = member.plugin().grants.time_limit;
    let start_limit = deployment.config.limits.unresponsive.min(time_limit);
    drop((profile, deployment));

    let deadline = clock::now() + time_limit;
    // A plugin that is still not there afterwards fails the call below.
    drop(timeout(start_limit, until_connected(&sidecar)).await);
    let Some(invocation) = invocation else {
        let has_declared = sidecar.declared.lock().provisions.is_some();
        return Completion::of(has_declared.to_string());
    };

    clock::stamp(&mut event);
    event.decision = None;
    let call = Call {
        invocation: Some(Box::new(invocation)),
        ..Call::default()
    };
    let encoded = event.encode_to_vec().into();
    let answer = sidecar.call(slot, encoded, call, deadline).await;
    answer.and_then(completion).unwrap_or_else(|failure| {
        let (profile, cause) = (&event.profile, failure.cause.code());
        tracing::warn!(plugin, profile, cause, "an invocation has failed");
        Completion::unanswered(&plugin, &failure)
    })
}

/// Waits for a plugin that is starting, and not for one that is down.
async fn until_connected(sidecar: &Sidecar) {
    sidecar.startup.note_call();
    sidecar.startup.until_settled().await;
    let has_lane_or_none = until(|| {
        let lanes = sidecar.exchange().connected_lanes();
        lanes.invocations || lanes.is_empty() || sidecar.declared.lock().provisions.is_none()
    });
    drop(timeout(LANE_WITHIN, has_lane_or_none).await);
}

fn completion(reply: Reply) -> Result<Completion, Failure> {
    match reply.outcome() {
        Outcome::Allow => {
            let value = reply.value.unwrap_or_else(|| "null".into());
            if let Err(flaw) = json::check(&value) {
                return Err(Cause::IllegalReply.with(format_args!("its result {flaw}")));
            }
            Ok(Completion::of(value))
        }
        Outcome::Error => Ok(Completion::failed(Cause::Error.code(), reply.message)),
        _ => Err(Cause::IllegalReply.with("an invocation ends with ALLOW or ERROR")),
    }
}
