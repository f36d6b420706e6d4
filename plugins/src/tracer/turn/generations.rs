//! A span for each attempt at a request to a model.

use std::time::{Duration, UNIX_EPOCH};

use hookwire_sdk::Event;
use serde_json::Value;

use super::Turn;
use crate::tracer::{
    content,
    fields::{field, label, optional_label, shorten, time},
    span::{Generation, Kind, Span, derive_id},
};
use crate::{prices::Request, usage::Usage};

/// How many of a request's last messages `defaults.yaml` asks for, besides the first message.
const LAST_MESSAGES: usize = 12;

/// A request that failed, and may be retried.
pub(super) struct FailedRequest {
    request_id: String,
    ended_at: i64,
}

impl Turn {
    pub(super) fn begin_generation(&mut self, event: &Event) {
        let request_id = label(event, "api_request_id");
        let mut is_retry = self
            .last_failure
            .as_ref()
            .is_some_and(|failure| failure.request_id == request_id);
        if let Some(earlier) = self.take_open(|open| matches!(open.kind, Kind::Generation(_))) {
            is_retry = true;
            self.abandon(
                earlier,
                event,
                "the request was made again before it was answered",
            );
        }

        let mut span = self.generation_span(event);
        // Hermes gives each retry the first attempt's `started_at`, so a retry keeps the time of
        // its event.
        if !is_retry && let Some(started_at) = time(event, "started_at") {
            span.start = started_at;
        }
        let messages = request_messages(event);
        if !messages.is_empty() {
            span.input = content::shape(messages.into(), &self.settings);
        }
        self.keep_open(span, event);
    }

    /// Ends the span of the request that `event` answers or fails.
    pub(super) fn end_generation(&mut self, event: &Event) {
        let request_id = label(event, "api_request_id");
        let mut span = self.take_generation(&request_id, event);

        span.end = time(event, "ended_at").unwrap_or(event.time_unix_nano);
        // In a recording that has no times of its own, a retry's envelope is later than its end.
        if span.start > span.end {
            span.start = match &self.last_failure {
                Some(failure) => span.end.min(failure.ended_at),
                None => span.end,
            };
        }
        // An id that depends only on the payload stays the same when a recording is replayed.
        if let Some(ended_at) = event.payload.get("ended_at") {
            span.id = derive_id(&[&self.root.id, request_id.as_bytes(), ended_at]);
        }

        if event.hook == "api_request_error" {
            self.record_error(&mut span, event);
            self.last_failure = Some(FailedRequest {
                request_id,
                ended_at: span.end,
            });
        } else {
            self.record_response(&mut span, event);
        }
        if let Kind::Generation(generation) = &mut span.kind {
            generation.response_model = optional_label(event, "response_model");
            generation.finish_reason = optional_label(event, "finish_reason");
            // Counts that are all zero mean that the provider gave none.
            let usage: Usage = field(event, "usage");
            generation.usage = (usage != Usage::default()).then_some(usage);
            generation.cost = generation.usage.and_then(|usage| {
                self.settings.prices.cost(Request {
                    provider: &generation.provider,
                    base_url: &generation.base_url,
                    model: &generation.model,
                    response_model: generation.response_model.as_deref().unwrap_or_default(),
                    usage,
                    time: UNIX_EPOCH + Duration::from_nanos(span.end.try_into().unwrap_or(0)),
                })
            });
        }
        self.end(span, event);
    }

    /// Takes the open span of a request. If its start was never seen, makes the span from `event`.
    fn take_generation(&mut self, request_id: &str, event: &Event) -> Span {
        let open = self.take_open(|open| match &open.kind {
            Kind::Generation(generation) => generation.request_id == request_id,
            _ => false,
        });
        if let Some(span) = open {
            return span;
        }
        let mut span = self.generation_span(event);
        span.start = time(event, "started_at").unwrap_or(event.time_unix_nano);
        span
    }

    fn generation_span(&self, event: &Event) -> Span {
        let generation = Generation {
            request_id: label(event, "api_request_id"),
            number: field(event, "api_call_count"),
            provider: label(event, "provider"),
            base_url: label(event, "base_url"),
            model: label(event, "model"),
            max_tokens: field(event, "max_tokens"),
            ..Generation::default()
        };
        let kind = Kind::Generation(Box::new(generation));
        let mut span = self.child(
            kind,
            self.root.id,
            &[b"attempt", event.id.as_bytes()],
            event,
        );
        for name in ["provider", "api_mode", "api_request_id"] {
            span.note(name, label(event, name));
        }
        // The catalogue counts this URL as content.
        if self.settings.has_content {
            span.note("base_url", label(event, "base_url"));
        }
        span
    }

    fn record_error(&self, span: &mut Span, event: &Event) {
        let error: Value = field(event, "error");
        let kind = shorten(error["type"].as_str().unwrap_or("api_error"));
        let message = error["message"].as_str().unwrap_or_default();
        span.error = Some(self.error(kind, message.to_owned()));
        span.note("status_code", field::<Option<u16>>(event, "status_code"));
        span.note("retry_count", field::<Option<u32>>(event, "retry_count"));
        span.note("reason", label(event, "reason"));
    }

    fn record_response(&self, span: &mut Span, event: &Event) {
        let answer = content::answer(&field(event, "assistant_message"));
        if let Some(tool_calls) = answer["tool_calls"].as_array() {
            span.note("tool_call_count", tool_calls.len());
        }
        span.note(
            "api_duration_s",
            field::<Option<f64>>(event, "api_duration"),
        );
        span.note("finish_reason", label(event, "finish_reason"));
        span.output = content::shape(answer, &self.settings);
    }
}

/// The last messages of a request, after its system prompt if it has one.
fn request_messages(event: &Event) -> Vec<Value> {
    let mut messages: Vec<Value> = field(event, "request_messages");
    // The first message was asked for only in case it is the system prompt.
    if messages.len() > LAST_MESSAGES {
        let first_role = messages[0]["role"].as_str();
        if !matches!(first_role, Some("system" | "developer")) {
            messages.remove(0);
        }
    }
    messages
}
