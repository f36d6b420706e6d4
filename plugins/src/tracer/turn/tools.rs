//! A span for each tool call.

use hookwire_sdk::Event;
use serde_json::{Value, json};

use super::Turn;
use crate::tracer::{
    content,
    fields::{field, label, optional_label, shorten},
    kanban,
    span::{Kind, Span, SpanError, SpanId},
};

/// The most tool calls that a root span's output lists.
const MAX_LISTED_CALLS: usize = 50;

impl Turn {
    pub(super) fn begin_tool(&mut self, event: &Event) {
        let span = self.tool_span(event);
        self.keep_open(span, event);
    }

    pub(super) fn end_tool(&mut self, event: &Event) {
        let duration_nanos = field::<i64>(event, "duration_ms").saturating_mul(1_000_000);
        let mut span = match self.find_tool(event) {
            Some(index) => self.open.remove(index),
            // The call's start was never seen, so it is worked out from the duration.
            None => {
                let mut span = self.tool_span(event);
                span.start = event.time_unix_nano.saturating_sub(duration_nanos);
                span
            }
        };
        span.end = event
            .time_unix_nano
            .max(span.start.saturating_add(duration_nanos));

        let result = content::tool_result(&event.tool, field(event, "result"));
        span.note("exit_code", result["exit_code"].as_i64());
        span.made_tasks = kanban::tasks_made_by(&event.tool, &result);
        span.output = content::shape(result, &self.settings);

        let status = label(event, "status");
        span.note("status", status.as_str());
        if !matches!(status.as_str(), "" | "ok") {
            let kind = optional_label(event, "error_type").unwrap_or(status);
            span.error = Some(self.error(kind, field(event, "error_message")));
        } else if let Some(code) = span.metadata.get("exit_code").filter(|code| **code != 0) {
            // Hermes calls any command that has run a success.
            let message = format!("the command exited with {code}");
            span.error = Some(SpanError::new("exit_code", &message));
        }

        if self.tool_calls.len() < MAX_LISTED_CALLS {
            self.tool_calls.push(json!({
                "id": event.call_id,
                "name": event.tool,
                "arguments": content::brief(&span.input),
                "result": content::brief(&span.output),
            }));
        }
        self.end(span, event);
    }

    /// Takes a command's exit code from the one event that has it outside any content.
    pub(super) fn note_exit_code(&mut self, event: &Event) {
        let id = self.newest_call_or_root("terminal");
        if let Some(span) = self.open.iter_mut().find(|span| span.id == id) {
            span.note("exit_code", field::<Option<i64>>(event, "returncode"));
        }
    }

    /// The id of the open call that `event` is about, or else the root's.
    pub(super) fn tool_or_root(&self, event: &Event) -> SpanId {
        match self.find_tool(event) {
            Some(index) => self.open[index].id,
            None => self.root.id,
        }
    }

    /// The id of the newest open call of `tool`, or else the root's.
    pub(in crate::tracer) fn newest_call_or_root(&self, tool: &str) -> SpanId {
        for span in self.open.iter().rev() {
            if let Kind::Tool { name, .. } = &span.kind
                && name == tool
            {
                return span.id;
            }
        }
        self.root.id
    }

    fn tool_span(&self, event: &Event) -> Span {
        // A call without an id was made by running code, and so belongs under that code's call.
        let (parent, key) = if event.call_id.is_empty() {
            (self.newest_call_or_root("execute_code"), &event.id)
        } else {
            (self.root.id, &event.call_id)
        };
        let request_id = label(event, "api_request_id");
        // The arguments are parsed and printed again, so that the span's id does not depend on how
        // a source spaces its JSON.
        let args: Value = field(event, "args");
        let args_text = args.to_string();
        let id_parts = [
            b"tool",
            key.as_bytes(),
            request_id.as_bytes(),
            args_text.as_bytes(),
        ];

        let kind = Kind::Tool {
            name: shorten(&event.tool),
            call_id: shorten(&event.call_id),
        };
        let mut span = self.child(kind, parent, &id_parts, event);
        span.note("tool_call_id", shorten(&event.call_id));
        span.input = content::shape(args, &self.settings);
        span
    }

    /// The position of the open call that `event` is about: the call with the event's call id, or
    /// else the oldest call of the same tool that has no id.
    fn find_tool(&self, event: &Event) -> Option<usize> {
        let mut oldest_without_id = None;
        for (index, span) in self.open.iter().enumerate() {
            let Kind::Tool { name, call_id } = &span.kind else {
                continue;
            };
            let is_same_tool = *name == event.tool;
            if call_id.is_empty() {
                if is_same_tool && oldest_without_id.is_none() {
                    oldest_without_id = Some(index);
                }
            } else if *call_id == event.call_id && (is_same_tool || event.tool.is_empty()) {
                return Some(index);
            }
        }
        oldest_without_id
    }
}
