//! `hookwire doctor`: compares the configuration, the running broker and Hermes, and probes each Hermes profile.

mod hermes;

use std::{
    collections::BTreeMap,
    io::{self, Write},
};

use anyhow::{Result, ensure};
use hookwire_proto::v1::StatusResponse;
use hookwire_sdk::Home;
use serde::Serialize;

use super::{
    client,
    findings::Findings,
    proof::HermesCommand,
    table::{self, row},
};
use crate::{
    Config,
    config::Program,
    launch::{Purpose, Recipe},
};

#[derive(clap::Args)]
#[command(
    after_help = "It starts Hermes once for each profile, with no model. It exits 1 if it finds a problem or \
                        cannot tell, and 0 if it has only warnings.\n\nExample:\n  hookwire doctor --json"
)]
pub(super) struct Args {
    #[command(flatten)]
    hermes: HermesCommand,
    /// Print one JSON object, for monitoring
    #[arg(long)]
    json: bool,
}

#[derive(Default, Serialize)]
struct Report {
    ok: bool,
    hermes_version: Option<String>,
    profiles: Vec<Profile>,
    #[serde(flatten)]
    findings: Findings,
}

#[derive(Serialize)]
struct Profile {
    name: String,
    /// Whether a probe went through Hermes's dispatcher to this broker and back.
    proved: bool,
    /// The plugins that may veto its tool calls.
    guards: Vec<String>,
}

pub(super) async fn run(home: &Home, args: Args) -> Result<()> {
    let mut report = examine(home, &args.hermes).await;
    let problems = report.findings.problems.len();
    report.ok = problems == 0;
    if args.json {
        writeln!(io::stdout(), "{}", serde_json::to_string(&report)?)?;
    } else {
        print(&report)?;
    }
    ensure!(report.ok, "problems found: {problems}");
    Ok(())
}

async fn examine(home: &Home, command: &HermesCommand) -> Report {
    let (mut report, status) = (Report::default(), client::status(home).await);
    let findings = &mut report.findings;
    match &status {
        Ok(status) => examine_broker(status, findings),
        Err(error) => {
            let error = error.to_string();
            let (what, fix) = error.rsplit_once("; ").unwrap_or((&error, "restart it"));
            findings.problem("every profile", what, fix);
        }
    }
    match Config::load(&home.config_file()) {
        Ok(config) => {
            if status.is_ok_and(|status| client::runs_config(&status, &config) == Some(false)) {
                let what = "hookwire.yaml has changed since the broker read it";
                findings.problem("every profile", what, "run `hookwire reload`");
            }
            examine_tracers(&config, findings);
            hermes::examine(home, &config, command, &mut report).await;
        }
        Err(mistakes) => mistakes.0.iter().for_each(|it| {
            findings.problem("configuration", it, "fix it, then run `hookwire check`")
        }),
    }
    report
}

fn print(report: &Report) -> io::Result<()> {
    let version = report.hermes_version.as_deref().unwrap_or_default();
    let line = |profile: &Profile| {
        let guards = if profile.guards.is_empty() {
            "none".to_owned()
        } else {
            profile.guards.join(", ")
        };
        row![
            profile.name,
            format!("a new Hermes {version} asks this broker; its tool guards: {guards}")
        ]
    };
    table::print(
        &report
            .profiles
            .iter()
            .filter(|profile| profile.proved)
            .map(line)
            .collect::<Vec<_>>(),
    )?;
    report.findings.print()?;
    if report.ok {
        let besides = if report.findings.warnings.is_empty() {
            ""
        } else {
            ", besides these warnings"
        };
        writeln!(io::stdout(), "No problems found{besides}.")?;
    }
    Ok(())
}

fn examine_broker(status: &StatusResponse, findings: &mut Findings) {
    for profile in &status.profiles {
        if !profile.listed {
            findings.warn(
                &profile.name,
                "it has sent events, and is not listed",
                "add it under `profiles` in hookwire.yaml",
            );
        }
        for plugin in &profile.plugins {
            let (name, fix) = (
                &plugin.name,
                format!(
                    "read `hookwire status --profile {}` and the broker's log",
                    profile.name
                ),
            );
            if plugin.state != "ready" {
                let what = format!("plugin `{name}` is {}: {}", plugin.state, plugin.detail);
                findings.problem(&profile.name, what.trim_end_matches(": "), fix);
            } else if let Some(hook) = plugin.hooks.iter().find(|hook| hook.breaker_open) {
                findings.problem(
                    &profile.name,
                    format!("plugin `{name}` has stopped answering {}", hook.hook),
                    fix,
                );
            }
            if let Some(bypass) = &plugin.bypass {
                let fix = format!(
                    "run `hookwire bypass {name} --profile {} --end`",
                    profile.name
                );
                findings.warn(
                    &profile.name,
                    format!("plugin `{name}` is bypassed: {}", bypass.reason),
                    fix,
                );
            }
        }
    }
    if !status.reload_error.is_empty() {
        findings.warn(
            "broker",
            format!("its last reload failed: {}", status.reload_error),
            "fix that, and reload",
        );
    }
}

/// Cloning a Hermes profile copies its `.env`, and with it the key.
fn examine_tracers(config: &Config, findings: &mut Findings) {
    let mut users = BTreeMap::<String, Vec<&str>>::new();
    for (profile, plugins) in &config.profiles {
        for plugin in plugins
            .iter()
            .filter(|it| matches!(it.program, Program::Builtin(it) if it.name == "tracer"))
        {
            let variables = Recipe::new(config, plugin, profile, Purpose::Describe)
                .environment
                .unwrap_or_default();
            let written = plugin.config["langfuse"]["public_key"]
                .as_str()
                .filter(|key| !key.contains('\0'));
            let named = ["HERMES_LANGFUSE_PUBLIC_KEY", "LANGFUSE_PUBLIC_KEY"]
                .iter()
                .find_map(|it| variables.get(*it));
            if let Some(key) = written
                .or(named.map(String::as_str))
                .filter(|key| !key.is_empty())
            {
                users.entry(key.to_owned()).or_default().push(profile);
            }
        }
    }
    for profiles in users.values().filter(|profiles| profiles.len() > 1) {
        let what = "they have the same tracer key, so their traces go to one project";
        findings.warn(
            &profiles.join(", "),
            what,
            "unless that is meant, give each profile's .env its own key",
        );
    }
}
