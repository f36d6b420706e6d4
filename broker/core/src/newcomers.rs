//! How soon an unlisted profile may take the place of an idle one, when all places are taken.
//!
//! A real profile keeps its name, while a flood of invented names does not. So a name that has been
//! seen before may evict a profile sooner than a new name may, and a flood cannot keep it out
//! (promise P8).

use std::time::{Duration, Instant};

use hashlink::LruCache;

/// How long a profile must have been idle to make room for a name that has been seen before.
const IDLE_FOR_KNOWN: Duration = Duration::from_secs(2);
/// The same for a new name.
const IDLE_FOR_NEW: Duration = Duration::from_secs(10);
/// One call brings several events, so a name that comes back sooner than this is still new.
const KNOWN_AFTER: Duration = Duration::from_secs(1);
const MAX_EVICTED: usize = 4096;
const MAX_REFUSED: usize = 32_768;

/// The names that have recently lost a place, or have been refused one.
pub struct Newcomers {
    /// These are kept apart from the refused names, which a flood replaces far more quickly.
    evicted: LruCache<String, ()>,
    /// When each name was first refused.
    refused: LruCache<String, Instant>,
}

impl Default for Newcomers {
    fn default() -> Self {
        Self {
            evicted: LruCache::new(MAX_EVICTED),
            refused: LruCache::new(MAX_REFUSED),
        }
    }
}

impl Newcomers {
    /// Returns how long a profile must have been idle to be evicted for the one called `name`.
    pub fn idle_required(&self, name: &str, now: Instant) -> Duration {
        let refused_at = self.refused.peek(name);
        let is_back = refused_at.is_some_and(|&at| now - at >= KNOWN_AFTER);
        if is_back || self.evicted.contains_key(name) {
            IDLE_FOR_KNOWN
        } else {
            IDLE_FOR_NEW
        }
    }

    /// The profile called `name` has lost its place.
    pub fn handle_eviction(&mut self, name: &str) {
        self.evicted.insert(name.to_owned(), ());
    }

    /// The profile called `name` has found no place.
    pub fn handle_refusal(&mut self, name: &str, now: Instant) {
        if self.refused.get(name).is_none() {
            self.refused.insert(name.to_owned(), now);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::start_time;

    #[test]
    fn a_name_that_comes_back_goes_ahead_of_a_flood_of_new_ones() {
        let start = start_time();
        let later = start + KNOWN_AFTER;
        let mut newcomers = Newcomers::default();
        newcomers.handle_eviction("evicted");
        newcomers.handle_refusal("refused", start);
        assert_eq!(newcomers.idle_required("refused", start), IDLE_FOR_NEW);

        for number in 0..2 * MAX_REFUSED {
            newcomers.handle_refusal(&format!("invented{number}"), later);
            if number % 1000 == 0 {
                newcomers.handle_refusal("refused", later);
            }
        }
        assert_eq!(newcomers.refused.len(), MAX_REFUSED);
        assert_eq!(newcomers.idle_required("new", later), IDLE_FOR_NEW);
        for name in ["evicted", "refused"] {
            assert_eq!(newcomers.idle_required(name, later), IDLE_FOR_KNOWN);
        }
    }
}
