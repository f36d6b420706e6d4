//! One observer's queue: bounded, shared fairly among its profiles, with a gap in place of whatever it drops.

use std::{collections::VecDeque, ops::Bound, sync::Arc};

use bytes::Bytes;

use crate::{
    durable::Receipt,
    fair::{Fair, Key, Seat},
    routing::Counts,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct QueueLimits {
    pub(crate) events: u64,
    pub(crate) bytes: u64,
}

impl QueueLimits {
    pub(crate) const NONE: Self = Self {
        events: u64::MAX,
        bytes: u64::MAX,
    };
}

impl Default for QueueLimits {
    fn default() -> Self {
        Self {
            events: 65_536,
            bytes: 64 << 20,
        }
    }
}

#[derive(Debug)]
pub(crate) enum Item {
    Event(Observed),
    Gap(Gap),
}

/// An event as its observer will get it.
#[derive(Debug)]
pub(crate) struct Observed {
    pub(crate) encoded: Bytes,
    pub(crate) is_closing: bool,
    /// How many disconnects it has met while alone in flight.
    pub(crate) strikes: u8,
    /// What keeps it with one replica; or, on its way to NATS, in one partition.
    pub(crate) session: u64,
    /// Of the subscription that it came by.
    pub(crate) counts: Option<Arc<Counts>>,
    pub(crate) _receipt: Option<Receipt>,
}

#[derive(Debug)]
pub(crate) struct Gap {
    /// One of a fixed few, which bounds how many gaps can stand side by side.
    pub(crate) reason: &'static str,
    pub(crate) count: Option<u64>,
    /// Given when it is first sent. From then on it must not change, or a repeat would hide the difference.
    pub(crate) id: Option<String>,
    /// A gap from disk has an id already, so that it is joined to no other.
    pub(crate) _receipt: Option<Receipt>,
}

impl Observed {
    pub(crate) fn new(encoded: Bytes, is_closing: bool) -> Self {
        Self {
            encoded,
            is_closing,
            strikes: 0,
            session: 0,
            counts: None,
            _receipt: None,
        }
    }
}

/// Every reason that a gap can have. The first stands for any other that a source gives.
const REASONS: [&str; 11] = [
    "source_loss",
    "source_overflow",
    "source_unsent",
    "source_lost",
    "broker_restart",
    "queue_full",
    "expired",
    "store_failed",
    "store_damaged",
    "oversize",
    "poison",
];

impl Gap {
    pub(crate) fn new(reason: &str, count: Option<u64>) -> Self {
        let reason = REASONS
            .into_iter()
            .find(|known| *known == reason)
            .unwrap_or(REASONS[0]);
        Self {
            reason,
            count,
            id: None,
            _receipt: None,
        }
    }

    /// Whether the two can be told as one.
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        (self.reason, self.count.is_some()) == (other.reason, other.count.is_some())
    }

    pub(crate) fn absorb(&mut self, count: Option<u64>) {
        self.count = self
            .count
            .zip(count)
            .map(|(ours, theirs)| ours.saturating_add(theirs));
    }
}

impl Item {
    pub(crate) fn bytes(&self) -> usize {
        match self {
            Self::Event(event) => event.encoded.len(),
            Self::Gap(_) => 0,
        }
    }
}

/// One profile's part of the queue.
#[derive(Default)]
struct Share {
    /// The numbers of its waiting events, oldest first: the ordinary ones, and the closing ones.
    numbers: [VecDeque<u64>; 2],
    bytes: u64,
    dropped: u64,
    uncounted_gaps: u64,
}

impl Share {
    fn events(&self) -> u64 {
        self.numbers
            .iter()
            .map(|numbers| numbers.len() as u64)
            .sum()
    }
}

/// Leaves room ahead for what a predecessor hands over.
const FIRST_NUMBER: u64 = 1 << 40;

/// Items that are in flight are not here, and do not count against the limits.
pub(crate) struct Queue {
    limits: QueueLimits,
    waiting: Fair<Item>,
    shares: Vec<Share>,
    events: u64,
    bytes: u64,
    next_number: u64,
}

