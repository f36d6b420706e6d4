//! Closes turns and sessions, and holds all that a close leaves behind: the synthetic events, the
//! memory of what was closed, and the news for the sources.
//!
//! Every turn leaves the tracker through [`Closer::close_turns`].

use std::{
    collections::{BTreeSet, HashMap},
    hash::{BuildHasher, RandomState},
    time::Instant,
};

use bytes::Bytes;
use hashlink::LruCache;
use hookwire_proto::{canonical::EncodedEvent, v1::Event};

use super::{
    session::{Activity, Session, SessionKey},
    synthetic::{CloseReason, SyntheticEvents},
    turn::Turn,
};
use crate::id;

/// How many closes are remembered, in order to mark the events that come late.
const REMEMBERED_CLOSES: usize = 100_000;
/// A longer user message is not kept for a synthetic `post_llm_call`.
const MAX_MESSAGE_BYTES: usize = 64 << 10;
/// The limit on all kept user messages together.
const MAX_TOTAL_MESSAGE_BYTES: usize = 16 << 20;

pub(super) struct Closer {
    /// The events that have been made, and have yet to be delivered.
    pub(super) synthetic: Vec<Event>,
    /// By source id, the sessions that have changed since that source was last told of them.
    pub(super) news: HashMap<String, BTreeSet<SessionKey>>,
    /// Hashes of the turns and sessions that were closed.
    closed: LruCache<u64, ()>,
    hasher: RandomState,
    /// The size of the user messages that open turns hold.
    message_bytes: usize,
}

impl Closer {
    pub(super) fn new() -> Self {
        Self {
            synthetic: Vec::new(),
            news: HashMap::new(),
            closed: LruCache::new(REMEMBERED_CLOSES),
            hasher: RandomState::new(),
            message_bytes: 0,
        }
    }

    pub(super) fn has_closed_turn(&self, key: &SessionKey, turn_id: &str) -> bool {
        self.closed.contains_key(&self.hash(key, Some(turn_id)))
    }

    pub(super) fn has_closed_session(&self, key: &SessionKey) -> bool {
        self.closed.contains_key(&self.hash(key, None))
    }

    /// Notes that the source of `activity` is to be told the state of the session.
    pub(super) fn note_change(&mut self, key: &SessionKey, activity: &Activity) {
        self.note_change_for(key, activity.source_id());
    }

    pub(super) fn note_change_for(&mut self, key: &SessionKey, source_id: &str) {
        let sessions = self.news.entry(source_id.to_owned()).or_default();
        sessions.insert(key.clone());
    }

    /// Returns the event's user message for its turn to hold, if there is room. The room is free
    /// again when the turn is closed.
    pub(super) fn keep_user_message(&mut self, event: &EncodedEvent) -> Option<Box<[u8]>> {
        let text = event.field("user_message")?;
        let total = self.message_bytes + text.len();
        if text.len() > MAX_MESSAGE_BYTES || total > MAX_TOTAL_MESSAGE_BYTES {
            return None;
        }
        self.message_bytes = total;
        Some(text.into())
    }

    /// Closes each turn for which `reason_for` gives a reason. `reason_for` is handed the turn's
    /// index and the turn.
    pub(super) fn close_turns(
        &mut self,
        key: &SessionKey,
        session: &mut Session,
        moment: Instant,
        reason_for: impl Fn(usize, &Turn) -> Option<CloseReason>,
    ) {
        for (index, turn) in std::mem::take(&mut session.turns).into_iter().enumerate() {
            match reason_for(index, &turn) {
                Some(reason) => self.close_turn(key, session, turn, reason, moment),
                None => session.turns.push(turn),
            }
        }
    }

    /// Closes a session, which the caller removes from the tracker.
    pub(super) fn close_session(
        &mut self,
        key: &SessionKey,
        session: &mut Session,
        reason: CloseReason,
        moment: Instant,
    ) {
        self.close_turns(key, session, moment, |_, _| Some(reason));
        self.closed.insert(self.hash(key, None), ());
        self.note_change(key, &session.last);

        let has_real_end = reason == CloseReason::SessionFinalized;
        if !has_real_end {
            let events = SyntheticEvents {
                session: &session.describe(key),
                reason,
                time_unix_nano: session.last.unix_nano_at(moment),
            };
            self.synthetic.push(Event {
                source: session.last.source.as_deref().cloned(),
                ..events.on_session_finalize()
            });
        }
    }

    /// Makes the events that `turn` lacks: its answer, its end, or both.
    fn close_turn(
        &mut self,
        key: &SessionKey,
        session: &Session,
        turn: Turn,
        mut reason: CloseReason,
        mut moment: Instant,
    ) {
        let state = turn.state();
        self.closed.insert(self.hash(key, Some(turn.id())), ());
        // An event without a turn id belongs to the newest turn, so it is now late as well.
        self.closed.insert(self.hash(key, Some("")), ());
        self.note_change(key, &turn.last);
        self.message_bytes -= turn.user_message.as_ref().map_or(0, |text| text.len());

        let has_real_end = matches!(reason, CloseReason::NoAnswer { .. });
        // However the broker came to notice, a turn that ran out of retries ended there and then.
        if state.gave_up && !has_real_end {
            reason = CloseReason::ApiError;
            moment = turn.last.at;
        }
        let events = SyntheticEvents {
            session: &session.describe(key),
            reason,
            time_unix_nano: turn.last.unix_nano_at(moment),
        };
        if !state.answered {
            let answer = events.post_llm_call(&state, turn.user_message.map(Bytes::from));
            self.push_turn_event(answer, &turn.last);
        }
        if !has_real_end {
            self.push_turn_event(events.on_session_end(&state), &turn.last);
        }
    }

    fn push_turn_event(&mut self, mut event: Event, last: &Activity) {
        if let Some(source) = &last.source {
            // The source may restate this turn to the next broker, which then closes it again. With
            // a derived id, an observer can see that the second close is a repeat.
            if !event.turn_id.is_empty() {
                event.id = id::derived(&[
                    &source.id,
                    &event.profile,
                    &event.session_id,
                    &event.turn_id,
                    &event.hook,
                ]);
            }
            event.source = Some(source.as_ref().clone());
        }
        self.synthetic.push(event);
    }

    /// `turn_id` is `None` for the session itself.
    fn hash(&self, key: &SessionKey, turn_id: Option<&str>) -> u64 {
        self.hasher.hash_one((key, turn_id))
    }
}
