//! Langfuse's attributes. The names of spans are those of Hermes's own plugin, so that saved filters go on working.

use serde_json::json;

use super::{
    settings::Settings,
    span::{Attributes, Generation, Kind, Span},
};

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
    if let Some((_, message)) = &span.error {
        attributes.set("langfuse.observation.level", "ERROR");
        attributes.set("langfuse.observation.status_message", message.as_str());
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
    attributes.set(
        "langfuse.observation.model.parameters",
        generation
            .max_tokens
            .map(|most| json!({"max_tokens": most})),
    );
    let Some(usage) = generation.usage else {
        return;
    };

    // The buckets must not overlap. Langfuse has no price for Claude's reasoning tokens, so there they stay in the output.
    let apart = if model.to_lowercase().contains("claude") {
        0
    } else {
        usage.reasoning_tokens.min(usage.output_tokens)
    };
    let mut details = json!({"input": usage.input_tokens, "output": usage.output_tokens - apart, "total": usage.all_input() + u64::from(usage.output_tokens)});
    for (bucket, tokens) in [
        ("input_cached_tokens", usage.cache_read_tokens),
        ("input_cache_creation", usage.cache_write_tokens),
        ("output_reasoning_tokens", apart),
    ] {
        if tokens > 0 {
            details[bucket] = tokens.into();
        }
    }
    attributes.set("langfuse.observation.usage_details", details);
    attributes.set(
        "langfuse.observation.metadata.reasoning_tokens",
        Some(usage.reasoning_tokens).filter(|&tokens| tokens > 0),
    );
    // Any cost, even zero, turns Langfuse's own pricing off; and with cache buckets it derives no total.
    if let Some(cost @ [input, read, written, output]) = generation.cost(settings) {
        let details = json!({"input": input, "input_cached_tokens": read, "input_cache_creation": written, "output": output, "total": cost.iter().sum::<f64>()});
        attributes.set("langfuse.observation.cost_details", details);
    }
}
