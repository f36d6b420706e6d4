//! Keeps a session's events in order across a retry.
//!
//! When a handler asks for a retry, later events of the session may already be on their way. Those
//! are *deferred*: they are answered with a retry too, and no handler sees them. The broker sends a
//! session again from its oldest item, so the deferring ends when any item comes a second time.
//! That need not be the first one, which may have become a gap or gone to another replica.

use std::{collections::HashSet, sync::Arc};

use hashlink::LruCache;

use super::item::ItemKey;

/// The most deliveries that a broker leaves unanswered on a stream. Once more than this have been
/// deferred, none can be left that was sent before the broker knew of the retry.
const MAX_IN_FLIGHT: usize = 4096;
/// How many sessions may wait. A session matters only while its later events are on their way, so
/// the one that has been silent longest can be forgotten.
const MAX_SESSIONS: usize = 2 * MAX_IN_FLIGHT;

#[derive(PartialEq, Eq, Hash)]
struct Session {
    profile: String,
    id: String,
}

impl Session {
    fn new(key: &ItemKey, session_id: &str) -> Self {
        Self {
            profile: key.profile.clone(),
            id: session_id.to_owned(),
        }
    }
}

/// The sessions of one stream that wait for a retry, each with the items that it has given back.
pub(super) struct RetryOrder(LruCache<Session, HashSet<Arc<ItemKey>>>);

impl Default for RetryOrder {
    fn default() -> Self {
        Self(LruCache::new(MAX_SESSIONS))
    }
}

impl RetryOrder {
    /// Notes that an item is being answered with a retry.
    pub(super) fn handle_retry(&mut self, key: &Arc<ItemKey>, session_id: &str) {
        let session = Session::new(key, session_id);
        let mut given_back = self.0.remove(&session).unwrap_or_default();
        given_back.insert(Arc::clone(key));
        self.0.insert(session, given_back);
    }

    /// Whether an item may be handled now. If not, it must be deferred.
    pub(super) fn admit(&mut self, key: &ItemKey, session_id: &str) -> bool {
        if self.0.is_empty() {
            return true;
        }
        let session = Session::new(key, session_id);
        let Some(given_back) = self.0.peek(&session) else {
            return true;
        };
        if !given_back.contains(key) && given_back.len() <= MAX_IN_FLIGHT {
            return false;
        }
        self.0.remove(&session);
        true
    }
}
