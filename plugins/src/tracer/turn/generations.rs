//! A span for each attempt at a model request.

use hookwire_sdk::{Event, proto::wire};
use serde_json::Value;

use super::Turn;
use crate::tracer::{
    content,
    facts::{field, label, time},
    span::{Generation, Kind, Span, derive_id},
};

impl Turn {
    fn generation(&self, event: &Event) -> Span {
        let generation = Generation {
            request_id: label(event, "api_request_id"),
            number: field(event, "api_call_count"),
            provider: label(event, "provider"),
            model: label(event, "model"),
            max_tokens: field(event, "max_tokens"),
            ..Generation::default()
        };
        let mut span = self.child(
            Kind::Generation(Box::new(generation)),
            self.root.id,
            &[b"attempt", event.id.as_bytes()],
            event,
        );
        for name in ["provider", "api_mode", "api_request_id"] {
            span.note(name, label(event, name));
        }
        span.note(
            "base_url",
            self.settings.has_content.then(|| label(event, "base_url")),
        );
        span
    }

    pub(super) fn begin_generation(&mut self, event: &Event) {
        let (mut span, request_id) = (self.generation(event), label(event, "api_request_id"));
        let earlier = self.take_open(|open| matches!(open.kind, Kind::Generation(_)));
        let is_retry = earlier.is_some()
            || self
                .last_failure
                .as_ref()
                .is_some_and(|(failed, _)| *failed == request_id);
        if let Some(earlier) = earlier {
            self.abandon(
                earlier,
                event,
                "the request was made again before it was answered",
            );
        }
        span.start = time(event, "started_at")
            .filter(|_| !is_retry)
            .unwrap_or(span.start);
        // We ask for the first message only in case it is the system prompt.
        let mut messages: Vec<Value> = field(event, "request_messages");
        if messages.len() > 12
            && !matches!(messages[0]["role"].as_str(), Some("system" | "developer"))
        {
            messages.remove(0);
        }
        span.input = if messages.is_empty() {
            Value::Null
        } else {
            content::shape(messages.into(), &self.settings)
        };
        self.keep_open(span, event);
    }

    pub(super) fn end_generation(&mut self, event: &Event) {
        let request_id = label(event, "api_request_id");
        let open = self.take_open(
            |open| matches!(&open.kind, Kind::Generation(it) if it.request_id == request_id),
        );
        let mut span = open.unwrap_or_else(|| Span {
            start: time(event, "started_at").unwrap_or(event.time_unix_nano),
            ..self.generation(event)
        });
        span.end = time(event, "ended_at").unwrap_or(event.time_unix_nano);
        // In a recording that has no times of its own, a retry's envelope is later than its end.
        if span.start > span.end {
            span.start = self
                .last_failure
                .as_ref()
                .map_or(span.end, |(_, failed_at)| span.end.min(*failed_at));
        }
        if let Some(ended_at) = event.payload.get("ended_at") {
            span.id = derive_id(&[&self.root.id, request_id.as_bytes(), ended_at]);
        }
        if event.hook == "api_request_error" {
            let error: Value = field(event, "error");
            let words = |name: &str| error[name].as_str().map(str::to_owned);
            span.error = self.error(
                wire::cut(words("type").unwrap_or("api_error".to_owned()), 200),
                words("message").unwrap_or_default(),
            );
            span.note("status_code", field::<Option<u16>>(event, "status_code"));
            span.note("retry_count", field::<Option<u32>>(event, "retry_count"));
            span.note("reason", label(event, "reason"));
            self.last_failure = Some((request_id, span.end));
        } else {
            let answer = content::answer(&field(event, "assistant_message"));
            span.note(
                "tool_call_count",
                answer["tool_calls"].as_array().map(Vec::len),
            );
            span.note(
                "api_duration_s",
                field::<Option<f64>>(event, "api_duration"),
            );
            span.note("finish_reason", label(event, "finish_reason"));
            span.output = content::shape(answer, &self.settings);
        }
        if let Kind::Generation(generation) = &mut span.kind {
            let known = |name| Some(label(event, name)).filter(|text| !text.is_empty());
            (generation.response_model, generation.finish_reason) =
                (known("response_model"), known("finish_reason"));
            // Counts that are all zero mean that the provider gave none.
            generation.usage =
                Some(field(event, "usage")).filter(|usage| *usage != Default::default());
        }
        self.end(span, event);
    }
}
