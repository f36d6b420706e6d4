//! Checks that no process's memory, threads or descriptors kept growing.

use crate::{
    process::Usage,
    statistics::{median, percentile},
};

/// Something that a process could leak.
struct Resource {
    name: &'static str,
    amount: fn(&Usage) -> f64,
    /// How much the amount may grow beyond a tenth.
    slack: f64,
}

const RESOURCES: [Resource; 3] = [
    Resource {
        name: "MiB",
        amount: |usage| usage.mebibytes,
        slack: 4.0,
    },
    Resource {
        name: "threads",
        amount: |usage| usage.threads,
        slack: 2.0,
    },
    Resource {
        name: "descriptors",
        amount: |usage| usage.descriptors,
        slack: 2.0,
    },
];

/// Compares the median of the last third of the samples with the greatest of the middle third. The
/// first third is left for caches to fill.
pub(super) fn check(process: &str, usage: &[Usage]) -> Vec<String> {
    let third = usage.len() / 3;
    let mut breaches = Vec::new();
    for Resource {
        name,
        amount,
        slack,
    } in RESOURCES
    {
        let figures: Vec<f64> = usage.iter().map(amount).collect();
        let before = percentile(&figures[third..2 * third], 100);
        let after = median(&figures[2 * third..]);
        if after > before * 1.1 + slack {
            breaches.push(format!(
                "leak: the {process}'s {name} went from {before:.0} to {after:.0}"
            ));
        }
    }
    breaches
}
