//! One decision, from the gateway's side.
//!
//! A decision returns within its hook's budget, whatever the broker does. Within that budget the
//! call is tried again if the connection is lost, or if the broker finds the gateway's plan stale.
//! If no answer comes, the failure policy decides.

use std::{ops::ControlFlow, sync::Arc, time::Duration};

use hookwire_proto::{
    Cause, Failure,
    canonical::EventParts,
    v1::{self, Decision, Event, FieldSelection, Plan, decide_response::Answer},
    wire,
};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::{
    decide_stream::DecideStream,
    direct_stream::DirectStream,
    extra_stream::ExtraStream,
    fields::Fields,
    link::{Link, Phase},
    plan::{self, Absence},
    request::Request,
};
use crate::error::Result;

/// How often an absent broker is tried, while a call that would otherwise block has time left.
const RETRY_INTERVAL: Duration = Duration::from_millis(20);
const PLAN_CHECK_TIMEOUT: Duration = Duration::from_secs(1);
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);

/// Asks the broker to decide `event`.
pub(super) async fn decide(link: &Link, event: &Event, fields: &impl Fields) -> Decision {
    let mut call = Call {
        link,
        event,
        started: Instant::now(),
        first_tried_in_epoch: None,
        needs_whole_payload: false,
        has_extra_stream_failed: false,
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
    event: &'a Event,
    started: Instant,
    /// The link's epoch when this call first waited for a connection.
    first_tried_in_epoch: Option<u64>,
    /// The broker found our plan stale, so that plan cannot say which fields are needed.
    needs_whole_payload: bool,
    /// A side stream or the direct one has ended without an answer, so the main stream must do.
    has_extra_stream_failed: bool,
}

/// The stream that a call takes.
enum Route {
    Main,
    Direct(Arc<ExtraStream>),
    Side,
}

/// The link as it was when an attempt began. This is a copy, because the link's lock cannot be held
/// across an `await`.
struct Attempt {
    plan: Option<Arc<Plan>>,
    /// The fields that the deciders want, or `None` for all.
    selection: Option<FieldSelection>,
    absence: Absence,
    phase: Phase,
    is_unresponsive: bool,
    epoch: u64,
    /// When the hook's budget is spent.
    expires: Instant,
}

impl Attempt {
    /// Returns all of the request but its event.
    fn options(&self) -> v1::DecideRequest {
        // A partial payload names the plan that selected it, so that a broker with a newer plan can
        // ask for the rest.
        let plan_id = match &self.plan {
            Some(plan) if self.selection.is_some() => plan.id.clone(),
            _ => String::new(),
        };
        v1::DecideRequest {
            time_left_ms: wire::millis(self.expires.saturating_duration_since(Instant::now())),
            plan_id,
            max_frame_bytes: wire::MAX_FRAME_BYTES as u32,
            ..v1::DecideRequest::default()
        }
    }
}

impl Call<'_> {
    /// Returns `None` if the event needs no decision.
    fn next_attempt(&self) -> Option<Attempt> {
        let event = self.event;
        let state = self.link.state();
        let planned = state.hook_plan(&event.profile, &event.hook);
        if !state.needs_decision(planned, &event.hook, &event.tool) {
            return None;
        }
        let deciders = plan::deciders(planned, &event.tool);
        let selection = FieldSelection::union(deciders.map(|decider| decider.fields.as_ref()));
        let budget_ms = plan::traits(state.plan.as_deref(), &event.hook).budget_ms;
        Some(Attempt {
            plan: state.plan.clone(),
            selection: selection.filter(|_| !self.needs_whole_payload),
            absence: state.absence,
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
        // The phase cannot show that our attempt has failed, since another may have begun.
        let has_failed = *self.first_tried_in_epoch.get_or_insert(attempt.epoch) != attempt.epoch;
        if has_failed {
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

        let waiting_since = Instant::now();
        match timeout_at(attempt.expires, self.link.try_now()).await {
            Ok(()) => ControlFlow::Continue(()),
            // A retry may start with no time left, so its timeout is no sign of an unresponsive
            // broker.
            Err(_) if is_absent => ControlFlow::Break(self.fail(attempt, Cause::BrokerUnreachable)),
            Err(_) => ControlFlow::Break(self.time_out(attempt, waiting_since)),
        }
    }

    async fn ask(
        &mut self,
        attempt: &Attempt,
        stream: &DecideStream,
        fields: &impl Fields,
    ) -> ControlFlow<Decision> {
        let payload = fields.encode_or_borrow(attempt.selection.as_ref());
        let event = EventParts {
            envelope: self.event,
            source: Some(&self.link.encoded_source),
            payload: &payload,
        };
        let request = Request::new(event, attempt.options());
        if request.event_bytes > wire::MAX_EVENT_BYTES {
            let failure = Cause::Oversize.with("the limit is 32 MiB");
            return ControlFlow::Break(self.fail(attempt, failure));
        }
        let profile = &self.event.profile;
        let permit = self.link.shares.take(profile, request.event_bytes);
        let route = self.route(permit.is_some());
        let calling = async {
            match &route {
                Route::Main => stream.call(&request).await,
                // The boxes keep these futures from making every call's future larger.
                Route::Direct(direct) => Box::pin(direct.calls().call(&request)).await,
                Route::Side => Box::pin(self.link.side_streams.call(profile, &request)).await,
            }
        };

        let sent_at = Instant::now();
        let response = match timeout_at(attempt.expires, calling).await {
            Ok(Some(response)) => response,
            // The stream ended before the answer came. The next attempt takes the main stream, or
            // waits for a new one.
            Ok(None) => {
                self.has_extra_stream_failed |= !matches!(route, Route::Main);
                return ControlFlow::Continue(());
            }
            Err(_) => {
                // Only silence on a stream that all profiles share says anything about the others'
                // calls. The probe makes sure that a broker that works has something to answer.
                let event = plan_probe_event(attempt.plan.as_deref());
                stream.send_unawaited(&plan_probe(&event));
                // The probe cannot show that the direct stream works, so later calls avoid that.
                if matches!(route, Route::Direct(_)) {
                    self.link.retire_direct_stream();
                }
                let silent_since = match route {
                    Route::Main | Route::Direct(_) => sent_at,
                    Route::Side => Instant::now(),
                };
                return ControlFlow::Break(self.time_out(attempt, silent_since));
            }
        };
        match (route, &self.link.direct_stream) {
            (Route::Direct(_), _) => self.link.note_heard(),
            (Route::Main, Some(direct_stream)) => direct_stream.prepare(),
            _ => {}
        }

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

    fn route(&self, is_within_share: bool) -> Route {
        if self.has_extra_stream_failed {
            return Route::Main;
        }
        if !is_within_share {
            return Route::Side;
        }
        let direct = self.link.direct_stream.as_ref().and_then(DirectStream::get);
        direct.map_or(Route::Main, Route::Direct)
    }

    /// Gives up on a broker that let the budget run out, which may spare later calls the wait.
    fn time_out(&self, attempt: &Attempt, silent_since: Instant) -> Decision {
        self.link.note_silence(attempt.epoch, silent_since);
        self.fail(attempt, Cause::BrokerTimeout)
    }

    fn fail(&self, attempt: &Attempt, failure: impl Into<Failure>) -> Decision {
        plan::without_broker(
            attempt.plan.as_deref(),
            attempt.absence,
            self.event,
            &failure.into(),
        )
    }
}

/// Whether the broker says that `plan` is still the one in force.
pub(super) async fn is_current(link: &Link, plan: &Plan) -> bool {
    let Some(stream) = link.state().stream().cloned() else {
        return false;
    };
    let event = plan_probe_event(Some(plan));
    match timeout(PLAN_CHECK_TIMEOUT, stream.call(&plan_probe(&event))).await {
        Ok(Some(response)) => {
            matches!(response.answer, Some(Answer::StalePlan(stale)) if stale.current_plan_id == plan.id)
        }
        Ok(None) | Err(_) => false,
    }
}

/// A request that quotes no real plan, so that any release's broker answers at once with its own
/// plan's id, and asks no plugin.
fn plan_probe(event: &Event) -> Request<'_> {
    let options = v1::DecideRequest {
        plan_id: "none".to_owned(),
        dry_run: true,
        ..v1::DecideRequest::default()
    };
    Request::whole(event, options)
}

fn plan_probe_event(plan: Option<&Plan>) -> Event {
    // The broker looks at the plan only for a profile that the token names.
    let profile = plan.and_then(|plan| plan.profiles.keys().next().cloned());
    Event::new("pre_tool_call", profile.unwrap_or_default())
}

/// Sends `event` as a probe. Unlike a decision, a probe that gets no answer is an error.
pub(super) async fn probe(link: &Link, event: &Event) -> Result<Decision> {
    let options = v1::DecideRequest {
        dry_run: true,
        probe: true,
        ..v1::DecideRequest::default()
    };
    let ask = async {
        link.try_now().await;
        let stream = link.state().stream().cloned()?;
        stream.call(&Request::whole(event, options)).await?.answer
    };
    let failure = match timeout(PROBE_TIMEOUT, ask).await {
        Ok(Some(Answer::Decision(decision))) => return Ok(decision),
        Ok(_) => Cause::BrokerUnreachable.with(&link.state().problem),
        Err(_) => Failure::from(Cause::BrokerTimeout),
    };
    Err(failure.to_string().into())
}
