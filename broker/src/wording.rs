//! Puts figures and outcomes into a few words, so that the terminal and the pages agree.

use std::time::SystemTime;

use hookwire_proto::text::printable;
use hookwire_proto::{
    unix_nanos,
    v1::{Decision, HookStatus, PluginStatus, Problem, ProfileStatus, StatusResponse, Step},
    wire,
};

/// What is wrong with a broker that `--last-good` has saved, and the fix.
pub(crate) const ON_LAST_GOOD: (&str, &str) = (
    "hookwire.yaml cannot be used, so the last good configuration is in force",
    "fix the file and run `hookwire reload`, or run `hookwire rollback`",
);

const MAX_REASONS: usize = 3;
const STOPPING: &str = "the broker is stopping";
const NANOS_PER_SECOND: i64 = 1_000_000_000;

/// Says how long ago a time was, in the largest whole unit.
pub(crate) fn age(unix_nano: i64) -> String {
    let nanos = unix_nanos(SystemTime::now()).saturating_sub(unix_nano);
    // Another machine's clock may be ahead of ours.
    let seconds = nanos.max(0) / NANOS_PER_SECOND;
    match seconds {
        ..60 => format!("{seconds}s"),
        60..3600 => format!("{}m", seconds / 60),
        3600..86_400 => format!("{}h", seconds / 3600),
        _ => format!("{}d", seconds / 86_400),
    }
}

/// Writes a duration that is given in microseconds, with at most one decimal.
pub(crate) fn micros(micros: u64) -> String {
    let in_units_of = |unit: u64| (micros as f64 / unit as f64 * 10.0).round() / 10.0;
    match micros {
        ..1000 => format!("{micros}µs"),
        1000..1_000_000 => format!("{}ms", in_units_of(1000)),
        _ => format!("{}s", in_units_of(1_000_000)),
    }
}

/// Writes a count in about five characters at most.
pub(crate) fn count(count: u64) -> String {
    match count {
        ..100_000 => count.to_string(),
        100_000..10_000_000 => format!("{}k", count / 1000),
        _ => format!("{}M", count / 1_000_000),
    }
}

/// Writes each count before its label, leaving out the counts that are zero.
pub(crate) fn counts(counts: &[(u64, &str)]) -> Vec<String> {
    let mut phrases = Vec::new();
    for &(count, label) in counts {
        if count > 0 {
            phrases.push(format!("{count} {label}"));
        }
    }
    phrases
}

/// Writes a count before a noun in the number that suits it, or nothing if the count is zero.
pub(crate) fn counted(count: u64, one: &str, many: &str) -> Option<String> {
    match count {
        0 => None,
        1 => Some(format!("1 {one}")),
        _ => Some(format!("{count} {many}")),
    }
}

/// Says in one sentence why the broker is not ready. The sentence has only names, and no details.
pub(crate) fn why_not_ready(status: &StatusResponse) -> String {
    let mut reasons = Vec::new();
    for problem in &status.problems {
        // The states of the plugins mean nothing then.
        if problem.part == wire::SHUTDOWN {
            return STOPPING.to_owned();
        }
        reasons.push(format!("the broker's `{}` has a problem", problem.part));
    }
    for profile in &status.profiles {
        for plugin in &profile.plugins {
            let is_down = plugin.state == "down" && plugin.kind == "launched";
            if is_down || plugin.state == "starting" {
                reasons.push(format!(
                    "{}/{} is {}",
                    profile.name, plugin.name, plugin.state
                ));
            }
        }
    }

    // A broker of the first release names no problem as it stops.
    if reasons.is_empty() {
        return STOPPING.to_owned();
    }
    if reasons.len() > MAX_REASONS {
        let others = reasons.len() - MAX_REASONS;
        reasons.truncate(MAX_REASONS);
        reasons.push(format!("and {others} more"));
    }
    reasons.join(", ")
}

/// Describes a problem of the broker. A caller who may not see every profile gets no detail.
pub(crate) fn problem(problem: &Problem) -> String {
    let text = format!("its `{}` has a problem: {}", problem.part, problem.detail);
    text.trim_end_matches(": ").to_owned()
}

/// Adds up one figure over all the hooks of a plugin.
pub(crate) fn total(plugin: &PluginStatus, figure: fn(&HookStatus) -> u64) -> u64 {
    plugin.hooks.iter().map(figure).sum()
}

/// Joins `names` with commas, or says that there are none.
pub(crate) fn list(names: &[String]) -> String {
    if names.is_empty() {
        "none".to_owned()
    } else {
        names.join(", ")
    }
}

/// Says when a profile last sent an event, and whether the profile is unlisted.
pub(crate) fn profile(profile: &ProfileStatus) -> String {
    let mut text = match profile.last_event_unix_nano {
        Some(time) => format!("last event {} ago", age(time)),
        None => "no event from a host yet".to_owned(),
    };
    if !profile.listed {
        text += "; not listed in hookwire.yaml";
    }
    text
}

/// Returns " by PLUGIN (RULE): MESSAGE", which follows a verdict, without the parts that are empty.
pub(crate) fn grounds(decision: &Decision) -> String {
    let mut text = String::new();
    if !decision.decided_by.is_empty() {
        text += &format!(" by {}", decision.decided_by);
    }
    if !decision.rule.is_empty() {
        text += &format!(" ({})", decision.rule);
    }
    if !decision.message.is_empty() {
        text += &format!(": {}", decision.message);
    }
    text
}

/// Says what each plugin did in a decision.
pub(crate) fn steps(decision: &Decision) -> String {
    let steps: Vec<String> = decision.steps.iter().map(step).collect();
    steps.join(", ")
}

/// Says what one plugin did.
pub(crate) fn step(step: &Step) -> String {
    let outcome = match step.verdict().name() {
        _ if step.bypassed => "bypassed".to_owned(),
        None => format!("failed ({})", step.failure),
        Some("allow") if step.changed => "rewrite".to_owned(),
        Some(verdict) => verdict.to_owned(),
    };
    let mut text = format!("{}: {outcome}", step.plugin);
    if !step.rule.is_empty() {
        text += &format!(" by {}", printable(&step.rule));
    }
    for shadow in &step.shadow_rules {
        text += &format!(
            " (shadow {}: {})",
            printable(&shadow.rule),
            shadow.outcome()
        );
    }
    if step.duration_micros > 0 {
        text += &format!(" in {}", micros(step.duration_micros));
    }
    text
}
