//! The keys of the latest items that were settled.
//!
//! Each observed event is looked up here and then added, so this must cost little. The keys stand
//! one after another in one buffer, and are forgotten a whole generation at a time.

use std::{collections::HashMap, hash::BuildHasher, mem, ops::Range};

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::{item::ItemKey, settlement::Settlement};

/// How many keys are remembered at least. The broker can repeat only what is unacknowledged, which
/// is far less.
const GENERATION: usize = 8192;

#[derive(Default)]
pub(super) struct Recent {
    hasher: RandomState,
    newer: Generation,
    older: Generation,
}

#[derive(Default)]
struct Generation {
    /// The [identities](ItemKey::identity) of the keys, and where each of them ends.
    identities: Vec<u8>,
    ends: Vec<usize>,
    /// Indexes into `ends`, by the hash of the identity.
    indexes: HashTable<u16>,
    /// The settlement of each item that was not simply acknowledged, by its index.
    failures: HashMap<u16, Settlement>,
}

impl Recent {
    pub(super) fn get(&self, key: &ItemKey) -> Option<Settlement> {
        let identity = key.identity();
        let hash = self.hasher.hash_one(identity);
        [&self.newer, &self.older].into_iter().find_map(|keys| {
            let is_same = |&index: &u16| keys.identities[span(&keys.ends, index)] == *identity;
            let index = keys.indexes.find(hash, is_same)?;
            Some(keys.failures.get(index).cloned().unwrap_or_default())
        })
    }

    pub(super) fn insert(&mut self, key: &ItemKey, settlement: &Settlement) {
        if self.newer.ends.len() == GENERATION {
            mem::swap(&mut self.newer, &mut self.older);
            self.newer.clear();
        }
        let Generation {
            identities,
            ends,
            indexes,
            failures,
        } = &mut self.newer;
        let index = ends.len() as u16;
        identities.extend_from_slice(key.identity());
        ends.push(identities.len());

        let hash_of = |&index: &u16| self.hasher.hash_one(&identities[span(ends, index)]);
        indexes.insert_unique(hash_of(&index), index, hash_of);
        if !matches!(settlement, Settlement::Acknowledged) {
            failures.insert(index, settlement.clone());
        }
    }
}

impl Generation {
    /// Forgets every key, and keeps the memory for the next ones.
    fn clear(&mut self) {
        self.identities.clear();
        self.ends.clear();
        self.indexes.clear();
        self.failures.clear();
    }
}

/// Where the identity with this index stands.
fn span(ends: &[usize], index: u16) -> Range<usize> {
    let index = usize::from(index);
    index.checked_sub(1).map_or(0, |before| ends[before])..ends[index]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_latest_keys_are_remembered_with_their_failures_and_old_ones_are_not() {
        let key = |number: usize| ItemKey::new(["work", "source", &number.to_string(), ""], false);
        let has_failed = |number: usize| number.is_multiple_of(100);
        let mut recent = Recent::default();
        let count = 3 * GENERATION + 1;
        for number in 0..count {
            assert!(recent.get(&key(number)).is_none());
            let failure = has_failed(number).then(|| Settlement::Failed("a bug".to_owned()));
            recent.insert(&key(number), &failure.unwrap_or_default());
        }
        for number in count - GENERATION..count {
            let settlement = recent.get(&key(number)).unwrap();
            assert_eq!(settlement.into_result().is_err(), has_failed(number));
        }
        assert!(recent.get(&key(count - 2 * GENERATION)).is_none());
    }

    #[test]
    fn keys_differ_by_where_their_parts_end_and_not_by_their_session() {
        let mut recent = Recent::default();
        recent.insert(
            &ItemKey::new(["a", "b", "c", "one"], false),
            &Settlement::default(),
        );
        for (parts, is_gap, is_known) in [
            (["a", "b", "c", "two"], false, true),
            (["a", "b", "c", "one"], true, false),
            (["ab", "", "c", "one"], false, false),
            (["a", "", "bc", "one"], false, false),
            (["a", "b", "co", "ne"], false, false),
        ] {
            assert_eq!(recent.get(&ItemKey::new(parts, is_gap)).is_some(), is_known);
        }
    }
}
