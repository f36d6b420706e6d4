//! Deciding: the pipeline's questions, put to real sidecars.

mod breaker;
mod pipeline;

use std::{sync::atomic::Ordering, time::Duration};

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
use pipeline::{Pipeline, Question};

/// Decides `event` within `budget`, and leaves the final value in its payload.
pub(crate) async fn decide(
    hook: &Hook,
    deciders: &[&Route],
    event: &mut Event,
    budget: Duration,
    max_answer_bytes: usize,
) -> Decision {
    let subscriptions = deciders.iter().map(|decider| decider.subscription());
    let value = event.payload.get(&hook.field).cloned();
    let mut pipeline = Pipeline::new(hook, subscriptions, value, Instant::now(), budget, max_answer_bytes);
    // Dropping this cancels the calls that a block has made needless.
    let mut calls = FuturesUnordered::new();
    loop {
        while let Some(question) = pipeline.poll_question(Instant::now()) {
            let decider = deciders[question.decider];
            let view = decider.view_for_call(event, &hook.field);
            calls.push(async move { (ask(decider, view, &question).await, question) });
        }
        let next = if pipeline.is_done() { None } else { calls.next().await };
        let Some((answer, question)) = next else { return pipeline.finish() };
        let failure = pipeline.handle_answer(&question, answer, Instant::now());
        deciders[question.decider].count_answer(failure);
        if let (true, Some(value)) = (question.powers.may_transform, pipeline.value()) {
            event.payload.insert(hook.field.clone(), value.clone());
        }
    }
}

/// The verdict when an event is not put to its deciders at all: each has failed, and follows its own policy.
pub(crate) fn fail_all(hook: &Hook, deciders: &[&Route], failure: &Failure) -> Decision {
    let mut decision = Decision::allow();
    for decider in deciders {
        let interest = &decider.subscription().interest;
        decider.counts.calls.fetch_add(1, Ordering::Relaxed);
        decider.count_answer(Some(failure.cause));
        decision.fail(&interest.plugin, failure, interest.fail_closed, hook.withholds());
    }
    decision
}

/// One call, behind its breaker.
async fn ask(
    decider: &Subscriber,
    view: impl Future<Output = Option<Bytes>>,
    question: &Question,
) -> Result<Reply, Failure> {
    decider.counts.calls.fetch_add(1, Ordering::Relaxed);
    if !decider.breaker().admits(question.asked, question.deadline) {
        return Err(Cause::BreakerOpen.into());
    }
    let Ok(Some(event)) = timeout_at(question.deadline, view).await else {
        return Err(Cause::Overloaded.with("it could not be redacted in time"));
    };
    let answer = decider.sidecar.call(decider.seat, event, question.powers.clone(), question.deadline).await;
    // A plugin whom slower ones left almost no time has not shown itself sick.
    let had_time = question.deadline - question.asked >= decider.subscription().deadline / 4;
    match answer.as_ref().map_err(|failure| failure.cause) {
        Ok(_) => decider.breaker().handle_alive(Instant::now()),
        Err(Cause::Timeout) if !had_time => {}
        Err(Cause::Timeout | Cause::Disconnected | Cause::Unavailable) => {
            decider.breaker().handle_silence(question.asked, Instant::now());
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
