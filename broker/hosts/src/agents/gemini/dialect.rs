//! Gemini CLI's events and answers. Its hooks have the token counts, so no transcript is read.

use std::path::Path;

use hookwire_proto::host_tools::{self, Arguments, HostTool};
use serde_json::{Value, json};

use crate::{
    agents::{
        dialect::{Dialect, ModelOutput, ToolResult, Usage, as_text, count, specific},
        event::{Call, HostEvent, Kind},
    },
    names::Names,
};

/// The arguments that only describe a call to the user.
const DESCRIPTIONS: [&str; 2] = ["description", "instruction"];
/// How many lines Gemini CLI may write after a command's output.
const TRAILER_LINES: usize = 6;

pub(in crate::agents) struct Gemini;

impl Dialect for Gemini {
    fn names(&self) -> &'static Names {
        &Names {
            product: "Gemini CLI",
            subcommand: "gemini",
            home_variable: "GEMINI_CLI_HOME",
            home_key: None,
            settings_file: "settings.json",
        }
    }

    fn events(&self) -> &'static [(&'static str, Kind)] {
        &[
            ("SessionStart", Kind::SessionStart),
            ("BeforeAgent", Kind::Prompt),
            ("BeforeModel", Kind::ModelRequest),
            ("AfterModel", Kind::ModelOutput),
            ("BeforeTool", Kind::ToolCall),
            ("Notification", Kind::Approval),
            ("AfterTool", Kind::ToolResult),
            ("AfterAgent", Kind::Stop),
            ("SessionEnd", Kind::SessionEnd),
        ]
    }

    fn tools(&self) -> &'static [HostTool] {
        host_tools::GEMINI
    }

    fn provider(&self) -> &'static str {
        "gemini"
    }

    fn turn_id<'a>(&self, _event: &'a HostEvent) -> &'a str {
        ""
    }

    /// After its hooks have run, Gemini CLI decodes a path as if it were a URL, drops a leading
    /// `@`, and searches the project for a file to edit that is not where the call says.
    fn ambiguity(&self, event: &HostEvent, call: &Call) -> Option<String> {
        let path = call
            .args
            .get("path")
            .filter(|_| call.known.is_some())?
            .as_str()?;
        let is_escape = |rest: &str| rest.bytes().take_while(u8::is_ascii_hexdigit).count() >= 2;
        let is_encoded = path.split('%').skip(1).any(is_escape) || path.contains('\0');
        if is_encoded || path.starts_with('@') || path.starts_with("file:") {
            let why = "Gemini CLI would change this path; give it as it is on the disk, and \
                       begin it with `./` or `/`";
            return Some(why.to_owned());
        }
        let is_edit = call.tool == "patch" && call.args.get("old_string").is_none_or(|it| it != "");
        let is_searched = is_edit
            && Path::new(path).is_relative()
            && !Path::new(event.text("cwd")).join(path).exists();
        is_searched.then(|| {
            "there is no such file in the working directory; give its absolute path".to_owned()
        })
    }

    fn tool_result(&self, event: &HostEvent, _call: &Call) -> ToolResult {
        let response = &event.payload["tool_response"];
        let text = as_text(&response["llmContent"]);
        let is_error = !response["error"].is_null();
        // The line is left out for a command that has succeeded.
        let mut trailer = text.lines().rev().take(TRAILER_LINES);
        let stated = trailer.find_map(|line| line.strip_prefix("Exit Code: ")?.parse().ok());
        ToolResult {
            exit_code: stated.or((!is_error).then_some(0)),
            is_error,
            text,
        }
    }

    fn model_output(&self, event: &Value) -> Option<ModelOutput> {
        let response = event.get("llm_response")?;
        let usage = &response["usageMetadata"];
        let cache_read = count(&usage["cachedContentTokenCount"]);
        let reasoning = count(&usage["thoughtsTokenCount"]);
        let input = count(&usage["promptTokenCount"])
            .saturating_add(count(&usage["toolUsePromptTokenCount"]));
        Some(ModelOutput {
            model: as_text(&event["llm_request"]["model"]),
            text: as_text(&response["text"]),
            usage: usage["promptTokenCount"].is_u64().then(|| Usage {
                input: input.saturating_sub(cache_read),
                output: count(&usage["candidatesTokenCount"]).saturating_add(reasoning),
                cache_read,
                cache_write: 0,
                reasoning,
            }),
            is_complete: response["candidates"][0]["finishReason"].is_string(),
            ..ModelOutput::default()
        })
    }

    /// Gemini CLI merges the new input into the old, so a rewrite cannot remove an argument.
    fn rewrite(&self, event: &HostEvent, call: &Call, input: Arguments) -> Option<Value> {
        let stays = |name: &String| input.contains_key(name) || DESCRIPTIONS.contains(&&**name);
        let is_possible = call.input.keys().all(stays);
        is_possible.then(|| specific(event, json!({"tool_input": input})))
    }
}
