//! Claude Code's events, answers and transcripts.

use std::path::{Path, PathBuf};

use hookwire_proto::host_tools::{self, Arguments, HostTool};
use serde_json::{Value, json};

use crate::{
    agents::{
        dialect::{
            Dialect, ModelOutput, ToolResult, Usage, as_text, count, specific, text_of_blocks,
        },
        event::{Call, HostEvent, Kind},
        settings::items,
    },
    names::Names,
};

const FAILURE_EVENT: &str = "PostToolUseFailure";

pub(in crate::agents) struct ClaudeCode;

impl Dialect for ClaudeCode {
    fn names(&self) -> &'static Names {
        &Names {
            product: "Claude Code",
            subcommand: "claude-code",
            home_variable: "CLAUDE_CONFIG_DIR",
            home_key: None,
            settings_file: "settings.json",
        }
    }

    fn events(&self) -> &'static [(&'static str, Kind)] {
        &[
            ("SessionStart", Kind::SessionStart),
            ("UserPromptSubmit", Kind::Prompt),
            ("PreToolUse", Kind::ToolCall),
            ("PermissionRequest", Kind::Approval),
            ("PostToolUse", Kind::ToolResult),
            (FAILURE_EVENT, Kind::ToolResult),
            ("PostToolBatch", Kind::ToolsDone),
            ("SubagentStart", Kind::SubagentStart),
            ("SubagentStop", Kind::SubagentStop),
            ("Stop", Kind::Stop),
            ("StopFailure", Kind::Failure),
            ("SessionEnd", Kind::SessionEnd),
        ]
    }

    fn tools(&self) -> &'static [HostTool] {
        host_tools::CLAUDE_CODE
    }

    fn provider(&self) -> &'static str {
        "anthropic"
    }

    fn turn_id<'a>(&self, event: &'a HostEvent) -> &'a str {
        event.text("prompt_id")
    }

    fn is_notification(&self, prompt: &str) -> bool {
        prompt.trim_start().starts_with("<task-notification>")
    }

    fn tool_result(&self, event: &HostEvent, call: &Call) -> ToolResult {
        if event.name() == FAILURE_EVENT {
            let error = event.text("error");
            let (first_line, output) = error.split_once('\n').unwrap_or((error, ""));
            let exit_code = first_line.strip_prefix("Exit code ");
            let exit_code = exit_code.and_then(|code| code.parse().ok());
            return ToolResult {
                text: exit_code.map_or(error, |_| output).to_owned(),
                exit_code,
                is_error: exit_code.is_none(),
            };
        }

        let response = &event.payload["tool_response"];
        let mut text = as_text(text_in(response, call).map_or(response, |(_, text)| text));
        if let Some(stderr) = response["stderr"].as_str().filter(|it| !it.is_empty()) {
            text = format!("{text}\n{stderr}");
        }
        ToolResult {
            text,
            exit_code: Some(0),
            is_error: false,
        }
    }

    fn model_output(&self, line: &Value) -> Option<ModelOutput> {
        let message = &line["message"];
        // Claude Code writes its own error messages as if a model of this name had sent them.
        if line["type"] != "assistant" || message["model"] == "<synthetic>" {
            return None;
        }
        let usage = &message["usage"];
        let calls = items(&message["content"])
            .iter()
            .filter(|block| block["type"] == "tool_use");
        Some(ModelOutput {
            id: as_text(&message["id"]),
            model: as_text(&message["model"]),
            text: text_of_blocks(&message["content"]),
            call_ids: calls.map(|call| as_text(&call["id"])).collect(),
            usage: usage["output_tokens"].is_u64().then(|| Usage {
                input: count(&usage["input_tokens"]),
                output: count(&usage["output_tokens"]),
                cache_read: count(&usage["cache_read_input_tokens"]),
                cache_write: count(&usage["cache_creation_input_tokens"]),
                reasoning: count(&usage["output_tokens_details"]["thinking_tokens"]),
            }),
            is_complete: message["stop_reason"].is_string(),
            ..ModelOutput::at_time_of(line)
        })
    }

    fn transcript(&self, event: &HostEvent) -> PathBuf {
        let of_session = Path::new(event.text("transcript_path"));
        match event.text("agent_id") {
            "" => of_session.to_owned(),
            // Only a subagent's last event names its transcript.
            agent => {
                let name = format!("subagents/agent-{agent}.jsonl");
                of_session.with_extension("").join(name)
            }
        }
    }

    fn rewrite(&self, event: &HostEvent, _call: &Call, input: Arguments) -> Option<Value> {
        // With `permissionDecision: allow`, Claude Code would skip the user's permission rules.
        Some(specific(event, json!({"updatedInput": input})))
    }

    /// With nobody to ask, Claude Code refuses the call, in each of its permission modes.
    fn ask(&self, event: &HostEvent, message: &str, input: Option<Arguments>) -> Option<Value> {
        let mut members = json!({"permissionDecision": "ask", "permissionDecisionReason": message});
        if let Some(input) = input {
            members["updatedInput"] = input.into();
        }
        Some(specific(event, members))
    }

    /// Claude Code ignores a replacement that lacks the form of the tool's own response.
    fn replace_result(&self, event: &HostEvent, call: &Call, text: &str) -> Option<Value> {
        if event.name() == FAILURE_EVENT {
            return None;
        }
        let mut response = event.payload["tool_response"].clone();
        if let Some((pointer, _)) = text_in(&response, call) {
            *response.pointer_mut(pointer)? = text.into();
            if let Some(stderr) = response.get_mut("stderr") {
                *stderr = "".into();
            }
        } else {
            let parsed = serde_json::from_str(text).ok();
            let is_any_form_taken = response.is_string() || call.tool.starts_with("mcp__");
            response = parsed
                .filter(|parsed| has_same_form(parsed, &response))
                .or(is_any_form_taken.then(|| text.into()))?;
        }
        Some(specific(event, json!({"updatedToolOutput": response})))
    }
}

/// Returns the one text that a tool's response mostly is, with the pointer to it.
fn text_in<'a>(response: &'a Value, call: &Call) -> Option<(&'static str, &'a Value)> {
    let pointer = call.known?.text_pointer?;
    Some((
        pointer,
        response.pointer(pointer).filter(|it| it.is_string())?,
    ))
}

/// Whether two values differ only in their texts. Those of `type` and `status` are fixed words.
fn has_same_form(one: &Value, other: &Value) -> bool {
    match (one, other) {
        (Value::String(_), Value::String(_)) => true,
        (Value::Array(one), Value::Array(other)) => {
            one.len() == other.len() && one.iter().zip(other).all(|(a, b)| has_same_form(a, b))
        }
        (Value::Object(one), Value::Object(other)) => {
            one.keys().eq(other.keys())
                && one.iter().all(|(key, value)| match key.as_str() {
                    "type" | "status" => *value == other[key],
                    _ => has_same_form(value, &other[key]),
                })
        }
        _ => one == other,
    }
}
