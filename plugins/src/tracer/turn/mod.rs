//! One open turn: its root, and the spans within it that have begun and not ended.

mod generations;
mod tools;

use std::{sync::Arc, time::Instant};

use hookwire_sdk::{
    Event,
    proto::{
        v1::{Step, Verdict},
        wire,
    },
};
use serde_json::{Value, json};

use super::{
    content,
    facts::{evidence, field, label},
    settings::Settings,
    span::{Kind, Span, SpanId, Trace, derive_id},
};

/// Spans that are open together in one turn, as in a parallel batch.
const MAX_OPEN_SPANS: usize = 128;

pub(super) struct Turn {
    pub(super) session_id: String,
    pub(super) turn_id: String,
    pub(super) root: Span,
    pub(super) heard: Instant,
    settings: Arc<Settings>,
    /// Oldest first.
    open: Vec<Span>,
    tool_calls: Vec<Value>,
    /// The request that last failed, and when. Hermes gives each of its retries the first attempt's `started_at`.
    last_failure: Option<(String, i64)>,
    pub(super) ended: Vec<Span>,
}

impl Turn {
    pub(super) fn root_id(trace: &Trace, session_id: &str, turn_key: &str) -> SpanId {
        derive_id(&[&trace.id, session_id.as_bytes(), turn_key.as_bytes()])
    }

    pub(super) fn begin(
        event: &Event,
        turn_key: &str,
        trace: Arc<Trace>,
        parent: Option<SpanId>,
        settings: Arc<Settings>,
    ) -> Self {
        let id = Self::root_id(&trace, &event.session_id, turn_key);
        let mut root = Span::new(
            trace,
            id,
            parent,
            if parent.is_some() {
                Kind::Subagent
            } else {
                Kind::Turn
            },
            event,
        );
        root.note("source", "hermes");
        root.note("turn_id", wire::cut(event.turn_id.clone(), 200));
        root.note(
            "subagent_session_id",
            parent.map(|_| wire::cut(event.session_id.clone(), 200)),
        );
        root.note(
            "kanban_task",
            event
                .source
                .as_ref()
                .and_then(|source| source.labels.get("kanban_task"))
                .cloned(),
        );
        root.evidence.extend(evidence(event));
        let (session_id, turn_id) = (event.session_id.clone(), event.turn_id.clone());
        Self {
            session_id,
            turn_id,
            heard: Instant::now(),
            root,
            settings,
            open: Vec::new(),
            tool_calls: Vec::new(),
            last_failure: None,
            ended: Vec::new(),
        }
    }

    /// The newest open call of this tool, or else the root.
    pub(super) fn parent_within(&self, tool: &str) -> SpanId {
        self.open
            .iter()
            .rfind(|span| matches!(&span.kind, Kind::Tool { name, .. } if name == tool))
            .map_or(self.root.id, |span| span.id)
    }

    pub(super) fn handle(&mut self, event: &Event) {
        for name in [
            "task_id",
            "platform",
            "model",
            "provider",
            "api_mode",
            "api_request_id",
        ] {
            self.root.note(name, label(event, name));
        }
        match event.hook.as_str() {
            "pre_llm_call" => self.root.input = self.content(event, "user_message"),
            "pre_api_request" => self.begin_generation(event),
            "post_api_request" | "api_request_error" => self.end_generation(event),
            "pre_tool_call" => {
                let tool = self.tool(event);
                self.keep_open(tool, event);
            }
            "post_tool_call" => self.end_tool(event),
            "pre_approval_request" | "post_approval_response" => self.approval(event),
            "post_llm_call" => self.answer(event),
            _ => {}
        }
        self.verdict(event);
    }

    fn content(&self, event: &Event, name: &str) -> Value {
        content::shape(field(event, name), &self.settings)
    }

    /// An error's words are content too.
    fn error(&self, kind: String, message: String) -> Option<(String, String)> {
        let message = if self.settings.has_content && !message.is_empty() {
            wire::cut(message, 2000)
        } else {
            kind.clone()
        };
        Some((kind, message))
    }

    fn child(&self, kind: Kind, parent: SpanId, key: &[&[u8]], event: &Event) -> Span {
        let id = derive_id(&[&[&self.root.id[..]], key].concat());
        Span::new(Arc::clone(&self.root.trace), id, Some(parent), kind, event)
    }

    fn keep_open(&mut self, mut span: Span, event: &Event) {
        span.evidence.extend(evidence(event));
        self.open.push(span);
        if self.open.len() > MAX_OPEN_SPANS {
            let oldest = self.open.remove(0);
            self.abandon(oldest, event, "too many spans were open");
        }
    }

    fn take_open(&mut self, is_it: impl Fn(&Span) -> bool) -> Option<Span> {
        self.open
            .iter()
            .position(is_it)
            .map(|index| self.open.remove(index))
    }

    fn end(&mut self, mut span: Span, event: &Event) {
        span.seal(event);
        (self.root.start, self.root.end) =
            (self.root.start.min(span.start), self.root.end.max(span.end));
        self.ended.push(span);
    }

