//! `hookwire doctor`: compares the configuration, the running broker and the host, and probes each
//! of the host's profiles and each tracer's backends.
//!
//! Whatever cannot be checked counts as a problem, so a clean report can be trusted (promise P10).

pub(super) mod backends;
pub(super) mod status;

use std::io;

use anyhow::{Result, ensure};
use hookwire_config::Config;
use hookwire_core::subscription::Subscription;
use hookwire_home::Home;
use hookwire_hosts::{Finding, Findings, Host, Proof, runs_config};
use hookwire_proto::v1::StatusResponse;
use serde::Serialize;

use super::{
    client,
    host_context::{self, HostCommand},
    output::{print_findings, print_json, say},
    table::{self, row},
};
use crate::{config, hosts, wording};

const AFTER_HELP: &str = "\
The command starts Hermes once for each profile, with no model, and sends each tracer's \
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
    #[serde(rename = "hermes_version")]
    host_version: Option<String>,
    profiles: Vec<Profile>,
    backends: Vec<backends::Backend>,
    #[serde(flatten)]
    findings: Findings,
}

#[derive(Serialize)]
struct Profile {
    name: String,
    /// Whether a probe went through the host's dispatcher to this broker and back.
    proved: bool,
    /// The plugins that may veto the profile's tool calls.
    guards: Vec<String>,
}

pub(super) async fn run(home: &Home, args: Args) -> Result<()> {
    let mut report = Report::default();
    let status = client::status(home).await;
    let config = examine_broker_and_config(home, &status, &mut report.findings);
    let host = hosts::find(config.as_ref());
    if let Some(config) = &config {
        examine_host(home, config, host.as_ref(), &args.command, &mut report).await;
        let profiles: Vec<String> = report.profiles.iter().map(|it| it.name.clone()).collect();
        let findings = &mut report.findings;
        report.backends =
            backends::examine(config, &profiles, status.as_ref().ok(), findings).await;
    }

    let problems = report.findings.problems.len();
    report.ok = problems == 0;
    if args.json {
        print_json(&report)?;
    } else {
        print(&report, host.names().product)?;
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

async fn examine_host(
    home: &Home,
    config: &Config,
    host: &dyn Host,
    command: &HostCommand,
    report: &mut Report,
) {
    let context = host_context::context(home, command);
    // A host whose profiles cannot be listed has none to prove, which fails below.
    let profiles = host.profiles().unwrap_or_default();
    let findings = &mut report.findings;
    let proof = host.examine(&context, config, &profiles, findings).await;
    add_unreported_problems(&profiles, &proof, findings);

    for name in profiles {
        report.profiles.push(Profile {
            proved: proof.proved.contains(&name),
            guards: tool_guards(config, &name),
            name,
        });
    }
    report.host_version = proof.version;
}

/// Makes sure that the report is clean only if every profile is seen to be guarded (promise P10),
/// whatever the host has put in `findings`.
fn add_unreported_problems(profiles: &[String], proof: &Proof, findings: &mut Findings) {
    let unguarded = proof.unguarded_gateways.iter().cloned();
    findings.problems.extend(unguarded);

    let is_proved = !profiles.is_empty() && profiles.iter().all(|name| proof.proved.contains(name));
    if !is_proved && findings.problems.is_empty() {
        findings.problem(
            Finding::EVERY_PROFILE,
            "the host was not shown to ask this broker in every profile",
            "run `hookwire setup`",
        );
    }
}

/// Returns the names of the plugins that may veto the tool calls of `profile`.
fn tool_guards(config: &Config, profile: &str) -> Vec<String> {
    let guards_tools = |subscription: &Subscription| {
        subscription.hook == "pre_tool_call" && subscription.roles.veto && !subscription.is_shadow
    };
    let mut guards = Vec::new();
    for plugin in config.routing.plugins_of(profile) {
        if !plugin.enforces_no_rule && plugin.subscriptions.iter().any(guards_tools) {
            guards.push(plugin.name.clone());
        }
    }
    guards
}

fn print(report: &Report, product: &str) -> io::Result<()> {
    let version = report.host_version.as_deref().unwrap_or_default();
    let mut rows = Vec::new();
    for profile in &report.profiles {
        if profile.proved {
            let guards = wording::list(&profile.guards);
            let proved =
                format!("a new {product} {version} asks this broker; its tool guards: {guards}");
            rows.push(row![profile.name, proved]);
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

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns how many problems there are when a host reports none beside its proof.
    fn problems(profiles: &[&str], proof: &Proof) -> usize {
        let profiles: Vec<String> = profiles.iter().map(|&name| name.to_owned()).collect();
        let mut findings = Findings::default();
        add_unreported_problems(&profiles, proof, &mut findings);
        findings.problems.len()
    }

    #[test]
    fn a_silent_host_gets_a_clean_report_only_with_a_full_proof() {
        let mut proof = Proof {
            proved: vec!["work".to_owned()],
            ..Proof::default()
        };
        assert_eq!(problems(&["work"], &proof), 0);
        assert_eq!(problems(&["work", "home"], &proof), 1);
        assert_eq!(problems(&[], &proof), 1);

        let unguarded = Finding::new("work", "its gateway is not guarded", "restart the gateway");
        proof.unguarded_gateways.push(unguarded);
        assert_eq!(problems(&["work"], &proof), 1);
    }
}
