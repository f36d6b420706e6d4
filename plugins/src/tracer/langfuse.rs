//! Langfuse's attributes. The names of spans are those of Hermes's own plugin, so that saved
//! filters go on working.

use serde_json::{Value, json};

use super::{
    attributes::Attributes,
    settings::Settings,
    span::{Generation, Kind, Span},
};
use crate::usage::Usage;

/// Adds the span's attributes, and returns its name.
pub(super) fn describe(span: &Span, settings: &Settings, attributes: &mut Attributes) -> String {
    // Langfuse filters on each span's own copy of these.
    attributes.set("langfuse.trace.name", "Hermes turn");
    attributes.set("langfuse.trace.tags", vec!["hermes", "langfuse"]);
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
        Kind::Generation(generation) => {
            describe_generation(generation, settings, attributes);
            ("generation", format!("LLM call {}", generation.number))
        }
    };
    attributes.set("langfuse.observation.type", kind);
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

fn describe_generation(generation: &Generation, settings: &Settings, attributes: &mut Attributes) {
    let model = generation
        .response_model
        .as_ref()
        .unwrap_or(&generation.model);
    attributes.set("langfuse.observation.model.name", model.as_str());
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
        usage_details(usage, model),
    );
    if usage.reasoning_tokens > 0 {
        attributes.set(
            "langfuse.observation.metadata.reasoning_tokens",
            usage.reasoning_tokens,
        );
    }

    // Any cost, even zero, turns Langfuse's own pricing off, so none is sent for an unpriced model.
    // The total is sent because Langfuse derives none when there are cache buckets.
    if let Some(cost) = generation.cost(settings) {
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
fn usage_details(usage: Usage, model: &str) -> Value {
    // Langfuse has no price for Claude's reasoning tokens, so those stay in the output.
    let reasoning = if model.to_lowercase().contains("claude") {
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
