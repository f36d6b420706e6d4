//! The wait for a plugin that is starting.
//!
//! A plugin that is starting has done nothing wrong, so its deadline begins only once it has
//! connected, and its circuit breaker hears nothing of the wait. The budget still holds (promise
//! P2).

use hookwire_core::pipeline::Question;
use hookwire_proto::{Cause, Failure};
use tokio::time::timeout_at;

use crate::{clock, deployment::Subscriber, sidecar::Phase};

/// Waits for the subscriber's sidecar if it is starting, and returns the question to put to it.
pub(super) async fn until_started(
    subscriber: &Subscriber,
    question: &Question,
) -> Result<Question, Failure> {
    let sidecar = &subscriber.sidecar;
    if sidecar.startup.phase() == Phase::Settled {
        return Ok(question.clone());
    }
    sidecar.startup.note_call();
    let settled = timeout_at(question.latest.into(), sidecar.startup.until_settled()).await;
    if settled.is_err() {
        return Err(Cause::Unavailable.with("it did not start within the hook's budget"));
    }
    // A plugin that has failed to start gets no more time than one that was down already.
    if !sidecar.exchange().connected_lanes().decisions {
        return Ok(question.clone());
    }
    let now = clock::now();
    Ok(Question {
        asked_at: now,
        deadline: question.latest.min(now + subscriber.subscription.deadline),
        ..question.clone()
    })
}
