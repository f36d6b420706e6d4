//! Prints each delivery and its answer, and keeps count of the plugin's failures.
//!
//! Answers may come in any order, so each delivery gets a number that its answer repeats.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    io,
    time::{Duration, Instant},
};

use hookwire_proto::{
    Cause,
    catalogue::Catalogue,
    json,
    text::{abridged, printable},
    v1::{
        BrokerFrame, Call, Event, Outcome, PluginFrame, PluginStatus, Reply, Verdict, broker_frame,
        plugin_frame,
    },
};
use prost::bytes::Bytes;
use tonic::Status;

use crate::{cli::output::print_line, wording};

const MAX_SHOWN_BYTES: usize = 160;
/// What a subscription has unless `hookwire.yaml` gives it another.
const DEFAULT_DEADLINE: Duration = Duration::from_secs(1);

pub(super) struct Transcript(RefCell<State>);

#[derive(Default)]
struct State {
    shows_payloads: bool,
    /// The deliveries without an answer, by their stream and their id.
    in_flight: BTreeMap<(usize, u64), Sent>,
    /// The events for which the plugin has asked for a retry, until it takes them.
    refused: BTreeSet<String>,
    /// What `status` has said of the plugin, so that each remark is printed once.
    remarks: BTreeSet<String>,
    deliveries: u64,
    failures: u64,
    output_error: Option<io::Error>,
}

struct Sent {
    number: u64,
    at: Instant,
    event_id: String,
    hook: String,
    call: Option<Call>,
    /// The value that the call may replace.
    value: Option<Bytes>,
}

impl Transcript {
    pub(super) fn new(shows_payloads: bool) -> Self {
        Self(RefCell::new(State {
            shows_payloads,
            ..State::default()
        }))
    }

    pub(super) fn has_failures(&self) -> bool {
        self.0.borrow().failures > 0
    }

    /// Fails if the transcript could not be printed.
    pub(super) fn take_output_error(&self) -> io::Result<()> {
        self.0.borrow_mut().output_error.take().map_or(Ok(()), Err)
    }

    pub(super) fn note_from_broker(&self, stream: usize, frame: &BrokerFrame) {
        let mut state = self.0.borrow_mut();
        match &frame.frame {
            Some(broker_frame::Frame::Delivery(delivery)) => {
                let events = delivery.event.iter().chain(&delivery.following);
                for (id, event) in (delivery.id..).zip(events) {
                    state.note_delivery((stream, id), event, delivery.call.clone());
                }
            }
            Some(broker_frame::Frame::Gap(gap)) => {
                state.print(&format!(
                    "      a gap in profile {}: {}",
                    gap.profile, gap.reason
                ));
            }
            Some(broker_frame::Frame::Cancel(cancel)) => {
                if let Some(sent) = state.in_flight.remove(&(stream, cancel.delivery_id)) {
                    state.answer(&sent, Err("no answer within the deadline".to_owned()));
                }
            }
            _ => {}
        }
    }

    pub(super) fn note_from_plugin(&self, stream: usize, frame: &PluginFrame) {
        let Some(plugin_frame::Frame::Reply(reply)) = &frame.frame else {
            return;
        };
        let mut state = self.0.borrow_mut();
        if (1..reply.delivery_id).contains(&reply.acknowledges_from) {
            let range = (stream, reply.acknowledges_from)..(stream, reply.delivery_id);
            let observed = state
                .in_flight
                .range(range)
                .filter(|(_, sent)| sent.call.is_none());
            for key in Vec::from_iter(observed.map(|(key, _)| *key)) {
                state.note_reply(key, &Reply::default());
            }
        }
        if !reply.holding {
            state.note_reply((stream, reply.delivery_id), reply);
        }
    }

    pub(super) fn note_broken_stream(&self, status: &Status) {
        self.0
            .borrow_mut()
            .fail(&format!("the broker ended a stream: {}", status.message()));
    }

    /// Prints what `hookwire status` would say of the plugin.
    pub(super) fn note_status(&self, status: &PluginStatus) {
        let mut state = self.0.borrow_mut();
        for warning in &status.warnings {
            if state.remarks.insert(warning.clone()) {
                state.print(&format!("warning: {warning}"));
            }
        }
        // A retry has a line of its own, and may yet succeed.
        let is_degraded = status.state == "degraded" && state.refused.is_empty();
        if is_degraded && state.remarks.insert(status.detail.clone()) {
            state.fail(&status.detail);
        }
    }

