//! A set of message numbers, kept as ranges.

use std::{collections::BTreeMap, ops::Range};

/// The ranges are never empty, and no two of them overlap or touch.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Ranges {
    /// The end of each range, by its start.
    ends: BTreeMap<u64, u64>,
}

impl Ranges {
    pub(super) fn insert(&mut self, mut range: Range<u64>) {
        if range.is_empty() {
            return;
        }
        while let Some((&start, &end)) = self.ends.range(..=range.end).next_back()
            && end >= range.start
        {
            self.ends.remove(&start);
            range = start.min(range.start)..end.max(range.end);
        }
        self.ends.insert(range.start, range.end);
    }

    pub(super) fn contains(&self, number: u64) -> bool {
        self.first_missing(number) != number
    }

    /// Returns the first number from `from` on that is not in the set.
    pub(super) fn first_missing(&self, from: u64) -> u64 {
        match self.ends.range(..=from).next_back() {
            Some((_, &end)) => end.max(from),
            None => from,
        }
    }

    /// Counts the numbers in `range` that are not in the set.
    pub(super) fn count_missing(&self, range: Range<u64>) -> u64 {
        let mut missing = range.end.saturating_sub(range.start);
        for (&start, &end) in self.ends.range(..range.end).rev() {
            if end <= range.start {
                break;
            }
            missing -= end.min(range.end).saturating_sub(start.max(range.start));
        }
        missing
    }

    /// The highest number in the set, or 0.
    pub(super) fn last(&self) -> u64 {
        self.ends.last_key_value().map_or(0, |(_, end)| end - 1)
    }

    /// Removes the numbers from `new_end` on.
    pub(super) fn truncate(&mut self, new_end: u64) {
        self.ends.retain(|start, end| {
            *end = new_end.min(*end);
            *start < new_end
        });
    }

    /// Returns the lengths of the runs of numbers from 0 on: one run outside the set, one inside,
    /// and so on.
    pub(super) fn to_runs(&self) -> Vec<u64> {
        let mut runs = Vec::new();
        let mut previous_end = 0;
        for (&start, &end) in &self.ends {
            runs.extend([start - previous_end, end - start]);
            previous_end = end;
        }
        runs
    }

    pub(super) fn from_runs(runs: &[u64]) -> Self {
        let mut ranges = Self::default();
        let mut end = 0u64;
        for pair in runs.chunks_exact(2) {
            let start = end.saturating_add(pair[0]);
            end = start.saturating_add(pair[1]);
            ranges.insert(start..end);
        }
        ranges
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn ranges_behave_like_a_set_of_numbers() {
        for seed in 0..100 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut ranges = Ranges::default();
            let mut model = BTreeSet::new();
            for _ in 0..30 {
                let start = rng.u64(1..80);
                if rng.u8(..10) == 0 {
                    ranges.truncate(start);
                    model.retain(|number| *number < start);
                } else {
                    let range = start..start + rng.u64(..6);
                    ranges.insert(range.clone());
                    model.extend(range);
                }

                let asked = rng.u64(..90)..rng.u64(..90);
                let is_missing = |number: &u64| !model.contains(number);
                let missing = asked.clone().filter(is_missing).count() as u64;
                let first_missing = (asked.start..).find(is_missing).unwrap();
                assert_eq!(ranges.first_missing(asked.start), first_missing, "{seed}");
                assert_eq!(ranges.count_missing(asked), missing, "{seed}");
                assert_eq!(ranges.last(), model.last().copied().unwrap_or(0), "{seed}");
                assert_eq!(Ranges::from_runs(&ranges.to_runs()), ranges, "{seed}");
            }
        }
    }
}
