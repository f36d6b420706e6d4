//! Examines each host that is in use, for `doctor`.

use hookwire_config::Config;
use hookwire_core::subscription::Subscription;
use hookwire_home::Home;
use hookwire_hosts::{Context, Finding, Findings, Host, Proof};
use serde::Serialize;

use super::Report;
use crate::{
    cli::host_context::{self, HostCommand},
    hosts, wording,
};

/// One profile of one host, in the output of `--json`.
#[derive(Serialize)]
pub(super) struct Profile {
    pub(super) name: String,
    /// Whether a probe went through the host's hook to this broker and back.
    pub(super) proved: bool,
    /// The plugins that may veto the profile's tool calls.
    guards: Vec<String>,
    /// This is absent for Hermes, which has itself obeyed the probe's block.
    #[serde(flatten)]
    pub(super) partial_proof: Option<PartialProof>,
    #[serde(skip)]
    product: &'static str,
    #[serde(skip)]
    version: String,
}

/// How far the proof of a coding agent goes.
#[derive(Serialize)]
pub(super) struct PartialProof {
    /// The host's subcommand.
    host: &'static str,
    host_version: Option<String>,
    shown: String,
    pub(super) not_shown: String,
}

impl Profile {
    pub(super) fn describe_proof(&self) -> String {
        let (product, version) = (self.product, &self.version);
        let shown = match &self.partial_proof {
            Some(proof) => format!("{product} {version}: {}", proof.shown),
            None => format!("a new {product} {version} asks this broker"),
        };
        format!("{shown}; its tool guards: {}", wording::list(&self.guards))
    }
}

pub(super) async fn examine(
    home: &Home,
    config: &Config,
    command: &HostCommand,
    report: &mut Report,
) {
    let agents = hosts::enabled_agents(home).unwrap_or_else(|error| {
        super::status::examine_failure(&error, &mut report.findings);
        Vec::new()
    });
    let mut context = host_context::context(home, command);
    context.foreign_profiles = agents.iter().map(Host::current_profile).collect();
    for agent in hosts::agents(home) {
        let names = agent.names();
        let (product, name) = (names.product, names.subcommand);
        let is_enabled = agents
            .iter()
            .any(|it| it.settings_file() == agent.settings_file());
        if !is_enabled && (agent.is_found() || config.routing.profiles.contains_key(name)) {
            let file = agent.settings_file().display();
            let what = format!("{product} is not enabled in {file}, so it may run unguarded");
            report
                .findings
                .warn(name, what, format!("run `hookwire {name} enable`"));
        }
        context.foreign_profiles.push(name.to_owned());
    }

    // Someone who has only coding agents needs no Hermes, unless the configuration names one.
    let hermes = hosts::find(Some(config));
    let is_absent = hermes.profiles().is_ok_and(|profiles| profiles.is_empty());
    if agents.is_empty() || !is_absent || hermes.home() != hosts::find(None).home() {
        report.hermes_version = examine_one(hermes.as_ref(), &context, config, report).await;
    } else {
        let listed = config.routing.profiles.keys();
        for name in listed.filter(|name| !context.foreign_profiles.contains(name)) {
            let what = "it is in hookwire.yaml, and no host that was found has this profile";
            report
                .findings
                .warn(name, what, "correct its name, or remove it");
        }
    }
    for agent in &agents {
        warn_if_shared_with_hermes(agent, hermes.as_ref(), &mut report.findings);
        examine_one(agent, &context, config, report).await;
        report_if_unlisted(config, &agent.current_profile(), &mut report.findings);
    }
}

/// Returns the host's version, if the host has run.
async fn examine_one(
    host: &dyn Host,
    context: &Context<'_>,
    config: &Config,
    report: &mut Report,
) -> Option<String> {
    // A host whose profiles cannot be listed has none to prove, which fails below.
    let profiles = host.profiles().unwrap_or_default();
    let findings = &mut report.findings;
    let proof = host.examine(context, config, &profiles, findings).await;
    add_unreported_problems(&profiles, &proof, findings);

    for name in profiles {
        let partial_proof = proof.extent.as_ref().map(|extent| PartialProof {
            host: host.names().subcommand,
            host_version: proof.version.clone(),
            shown: extent.shown.clone(),
            not_shown: extent.not_shown.clone(),
        });
        report.profiles.push(Profile {
            proved: proof.proved.contains(&name),
            partial_proof,
            version: proof.version.clone().unwrap_or_default(),
            guards: tool_guards(config, &name),
            product: host.names().product,
            name,
        });
    }
    proof.version
}

/// A profile that the user has chosen is shared on purpose. One that has only the agent's name may
/// be shared by chance (promise P5).
fn warn_if_shared_with_hermes(agent: &dyn Host, hermes: &dyn Host, findings: &mut Findings) {
    let (profile, name) = (agent.current_profile(), agent.names().subcommand);
    if profile == name && hermes.profiles().is_ok_and(|all| all.contains(&profile)) {
        let what = "Hermes has a profile of this name too, so the two hosts share its plugins";
        findings.warn(
            name,
            what,
            format!("run `hookwire {name} enable --profile NAME`"),
        );
    }
}

/// A profile that is not listed has only the plugins of `"*"`, and without that has none.
fn report_if_unlisted(config: &Config, profile: &str, findings: &mut Findings) {
    if !config.routing.profiles.contains_key(profile) && !config.routing.lists_every_profile {
        let what = "it is enabled, and is not listed in hookwire.yaml";
        findings.problem(profile, what, "add it under `profiles`");
    }
}

/// Makes sure that the report is clean only if every profile is seen to be guarded (promise P10),
/// whatever the host has put in `findings`.
fn add_unreported_problems(profiles: &[String], proof: &Proof, findings: &mut Findings) {
    let unguarded = proof.unguarded.iter().cloned();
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
        proof.unguarded.push(unguarded);
        assert_eq!(problems(&["work"], &proof), 1);
    }
}
