//! Spans for approvals, and for the decisions of hookwire's own plugins. Each goes under the tool
//! call that it is about, if there is one.

use hookwire_sdk::{
    Event,
    proto::v1::{Decision, Step, Verdict},
};
use serde_json::{Value, json};

use super::Turn;
use crate::tracer::{
    content,
    fields::{field, label},
    span::Kind,
};

impl Turn {
    pub(super) fn begin_approval(&mut self, event: &Event) {
        // A second request means that the first approver has passed the question on.
        self.end_approval(event, "escalated");

        let parent = self.tool_or_root(event);
        let mut span = self.child(
            Kind::Approval,
            parent,
            &[b"approval", event.id.as_bytes()],
            event,
        );
        span.note("surface", label(event, "surface"));
        let question = json!({
            "command": field::<Value>(event, "command"),
            "description": field::<Value>(event, "description"),
        });
        span.input = content::shape(question, &self.settings);
        self.keep_open(span, event);
    }

    /// Ends the open approval that `event` is about, if there is one.
    pub(super) fn end_approval(&mut self, event: &Event, choice: &str) {
        let parent = Some(self.tool_or_root(event));
        let Some(mut span) =
            self.take_open(|open| matches!(open.kind, Kind::Approval) && open.parent == parent)
        else {
            return;
        };
        span.note("choice", choice);
        span.note("decided_by", label(event, "decided_by"));
        if !choice.is_empty() {
            span.output = choice.into();
        }
        span.end = event.time_unix_nano;
        self.end(span, event);
    }

    /// Adds a span for a decision, unless every plugin simply allowed the event.
    pub(super) fn record_decision(&mut self, event: &Event, decision: &Decision) {
        let mut rewritten_by = Vec::new();
        let mut failed = Vec::new();
        let mut slowest_micros = 0_u64;
        for step in &decision.steps {
            if step.changed {
                rewritten_by.push(describe_step(step));
            }
            if !step.failure.is_empty() {
                failed.push(describe_step(step));
            }
            slowest_micros = step.duration_micros.max(slowest_micros);
        }
        let shadow_rules = decision.describe_shadow_rules();
        let is_plain_allow = decision.verdict() == Verdict::Allow
            && shadow_rules.is_empty()
            && rewritten_by.is_empty()
            && failed.is_empty()
            && decision.context.is_none();
        if is_plain_allow {
            return;
        }

        let kind = Kind::Verdict {
            hook: event.hook.clone(),
        };
        let parent = self.tool_or_root(event);
        let mut span = self.child(kind, parent, &[b"verdict", event.id.as_bytes()], event);
        let duration_nanos = i64::try_from(slowest_micros.saturating_mul(1000)).unwrap_or(0);
        span.end = span.start.saturating_add(duration_nanos);

        span.note("verdict", decision.verdict().name());
        span.note("cause", decision.cause.as_str());
        span.note("decided_by", decision.decided_by.as_str());
        span.note("rule", decision.rule.as_str());
        span.note("shadow_rules", shadow_rules.join(", "));
        span.note("rewritten_by", rewritten_by.join(", "));
        span.note("failed", failed.join(", "));

        let output = decision.context.as_deref().unwrap_or(&decision.message);
        span.output = content::shape(output.into(), &self.settings);
        if decision.is_block() {
            span.error = Some(self.error("blocked".to_owned(), decision.message.clone()));
        }
        self.end(span, event);
    }
}

/// The step's plugin, and the reason code of its failure if it failed.
fn describe_step(step: &Step) -> String {
    let description = format!("{} {}", step.plugin, step.failure);
    description.trim_end().to_owned()
}