    fn abandon(&mut self, mut span: Span, event: &Event, why: &str) {
        span.end = event.time_unix_nano;
        span.note("incomplete", true);
        span.error = Some(("incomplete".to_owned(), why.to_owned()));
        self.end(span, event);
    }

    fn approval(&mut self, event: &Event) {
        let (parent, is_request) = (
            self.tool_or_root(event),
            event.hook == "pre_approval_request",
        );
        if let Some(mut span) = self
            .take_open(|open| matches!(open.kind, Kind::Approval) && open.parent == Some(parent))
        {
            // A second request means that the first approver has passed the question on.
            span.note(
                "choice",
                if is_request {
                    "escalated".to_owned()
                } else {
                    label(event, "choice")
                },
            );
            span.note("decided_by", label(event, "decided_by"));
            (span.end, span.output) = (
                event.time_unix_nano,
                span.metadata.get("choice").cloned().unwrap_or_default(),
            );
            self.end(span, event);
        }
        if is_request {
            let mut span = self.child(
                Kind::Approval,
                parent,
                &[b"approval", event.id.as_bytes()],
                event,
            );
            span.note("surface", label(event, "surface"));
            span.input = content::shape(
                json!({"command": field::<Value>(event, "command"), "description": field::<Value>(event, "description")}),
                &self.settings,
            );
            self.keep_open(span, event);
        }
    }

    /// A span for a decision in which somebody did more than allow.
    fn verdict(&mut self, event: &Event) {
        let Some(decision) = event.decision.as_deref() else {
            return;
        };
        let named = |is_it: fn(&Step) -> bool| -> Vec<_> {
            decision
                .steps
                .iter()
                .filter(|step| is_it(step))
                .map(|step| {
                    format!("{} {}", step.plugin, step.failure)
                        .trim_end()
                        .to_owned()
                })
                .collect()
        };
        let (rewritten_by, failed) = (
            named(|step| step.changed),
            named(|step| !step.failure.is_empty()),
        );
        if decision.verdict() == Verdict::Allow
            && rewritten_by.is_empty()
            && failed.is_empty()
            && decision.context.is_none()
        {
            return;
        }
        let mut span = self.child(
            Kind::Verdict {
                hook: event.hook.clone(),
            },
            self.tool_or_root(event),
            &[b"verdict", event.id.as_bytes()],
            event,
        );
        let slowest = decision
            .steps
            .iter()
            .map(|step| step.duration_micros)
            .max()
            .unwrap_or(0);
        span.end = span
            .start
            .saturating_add(i64::try_from(slowest.saturating_mul(1000)).unwrap_or(0));
        span.note("verdict", decision.verdict().name());
        span.note("cause", decision.cause.as_str());
        span.note("decided_by", decision.decided_by.as_str());
        span.note("rewritten_by", rewritten_by.join(", "));
        span.note("failed", failed.join(", "));
        let said = decision
            .context
            .clone()
            .or_else(|| Some(decision.message.clone()));
        span.output = content::shape(said.into(), &self.settings);
        if decision.is_block() {
            span.error = self.error("blocked".to_owned(), decision.message.clone());
        }
        self.end(span, event);
    }

    fn answer(&mut self, event: &Event) {
        if self.root.input.is_null() {
            self.root.input = self.content(event, "user_message");
        }
        let content: Value = field(event, "assistant_response");
        let output = if self.tool_calls.is_empty() {
            content
        } else {
            json!({"content": content, "tool_calls": std::mem::take(&mut self.tool_calls)})
        };
        self.root.output = content::shape(output, &self.settings);
        if field(event, "failed") {
            self.root.error = self.error(event.close_reason.clone(), field(event, "error"));
        }
        self.root.evidence.extend(evidence(event));
    }

    /// Ends the turn, and returns all its spans that are left. `cut_short` says why, unless this is its `on_session_end`.
    pub(super) fn close(mut self, event: &Event, cut_short: Option<&str>) -> Vec<Span> {
        while let Some(span) = self.open.pop() {
            self.abandon(span, event, "the turn ended first");
        }
        let trouble = match cut_short {
            Some(why) => Some(("incomplete", why)),
            None if field(event, "interrupted") => {
                Some(("interrupted", "the turn was interrupted"))
            }
            None => (field::<Option<bool>>(event, "completed") == Some(false))
                .then_some(("failed", "the turn did not complete")),
        };
        let mut root = self.root;
        root.error = root
            .error
            .take()
            .or(trouble.map(|(kind, why)| (kind.to_owned(), why.to_owned())));
        root.note("close_reason", event.close_reason.as_str());
        root.note(
            "incomplete",
            (cut_short.is_some() || (event.synthetic && event.close_reason != "api_error"))
                .then_some(true),
        );
        root.end = root.end.max(event.time_unix_nano);
        root.seal(event);
        self.ended.push(root);
        self.ended
    }
}
