//! Items that the observer has asked to be sent again later.
//!
//! Such an item goes back to its place, and holds up the rest of its session until the observer
//! has taken it, or until the queue's limits make a gap of it.

use std::time::{Duration, Instant};

use super::{Position, Queue, Sent, SessionKey};

/// The delay before an item's first retry. Each further delay is twice as long.
const FIRST_DELAY: Duration = Duration::from_millis(100);
/// The longest delay that the broker chooses by itself.
const MAX_BACKOFF: Duration = Duration::from_secs(30);
/// The longest delay that an observer can ask for.
const MAX_ASKED_DELAY: Duration = Duration::from_secs(60 * 60);

/// The state of the oldest item of a session that the observer has refused.
pub(super) struct Retry {
    pub(super) number: u64,
    /// When the item is to be looked at again. This is `None` once that time has come.
    pub(super) due_at: Option<Instant>,
    expires_at: Option<Instant>,
    backoff: Duration,
}

impl Retry {
    /// Whether the session's item with this number may be sent.
    pub(super) fn allows(&self, number: u64) -> bool {
        number < self.number || (number == self.number && self.due_at.is_none())
    }

    /// Has the item wait until `time` at least, unless it expires before that.
    fn postpone(&mut self, time: Instant) {
        let time = self.expires_at.map_or(time, |expiry| expiry.min(time));
        self.due_at = self.due_at.max(Some(time));
    }
}

impl<R> Queue<R> {
    /// Puts back an item that the observer has refused, and that is to wait for `asked` at least.
    /// Returns `false` if the item was only refused because it follows another such item.
    pub(crate) fn retry(&mut self, sent: Sent<R>, asked: Duration, now: Instant) -> bool {
        let number = sent.position.number;
        let fresh = Retry {
            number,
            due_at: None,
            expires_at: sent.entry.item.expires_at(),
            backoff: FIRST_DELAY,
        };
        let is_oldest = self.edit(sent.position.slot, sent.ids, |session| {
            session.note_refusal();
            let mut retry = match session.retry.take() {
                Some(retry) if retry.number <= number => retry,
                Some(later) => Retry {
                    due_at: later.due_at,
                    ..fresh
                },
                None => fresh,
            };
            let is_oldest = retry.number == number;
            let mut delay = asked.min(MAX_ASKED_DELAY);
            if is_oldest {
                delay = delay.max(retry.backoff);
                retry.backoff = (retry.backoff * 2).min(MAX_BACKOFF);
            }
            retry.postpone(now + delay);
            session.retry = Some(retry);
            is_oldest
        });
        self.put_back(sent);
        is_oldest
    }

    /// Ends the retry of an item that stays in flight, if it has one.
    pub(crate) fn end_retry(&mut self, sent: &Sent<R>) {
        let Position { slot, number } = sent.position;
        self.edit(slot, sent.ids, |session| session.end_retry_of(number));
        self.resume(slot);
    }

    /// When the next retry is due.
    pub(crate) fn next_retry_at(&self) -> Option<Instant> {
        self.timers.first().map(|&(due_at, _)| due_at)
    }

    /// Lets the items whose retries are due be sent.
    pub(crate) fn release_retries(&mut self, now: Instant) {
        while let Some(&(due_at, key)) = self.timers.first()
            && due_at <= now
        {
            self.timers.pop_first();
            self.release(key);
        }
    }

    fn release(&mut self, key: SessionKey) {
        self.edit_existing(key, |session| {
            if let Some(retry) = &mut session.retry {
                retry.due_at = None;
            }
        });
    }
}
