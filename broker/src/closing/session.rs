//! One open session and its open turns.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use hookwire_proto::v1::{Event, OpenSession, OpenTurn, Source};
use tokio::{sync::OwnedSemaphorePermit, time::Instant};

use super::{
    Key, Timeouts,
    lifecycle::{self, Closer, Reason, Step},
};

/// The stream that an event came on. `None` for a unary caller, of whose life we know nothing.
pub(super) type Origin = Option<Arc<Source>>;

/// When something was last heard of, and from whom.
#[derive(Clone)]
pub(super) struct Activity {
    pub(super) at: Instant,
    /// The same moment by the source's clock, which is the one that its events are timed by.
    pub(super) unix_nano: i64,
    pub(super) origin: Origin,
}

impl Activity {
    pub(super) fn is_from(&self, source_id: &str) -> bool {
        self.origin
            .as_ref()
            .is_some_and(|source| source.id == source_id)
    }

    fn unix_nano_at(&self, moment: Instant) -> i64 {
        self.unix_nano
            .saturating_add(i64::try_from((moment - self.at).as_nanos()).unwrap_or(i64::MAX))
    }
}

pub(super) struct Turn {
    pub(super) state: OpenTurn,
    pub(super) last: Activity,
    /// With its part of the memory that all turns have for these.
    pub(super) user_message: Option<(Bytes, OwnedSemaphorePermit)>,
}

impl Turn {
    pub(super) fn advance(&mut self, step: Step, event: &Event) {
        let state = &mut self.state;
        (state.error, state.gave_up) = match step {
            Step::ApiError => lifecycle::api_error(event),
            Step::TurnEnd => return,
            _ => (String::new(), false),
        };
        state.recovery_wait_seconds = match state.gave_up {
            true => lifecycle::field(event, "recovery_wait_s").unwrap_or(0),
            false => 0,
        };
        match step {
            // Hermes asks the model only when every tool has returned, even if one's result was never reported.
            Step::ApiRequest => state.open_calls = 1,
            Step::ApiResponse | Step::ApiError => state.open_calls = 0,
            Step::ToolCall => state.open_calls = state.open_calls.saturating_add(1),
            Step::ToolResult => state.open_calls = state.open_calls.saturating_sub(1),
            Step::Answer => (state.answered, state.open_calls) = (true, 0),
            Step::SessionStart | Step::TurnStart | Step::TurnEnd | Step::SessionEnd => {}
        }
    }

    /// Whether the host has run out of retries, and will not start them over.
    pub(super) fn has_failed(&self) -> bool {
        self.state.gave_up && self.state.recovery_wait_seconds == 0
    }

    /// Why it is to be closed by now, if it is.
    pub(super) fn expiry(&self, now: Instant, timeouts: &Timeouts) -> Option<Reason> {
        let silent_for = |limit: Duration| now - self.last.at >= limit;
        // A source that is no longer live has had its turns closed.
        let is_busy = self.state.open_calls > 0 && self.last.origin.is_some();
        let recovery_wait = Duration::from_secs(self.state.recovery_wait_seconds.into());
        match self.state.gave_up {
            true => silent_for(recovery_wait.saturating_add(timeouts.after_error))
                .then_some(Reason::ApiError),
            false => (!is_busy && silent_for(timeouts.idle_turn)).then_some(Reason::Idle),
        }
    }
}

/// There may be very many, so it holds nothing that its key does.
pub(super) struct Session {
    pub(super) parent_session_id: Box<str>,
    pub(super) model: Box<str>,
    pub(super) platform: Box<str>,
    pub(super) last: Activity,
    /// Oldest first. There are several when, say, Hermes reviews its memory in the background.
    pub(super) turns: Vec<Turn>,
}

impl Session {
    pub(super) fn new(last: Activity) -> Self {
        let (parent_session_id, model, platform, turns) = Default::default();
        Self {
            parent_session_id,
            model,
            platform,
            last,
            turns,
        }
    }

    /// Without its turns.
    fn state(&self, (profile, session_id): &Key) -> OpenSession {
        let [profile, session_id, parent_session_id, model, platform] = [
            profile,
            session_id,
            &self.parent_session_id,
            &self.model,
            &self.platform,
        ]
        .map(|text| text.to_string());
        OpenSession {
            profile,
            session_id,
            parent_session_id,
            model,
            platform,
            ..OpenSession::default()
        }
    }

    /// Whether the source has a part in it.
    pub(super) fn involves(&self, source_id: &str) -> bool {
        self.last.is_from(source_id) || self.turns.iter().any(|turn| turn.last.is_from(source_id))
    }

    /// The turn with this id. An event without one belongs to the newest.
    pub(super) fn find_turn(&self, turn_id: &str) -> Option<usize> {
        self.turns
            .iter()
            .rposition(|turn| turn_id.is_empty() || turn.state.turn_id == turn_id)
    }

    /// What a source must restate to another broker.
    pub(super) fn as_known_to(&self, key: &Key, source_id: &str) -> OpenSession {
        let own = self
            .turns
            .iter()
            .filter(|turn| turn.last.is_from(source_id));
        let turns: Vec<_> = own.map(|turn| turn.state.clone()).collect();
        OpenSession {
            closed: !self.involves(source_id),
            turns,
            ..self.state(key)
        }
    }

    /// The events that `turn` lacks, for a close at `moment`.
    pub(super) fn close_turn(
        &self,
        key: &Key,
        turn: Turn,
        reason: Reason,
        moment: Instant,
    ) -> impl Iterator<Item = Event> + use<> {
        let has_real_end = matches!(reason, Reason::NoAnswer { .. });
        // However we came to notice, a turn that had run out of retries ended there and then.
        let (reason, moment) = if turn.state.gave_up && !has_real_end {
            (Reason::ApiError, turn.last.at)
        } else {
            (reason, moment)
        };
        let closer = Closer {
            session: &self.state(key),
            reason,
            time_unix_nano: turn.last.unix_nano_at(moment),
        };
        let answer = (!turn.state.answered)
            .then(|| closer.post_llm_call(&turn.state, turn.user_message.map(|(text, _)| text)));
        let end = (!has_real_end).then(|| closer.on_session_end(&turn.state));
        let source = turn.last.origin;
        answer.into_iter().chain(end).map(move |event| {
            // A source may restate this turn to the next broker, whose close is then a repeat.
            let named = source.as_ref().filter(|_| !event.turn_id.is_empty());
            let id = named.map(|it| {
                crate::digest_id(&[
                    &it.id,
                    &event.profile,
                    &event.session_id,
                    &event.turn_id,
                    &event.hook,
                ])
            });
            Event {
                id: id.unwrap_or_default(),
                source: source.as_deref().cloned(),
                ..event
            }
        })
    }

    pub(super) fn finalize(&self, key: &Key, reason: Reason, moment: Instant) -> Event {
        let closer = Closer {
            session: &self.state(key),
            reason,
            time_unix_nano: self.last.unix_nano_at(moment),
        };
        Event {
            source: self.last.origin.as_deref().cloned(),
            ..closer.on_session_finalize()
        }
    }
}
