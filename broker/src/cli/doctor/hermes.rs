//! What `doctor` finds in Hermes's profiles.

use std::{collections::HashMap, path::Path};

use anyhow::Result;
use hookwire_proto::catalogue::Catalogue;
use hookwire_sdk::Home;

use super::{Profile, Report};
use crate::{
    Config,
    cli::{
        findings::Findings,
        proof::{HermesCommand, OTHER_ROOT_FIX, other_root, prove},
        twins,
    },
    config::{EnvFile, Subscription},
    hermes::{BRIDGE, Manifest, Settings},
    launch::Description,
};

const SETUP_OR: &str = "run `hookwire setup`, or once the profile is proved,";
const MOVE_IT: &str = "move it behind the broker; see `hookwire hermes import`";

pub(super) async fn examine(
    home: &Home,
    config: &Config,
    command: &HermesCommand,
    report: &mut Report,
) {
    let (hermes, root, findings) = (
        &config.hermes,
        config.hermes.root.display(),
        &mut report.findings,
    );
    let Some(profiles) = hermes
        .profiles()
        .ok()
        .filter(|profiles| !profiles.is_empty())
    else {
        return findings.problem(
            "every profile",
            format!("there is no Hermes home at {root}"),
            "set `hermes_home`",
        );
    };
    for name in config
        .profiles
        .keys()
        .filter(|name| !profiles.contains(name))
    {
        let fix = format!(
            "correct its name, remove it from hookwire.yaml, or run `hermes profile create {name}`"
        );
        findings.problem(
            name,
            format!("it is in hookwire.yaml, and Hermes has no such profile in {root}"),
            fix,
        );
    }
    if let Some(what) = other_root(hermes) {
        findings.problem(
            "Hermes",
            format!("cannot tell whether this shell's is guarded: {what}"),
            OTHER_ROOT_FIX,
        );
    }
    let proof = prove(home, Some(config), hermes, command, &profiles, findings).await;
    findings.problems.extend(proof.unguarded_gateways);

    let mut examiner = Examiner {
        config,
        findings,
        deciding_hooks: HashMap::new(),
    };
    for profile in &profiles {
        if let Err(error) = examiner.profile(profile).await {
            examiner
                .findings
                .problem(profile, format!("{error:#}"), "fix the file");
        }
    }
    let describe = |name: String| Profile {
        proved: proof.proved.contains(&name),
        guards: guards(config, &name),
        name,
    };
    report.profiles = profiles.into_iter().map(describe).collect();
    report.hermes_version = proof.version;
}

fn guards(config: &Config, profile: &str) -> Vec<String> {
    let is_guard = |it: &Subscription| it.hook == "pre_tool_call" && it.roles.veto && !it.is_shadow;
    let guards = config
        .plugins_of(profile)
        .iter()
        .filter(|plugin| plugin.subscriptions.iter().any(is_guard));
    guards.map(|plugin| plugin.name.clone()).collect()
}

struct Examiner<'a> {
    config: &'a Config,
    findings: &'a mut Findings,
    /// Of each in-process plugin that has been looked at.
    deciding_hooks: HashMap<String, String>,
}

impl Examiner<'_> {
    async fn profile(&mut self, profile: &str) -> Result<()> {
        let (config, folder) = (self.config, self.config.hermes.profile_home(profile));
        if !config.profiles.contains_key(profile) {
            let (what, fix) = (
                "it is a Hermes profile, and is not listed in hookwire.yaml",
                "add it under `profiles`",
            );
            let report = if config.every_profile.is_some() {
                Findings::warn
            } else {
                Findings::problem
            };
            report(self.findings, profile, what, fix);
        }
        let env_file = folder.join(".env");
        if EnvFile::read_all(&env_file)?
            .get("HOOKWIRE_BYPASS")
            .is_some_and(|value| value == "1")
        {
            let fix = format!("remove it from {}", env_file.display());
            self.findings.warn(
                profile,
                "HOOKWIRE_BYPASS lets calls go on unguarded whenever the broker is down",
                fix,
            );
        }

        let (settings, file) = (Settings::read(folder.clone())?, folder.join("config.yaml"));
        for name in settings.plugins().iter().filter(|name| *name != BRIDGE) {
            if let Some(twin) = twins::of_plugin(config, profile, name) {
                let what = format!(
                    "plugin `{}` also runs in Hermes's process, as `{name}`",
                    twin.name
                );
                let fix = format!(
                    "{SETUP_OR} remove `{name}` from `plugins.enabled` in {}",
                    file.display()
                );
                self.findings.problem(profile, what, fix);
            } else if let hooks = self.deciding_hooks(profile, settings.target(name)).await
                && !hooks.is_empty()
            {
                let what = format!(
                    "the in-process plugin `{name}` acts on {hooks}, outside our budgets and failure policy"
                );
                self.findings.warn(profile, what, MOVE_IT);
            }
        }
        for hook in settings
            .shell_hooks()?
            .iter()
            .filter(|hook| hook.is_approved)
        {
            let what = format!("the shell hook `{}`", hook.command);
            if let Some(twin) = twins::of_shell_hook(config, profile, hook) {
                let fix = format!(
                    "{SETUP_OR} remove it from `hooks.{}` in {}",
                    hook.hook,
                    file.display()
                );
                self.findings.problem(
                    profile,
                    format!("plugin `{}` also runs in Hermes, as {what}", twin.name),
                    fix,
                );
            } else if Catalogue::bundled().can_be_decided(&hook.hook)
                && hook.entry.item["fail_closed"] != true
            {
                let what = format!(
                    "Hermes itself runs {what} on {}, where it fails open",
                    hook.hook
                );
                self.findings.warn(profile, what, MOVE_IT);
            }
        }
        Ok(())
    }

    /// By running its `register`, or else by its manifest. Empty if it has none, or if neither says.
    async fn deciding_hooks(&mut self, profile: &str, target: String) -> String {
        if let Some(known) = self.deciding_hooks.get(&target) {
            return known.clone();
        }
        let described = Description::of_enabled(&self.config.hermes, profile, &target, None)
            .await
            .map(|it| it.hooks);
        let mut hooks = described
            .ok()
            .or_else(|| Some(Manifest::read(Path::new(&target))?.hooks))
            .unwrap_or_default();
        hooks.retain(|hook| Catalogue::bundled().can_be_decided(hook));
        self.deciding_hooks
            .entry(target)
            .or_insert(hooks.join(", "))
            .clone()
    }
}
