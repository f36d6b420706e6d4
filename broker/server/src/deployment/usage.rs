//! Whether an unlisted profile is in use, and whether it still has its place.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::clock;

/// One profile's usage, which lasts from one deployment to the next.
pub(super) struct Usage(Mutex<State>);

struct State {
    used_at: Instant,
    has_open_session: bool,
    /// When the last event of a session came whose end the broker will not hear of.
    untracked_session_at: Option<Instant>,
    is_evicted: bool,
}

impl Usage {
    pub(super) fn new() -> Self {
        Self(Mutex::new(State {
            used_at: clock::now(),
            has_open_session: false,
            untracked_session_at: None,
            is_evicted: false,
        }))
    }

    pub(super) fn note_use(&self) {
        self.0.lock().used_at = clock::now();
    }

    pub(super) fn set_has_open_session(&self, has_open_session: bool) {
        self.0.lock().has_open_session = has_open_session;
    }

    pub(super) fn note_untracked_session(&self) {
        self.0.lock().untracked_session_at = Some(clock::now());
    }

    /// Whether a session that the broker does not follow has had an event within `period`.
    pub(super) fn has_untracked_session(&self, period: Duration) -> bool {
        let at = self.0.lock().untracked_session_at;
        at.is_some_and(|at| clock::now() - at < period)
    }

    /// Returns how long the profile has been unused, or `None` if it is not to be evicted.
    pub(super) fn idle_for(&self, now: Instant) -> Option<Duration> {
        let state = self.0.lock();
        (!state.has_open_session && !state.is_evicted).then(|| now - state.used_at)
    }

    pub(super) fn is_evicted(&self) -> bool {
        self.0.lock().is_evicted
    }

    pub(super) fn set_evicted(&self, is_evicted: bool) {
        self.0.lock().is_evicted = is_evicted;
    }
}
