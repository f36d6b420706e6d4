//! Follows turns and sessions, and makes the closing events that a host leaves out.
//!
//! Every turn and session that was opened gets closed, and a turn that is still running does not
//! (promise P6). An event for something that is closed already is still delivered, marked as
//! *late*.
//!
//! After each `handle_*` method, deliver what [`Tracker::take_synthetic`] gives. Those events go
//! ahead of the event that was handled, so that a turn's answer precedes its end.

mod closer;
mod hooks;
mod restating;
mod session;
mod synthetic;
mod turn;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Instant,
};

use hookwire_proto::{
    canonical::EncodedEvent,
    v1::{Event, OpenTurn, Source},
};

pub(crate) use self::hooks::TRACKED_HOOKS;
pub use self::{session::UNARY_CALLERS, synthetic::CloseReason};

use self::{
    closer::Closer,
    hooks::Milestone,
    session::{Activity, Session, SessionKey, SharedLabels},
    turn::Turn,
};
use crate::limits::ClosingLimits;

const MAX_TURNS_PER_SESSION: usize = 8;
/// An event with a longer id is delivered, but opens nothing.
const MAX_ID_BYTES: usize = 512;
/// A full tracker closes one in this many sessions at once, so that the search for them is rare.
const EVICTED_ONE_IN: usize = 64;

/// The open sessions of all profiles, with their open turns.
pub struct Tracker {
    limits: ClosingLimits,
    sessions: HashMap<SessionKey, Box<Session>>,
    labels: SharedLabels,
    closer: Closer,
}

impl Tracker {
    /// Returns a tracker that has nothing open.
    pub fn new(limits: ClosingLimits) -> Self {
        Self {
            limits,
            sessions: HashMap::new(),
            labels: SharedLabels::new(),
            closer: Closer::new(),
        }
    }

    /// Changes the limits, also for what is open already.
    pub fn set_limits(&mut self, limits: ClosingLimits) {
        self.limits = limits;
    }

    /// Returns the profiles that have an open session.
    pub fn open_profiles(&self) -> HashSet<&str> {
        self.sessions.keys().map(SessionKey::profile).collect()
    }

