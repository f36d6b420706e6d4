//! Writes the lines of an event file. Members that say nothing are left out, to keep lines short.

use std::{borrow::Cow, collections::BTreeMap};

use hookwire_proto::{json, v1};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Map, Value, json, value::RawValue};

use super::FORMAT;

/// An event's line. The hook and the profile come first, and the payload last.
#[derive(Serialize)]
struct Line<'a> {
    hook: &'a str,
    profile: &'a str,
    #[serde(flatten)]
    envelope: Map<String, Value>,
    /// This stands apart from its decision, so that it keeps its exact text.
    #[serde(skip_serializing_if = "Option::is_none")]
    original: Option<Cow<'a, RawValue>>,
    payload: BTreeMap<&'a str, Cow<'a, RawValue>>,
}

/// Writes an event as one line, with its line feed.
pub fn event_line(event: &v1::Event) -> String {
    let mut payload = BTreeMap::new();
    for (name, text) in &event.payload {
        payload.insert(name.as_str(), json::embeddable(text));
    }
    let original = event.decision.as_ref().and_then(|it| it.original.as_ref());
    let line = Line {
        hook: &event.hook,
        profile: &event.profile,
        envelope: envelope(event),
        original: original.map(|text| json::embeddable(text)),
        payload,
    };
    serde_json::to_string(&line).expect("all keys are strings") + "\n"
}

/// Writes a gap as one line, with its line feed.
pub fn gap_line(gap: &v1::Gap) -> String {
    let gap =
        json!({"id": gap.id, "profile": gap.profile, "reason": gap.reason, "count": gap.count});
    format!("{{\"gap\":{gap},\"format\":{FORMAT}}}\n")
}

fn envelope(event: &v1::Event) -> Map<String, Value> {
    let source = event.source.as_ref().map(source_json);
    let decision = event.decision.as_deref().map(decision_json);
    without_blanks([
        ("format", FORMAT.into()),
        ("id", event.id.as_str().into()),
        ("time", time_text(event.time_unix_nano).into()),
        ("session_id", event.session_id.as_str().into()),
        ("turn_id", event.turn_id.as_str().into()),
        ("call_id", event.call_id.as_str().into()),
        ("parent_session_id", event.parent_session_id.as_str().into()),
        ("tool", event.tool.as_str().into()),
        ("source", source.into()),
        ("synthetic", event.synthetic.into()),
        ("close_reason", event.close_reason.as_str().into()),
        ("late", event.late.into()),
        ("omitted_fields", event.omitted_fields.as_slice().into()),
        ("decision", decision.into()),
    ])
}

/// Formats a time as RFC 3339, with nanoseconds. Zero means that the time is unknown.
fn time_text(unix_nanos: i64) -> Option<String> {
    if unix_nanos == 0 {
        return None;
    }
    let time = Timestamp::from_nanosecond(unix_nanos.into()).ok()?;
    Some(format!("{time:.9}"))
}

fn source_json(source: &v1::Source) -> Value {
    json!({"id": source.id, "cwd": source.cwd, "labels": source.labels})
}

fn decision_json(decision: &v1::Decision) -> Value {
    Value::from(without_blanks([
        ("verdict", decision.verdict().name().into()),
        ("message", decision.message.as_str().into()),
        ("cause", decision.cause.as_str().into()),
        ("context", decision.context.as_deref().into()),
        ("decided_by", decision.decided_by.as_str().into()),
        ("rule", decision.rule.as_str().into()),
        ("shadow", decision.shadow.into()),
        ("steps", decision.steps.iter().map(step_json).collect()),
    ]))
}

fn step_json(step: &v1::Step) -> Value {
    let shadow_json = |it: &v1::ShadowRule| json!({"rule": it.rule, "verdict": it.outcome()});
    Value::from(without_blanks([
        ("plugin", step.plugin.as_str().into()),
        ("verdict", step.verdict().name().into()),
        ("rule", step.rule.as_str().into()),
        (
            "shadow_rules",
            step.shadow_rules.iter().map(shadow_json).collect(),
        ),
        ("changed", step.changed.into()),
        ("failure", step.failure.as_str().into()),
        ("bypassed", step.bypassed.into()),
        ("duration_micros", step.duration_micros.into()),
    ]))
}

/// Makes an object of `members`, leaving out those that are null, false or empty.
fn without_blanks<const N: usize>(members: [(&str, Value); N]) -> Map<String, Value> {
    let mut object = Map::new();
    for (name, value) in members {
        let is_blank = value.is_null() || value == false || value == "" || value == json!([]);
        if !is_blank {
            object.insert(name.to_owned(), value);
        }
    }
    object
}
