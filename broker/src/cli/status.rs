//! `hookwire status`.

use std::{
    io::{self, Write},
    time::Duration,
};

use anyhow::{Result, ensure};
use hookwire_proto::{
    names,
    v1::{HookStatus, PluginStatus, StatusResponse},
};
use hookwire_sdk::Home;

use super::{
    client,
    table::{self, row},
};
use crate::{launch::printable, wording};

const COLUMNS: usize = 100;
/// A plugin that observes more hooks than this gets one row for them all, unless a profile is named.
const MAX_OBSERVED_ROWS: usize = 3;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  hookwire status --wait 10s")]
pub(super) struct Args {
    /// Show only this profile, with a row for each of its hooks
    #[arg(long)]
    profile: Option<String>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Wait this long for the broker and every launched plugin to be ready, and fail if they are not
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration, num_args = 0..=1, default_missing_value = "10s")]
    wait: Option<Duration>,
}

pub(super) async fn run(home: &Home, args: Args) -> Result<()> {
    let mut status = client::status_when_ready(home, args.wait.unwrap_or_default()).await?;
    if let Some(name) = &args.profile {
        let names = status.profiles.iter().map(|profile| profile.name.as_str());
        ensure!(
            names.clone().any(|it| it == name),
            names::unknown("profile", name, names)
        );
        status.profiles.retain(|profile| profile.name == *name);
    }
    if args.json {
        writeln!(io::stdout(), "{}", serde_json::to_string(&status)?)?
    } else {
        print(&status, args.profile.is_some())?
    }
    if let Some(limit) = args.wait {
        ensure!(
            status.ready,
            "not every plugin was ready within {limit:?}; the broker's log has their output"
        );
    }
    Ok(())
}

fn print(status: &StatusResponse, has_every_hook: bool) -> io::Result<()> {
    let mut rows = vec![row![
        "  PLUGIN", "STATE", "HOOK", "ROLE", "COUNT", "FAILED", "P99", "LAST", "QUEUE"
    ]];
    let mut notes = Vec::new();
    for profile in &status.profiles {
        let empty = if profile.plugins.is_empty() {
            "; no plugins"
        } else {
            ""
        };
        rows.push(row![format!(
            "{} ({}{empty})",
            profile.name,
            wording::profile(profile)
        )]);
        for plugin in &profile.plugins {
            let hooks = if has_every_hook {
                plugin.hooks.clone()
            } else {
                folded(&plugin.hooks)
            };
            rows.extend(
                hooks
                    .iter()
                    .enumerate()
                    .map(|(index, hook)| hook_row(plugin, hook, index == 0)),
            );
            rows.extend(
                hooks
                    .is_empty()
                    .then(|| hook_row(plugin, &HookStatus::default(), true)),
            );
            notes.extend(
                note(plugin).map(|note| format!("{}/{}: {note}", profile.name, plugin.name)),
            );
        }
    }
    notes.extend((!status.reload_error.is_empty()).then(|| {
        format!(
            "The last reload failed: {}",
            printable(&status.reload_error)
        )
    }));
    notes.extend(wording::counts(&[
        (
            status.unroutable_events,
            "events had a profile that was missing, invalid or one too many",
        ),
        (
            status.dropped_log_lines,
            "lines are missing from the log, which was read too slowly",
        ),
    ]));

    let (mut out, readiness) = (
        io::stdout(),
        if status.ready { "ready" } else { "not ready" },
    );
    writeln!(
        out,
        "hookwire {} (pid {}) is {readiness}. Gateways connected: {}.",
        status.version, status.pid, status.gateways
    )?;
    status.listeners.iter().try_for_each(|(service, address)| {
        writeln!(out, "Listening for {service} on {address}.")
    })?;
    writeln!(out)?;
    table::fit(&mut rows, COLUMNS);
    table::print(&rows)?;
    let wrapping = textwrap::Options::new(COLUMNS)
        .subsequent_indent("    ")
        .word_splitter(textwrap::WordSplitter::NoHyphenation);
    let lines = notes
        .iter()
        .flat_map(|note| note.lines())
        .map(|line| textwrap::fill(line, &wrapping));
    if notes.is_empty() {
        Ok(())
    } else {
        writeln!(out, "\n{}", lines.collect::<Vec<_>>().join("\n"))
    }
}

