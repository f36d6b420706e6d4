//! An ordered map for numbers that mostly come in ascending order, and mostly leave in that order.
//!
//! For those it is a deque, where a B-tree would move a node's worth of values at each change.
//! Any other use costs about what it costs in a B-tree.

use std::{
    collections::{BTreeMap, VecDeque},
    ops::{Bound, RangeBounds},
};

/// How many vacant places a deque may have, besides one for each value.
const SPARE_PLACES: usize = 16;
/// How many values one removal may move to the tree, so that no single removal takes long.
const MOVES_PER_REMOVAL: usize = 4;
/// A deque with no more capacity than this is never shrunk.
const KEPT_CAPACITY: usize = 64;

pub(crate) struct SequenceMap<V> {
    /// The values that have stayed behind, or have come out of order. Each has a lower number than
    /// any place in `newer`.
    older: BTreeMap<u64, V>,
    /// The places, in ascending order. A value that leaves out of order leaves its place vacant.
    newer: VecDeque<(u64, Option<V>)>,
    vacant: usize,
}

impl<V> Default for SequenceMap<V> {
    fn default() -> Self {
        Self {
            older: BTreeMap::new(),
            newer: VecDeque::new(),
            vacant: 0,
        }
    }
}

impl<V> SequenceMap<V> {
    pub(crate) fn is_empty(&self) -> bool {
        self.older.is_empty() && self.newer.len() == self.vacant
    }

    pub(crate) fn get(&self, number: u64) -> Option<&V> {
        match self.place_of(number) {
            Ok(index) => self.newer[index].1.as_ref(),
            Err(_) => self.older.get(&number),
        }
    }

    pub(crate) fn get_mut(&mut self, number: u64) -> Option<&mut V> {
        match self.place_of(number) {
            Ok(index) => self.newer[index].1.as_mut(),
            Err(_) => self.older.get_mut(&number),
        }
    }

    /// Adds a value whose number the map does not have.
    pub(crate) fn insert(&mut self, number: u64, value: V) {
        let last = match self.newer.back() {
            Some((last, _)) => Some(last),
            None => self.older.keys().next_back(),
        };
        if last < Some(&number) {
            return self.newer.push_back((number, Some(value)));
        }
        match self.place_of(number) {
            Ok(index) => {
                self.newer[index].1 = Some(value);
                self.vacant -= 1;
            }
            Err(lower_places) => {
                for _ in 0..lower_places {
                    self.pop_place();
                }
                self.older.insert(number, value);
            }
        }
    }

    pub(crate) fn remove(&mut self, number: u64) -> Option<V> {
        let Ok(index) = self.place_of(number) else {
            return self.older.remove(&number);
        };
        let value = self.newer[index].1.take()?;
        self.vacant += 1;

        let mut moves = 0;
        while let Some((_, first)) = self.newer.front() {
            if first.is_some() {
                let is_sparse = 2 * self.vacant > self.newer.len() + SPARE_PLACES;
                if !is_sparse || moves == MOVES_PER_REMOVAL {
                    break;
                }
                moves += 1;
            }
            self.pop_place();
        }
        if self.newer.capacity() > KEPT_CAPACITY.max(8 * self.newer.len()) {
            self.newer
                .shrink_to(KEPT_CAPACITY.max(2 * self.newer.len()));
        }
        Some(value)
    }

    /// Returns the numbers in `range` with their values, in ascending order.
    pub(crate) fn range(
        &self,
        range: impl RangeBounds<u64>,
    ) -> impl DoubleEndedIterator<Item = (u64, &V)> {
        let below = |bound: &u64| self.newer.partition_point(|(number, _)| number < bound);
        let up_to = |bound: &u64| self.newer.partition_point(|(number, _)| number <= bound);
        let start = match range.start_bound() {
            Bound::Included(bound) => below(bound),
            Bound::Excluded(bound) => up_to(bound),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(bound) => up_to(bound),
            Bound::Excluded(bound) => below(bound),
            Bound::Unbounded => self.newer.len(),
        };
        let older = self.older.range(range);
        let newer = self.newer.range(start..end);
        older
            .map(|(&number, value)| (number, value))
            .chain(newer.filter_map(|(number, value)| Some((*number, value.as_ref()?))))
    }

    /// Returns all the values, in the order of their numbers.
    pub(crate) fn into_values(self) -> impl Iterator<Item = V> {
        let newer = self.newer.into_iter().filter_map(|(_, value)| value);
        self.older.into_values().chain(newer)
    }

    /// Returns the index of the number's place, or else how many places have lower numbers.
    fn place_of(&self, number: u64) -> Result<usize, usize> {
        match self.newer.front() {
            Some(&(first, _)) if first == number => Ok(0),
            _ => self
                .newer
                .binary_search_by_key(&number, |&(other, _)| other),
        }
    }

    /// Removes the first place. If the place has a value, that goes to the tree.
    fn pop_place(&mut self) {
        match self.newer.pop_front() {
            Some((number, Some(value))) => drop(self.older.insert(number, value)),
            Some((_, None)) => self.vacant -= 1,
            None => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_behaves_like_a_tree_and_keeps_few_vacant_places() {
        for seed in 0..100 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (mut map, mut tree) = (SequenceMap::default(), BTreeMap::new());
            let spread = rng.u64(1..200);
            let mut last = 200;
            for step in 0..2000 {
                let number = last - rng.u64(..spread);
                match rng.u8(..20) {
                    0..8 => {
                        last += rng.u64(1..3);
                        map.insert(last, step);
                        tree.insert(last, step);
                    }
                    8 if !tree.contains_key(&number) => {
                        map.insert(number, step);
                        tree.insert(number, step);
                    }
                    _ => assert_eq!(map.remove(number), tree.remove(&number)),
                }
                assert_eq!(map.get(number + 1), tree.get(&(number + 1)));
                assert_eq!(map.is_empty(), tree.is_empty());
                assert!(map.vacant <= 2 * (tree.len() + SPARE_PLACES));
                if step % 50 == 0 {
                    let copy = |(&number, value)| (number, value);
                    assert!(
                        map.range(..number)
                            .rev()
                            .eq(tree.range(..number).rev().map(copy))
                    );
                    assert!(map.range(number..).eq(tree.range(number..).map(copy)));
                }
            }
            assert!(map.into_values().eq(tree.into_values()));
        }
    }
}
