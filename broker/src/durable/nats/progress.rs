//! How far an observer has got in one lane. It does no I/O.
//!
//! JetStream is told only of the unbroken run of answered messages, so that its record is one number, and the next broker
//! goes on from there in order.

use std::collections::BTreeMap;

/// `Ack` is what acknowledges a message and all before it.
pub(super) struct Progress<Ack> {
    /// The number of the first message that has been neither fed nor told of as missing.
    pub(super) next: u64,
    /// What the observer has yet to answer, by its first number, with the acknowledgement of all before it.
    unanswered: BTreeMap<u64, Option<Ack>>,
    /// That of the last message that was read.
    last: Option<Ack>,
}

impl<Ack: Clone> Progress<Ack> {
    pub(super) fn new(next: u64) -> Self {
        Self {
            next,
            unanswered: BTreeMap::new(),
            last: None,
        }
    }

    /// The number from which a new consumer must read.
    pub(super) fn first_unanswered(&self) -> u64 {
        self.unanswered.keys().next().copied().unwrap_or(self.next)
    }

    /// Everything from `next` to before `end` is fed, as one item. Gives the number of its receipt.
    pub(super) fn handle_fed(&mut self, end: u64) -> u64 {
        self.unanswered.insert(self.next, self.last.clone());
        std::mem::replace(&mut self.next, end)
    }

    /// A message has been read, and fed now or through an earlier consumer.
    pub(super) fn handle_read(&mut self, number: u64, ack: Ack) {
        self.unanswered
            .entry(number + 1)
            .and_modify(|before| *before = Some(ack.clone()));
        self.last = Some(ack);
    }

    pub(super) fn handle_answer(&mut self, number: u64) {
        self.unanswered.remove(&number);
    }

    /// What may be acknowledged by now.
    pub(super) fn due(&self) -> Option<&Ack> {
        self.unanswered
            .values()
            .next()
            .unwrap_or(&self.last)
            .as_ref()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_before_the_first_unanswered_message_is_acknowledged_and_nothing_after() {
        for seed in 0..200 {
            let (mut rng, mut progress, mut held) =
                (fastrand::Rng::with_seed(seed), Progress::new(1), Vec::new());
            for _ in 0..100 {
                if held.is_empty() || rng.bool() {
                    held.push(progress.handle_fed(progress.next + 1));
                    progress.handle_read(progress.next - 1, progress.next - 1);
                } else {
                    progress.handle_answer(held.remove(rng.usize(..held.len())));
                }
                let first = held.first().copied().unwrap_or(progress.next);
                assert_eq!(
                    (
                        progress.due().map_or(1, |it| it + 1),
                        progress.first_unanswered()
                    ),
                    (first, first),
                    "seed {seed}"
                );
            }
        }
    }
}
