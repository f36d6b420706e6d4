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
    /// Takes the oldest item that `is_wanted`, from the first slot in turn that has one. A slot that
    /// is not open is passed over whole, so its backlog holds up no other slot.
    pub(crate) fn pop(
        &mut self,
        is_open: impl Fn(Slot) -> bool,
        mut is_wanted: impl FnMut(Slot, &T) -> bool,
    ) -> Option<(Position, T)> {
        let later = self.slots_from(self.next_slot);
        let earlier = self.slots_from(0).take_while(|&slot| slot < self.next_slot);
        let (&position, _) = later
            .chain(earlier)
            .filter(|&slot| is_open(slot))
            .flat_map(|slot| self.items.range(Position::all_in(slot)))
            .take(LOOKAHEAD)
            .find(|(position, item)| is_wanted(position.slot, item))?;
        self.next_slot = position.slot + 1;
        self.items.remove_entry(&position)
    }

    /// Returns the slots that have items, in ascending order from `slot`.
    fn slots_from(&self, mut slot: Slot) -> impl Iterator<Item = Slot> {
        std::iter::from_fn(move || {
            let (first, _) = self.items.range(Position { slot, number: 0 }..).next()?;
            slot = first.slot + 1;
            Some(first.slot)
        })
    }
}
