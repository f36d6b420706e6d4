//! One open turn, and when it counts as over.

use std::time::{Duration, Instant};

use hookwire_proto::{canonical::EncodedEvent, v1::OpenTurn};

use super::{
    hooks::{self, Milestone},
    session::Activity,
    synthetic::CloseReason,
};
use crate::limits::ClosingLimits;

/// An open turn. There may be very many, so this is smaller than the [`OpenTurn`] that it stands
/// for.
pub(super) struct Turn {
    /// The turn's id, and then its task's.
    ids: Box<str>,
    id_bytes: u16,
    pub(super) is_answered: bool,
    /// How many model requests and tool calls have not returned.
    open_calls: u32,
    /// The error of the last model request, unless the turn has gone on since.
    error: Option<Box<ApiError>>,
    pub(super) last: Activity,
    /// The JSON text that the turn began with, for a synthetic `post_llm_call`.
    pub(super) user_message: Option<Box<[u8]>>,
}

#[derive(Clone, Default, PartialEq)]
struct ApiError {
    message: String,
    /// Whether the error has left no retry.
    gave_up: bool,
    /// How long the host may wait before it starts its retries over.
    recovery_wait_seconds: u32,
}

impl Turn {
    /// The tracker takes no id of more than a few kilobytes.
    pub(super) fn new(state: OpenTurn, last: Activity, user_message: Option<Box<[u8]>>) -> Self {
        let error = ApiError {
            message: state.error,
            gave_up: state.gave_up,
            recovery_wait_seconds: state.recovery_wait_seconds,
        };
        Self {
            id_bytes: state.turn_id.len() as u16,
            ids: [state.turn_id, state.task_id].concat().into(),
            is_answered: state.answered,
            open_calls: state.open_calls,
            error: (error != ApiError::default()).then(|| Box::new(error)),
            last,
            user_message,
        }
    }

    pub(super) fn id(&self) -> &str {
        &self.ids[..self.id_bytes.into()]
    }

    /// The part that a source can restate to another broker.
    pub(super) fn state(&self) -> OpenTurn {
        let error = self.error.as_deref().cloned().unwrap_or_default();
        OpenTurn {
            turn_id: self.id().to_owned(),
            task_id: self.ids[self.id_bytes.into()..].to_owned(),
            answered: self.is_answered,
            open_calls: self.open_calls,
            error: error.message,
            gave_up: error.gave_up,
            recovery_wait_seconds: error.recovery_wait_seconds,
        }
    }

    pub(super) fn advance(&mut self, milestone: Milestone, event: &EncodedEvent) {
        // The end keeps the last error, for the answer that the broker may have to make.
        if milestone == Milestone::TurnEnd {
            return;
        }
        // Any other progress shows that the host has recovered from that error.
        self.error = None;

        match milestone {
            // The host asks the model only when every tool has returned. Setting the count, rather
            // than adding to it, makes up for a tool whose result was never reported.
            Milestone::ApiRequest => self.open_calls = 1,
            Milestone::ApiResponse => self.open_calls = 0,
            Milestone::ApiError => {
                self.open_calls = 0;
                let gave_up = hooks::is_last_attempt(event);
                let recovery_wait = hooks::field(event, "recovery_wait_s").filter(|_| gave_up);
                self.error = Some(Box::new(ApiError {
                    message: hooks::error_message(event),
                    gave_up,
                    recovery_wait_seconds: recovery_wait.unwrap_or(0),
                }));
            }
            Milestone::ToolCall => self.open_calls = self.open_calls.saturating_add(1),
            Milestone::ToolResult => self.open_calls = self.open_calls.saturating_sub(1),
            Milestone::Answer => {
                self.open_calls = 0;
                self.is_answered = true;
            }
            Milestone::SessionStart
            | Milestone::TurnStart
            | Milestone::TurnEnd
            | Milestone::SessionEnd => {}
        }
    }

    /// Whether the host has run out of retries, and will not start them over.
    pub(super) fn has_failed(&self) -> bool {
        self.recovery_wait() == Some(Duration::ZERO)
    }

    /// Returns why the turn is to be closed by `now`, if it is.
    pub(super) fn expiry(&self, now: Instant, limits: &ClosingLimits) -> Option<CloseReason> {
        let silence = now - self.last.at;
        if let Some(recovery_wait) = self.recovery_wait() {
            let has_expired = silence >= recovery_wait.saturating_add(limits.after_error);
            return has_expired.then_some(CloseReason::ApiError);
        }
        // A call may take any time while its source is alive. The source of an open turn is alive,
        // because the end of a source closes its turns.
        let is_busy = self.open_calls > 0 && self.last.source.is_some();
        (!is_busy && silence >= limits.idle_turn).then_some(CloseReason::Idle)
    }

    /// Returns `None` unless the host has run out of retries.
    fn recovery_wait(&self) -> Option<Duration> {
        let error = self.error.as_ref().filter(|error| error.gave_up)?;
        Some(Duration::from_secs(error.recovery_wait_seconds.into()))
    }
}
