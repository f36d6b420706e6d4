//! Finds the event that crashes an observer, so that one such event does not stop all the others.
//!
//! The items that were in flight when a stream ended are *suspects*. They are sent again one at a
//! time, so that the next crash points to one of them. An event that is alone in flight at
//! [`STRIKES_OF_POISON`] disconnects becomes a gap.

use std::time::{Duration, Instant};

/// An event that was alone in flight at this many disconnects is taken to cause them.
pub(super) const STRIKES_OF_POISON: u8 = 3;

/// How long an observer may keep a suspect at first. An observer that keeps it for longer is taken
/// to acknowledge in batches, and to be waiting for more events.
const FIRST_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct PoisonSearch {
    /// How many more items are to be sent one at a time.
    suspects: usize,
    /// When the suspect that is in flight was sent.
    suspect_sent_at: Option<Instant>,
    /// How many disconnects with items in flight there have been since the last acknowledgement.
    fruitless_disconnects: u32,
}

impl PoisonSearch {
    /// Whether another item may be sent now.
    pub(super) fn allows_sending(&self) -> bool {
        self.suspect_sent_at.is_none()
    }

    pub(super) fn handle_sent(&mut self, now: Instant) {
        if self.suspects > 0 {
            self.suspect_sent_at = Some(now);
        }
    }

    pub(super) fn handle_acknowledgement(&mut self) {
        self.suspects = self.suspects.saturating_sub(1);
        self.suspect_sent_at = None;
        self.fruitless_disconnects = 0;
    }

    /// A stream has ended, and `requeued` of its items have gone back into the queue.
    pub(super) fn handle_disconnect(&mut self, requeued: usize) {
        self.suspects = self.suspects.max(requeued);
        self.suspect_sent_at = None;
        if requeued > 0 {
            self.fruitless_disconnects = self.fruitless_disconnects.saturating_add(1);
        }
    }

    /// Gives up the search if the observer has kept a suspect too long, and returns whether it did.
    pub(super) fn handle_tick(&mut self, now: Instant) -> bool {
        // An event may take a while to crash its observer, so each fruitless disconnect makes the
        // wait four times as long.
        let patience = FIRST_PATIENCE * 4_u32.pow(self.fruitless_disconnects.clamp(1, 5) - 1);
        let is_overdue = self
            .suspect_sent_at
            .is_some_and(|sent_at| now - sent_at >= patience);
        if is_overdue {
            self.suspects = 0;
            self.suspect_sent_at = None;
        }
        is_overdue
    }
}
