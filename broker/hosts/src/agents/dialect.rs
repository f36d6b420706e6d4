//! How one coding agent words its events, and the answers that it obeys.
//!
//! An answer is the JSON object that the hook prints. A method returns `None` for an answer that
//! the host would ignore, and the caller then takes the safe side.

use std::{path::PathBuf, time::SystemTime};

use hookwire_proto::host_tools::{Arguments, HostTool};
use serde_json::{Value, json};

use super::event::{Call, HostEvent, Kind};
use crate::names::Names;

/// Translates one host's events and answers.
pub trait Dialect: Sync {
    /// Returns the names by which messages refer to the host.
    fn names(&self) -> &'static Names;

    /// Lists the events that hookwire registers for, each with its meaning.
    fn events(&self) -> &'static [(&'static str, Kind)];

    /// Lists the tools that have a counterpart in Hermes.
    fn tools(&self) -> &'static [HostTool];

    /// Returns Hermes's name for the provider of the host's usual models.
    fn provider(&self) -> &'static str;

    /// Returns the host's id of the event's turn, or the empty string if it has none.
    fn turn_id<'a>(&self, event: &'a HostEvent) -> &'a str;

    /// Says why the host may act on something other than what guards would read in `call`.
    fn ambiguity(&self, _event: &HostEvent, _call: &Call) -> Option<String> {
        None
    }

    /// Whether a prompt is the host's own, with news of a task that runs in the background.
    fn is_notification(&self, _prompt: &str) -> bool {
        false
    }

    /// Reads the outcome of `call` from a [`Kind::ToolResult`] event.
    fn tool_result(&self, event: &HostEvent, call: &Call) -> ToolResult;

    /// Reads a [`Kind::ModelOutput`] event, or else one line of a transcript. Returns `None` for a
    /// line that says nothing of a response.
    fn model_output(&self, record: &Value) -> Option<ModelOutput>;

    /// Returns the transcript that has the token counts of the event's session or subagent.
    fn transcript(&self, event: &HostEvent) -> PathBuf {
        event.text("transcript_path").into()
    }

    /// Returns the answer that lets a tool run with `input` in place of the call's own.
    fn rewrite(&self, event: &HostEvent, call: &Call, input: Arguments) -> Option<Value>;

    /// Returns the answer that asks the user whether a tool may run, with `input` if that is given.
    fn ask(&self, _event: &HostEvent, _message: &str, _input: Option<Arguments>) -> Option<Value> {
        None
    }

    /// Returns the answer that gives the model `text` in place of a tool's result. Most hosts can
    /// only refuse the result, with the text as the reason.
    fn replace_result(&self, _event: &HostEvent, _call: &Call, text: &str) -> Option<Value> {
        // Codex ignores a block that has no reason.
        let is_blank = text.trim().is_empty();
        Some(self.block(if is_blank { "(no output)" } else { text }))
    }

    /// Returns the answer that stops a prompt, a request or a tool, or keeps the agent working.
    fn block(&self, message: &str) -> Value {
        json!({"decision": "block", "reason": message})
    }

    /// Returns the answer that adds `text` to a prompt, or to a tool's result.
    fn add_context(&self, event: &HostEvent, text: &str) -> Value {
        specific(event, json!({"additionalContext": text}))
    }

    /// Returns what `event` means, unless hookwire has no use for it.
    fn kind_of(&self, event: &HostEvent) -> Option<Kind> {
        let mut events = self.events().iter();
        Some(events.find(|(name, _)| *name == event.name())?.1)
    }

    /// Whether the host has an event of this kind.
    fn sends(&self, kind: Kind) -> bool {
        self.events().iter().any(|&(_, other)| other == kind)
    }
}

/// Returns an answer whose `members` mean something only for this event.
pub(super) fn specific(event: &HostEvent, mut members: Value) -> Value {
    members["hookEventName"] = event.name().into();
    json!({"hookSpecificOutput": members})
}

/// What a tool has returned.
pub struct ToolResult {
    /// The text that the model gets.
    pub text: String,
    /// The exit code, if the tool ran a command and the host says how that ended.
    pub exit_code: Option<i64>,
    /// Whether the tool has failed. As in Hermes, a command that has run has not.
    pub is_error: bool,
}

/// Returns a string as it is, and any other value as JSON.
pub(super) fn as_text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Null => String::new(),
        other => other.to_string(),
    }
}

/// A model's response, or a piece of one. Whatever the piece does not say is empty.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ModelOutput {
    /// The provider's id of the response.
    pub id: String,
    /// The model that has answered.
    pub model: String,
    /// What the model has said to the user.
    pub text: String,
    /// The ids of the response's tool calls. A response that has none is the last of its turn.
    pub call_ids: Vec<String>,
    /// The tokens of the whole response so far.
    pub usage: Option<Usage>,
    /// Whether `usage` is final.
    pub is_complete: bool,
    /// When the piece came.
    pub time: Option<SystemTime>,
}

impl ModelOutput {
    /// Adds a later piece of the same response.
    pub fn absorb(&mut self, later: Self) {
        for (own, new) in [(&mut self.id, later.id), (&mut self.model, later.model)] {
            if !new.is_empty() {
                *own = new;
            }
        }
        self.text += &later.text;
        self.call_ids.extend(later.call_ids);
        self.is_complete |= later.is_complete;
        self.usage = later.usage.or(self.usage);
        self.time = later.time.or(self.time);
    }

    /// Returns a piece that has only the time of a transcript's `line`.
    pub(super) fn at_time_of(line: &Value) -> Self {
        let time = line["timestamp"].as_str();
        Self {
            time: time.and_then(|time| humantime::parse_rfc3339(time).ok()),
            ..Self::default()
        }
    }
}

/// Tokens as Hermes counts them.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    /// The input, without what was read from a cache or written to one.
    pub input: u32,
    /// The output, with the reasoning.
    pub output: u32,
    /// The input that was read from a cache.
    pub cache_read: u32,
    /// The input that was written to a cache.
    pub cache_write: u32,
    /// The part of the output that was reasoning.
    pub reasoning: u32,
}

/// Reads a count of tokens. One that is missing is 0.
pub(super) fn count(value: &Value) -> u32 {
    u32::try_from(value.as_u64().unwrap_or(0)).unwrap_or(u32::MAX)
}

/// Joins the `text` of each block in a message's `content`.
pub(super) fn text_of_blocks(content: &Value) -> String {
    let blocks = content.as_array().into_iter().flatten();
    blocks.filter_map(|block| block["text"].as_str()).collect()
}
