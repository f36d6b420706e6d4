//! The statistics of one subscription's calls and events, for `status` and the metrics.
//!
//! The counts last through a reload, provided that the subscription keeps its hook and its mode.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use hookwire_proto::{
    Cause,
    v1::{HookStatus, RuleCount, Step, Verdict},
};
use parking_lot::Mutex;

use crate::clock;

/// The upper bounds of the latency buckets, in microseconds. One more bucket takes the rest.
pub(crate) const LATENCY_BOUNDS: [u64; 18] = [
    25, 50, 100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000,
    1_000_000, 2_500_000, 5_000_000, 10_000_000,
];

/// How many counts of rules one subscription keeps. A plugin chooses the names.
const MAX_RULE_COUNTS: usize = 256;

/// A histogram of how long calls took. `status` needs its percentiles and its maximum, neither of
/// which a Prometheus histogram gives.
#[derive(Clone, Debug, Default)]
pub(crate) struct Latency {
    /// How many calls fell into each bucket. The counts are not cumulative.
    pub(crate) buckets: [u64; LATENCY_BOUNDS.len() + 1],
    pub(crate) total: Duration,
    longest_micros: u64,
}

impl Latency {
    pub(crate) fn calls(&self) -> u64 {
        self.buckets.iter().sum()
    }

    fn add(&mut self, micros: u64) {
        let bucket = LATENCY_BOUNDS.partition_point(|&bound| bound < micros);
        self.buckets[bucket] += 1;
        self.total += Duration::from_micros(micros);
        self.longest_micros = self.longest_micros.max(micros);
    }

    /// Returns the percentile, rounded up to a bucket's bound, or `None` before the first call.
    fn percentile(&self, percent: u64) -> Option<u64> {
        let rank = (self.calls() * percent).div_ceil(100).max(1);
        let mut seen = 0;
        for (bucket, calls) in self.buckets.iter().enumerate() {
            seen += calls;
            if seen >= rank {
                return Some(*LATENCY_BOUNDS.get(bucket).unwrap_or(&self.longest_micros));
            }
        }
        None
    }
}

#[derive(Debug, Default)]
pub(crate) struct Counts {
    totals: Mutex<Totals>,
    // Two threads change these two for each observed event, and need no lock for that.
    observed: AtomicU64,
    /// When the plugin last answered, in Unix nanoseconds, or 0 if it never has.
    last_delivery: AtomicI64,
}

#[derive(Clone, Debug, Default)]
struct Totals {
    status: HookStatus,
    latency: Latency,
}

impl Counts {
    /// Counts how one call ended. `fails_open` says whether the host goes on after a failure.
    pub(crate) fn count_step(&self, step: &Step, fails_open: bool) {
        let Totals { status, latency } = &mut *self.totals.lock();
        if step.bypassed {
            status.bypassed += 1;
            return;
        }
        status.calls += 1;
        // A step without a duration failed before any call was made.
        if step.duration_micros > 0 {
            latency.add(step.duration_micros);
        }

        if step.failure.is_empty() {
            status.blocks += u64::from(step.verdict() == Verdict::Block);
            status.asks += u64::from(step.verdict() == Verdict::Ask);
            status.rewrites += u64::from(step.changed);
            if let Some(verdict) = step.verdict().name().filter(|_| !step.rule.is_empty()) {
                count_rule(&mut status.rules, &step.rule, verdict, false);
            }
            for shadow in &step.shadow_rules {
                count_rule(&mut status.rules, &shadow.rule, shadow.outcome(), true);
            }
            self.last_delivery.store(clock::unix_now(), Relaxed);
        } else {
            increment(&mut status.failures_by_cause, &step.failure);
            if fails_open {
                increment(&mut status.failed_open_by_cause, &step.failure);
            }
        }
    }

    /// Counts an event that was queued for the observer.
    pub(crate) fn count_queued(&self) {
        self.observed.fetch_add(1, Relaxed);
    }

    /// Notes that the observer has taken an event.
    pub(crate) fn count_acknowledgement(&self, unix_now: i64) {
        self.last_delivery.store(unix_now, Relaxed);
    }

    /// Counts an event that the observer has answered with an error.
    pub(crate) fn count_rejection(&self) {
        let status = &mut self.totals.lock().status;
        self.last_delivery.store(clock::unix_now(), Relaxed);
        increment(&mut status.failures_by_cause, Cause::Error.code());
    }

    /// Counts one request of the observer to be sent an event again later.
    pub(crate) fn count_retry(&self) {
        self.totals.lock().status.retries += 1;
    }

    pub(crate) fn latency(&self) -> Latency {
        self.totals.lock().latency.clone()
    }

    /// Returns the counts. The caller adds what the subscription is.
    pub(crate) fn status(&self) -> HookStatus {
        let Totals { status, latency } = self.totals.lock().clone();
        let last_delivery = self.last_delivery.load(Relaxed);
        HookStatus {
            observed: self.observed.load(Relaxed),
            last_delivery_unix_nano: (last_delivery != 0).then_some(last_delivery),
            failures: status.failures_by_cause.values().sum(),
            p50_micros: latency.percentile(50),
            p99_micros: latency.percentile(99),
            ..status
        }
    }
}

fn count_rule(counts: &mut Vec<RuleCount>, rule: &str, verdict: &str, shadow: bool) {
    let is_meant = |known: &RuleCount| {
        known.rule == rule && known.verdict == verdict && known.shadow == shadow
    };
    match counts.iter().position(is_meant) {
        Some(index) => counts[index].count += 1,
        None if counts.len() >= MAX_RULE_COUNTS && rule != "other" => {
            count_rule(counts, "other", verdict, shadow);
        }
        None => counts.push(RuleCount {
            rule: rule.to_owned(),
            verdict: verdict.to_owned(),
            shadow,
            count: 1,
        }),
    }
}

/// The causes are a fixed few, which bounds the map.
fn increment(counts: &mut BTreeMap<String, u64>, cause: &str) {
    *counts.entry(cause.to_owned()).or_default() += 1;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_rounded_up_to_a_bound() {
        let mut latency = Latency::default();
        assert_eq!(latency.percentile(50), None);
        for micros in [100; 98].into_iter().chain([101, 60_000_000]) {
            latency.add(micros);
        }
        assert_eq!(latency.percentile(50), Some(100));
        assert_eq!(latency.percentile(99), Some(250));
        assert_eq!(latency.percentile(100), Some(60_000_000));
    }
}