impl Queue {
    pub(crate) fn new(limits: QueueLimits) -> Self {
        Self {
            limits,
            waiting: Fair::default(),
            shares: Vec::new(),
            events: 0,
            bytes: 0,
            next_number: FIRST_NUMBER,
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.waiting.items.is_empty()
    }

    /// How many of this seat's events are waiting, and how many have become gaps.
    pub(crate) fn waiting_and_dropped(&self, seat: Seat) -> (u64, u64) {
        self.shares
            .get(seat)
            .map_or((0, 0), |share| (share.events(), share.dropped))
    }

    pub(crate) fn uncounted_gaps(&self, seat: Seat) -> u64 {
        self.shares
            .get(seat)
            .map_or(0, |share| share.uncounted_gaps)
    }

    pub(crate) fn items(&self, seat: Seat) -> impl Iterator<Item = &Item> {
        self.waiting
            .items
            .range((seat, 0)..=(seat, u64::MAX))
            .map(|(_, item)| item)
    }

    /// Adds an item. While that leaves the queue over a limit, the profile that holds most loses its newest event.
    pub(crate) fn push(&mut self, seat: Seat, item: Item) {
        self.next_number += 1;
        self.share(seat).uncounted_gaps +=
            u64::from(matches!(item, Item::Gap(Gap { count: None, .. })));
        match item {
            Item::Gap(gap) if gap.id.is_none() => self.lose((seat, self.next_number), gap),
            item => self.put((seat, self.next_number), item),
        }
        // One event may be larger than the whole queue, and still pass.
        while self.events > self.limits.events
            || (self.bytes > self.limits.bytes && self.events > 1)
        {
            let by_count = self.events > self.limits.events;
            let holds = |(_, share): &(Seat, &Share)| {
                if by_count {
                    share.events()
                } else {
                    share.bytes
                }
            };
            let Some((seat, share)) = self.shares.iter().enumerate().max_by_key(holds) else {
                return;
            };
            let Some(&newest) = share.numbers.iter().find_map(VecDeque::back) else {
                return;
            };
            if let Some(item) = self.waiting.items.remove(&(seat, newest)) {
                self.release((seat, newest), &item);
            }
            self.lose((seat, newest), Gap::new("queue_full", Some(1)));
        }
    }

    /// The next item of a seat and session that `is_wanted`. A gap counts as having no session.
    pub(crate) fn pop(
        &mut self,
        mut is_wanted: impl FnMut(Seat, u64) -> bool,
    ) -> Option<(Key, Item)> {
        let session = |item: &Item| {
            if let Item::Event(event) = item {
                event.session
            } else {
                0
            }
        };
        let (key, item) = self
            .waiting
            .pop(|seat, item| is_wanted(seat, session(item)))?;
        self.release(key, &item);
        Some((key, item))
    }

    pub(crate) fn take_all(&mut self, seat: Seat) -> Vec<Item> {
        let keys: Vec<_> = self
            .waiting
            .items
            .range((seat, 0)..=(seat, u64::MAX))
            .map(|(&key, _)| key)
            .collect();
        let take = |key| {
            self.waiting
                .items
                .remove(&key)
                .inspect(|item| self.release(key, item))
        };
        keys.into_iter().filter_map(take).collect()
    }

    /// Puts items ahead of all that the seat has had. The next push brings the queue back within its limits.
    pub(crate) fn prepend(&mut self, seat: Seat, items: Vec<Item>) {
        (0..)
            .zip(items)
            .for_each(|(number, item)| self.put((seat, number), item));
    }

    /// Puts an item at `key`. One that was taken and not acknowledged so returns to its place.
    pub(crate) fn put(&mut self, key: Key, item: Item) {
        if let Item::Event(event) = &item {
            let bytes = event.encoded.len() as u64;
            let share = self.share(key.0);
            let numbers = &mut share.numbers[usize::from(event.is_closing)];
            numbers.insert(numbers.partition_point(|&number| number < key.1), key.1);
            share.bytes += bytes;
            self.bytes += bytes;
            self.events += 1;
        }
        self.waiting.items.insert(key, item);
    }

    /// Puts a gap at `key`, and joins to it any like it that no event stands between.
    pub(crate) fn lose(&mut self, key: Key, mut gap: Gap) {
        let dropped = &mut self.share(key.0).dropped;
        *dropped = dropped.saturating_add(gap.count.unwrap_or(0));
        let items = &self.waiting.items;
        let is_like = |other: &Gap| other.id.is_none() && other.is_like(&gap);
        let nearest = |neighbours: &mut dyn Iterator<Item = (&Key, &Item)>| {
            let mut gaps = neighbours.map_while(|(&at, item)| match item {
                Item::Gap(other) if at.0 == key.0 => Some((at, other)),
                _ => None,
            });
            gaps.find(|(_, other)| is_like(other))
                .map(|(at, other)| (at, other.count))
        };
        let before = nearest(&mut items.range(..key).rev());
        let after = nearest(&mut items.range((Bound::Excluded(key), Bound::Unbounded)));
        for (at, count) in before.into_iter().chain(after) {
            self.waiting.items.remove(&at);
            gap.absorb(count);
        }
        self.waiting.items.insert(key, Item::Gap(gap));
    }

    fn release(&mut self, key: Key, item: &Item) {
        let Item::Event(event) = item else { return };
        let bytes = event.encoded.len() as u64;
        let share = self.share(key.0);
        let numbers = &mut share.numbers[usize::from(event.is_closing)];
        numbers.remove(numbers.partition_point(|&number| number < key.1));
        share.bytes -= bytes;
        self.bytes -= bytes;
        self.events -= 1;
    }

    fn share(&mut self, seat: Seat) -> &mut Share {
        if self.shares.len() <= seat {
            self.shares.resize_with(seat + 1, Share::default);
        }
        &mut self.shares[seat]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Names in capitals are closing events.
    fn filled(limits: (u64, u64), events: &[(Seat, &str)]) -> Queue {
        let mut queue = Queue::new(QueueLimits {
            events: limits.0,
            bytes: limits.1,
        });
        for &(seat, name) in events {
            let (encoded, is_closing) = (name.to_owned().into(), name == name.to_uppercase());
            queue.push(seat, Item::Event(Observed::new(encoded, is_closing)));
        }
        queue
    }

    fn drain(queue: &mut Queue) -> String {
        let show = |((seat, _), item)| match item {
            Item::Event(event) => String::from_utf8(event.encoded.into()).unwrap(),
            Item::Gap(gap) => format!("[{seat}:{}]", gap.count.unwrap()),
        };
        std::iter::from_fn(|| queue.pop(|_, _| true))
            .map(show)
            .collect::<Vec<_>>()
            .join(" ")
    }

    #[test]
    fn a_gap_takes_the_place_of_what_is_dropped_and_closing_events_go_last() {
        let events = ["a", "b", "c", "d", "X", "e", "f", "Y"].map(|name| (0, name));
        assert_eq!(drain(&mut filled((3, 99), &events)), "a [0:3] X [0:2] Y");
        assert_eq!(drain(&mut filled((1, 99), &events)), "[0:4] X [0:3]");
    }

    #[test]
    fn bytes_are_bounded_too_but_one_large_event_passes() {
        assert_eq!(
            drain(&mut filled((99, 5), &[(0, "aaa"), (0, "bbb"), (0, "cc")])),
            "aaa [0:1] cc"
        );
        assert_eq!(
            drain(&mut filled((99, 5), &[(0, "aaaaaaaaa")])),
            "aaaaaaaaa"
        );
    }

    #[test]
    fn a_flooding_profile_loses_only_its_own_events_and_waits_its_turn() {
        let events = [
            [(0, "a"); 50].as_slice(),
            &[(1, "x"), (1, "y")],
            &[(0, "a"); 50],
        ]
        .concat();
        assert_eq!(drain(&mut filled((5, 999), &events)), "a x a y a [0:97]");
    }

    #[test]
    fn gaps_of_alternating_kinds_do_not_pile_up() {
        let mut queue = filled((1, 99), &[]);
        for reason in ["source_overflow", "oversize"].repeat(1000) {
            queue.push(0, Item::Gap(Gap::new(reason, Some(1))));
        }
        assert_eq!(drain(&mut queue), "[0:1000] [0:1000]");
    }
}
