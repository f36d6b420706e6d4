//! Drives the core's [`Pipeline`]: puts each of its questions to a sidecar, and hands the answer
//! back.
//!
//! Every call ends by its deadline, if only with a failure, and that includes the time that it
//! waits to be redacted.

use futures::{StreamExt, stream::FuturesUnordered};
use hookwire_core::{
    pipeline::{Pipeline, Question},
    routing::View,
};
use hookwire_proto::{
    Cause, Failure,
    catalogue::Hook,
    json::{self, Flaw},
    v1::{Decision, Event, Reply},
};
use prost::Message;
use tokio::time::timeout_at;

use super::{Options, Remark, Transcript, fail_all, starting::until_started};
use crate::{
    clock,
    deployment::{BoundRoute, Subscriber},
    pool::{LARGE_BYTES, Owner, Pool},
};

/// A failure quotes at most this many characters of a field's name.
const MAX_QUOTED_CHARS: usize = 64;

/// Asks `deciders` about `event`, and leaves the final value in its payload.
pub(super) async fn ask_all(
    pool: &Pool,
    hook: &Hook,
    deciders: &[BoundRoute<'_>],
    event: &mut Event,
    options: Options<'_>,
    mut transcript: Option<&mut Transcript>,
) -> Decision {
    let started_at = clock::now();
    if let Err(failure) = check_payload(event, options) {
        return fail_all(hook, deciders, &failure);
    }

    // Plugins that are asked one after another must not start one after another.
    for decider in deciders {
        decider.subscriber.sidecar.startup.note_call();
    }
    let mut pipeline = Pipeline::new(
        hook,
        deciders.iter().map(|decider| decider.subscription()),
        event.payload.get(&hook.field).cloned(),
        started_at,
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
                let answer = ask(pool, decider.subscriber, view, &question).await;
                (question, answer)
            });
        }
        if pipeline.is_done() {
            break;
        }
        let Some((question, answer)) = calls.next().await else {
            break;
        };
        if let Some(progress) = options.progress
            && let Ok(reply) = &answer
            && reply.encoded_len() > LARGE_BYTES
        {
            progress.move_for_reply(reply.encoded_len()).await;
        }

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

/// Fails unless the plugins and the host must all read the payload alike (promise P4).
fn check_payload(event: &Event, options: Options) -> Result<(), Failure> {
    if options.has_duplicate_field {
        return Err(Cause::Malformed.with("its payload has two fields of the same name"));
    }
    for (name, text) in &event.payload {
        match json::check_strictly(text) {
            Ok(()) => {}
            // Such a value could overflow the stack of a plugin's JSON parser.
            Err(Flaw::TooDeep) => {
                let limit = json::MAX_DEPTH;
                return Err(Cause::TooDeep.with(format_args!("the limit is {limit} levels")));
            }
            Err(flaw) => {
                let name: String = name.escape_debug().take(MAX_QUOTED_CHARS).collect();
                return Err(Cause::Malformed.with(format_args!("`{name}` {flaw}")));
            }
        }
    }
    Ok(())
}

/// Makes one call, behind its circuit breaker.
async fn ask(
    pool: &Pool,
    subscriber: &Subscriber,
    view: View,
    question: &Question,
) -> Result<Reply, Failure> {
    let Question {
        powers,
        asked_at,
        deadline,
        ..
    } = until_started(subscriber, question).await?;
    if !subscriber.breaker().try_call(asked_at, deadline) {
        return Err(Cause::BreakerOpen.into());
    }
    let event = match view {
        View::Ready(event) => event,
        View::Unredacted(redaction) => {
            // Even a small event may take long to redact, by the operator's own patterns.
            let share = pool.share(redactions_of(subscriber));
            let redacted = timeout_at(deadline.into(), share.run(|| redaction.run())).await;
            redacted.map_err(|_| Cause::Overloaded.with("it could not be redacted in time"))?
        }
    };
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

fn redactions_of(subscriber: &Subscriber) -> Owner {
    let profile = subscriber.profile.clone();
    if subscriber.subscription.is_shadow {
        Owner::Shadows(profile)
    } else {
        Owner::Redactions(profile)
    }
}
