//! How far an observer has got in one partition. This does no I/O.
//!
//! An observer may answer out of order, but JetStream is told only of the unbroken run of answered
//! messages. Its record is then one number, from which the next broker can go on in order.

use std::{collections::BTreeMap, mem};

/// A `Token` is what acknowledges one message and all those before it.
pub(super) struct Progress<Token> {
    next: u64,
    /// The items that the observer has yet to answer, each by the number of its first message. The
    /// value is the token of the message before the item, if that message has been read.
    unanswered: BTreeMap<u64, Option<Token>>,
    /// The token of the last message that was read.
    last_read: Option<Token>,
}

impl<Token: Clone> Progress<Token> {
    pub(super) fn new(next: u64) -> Self {
        Self {
            next,
            unanswered: BTreeMap::new(),
            last_read: None,
        }
    }

    /// The number of the first message that has been neither fed nor replaced by a gap.
    pub(super) fn next(&self) -> u64 {
        self.next
    }

    /// The number from which a new consumer must read.
    pub(super) fn first_unanswered(&self) -> u64 {
        match self.unanswered.first_key_value() {
            Some((&number, _)) => number,
            None => self.next,
        }
    }

    /// Notes that one item is fed for the messages from [`Self::next`] to just before `end`.
    /// Returns the item's number, which is that of its first message.
    pub(super) fn handle_fed(&mut self, end: u64) -> u64 {
        let number = mem::replace(&mut self.next, end);
        self.unanswered.insert(number, self.last_read.clone());
        number
    }

    /// Notes the token of a message that has been fed, just now or through an earlier consumer.
    pub(super) fn handle_read(&mut self, number: u64, token: Token) {
        // A token dies with its consumer. So when a message is read again, the item after it needs
        // the new token.
        if let Some(token_before) = self.unanswered.get_mut(&(number + 1)) {
            *token_before = Some(token.clone());
        }
        self.last_read = Some(token);
    }

    pub(super) fn handle_answer(&mut self, number: u64) {
        self.unanswered.remove(&number);
    }

    /// Returns the token that acknowledges everything before the first unanswered item.
    pub(super) fn due(&self) -> Option<&Token> {
        match self.unanswered.first_key_value() {
            Some((_, token_before)) => token_before.as_ref(),
            None => self.last_read.as_ref(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_before_the_first_unanswered_message_is_acknowledged_and_nothing_after() {
        for seed in 0..200 {
            let mut rng = fastrand::Rng::with_seed(seed);
            // A message's token is its own number.
            let mut progress = Progress::new(1);
            let mut held = Vec::new();

            for _ in 0..100 {
                if held.is_empty() || rng.bool() {
                    let number = progress.next();
                    held.push(progress.handle_fed(number + 1));
                    progress.handle_read(number, number);
                } else {
                    progress.handle_answer(held.remove(rng.usize(..held.len())));
                }

                let first_held = held.first().copied().unwrap_or(progress.next());
                let acknowledged = progress.due().copied().unwrap_or(0);
                assert_eq!(acknowledged + 1, first_held, "seed {seed}");
                assert_eq!(progress.first_unanswered(), first_held, "seed {seed}");
            }
        }
    }
}
