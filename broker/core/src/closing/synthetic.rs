//! The closing events that the broker makes when a host leaves them out.
//!
//! A synthetic event has every field that the host would have given it, so that a plugin needs no
//! special case. Only the envelope's `synthetic` and `close_reason` tell it from a real one.

use bytes::Bytes;
use hookwire_proto::{
    catalogue::PAYLOAD_SCHEMA,
    json,
    v1::{Event, OpenSession, OpenTurn},
};
use serde_json::Value;

/// Why the broker closes a turn or a session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CloseReason {
    /// The host ended the turn without reporting an answer.
    NoAnswer {
        /// Whether the user stopped the turn, which is not a failure.
        interrupted: bool,
    },
    /// The host ran out of retries for a request to the model.
    ApiError,
    /// Another turn began in a session whose earlier turn cannot go on.
    NewTurn,
    /// The host ended the session while the turn was open.
    SessionFinalized,
    /// Nothing happened for too long.
    Idle,
    /// The source said goodbye.
    SourceClosed,
    /// The source died.
    SourceLost,
    /// The tracker had no room.
    Evicted,
}

impl CloseReason {
    /// The event's `close_reason`.
    fn code(self) -> &'static str {
        match self {
            Self::NoAnswer { .. } => "no_answer",
            Self::ApiError => "api_error",
            Self::NewTurn => "new_turn",
            Self::SessionFinalized => "session_finalized",
            Self::Idle => "idle",
            Self::SourceClosed => "source_closed",
            Self::SourceLost => "source_lost",
            Self::Evicted => "evicted",
        }
    }

    /// The `error` of a turn for which the host has reported none.
    fn description(self) -> &'static str {
        match self {
            Self::NoAnswer { .. } => "the turn ended without an answer",
            Self::ApiError => "the model request failed",
            Self::NewTurn => "a new turn began before this one ended",
            Self::SessionFinalized => "the session ended before the turn did",
            Self::Idle => "the turn fell silent",
            Self::SourceClosed => "the host exited before the turn ended",
            Self::SourceLost => "the host was killed, or lost its connection",
            Self::Evicted => "the broker had too many open turns to follow this one",
        }
    }
}

/// Makes the synthetic events of one close.
pub(super) struct SyntheticEvents<'a> {
    pub(super) session: &'a OpenSession,
    pub(super) reason: CloseReason,
    pub(super) time_unix_nano: i64,
}

impl SyntheticEvents<'_> {
    /// Returns a turn's answer. `user_message` is the JSON text that the turn began with, if the
    /// tracker has kept it.
    pub(super) fn post_llm_call(&self, turn: &OpenTurn, user_message: Option<Bytes>) -> Event {
        let interrupted = self.reason == CloseReason::NoAnswer { interrupted: true };
        let error = if interrupted {
            None
        } else if turn.error.is_empty() {
            Some(self.reason.description())
        } else {
            Some(turn.error.as_str())
        };

        let mut event = self.turn_event("post_llm_call", turn);
        set(&mut event, "assistant_response", "");
        set(&mut event, "conversation_history", Value::Array(Vec::new()));
        set(&mut event, "failed", !interrupted);
        set(&mut event, "interrupted", interrupted);
        set(&mut event, "error", error);
        let user_message = user_message.unwrap_or_else(|| json::string(""));
        event.payload.insert("user_message".into(), user_message);
        event
    }

    /// Returns a turn's end.
    pub(super) fn on_session_end(&self, turn: &OpenTurn) -> Event {
        let mut event = self.turn_event("on_session_end", turn);
        set(&mut event, "completed", turn.answered);
        set(&mut event, "failed", !turn.answered);
        set(&mut event, "interrupted", false);
        event
    }

    /// Returns the session's end.
    pub(super) fn on_session_finalize(&self) -> Event {
        let mut event = self.session_event("on_session_finalize");
        set(&mut event, "reason", self.reason.code());
        event
    }

    fn turn_event(&self, hook: &str, turn: &OpenTurn) -> Event {
        let mut event = self.session_event(hook);
        event.turn_id.clone_from(&turn.turn_id);
        set(&mut event, "task_id", turn.task_id.as_str());
        set(&mut event, "turn_id", turn.turn_id.as_str());
        set(&mut event, "model", self.session.model.as_str());
        event
    }

    fn session_event(&self, hook: &str) -> Event {
        let session = self.session;
        let mut event = Event {
            session_id: session.session_id.clone(),
            parent_session_id: session.parent_session_id.clone(),
            time_unix_nano: self.time_unix_nano,
            synthetic: true,
            close_reason: self.reason.code().to_owned(),
            ..Event::new(hook, &session.profile)
        };
        set(&mut event, "session_id", session.session_id.as_str());
        set(&mut event, "platform", session.platform.as_str());
        set(&mut event, "telemetry_schema_version", PAYLOAD_SCHEMA);
        event
    }
}

fn set(event: &mut Event, field: &str, value: impl Into<Value>) {
    let text = value.into().to_string();
    event.payload.insert(field.to_owned(), text.into());
}
