//! The items that wait for one observer.
//!
//! The queue is bounded, it is shared fairly among the observer's profiles (promise P8), and it
//! puts a gap in place of every event that it drops (promise P7). An item that is in flight is not
//! in the queue, and does not count against the limits.

use std::{collections::VecDeque, ops::Bound};

use crate::{
    fair::{FairQueue, Position, Slot},
    item::{Gap, GapReason, Item, ObservedEvent},
    limits::QueueLimits,
};

/// The number of the first item. The lower numbers are for [`Queue::prepend`].
const FIRST_NUMBER: u64 = 1 << 40;

/// An item, with the receipt that its sender gets back once the item is settled.
#[derive(Debug)]
pub struct Entry<R> {
    /// The event or the gap.
    pub item: Item,
    /// `None` if the sender need not hear what becomes of the item.
    pub receipt: Option<R>,
}

impl<R> Entry<R> {
    /// Returns the gap, if it may still be joined to another. A gap that has been sent must stay as
    /// it is, and so must one that stands for a stored record.
    fn as_open_gap(&self) -> Option<&Gap> {
        match &self.item {
            Item::Gap(gap) if gap.id.is_none() && self.receipt.is_none() => Some(gap),
            _ => None,
        }
    }
}

/// One profile's part of the queue.
#[derive(Default)]
pub(crate) struct Share {
    /// The numbers of the waiting events that close nothing, in ascending order.
    ordinary: VecDeque<u64>,
    /// The numbers of the waiting events that close a turn or a session, in ascending order.
    closing: VecDeque<u64>,
    bytes: u64,
    /// How many events have become gaps.
    pub(crate) dropped: u64,
    /// How many gaps of unknown size there have been.
    pub(crate) uncounted_gaps: u64,
}

impl Share {
    /// How many events are waiting.
    pub(crate) fn events(&self) -> u64 {
        (self.ordinary.len() + self.closing.len()) as u64
    }

    fn numbers_like(&mut self, event: &ObservedEvent) -> &mut VecDeque<u64> {
        if event.is_closing {
            &mut self.closing
        } else {
            &mut self.ordinary
        }
    }
}

pub(crate) struct Queue<R> {
    limits: QueueLimits,
    waiting: FairQueue<Entry<R>>,
    /// Each profile's share, by slot. [`Self::insert`] and [`Self::discount`] keep the shares and
    /// the two totals below in step with `waiting`.
    shares: Vec<Share>,
    events: u64,
    bytes: u64,
    last_number: u64,
}

impl<R> Queue<R> {
    pub(crate) fn new(limits: QueueLimits) -> Self {
        Self {
            limits,
            waiting: FairQueue::default(),
            shares: Vec::new(),
            events: 0,
            bytes: 0,
            last_number: FIRST_NUMBER,
        }
    }

    pub(crate) fn set_limits(&mut self, limits: QueueLimits) {
        self.limits = limits;
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.waiting.items.is_empty()
    }

    /// Returns `None` for a profile that has never had anything to count.
    pub(crate) fn share(&self, slot: Slot) -> Option<&Share> {
        self.shares.get(slot)
    }

    /// Returns one profile's waiting items, oldest first.
    pub(crate) fn items(&self, slot: Slot) -> impl Iterator<Item = &Item> {
        let entries = self.waiting.items.range(Position::all_in(slot));
        entries.map(|(_, entry)| &entry.item)
    }

    /// Adds an entry, and then drops events until the queue is within its limits. Returns the
    /// receipts of the events that were dropped.
    #[must_use = "each receipt must go back to its sender"]
    pub(crate) fn push(&mut self, slot: Slot, entry: Entry<R>) -> Vec<R> {
        self.last_number += 1;
        let position = Position {
            slot,
            number: self.last_number,
        };
        if entry.item.events().is_none() {
            self.share_mut(slot).uncounted_gaps += 1;
        }
        match entry.as_open_gap() {
            Some(gap) => self.insert_gap(position, Gap::new(gap.reason, gap.count)),
            None => self.insert(position, entry),
        }

        let mut receipts = Vec::new();
        while let Some(victim) = self.next_to_drop() {
            if let Some(dropped) = self.remove(victim) {
                receipts.extend(dropped.receipt);
            }
            self.insert_gap(victim, Gap::new(GapReason::QueueFull, Some(1)));
        }
        receipts
    }

    /// Picks the event to drop, if the queue is over a limit: the newest of the profile that holds
    /// the most. Closing events go last, since an observer needs them to finish what it has opened.
    fn next_to_drop(&self) -> Option<Position> {
        let shares = self.shares.iter().enumerate();
        let (slot, share) = if self.events > self.limits.events {
            shares.max_by_key(|(_, share)| share.events())?
        } else if self.bytes > self.limits.bytes && self.events > 1 {
            // An event that is alone may be larger than the whole queue, and still pass.
            shares.max_by_key(|(_, share)| share.bytes)?
        } else {
            return None;
        };
        let &number = share.ordinary.back().or(share.closing.back())?;
        Some(Position { slot, number })
    }

