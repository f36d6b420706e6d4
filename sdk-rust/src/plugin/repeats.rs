//! Remembers which events were handled, so that an event whose acknowledgement was lost is not
//! handled twice.

use std::sync::Arc;

use hashlink::LruCache;
use parking_lot::Mutex;

/// How many ids are remembered. The broker can repeat only what is unacknowledged, which is far
/// less.
const CAPACITY: usize = 8192;

/// The ids of the latest events. Clones share one set.
#[derive(Clone)]
pub(super) struct Repeats(Arc<Mutex<LruCache<Arc<str>, ()>>>);

impl Default for Repeats {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(LruCache::new(CAPACITY))))
    }
}

impl Repeats {
    pub(super) fn contains(&self, id: &str) -> bool {
        self.0.lock().contains_key(id)
    }

    /// Remembers an id, and forgets the oldest if there are too many. Events without an id cannot
    /// be told apart, and never count as repeats.
    pub(super) fn remember(&self, id: Arc<str>) {
        let mut ids = self.0.lock();
        if !id.is_empty() && !ids.contains_key(&id) {
            ids.insert(id, ());
        }
    }
}
