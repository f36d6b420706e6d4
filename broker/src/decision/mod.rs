//! Deciding: the pipeline's questions, put to real sidecars.

mod breaker;
mod explain;
mod pipeline;
mod shadow;
mod verdict;

use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, stream::FuturesUnordered};
use hookwire_proto::{
    Cause, Failure,
    catalogue::Hook,
    v1::{Decision, Event, Reply},
};
use tokio::time::{Instant, timeout_at};

use crate::routing::{Route, Subscriber};
pub(crate) use breaker::{Breaker, BreakerPolicy};
pub(crate) use explain::explain;
use pipeline::{Pipeline, Question};
pub(crate) use shadow::ask_shadows;
pub(crate) use verdict::{Terms, account, verdict};

/// By plugin, its own words or those of its failure.
pub(crate) type Transcript = Vec<(String, String)>;

/// Decides `event` within `budget`, and leaves the final value in its payload.
async fn decide(
    hook: &Hook,
    deciders: &[&Route],
    event: &mut Event,
    budget: Duration,
    max_answer_bytes: usize,
    mut transcript: Option<&mut Transcript>,
) -> Decision {
    let subscriptions = deciders.iter().map(|decider| decider.subscription());
    let value = event.payload.get(&hook.field).cloned();
    let mut pipeline = Pipeline::new(
        hook,
        subscriptions,
        value,
        Instant::now(),
        budget,
        max_answer_bytes,
    );
    // Dropping this cancels the calls that a block has made needless.
    let mut calls = FuturesUnordered::new();
    loop {
        while let Some(question) = pipeline.poll_question(Instant::now()) {
            let decider = deciders[question.decider];
            let view = decider.view_for_call(event, &hook.field);
            calls.push(async move { (ask(decider, view, &question).await, question) });
        }
        let next = if pipeline.is_done() {
            None
        } else {
            calls.next().await
        };
        let Some((answer, question)) = next else {
            return pipeline.finish();
        };
        let words = answer
            .as_ref()
            .ok()
            .filter(|_| transcript.is_some())
            .map(|reply| [&reply.message, reply.context()].concat());
        let failure = pipeline.handle_answer(&question, answer, Instant::now());
        if let Some(transcript) = &mut transcript {
            let plugin = deciders[question.decider]
                .subscription()
                .interest
                .plugin
                .clone();
            transcript.push((
                plugin,
                failure
                    .map(|it| it.to_string())
                    .or(words)
                    .unwrap_or_default(),
            ));
        }
        if let (true, Some(value)) = (question.powers.may_transform, pipeline.value()) {
            event.payload.insert(hook.field.clone(), value.clone());
        }
    }
}

/// The verdict when an event is not put to its deciders at all: each has failed, and follows its own policy.
fn fail_all(hook: &Hook, deciders: &[&Route], failure: &Failure) -> Decision {
    let mut decision = Decision::allow();
    for decider in deciders {
        let interest = &decider.subscription().interest;

        decision.fail(
            &interest.plugin,
            failure,
            interest.fail_closed,
            hook.withholds(),
        );
    }
    decision
}

/// One call, behind its breaker.
async fn ask(
    decider: &Subscriber,
    view: impl Future<Output = Option<Bytes>>,
    question: &Question,
) -> Result<Reply, Failure> {
    if !decider.breaker().admits(question.asked, question.deadline) {
        return Err(Cause::BreakerOpen.into());
    }
    let Ok(Some(event)) = timeout_at(question.deadline, view).await else {
        return Err(Cause::Overloaded.with("it could not be redacted in time"));
    };
    let answer = decider
        .sidecar
        .call(
            decider.seat,
            event,
            question.powers.clone(),
            question.deadline,
        )
        .await;
    // A plugin whom slower ones left almost no time has not shown itself sick.
    let had_time = question.deadline - question.asked >= decider.subscription().deadline / 4;
    match answer.as_ref().map_err(|failure| failure.cause) {
        Ok(_) => decider.breaker().handle_alive(Instant::now()),
        Err(Cause::Timeout) if !had_time => {}
        Err(Cause::Timeout | Cause::Disconnected | Cause::Unavailable) => {
            decider
                .breaker()
                .handle_silence(question.asked, Instant::now());
        }
        Err(_) => {}
    }
    answer
}

#[cfg(test)]
mod rig;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;
