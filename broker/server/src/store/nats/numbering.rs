//! Notices that a stream has given out a number again, and so has lost messages that it had
//! confirmed. A consuming broker that was stopped at the time cannot see that (promise P7).

use std::collections::VecDeque;

use hookwire_core::id;

/// How many confirmations are remembered. If a duplicate's number is older than these, the loss
/// shows only in the confirmation of a later message.
const REMEMBERED: usize = 256;

/// The numbers that one stream has given to this broker's messages.
#[derive(Default)]
pub(super) struct Numbering {
    highest: u64,
    /// The latest confirmations, each as a number and the digest of its message's id.
    latest: VecDeque<(u64, u64)>,
}

/// What JetStream has said about a message.
pub(super) struct Confirmation<'a> {
    pub(super) message_id: &'a str,
    pub(super) number: u64,
    /// Whether the stream had the message already, as after an attempt whose confirmation was lost.
    pub(super) is_duplicate: bool,
    /// [`Numbering::highest`] at the time when the message was sent.
    pub(super) highest_before: u64,
}

impl Numbering {
    pub(super) fn highest(&self) -> u64 {
        self.highest
    }

    /// Notes a confirmation, and returns whether it is the first sign of a loss.
    pub(super) fn reveals_loss(&mut self, confirmation: &Confirmation) -> bool {
        let number = confirmation.number;
        let digest = id::digest(&[confirmation.message_id]);
        let is_loss = if confirmation.is_duplicate {
            // A duplicate may be old, so its number proves a loss only if another message had it.
            let mut latest = self.latest.iter();
            latest.any(|earlier| earlier.0 == number && earlier.1 != digest)
        } else {
            // Of the messages that were published side by side, only the first reports the loss.
            number <= confirmation.highest_before && confirmation.highest_before <= self.highest
        };

        if is_loss {
            *self = Self::default();
        }
        if self.latest.len() == REMEMBERED {
            self.latest.pop_front();
        }
        self.latest.push_back((number, digest));
        self.highest = self.highest.max(number);
        is_loss
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the numbering after `m1`, `m2` and so on have got the numbers up to `last`.
    fn stored_until(last: u64) -> Numbering {
        let mut numbering = Numbering::default();
        for number in 1..=last {
            assert!(!new(&mut numbering, &format!("m{number}"), number));
        }
        numbering
    }

    fn new(numbering: &mut Numbering, message_id: &str, number: u64) -> bool {
        numbering.reveals_loss(&Confirmation {
            message_id,
            number,
            is_duplicate: false,
            highest_before: numbering.highest(),
        })
    }

    fn duplicate(numbering: &mut Numbering, message_id: &str, number: u64) -> bool {
        numbering.reveals_loss(&Confirmation {
            message_id,
            number,
            is_duplicate: true,
            highest_before: numbering.highest(),
        })
    }

    #[test]
    fn a_repeat_of_this_brokers_message_or_of_anothers_is_no_loss() {
        let mut numbering = stored_until(3);
        assert!(!new(&mut numbering, "m5", 5));
        assert!(!duplicate(&mut numbering, "m2", 2));
        assert!(!duplicate(&mut numbering, "another broker's", 4));
        assert!(!new(&mut numbering, "m6", 6));
    }

    #[test]
    fn a_duplicate_with_another_messages_number_reveals_a_loss_once() {
        let mut numbering = stored_until(5);
        assert!(duplicate(&mut numbering, "a", 2));
        assert!(!duplicate(&mut numbering, "b", 3));
        assert!(!new(&mut numbering, "c", 4));
    }

    #[test]
    fn the_loss_of_a_message_that_was_confirmed_only_as_a_duplicate_is_noticed() {
        let mut numbering = stored_until(1);
        assert!(!duplicate(&mut numbering, "retried", 2));
        assert!(new(&mut numbering, "next", 2));
    }

    #[test]
    fn a_loss_beyond_what_is_remembered_shows_with_the_next_new_message() {
        let mut numbering = stored_until(1000);
        assert_eq!(numbering.latest.len(), REMEMBERED);
        assert!(!duplicate(&mut numbering, "retried", 2));
        assert!(new(&mut numbering, "next", 3));
    }

    #[test]
    fn messages_that_were_published_side_by_side_report_one_loss() {
        let mut numbering = stored_until(9);
        let reports = [("a", 3), ("b", 2), ("c", 4)].map(|(message_id, number)| {
            numbering.reveals_loss(&Confirmation {
                message_id,
                number,
                is_duplicate: false,
                highest_before: 9,
            })
        });
        assert_eq!(reports, [true, false, false]);
    }
}
