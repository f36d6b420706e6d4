//! `hookwire doctor`: compares the configuration, the running broker and the hosts, and probes each
//! of the hosts' profiles and each tracer's backends.
//!
//! Whatever cannot be checked counts as a problem, so a clean report can be trusted (promise P10).

pub(super) mod backends;
mod hosts;
pub(super) mod status;

use std::{collections::BTreeSet, io};

use anyhow::{Result, ensure};
use hookwire_config::Config;
use hookwire_home::Home;
use hookwire_hosts::{Finding, Findings, runs_config};
use hookwire_proto::v1::StatusResponse;
use serde::Serialize;

use super::{
    client,
    host_context::HostCommand,
    output::{print_findings, print_json, say},
    table::{self, row},
};
use crate::config;

const AFTER_HELP: &str = "\
The command starts each host with no model, and sends each tracer's \
backends a request with no spans. It exits with 1 if it finds a \
problem or cannot tell, and with 0 if it has only warnings.

Example:
  hookwire doctor --json";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub(super) struct Args {
    #[command(flatten)]
    command: HostCommand,
    /// Print one JSON object, for monitoring
    #[arg(long)]
    json: bool,
}

/// The output of `--json`. Scripts depend on the names of the fields.
#[derive(Default, Serialize)]
struct Report {
    ok: bool,
    hermes_version: Option<String>,
    profiles: Vec<hosts::Profile>,
    backends: Vec<backends::Backend>,
    #[serde(flatten)]
    findings: Findings,
}

pub(super) async fn run(home: &Home, args: Args) -> Result<()> {
    let mut report = Report::default();
    let status = client::status(home).await;
    let config = examine_broker_and_config(home, &status, &mut report.findings);
    if let Some(config) = &config {
        hosts::examine(home, config, &args.command, &mut report).await;
        let profiles: BTreeSet<_> = report.profiles.iter().map(|it| it.name.clone()).collect();
        let profiles = Vec::from_iter(profiles);
        let findings = &mut report.findings;
        report.backends =
            backends::examine(config, &profiles, status.as_ref().ok(), findings).await;
    }

    let problems = report.findings.problems.len();
    report.ok = problems == 0;
    if args.json {
        print_json(&report)?;
    } else {
        print(&report)?;
    }
    ensure!(report.ok, "problems found: {problems}");
    Ok(())
}

/// Returns the configuration, unless it has mistakes.
fn examine_broker_and_config(
    home: &Home,
    status: &Result<StatusResponse>,
    findings: &mut Findings,
) -> Option<Config> {
    match status {
        Ok(status) => status::examine(status, findings),
        Err(error) => status::examine_failure(error, findings),
    }

    let config = match config::load(home) {
        Ok(config) => config,
        Err(mistakes) => {
            let fix = "fix it, then run `hookwire check`";
            for mistake in mistakes.0 {
                findings.problem("configuration", mistake, fix);
            }
            return None;
        }
    };
    if let Ok(status) = status
        && runs_config(status, &config) == Some(false)
    {
        let what = "hookwire.yaml has changed since the broker read it";
        findings.problem(Finding::EVERY_PROFILE, what, "run `hookwire reload`");
    }
    // A running broker has passed this test under its own limit, which may be another.
    if status.is_err()
        && let Some(shortage) = hookwire_server::descriptor_shortage(&config)
        && let Some((what, fix)) = shortage.split_once("; ")
    {
        findings.warn("broker", what, fix);
    }
    Some(config)
}

fn print(report: &Report) -> io::Result<()> {
    let mut rows = Vec::new();
    for profile in report.profiles.iter().filter(|profile| profile.proved) {
        rows.push(row![profile.name, profile.describe_proof()]);
        if let Some(proof) = &profile.partial_proof {
            rows.push(row!["", format!("not shown: {}", proof.not_shown)]);
        }
    }
    for backend in report.backends.iter().filter(|backend| backend.ok) {
        let accepted = format!(
            "{} accepts the spans of plugin `{}`",
            backend.backend, backend.plugin
        );
        rows.push(row![backend.profile, accepted]);
    }
    table::print(&rows)?;
    print_findings(&report.findings)?;

    if !report.ok {
        Ok(())
    } else if report.findings.warnings.is_empty() {
        say!("No problems found.")
    } else {
        say!("No problems found, besides these warnings.")
    }
}
