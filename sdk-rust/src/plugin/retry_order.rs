//! Keeps a session's events in order across a retry.
//!
//! When a handler asks for a retry, later events of the session may already be on their way. Those
//! are *deferred*: they are answered with a retry too, and no handler sees them. The broker sends a
//! session again from its oldest item, so the deferring ends when any item comes a second time.
//! That need not be the first one, which may have become a gap or gone to another replica.
//!
//! A gap does not name its session, so a retried gap defers the items of its whole profile.

use std::{collections::HashSet, sync::Arc};

use hashlink::LruCache;

use super::item::ItemKey;

/// The most deliveries that a broker leaves unanswered on a stream. Once more than this have been
/// deferred, none can be left that was sent before the broker knew of the retry.
const MAX_IN_FLIGHT: usize = 4096;
/// How many scopes may wait. A scope matters only while its later events are on their way, so the
/// one that has been silent longest can be forgotten.
const MAX_SCOPES: usize = 2 * MAX_IN_FLIGHT;

/// The items that wait behind a retry: those of one session, or of a whole profile.
#[derive(PartialEq, Eq, Hash)]
struct Scope {
    profile: String,
    session_id: Option<String>,
}

impl Scope {
    fn new(key: &ItemKey, session_id: Option<&str>) -> Self {
        Self {
            profile: key.profile.clone(),
            session_id: session_id.map(str::to_owned),
        }
    }
}

/// The scopes of one stream that wait for a retry, each with the items that it has given back.
pub(super) struct RetryOrder(LruCache<Scope, HashSet<Arc<ItemKey>>>);

impl Default for RetryOrder {
    fn default() -> Self {
        Self(LruCache::new(MAX_SCOPES))
    }
}

impl RetryOrder {
    /// Notes that an item is being answered with a retry. A gap has no `session_id`.
    pub(super) fn handle_retry(&mut self, key: &Arc<ItemKey>, session_id: Option<&str>) {
        let scope = Scope::new(key, session_id);
        let mut given_back = self.0.remove(&scope).unwrap_or_default();
        given_back.insert(Arc::clone(key));
        self.0.insert(scope, given_back);
    }

    /// Whether an item may be handled now. If not, it must be deferred.
    pub(super) fn admit(&mut self, key: &Arc<ItemKey>, session_id: Option<&str>) -> bool {
        if self.0.is_empty() {
            return true;
        }
        // An item that waits in its session is judged by that alone. Otherwise a gap that is
        // refused again and again could defer another session's event each time.
        let session = Scope::new(key, session_id);
        if self.0.contains_key(&session) {
            return self.passes(session, key);
        }
        self.passes(Scope::new(key, None), key)
    }

    fn passes(&mut self, scope: Scope, key: &Arc<ItemKey>) -> bool {
        let Some(given_back) = self.0.get_mut(&scope) else {
            return true;
        };
        let is_new = given_back.insert(Arc::clone(key));
        if is_new && given_back.len() <= MAX_IN_FLIGHT {
            return false;
        }
        self.0.remove(&scope);
        true
    }
}
