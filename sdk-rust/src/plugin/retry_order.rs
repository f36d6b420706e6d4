//! Keeps a session's events in order across a retry.
//!
//! When a handler asks for a retry, later events of the session may already be on their way. Those
//! are *deferred*: they are answered with a retry too, and no handler sees them. The deferring ends
//! with the delivery that the broker marks as resuming the session. That an item comes a second
//! time proves nothing, since a durable queue may hold it twice after a crash.

use hashlink::LruCache;

use super::item::ItemKey;

/// How many sessions may wait. A session matters only while its later events are on their way, so
/// the one that has been silent longest can be forgotten.
const MAX_SESSIONS: usize = 8192;

#[derive(PartialEq, Eq, Hash)]
struct Session {
    profile: String,
    id: String,
}

impl Session {
    fn new(key: &ItemKey) -> Self {
        Self {
            profile: key.profile().to_owned(),
            id: key.session_id().to_owned(),
        }
    }
}

/// The sessions of one stream that wait for a retry.
pub(super) struct RetryOrder(LruCache<Session, ()>);

impl Default for RetryOrder {
    fn default() -> Self {
        Self(LruCache::new(MAX_SESSIONS))
    }
}

impl RetryOrder {
    /// Notes that an item is being answered with a retry.
    pub(super) fn handle_retry(&mut self, key: &ItemKey) {
        self.0.insert(Session::new(key), ());
    }

    /// Whether an item may be handled now. If not, it must be deferred.
    pub(super) fn admit(&mut self, key: &ItemKey, resumes: bool) -> bool {
        if self.0.is_empty() {
            return true;
        }
        let session = Session::new(key);
        if resumes {
            self.0.remove(&session);
        }
        !self.0.contains_key(&session)
    }
}
