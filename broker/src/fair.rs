//! A queue that several profiles share, and that serves them in turn.

use std::collections::BTreeMap;

/// A profile's place at one sidecar.
pub(crate) type Seat = usize;

/// An item's seat, and its number in that seat's order.
pub(crate) type Key = (Seat, u64);

const LOOKAHEAD: usize = 1024;

pub(crate) struct Fair<T> {
    pub(crate) items: BTreeMap<Key, T>,
    next_seat: Seat,
}

impl<T> Default for Fair<T> {
    fn default() -> Self {
        Self {
            items: BTreeMap::new(),
            next_seat: 0,
        }
    }
}

impl<T> Fair<T> {
    /// Takes the oldest item that `is_wanted`, from the seat whose turn it is. It looks at only so many.
    pub(crate) fn pop(&mut self, mut is_wanted: impl FnMut(Seat, &T) -> bool) -> Option<(Key, T)> {
        let turn = (self.next_seat, 0);
        let mut in_turn = self
            .items
            .range(turn..)
            .chain(self.items.range(..turn))
            .take(LOOKAHEAD);
        let (&key, _) = in_turn.find(|(key, item)| is_wanted(key.0, item))?;
        self.next_seat = key.0 + 1;
        self.items.remove_entry(&key)
    }
}