    /// Takes the events that the tracker has made, in the order in which they are to be delivered.
    pub fn take_synthetic(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.closer.synthetic)
    }

    /// Follows one event, and returns whether it is late. `source` is `None` for a unary caller.
    pub fn handle_event(
        &mut self,
        event: &EncodedEvent,
        source: Option<Arc<Source>>,
        now: Instant,
    ) -> bool {
        let ids = [
            event.session_id(),
            event.turn_id(),
            event.parent_session_id(),
        ];
        if event.session_id().is_empty() || ids.iter().any(|id| id.len() > MAX_ID_BYTES) {
            return false;
        }
        let key = SessionKey::new(event.profile(), event.session_id());
        let activity = Activity {
            at: now,
            unix_nano: event.time_unix_nano(),
            source,
        };
        let is_turn_open =
            self.has_open_turn(&key, event) || self.follow_rename(&key, event, &activity);

        let milestone = Milestone::of(event);
        match milestone {
            Some(Milestone::SessionEnd) => return self.end_session(&key, now),
            Some(Milestone::SessionStart) => {
                self.claim_session_for(event, &key, &activity);
                return false;
            }
            Some(Milestone::TurnStart) => self.open_turn(&key, event, &activity),
            _ if is_turn_open => {}
            // Many other hooks fire between turns, so one without a turn id is never late.
            None => {
                return !event.turn_id().is_empty()
                    && self.closer.has_closed_turn(&key, event.turn_id());
            }
            Some(_) if self.closer.has_closed_turn(&key, event.turn_id()) => return true,
            Some(_) if event.turn_id().is_empty() => return false,
            Some(milestone) => self.open_turn_midway(&key, milestone, event, &activity),
        }
        self.advance_turn(&key, milestone, event, &activity);
        false
    }

    /// Closes what has been silent for too long. Call this about once a second.
    pub fn handle_tick(&mut self, now: Instant) {
        let limits = &self.limits;
        self.sessions.retain(|key, session| {
            let expiry = |turn: &Turn| turn.expiry(now, limits);
            // Looking first saves rebuilding each session's list of turns at every tick.
            if session.turns.iter().any(|turn| expiry(turn).is_some()) {
                self.closer
                    .close_turns(key, session, now, |_, turn| expiry(turn));
            }
            let is_idle = session.turns.is_empty() && now - session.last.at >= limits.idle_session;
            if is_idle {
                self.closer
                    .close_session(key, session, CloseReason::Idle, now);
            }
            !is_idle
        });
    }

    /// Closes what a source leaves open. The source was last heard from at `moment`.
    pub fn handle_source_end(&mut self, source_id: &str, reason: CloseReason, moment: Instant) {
        self.sessions.retain(|key, session| {
            if !session.involves(source_id) {
                return true;
            }
            self.closer.close_turns(key, session, moment, |_, turn| {
                turn.last.is_from(source_id).then_some(reason)
            });
            if !session.last.is_from(source_id) {
                return true;
            }
            // A session in which another source has a turn now belongs to that source.
            if let Some(other) = session.turns.last() {
                session.last = other.last.clone();
                return true;
            }
            self.closer.close_session(key, session, reason, moment);
            false
        });
        self.closer.news.remove(source_id);
    }

    fn has_open_turn(&self, key: &SessionKey, event: &EncodedEvent) -> bool {
        self.sessions
            .get(key)
            .is_some_and(|session| session.find_turn(event.turn_id()).is_some())
    }

    /// Moves the event's turn to the event's session if it is open in another, and returns whether
    /// it was.
    ///
    /// A host gives a session a new id when it compresses the history, even in mid-turn. The turn
    /// keeps its own id, which begins with the old session's id and a colon.
    fn follow_rename(
        &mut self,
        key: &SessionKey,
        event: &EncodedEvent,
        activity: &Activity,
    ) -> bool {
        let Some(source) = &activity.source else {
            return false;
        };
        // The old session's id may itself hold colons, so each one is tried.
        for (colon, _) in event.turn_id().match_indices(':') {
            let old_key = SessionKey::new(key.profile(), &event.turn_id()[..colon]);
            if let Some(old) = self.sessions.get_mut(&old_key)
                && let Some(index) = old.find_turn(event.turn_id())
                && old.turns[index].last.is_from(&source.id)
            {
                let turn = old.turns.remove(index);
                self.closer.note_change(&old_key, activity);
                self.claim_session_for(event, key, activity);
                if let Some(session) = self.sessions.get_mut(key) {
                    session.turns.push(turn);
                }
                return true;
            }
        }
        false
    }

    /// Opens the session if need be, and makes it belong to the source of `activity`.
    fn claim_session(&mut self, key: &SessionKey, activity: &Activity) -> &mut Session {
        if !self.sessions.contains_key(key) && self.sessions.len() >= self.limits.max_sessions {
            self.evict(activity.at);
        }
        let session = self
            .sessions
            .entry(key.clone())
            .or_insert_with(|| Box::new(Session::new(activity.clone())));
        // The previous source must hear too, or it would restate a session that it no longer has.
        self.closer.note_change(key, &session.last);
        self.closer.note_change(key, activity);
        session.last = activity.clone();
        session
    }

    /// The same, and keeps what `event` says about the session.
    fn claim_session_for(&mut self, event: &EncodedEvent, key: &SessionKey, activity: &Activity) {
        self.claim_session(key, activity);
        if let Some(session) = self.sessions.get_mut(key) {
            session.learn_from(event, &mut self.labels);
        }
    }

    fn open_turn(&mut self, key: &SessionKey, event: &EncodedEvent, activity: &Activity) {
        self.claim_session_for(event, key, activity);
        let Some(session) = self.sessions.get_mut(key) else {
            return;
        };
        // A source sends events again after the broker restarts. A repeated start is no new turn.
        if !event.turn_id().is_empty() && session.find_turn(event.turn_id()).is_some() {
            return;
        }

        // Other turns may go on beside the new one, unless they have failed or have no id by which
        // their events could be told apart.
        let is_full = session.turns.len() >= MAX_TURNS_PER_SESSION;
        let reason_for = |index, turn: &Turn| {
            if turn.has_failed() || turn.id().is_empty() {
                Some(CloseReason::NewTurn)
            } else if is_full && index == 0 {
                Some(CloseReason::Evicted)
            } else {
                None
            }
        };
        self.closer
            .close_turns(key, session, activity.at, reason_for);

        let state = OpenTurn {
            turn_id: event.turn_id().to_owned(),
            task_id: hooks::label(event, "task_id").unwrap_or_default(),
            ..OpenTurn::default()
        };
        let user_message = self.closer.keep_user_message(event);
        session
            .turns
            .push(Turn::new(state, activity.clone(), user_message));
    }

    /// Opens a turn whose start was lost, or came before anyone observed the profile.
    fn open_turn_midway(
        &mut self,
        key: &SessionKey,
        milestone: Milestone,
        event: &EncodedEvent,
        activity: &Activity,
    ) {
        self.open_turn(key, event, activity);
        // If only the end is seen, the answer was missed too, unless the end says there was none.
        if milestone == Milestone::TurnEnd
            && let Some(session) = self.sessions.get_mut(key)
            && let Some(turn) = session.turns.last_mut()
        {
            turn.is_answered = hooks::field(event, "completed") != Some(false);
        }
    }

    fn advance_turn(
        &mut self,
        key: &SessionKey,
        milestone: Option<Milestone>,
        event: &EncodedEvent,
        activity: &Activity,
    ) {
        let Some(session) = self.sessions.get_mut(key) else {
            return;
        };
        let Some(index) = session.find_turn(event.turn_id()) else {
            return;
        };
        session.last.advance_to(activity);
        let turn = &mut session.turns[index];
        turn.last.advance_to(activity);

        let Some(milestone) = milestone else { return };
        turn.advance(milestone, event);
        self.closer.note_change(key, &turn.last);
        if milestone == Milestone::TurnEnd {
            // The reason is used only if the turn turns out to lack its answer.
            let interrupted = hooks::field(event, "interrupted") == Some(true);
            let reason = CloseReason::NoAnswer { interrupted };
            self.closer
                .close_turns(key, session, activity.at, |other, _| {
                    (other == index).then_some(reason)
                });
        }
    }

    /// The host has ended a session. Returns whether that is late.
    fn end_session(&mut self, key: &SessionKey, now: Instant) -> bool {
        let Some(mut session) = self.sessions.remove(key) else {
            return self.closer.has_closed_session(key);
        };
        self.closer
            .close_session(key, &mut session, CloseReason::SessionFinalized, now);
        false
    }

    /// Closes the sessions that were heard of least recently.
    fn evict(&mut self, now: Instant) {
        let mut by_age: Vec<(Instant, &SessionKey)> = self
            .sessions
            .iter()
            .map(|(key, session)| (session.last.at, key))
            .collect();
        let last = by_age.len() / EVICTED_ONE_IN;
        by_age.select_nth_unstable(last);
        let oldest: Vec<SessionKey> = by_age[..=last]
            .iter()
            .map(|&(_, key)| key.clone())
            .collect();

        for key in oldest {
            if let Some(mut session) = self.sessions.remove(&key) {
                self.closer
                    .close_session(&key, &mut session, CloseReason::Evicted, now);
            }
        }
    }
}

#[cfg(test)]
mod tests;
