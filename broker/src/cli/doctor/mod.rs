//! `hookwire doctor`: what the configuration, the running broker and Hermes's files say, held against each other.

mod hermes;

use std::{
    collections::BTreeMap,
    io::{self, Write},
};

use anyhow::{Result, ensure};
use hookwire_proto::v1::StatusResponse;
use hookwire_sdk::Home;

use super::client;
use crate::{
    Config,
    config::Program,
    launch::{Purpose, Recipe, printable},
};

#[derive(Default)]
struct Findings {
    problems: Vec<String>,
    warnings: Vec<String>,
}

impl Findings {
    fn problem(&mut self, whose: &str, what: impl AsRef<str>, fix: impl AsRef<str>) {
        self.problems.push(finding(whose, what.as_ref(), fix.as_ref()));
    }

    fn warn(&mut self, whose: &str, what: impl AsRef<str>, fix: impl AsRef<str>) {
        self.warnings.push(finding(whose, what.as_ref(), fix.as_ref()));
    }
}

fn finding(whose: &str, what: &str, fix: &str) -> String {
    format!("{whose}: {}\n    fix: {}", printable(what), printable(fix))
}

pub(super) async fn run(home: &Home) -> Result<()> {
    let mut findings = Findings::default();
    let status = client::status(home).await;
    match &status {
        Ok(status) => examine_broker(status, &mut findings),
        Err(error) => {
            let error = error.to_string();
            let (what, fix) = error.rsplit_once("; ").unwrap_or((&error, "restart it"));
            findings.problem("every profile", what, fix);
        }
    }
    match Config::load(&home.config_file()) {
        Ok(config) => {
            if status.is_ok_and(|status| !status.config_digest.is_empty() && status.config_digest != config.digest) {
                findings.problem(
                    "every profile",
                    "hookwire.yaml has changed since the broker read it",
                    "run `hookwire reload`",
                );
            }
            examine_tracers(&config, &mut findings);
            hermes::examine(home, &config, &mut findings).await;
        }
        Err(mistakes) => {
            mistakes.0.iter().for_each(|it| findings.problem("configuration", it, "mend it, then run `hookwire check`"))
        }
    }

    let (Findings { problems, warnings }, mut out) = (findings, io::stdout());
    problems.iter().try_for_each(|problem| writeln!(out, "problem: {problem}"))?;
    warnings.iter().try_for_each(|warning| writeln!(out, "warning: {warning}"))?;
    ensure!(problems.is_empty(), "problems found: {}", problems.len());
    Ok(writeln!(out, "No problems found{}.", if warnings.is_empty() { "" } else { ", besides these warnings" })?)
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
            let (name, fix) =
                (&plugin.name, format!("read `hookwire status --profile {}` and the broker's log", profile.name));
            if plugin.state != "ready" {
                let what = format!("plugin `{name}` is {}: {}", plugin.state, plugin.detail);
                findings.problem(&profile.name, what.trim_end_matches(": "), fix);
            } else if let Some(hook) = plugin.hooks.iter().find(|hook| hook.breaker_open) {
                findings.problem(&profile.name, format!("plugin `{name}` has stopped answering {}", hook.hook), fix);
            }
            if let Some(bypass) = &plugin.bypass {
                let fix = format!("run `hookwire bypass {name} --profile {} --end`", profile.name);
                findings.warn(&profile.name, format!("plugin `{name}` is bypassed: {}", bypass.reason), fix);
            }
        }
    }
    if !status.reload_error.is_empty() {
        findings.warn("broker", format!("its last reload failed: {}", status.reload_error), "mend that, and reload");
    }
}

/// Cloning a Hermes profile copies its `.env`, and with it the key.
fn examine_tracers(config: &Config, findings: &mut Findings) {
    let mut users = BTreeMap::<String, Vec<&str>>::new();
    for (profile, plugins) in &config.profiles {
        for plugin in plugins.iter().filter(|it| matches!(it.program, Program::Builtin(it) if it.name == "tracer")) {
            let variables = Recipe::new(config, plugin, profile, Purpose::Describe).environment.unwrap_or_default();
            let written = plugin.config["langfuse"]["public_key"].as_str().filter(|key| !key.contains('\0'));
            let named = ["HERMES_LANGFUSE_PUBLIC_KEY", "LANGFUSE_PUBLIC_KEY"].iter().find_map(|it| variables.get(*it));
            if let Some(key) = written.or(named.map(String::as_str)).filter(|key| !key.is_empty()) {
                users.entry(key.to_owned()).or_default().push(profile);
            }
        }
    }
    for profiles in users.values().filter(|profiles| profiles.len() > 1) {
        let what = "they have the same tracer key, so their traces go to one project";
        findings.warn(&profiles.join(", "), what, "unless that is meant, give each profile's .env its own key");
    }
}
