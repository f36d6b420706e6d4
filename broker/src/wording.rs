//! Figures and outcomes in a few words, for the terminal and the page alike.

use std::time::SystemTime;

use hookwire_proto::{
    unix_nanos,
    v1::{Decision, ProfileStatus, Step},
};

/// How long ago, in the largest whole unit.
pub(crate) fn age(unix_nano: i64) -> String {
    match unix_nanos(SystemTime::now())
        .saturating_sub(unix_nano)
        .max(0)
        / 1_000_000_000
    {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ 60..3600 => format!("{}m", seconds / 60),
        seconds @ 3600..86_400 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

pub(crate) fn micros(micros: u64) -> String {
    let tenths = |unit: u64| (micros as f64 / unit as f64 * 10.0).round() / 10.0;
    match micros {
        ..1000 => format!("{micros}µs"),
        1000..1_000_000 => format!("{}ms", tenths(1000)),
        _ => format!("{}s", tenths(1_000_000)),
    }
}

/// In at most five characters.
pub(crate) fn count(count: u64) -> String {
    match count {
        ..100_000 => count.to_string(),
        100_000..10_000_000 => format!("{}k", count / 1000),
        _ => format!("{}M", count / 1_000_000),
    }
}

/// Those that are not zero, each with its word.
pub(crate) fn counts(counts: &[(u64, &str)]) -> Vec<String> {
    counts
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, what)| format!("{count} {what}"))
        .collect()
}

pub(crate) fn profile(profile: &ProfileStatus) -> String {
    let last = profile
        .last_event_unix_nano
        .map(|time| format!("last event {} ago", age(time)));
    let listed = if profile.listed {
        ""
    } else {
        "; not listed in hookwire.yaml"
    };
    last.unwrap_or_else(|| "no event from a host yet".to_owned()) + listed
}

/// What each plugin did.
pub(crate) fn steps(decision: &Decision) -> String {
    let step = |step: &Step| {
        let outcome = match step.verdict().name() {
            _ if step.bypassed => "bypassed".to_owned(),
            None => format!("failed ({})", step.failure),
            Some("allow") if step.changed => "rewrite".to_owned(),
            Some(verdict) => verdict.to_owned(),
        };
        let took =
            (step.duration_micros > 0).then(|| format!(" in {}", micros(step.duration_micros)));
        format!("{}: {outcome}{}", step.plugin, took.unwrap_or_default())
    };
    decision
        .steps
        .iter()
        .map(step)
        .collect::<Vec<_>>()
        .join(", ")
}
