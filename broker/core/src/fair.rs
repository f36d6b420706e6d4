//! The order in which a sidecar's profiles are served. The profiles take turns, so that a busy one
//! starves no other (promise P8), and each profile's own items stay in order.
//!
//! Finding the next item never means looking through a backlog, or through all the profiles.

use std::{collections::BTreeSet, ops::RangeInclusive};

/// The number of a profile among the profiles that one sidecar serves.
pub type Slot = usize;

/// How many paused slots each call of [`Rotation::next`] tries again.
const PAUSED_SLOTS_PER_TURN: usize = 4;

/// An item's place in a queue. Positions sort by profile first, and then by age.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Position {
    pub(crate) slot: Slot,
    /// Within one slot, a later item has a higher number.
    pub(crate) number: u64,
}

impl Position {
    /// Returns the range of all the positions in `slot`.
    pub(crate) fn all_in(slot: Slot) -> RangeInclusive<Self> {
        let at = |number| Self { slot, number };
        at(0)..=at(u64::MAX)
    }
}

/// The positions of the items that could be sent to one replica on one lane.
#[derive(Default)]
pub(crate) struct Rotation {
    positions: BTreeSet<Position>,
    /// The slots that get a turn. A slot that has no position is removed when its turn comes.
    active: RoundRobin,
    /// The slots that had no room at their last turn.
    paused: RoundRobin,
}

impl Rotation {
    pub(crate) fn is_empty(&self) -> bool {
        self.positions.is_empty()
    }

    /// Returns the oldest position in `slot`.
    pub(crate) fn first_in(&self, slot: Slot) -> Option<Position> {
        self.positions.range(Position::all_in(slot)).next().copied()
    }

    pub(crate) fn insert(&mut self, position: Position) {
        self.positions.insert(position);
        self.paused.slots.remove(&position.slot);
        self.active.slots.insert(position.slot);
    }

    pub(crate) fn remove(&mut self, position: Position) {
        self.positions.remove(&position);
    }

    /// Gives a slot its turns again, because it may have room now.
    pub(crate) fn resume(&mut self, slot: Slot) {
        if self.paused.slots.remove(&slot) {
            self.active.slots.insert(slot);
        }
    }

    /// Returns the oldest position of the next slot that `has_room`. A slot without room is paused,
    /// so the caller must [resume](Self::resume) a slot when one of its own deliveries ends.
    pub(crate) fn next(&mut self, has_room: impl Fn(Slot) -> bool) -> Option<Position> {
        // Room also comes from the deliveries of other slots, for which nobody resumes this one.
        for _ in 0..PAUSED_SLOTS_PER_TURN {
            let Some(slot) = self.paused.next() else {
                break;
            };
            self.resume(slot);
        }
        loop {
            let slot = self.active.next()?;
            match self.first_in(slot) {
                Some(position) if has_room(slot) => return Some(position),
                Some(_) => {
                    self.paused.slots.insert(slot);
                }
                None => {}
            }
            self.active.slots.remove(&slot);
        }
    }

    /// Has `slot` come first at the next turn, because its last turn sent nothing.
    pub(crate) fn repeat_turn(&mut self, slot: Slot) {
        self.active.next_slot = slot;
    }
}

#[derive(Default)]
struct RoundRobin {
    slots: BTreeSet<Slot>,
    next_slot: Slot,
}

impl RoundRobin {
    fn next(&mut self) -> Option<Slot> {
        let first = self.slots.first()?;
        let &slot = self.slots.range(self.next_slot..).next().unwrap_or(first);
        self.next_slot = slot + 1;
        Some(slot)
    }
}