    /// Takes the next entry whose slot and session are wanted. A gap has the session 0.
    pub(crate) fn pop(
        &mut self,
        is_open: impl Fn(Slot) -> bool,
        mut is_wanted: impl FnMut(Slot, u64) -> bool,
    ) -> Option<(Position, Entry<R>)> {
        let (position, entry) = self.waiting.pop(is_open, |slot, entry| match &entry.item {
            Item::Event(event) => is_wanted(slot, event.session),
            Item::Gap(_) => is_wanted(slot, 0),
        })?;
        self.discount(position, &entry.item);
        Some((position, entry))
    }

    /// Takes all of one profile's entries, oldest first.
    pub(crate) fn take_all(&mut self, slot: Slot) -> Vec<Entry<R>> {
        let mut entries = Vec::new();
        while let Some((&position, _)) = self.waiting.items.range(Position::all_in(slot)).next() {
            entries.extend(self.remove(position));
        }
        entries
    }

    /// Puts entries ahead of all that the profile has had. The next [`Self::push`] brings the queue
    /// back within its limits.
    pub(crate) fn prepend(&mut self, slot: Slot, entries: Vec<Entry<R>>) {
        for (number, entry) in (0..).zip(entries) {
            self.insert(Position { slot, number }, entry);
        }
    }

    /// Puts an entry at `position`. This is also how an unacknowledged entry returns to its place.
    pub(crate) fn insert(&mut self, position: Position, entry: Entry<R>) {
        if let Item::Event(event) = &entry.item {
            let bytes = event.encoded.len() as u64;
            let share = self.share_mut(position.slot);
            let numbers = share.numbers_like(event);
            let index = numbers.partition_point(|&number| number < position.number);
            numbers.insert(index, position.number);
            share.bytes += bytes;
            self.bytes += bytes;
            self.events += 1;
        }
        self.waiting.items.insert(position, entry);
    }

    /// Puts a gap at `position`, and joins to it the like gaps that no event separates from it.
    /// Gaps count against no limit, so it is this joining that bounds their number.
    pub(crate) fn insert_gap(&mut self, position: Position, mut gap: Gap) {
        let share = self.share_mut(position.slot);
        share.dropped = share.dropped.saturating_add(gap.count.unwrap_or(0));

        let items = &self.waiting.items;
        let earlier = items.range(..position).rev();
        let later = items.range((Bound::Excluded(position), Bound::Unbounded));
        let neighbours = [
            nearest_like(&gap, position.slot, earlier),
            nearest_like(&gap, position.slot, later),
        ];
        for neighbour in neighbours.into_iter().flatten() {
            if let Some(joined) = self.remove(neighbour) {
                gap.absorb(joined.item.events());
            }
        }

        let entry = Entry {
            item: Item::Gap(gap),
            receipt: None,
        };
        self.insert(position, entry);
    }

    fn remove(&mut self, position: Position) -> Option<Entry<R>> {
        let entry = self.waiting.items.remove(&position)?;
        self.discount(position, &entry.item);
        Some(entry)
    }

    /// Takes an item that has left `waiting` out of the counts.
    fn discount(&mut self, position: Position, item: &Item) {
        let Item::Event(event) = item else { return };
        let bytes = event.encoded.len() as u64;
        let share = self.share_mut(position.slot);
        let numbers = share.numbers_like(event);
        let index = numbers.partition_point(|&number| number < position.number);
        numbers.remove(index);
        share.bytes -= bytes;
        self.bytes -= bytes;
        self.events -= 1;
    }

    fn share_mut(&mut self, slot: Slot) -> &mut Share {
        if self.shares.len() <= slot {
            self.shares.resize_with(slot + 1, Share::default);
        }
        &mut self.shares[slot]
    }
}

/// Looks through `neighbours` for a gap that `gap` can be joined to, as far as the first event or
/// the end of the slot.
fn nearest_like<'a, R: 'a>(
    gap: &Gap,
    slot: Slot,
    neighbours: impl Iterator<Item = (&'a Position, &'a Entry<R>)>,
) -> Option<Position> {
    for (&position, entry) in neighbours {
        if position.slot != slot || matches!(entry.item, Item::Event(_)) {
            return None;
        }
        if entry.as_open_gap().is_some_and(|other| other.is_like(gap)) {
            return Some(position);
        }
    }
    None
}

#[cfg(test)]
mod tests;
