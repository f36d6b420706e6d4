//! A span for each tool call.

use hookwire_sdk::{Event, proto::wire};
use serde_json::{Value, json};

use super::Turn;
use crate::tracer::{
    content,
    facts::{field, label},
    span::{Kind, Span, SpanId},
};

/// The tool calls that a root's output lists.
const MAX_LISTED_CALLS: usize = 50;

impl Turn {
    pub(super) fn tool(&self, event: &Event) -> Span {
        let (name, call_id) = (
            wire::cut(event.tool.clone(), 200),
            wire::cut(event.call_id.clone(), 200),
        );
        // A call without an id was made by running code.
        let (parent, key) = if call_id.is_empty() {
            (self.parent_within("execute_code"), &event.id)
        } else {
            (self.root.id, &event.call_id)
        };
        // Parsed, so that the id does not depend on how a source spaces its JSON.
        let (request_id, args) = (
            label(event, "api_request_id"),
            field::<Value>(event, "args").to_string(),
        );
        let mut span = self.child(
            Kind::Tool { name, call_id },
            parent,
            &[
                b"tool",
                key.as_bytes(),
                request_id.as_bytes(),
                args.as_bytes(),
            ],
            event,
        );
        span.note("tool_call_id", wire::cut(event.call_id.clone(), 200));
        span.input = self.content(event, "args");
        span
    }

    /// The open call that an event is about: by its id, or else the oldest of its tool.
    fn find_tool(&self, event: &Event) -> Option<usize> {
        let position = |is_it: &dyn Fn(&str, &str) -> bool| {
            self.open.iter().position(
                |span| matches!(&span.kind, Kind::Tool { name, call_id } if is_it(name, call_id)),
            )
        };
        let by_id = position(&|name, id| {
            !id.is_empty() && id == event.call_id && (event.tool.is_empty() || name == event.tool)
        });
        by_id.or_else(|| position(&|name, id| name == event.tool && id.is_empty()))
    }

    pub(super) fn end_tool(&mut self, event: &Event) {
        let duration = field::<i64>(event, "duration_ms").saturating_mul(1_000_000);
        let open = self.find_tool(event).map(|index| self.open.remove(index));
        let mut span = open.unwrap_or_else(|| Span {
            start: event.time_unix_nano.saturating_sub(duration),
            ..self.tool(event)
        });
        span.end = event
            .time_unix_nano
            .max(span.start.saturating_add(duration));
        span.output = content::shape(
            content::tool_result(&event.tool, field(event, "result")),
            &self.settings,
        );
        let status = label(event, "status");
        span.note("status", status.as_str());
        if !matches!(status.as_str(), "" | "ok") {
            let kind = Some(label(event, "error_type")).filter(|kind| !kind.is_empty());
            span.error = self.error(kind.unwrap_or(status), field(event, "error_message"));
        }
        if self.tool_calls.len() < MAX_LISTED_CALLS {
            let [arguments, result] = [&span.input, &span.output].map(content::brief);
            self.tool_calls
                .push(json!({"id": event.call_id, "name": event.tool, "arguments": arguments, "result": result}));
        }
        self.end(span, event);
    }

    pub(super) fn tool_or_root(&self, event: &Event) -> SpanId {
        self.find_tool(event)
            .map_or(self.root.id, |index| self.open[index].id)
    }
}
