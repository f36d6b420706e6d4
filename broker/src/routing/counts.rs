//! What has become of one subscription's calls and events. It lasts through reloads.

use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime},
};

use hookwire_proto::{
    unix_nanos,
    v1::{HookStatus, Step, Verdict},
};
use parking_lot::Mutex;

/// The upper bounds of the buckets of latency, in microseconds. One more bucket takes the rest.
pub(crate) const LATENCY_BOUNDS: [u64; 18] = [
    25, 50, 100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000,
    1_000_000, 2_500_000, 5_000_000, 10_000_000,
];

#[derive(Clone, Debug, Default)]
pub(crate) struct Latency {
    pub(crate) buckets: [u64; LATENCY_BOUNDS.len() + 1],
    pub(crate) total: Duration,
    longest_micros: u64,
}

impl Latency {
    fn add(&mut self, micros: u64) {
        self.buckets[LATENCY_BOUNDS.partition_point(|&bound| bound < micros)] += 1;
        self.total += Duration::from_micros(micros);
        self.longest_micros = self.longest_micros.max(micros);
    }

    fn percentile(&self, percent: u64) -> Option<u64> {
        let (rank, mut seen) = (
            (self.buckets.iter().sum::<u64>() * percent).div_ceil(100),
            0,
        );
        let bucket = self.buckets.iter().position(|count| {
            seen += count;
            seen >= rank.max(1)
        })?;
        Some(
            LATENCY_BOUNDS
                .get(bucket)
                .copied()
                .unwrap_or(self.longest_micros),
        )
    }
}

#[derive(Debug, Default)]
pub(crate) struct Counts(Mutex<(HookStatus, Latency)>);

impl Counts {
    /// `is_skipped` says whether a failure lets the host go on. The causes are a fixed few.
    pub(crate) fn count_step(&self, step: &Step, is_skipped: bool) {
        let (counts, latency) = &mut *self.0.lock();
        if step.bypassed {
            counts.bypassed += 1;
            return;
        }
        counts.calls += 1;
        if step.duration_micros > 0 {
            latency.add(step.duration_micros);
        }
        if step.failure.is_empty() {
            counts.blocks += u64::from(step.verdict() == Verdict::Block);
            counts.asks += u64::from(step.verdict() == Verdict::Ask);
            counts.rewrites += u64::from(step.changed);
            counts.last_delivery_unix_nano = Some(unix_nanos(SystemTime::now()));
        } else {
            add(&mut counts.failures_by_cause, &step.failure);
            if is_skipped {
                add(&mut counts.failed_open_by_cause, &step.failure);
            }
        }
    }

    pub(crate) fn count_queued(&self) {
        self.0.lock().0.observed += 1;
    }

    pub(crate) fn count_acknowledgement(&self, has_failed: bool) {
        let counts = &mut self.0.lock().0;
        counts.last_delivery_unix_nano = Some(unix_nanos(SystemTime::now()));
        if has_failed {
            add(
                &mut counts.failures_by_cause,
                hookwire_proto::Cause::Error.code(),
            );
        }
    }

    pub(crate) fn latency(&self) -> Latency {
        self.0.lock().1.clone()
    }

    pub(super) fn status(&self) -> HookStatus {
        let (counts, latency) = self.0.lock().clone();
        let (p50_micros, p99_micros) = (latency.percentile(50), latency.percentile(99));
        HookStatus {
            failures: counts.failures_by_cause.values().sum(),
            p50_micros,
            p99_micros,
            ..counts
        }
    }
}

fn add(counts: &mut BTreeMap<String, u64>, cause: &str) {
    *counts.entry(cause.to_owned()).or_default() += 1;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_rounded_up_to_a_bound() {
        let mut latency = Latency::default();
        assert_eq!(latency.percentile(50), None);
        [100; 98]
            .into_iter()
            .chain([101, 60_000_000])
            .for_each(|micros| latency.add(micros));
        assert_eq!(
            [50, 99, 100].map(|percent| latency.percentile(percent)),
            [Some(100), Some(250), Some(60_000_000)]
        );
    }
}
