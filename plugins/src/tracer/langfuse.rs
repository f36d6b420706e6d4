//! Langfuse's attributes. The names of spans are those of Hermes's own plugin, so that saved
//! filters go on working.

use chrono::{DateTime, SecondsFormat};
use hookwire_sdk::proto::wire;
use serde_json::{Value, json};

use super::{
    attributes::Attributes,
    settings::Settings,
    span::{Generation, Kind, Score, Span},
    traceparent::hex,
};
use crate::{prices, usage::Usage};

/// Langfuse refuses a longer value in a score of the type `TEXT`.
const MAX_TEXT_BYTES: usize = 500;
const MAX_ENVIRONMENT_BYTES: usize = 40;

/// Adds the span's attributes, and returns its name.
pub(super) fn describe(span: &Span, settings: &Settings, attributes: &mut Attributes) -> String {
    // Langfuse filters on each span's own copy of these.
    attributes.set("langfuse.trace.name", "Hermes turn");
    let mut tags = vec!["hermes", "langfuse"];
    tags.extend(settings.tags.iter().map(String::as_str));
    attributes.set("langfuse.trace.tags", tags);
    for (name, value) in &settings.metadata {
        attributes.set_text(&format!("langfuse.trace.metadata.{name}"), value);
    }
    attributes.set("langfuse.trace.metadata.profile", settings.profile.as_str());
    attributes.set(
        "langfuse.trace.metadata.platform",
        span.trace.platform.as_str(),
    );
    attributes.set("langfuse.environment", settings.environment.as_str());
    attributes.set("langfuse.release", settings.release.as_deref());

    let (kind, name) = match &span.kind {
        Kind::Turn => ("chain", "Hermes turn".to_owned()),
        Kind::Subagent => ("agent", "Subagent".to_owned()),
        Kind::Tool { name, .. } => ("tool", format!("Tool: {name}")),
        Kind::Approval => ("span", "Approval".to_owned()),
        Kind::Verdict { hook } => ("guardrail", format!("hookwire: {hook}")),
        Kind::Score(score) => ("evaluator", score.name.clone()),
        Kind::Generation(generation) => {
            describe_generation(generation, attributes);
            ("generation", format!("LLM call {}", generation.number))
        }
    };
    attributes.set("langfuse.observation.type", kind);
    // Langfuse may never get the remote parent, and would then show a trace without a root.
    if matches!(span.kind, Kind::Turn) && span.parent.is_some() {
        attributes.set("langfuse.internal.as_root", true);
        attributes.set("langfuse.internal.is_app_root", true);
    }
    attributes.set_text("langfuse.observation.input", &span.input);
    attributes.set_text("langfuse.observation.output", &span.output);
    if let Some(error) = &span.error {
        attributes.set("langfuse.observation.level", "ERROR");
        attributes.set(
            "langfuse.observation.status_message",
            error.message.as_str(),
        );
    }
    for (name, value) in &span.metadata {
        attributes.set(
            format!("langfuse.observation.metadata.{name}"),
            value.clone(),
        );
    }
    name
}

fn describe_generation(generation: &Generation, attributes: &mut Attributes) {
    attributes.set(
        "langfuse.observation.model.name",
        generation.answering_model(),
    );
    if let Some(max_tokens) = generation.max_tokens {
        attributes.set(
            "langfuse.observation.model.parameters",
            json!({"max_tokens": max_tokens}),
        );
    }

    let Some(usage) = generation.usage else {
        return;
    };
    attributes.set(
        "langfuse.observation.usage_details",
        usage_details(usage, generation),
    );
    if usage.reasoning_tokens > 0 {
        attributes.set(
            "langfuse.observation.metadata.reasoning_tokens",
            usage.reasoning_tokens,
        );
    }

    // Any cost, even zero, turns Langfuse's own pricing off, so none is sent for an unpriced model.
    // The total is sent because Langfuse derives none when there are cache buckets.
    if let Some(cost) = generation.cost {
        let details = json!({
            "input": cost.input,
            "input_cached_tokens": cost.cache_read,
            "input_cache_creation": cost.cache_write,
            "output": cost.output,
            "total": cost.total(),
        });
        attributes.set("langfuse.observation.cost_details", details);
    }
}

/// Sorts the tokens into Langfuse's buckets, which must not overlap.
fn usage_details(usage: Usage, generation: &Generation) -> Value {
    // Many of Langfuse's own prices lack the bucket for reasoning, and all of Claude's do. So those
    // tokens stay in the output for any model that Langfuse may have to price itself.
    let model = generation.answering_model();
    let is_left_to_langfuse = generation.cost.is_none() && prices::is_proprietary(model);
    let reasoning = if is_left_to_langfuse || model.to_lowercase().contains("claude") {
        0
    } else {
        usage.reasoning_tokens.min(usage.output_tokens)
    };
    let mut details = json!({
        "input": usage.input_tokens,
        "output": usage.output_tokens - reasoning,
        "total": usage.all_input() + u64::from(usage.output_tokens),
    });
    for (bucket, tokens) in [
        ("input_cached_tokens", usage.cache_read_tokens),
        ("input_cache_creation", usage.cache_write_tokens),
        ("output_reasoning_tokens", reasoning),
    ] {
        if tokens > 0 {
            details[bucket] = tokens.into();
        }
    }
    details
}

/// The body for Langfuse's route for scores. A repeat has the same id and time, and so replaces it.
pub(super) fn score(span: &Span, score: &Score, settings: &Settings) -> Value {
    let (data_type, value) = match &score.value {
        Value::Number(_) => ("NUMERIC", json!(score.number())),
        Value::Bool(_) => ("BOOLEAN", json!(score.number())),
        Value::String(label) => ("CATEGORICAL", json!(label)),
        _ => {
            let text = score.comment.clone().unwrap_or_default();
            ("TEXT", json!(wire::cut(text, MAX_TEXT_BYTES)))
        }
    };
    let time = DateTime::from_timestamp_nanos(span.start);
    let mut body = json!({
        "id": hex(&[span.trace.id.as_slice(), &span.id].concat()),
        "timestamp": time.to_rfc3339_opts(SecondsFormat::Millis, true),
        "name": score.name,
        "dataType": data_type,
        "value": value,
        "comment": score.comment,
        "metadata": span.metadata,
        "environment": valid_environment(&settings.environment),
    });
    let Some(turn) = span.parent else {
        body["sessionId"] = span.trace.session.as_str().into();
        return body;
    };
    body["traceId"] = hex(&span.trace.id).into();
    if score.shares_trace {
        body["observationId"] = hex(&turn).into();
    }
    body
}

/// Does to a score's environment what Langfuse does to a span's, so that the two stay together.
fn valid_environment(environment: &str) -> String {
    let name = environment.to_lowercase();
    let name = name
        .strip_prefix("langfuse")
        .map_or(name.as_str(), |it| it.trim_start_matches(['-', '_']));
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_');
    if name.is_empty() || !name.bytes().all(is_allowed) {
        return "default".to_owned();
    }
    wire::cut(name.to_owned(), MAX_ENVIRONMENT_BYTES)
}
