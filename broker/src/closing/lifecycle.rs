//! Hermes's lifecycle hooks: what each says of its turn, and the closing events that Hermes leaves out.

use hookwire_proto::{
    Payload, json,
    v1::{Event, OpenSession, OpenTurn},
    wire,
};
use serde::de::DeserializeOwned;
use serde_json::Value;

/// What an event means for its turn or session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Step {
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

/// Each lifecycle hook, and the fields that are read from it. `user_message` is added only if an observer wants it.
const HOOKS: [(&str, Step, &[&str]); 10] = [
    (
        "on_session_start",
        Step::SessionStart,
        &["model", "platform"],
    ),
    (
        "pre_llm_call",
        Step::TurnStart,
        &["model", "platform", "task_id"],
    ),
    ("pre_api_request", Step::ApiRequest, &[]),
    ("post_api_request", Step::ApiResponse, &[]),
    (
        "api_request_error",
        Step::ApiError,
        &[
            "error",
            "retryable",
            "retry_count",
            "max_retries",
            "recovery_wait_s",
        ],
    ),
    ("pre_tool_call", Step::ToolCall, &[]),
    ("post_tool_call", Step::ToolResult, &[]),
    ("post_llm_call", Step::Answer, &[]),
    (
        "on_session_end",
        Step::TurnEnd,
        &["completed", "interrupted"],
    ),
    ("on_session_finalize", Step::SessionEnd, &[]),
];

/// The hooks that closing needs to see, with the fields that it needs.
pub(crate) fn needed_hooks() -> impl Iterator<Item = (&'static str, &'static [&'static str])> {
    HOOKS.into_iter().map(|(hook, _, fields)| (hook, fields))
}

pub(super) fn step(hook: &str) -> Option<Step> {
    HOOKS
        .iter()
        .find(|(name, ..)| *name == hook)
        .map(|(_, step, _)| *step)
}

pub(super) fn field<T: DeserializeOwned>(event: &Event, name: &str) -> Option<T> {
    serde_json::from_slice(event.payload.get(name)?).ok()
}

/// A short text field, such as the model's name.
pub(super) fn label(event: &Event, name: &str) -> Option<String> {
    field(event, name).map(|text| wire::cut(text, 256))
}

/// An API error's words, and whether Hermes has no retry left after it.
pub(super) fn api_error(event: &Event) -> (String, bool) {
    let error: Value = field(event, "error").unwrap_or_default();
    let words: Vec<_> = [&error["type"], &error["message"], &error]
        .into_iter()
        .filter_map(Value::as_str)
        .collect();
    let attempts = field::<u64>(event, "retry_count").zip(field::<u64>(event, "max_retries"));
    let is_last = field(event, "retryable") == Some(false)
        || attempts.is_some_and(|(made, most)| made >= most.saturating_sub(1));
    let words = if words.is_empty() {
        "the model request failed".to_owned()
    } else {
        words.join(": ")
    };
    (cut_between_words(words), is_last)
}

/// Half of a secret would escape redaction.
fn cut_between_words(text: String) -> String {
    const MAX_BYTES: usize = 512;
    if text.len() <= MAX_BYTES {
        return text;
    }
    format!(
        "{}…",
        wire::cut(text, MAX_BYTES).trim_end_matches(|it: char| !it.is_whitespace())
    )
}

/// Why the broker closes a turn or a session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reason {
    NoAnswer { interrupted: bool },
    ApiError,
    NewTurn,
    SessionFinalized,
    Idle,
    SourceClosed,
    SourceLost,
    Evicted,
}

impl Reason {
    /// Its code, and the `error` of a turn that has no better one.
    fn wording(self) -> (&'static str, &'static str) {
        match self {
            Self::NoAnswer { .. } => ("no_answer", "the turn ended without an answer"),
            Self::ApiError => ("api_error", "the model request failed"),
            Self::NewTurn => ("new_turn", "a new turn began before this one ended"),
            Self::SessionFinalized => {
                ("session_finalized", "the session ended before the turn did")
            }
            Self::Idle => ("idle", "the turn fell silent"),
            Self::SourceClosed => ("source_closed", "the host exited before the turn ended"),
            Self::SourceLost => ("source_lost", "the host was killed, or lost its connection"),
            Self::Evicted => (
                "evicted",
                "the broker had too many open turns to follow this one",
            ),
        }
    }
}

/// Makes the synthetic events of one session, with each of the fields that Hermes would have given them.
pub(super) struct Closer<'a> {
    pub(super) session: &'a OpenSession,
    pub(super) reason: Reason,
    pub(super) time_unix_nano: i64,
}

impl Closer<'_> {
    /// `user_message` is the JSON text that the turn began with, if it was kept.
    pub(super) fn post_llm_call(
        &self,
        turn: &OpenTurn,
        user_message: Option<bytes::Bytes>,
    ) -> Event {
        let interrupted = self.reason == Reason::NoAnswer { interrupted: true };
        let error = (!interrupted).then(|| {
            if turn.error.is_empty() {
                self.reason.wording().1
            } else {
                &turn.error
            }
        });
        let fields = [
            ("assistant_response", "".into()),
            ("conversation_history", Value::Array(Vec::new())),
            ("failed", (!interrupted).into()),
            ("interrupted", interrupted.into()),
            ("error", error.into()),
        ];
        let mut event = self.of_turn("post_llm_call", turn, fields);
        event.payload.insert(
            "user_message".to_owned(),
            user_message.unwrap_or_else(|| json::string("")),
        );
        event
    }

    pub(super) fn on_session_end(&self, turn: &OpenTurn) -> Event {
        let fields = [
            ("completed", turn.answered),
            ("failed", !turn.answered),
            ("interrupted", false),
        ];
        self.of_turn(
            "on_session_end",
            turn,
            fields.map(|(name, flag)| (name, flag.into())),
        )
    }

    pub(super) fn on_session_finalize(&self) -> Event {
        self.event(
            "on_session_finalize",
            [("reason", self.reason.wording().0.into())],
        )
    }

    fn of_turn<const N: usize>(
        &self,
        hook: &str,
        turn: &OpenTurn,
        fields: [(&str, Value); N],
    ) -> Event {
        let ids = [
            ("task_id", &turn.task_id),
            ("turn_id", &turn.turn_id),
            ("model", &self.session.model),
        ];
        let fields = ids
            .map(|(name, text)| (name, text.as_str().into()))
            .into_iter()
            .chain(fields);
        Event {
            turn_id: turn.turn_id.clone(),
            ..self.event(hook, fields)
        }
    }

    fn event<'n>(&self, hook: &str, fields: impl IntoIterator<Item = (&'n str, Value)>) -> Event {
        let OpenSession {
            profile,
            session_id,
            parent_session_id,
            platform,
            ..
        } = self.session;
        let usual = [
            ("session_id", session_id.as_str()),
            ("platform", platform),
            ("telemetry_schema_version", "hermes.observer.v1"),
        ];
        let fields = usual
            .map(|(name, text)| (name, text.into()))
            .into_iter()
            .chain(fields);
        let payload: Payload = fields
            .map(|(name, value): (_, Value)| (name.to_owned(), value.to_string().into()))
            .collect();
        Event {
            session_id: session_id.clone(),
            parent_session_id: parent_session_id.clone(),
            time_unix_nano: self.time_unix_nano,
            synthetic: true,
            close_reason: self.reason.wording().0.to_owned(),
            payload,
            ..Event::new(hook, profile)
        }
    }
}
