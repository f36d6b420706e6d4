//! Carries open turns across a restart of the broker.
//!
//! Each acknowledgement gives its source *news*: the state of those of its sessions that have
//! changed. After a reconnect the source *restates* the latest news. A source never interprets what
//! it restates, so the rules of closing live only in the tracker. The broker's ledger has the same
//! news, for a source that does not come back.

use std::{sync::Arc, time::Instant};

use hookwire_proto::v1::{OpenSession, Source};
use prost::Message;

use super::{
    MAX_ID_BYTES, MAX_TURNS_PER_SESSION, Tracker, UNARY_CALLERS,
    session::{Activity, Labels, SessionKey},
    turn::Turn,
};

/// A restated session or turn that is larger than this was not written by a broker.
const MAX_RESTATED_BYTES: usize = 4 * MAX_ID_BYTES;
/// How many sessions one acknowledgement tells of, so that it fits well within a frame.
const MAX_NEWS: usize = 2048;

impl Tracker {
    /// Takes the news that the source has yet to be told.
    pub fn take_news(&mut self, source_id: &str) -> Vec<OpenSession> {
        let mut news = Vec::new();
        let Some(changed) = self.closer.news.get_mut(source_id) else {
            return news;
        };
        while news.len() < MAX_NEWS
            && let Some(key) = changed.pop_first()
        {
            let Some(session) = self.sessions.get(&key) else {
                news.push(OpenSession {
                    profile: key.profile().into(),
                    session_id: key.session_id().into(),
                    closed: true,
                    ..OpenSession::default()
                });
                continue;
            };
            let turns = session.turns.iter();
            let own_turns = turns.filter(|turn| turn.last.is_from(source_id));
            news.push(OpenSession {
                // To this source, a session that another source has taken over is closed.
                closed: !session.involves(source_id),
                turns: own_turns.map(Turn::state).collect(),
                ..session.describe(&key)
            });
        }
        news
    }

    /// A source has reconnected, and may have missed the latest news of any of its sessions.
    pub fn handle_reconnect(&mut self, source: &Source) {
        for (key, session) in &self.sessions {
            if session.involves(&source.id) {
                self.closer.note_change_for(key, &source.id);
            }
        }
    }

    /// A source says that a session was open when a broker last told it. If that broker was this
    /// one, the tracker's own knowledge is newer, and stands.
    pub fn handle_restatement(
        &mut self,
        mut restated: OpenSession,
        source: &Arc<Source>,
        unix_nano: i64,
        now: Instant,
    ) {
        let key = SessionKey::new(&restated.profile, &restated.session_id);
        let activity = Activity {
            at: now,
            unix_nano,
            source: (source.id != UNARY_CALLERS).then(|| Arc::clone(source)),
        };
        // Whatever becomes of the restatement, the source is told the outcome.
        self.closer.note_change(&key, &activity);

        let mut turns = std::mem::take(&mut restated.turns);
        turns.retain(|turn| {
            turn.encoded_len() <= MAX_RESTATED_BYTES
                && !self.closer.has_closed_turn(&key, &turn.turn_id)
        });
        if restated.session_id.is_empty() || restated.encoded_len() > MAX_RESTATED_BYTES {
            return;
        }

        if !self.sessions.contains_key(&key) {
            if self.closer.has_closed_session(&key) {
                return;
            }
            let labels = self.labels.share(Labels {
                model: restated.model,
                platform: restated.platform,
                parent_session_id: restated.parent_session_id,
            });
            let session = self.claim_session(&key, &activity);
            session.labels = Some(labels);
        }
        let Some(session) = self.sessions.get_mut(&key) else {
            return;
        };
        for state in turns {
            let is_known = session.find_turn(&state.turn_id).is_some();
            if !is_known && session.turns.len() < MAX_TURNS_PER_SESSION {
                session.turns.push(Turn::new(state, activity.clone(), None));
            }
        }
    }
}
