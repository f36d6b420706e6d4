//! A queue that several profiles share, and that serves them in turn.

use std::collections::BTreeMap;

/// A profile's place at one sidecar.
pub(crate) type Seat = usize;

/// An item's seat, and its number in that seat's order.
pub(crate) type Key = (Seat, u64);

pub(crate) struct Fair<T> {
    pub(crate) items: BTreeMap<Key, T>,
    next_seat: Seat,
}

impl<T> Default for Fair<T> {
    fn default() -> Self {
        Self { items: BTreeMap::new(), next_seat: 0 }
    }
}

impl<T> Fair<T> {
    /// Takes the oldest item of the seat whose turn it is.
    pub(crate) fn pop(&mut self) -> Option<(Key, T)> {
        let next = self.items.range((self.next_seat, 0)..).next().or_else(|| self.items.first_key_value());
        let (&key, _) = next?;
        self.next_seat = key.0 + 1;
        self.items.remove_entry(&key)
    }
}
