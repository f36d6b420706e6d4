//! One open turn: its root span, and the spans within it that have begun and not ended.
//!
//! Every span that begins is also ended, at the latest when the turn closes. The root always covers
//! the time of its children. Each submodule handles the events of one kind of span.

mod decisions;
mod generations;
mod tools;

use std::{mem, sync::Arc, time::Instant};

use hookwire_sdk::{Event, proto::wire};
use serde_json::{Value, json};

use super::{
    content,
    fields::{field, label, shorten},
    settings::Settings,
    span::{Kind, Span, SpanError, SpanId, Trace, derive_id},
};
use generations::FailedRequest;

/// The most spans that are open together in one turn, as in a batch of parallel tool calls.
const MAX_OPEN_SPANS: usize = 128;
const MAX_ERROR_BYTES: usize = 2000;
/// The fields that the root span takes from whichever event has them.
const ROOT_METADATA: [&str; 6] = [
    "task_id",
    "platform",
    "model",
    "provider",
    "api_mode",
    "api_request_id",
];

/// How a turn ends.
#[derive(Clone, Copy)]
pub(super) enum Ending {
    /// The turn's own `on_session_end` came.
    Regular,
    /// The tracer stops waiting for that event, for this reason.
    CutShort(&'static str),
}

pub(super) struct Turn {
    pub(super) session_id: String,
    pub(super) turn_id: String,
    pub(super) root: Span,
    /// When the tracer last got an event of this turn.
    pub(super) last_event_at: Instant,
    /// The spans that have ended, and wait to be taken for export.
    pub(super) ended: Vec<Span>,
    settings: Arc<Settings>,
    /// The open spans other than the root, oldest first.
    open: Vec<Span>,
    /// A summary of each tool call so far, for the root's output.
    tool_calls: Vec<Value>,
    last_failure: Option<FailedRequest>,
}

impl Turn {
    /// The id of a turn's root span. `turn_key` is the turn's id, or its first event's if it has
    /// none.
    pub(super) fn root_id(trace: &Trace, session_id: &str, turn_key: &str) -> SpanId {
        derive_id(&[&trace.id, session_id.as_bytes(), turn_key.as_bytes()])
    }

    /// Begins a turn with its first event. Only a subagent's turn is given a `parent`.
    pub(super) fn begin(
        event: &Event,
        turn_key: &str,
        trace: Arc<Trace>,
        parent: Option<SpanId>,
        settings: Arc<Settings>,
    ) -> Self {
        let id = Self::root_id(&trace, &event.session_id, turn_key);
        let is_subagent = parent.is_some();
        let kind = if is_subagent {
            Kind::Subagent
        } else {
            Kind::Turn
        };

        let parent = parent.or(trace.remote_parent.map(|remote| remote.span_id));
        let mut root = Span::new(trace, id, parent, kind, event);
        root.note("source", "hermes");
        root.note("turn_id", shorten(&event.turn_id));
        if is_subagent {
            root.note("subagent_session_id", shorten(&event.session_id));
        }
        if let Some(source) = &event.source
            && let Some(task) = source.labels.get("kanban_task")
        {
            root.note("kanban_task", task.as_str());
        }
        root.events.hold_if_room(event);

        Self {
            session_id: event.session_id.clone(),
            turn_id: event.turn_id.clone(),
            root,
            last_event_at: Instant::now(),
            ended: Vec::new(),
            settings,
            open: Vec::new(),
            tool_calls: Vec::new(),
            last_failure: None,
        }
    }

    pub(super) fn handle(&mut self, event: &Event) {
        for name in ROOT_METADATA {
            self.root.note(name, label(event, name));
        }
        match event.hook.as_str() {
            "pre_llm_call" => self.record_user_message(event),
            "post_llm_call" => self.record_answer(event),
            "pre_api_request" => self.begin_generation(event),
            "post_api_request" | "api_request_error" => self.end_generation(event),
            "pre_tool_call" => self.begin_tool(event),
            "post_tool_call" => self.end_tool(event),
            "transform_terminal_output" => self.note_exit_code(event),
            "pre_approval_request" => self.begin_approval(event),
            "post_approval_response" => self.end_approval(event, &label(event, "choice")),
            _ => {}
        }
        // This comes last, so that a verdict on `pre_tool_call` finds the call's span open.
        if let Some(decision) = &event.decision {
            self.record_decision(event, decision);
        }
    }

