//! The JSON that a Claude Code hook reads, made from one of our events.

use hookwire_sdk::{
    Event, Result,
    proto::host_tools::{self, Arguments},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::calls::{self, ClaudeCall};
use crate::{
    numbers::{self, Huge},
    origin::text_field,
};

/// The members of a coding agent's own event that a script may rely on, and that no plugin changes.
const PASSED_ON: [&str; 6] = [
    "transcript_path",
    "permission_mode",
    "prompt_id",
    "agent_id",
    "agent_type",
    "source",
];

/// One of Claude Code's events, by its own name.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
pub(in crate::exec) enum HookEvent {
    PreToolUse,
    PostToolUse,
    PostToolUseFailure,
    UserPromptSubmit,
    Stop,
    StopFailure,
    SessionStart,
    SessionEnd,
    SubagentStart,
    SubagentStop,
}

/// One run of the script.
pub(super) struct Run {
    pub(super) name: HookEvent,
    pub(super) input: Value,
    /// What a matcher is tried on, for an event that has matchers.
    pub(super) subject: Option<String>,
    pub(super) call: Option<ClaudeCall>,
    pub(super) cwd: String,
    pub(super) project: String,
}

/// Returns the runs that `event` needs. With `only`, the script wants no other of Claude's events.
pub(super) fn runs(event: &Event, only: Option<HookEvent>) -> Result<Vec<Run>> {
    let Some(name) = name_of(event, only)?.filter(|&name| only.is_none_or(|it| it == name)) else {
        return Ok(Vec::new());
    };
    let own: Value = event
        .field("host_payload")
        .ok()
        .flatten()
        .unwrap_or_default();
    let of_source = event.source.as_ref().map_or("", |source| &source.cwd);
    let session_folder = first_given([
        text_field(event, "cwd"),
        text(&own["cwd"]),
        of_source.into(),
    ]);
    let project = first_given([
        text_field(event, "first_cwd"),
        of_source.into(),
        session_folder.clone(),
    ]);

    let mut input = json!({
        "session_id": event.session_id,
        "transcript_path": "",
        "cwd": session_folder,
        "permission_mode": "default",
        "hook_event_name": name,
    });
    for member in PASSED_ON.into_iter().filter(|it| own[it].is_string()) {
        input[member] = own[member].clone();
    }
    let run = |input: Value, subject, call| Run {
        name,
        cwd: text(&input["cwd"]),
        project: project.clone(),
        input,
        subject,
        call,
    };

    use HookEvent::{PostToolUse, PostToolUseFailure, PreToolUse};
    if !matches!(name, PreToolUse | PostToolUse | PostToolUseFailure) {
        let subject = describe(event, name, &mut input);
        return Ok(vec![run(input, subject, None)]);
    }

    let args: Arguments = numbers::field(event, "args", Huge::Quoted)?.unwrap_or_default();
    if let ("terminal", Some(Value::String(folder))) = (event.tool.as_str(), args.get("workdir")) {
        input["cwd"] = calls::absolute(folder, &session_folder).into();
    }
    let own_name = text_field(event, "host_tool_name");
    // Gemini CLI joins the names of an MCP server and its tool in another way.
    let mcp = &own["mcp_context"];
    let tool = match (mcp["server_name"].as_str(), mcp["tool_name"].as_str()) {
        (Some(server), Some(tool)) => format!("mcp__{server}__{tool}"),
        _ => event.tool.clone(),
    };
    let mut runs = Vec::new();
    for call in calls::of(&tool, &args, &own_name, &session_folder)? {
        let mut input = input.clone();
        input["tool_name"] = call.name.as_str().into();
        input["tool_input"] = call.input.clone().into();
        input["tool_use_id"] = event.call_id.as_str().into();
        let result = text_field(event, "result");
        match name {
            PostToolUse => input["tool_response"] = response(event, &call, result),
            PostToolUseFailure => input["error"] = error(event, result).into(),
            _ => {}
        }
        // A call that names no tool passes every matcher.
        let subject = Some(call.name.clone()).filter(|name| !name.is_empty());
        runs.push(run(input, subject, Some(call)));
    }
    Ok(runs)
}

/// Returns `None` where Claude Code would have had no event.
fn name_of(event: &Event, only: Option<HookEvent>) -> Result<Option<HookEvent>> {
    let is = |field, value: Value| event.field::<Value>(field).ok().flatten() == Some(value);
    let of_main_agent = |name| event.parent_session_id.is_empty().then_some(name);
    Ok(match event.hook.as_str() {
        "pre_tool_call" => Some(HookEvent::PreToolUse),
        "post_tool_call" | "transform_tool_result"
            if is("status", json!("blocked")) || is("status", json!("cancelled")) =>
        {
            None
        }
        "post_tool_call" | "transform_tool_result" => {
            let has_failed =
                is("status", json!("error")) || exit_code(event).is_some_and(|it| it != 0);
            Some(if has_failed {
                HookEvent::PostToolUseFailure
            } else {
                HookEvent::PostToolUse
            })
        }
        // A session's start has no way to add context, so its first prompt stands in for it.
        "pre_llm_call" if only == Some(HookEvent::SessionStart) => {
            of_main_agent(HookEvent::SessionStart).filter(|_| is("is_first_turn", json!(true)))
        }
        "pre_llm_call" => of_main_agent(HookEvent::UserPromptSubmit),
        "llm_request" => {
            let number = event.field::<u64>("api_call_count").ok().flatten();
            of_main_agent(HookEvent::UserPromptSubmit).filter(|_| number.is_none_or(|it| it <= 1))
        }
        "pre_verify" | "post_llm_call" => {
            of_main_agent(HookEvent::Stop).filter(|_| !event.synthetic)
        }
        "api_request_error" => Some(HookEvent::StopFailure),
        "on_session_start" => of_main_agent(HookEvent::SessionStart),
        "on_session_finalize" => of_main_agent(HookEvent::SessionEnd),
        "subagent_start" => Some(HookEvent::SubagentStart),
        "subagent_stop" => Some(HookEvent::SubagentStop),
        // A guard that is never run must not look as if it had allowed the event (promise P10).
        hook if event
            .call()
            .is_some_and(|call| call.may_block || call.may_transform) =>
        {
            return Err(format!("Claude Code has no event for `{hook}`; remove that hook").into());
        }
        _ => None,
    })
}

/// Adds the members of an event that is about no tool. Returns what a matcher is tried on.
fn describe(event: &Event, name: HookEvent, input: &mut Value) -> Option<String> {
    let field = |name| text_field(event, name);
    let value = |name| {
        event
            .field::<Value>(name)
            .ok()
            .flatten()
            .unwrap_or_default()
    };
    let (member, subject) = match name {
        HookEvent::UserPromptSubmit => {
            let prompt = first_given([field("user_message"), last_user_message(&value("request"))]);
            input["prompt"] = prompt.into();
            return None;
        }
        HookEvent::Stop => {
            input["stop_hook_active"] = value("attempt").as_u64().is_some_and(|it| it > 0).into();
            let answer = first_given([field("final_response"), field("assistant_response")]);
            input["last_assistant_message"] = answer.into();
            return None;
        }
        HookEvent::SessionStart => (
            "source",
            first_given([
                text(&input["source"]),
                field("session_source"),
                "startup".into(),
            ]),
        ),
        HookEvent::SessionEnd => ("reason", field("reason")),
        HookEvent::StopFailure => ("error", text(&value("error")["type"])),
        _ => {
            input["agent_id"] = field("child_session_id").into();
            input["last_assistant_message"] = field("child_summary").into();
            ("agent_type", field("child_role"))
        }
    };
    input[member] = subject.as_str().into();
    Some(subject)
}

/// The text of the last message that a user has sent, in a request to any provider.
fn last_user_message(request: &Value) -> String {
    let messages = request.get("messages").unwrap_or(&request["input"]);
    let mut messages = messages.as_array().into_iter().flatten();
    let Some(message) = messages.rfind(|message| message["role"] == "user") else {
        return text(&request["input"]);
    };
    match &message["content"] {
        Value::Array(blocks) => blocks.iter().map(|block| text(&block["text"])).collect(),
        content => text(content),
    }
}

fn response(event: &Event, call: &ClaudeCall, result: String) -> Value {
    let Some(pointer) = call.tool.and_then(|tool| tool.text_pointer) else {
        return serde_json::from_str(&result).unwrap_or(result.into());
    };
    let text = host_tools::text_of_result(&event.tool, result);
    match event.tool.as_str() {
        "terminal" => json!({"stdout": text, "stderr": "", "interrupted": false, "isImage": false}),
        "read_file" => {
            let file = json!({"filePath": call.input.get("file_path"), "content": text});
            json!({"type": "text", "file": file})
        }
        _ => json!({&pointer[1..]: text}),
    }
}

fn error(event: &Event, result: String) -> String {
    let text = host_tools::text_of_result(&event.tool, result);
    match exit_code(event) {
        Some(code) => format!("Exit code {code}\n{text}"),
        None => text,
    }
}

fn exit_code(event: &Event) -> Option<i64> {
    let result = Some(text_field(event, "result")).filter(|_| event.tool == "terminal")?;
    serde_json::from_str::<Value>(&result).ok()?["exit_code"].as_i64()
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

fn first_given<const N: usize>(texts: [String; N]) -> String {
    texts
        .into_iter()
        .find(|text| !text.is_empty())
        .unwrap_or_default()
}
