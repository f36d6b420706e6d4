//! One open session and its open turns.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use hookwire_proto::v1::{Event, OpenSession, OpenTurn, Source};

use super::{
    hooks::{self, Milestone},
    synthetic::CloseReason,
};
use crate::limits::ClosingLimits;

/// The id that stands for all the unary callers together. No source has an empty id.
pub const UNARY_CALLERS: &str = "";

/// Identifies a session. Two profiles may use the same session id.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct SessionKey {
    pub(super) profile: Box<str>,
    pub(super) session_id: Box<str>,
}

impl SessionKey {
    pub(super) fn new(profile: &str, session_id: &str) -> Self {
        Self {
            profile: profile.into(),
            session_id: session_id.into(),
        }
    }
}

/// When a turn or a session was last heard of, and from whom.
#[derive(Clone)]
pub(super) struct Activity {
    pub(super) at: Instant,
    /// The same moment by the source's clock.
    pub(super) unix_nano: i64,
    /// `None` for a unary caller. The broker cannot tell whether such a caller is still alive.
    pub(super) source: Option<Arc<Source>>,
}

impl Activity {
    pub(super) fn source_id(&self) -> &str {
        match &self.source {
            Some(source) => &source.id,
            None => UNARY_CALLERS,
        }
    }

    pub(super) fn is_from(&self, source_id: &str) -> bool {
        self.source_id() == source_id
    }

    /// Takes the time of `later`, and keeps the source.
    pub(super) fn advance_to(&mut self, later: &Self) {
        self.at = later.at;
        self.unix_nano = later.unix_nano;
    }

    /// Returns `moment` by the source's clock. A synthetic event is timed by that clock, so that it
    /// never seems to come before the real events of its turn.
    pub(super) fn unix_nano_at(&self, moment: Instant) -> i64 {
        let elapsed = i64::try_from((moment - self.at).as_nanos()).unwrap_or(i64::MAX);
        self.unix_nano.saturating_add(elapsed)
    }
}

pub(super) struct Turn {
    /// The part that a source can restate to another broker.
    pub(super) state: OpenTurn,
    pub(super) last: Activity,
    /// The JSON text that the turn began with, for a synthetic `post_llm_call`.
    pub(super) user_message: Option<Bytes>,
}

impl Turn {
    pub(super) fn advance(&mut self, milestone: Milestone, event: &Event) {
        let state = &mut self.state;
        // The end keeps the last error, for the answer that the broker may have to make.
        if milestone == Milestone::TurnEnd {
            return;
        }
        // Any other progress shows that the host has recovered from that error.
        state.error.clear();
        state.gave_up = false;
        state.recovery_wait_seconds = 0;

        match milestone {
            // The host asks the model only when every tool has returned. Setting the count, rather
            // than adding to it, makes up for a tool whose result was never reported.
            Milestone::ApiRequest => state.open_calls = 1,
            Milestone::ApiResponse => state.open_calls = 0,
            Milestone::ApiError => {
                state.open_calls = 0;
                state.error = hooks::error_message(event);
                state.gave_up = hooks::is_last_attempt(event);
                if state.gave_up {
                    state.recovery_wait_seconds =
                        hooks::field(event, "recovery_wait_s").unwrap_or(0);
                }
            }
            Milestone::ToolCall => state.open_calls = state.open_calls.saturating_add(1),
            Milestone::ToolResult => state.open_calls = state.open_calls.saturating_sub(1),
            Milestone::Answer => {
                state.open_calls = 0;
                state.answered = true;
            }
            Milestone::SessionStart
            | Milestone::TurnStart
            | Milestone::TurnEnd
            | Milestone::SessionEnd => {}
        }
    }

    /// Whether the host has run out of retries, and will not start them over.
    pub(super) fn has_failed(&self) -> bool {
        self.state.gave_up && self.state.recovery_wait_seconds == 0
    }

    /// Returns why the turn is to be closed by `now`, if it is.
    pub(super) fn expiry(&self, now: Instant, limits: &ClosingLimits) -> Option<CloseReason> {
        let silence = now - self.last.at;
        if self.state.gave_up {
            let recovery_wait = Duration::from_secs(self.state.recovery_wait_seconds.into());
            let has_expired = silence >= recovery_wait.saturating_add(limits.after_error);
            return has_expired.then_some(CloseReason::ApiError);
        }
        // A call may take any time while its source is alive. The source of an open turn is alive,
        // because the end of a source closes its turns.
        let is_busy = self.state.open_calls > 0 && self.last.source.is_some();
        (!is_busy && silence >= limits.idle_turn).then_some(CloseReason::Idle)
    }
}

/// An open session. There may be very many, so a session holds nothing that its key does.
pub(super) struct Session {
    pub(super) parent_session_id: Box<str>,
    pub(super) model: Box<str>,
    pub(super) platform: Box<str>,
    pub(super) last: Activity,
    /// The open turns, oldest first. There are several when the host works in the background.
    pub(super) turns: Vec<Turn>,
}

impl Session {
    pub(super) fn new(last: Activity) -> Self {
        Self {
            parent_session_id: Box::default(),
            model: Box::default(),
            platform: Box::default(),
            last,
            turns: Vec::new(),
        }
    }

    /// Keeps what `event` says about the session. What the event leaves out stays as it was.
    pub(super) fn learn_from(&mut self, event: &Event) {
        if let Some(model) = hooks::label(event, "model") {
            self.model = model.into();
        }
        if let Some(platform) = hooks::label(event, "platform") {
            self.platform = platform.into();
        }
        if !event.parent_session_id.is_empty() {
            self.parent_session_id = event.parent_session_id.as_str().into();
        }
    }

    /// Describes the session without its turns.
    pub(super) fn describe(&self, key: &SessionKey) -> OpenSession {
        OpenSession {
            profile: key.profile.to_string(),
            session_id: key.session_id.to_string(),
            parent_session_id: self.parent_session_id.to_string(),
            model: self.model.to_string(),
            platform: self.platform.to_string(),
            ..OpenSession::default()
        }
    }

    /// Whether the source was the last to use the session, or has one of its open turns.
    pub(super) fn involves(&self, source_id: &str) -> bool {
        self.last.is_from(source_id) || self.turns.iter().any(|turn| turn.last.is_from(source_id))
    }

    /// Returns the index of the turn with this id. The empty id stands for the newest turn.
    pub(super) fn find_turn(&self, turn_id: &str) -> Option<usize> {
        self.turns
            .iter()
            .rposition(|turn| turn_id.is_empty() || turn.state.turn_id == turn_id)
    }
}
