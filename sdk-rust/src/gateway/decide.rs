//! One decision, from the gateway's side.
//!
//! A decision returns within its hook's budget, whatever the broker does. Within that budget the
//! call is tried again if the connection is lost, or if the broker finds the gateway's plan stale.
//! If no answer comes, the failure policy decides.

use std::{ops::ControlFlow, sync::Arc, time::Duration};

use hookwire_proto::{
    Cause, Failure,
    v1::{self, Decision, Event, FieldSelection, Plan, decide_response::Answer},
    wire,
};
use prost::Message;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::{
    decide_stream::DecideStream,
    fields::Fields,
    link::{Link, Phase},
    plan,
};
use crate::error::Result;

/// How often an absent broker is tried, while a call that would otherwise block has time left.
const RETRY_INTERVAL: Duration = Duration::from_millis(20);
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);

/// Asks the broker to decide `event`.
pub(super) async fn decide(
    link: &Link,
    source: &v1::Source,
    event: &Event,
    fields: &impl Fields,
) -> Decision {
    let mut call = Call {
        link,
        source,
        event,
        started: Instant::now(),
        has_tried_to_connect: false,
        needs_whole_payload: false,
    };
    loop {
        // Each attempt looks at the link again, since a reconnect may have brought another plan.
        let Some(attempt) = call.next_attempt() else {
            return Decision::allow();
        };
        if let ControlFlow::Break(decision) = call.make(&attempt, fields).await {
            return decision;
        }
    }
}

/// The state of one decision that lasts across its attempts.
struct Call<'a> {
    link: &'a Link,
    source: &'a v1::Source,
    event: &'a Event,
    started: Instant,
    has_tried_to_connect: bool,
    /// The broker found our plan stale, so that plan cannot say which fields are needed.
    needs_whole_payload: bool,
}

/// The link as it was when an attempt began. This is a copy, because the link's lock cannot be held
/// across an `await`.
struct Attempt {
    plan: Option<Arc<Plan>>,
    phase: Phase,
    is_unresponsive: bool,
    epoch: u64,
    /// When the hook's budget is spent.
    expires: Instant,
}

