//! The hand-written types of the first release, which the generated ones have replaced.
#![allow(deprecated, reason = "the derived code names these types")]

use serde::Deserialize;
use serde_json::Value;

use crate::Object;

/// The fields of `pre_tool_call` and `tool_request`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
#[non_exhaustive]
#[deprecated = "use `PreToolCall` or `ToolRequest`"]
pub struct ToolCall {
    pub tool_name: String,
    pub args: Object,
}

/// The fields of `post_tool_call` and `transform_tool_result`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
#[non_exhaustive]
#[deprecated = "use `PostToolCall` or `TransformToolResult`"]
pub struct ToolResult {
    pub tool_name: String,
    pub args: Object,
    pub result: String,
    pub duration_ms: u64,
    /// `ok`, `error`, `blocked` or `cancelled`.
    pub status: String,
    pub error_type: Option<String>,
    pub error_message: Option<String>,
}

/// The fields of `transform_terminal_output`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
#[non_exhaustive]
#[deprecated = "use `TransformTerminalOutput`"]
pub struct TerminalOutput {
    pub command: String,
    pub output: String,
    pub returncode: i64,
}

/// The fields of `pre_llm_call` and `post_llm_call`, which open and close a turn.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
#[non_exhaustive]
#[deprecated = "use `PreLlmCall` or `PostLlmCall`"]
pub struct Turn {
    /// A string, or a list of parts.
    pub user_message: Value,
    pub assistant_response: String,
    pub conversation_history: Vec<Value>,
    pub is_first_turn: bool,
    /// `failed`, `interrupted` and `error` are set only on a synthetic `post_llm_call`.
    pub failed: bool,
    pub interrupted: bool,
    pub error: Option<String>,
    pub model: String,
    pub platform: String,
}

/// The fields of `transform_llm_output`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
#[non_exhaustive]
#[deprecated = "use `TransformLlmOutput`"]
pub struct LlmOutput {
    pub response_text: String,
    pub model: String,
    pub platform: String,
}

/// The fields of `on_session_end`. Despite its name, that hook ends each turn, not the session.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
#[non_exhaustive]
#[deprecated = "use `OnSessionEnd`"]
pub struct TurnEnd {
    pub completed: bool,
    pub interrupted: bool,
    pub model: String,
    pub platform: String,
}
