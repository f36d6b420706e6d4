//! OpenTelemetry's GenAI conventions, and the OpenInference keys that Phoenix cannot derive from
//! them.

use serde_json::{Value, json};

use super::{
    attributes::Attributes,
    reasoning,
    settings::Settings,
    span::{Generation, Kind, Score, Span},
};
use crate::usage::Usage;

/// The conventions' names for a kind of span.
struct Names<'a> {
    /// The span's kind in OpenInference.
    kind: &'static str,
    operation: &'static str,
    /// What the operation acts on. The span's name is the operation and the subject.
    subject: &'a str,
}

fn names(kind: &Kind) -> Names<'_> {
    let (kind, operation, subject) = match kind {
        Kind::Turn => ("AGENT", "invoke_agent", "hermes"),
        Kind::Subagent => ("AGENT", "invoke_agent", "subagent"),
        Kind::Tool { name, .. } => ("TOOL", "execute_tool", name.as_str()),
        Kind::Generation(generation) => ("LLM", "chat", generation.model.as_str()),
        Kind::Approval => ("CHAIN", "approval", ""),
        Kind::Verdict { hook } => ("GUARDRAIL", "hookwire", hook.as_str()),
        Kind::Score(score) => ("EVALUATOR", "score", score.name.as_str()),
    };
    Names {
        kind,
        operation,
        subject,
    }
}

/// Adds the span's attributes, and returns its name.
pub(super) fn describe(span: &Span, settings: &Settings, attributes: &mut Attributes) -> String {
    attributes.set("gen_ai.conversation.id", span.trace.session.as_str());
    attributes.set("service.version", settings.release.as_deref());
    if !settings.tags.is_empty() {
        attributes.set("tag.tags", settings.tags.clone());
    }
    if !settings.metadata.is_empty() {
        attributes.set("metadata", settings.metadata.clone());
    }
    for (name, value) in &span.metadata {
        // A subagent's own platform must not hide that of its trace.
        let name = if name == "platform" {
            "agent_platform"
        } else {
            name
        };
        attributes.set(format!("hookwire.{name}"), value.clone());
    }

    let names = names(&span.kind);
    match &span.kind {
        Kind::Turn | Kind::Subagent => {
            attributes.set("gen_ai.agent.name", names.subject);
            attributes.set(
                "gen_ai.provider.name",
                span.metadata.get("provider").cloned(),
            );
        }
        Kind::Tool { name, call_id } => {
            attributes.set("gen_ai.tool.name", name.as_str());
            attributes.set("gen_ai.tool.call.id", call_id.as_str());
            attributes.set_text("gen_ai.tool.call.arguments", &span.input);
            attributes.set_text("gen_ai.tool.call.result", &span.output);
        }
        Kind::Generation(generation) => describe_generation(span, generation, attributes),
        Kind::Score(score) => describe_score(score, attributes),
        Kind::Approval | Kind::Verdict { .. } => {}
    }

    attributes.set("openinference.span.kind", names.kind);
    // The conventions define no operation for these.
    if !matches!(
        span.kind,
        Kind::Approval | Kind::Verdict { .. } | Kind::Score(_)
    ) {
        attributes.set("gen_ai.operation.name", names.operation);
    }
    // A generation's content is already there, as its messages.
    if !matches!(span.kind, Kind::Generation(_)) {
        describe_content("input", &span.input, attributes);
        describe_content("output", &span.output, attributes);
    }

    let name = format!("{} {}", names.operation, names.subject);
    name.trim_end().to_owned()
}

fn describe_content(side: &str, content: &Value, attributes: &mut Attributes) {
    attributes.set_text(&format!("{side}.value"), content);
    if content.is_object() || content.is_array() {
        attributes.set(format!("{side}.mime_type"), "application/json");
    }
}

fn describe_score(score: &Score, attributes: &mut Attributes) {
    attributes.set("gen_ai.evaluation.name", score.name.as_str());
    attributes.set("gen_ai.evaluation.score.value", score.number());
    attributes.set("gen_ai.evaluation.score.label", score.value.as_str());
    attributes.set("gen_ai.evaluation.explanation", score.comment.as_deref());
}

fn describe_generation(span: &Span, generation: &Generation, attributes: &mut Attributes) {
    attributes.set("gen_ai.provider.name", generation.provider.as_str());
    attributes.set("gen_ai.request.model", generation.model.as_str());
    attributes.set("gen_ai.request.max_tokens", generation.max_tokens);
    attributes.set(
        "gen_ai.response.model",
        generation.response_model.as_deref(),
    );
    let finish_reason = generation.finish_reason.as_deref();
    if let Some(reason) = finish_reason {
        attributes.set("gen_ai.response.finish_reasons", vec![reason]);
    }

    if let Some(messages) = span.input.as_array() {
        let messages: Value = messages.iter().map(convert_message).collect();
        attributes.set_text("gen_ai.input.messages", &messages);
    }
    if span.output.is_object() {
        let mut answer = convert_message(&span.output);
        answer["finish_reason"] = finish_reason.unwrap_or("stop").into();
        attributes.set_text("gen_ai.output.messages", &json!([answer]));
    }

    if let Some(usage) = generation.usage {
        describe_usage(usage, attributes);
    }
    if let Some(cost) = generation.cost {
        attributes.set("llm.cost.total", cost.total());
    }
}

fn describe_usage(usage: Usage, attributes: &mut Attributes) {
    // In these conventions, the input includes cached tokens.
    attributes.set("gen_ai.usage.input_tokens", usage.all_input());
    for (key, tokens) in [
        ("gen_ai.usage.output_tokens", usage.output_tokens),
        (
            "gen_ai.usage.cache_read.input_tokens",
            usage.cache_read_tokens,
        ),
        // Cache writes have their older name, which is the one that backends map.
        (
            "gen_ai.usage.cache_creation.input_tokens",
            usage.cache_write_tokens,
        ),
        (
            "gen_ai.usage.reasoning.output_tokens",
            usage.reasoning_tokens,
        ),
        (
            "llm.token_count.completion_details.reasoning",
            usage.reasoning_tokens,
        ),
    ] {
        attributes.set(key, tokens);
    }
}

/// Converts a message in OpenAI's form to a role and parts. A message in any other form is kept, as
/// text.
fn convert_message(message: &Value) -> Value {
    let mut parts = content_parts(message);
    if let Some(reasoning) = reasoning::of(message) {
        parts.push(json!({"type": "reasoning", "content": reasoning}));
    }
    if let Some(calls) = message["tool_calls"].as_array() {
        for call in calls {
            let function = call.get("function").unwrap_or(call);
            parts.push(json!({
                "type": "tool_call",
                "id": call["id"],
                "name": function["name"],
                "arguments": function["arguments"],
            }));
        }
    }
    let role = message["role"].as_str().unwrap_or("assistant");
    json!({"role": role, "parts": parts})
}

fn content_parts(message: &Value) -> Vec<Value> {
    let role = message["role"].as_str();
    let content = &message["content"];
    if role == Some("tool") {
        let id = &message["tool_call_id"];
        return vec![json!({"type": "tool_call_response", "id": id, "response": content})];
    }
    match content {
        Value::Null if role.is_none() => vec![text_part(message)],
        Value::Null => Vec::new(),
        Value::String(text) if text.is_empty() => Vec::new(),
        Value::Array(parts) => parts
            .iter()
            .map(|part| text_part(part.get("text").unwrap_or(part)))
            .collect(),
        other => vec![text_part(other)],
    }
}

fn text_part(content: &Value) -> Value {
    let text = match content {
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    json!({"type": "text", "content": text})
}
