//! A queue that several profiles share. The queue serves the profiles in turn, so that a busy
//! profile starves no other (promise P8), and it keeps each profile's own items in order.

use std::{collections::BTreeMap, ops::RangeInclusive};

/// The index of a profile among the profiles that one sidecar serves.
pub type Slot = usize;

/// How many items [`FairQueue::pop`] looks at before it gives up. The bound keeps a long backlog
/// for one replica from making every poll of the other replicas slow.
const LOOKAHEAD: usize = 1024;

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

pub(crate) struct FairQueue<T> {
    pub(crate) items: BTreeMap<Position, T>,
    /// The slot whose turn it is.
    next_slot: Slot,
}

impl<T> Default for FairQueue<T> {
    fn default() -> Self {
        Self {
            items: BTreeMap::new(),
            next_slot: 0,
        }
    }
}

impl<T> FairQueue<T> {
    /// Takes the oldest item that `is_wanted`, from the first slot in turn that has one.
    pub(crate) fn pop(
        &mut self,
        mut is_wanted: impl FnMut(Slot, &T) -> bool,
    ) -> Option<(Position, T)> {
        let start = Position {
            slot: self.next_slot,
            number: 0,
        };
        let (&position, _) = self
            .items
            .range(start..)
            .chain(self.items.range(..start))
            .take(LOOKAHEAD)
            .find(|(position, item)| is_wanted(position.slot, item))?;
        self.next_slot = position.slot + 1;
        self.items.remove_entry(&position)
    }
}
