//! OpenTelemetry's GenAI conventions, and the OpenInference keys that Phoenix cannot derive from them.

use serde_json::{Value, json};

use super::{
    settings::Settings,
    span::{Attributes, Generation, Kind, Span},
};

/// Adds the span's attributes, and returns its name.
pub(super) fn describe(span: &Span, settings: &Settings, attributes: &mut Attributes) -> String {
    attributes.set("gen_ai.conversation.id", span.trace.session.as_str());
    attributes.set("service.version", settings.release.as_deref());
    for (name, value) in &span.metadata {
        // A subagent's own platform must not hide that of its trace.
        let name = if name == "platform" {
            "agent_platform"
        } else {
            name
        };
        attributes.set(format!("hookwire.{name}"), value.clone());
    }
    let (kind, operation, subject) = match &span.kind {
        Kind::Turn | Kind::Subagent => {
            let agent = if matches!(span.kind, Kind::Turn) {
                "hermes"
            } else {
                "subagent"
            };
            attributes.set("gen_ai.agent.name", agent);
            attributes.set(
                "gen_ai.provider.name",
                span.metadata.get("provider").cloned(),
            );
            ("AGENT", "invoke_agent", agent)
        }
        Kind::Tool { name, call_id } => {
            attributes.set("gen_ai.tool.name", name.as_str());
            attributes.set("gen_ai.tool.call.id", call_id.as_str());
            attributes.set_text("gen_ai.tool.call.arguments", &span.input);
            attributes.set_text("gen_ai.tool.call.result", &span.output);
            ("TOOL", "execute_tool", name.as_str())
        }
        Kind::Generation(generation) => {
            describe_generation(span, generation, settings, attributes);
            ("LLM", "chat", generation.model.as_str())
        }
        Kind::Approval => ("CHAIN", "approval", ""),
        Kind::Verdict { hook } => ("GUARDRAIL", "hookwire", hook.as_str()),
    };
    attributes.set("openinference.span.kind", kind);
    if !matches!(span.kind, Kind::Approval | Kind::Verdict { .. }) {
        attributes.set("gen_ai.operation.name", operation);
    }
    if !matches!(span.kind, Kind::Generation(_)) {
        for (side, content) in [("input", &span.input), ("output", &span.output)] {
            attributes.set_text(&format!("{side}.value"), content);
            attributes.set(
                format!("{side}.mime_type"),
                (content.is_object() || content.is_array()).then_some("application/json"),
            );
        }
    }
    format!("{operation} {subject}").trim_end().to_owned()
}

fn describe_generation(
    span: &Span,
    generation: &Generation,
    settings: &Settings,
    attributes: &mut Attributes,
) {
    attributes.set("gen_ai.provider.name", generation.provider.as_str());
    attributes.set("gen_ai.request.model", generation.model.as_str());
    attributes.set("gen_ai.request.max_tokens", generation.max_tokens);
    attributes.set(
        "gen_ai.response.model",
        generation.response_model.as_deref(),
    );
    attributes.set(
        "gen_ai.response.finish_reasons",
        generation
            .finish_reason
            .as_deref()
            .map(|reason| vec![reason]),
    );
    if let Some(messages) = span.input.as_array() {
        attributes.set_text(
            "gen_ai.input.messages",
            &messages.iter().map(message).collect(),
        );
    }
    if span.output.is_object() {
        let mut answer = message(&span.output);
        answer["finish_reason"] = generation.finish_reason.as_deref().unwrap_or("stop").into();
        attributes.set_text("gen_ai.output.messages", &json!([answer]));
    }
    let Some(usage) = generation.usage else {
        return;
    };
    // Here input includes cached tokens. Cache writes have their older name, which is the one that backends map.
    attributes.set("gen_ai.usage.input_tokens", usage.all_input());
    attributes.set("gen_ai.usage.output_tokens", usage.output_tokens);
    attributes.set(
        "gen_ai.usage.cache_read.input_tokens",
        usage.cache_read_tokens,
    );
    attributes.set(
        "gen_ai.usage.cache_creation.input_tokens",
        usage.cache_write_tokens,
    );
    attributes.set(
        "gen_ai.usage.reasoning.output_tokens",
        usage.reasoning_tokens,
    );
    attributes.set(
        "llm.token_count.completion_details.reasoning",
        usage.reasoning_tokens,
    );
    attributes.set(
        "llm.cost.total",
        generation
            .cost(settings)
            .map(|cost| cost.iter().sum::<f64>()),
    );
}

/// A message in OpenAI's form, as a role and parts. What is in another form is kept, as text.
fn message(message: &Value) -> Value {
    let text = |content: &Value| json!({"type": "text", "content": content.as_str().map_or_else(|| content.to_string(), str::to_owned)});
    let mut parts = match (&message["content"], message["role"].as_str()) {
        (content, Some("tool")) => {
            vec![
                json!({"type": "tool_call_response", "id": message["tool_call_id"], "response": content}),
            ]
        }
        (Value::Null, None) => vec![text(message)],
        (Value::Array(parts), _) => parts
            .iter()
            .map(|part| text(part.get("text").unwrap_or(part)))
            .collect(),
        (content, _) => {
            Vec::from_iter((!content.is_null() && content != "").then(|| text(content)))
        }
    };
    parts.extend(
        message["reasoning"]
            .as_str()
            .map(|reasoning| json!({"type": "reasoning", "content": reasoning})),
    );
    for call in message["tool_calls"].as_array().into_iter().flatten() {
        let function = call.get("function").unwrap_or(call);
        parts.push(json!({"type": "tool_call", "id": call["id"], "name": function["name"], "arguments": function["arguments"]}));
    }
    json!({"role": message["role"].as_str().unwrap_or("assistant"), "parts": parts})
}
