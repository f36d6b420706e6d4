//! The hooks that mark the progress of a turn, and the fields that the tracker reads from them.

use hookwire_proto::{canonical::EncodedEvent, wire};
use serde::de::DeserializeOwned;
use serde_json::Value;

const MAX_LABEL_BYTES: usize = 256;
const MAX_ERROR_BYTES: usize = 512;

/// What an event means for its turn or session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Milestone {
    SessionStart,
    TurnStart,
    ApiRequest,
    ApiResponse,
    ApiError,
    ToolCall,
    ToolResult,
    Answer,
    TurnEnd,
    SessionEnd,
}

/// A hook that the tracker needs to see.
pub(crate) struct TrackedHook {
    pub(crate) name: &'static str,
    milestone: Milestone,
    /// The fields that the tracker reads. A gateway leaves out a field that nobody asks for.
    pub(crate) fields: &'static [&'static str],
}

const fn hook(
    name: &'static str,
    milestone: Milestone,
    fields: &'static [&'static str],
) -> TrackedHook {
    TrackedHook {
        name,
        milestone,
        fields,
    }
}

pub(crate) const TRACKED_HOOKS: [TrackedHook; 10] = [
    hook(
        "on_session_start",
        Milestone::SessionStart,
        &["model", "platform"],
    ),
    hook(
        "pre_llm_call",
        Milestone::TurnStart,
        &["model", "platform", "task_id"],
    ),
    hook("pre_api_request", Milestone::ApiRequest, &[]),
    hook("post_api_request", Milestone::ApiResponse, &[]),
    hook(
        "api_request_error",
        Milestone::ApiError,
        &[
            "error",
            "retryable",
            "retry_count",
            "max_retries",
            "recovery_wait_s",
        ],
    ),
    hook("pre_tool_call", Milestone::ToolCall, &[]),
    hook("post_tool_call", Milestone::ToolResult, &[]),
    hook("post_llm_call", Milestone::Answer, &[]),
    // Despite its name, this hook ends a turn.
    hook(
        "on_session_end",
        Milestone::TurnEnd,
        &["completed", "interrupted"],
    ),
    hook("on_session_finalize", Milestone::SessionEnd, &[]),
];

impl Milestone {
    /// Returns `None` for an event that only shows that its turn is still running.
    pub(super) fn of(event: &EncodedEvent) -> Option<Self> {
        let hook = TRACKED_HOOKS
            .iter()
            .find(|hook| hook.name == event.hook())?;
        Some(hook.milestone)
    }
}

/// Reads a field of the payload. A field of another type counts as missing.
pub(super) fn field<T: DeserializeOwned>(event: &EncodedEvent, name: &str) -> Option<T> {
    serde_json::from_slice(event.field(name)?).ok()
}

/// Reads a short text, such as the model's name. The text is cut, since the tracker keeps it.
pub(super) fn label(event: &EncodedEvent, name: &str) -> Option<String> {
    field(event, name).map(|text| wire::cut(text, MAX_LABEL_BYTES))
}

/// Returns the message of an `api_request_error` event.
pub(super) fn error_message(event: &EncodedEvent) -> String {
    // The error is either an object with a type and a message, or a plain string.
    let error: Value = field(event, "error").unwrap_or_default();
    let parts: Vec<&str> = [&error["type"], &error["message"], &error]
        .into_iter()
        .filter_map(Value::as_str)
        .collect();
    if parts.is_empty() {
        return "the model request failed".to_owned();
    }

    let message = parts.join(": ");
    if message.len() <= MAX_ERROR_BYTES {
        return message;
    }
    // The cut falls between words, because half of a secret would escape redaction.
    let start = wire::cut(message, MAX_ERROR_BYTES);
    let whole_words = start.trim_end_matches(|character: char| !character.is_whitespace());
    format!("{whole_words}…")
}

/// Whether the host has no retry left after an `api_request_error` event.
pub(super) fn is_last_attempt(event: &EncodedEvent) -> bool {
    if field(event, "retryable") == Some(false) {
        return true;
    }
    let retries = field::<u64>(event, "retry_count");
    let attempts_allowed = field::<u64>(event, "max_retries");
    match (retries, attempts_allowed) {
        (Some(retries), Some(allowed)) => retries >= allowed.saturating_sub(1),
        _ => false,
    }
}
