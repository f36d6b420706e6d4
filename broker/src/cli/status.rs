//! `hookwire status`.

use std::{
    io::{self, Write},
    time::Duration,
};

use anyhow::{Result, ensure};
use hookwire_proto::v1::{PluginStatus, StatusResponse};
use hookwire_sdk::Home;

use super::{
    client,
    table::{self, row},
};
use crate::launch::printable;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  hookwire status --wait 10s")]
pub(super) struct Args {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Wait this long for the broker and every launched plugin to be ready, and fail if they are not
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration, num_args = 0..=1, default_missing_value = "10s")]
    wait: Option<Duration>,
}

pub(super) async fn run(home: &Home, args: Args) -> Result<()> {
    let status = client::status_when_ready(home, args.wait.unwrap_or_default()).await?;
    if args.json {
        writeln!(io::stdout(), "{}", serde_json::to_string(&status)?)?
    } else {
        print(&status)?
    }
    if let Some(limit) = args.wait {
        ensure!(status.ready, "not every plugin was ready within {limit:?}; the broker's log has their output");
    }
    Ok(())
}

fn print(status: &StatusResponse) -> io::Result<()> {
    let mut rows = vec![row!["PROFILE", "PLUGIN", "STATE", "HOOK", "ROLE", "CALLS", "OBSERVED", "FAILED"]];
    let mut notes = Vec::new();
    for profile in &status.profiles {
        rows.extend(profile.plugins.is_empty().then(|| row![profile.name, "(none)"]));
        if !profile.listed {
            notes.push(format!("{}: this profile has sent events, but is not listed in hookwire.yaml", profile.name));
        }
        for plugin in &profile.plugins {
            for hook in &plugin.hooks {
                let state = if hook.breaker_open { "breaker open" } else { &plugin.state };
                let roles = hook.roles.join(",");
                rows.push(row![
                    profile.name,
                    plugin.name,
                    state,
                    hook.hook,
                    roles,
                    hook.calls,
                    hook.observed,
                    hook.failures
                ]);
            }
            notes.extend(note(plugin).map(|note| format!("{}/{}: {note}", profile.name, plugin.name)));
        }
    }
    if status.unroutable_events > 0 {
        notes.push(format!(
            "{} events had a profile that was missing, invalid or one too many",
            status.unroutable_events
        ));
    }
    let readiness = if status.ready { "ready" } else { "not ready" };
    writeln!(io::stdout(), "hookwire {} (pid {}) is {readiness}.\n", status.version, status.pid)?;
    table::print(&rows)?;
    if notes.is_empty() { Ok(()) } else { writeln!(io::stdout(), "\n{}", notes.join("\n")) }
}

fn note(plugin: &PluginStatus) -> Option<String> {
    let counts = [
        (plugin.restarts, "restarts"),
        (plugin.queued, "queued"),
        (plugin.dropped, "dropped"),
        (plugin.late_replies, "late replies"),
    ];
    let counts = counts.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{count} {what}"));
    let ignored = (!plugin.ignored.is_empty()).then(|| format!("ignored: {}", printable(&plugin.ignored.join(", "))));
    let facts: Vec<_> = Some(printable(&plugin.detail))
        .filter(|detail| !detail.is_empty())
        .into_iter()
        .chain(counts)
        .chain(ignored)
        .collect();
    let output: String = plugin.last_output.iter().map(|line| format!("\n  | {line}")).collect();
    Some(facts.join("; ") + &output).filter(|note| !note.is_empty())
}
