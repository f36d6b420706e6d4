//! The waiting items themselves, by their positions.

use std::{collections::BTreeMap, ops::RangeBounds};

use super::Entry;
use crate::{
    affinity::SessionIds,
    fair::{Position, Slot},
    sequence::SequenceMap,
};

pub(super) struct Waiting<R> {
    pub(super) entry: Entry<R>,
    pub(super) ids: SessionIds,
}

pub(super) struct WaitingItems<R>(BTreeMap<Slot, SequenceMap<Waiting<R>>>);

impl<R> WaitingItems<R> {
    pub(super) fn new() -> Self {
        Self(BTreeMap::new())
    }

    pub(super) fn get(&self, position: Position) -> Option<&Waiting<R>> {
        self.0.get(&position.slot)?.get(position.number)
    }

    pub(super) fn get_mut(&mut self, position: Position) -> Option<&mut Waiting<R>> {
        self.0.get_mut(&position.slot)?.get_mut(position.number)
    }

    pub(super) fn insert(&mut self, position: Position, waiting: Waiting<R>) {
        self.of_slot(position.slot).insert(position.number, waiting);
    }

    /// Returns one profile's items, by their numbers.
    pub(super) fn of_slot(&mut self, slot: Slot) -> &mut SequenceMap<Waiting<R>> {
        self.0.entry(slot).or_default()
    }

    pub(super) fn remove(&mut self, position: Position) -> Option<Waiting<R>> {
        self.0.get_mut(&position.slot)?.remove(position.number)
    }

    /// Frees the memory of a profile that has no item.
    pub(super) fn remove_slot(&mut self, slot: Slot) {
        self.0.remove(&slot);
    }

    /// Returns those of a profile's items whose numbers are in `numbers`, oldest first.
    pub(super) fn range(
        &self,
        slot: Slot,
        numbers: impl RangeBounds<u64>,
    ) -> impl DoubleEndedIterator<Item = (Position, &Waiting<R>)> {
        let items = self.0.get(&slot).map(|items| items.range(numbers));
        let items = items.into_iter().flatten();
        items.map(move |(number, waiting)| (Position { slot, number }, waiting))
    }
}
