//! Follows turns and sessions, and supplies the closing events that the host leaves out. It is handed the time and does
//! no I/O. After each `handle_*`, deliver what [`Tracker::take_synthetic`] gives, ahead of the event that was handled.

mod lifecycle;
mod session;

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    hash::{BuildHasher, RandomState},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use hookwire_proto::v1::{Event, OpenSession, OpenTurn, Source};
use tokio::{sync::Semaphore, time::Instant};

use lifecycle::Step;
pub(crate) use lifecycle::{Reason, needed_hooks};
use session::{Activity, Origin, Session, Turn};

const MAX_TURNS_PER_SESSION: usize = 8;
/// An event with a longer id is delivered, and opens nothing.
const MAX_ID_BYTES: usize = 512;
/// A longer user message is not kept for a synthetic `post_llm_call`, nor one that would take all of them over the total.
const MAX_MESSAGE_BYTES: usize = 64 << 10;
const MAX_MESSAGES_BYTES: usize = 16 << 20;
/// At least this many closes are remembered, in order to flag what comes late.
const REMEMBERED_CLOSES: usize = 100_000;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Timeouts {
    /// After an API error with no retry left. A fallback provider's request comes sooner.
    pub(crate) after_error: Duration,
    pub(crate) idle_turn: Duration,
    pub(crate) idle_session: Duration,
    pub(crate) max_sessions: usize,
}

impl Default for Timeouts {
    fn default() -> Self {
        let minutes = |count: u64| Duration::from_secs(60 * count);
        Self {
            after_error: Duration::from_secs(10),
            idle_turn: minutes(15),
            idle_session: minutes(60),
            max_sessions: 100_000,
        }
    }
}

/// A profile and a session id.
type Key = (Box<str>, Box<str>);

pub(crate) struct Tracker {
    pub(crate) timeouts: Timeouts,
    sessions: HashMap<Key, Box<Session>>,
    message_room: Arc<Semaphore>,
    outcome: Outcome,
}

/// All that a close leaves behind.
#[derive(Default)]
struct Outcome {
    synthetic: Vec<Event>,
    /// By source id, the sessions of which that source has yet to be told the news.
    changed: HashMap<String, BTreeSet<Key>>,
    /// Hashes of what was closed: the newer generation, and the older.
    closed: [HashSet<u64>; 2],
    hasher: RandomState,
}

impl Outcome {
    /// `turn_id` is `None` for the session itself.
    fn was_closed(&self, key: &Key, turn_id: Option<&str>) -> bool {
        let hash = self.hasher.hash_one((key, turn_id));
        self.closed
            .iter()
            .any(|generation| generation.contains(&hash))
    }

    fn note_closed(&mut self, key: &Key, turn_id: Option<&str>) {
        if self.closed[0].len() >= REMEMBERED_CLOSES {
            self.closed[1] = std::mem::take(&mut self.closed[0]);
        }
        self.closed[0].insert(self.hasher.hash_one((key, turn_id)));
    }

    fn note_changed(&mut self, key: &Key, origin: &Origin) {
        if let Some(source) = origin {
            self.changed
                .entry(source.id.clone())
                .or_default()
                .insert(key.clone());
        }
    }

    /// Closes each turn for which `reason` gives one.
    fn close_turns(
        &mut self,
        key: &Key,
        session: &mut Session,
        moment: Instant,
        reason: impl Fn(usize, &Turn) -> Option<Reason>,
    ) {
        for (index, turn) in std::mem::take(&mut session.turns).into_iter().enumerate() {
            let Some(reason) = reason(index, &turn) else {
                session.turns.push(turn);
                continue;
            };
            self.note_closed(key, Some(&turn.state.turn_id));
            self.note_closed(key, Some(""));
            self.note_changed(key, &turn.last.origin);
            self.synthetic
                .extend(session.close_turn(key, turn, reason, moment));
        }
    }

    fn close_session(&mut self, key: &Key, session: &mut Session, reason: Reason, moment: Instant) {
        self.close_turns(key, session, moment, |_, _| Some(reason));
        self.note_closed(key, None);
        self.note_changed(key, &session.last.origin);
        self.synthetic.extend(
            (reason != Reason::SessionFinalized).then(|| session.finalize(key, reason, moment)),
        );
    }
}

