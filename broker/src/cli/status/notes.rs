//! The notes below the table of `hookwire status`: all that is unusual, in words.

use std::{io, time::Duration};

use hookwire_proto::text::printable;
use hookwire_proto::v1::{HookStatus, PluginStatus, RuleCount, StatusResponse, Verdict};

use super::{WIDTH, is_idle};
use crate::{
    cli::output::say,
    wording::{self, counted, total},
};

pub(super) fn print_notes(status: &StatusResponse) -> io::Result<()> {
    let notes = notes(status);
    if notes.is_empty() {
        return Ok(());
    }
    say!()?;
    for note in &notes {
        print_wrapped(note)?;
    }
    Ok(())
}

/// Prints `text` within the width of the table.
pub(super) fn print_wrapped(text: &str) -> io::Result<()> {
    let wrapping = textwrap::Options::new(WIDTH)
        .subsequent_indent("    ")
        .word_splitter(textwrap::WordSplitter::NoHyphenation);
    for line in text.lines() {
        say!("{}", textwrap::fill(line, &wrapping))?;
    }
    Ok(())
}

fn notes(status: &StatusResponse) -> Vec<String> {
    let mut notes = Vec::new();
    for problem in &status.problems {
        let (part, detail) = (&problem.part, printable(&problem.detail));
        let note = format!("The broker's `{part}` has a problem: {detail}");
        // A caller who may not see every profile gets no detail.
        notes.push(note.trim_end_matches(": ").to_owned());
    }
    for profile in &status.profiles {
        for plugin in &profile.plugins {
            let mut note = plugin_facts(plugin).join("; ");
            for line in &plugin.last_output {
                note += &format!("\n  | {line}");
            }
            if !note.is_empty() {
                notes.push(format!("{}/{}: {note}", profile.name, plugin.name));
            }
        }
    }

    if !status.reload_error.is_empty() {
        let error = status.reload_error.replace('\n', "\n    ");
        notes.push(match status.on_last_good {
            true => format!("The file's problem: {error}"),
            false => format!("The last reload failed: {error}"),
        });
    }
    notes.extend(counted(
        status.unroutable_events,
        "event had a profile that was missing, invalid or one too many",
        "events had a profile that was missing, invalid or one too many",
    ));
    notes.extend(counted(
        status.unknown_hook_events,
        "event was of a hook that the broker does not know, and reached no plugin",
        "events were of hooks that the broker does not know, and reached no plugin",
    ));
    notes.extend(counted(
        status.dropped_log_lines,
        "line is missing from the log, which was read too slowly",
        "lines are missing from the log, which was read too slowly",
    ));
    notes
}

/// Returns whatever is unusual about a plugin. A healthy plugin has no such facts.
fn plugin_facts(plugin: &PluginStatus) -> Vec<String> {
    let mut facts = Vec::new();
    if !plugin.detail.is_empty() && !is_idle(plugin) {
        facts.push(printable(&plugin.detail));
    }
    if let Some(bypass) = &plugin.bypass {
        let left = humantime::format_duration(Duration::from_secs(bypass.seconds_left.into()));
        let reason = printable(&bypass.reason);
        facts.push(format!("bypassed for {left} more: {reason}"));
    }

    let failed_open = total(plugin, |hook| hook.failed_open_by_cause.values().sum());
    let shadow_blocks = total(plugin, |hook| if hook.shadow { hook.blocks } else { 0 });
    facts.extend(wording::counts(&[
        (failed_open, "failed open"),
        (shadow_blocks, "would have been blocked"),
        (plugin.dropped, "dropped"),
    ]));
    let retries = total(plugin, |hook| hook.retries);
    let counts = [
        counted(
            plugin.retrying,
            "event waits for a retry",
            "events wait for a retry",
        ),
        counted(retries, "retry", "retries"),
        counted(
            plugin.uncounted_gaps,
            "gap of unknown size",
            "gaps of unknown size",
        ),
        counted(plugin.restarts, "restart", "restarts"),
        counted(plugin.late_replies, "late reply", "late replies"),
    ];
    facts.extend(counts.into_iter().flatten());
    if plugin.replicas > 1 {
        facts.push(format!("{} replicas", plugin.replicas));
    }

    for hook in &plugin.hooks {
        if hook.failures > 0 {
            facts.push(describe_failures(hook));
        }
        let shadow_rules = hook.rules.iter().filter(|rule| rule.shadow);
        facts.extend(shadow_rules.filter_map(describe_shadow_rule));
    }
    if !plugin.provided.is_empty() {
        let provided = printable(&plugin.provided.join(", "));
        facts.push(format!("provides: {provided}"));
    }
    if !plugin.ignored.is_empty() {
        let ignored = printable(&plugin.ignored.join(", "));
        facts.push(format!("ignored: {ignored}"));
        if plugin.ignored.iter().any(|label| is_provision(label)) {
            facts.push("to offer more, add `tools`, `commands` or `skills` to `provides`".into());
        }
    }
    for warning in &plugin.warnings {
        facts.push(format!("warning: {warning}"));
    }
    facts
}

fn is_provision(label: &str) -> bool {
    let kinds = ["tool ", "command ", "subcommand ", "skill "];
    kinds.iter().any(|kind| label.starts_with(kind))
}

fn describe_failures(hook: &HookStatus) -> String {
    let mut counts = Vec::new();
    for (cause, &count) in &hook.failures_by_cause {
        counts.push((count, cause.as_str()));
    }
    let mut causes = wording::counts(&counts).join(", ");
    if hook.breaker_open {
        causes += ", breaker open";
    }
    format!("{} failed ({causes})", hook.hook)
}

/// A shadow rule that fails would block every such call once it is enforced (promise P10).
fn describe_shadow_rule(rule: &RuleCount) -> Option<String> {
    let calls = counted(rule.count, "call", "calls")?;
    let outcome = match Verdict::named(&rule.verdict) {
        Some(Verdict::Block) => format!("would have blocked {calls}"),
        Some(Verdict::Ask) => format!("would have asked about {calls}"),
        _ => format!("failed on {calls} (`hookwire emit --explain` says why)"),
    };
    Some(format!("shadow rule `{}` {outcome}", printable(&rule.rule)))
}

#[cfg(test)]
mod tests {
    use hookwire_proto::v1::{Problem, ProfileStatus};

    use super::*;

    #[test]
    fn the_notes_give_problems_first_and_read_as_sentences() {
        let plugin = PluginStatus {
            name: "audit".to_owned(),
            uncounted_gaps: 1,
            restarts: 2,
            retrying: 1,
            ignored: vec!["command /x".to_owned()],
            ..PluginStatus::default()
        };
        let status = StatusResponse {
            problems: vec![Problem {
                part: "ledger".to_owned(),
                detail: "the disk is full".to_owned(),
            }],
            profiles: vec![ProfileStatus {
                name: "work".to_owned(),
                plugins: vec![plugin],
                ..ProfileStatus::default()
            }],
            reload_error: "one\ntwo".to_owned(),
            unknown_hook_events: 1,
            ..StatusResponse::default()
        };
        let wanted = [
            "The broker's `ledger` has a problem: the disk is full",
            "work/audit: 1 event waits for a retry; 1 gap of unknown size; 2 restarts; ignored: \
             command /x; to offer more, add `tools`, `commands` or `skills` to `provides`",
            "The last reload failed: one\n    two",
            "1 event was of a hook that the broker does not know, and reached no plugin",
        ];
        assert_eq!(notes(&status), wanted);
    }
}
