//! Decides which events get a message of their own, and when the others are summarised.

use std::time::Duration;

use tokio::time::Instant;

/// How long the first summary of a flood waits for the rest of it.
const FIRST_SUMMARY_AFTER: Duration = Duration::from_secs(10);

/// At most `max` messages go out in each window of the length `within`.
#[derive(Clone, Copy)]
pub(super) struct Allowance {
    pub(super) max: u32,
    pub(super) within: Duration,
}

pub(super) struct Flood {
    allowance: Allowance,
    /// When the window began, and how many messages it has had.
    window: Option<(Instant, u32)>,
    last_summary: Option<Instant>,
}

impl Flood {
    pub(super) fn new(allowance: Allowance) -> Self {
        Self {
            allowance,
            window: None,
            last_summary: None,
        }
    }

    pub(super) fn has_room(&self, now: Instant) -> bool {
        self.current_window(now).1 < self.allowance.max
    }

    /// A message counts once it is taken or refused for good, so retries do not turn into a
    /// summary.
    pub(super) fn note_message(&mut self, now: Instant) {
        let (start, messages) = self.current_window(now);
        self.window = Some((start, messages + 1));
    }

    pub(super) fn note_summary(&mut self, now: Instant) {
        self.last_summary = Some(now);
    }

    /// Returns when a summary that begins `now` is to be sent. A long flood gets one in each
    /// window.
    pub(super) fn summary_due(&self, now: Instant) -> Instant {
        let within = self.allowance.within;
        let soonest = now + FIRST_SUMMARY_AFTER.min(within);
        self.last_summary
            .map_or(soonest, |last| soonest.max(last + within))
    }

    fn current_window(&self, now: Instant) -> (Instant, u32) {
        let is_open = |&(start, _): &(Instant, u32)| now < start + self.allowance.within;
        self.window.filter(is_open).unwrap_or((now, 0))
    }
}