fn folded(hooks: &[HookStatus]) -> Vec<HookStatus> {
    let (observed, mut others): (Vec<_>, Vec<_>) = hooks
        .iter()
        .cloned()
        .partition(|hook| hook.roles == ["observe"]);
    if observed.len() <= MAX_OBSERVED_ROWS {
        return hooks.to_vec();
    }
    others.push(HookStatus {
        hook: format!("{} hooks", observed.len()),
        observed: observed.iter().map(|hook| hook.observed).sum(),
        failures: observed.iter().map(|hook| hook.failures).sum(),
        last_delivery_unix_nano: observed
            .iter()
            .filter_map(|hook| hook.last_delivery_unix_nano)
            .max(),
        ..observed[0].clone()
    });
    others
}

fn hook_row(plugin: &PluginStatus, hook: &HookStatus, is_first: bool) -> Vec<String> {
    let state = match &plugin.state {
        _ if plugin.bypass.is_some() => "bypassed",
        state if plugin.kind == "published" && state == "ready" => "published",
        state if hook.breaker_open && state == "ready" => "tripped",
        state => state,
    };
    let or_dash = |cell: Option<String>| cell.unwrap_or_else(|| "-".to_owned());
    row![
        format!("  {}", plugin.name),
        state,
        hook.hook,
        table::roles(&hook.roles, hook.shadow),
        wording::count(hook.calls + hook.observed),
        wording::count(hook.failures),
        or_dash(hook.p99_micros.map(wording::micros)),
        or_dash(hook.last_delivery_unix_nano.map(wording::age)),
        if is_first {
            wording::count(plugin.queued)
        } else {
            String::new()
        },
    ]
}

fn note(plugin: &PluginStatus) -> Option<String> {
    let mut facts: Vec<_> = Some(printable(&plugin.detail))
        .into_iter()
        .filter(|detail| !detail.is_empty())
        .collect();
    facts.extend(plugin.bypass.as_ref().map(|bypass| {
        let left = humantime::format_duration(Duration::from_secs(bypass.seconds_left.into()));
        format!("bypassed for {left} more: {}", printable(&bypass.reason))
    }));
    let total = |count: fn(&HookStatus) -> u64| plugin.hooks.iter().map(count).sum::<u64>();
    facts.extend(wording::counts(&[
        (
            total(|hook| hook.failed_open_by_cause.values().sum()),
            "failed open",
        ),
        (
            total(|hook| if hook.shadow { hook.blocks } else { 0 }),
            "would have been blocked",
        ),
        (plugin.dropped, "dropped"),
        (plugin.uncounted_gaps, "gaps of unknown size"),
        (plugin.restarts, "restarts"),
        (plugin.late_replies, "late replies"),
        (
            if plugin.replicas > 1 {
                plugin.replicas.into()
            } else {
                0
            },
            "replicas",
        ),
    ]));
    for hook in plugin.hooks.iter().filter(|hook| hook.failures > 0) {
        let causes: Vec<_> = hook
            .failures_by_cause
            .iter()
            .map(|(cause, &count)| (count, cause.as_str()))
            .collect();
        let breaker = if hook.breaker_open {
            ", breaker open"
        } else {
            ""
        };
        facts.push(format!(
            "{} failed ({}{breaker})",
            hook.hook,
            wording::counts(&causes).join(", ")
        ));
    }
    facts.extend(
        (!plugin.ignored.is_empty())
            .then(|| format!("ignored: {}", printable(&plugin.ignored.join(", ")))),
    );
    let output: String = plugin
        .last_output
        .iter()
        .map(|line| format!("\n  | {line}"))
        .collect();
    Some(facts.join("; ") + &output).filter(|note| !note.is_empty())
}