impl Tracker {
    pub(crate) fn new(timeouts: Timeouts) -> Self {
        let message_room = Arc::new(Semaphore::new(MAX_MESSAGES_BYTES));
        Self {
            timeouts,
            sessions: HashMap::new(),
            message_room,
            outcome: Outcome::default(),
        }
    }

    pub(crate) fn take_synthetic(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.outcome.synthetic)
    }

    /// Follows one event, and says whether it is late.
    pub(crate) fn handle_event(&mut self, event: &Event, origin: Origin, now: Instant) -> bool {
        let ids = [&event.session_id, &event.turn_id, &event.parent_session_id];
        if event.session_id.is_empty() || ids.iter().any(|id| id.len() > MAX_ID_BYTES) {
            return false;
        }
        let (key, step) = (
            (
                event.profile.as_str().into(),
                event.session_id.as_str().into(),
            ),
            lifecycle::step(&event.hook),
        );
        let activity = Activity {
            at: now,
            unix_nano: event.time_unix_nano,
            origin,
        };
        let find_turn = |this: &Self| {
            this.sessions
                .get(&key)
                .and_then(|session| session.find_turn(&event.turn_id))
        };
        let open_turn = find_turn(self).or_else(|| {
            self.follow_rename(&key, event, &activity)
                .and(find_turn(self))
        });
        match (step, open_turn) {
            (Some(Step::SessionEnd), _) => return self.finalize(&key, activity),
            (Some(Step::SessionStart), _) => _ = self.touch(&key, event, &activity),
            (Some(Step::TurnStart), _) => self.open_turn(&key, event, &activity),
            (_, Some(_)) => {}
            (None, None) => {
                return !event.turn_id.is_empty()
                    && self.outcome.was_closed(&key, Some(&event.turn_id));
            }
            (Some(_), None) if self.outcome.was_closed(&key, Some(&event.turn_id)) => return true,
            (Some(_), None) if event.turn_id.is_empty() => return false,
            // Its start was lost, or came before anyone observed this profile.
            (Some(step), None) => {
                self.open_turn(&key, event, &activity);
                if let (Step::TurnEnd, Some(turn)) = (
                    step,
                    self.sessions
                        .get_mut(&key)
                        .and_then(|it| it.turns.last_mut()),
                ) {
                    turn.state.answered = lifecycle::field(event, "completed") != Some(false);
                }
            }
        }
        if step != Some(Step::SessionStart) {
            self.advance_turn(&key, step, event, activity);
        }
        false
    }

    fn advance_turn(&mut self, key: &Key, step: Option<Step>, event: &Event, activity: Activity) {
        let Some(session) = self.sessions.get_mut(key) else {
            return;
        };
        let Some(index) = session.find_turn(&event.turn_id) else {
            return;
        };
        let (now, turn) = (activity.at, &mut session.turns[index]);
        (turn.last.at, turn.last.unix_nano) = (now, activity.unix_nano);
        (session.last.at, session.last.unix_nano) = (now, activity.unix_nano);
        let Some(step) = step else { return };
        turn.advance(step, event);
        self.outcome.note_changed(key, &turn.last.origin);
        if step == Step::TurnEnd {
            let reason = Reason::NoAnswer {
                interrupted: lifecycle::field(event, "interrupted") == Some(true),
            };
            self.outcome.close_turns(key, session, now, |other, _| {
                (other == index).then_some(reason)
            });
        }
    }

    /// Hermes gives a session a new id when it compresses the history, also in mid-turn. The turn keeps its own id, which
    /// starts with that of the session in which it began, and so can be moved to the new one.
    fn follow_rename(&mut self, key: &Key, event: &Event, activity: &Activity) -> Option<()> {
        let source_id = &activity.origin.as_ref()?.id;
        let mut beginnings = event
            .turn_id
            .match_indices(':')
            .map(|(end, _)| &event.turn_id[..end]);
        let (old_key, turn) = beginnings.find_map(|old_id| {
            let old_key = (key.0.clone(), old_id.into());
            let old = self.sessions.get_mut(&old_key)?;
            let index = old
                .find_turn(&event.turn_id)
                .filter(|&index| old.turns[index].last.is_from(source_id))?;
            Some((old_key, old.turns.remove(index)))
        })?;
        self.outcome.note_changed(&old_key, &activity.origin);
        self.touch(key, event, activity).turns.push(turn);
        Some(())
    }

    /// Opens the event's session if need be, and makes it this origin's.
    fn touch(&mut self, key: &Key, event: &Event, activity: &Activity) -> &mut Session {
        if !self.sessions.contains_key(key) && self.sessions.len() >= self.timeouts.max_sessions {
            self.evict(activity.at);
        }
        let session = self
            .sessions
            .entry(key.clone())
            .or_insert_with(|| Box::new(Session::new(activity.clone())));
        self.outcome.note_changed(key, &session.last.origin);
        self.outcome.note_changed(key, &activity.origin);
        session.last = activity.clone();
        let parent = Some(event.parent_session_id.clone()).filter(|parent| !parent.is_empty());
        let (model, platform) = (
            lifecycle::label(event, "model"),
            lifecycle::label(event, "platform"),
        );
        for (known, given) in [
            (&mut session.model, model),
            (&mut session.platform, platform),
            (&mut session.parent_session_id, parent),
        ] {
            *known = given.map_or_else(|| std::mem::take(known), Into::into);
        }
        session
    }

    fn open_turn(&mut self, key: &Key, event: &Event, activity: &Activity) {
        let user_message = event
            .payload
            .get("user_message")
            .filter(|text| text.len() <= MAX_MESSAGE_BYTES)
            .and_then(|text| {
                let room = Arc::clone(&self.message_room)
                    .try_acquire_many_owned(text.len() as u32)
                    .ok()?;
                // A copy, as the slice would keep its whole batch in memory.
                Some((Bytes::copy_from_slice(text), room))
            });
        let task_id = lifecycle::label(event, "task_id").unwrap_or_default();
        let state = OpenTurn {
            turn_id: event.turn_id.clone(),
            task_id,
            ..OpenTurn::default()
        };

        let is_full = self.touch(key, event, activity).turns.len() >= MAX_TURNS_PER_SESSION;
        let Some(session) = self.sessions.get_mut(key) else {
            return;
        };
        // A repeated start, from a source that sends again after a broker's restart, is not a new turn.
        if !event.turn_id.is_empty() && session.find_turn(&event.turn_id).is_some() {
            return;
        }
        self.outcome
            .close_turns(key, session, activity.at, |index, turn| match turn {
                _ if turn.has_failed() || turn.state.turn_id.is_empty() => Some(Reason::NewTurn),
                _ => (is_full && index == 0).then_some(Reason::Evicted),
            });
        session.turns.reserve_exact(1);
        session.turns.push(Turn {
            state,
            last: activity.clone(),
            user_message,
        });
    }

    fn finalize(&mut self, key: &Key, activity: Activity) -> bool {
        let Some(mut session) = self.sessions.remove(key) else {
            return self.outcome.was_closed(key, None);
        };
        self.outcome
            .close_session(key, &mut session, Reason::SessionFinalized, activity.at);
        false
    }

    /// Closes the sessions that were heard of least recently: a few at once, so that the search is rare.
    fn evict(&mut self, now: Instant) {
        let mut by_age: Vec<_> = self
            .sessions
            .iter()
            .map(|(key, session)| (session.last.at, key))
            .collect();
        let last = by_age.len() / 64;
        by_age.select_nth_unstable(last);
        for key in by_age[..=last]
            .iter()
            .map(|(_, key)| Key::clone(key))
            .collect::<Vec<_>>()
        {
            if let Some(mut session) = self.sessions.remove(&key) {
                self.outcome
                    .close_session(&key, &mut session, Reason::Evicted, now);
            }
        }
    }

    /// Call it about once a second.
    pub(crate) fn handle_tick(&mut self, now: Instant) {
        let Self {
            sessions,
            outcome,
            timeouts,
            ..
        } = self;
        sessions.retain(|key, session| {
            if session
                .turns
                .iter()
                .any(|turn| turn.expiry(now, timeouts).is_some())
            {
                outcome.close_turns(key, session, now, |_, turn| turn.expiry(now, timeouts));
            }
            let is_idle =
                session.turns.is_empty() && now - session.last.at >= timeouts.idle_session;
            if is_idle {
                outcome.close_session(key, session, Reason::Idle, now);
            }
            !is_idle
        });
    }

    /// A source has gone, and was last heard from at `moment`. A session that another source is using stays open.
    pub(crate) fn handle_source_end(&mut self, source_id: &str, reason: Reason, moment: Instant) {
        let outcome = &mut self.outcome;
        self.sessions.retain(|key, session| {
            if session
                .turns
                .iter()
                .any(|turn| turn.last.is_from(source_id))
            {
                outcome.close_turns(key, session, moment, |_, turn| {
                    turn.last.is_from(source_id).then_some(reason)
                });
            }
            match (session.last.is_from(source_id), session.turns.last()) {
                (false, _) => {}
                (true, Some(other)) => session.last = other.last.clone(),
                (true, None) => {
                    outcome.close_session(key, session, reason, moment);
                    return false;
                }
            }
            true
        });
        outcome.changed.remove(source_id);
    }

    /// A source says that this was open when a broker last told it. If that was this broker, we know better.
    pub(crate) fn handle_restatement(
        &mut self,
        mut state: OpenSession,
        source: &Arc<Source>,
        unix_nano: i64,
        now: Instant,
    ) {
        let key: Key = (
            state.profile.as_str().into(),
            state.session_id.as_str().into(),
        );
        let last = Activity {
            at: now,
            unix_nano,
            origin: Some(Arc::clone(source)),
        };
        self.outcome.note_changed(&key, &last.origin);
        let mut turns = std::mem::take(&mut state.turns);
        turns.retain(|turn| !self.outcome.was_closed(&key, Some(&turn.turn_id)));
        let is_plausible =
            prost::Message::encoded_len(&state) <= 4 * MAX_ID_BYTES && !key.1.is_empty();
        if !is_plausible
            || (!self.sessions.contains_key(&key) && self.outcome.was_closed(&key, None))
        {
            return;
        }
        if !self.sessions.contains_key(&key) {
            let session = self.touch(&key, &Event::default(), &last);
            (session.model, session.platform) = (state.model.into(), state.platform.into());
            session.parent_session_id = state.parent_session_id.into();
        }
        let Some(session) = self.sessions.get_mut(&key) else {
            return;
        };
        for state in turns
            .into_iter()
            .filter(|turn| prost::Message::encoded_len(turn) <= 4 * MAX_ID_BYTES)
        {
            if session.find_turn(&state.turn_id).is_none()
                && session.turns.len() < MAX_TURNS_PER_SESSION
            {
                session.turns.push(Turn {
                    state,
                    last: last.clone(),
                    user_message: None,
                });
            }
        }
    }

    /// A source has reconnected, and may have missed the last news of any of its sessions.
    pub(crate) fn handle_reconnect(&mut self, source: &Arc<Source>) {
        for (key, _) in self
            .sessions
            .iter()
            .filter(|(_, session)| session.involves(&source.id))
        {
            self.outcome.note_changed(key, &Some(Arc::clone(source)));
        }
    }

    /// The news for a source to keep, and to restate if it meets another broker: as much as fits well in one frame.
    pub(crate) fn take_news(&mut self, source_id: &str) -> Vec<OpenSession> {
        let Some(changed) = self.outcome.changed.get_mut(source_id) else {
            return Vec::new();
        };
        let news = |key: Key| match self.sessions.get(&key) {
            Some(session) => session.as_known_to(&key, source_id),
            None => OpenSession {
                profile: key.0.into(),
                session_id: key.1.into(),
                closed: true,
                ..OpenSession::default()
            },
        };
        std::iter::from_fn(|| changed.pop_first())
            .take(2048)
            .map(news)
            .collect()
    }
}

#[cfg(test)]
mod tests;