impl Call<'_> {
    /// Returns `None` if the event needs no decision.
    fn next_attempt(&self) -> Option<Attempt> {
        let event = self.event;
        let state = self.link.state();
        if !state.needs_decision(&event.profile, &event.hook, &event.tool) {
            return None;
        }
        let budget_ms = plan::traits(state.plan.as_deref(), &event.hook).budget_ms;
        Some(Attempt {
            plan: state.plan.clone(),
            phase: state.phase.clone(),
            is_unresponsive: state.is_unresponsive,
            epoch: state.epoch,
            expires: self.started + Duration::from_millis(budget_ms.into()),
        })
    }

    /// Makes one attempt. `Continue` means that another attempt should follow.
    async fn make(&mut self, attempt: &Attempt, fields: &impl Fields) -> ControlFlow<Decision> {
        // Only a call that would be blocked is worth the wait for a broker that is in trouble.
        if attempt.is_unresponsive {
            let decision = self.fail(attempt, Cause::BrokerTimeout);
            if !decision.is_block() {
                return ControlFlow::Break(decision);
            }
        }
        match &attempt.phase {
            Phase::Connected(stream) => self.ask(attempt, stream, fields).await,
            Phase::Connecting | Phase::Absent => self.wait_for_connection(attempt).await,
        }
    }

    async fn wait_for_connection(&mut self, attempt: &Attempt) -> ControlFlow<Decision> {
        let is_absent = matches!(attempt.phase, Phase::Absent);
        if is_absent && self.has_tried_to_connect {
            let failure = Cause::BrokerUnreachable.with(&self.link.state().problem);
            let decision = self.fail(attempt, failure);
            // The broker may be restarting, which is worth a wait only if a guard would block. A
            // refusal and the lack of a plan name no plugin, and waiting would change neither.
            let is_blocked_by_guard = !decision.decided_by.is_empty();
            let has_time_to_retry = Instant::now() + RETRY_INTERVAL < attempt.expires;
            if !is_blocked_by_guard || !has_time_to_retry {
                return ControlFlow::Break(decision);
            }
            sleep(RETRY_INTERVAL).await;
        }

        match timeout_at(attempt.expires, self.link.try_now()).await {
            Ok(()) => {
                self.has_tried_to_connect = true;
                ControlFlow::Continue(())
            }
            // A retry may start with no time left, so its timeout is no sign of an unresponsive
            // broker.
            Err(_) if is_absent => ControlFlow::Break(self.fail(attempt, Cause::BrokerUnreachable)),
            Err(_) => ControlFlow::Break(self.time_out(attempt)),
        }
    }

    async fn ask(
        &mut self,
        attempt: &Attempt,
        stream: &DecideStream,
        fields: &impl Fields,
    ) -> ControlFlow<Decision> {
        let request = match self.request(attempt, fields) {
            Ok(request) => request,
            Err(failure) => return ControlFlow::Break(self.fail(attempt, failure)),
        };
        let response = match timeout_at(attempt.expires, stream.call(request)).await {
            Ok(Some(response)) => response,
            // The stream ended before the answer came. The next attempt waits for a new stream.
            Ok(None) => return ControlFlow::Continue(()),
            Err(_) => return ControlFlow::Break(self.time_out(attempt)),
        };

        match response.answer {
            Some(Answer::Decision(decision)) if decision.verdict().name().is_some() => {
                ControlFlow::Break(decision)
            }
            Some(Answer::StalePlan(_)) if !self.needs_whole_payload => {
                self.needs_whole_payload = true;
                ControlFlow::Continue(())
            }
            // An answer that this version does not understand must not pass for an allow.
            _ => {
                let failure = Cause::BrokerUnreachable.with("its answer is unknown");
                ControlFlow::Break(self.fail(attempt, failure))
            }
        }
    }

    /// Builds the request, with only the fields that the deciders want.
    fn request(
        &self,
        attempt: &Attempt,
        fields: &impl Fields,
    ) -> Result<v1::DecideRequest, Failure> {
        let plan = attempt.plan.as_deref();
        let selection = if self.needs_whole_payload {
            None
        } else {
            let deciders = plan::deciders(plan, self.event);
            FieldSelection::union(deciders.map(|decider| decider.fields.as_ref()))
        };
        // A partial payload names the plan that selected it, so that a broker with a newer plan can
        // ask for the rest.
        let plan_id = match plan {
            Some(plan) if selection.is_some() => plan.id.clone(),
            _ => String::new(),
        };

        let event = Event {
            payload: fields.encode(selection.as_ref()),
            source: Some(self.source.clone()),
            ..self.event.clone()
        };
        if event.encoded_len() > wire::MAX_EVENT_BYTES {
            return Err(Cause::Oversize.with("the limit is 32 MiB"));
        }
        let time_left = attempt.expires.saturating_duration_since(Instant::now());
        Ok(v1::DecideRequest {
            event: Some(event),
            time_left_ms: wire::millis(time_left),
            plan_id,
            max_frame_bytes: wire::MAX_FRAME_BYTES as u32,
            ..v1::DecideRequest::default()
        })
    }

    /// Gives up on a broker that let the budget run out, and spares later calls the same wait.
    fn time_out(&self, attempt: &Attempt) -> Decision {
        self.link.mark_unresponsive_since(attempt.epoch);
        self.fail(attempt, Cause::BrokerTimeout)
    }

    fn fail(&self, attempt: &Attempt, failure: impl Into<Failure>) -> Decision {
        plan::without_broker(attempt.plan.as_deref(), self.event, &failure.into())
    }
}

/// Sends `event` as a probe. Unlike a decision, a probe that gets no answer is an error.
pub(super) async fn probe(link: &Link, event: &Event) -> Result<Decision> {
    let request = v1::DecideRequest {
        event: Some(event.clone()),
        dry_run: true,
        probe: true,
        ..v1::DecideRequest::default()
    };
    let ask = async {
        link.try_now().await;
        let stream = link.state().stream().cloned()?;
        stream.call(request).await?.answer
    };
    let failure = match timeout(PROBE_TIMEOUT, ask).await {
        Ok(Some(Answer::Decision(decision))) => return Ok(decision),
        Ok(_) => Cause::BrokerUnreachable.with(&link.state().problem),
        Err(_) => Failure::from(Cause::BrokerTimeout),
    };
    Err(failure.to_string().into())
}
