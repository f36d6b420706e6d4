//! Codex's events, answers and transcripts.

use hookwire_proto::host_tools::{self, Arguments, HostTool};
use serde_json::{Value, json};

use crate::{
    agents::{
        dialect::{
            Dialect, ModelOutput, ToolResult, Usage, as_text, count, specific, text_of_blocks,
        },
        event::{Call, HostEvent, Kind},
    },
    names::Names,
};

pub(in crate::agents) struct Codex;

impl Dialect for Codex {
    fn names(&self) -> &'static Names {
        &Names {
            product: "Codex",
            subcommand: "codex",
            home_variable: "CODEX_HOME",
            home_key: None,
            settings_file: "hooks.json",
        }
    }

    fn events(&self) -> &'static [(&'static str, Kind)] {
        &[
            ("SessionStart", Kind::SessionStart),
            ("UserPromptSubmit", Kind::Prompt),
            ("PreToolUse", Kind::ToolCall),
            ("PermissionRequest", Kind::Approval),
            ("PostToolUse", Kind::ToolResult),
            ("SubagentStart", Kind::SubagentStart),
            ("SubagentStop", Kind::SubagentStop),
            ("Stop", Kind::Stop),
            ("Interrupt", Kind::Interrupt),
            ("SessionEnd", Kind::SessionEnd),
        ]
    }

    fn tools(&self) -> &'static [HostTool] {
        host_tools::CODEX
    }

    fn provider(&self) -> &'static str {
        "openai"
    }

    fn turn_id<'a>(&self, event: &'a HostEvent) -> &'a str {
        event.text("turn_id")
    }

    fn tool_result(&self, event: &HostEvent, _call: &Call) -> ToolResult {
        let response = &event.payload["tool_response"];
        ToolResult {
            text: as_text(response),
            exit_code: None,
            is_error: response["isError"] == true,
        }
    }

    /// A response is some `response_item` lines, and then its `token_usage_record`.
    fn model_output(&self, line: &Value) -> Option<ModelOutput> {
        let payload = &line["payload"];
        let mut output = ModelOutput::at_time_of(line);
        match (line["type"].as_str()?, payload["type"].as_str()) {
            ("response_item", Some("function_call" | "custom_tool_call")) => {
                output.call_ids.push(as_text(&payload["call_id"]));
            }
            ("response_item", Some("message")) if payload["role"] == "assistant" => {
                output.text = text_of_blocks(&payload["content"]);
            }
            ("token_usage_record", _) => {
                let usage = &payload["usage"];
                let cache_read = count(&usage["cached_input_tokens"]);
                let cache_write = count(&usage["cache_write_input_tokens"]);
                let cached = cache_read.saturating_add(cache_write);
                output.id = as_text(&payload["response_id"]);
                output.model = as_text(&payload["model"]);
                output.is_complete = true;
                output.usage = usage["output_tokens"].is_u64().then(|| Usage {
                    input: count(&usage["input_tokens"]).saturating_sub(cached),
                    output: count(&usage["output_tokens"]),
                    cache_read,
                    cache_write,
                    reasoning: count(&usage["reasoning_output_tokens"]),
                });
            }
            _ => return None,
        }
        Some(output)
    }

    /// Codex takes a rewrite only with `allow`. Its own rules and prompts still apply after that.
    fn rewrite(&self, event: &HostEvent, call: &Call, input: Arguments) -> Option<Value> {
        // The text of a free-form tool was wrapped in an object, which Codex would not take back.
        if call.known.is_none() && !event.payload["tool_input"].is_object() {
            return None;
        }
        let members = json!({"permissionDecision": "allow", "updatedInput": input});
        Some(specific(event, members))
    }
}
