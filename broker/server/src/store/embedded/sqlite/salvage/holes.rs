//! Decides where a salvaged queue gets its gaps.
//!
//! A queue's numbers also have holes where records were acknowledged out of order. So a hole gets
//! a gap only if it overlaps the numbers that the damage may have hit.

use std::{collections::BTreeSet, ops::Range};

use super::image::Keys;
use crate::store::embedded::sqlite::row::{END_NUMBER, QueueId, key_of};

pub(super) const ALL_NUMBERS: Range<u64> = 1..END_NUMBER;

/// Returns the numbers that `broken` covers in the queue with these ids. If a queue's id is
/// unknown, any of its records may have been missed.
pub(super) fn suspect_numbers(ids: &BTreeSet<QueueId>, broken: &[Keys]) -> Vec<Range<u64>> {
    if ids.is_empty() && !broken.is_empty() {
        return vec![ALL_NUMBERS];
    }
    let mut suspect = Vec::new();
    for &id in ids {
        let base = key_of(id, 0);
        let number_at = |key: i64| key.saturating_sub(base).max(0).cast_unsigned();
        for keys in broken {
            let numbers = number_at(*keys.start())..number_at(*keys.end()) + 1;
            suspect.extend(overlap(&numbers, &ALL_NUMBERS));
        }
    }
    suspect
}

/// Returns the numbers for the gaps of a queue that has the `saved` records, in order. `held` are
/// the numbers that the queue had, if those are known.
pub(super) fn gap_numbers(
    saved: &[u64],
    suspect: &[Range<u64>],
    held: Option<&Range<u64>>,
) -> Vec<u64> {
    let is_lost = |hole: Range<u64>| {
        let hole = overlap(&hole, held.unwrap_or(&ALL_NUMBERS));
        hole.is_some_and(|hole| suspect.iter().any(|range| overlap(range, &hole).is_some()))
    };

    let mut gaps = Vec::new();
    let mut next = 1;
    for &number in saved {
        // The gap goes at the end of its hole, since the store may have fed the beginning.
        if is_lost(next..number) {
            gaps.push(number - 1);
        }
        next = number + 1;
    }
    if is_lost(next..END_NUMBER) {
        gaps.push(held.map_or(next, |held| held.end.max(next)));
    }
    gaps
}

fn overlap(first: &Range<u64>, second: &Range<u64>) -> Option<Range<u64>> {
    let shared = first.start.max(second.start)..first.end.min(second.end);
    (!shared.is_empty()).then_some(shared)
}
