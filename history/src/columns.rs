//! The values that the tables hold beside an event. All of this is part of the stored format.

use std::collections::BTreeSet;

use hookwire_proto::{
    names,
    v1::{Decision, Step},
    wire,
};
use sha2::{Digest, Sha256};

use crate::error::{Error, Result};

/// What a filter can ask of a decision. Each has the bit of its index in the column `outcomes`.
pub const OUTCOMES: [&str; 7] = [
    "allow", "ask", "block", "rewrite", "failed", "bypassed", "shadow",
];
/// The bit of a plain allow.
pub(crate) const ALLOW: i64 = 1;
pub(crate) const COST_UNITS_PER_DOLLAR: f64 = 1e9;

const NANOS_PER_POSITION: i64 = 1000;
const SEPARATOR: char = '\u{1f}';
const MAX_NAME_BYTES: usize = 512;

pub(crate) fn position_at(unix_nanos: i64) -> i64 {
    unix_nanos / NANOS_PER_POSITION
}

/// Returns the time of a log entry's position, in nanoseconds since the Unix epoch.
pub fn unix_nanos_at(position: i64) -> i64 {
    position.saturating_mul(NANOS_PER_POSITION)
}

/// Cuts a name to the length that is kept. A name that is searched for must be cut alike.
pub(crate) fn name(text: &str) -> String {
    wire::cut(text.to_owned(), MAX_NAME_BYTES)
}

pub(crate) fn outcome_bit(outcome: &str) -> Result<i64> {
    match OUTCOMES.iter().position(|&known| known == outcome) {
        Some(index) => Ok(1 << index),
        None => Err(Error::Invalid(names::unknown("verdict", outcome, OUTCOMES))),
    }
}

/// The columns that describe a decision.
#[derive(Default)]
pub(crate) struct DecisionColumns {
    pub(crate) outcomes: i64,
    pub(crate) plugins: String,
    pub(crate) rules: String,
}

impl DecisionColumns {
    pub(crate) fn of(decision: &Decision) -> Self {
        let any_step = |has: fn(&Step) -> bool| decision.steps.iter().any(has);
        let applies = |outcome| match outcome {
            "rewrite" => any_step(|step| step.changed),
            "failed" => any_step(|step| !step.failure.is_empty()),
            "bypassed" => any_step(|step| step.bypassed),
            "shadow" => any_step(|step| !step.shadow_rules.is_empty()),
            verdict => decision.verdict().name() == Some(verdict),
        };
        let mut outcomes = 0;
        for (index, outcome) in OUTCOMES.into_iter().enumerate() {
            outcomes |= i64::from(applies(outcome)) << index;
        }

        let mut plugins = BTreeSet::from([&decision.decided_by]);
        let mut rules = BTreeSet::from([&decision.rule]);
        for step in &decision.steps {
            plugins.insert(&step.plugin);
            rules.insert(&step.rule);
            rules.extend(step.shadow_rules.iter().map(|shadow| &shadow.rule));
        }
        Self {
            outcomes,
            plugins: list(plugins),
            rules: list(rules),
        }
    }
}

fn list(names: BTreeSet<&String>) -> String {
    let names = names.into_iter().filter(|name| !name.is_empty());
    names.map(|name| list_item(name)).collect()
}

/// Returns the text that a list has in it if `item` is one of its names.
pub(crate) fn list_item(item: &str) -> String {
    format!("{SEPARATOR}{}{SEPARATOR}", name(item))
}

pub(crate) fn digest(parts: &[&str]) -> [u8; 16] {
    let mut hasher = Sha256::new();
    for part in parts {
        hasher.update((part.len() as u64).to_be_bytes());
        hasher.update(part);
    }
    let mut first_bytes = [0; 16];
    first_bytes.copy_from_slice(&hasher.finalize()[..16]);
    first_bytes
}