    /// Counts as failed whatever the plugin has not taken by the end of its streams.
    pub(super) fn fail_unanswered(&self) {
        let mut state = self.0.borrow_mut();
        for sent in std::mem::take(&mut state.in_flight).into_values() {
            state.answer(&sent, Err("no answer".to_owned()));
        }
        let refused = std::mem::take(&mut state.refused).len() as u64;
        if let Some(count) = wording::counted(refused, "event was", "events were") {
            state.fail(&format!("{count} still waiting for a retry"));
        }
    }

    pub(super) fn print_summary(&self) -> io::Result<()> {
        let State {
            deliveries,
            failures,
            ..
        } = *self.0.borrow();
        let failures = wording::counted(failures, "failure", "failures");
        let failures = failures.as_deref().unwrap_or("no failure");
        match wording::counted(deliveries, "delivery", "deliveries") {
            Some(deliveries) => print_line(&format!("{deliveries}, {failures}.")),
            None => print_line("No event was for this plugin's hooks and tools."),
        }
    }
}

impl State {
    fn note_delivery(&mut self, key: (usize, u64), event: &Event, call: Option<Call>) {
        self.deliveries += 1;
        let number = self.deliveries;
        let kind = if call.is_some() { "decide " } else { "observe" };
        let value = call
            .as_ref()
            .and_then(|call| event.payload.get(&call.field))
            .cloned();
        let subject = hookwire_history::subject(event);
        let parts = [
            &event.hook,
            &event.tool,
            &abridged(&subject, MAX_SHOWN_BYTES),
        ];
        let parts = Vec::from_iter(parts.into_iter().filter(|it| !it.is_empty()).cloned());
        self.print(&format!("{number:4}  {kind}  {}", parts.join("  ")));
        if self.shows_payloads {
            for (name, text) in &event.payload {
                self.print(&format!("{:15}{name} = {}", "", json::embeddable(text)));
            }
        }
        let sent = Sent {
            number,
            at: Instant::now(),
            event_id: event.id.clone(),
            hook: event.hook.clone(),
            call,
            value,
        };
        self.in_flight.insert(key, sent);
    }

    /// A reply to a gap, or one that comes after its deadline, is not in flight.
    fn note_reply(&mut self, key: (usize, u64), reply: &Reply) {
        let Some(sent) = self.in_flight.remove(&key) else {
            return;
        };
        self.refused.remove(&sent.event_id);
        let answer = match (&sent.call, reply.outcome()) {
            (Some(call), _) => self.describe_answer(&sent, call, reply),
            (None, Outcome::Error) => Err(reply.message.clone()),
            (None, Outcome::Retry) => {
                self.refused.insert(sent.event_id.clone());
                Ok(format!("retry: {}", reply.message))
            }
            (None, _) => Ok("acknowledged".to_owned()),
        };
        self.answer(&sent, answer);
    }

    fn describe_answer(&self, sent: &Sent, call: &Call, reply: &Reply) -> Result<String, String> {
        let hook = Catalogue::bundled()
            .hooks
            .get(&sent.hook)
            .cloned()
            .unwrap_or_default();
        let judged = reply.judge(&hook, call, sent.value.as_deref());
        let verdict = judged.map_err(|failure| match failure.cause {
            Cause::IllegalReply => format!("{}; see its `role` on this hook", failure.detail),
            _ => failure.detail,
        })?;

        let limit = if self.shows_payloads {
            usize::MAX
        } else {
            MAX_SHOWN_BYTES
        };
        let mut words = verdict.name().unwrap_or_default().to_owned();
        if verdict != Verdict::Allow {
            words += &format!(": {}", reply.message);
        }
        if let Some(value) = &reply.value {
            let value = abridged(json::embeddable(value).get(), limit);
            words += &format!(", with {} = {value}", call.field);
        }
        if !reply.context().is_empty() {
            words += &format!(", with the context {}", abridged(reply.context(), limit));
        }
        Ok(words)
    }

    fn answer(&mut self, sent: &Sent, answer: Result<String, String>) {
        let took = sent.at.elapsed();
        let mut time = format!("{took:.1?}");
        if sent.call.is_some() && took > DEFAULT_DEADLINE {
            time += &format!("; the default deadline is {DEFAULT_DEADLINE:?}");
        }
        self.failures += u64::from(answer.is_err());
        let answer = answer.unwrap_or_else(|why| format!("FAILED: {why}"));
        self.print(&format!("{:4}       ->  {answer}  ({time})", sent.number));
    }

    fn fail(&mut self, why: &str) {
        self.failures += 1;
        self.print(&format!("FAILED: {why}"));
    }

    fn print(&mut self, line: &str) {
        if let Err(error) = print_line(&printable(line)) {
            self.output_error.get_or_insert(error);
        }
    }
}
