//! Drives the core's [`Pipeline`]: puts each of its questions to a sidecar, and hands the answer
//! back.
//!
//! Every call ends by its deadline, if only with a failure, and that includes the time that it
//! waits to be redacted.

use std::collections::BTreeMap;

use futures::{StreamExt, stream::FuturesUnordered};
use hookwire_core::{
    pipeline::{Pipeline, Question},
    routing::View,
};
use hookwire_proto::{
    Cause, Failure,
    canonical::EncodedEvent,
    catalogue::Hook,
    json::{self, Flaw},
    v1::{Decision, Reply},
};
use prost::Message;
use tokio::time::timeout_at;

use super::{Options, Remark, Transcript, fail_all, starting::until_started};
use crate::{
    clock,
    deployment::{BoundRoute, Subscriber},
    pool::{LARGE_BYTES, Owner, Pool},
    sidecar::Phase,
};

/// A failure quotes at most this many characters of a field's name.
const MAX_QUOTED_CHARS: usize = 64;
const MAX_FACT_BYTES: usize = 256 << 10;

/// Asks `deciders` about `event`, and leaves the final value in its payload.
pub(super) async fn ask_all(
    pool: &Pool,
    hook: &Hook,
    deciders: &[BoundRoute<'_>],
    event: &mut EncodedEvent,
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
        event.shared_field(&hook.field),
        started_at,
        options.budget,
        options.max_answer_bytes,
    );
    // A block ends the pipeline early. Dropping this then cancels the calls that are still out.
    let mut calls = None::<FuturesUnordered<_>>;
    loop {
        let mut answered = None;
        while let Some(mut question) = pipeline.poll_question(clock::now()) {
            question.powers.dry_run = options.is_dry_run;
            question.powers.explain = options.wants_facts;
            let decider = deciders[question.decider];
            let view = decider.route.call_view(event, &hook.field);
            // A decider that is alone needs nothing that runs calls side by side.
            if deciders.len() == 1 {
                let answer = ask(pool, decider.subscriber, view, &question).await;
                answered = Some((question, answer));
                break;
            }
            calls.get_or_insert_default().push(async move {
                let answer = ask(pool, decider.subscriber, view, &question).await;
                (question, answer)
            });
        }
        if let Some(calls) = calls.as_mut().filter(|_| !pipeline.is_done()) {
            answered = calls.next().await;
        }
        let Some((question, answer)) = answered else {
            break;
        };
        if let Some(progress) = options.progress
            && let Ok(reply) = &answer
            && reply.encoded_len() > LARGE_BYTES
        {
            progress.move_for_reply(reply.encoded_len()).await;
        }

        let mut said = String::new();
        let mut facts = BTreeMap::new();
        if transcript.is_some()
            && let Ok(reply) = &answer
        {
            said = [&reply.message, reply.context()].concat();
            facts = limited(&reply.facts);
        }
        let has_value = answer.as_ref().is_ok_and(|reply| reply.value.is_some());
        let failure = pipeline.handle_answer(&question, answer, clock::now());
        if let Some(transcript) = &mut transcript {
            transcript.push(Remark {
                plugin: deciders[question.decider].subscription().plugin().into(),
                text: failure.map_or(said, |failure| failure.to_string()),
                facts,
            });
        }
        // The next decider must see what this one has left (promise P4).
        if has_value
            && let Some(value) = pipeline.value()
            && event.field(&hook.field) != Some(value)
        {
            event.edit(|event| drop(event.payload.insert(hook.field.clone(), value.clone())));
        }
    }
    pipeline.finish()
}

/// Returns as many of a plugin's facts as an explanation has room for.
fn limited(facts: &BTreeMap<String, String>) -> BTreeMap<String, String> {
    let mut room = MAX_FACT_BYTES;
    let mut kept = BTreeMap::new();
    for (name, text) in facts {
        if let Some(left) = room.checked_sub(name.len() + text.len()) {
            room = left;
            kept.insert(name.clone(), text.clone());
        }
    }
    kept
}

/// Fails unless the plugins and the host must all read the payload alike (promise P4).
fn check_payload(event: &EncodedEvent, options: Options) -> Result<(), Failure> {
    if options.has_duplicate_field {
        return Err(Cause::Malformed.with("its payload has two fields of the same name"));
    }
    for (name, text) in event.fields() {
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
    let (asked_at, deadline) = match subscriber.sidecar.startup.phase() {
        Phase::Settled => (question.asked_at, question.deadline),
        // The boxes in this function keep rare waits from making every call's future large.
        _ => Box::pin(until_started(subscriber, question)).await?,
    };
    if !subscriber.breaker().try_call(asked_at, deadline) {
        return Err(Cause::BreakerOpen.into());
    }
    let event = match view {
        View::Ready(event) => event,
        View::Unredacted(redaction) => {
            // Even a small event may take long to redact, by the operator's own patterns.
            let share = pool.share(redactions_of(subscriber));
            let redacted =
                Box::pin(timeout_at(deadline.into(), share.run(|| redaction.run()))).await;
            redacted.map_err(|_| Cause::Overloaded.with("it could not be redacted in time"))?
        }
    };
    let sidecar = &subscriber.sidecar;
    let powers = question.powers.clone();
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
