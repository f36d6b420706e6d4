//! Notices that a stream has given out a number again, and so has lost messages that it had
//! confirmed. A consuming broker that was stopped at the time cannot see that (promise P7).

use std::collections::VecDeque;

use hookwire_core::id;

/// How many messages' numbers are remembered. A duplicate with an older number reveals nothing,
/// though a later message may.
const REMEMBERED: usize = 256;

/// The numbers that one stream has given to this broker's messages since its last loss.
#[derive(Default)]
pub(super) struct Numbering {
    summary: Summary,
    /// The latest messages, each as its number and the digest of its id.
    latest: VecDeque<(u64, u64)>,
}

/// What a publisher notes before it sends a message.
#[derive(Clone, Copy, Default)]
pub(super) struct Summary {
    highest_number: u64,
    /// How many losses have been found.
    losses: u64,
}

/// What JetStream has said about a message.
pub(super) struct Confirmation<'a> {
    pub(super) message_id: &'a str,
    pub(super) number: u64,
    /// Whether the stream had the message already, as after an attempt whose confirmation was lost.
    pub(super) is_duplicate: bool,
    pub(super) when_sent: Summary,
}

impl Numbering {
    pub(super) fn summary(&self) -> Summary {
        self.summary
    }

    /// Returns whether the confirmation is the first sign of a loss.
    #[must_use]
    pub(super) fn note(&mut self, confirmation: &Confirmation) -> bool {
        let number = confirmation.number;
        let digest = id::digest(&[confirmation.message_id]);
        let is_reused = if confirmation.is_duplicate {
            // A duplicate may be old, so its number proves a loss only if another message had it.
            self.digest_at(number).is_some_and(|known| known != digest)
        } else {
            number <= confirmation.when_sent.highest_number
        };
        // Of the messages that were published side by side, only the first reports the loss.
        let is_loss = is_reused && confirmation.when_sent.losses == self.summary.losses;
        if is_loss {
            // The stream will give out the other lost numbers again too.
            self.latest.clear();
            self.summary.highest_number = 0;
            self.summary.losses += 1;
        }

        self.summary.highest_number = self.summary.highest_number.max(number);
        // Each partition's copy of a gap is confirmed with the same number.
        if !confirmation.is_duplicate || self.digest_at(number).is_none() {
            if self.latest.len() == REMEMBERED {
                self.latest.pop_front();
            }
            self.latest.push_back((number, digest));
        }
        is_loss
    }

    fn digest_at(&self, wanted: u64) -> Option<u64> {
        let (_, digest) = self.latest.iter().find(|(number, _)| *number == wanted)?;
        Some(*digest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the numbering after `m1`, `m2` and so on have got the numbers up to `last`.
    fn stored_until(last: u64) -> Numbering {
        let mut numbering = Numbering::default();
        for number in 1..=last {
            assert!(!confirm_new(&mut numbering, &format!("m{number}"), number));
        }
        numbering
    }

    fn confirm_new(numbering: &mut Numbering, message_id: &str, number: u64) -> bool {
        numbering.note(&Confirmation {
            message_id,
            number,
            is_duplicate: false,
            when_sent: numbering.summary(),
        })
    }

    fn confirm_duplicate(numbering: &mut Numbering, message_id: &str, number: u64) -> bool {
        numbering.note(&Confirmation {
            message_id,
            number,
            is_duplicate: true,
            when_sent: numbering.summary(),
        })
    }

    #[test]
    fn a_repeat_of_this_brokers_message_or_of_anothers_is_no_loss() {
        let mut numbering = stored_until(3);
        assert!(!confirm_new(&mut numbering, "m5", 5));
        assert!(!confirm_duplicate(&mut numbering, "m2", 2));
        assert!(!confirm_duplicate(&mut numbering, "another broker's", 4));
        assert!(!confirm_new(&mut numbering, "m6", 6));
    }

    #[test]
    fn a_duplicate_with_another_messages_number_reveals_a_loss_once() {
        let mut numbering = stored_until(5);
        assert!(confirm_duplicate(&mut numbering, "a", 2));
        assert!(!confirm_duplicate(&mut numbering, "b", 3));
        assert!(!confirm_new(&mut numbering, "c", 4));
    }

    #[test]
    fn the_copies_of_a_gap_displace_no_other_number() {
        let mut numbering = stored_until(5);
        assert!(!confirm_new(&mut numbering, "gap", 6));
        for _ in 0..REMEMBERED {
            assert!(!confirm_duplicate(&mut numbering, "gap", 6));
        }
        assert!(confirm_duplicate(&mut numbering, "retried", 2));
    }

    #[test]
    fn the_loss_of_a_message_that_was_confirmed_only_as_a_duplicate_is_noticed() {
        let mut numbering = stored_until(1);
        assert!(!confirm_duplicate(&mut numbering, "retried", 2));
        assert!(confirm_new(&mut numbering, "next", 2));
    }

    #[test]
    fn a_loss_beyond_what_is_remembered_shows_with_the_next_new_message() {
        let mut numbering = stored_until(1000);
        assert_eq!(numbering.latest.len(), REMEMBERED);
        assert!(!confirm_duplicate(&mut numbering, "retried", 2));
        assert!(confirm_new(&mut numbering, "next", 3));
    }

    #[test]
    fn messages_that_were_published_side_by_side_report_one_loss() {
        let mut numbering = stored_until(9);
        let when_sent = numbering.summary();
        let reports = [("a", 8), ("b", 10), ("c", 9)].map(|(message_id, number)| {
            numbering.note(&Confirmation {
                message_id,
                number,
                is_duplicate: false,
                when_sent,
            })
        });
        assert_eq!(reports, [true, false, false]);
    }
}
