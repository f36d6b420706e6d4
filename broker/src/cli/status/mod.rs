//! `hookwire status`: shows each profile, plugin and hook of the running broker.
//!
//! The table fits in 100 columns. Whatever does not fit in a cell, such as the reason why a plugin
//! is down, follows the table as a note.

mod notes;

use std::{io, time::Duration};

use anyhow::{Result, bail, ensure};
use hookwire_home::Home;
use hookwire_proto::{
    names,
    v1::{HookStatus, PluginStatus, ProfileStatus, StatusResponse},
};

use super::{
    client,
    output::{print_json, say},
    table::{self, Row, row},
};
use crate::wording;

const WIDTH: usize = 100;
/// A plugin that observes more hooks than this gets one row for all of them.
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
    /// Wait this long for the broker and every launched plugin to be ready, and fail if they are
    /// not
    #[arg(
        long,
        value_name = "TIME",
        value_parser = humantime::parse_duration,
        num_args = 0..=1,
        default_missing_value = "10s"
    )]
    wait: Option<Duration>,
}

/// How a plugin's observed hooks are shown.
#[derive(Clone, Copy)]
enum ObservedHooks {
    /// Each hook has a row.
    Listed,
    /// Many hooks share one row.
    Folded,
}

pub(super) async fn run(home: &Home, args: Args) -> Result<()> {
    let mut status = client::status_when_ready(home, args.wait.unwrap_or_default()).await?;
    // The reason may lie in a profile that is not shown.
    let why_not_ready = wording::why_not_ready(&status);
    let mut observed_hooks = ObservedHooks::Folded;
    if let Some(name) = &args.profile {
        keep_only_profile(&mut status, name)?;
        observed_hooks = ObservedHooks::Listed;
    }

    if args.json {
        print_json(&status)?;
    } else {
        print_heading(&status, &why_not_ready)?;
        print_table(&status, observed_hooks)?;
        notes::print_notes(&status)?;
    }

    let Some(limit) = args.wait else {
        return Ok(());
    };
    if let Some(problem) = status.problems.first() {
        let cause = wording::problem(problem);
        bail!("the broker was not ready within {limit:?}, because {cause}");
    }
    ensure!(
        status.ready,
        "not every plugin was ready within {limit:?}: {why_not_ready}; the broker's log has more"
    );
    Ok(())
}

fn keep_only_profile(status: &mut StatusResponse, name: &str) -> Result<()> {
    if !status.profiles.iter().any(|profile| profile.name == name) {
        let known = status.profiles.iter().map(|profile| profile.name.as_str());
        bail!(names::unknown("profile", name, known));
    }
    status.profiles.retain(|profile| profile.name == name);
    Ok(())
}

fn print_heading(status: &StatusResponse, why_not_ready: &str) -> io::Result<()> {
    let readiness = match (status.ready, status.on_last_good) {
        (false, _) => "not ready",
        (true, true) => "degraded",
        (true, false) => "ready",
    };
    say!(
        "hookwire {} (pid {}) is {readiness}. Gateways connected: {}.",
        status.version,
        status.pid,
        status.gateways
    )?;
    if !status.ready {
        notes::print_wrapped(&format!("Not ready because {why_not_ready}."))?;
    }
    if status.on_last_good {
        let (what, fix) = wording::ON_LAST_GOOD;
        notes::print_wrapped(&format!("Degraded because {what}; {fix}."))?;
    }
    for (service, address) in &status.listeners {
        say!("Listening for {service} on {address}.")?;
    }
    say!()
}

fn print_table(status: &StatusResponse, observed_hooks: ObservedHooks) -> io::Result<()> {
    let mut rows = vec![row![
        "  PLUGIN", "STATE", "HOOK", "ROLE", "COUNT", "FAILED", "P99", "LAST", "QUEUE"
    ]];
    for profile in &status.profiles {
        rows.push(profile_row(profile));
        for plugin in &profile.plugins {
            rows.extend(plugin_rows(plugin, observed_hooks));
        }
    }
    table::fit(&mut rows, WIDTH);
    table::print(&rows)
}

fn profile_row(profile: &ProfileStatus) -> Row {
    let mut summary = wording::profile(profile);
    if profile.plugins.is_empty() {
        summary += "; no plugins";
    }
    row![format!("{} ({summary})", profile.name)]
}

fn plugin_rows(plugin: &PluginStatus, observed_hooks: ObservedHooks) -> Vec<Row> {
    let mut hooks = match observed_hooks {
        ObservedHooks::Listed => plugin.hooks.clone(),
        ObservedHooks::Folded => fold_observed(&plugin.hooks),
    };
    // A plugin with no hooks still needs a row, to show its state.
    if hooks.is_empty() {
        hooks.push(HookStatus::default());
    }

    // All of a plugin's hooks share one queue, which is shown in the first row only.
    let mut queued = wording::count(plugin.queued);
    let mut rows = Vec::new();
    for hook in &hooks {
        rows.push(row![
            format!("  {}", plugin.name),
            state(plugin, hook),
            hook.hook,
            table::roles(&hook.roles, hook.shadow),
            wording::count(hook.calls + hook.observed),
            wording::count(hook.failures),
            table::or_dash(hook.p99_micros.map(wording::micros)),
            table::or_dash(hook.last_delivery_unix_nano.map(wording::age)),
            queued,
        ]);
        queued.clear();
    }
    rows
}

/// Replaces the hooks that are only observed with one total, if there are many of them.
fn fold_observed(hooks: &[HookStatus]) -> Vec<HookStatus> {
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

fn state<'a>(plugin: &'a PluginStatus, hook: &HookStatus) -> &'a str {
    let is_ready = plugin.state == "ready";
    if plugin.bypass.is_some() {
        "bypassed"
    } else if is_ready && plugin.kind == "published" {
        "published"
    } else if is_idle(plugin) {
        "idle"
    } else if is_ready && hook.breaker_open {
        "tripped"
    } else {
        &plugin.state
    }
}

/// Whether the broker has stopped the plugin's process until it has something to do.
fn is_idle(plugin: &PluginStatus) -> bool {
    plugin.state == "ready" && plugin.kind == "launched" && plugin.pid.is_none()
}
