//! Drives the core's [`Pipeline`]: puts each of its questions to a sidecar, and hands the answer
//! back.
//!
//! Every call ends by its deadline, if only with a failure, and that includes the time that it
//! waits to be redacted.

use std::time::Instant;

use bytes::Bytes;
use futures::{StreamExt, stream::FuturesUnordered};
use hookwire_core::{
    pipeline::{Pipeline, Question},
    routing::{Redaction, View},
};
use hookwire_proto::{
    Cause, Failure,
    catalogue::Hook,
    json,
    v1::{Decision, Event, Reply},
};
use tokio::{sync::Semaphore, task::spawn_blocking, time::timeout_at};

use super::{Options, Remark, Transcript, fail_all};
use crate::{
    clock,
    deployment::{BoundRoute, Subscriber},
};

/// Limits how many calls are redacted at once. The others wait within their deadlines, and cost
/// nothing once those have passed.
static REDACTIONS: Semaphore = Semaphore::const_new(4);

/// Asks `deciders` about `event`, and leaves the final value in its payload.
pub(super) async fn ask_all(
    hook: &Hook,
    deciders: &[BoundRoute<'_>],
    event: &mut Event,
    options: Options,
    mut transcript: Option<&mut Transcript>,
) -> Decision {
    // Such a value could overflow the stack of a plugin's JSON parser.
    if event.payload.values().any(|text| json::is_too_deep(text)) {
        let failure = Cause::TooDeep.with(format!("the limit is {} levels", json::MAX_DEPTH));
        return fail_all(hook, deciders, &failure);
    }

    let mut pipeline = Pipeline::new(
        hook,
        deciders.iter().map(|decider| decider.subscription()),
        event.payload.get(&hook.field).cloned(),
        clock::now(),
        options.budget,
        options.max_answer_bytes,
    );
    // A block ends the pipeline early. Dropping this then cancels the calls that are still out.
    let mut calls = FuturesUnordered::new();
    loop {
        while let Some(question) = pipeline.poll_question(clock::now()) {
            let decider = deciders[question.decider];
            let view = decider.route.call_view(event, &hook.field);
            calls.push(async move {
                let answer = ask(decider.subscriber, view, &question).await;
                (question, answer)
            });
        }
        if pipeline.is_done() {
            break;
        }
        let Some((question, answer)) = calls.next().await else {
            break;
        };

        let mut said = String::new();
        if transcript.is_some()
            && let Ok(reply) = &answer
        {
            said = [&reply.message, reply.context()].concat();
        }
        let failure = pipeline.handle_answer(&question, answer, clock::now());
        if let Some(transcript) = &mut transcript {
            transcript.push(Remark {
                plugin: deciders[question.decider].subscription().plugin().into(),
                text: failure.map_or(said, |failure| failure.to_string()),
            });
        }
        // The next decider must see what this one has left (promise P4).
        if question.powers.may_transform
            && let Some(value) = pipeline.value()
        {
            event.payload.insert(hook.field.clone(), value.clone());
        }
    }
    pipeline.finish()
}

/// Makes one call, behind its circuit breaker.
async fn ask(subscriber: &Subscriber, view: View, question: &Question) -> Result<Reply, Failure> {
    let Question {
        asked_at, deadline, ..
    } = *question;
    if !subscriber.breaker().try_call(asked_at, deadline) {
        return Err(Cause::BreakerOpen.into());
    }
    let event = match view {
        View::Ready(event) => event,
        View::Unredacted(redaction) => redact(redaction, deadline)
            .await
            .ok_or_else(|| Cause::Overloaded.with("it could not be redacted in time"))?,
    };
    let powers = question.powers.clone();
    let sidecar = &subscriber.sidecar;
    let answer = sidecar.call(subscriber.slot, event, powers, deadline).await;

    // A plugin that slower ones have left almost no time has not shown itself to be sick.
    let had_time = deadline - asked_at >= subscriber.subscription.deadline / 4;
    match answer.as_ref().map_err(|failure| failure.cause) {
        Ok(_) => subscriber.breaker().handle_alive(clock::now()),
        Err(Cause::Timeout) if !had_time => {}
        Err(Cause::Timeout | Cause::Disconnected | Cause::Unavailable) => {
            subscriber.breaker().handle_silence(asked_at, clock::now());
        }
        // Any other failure is the broker's or the event's, and says nothing about the plugin.
        Err(_) => {}
    }
    answer
}

/// Redacts an event on another thread, so that a large one holds up no other decision.
async fn redact(redaction: Box<Redaction>, deadline: Instant) -> Option<Bytes> {
    let redacting = async {
        let permit = REDACTIONS.acquire().await.ok()?;
        // The permit goes with the work, which cannot be cancelled once it has begun.
        let work = move || {
            let _permit = permit;
            redaction.run()
        };
        spawn_blocking(work).await.ok()
    };
    timeout_at(deadline.into(), redacting).await.ok()?
}