    /// Ends the turn, and returns all of its spans that have not been taken yet, the root last.
    pub(super) fn close(mut self, event: &Event, ending: Ending) -> Vec<Span> {
        while let Some(span) = self.open.pop() {
            self.abandon(span, event, "the turn ended first");
        }

        let mut root = self.root;
        if root.error.is_none() {
            root.error = closing_error(event, ending);
        }
        root.note("close_reason", event.close_reason.as_str());
        // A synthetic close means that events may be missing, unless the turn ended on a failed
        // request.
        let may_lack_events = event.synthetic && event.close_reason != "api_error";
        if may_lack_events || matches!(ending, Ending::CutShort(_)) {
            root.note("incomplete", true);
        }
        root.end = root.end.max(event.time_unix_nano);
        root.events.hold_last(event);
        if matches!(ending, Ending::Regular) {
            root.mark_end(event);
        }

        self.ended.push(root);
        self.ended
    }

    fn record_user_message(&mut self, event: &Event) {
        self.root.input = content::shape(field(event, "user_message"), &self.settings);
    }

    fn record_answer(&mut self, event: &Event) {
        if self.root.input.is_null() {
            self.record_user_message(event);
        }

        let mut output: Value = field(event, "assistant_response");
        if !self.tool_calls.is_empty() {
            output = json!({"content": output, "tool_calls": mem::take(&mut self.tool_calls)});
        }
        self.root.output = content::shape(output, &self.settings);

        if field(event, "failed") {
            self.root.error = Some(self.error(event.close_reason.clone(), field(event, "error")));
        }
        self.root.events.hold_if_room(event);
    }

    /// Makes a span's error. The message is content, so the kind stands in for it if the profile
    /// sends no content.
    fn error(&self, kind: String, message: String) -> SpanError {
        let message = if self.settings.has_content && !message.is_empty() {
            wire::cut(message, MAX_ERROR_BYTES)
        } else {
            kind.clone()
        };
        SpanError { kind, message }
    }

    /// Makes a span of this turn. `id_parts` tell the span from the turn's other spans.
    fn child(&self, kind: Kind, parent: SpanId, id_parts: &[&[u8]], event: &Event) -> Span {
        let mut parts = vec![self.root.id.as_slice()];
        parts.extend_from_slice(id_parts);
        let trace = Arc::clone(&self.root.trace);
        Span::new(trace, derive_id(&parts), Some(parent), kind, event)
    }

    fn keep_open(&mut self, mut span: Span, event: &Event) {
        span.events.hold_if_room(event);
        self.open.push(span);
        if self.open.len() > MAX_OPEN_SPANS {
            let oldest = self.open.remove(0);
            self.abandon(oldest, event, "too many spans were open");
        }
    }

    /// Removes and returns the oldest open span that is wanted.
    fn take_open(&mut self, is_wanted: impl Fn(&Span) -> bool) -> Option<Span> {
        let index = self.open.iter().position(is_wanted)?;
        Some(self.open.remove(index))
    }

    fn end(&mut self, mut span: Span, event: &Event) {
        span.mark_end(event);
        self.finish(span, event);
    }

    fn finish(&mut self, mut span: Span, event: &Event) {
        span.events.hold_last(event);
        self.root.start = self.root.start.min(span.start);
        self.root.end = self.root.end.max(span.end);
        self.ended.push(span);
    }

    /// Ends a span whose own closing event never came.
    fn abandon(&mut self, mut span: Span, event: &Event, reason: &str) {
        span.end = event.time_unix_nano;
        span.note("incomplete", true);
        span.error = Some(SpanError::new("incomplete", reason));
        self.finish(span, event);
    }
}

/// The error of a turn that `event` closes, unless the turn went well.
fn closing_error(event: &Event, ending: Ending) -> Option<SpanError> {
    if let Ending::CutShort(reason) = ending {
        Some(SpanError::new("incomplete", reason))
    } else if field(event, "interrupted") {
        Some(SpanError::new("interrupted", "the turn was interrupted"))
    } else if field::<Option<bool>>(event, "completed") == Some(false) {
        Some(SpanError::new("failed", "the turn did not complete"))
    } else {
        None
    }
}
