//! Hermes's part of `hookwire doctor`.
//!
//! Besides probing each profile, this module compares Hermes's files with `hookwire.yaml`. It finds
//! profiles that only one of them has, hooks that run twice, and guards that run outside the
//! broker.

use std::{collections::HashMap, path::Path};

use anyhow::Result;
use hookwire_config::Config;
use hookwire_core::program::Program;
use hookwire_home::env_file;
use hookwire_proto::{catalogue::Catalogue, text::printable};

use super::{
    import::{describe_plugin, sidecar_of_plugin, sidecar_of_shell_hook},
    installation::{Hermes, ROOT_MISMATCH_FIX},
    langfuse,
    manifest::Manifest,
    proof,
    settings::{CONFIG_FILE, ENV_FILE, Settings, ShellHook},
};
use crate::{
    findings::{Finding, Findings},
    host::{Context, Proof},
    hosted::Description,
};

/// How the fix for a hook that runs twice begins.
const RUN_SETUP_OR: &str = "run `hookwire setup`, or once the profile is proved,";
const MOVE_BEHIND_BROKER: &str = "move it behind the broker; see `hookwire hermes import`";

/// Probes and examines every profile.
pub(super) async fn examine(
    hermes: &Hermes,
    context: &Context<'_>,
    config: &Config,
    profiles: &[String],
    findings: &mut Findings,
) -> Proof {
    langfuse::warn_of_shared_keys(config, findings);

    if profiles.is_empty() {
        let what = format!("there is no Hermes home at {}", hermes.root.display());
        findings.problem(Finding::EVERY_PROFILE, what, "set `hermes_home`");
        return Proof::default();
    }
    let known = [profiles, &context.foreign_profiles].concat();
    report_unknown_profiles(hermes, config, &known, findings);
    if let Some(mismatch) = hermes.root_mismatch() {
        let what = format!("cannot tell whether the Hermes of this shell is guarded: {mismatch}");
        findings.problem("Hermes", what, ROOT_MISMATCH_FIX);
    }

    let proof = proof::prove(hermes, context, Some(config), profiles, findings).await;

    let mut examiner = Examiner {
        hermes,
        config,
        findings,
        deciding_hooks: HashMap::new(),
    };
    for profile in profiles {
        if let Err(error) = examiner.examine_profile(profile).await {
            examiner.findings.unreadable_file(profile, &error);
        }
    }
    proof
}

/// Reports the profiles in `hookwire.yaml` that Hermes does not have. A misspelt name would leave
/// the real profile without its guards.
fn report_unknown_profiles(
    hermes: &Hermes,
    config: &Config,
    profiles: &[String],
    findings: &mut Findings,
) {
    let root = hermes.root.display();
    for name in config.routing.profiles.keys() {
        if profiles.contains(name) {
            continue;
        }
        let what = format!("it is in hookwire.yaml, and Hermes has no such profile in {root}");
        let fix = format!(
            "correct its name, remove it from hookwire.yaml, or run `hermes profile create {name}`"
        );
        findings.problem(name, what, fix);
    }
}

/// Compares the files of one profile after another with the configuration.
struct Examiner<'a> {
    hermes: &'a Hermes,
    config: &'a Config,
    findings: &'a mut Findings,
    /// The deciding hooks of each plugin that has been loaded, by the plugin's folder or name.
    /// Profiles often have the same plugins, and loading one takes an interpreter.
    deciding_hooks: HashMap<String, Vec<String>>,
}

impl Examiner<'_> {
    async fn examine_profile(&mut self, profile: &str) -> Result<()> {
        self.report_if_unlisted(profile);
        self.warn_of_bypass(profile)?;

        self.warn_of_missing_variables(profile).await;

        let settings = Settings::read(self.hermes.profile_home(profile))?;
        for name in settings.own_plugins() {
            self.examine_plugin(profile, &settings, &name).await;
        }
        for hook in settings.shell_hooks()? {
            if hook.is_approved {
                self.examine_shell_hook(profile, &hook);
            }
        }
        Ok(())
    }

    fn report_if_unlisted(&mut self, profile: &str) {
        let routing = &self.config.routing;
        if routing.profiles.contains_key(profile) {
            return;
        }
        let what = "it is a Hermes profile, and is not listed in hookwire.yaml";
        let fix = "add it under `profiles`";
        // An unlisted profile still gets the plugins of "*", if that is listed.
        if self.config.routing.lists_every_profile {
            self.findings.warn(profile, what, fix);
        } else {
            self.findings.problem(profile, what, fix);
        }
    }

    fn warn_of_bypass(&mut self, profile: &str) -> Result<()> {
        let path = self.hermes.profile_home(profile).join(ENV_FILE);
        let variables = env_file::read_all(&path)?;
        if variables.get("HOOKWIRE_BYPASS").map(String::as_str) == Some("1") {
            self.findings.warn(
                profile,
                "HOOKWIRE_BYPASS lets calls go on unguarded whenever the broker is down",
                format!("remove it from {}", path.display()),
            );
        }
        Ok(())
    }

    /// A hosted plugin that lacks its key often loads well, and then does nothing.
    async fn warn_of_missing_variables(&mut self, profile: &str) {
        for plugin in self.config.routing.plugins_of(profile) {
            // A plugin that cannot be loaded shows in the broker's status.
            if matches!(plugin.program, Program::Hosted(_))
                && let Ok(description) = Description::load(self.config, plugin, profile).await
                && !description.missing_env.is_empty()
            {
                let names = printable(&description.missing_env.join(", "));
                let what = format!("plugin `{}` asks for {names}, which it lacks", plugin.name);
                let fix = "set that in the file of its `env_from`, within its `keys`, and reload";
                self.findings.warn(profile, what, fix);
            }
        }
    }

    async fn examine_plugin(&mut self, profile: &str, settings: &Settings, name: &str) {
        if let Some(sidecar) = sidecar_of_plugin(self.config, profile, name) {
            let what = format!(
                "plugin `{}` also runs in Hermes's process, as `{name}`",
                sidecar.name
            );
            let file = self.settings_file(profile);
            let fix = format!("{RUN_SETUP_OR} remove `{name}` from `plugins.enabled` in {file}");
            self.findings.problem(profile, what, fix);
            return;
        }

        let target = settings.plugin_target(name);
        let hooks = self.deciding_hooks(profile, target).await;
        if !hooks.is_empty() {
            let what = format!(
                "the in-process plugin `{name}` acts on {}, outside our budgets and failure policy",
                hooks.join(", ")
            );
            self.findings.warn(profile, what, MOVE_BEHIND_BROKER);
        }
    }

    fn examine_shell_hook(&mut self, profile: &str, shell_hook: &ShellHook) {
        let ShellHook { hook, command, .. } = shell_hook;
        if let Some(sidecar) = sidecar_of_shell_hook(self.config, profile, shell_hook) {
            let what = format!(
                "plugin `{}` also runs in Hermes, as the shell hook `{command}`",
                sidecar.name
            );
            let file = self.settings_file(profile);
            let fix = format!("{RUN_SETUP_OR} remove it from `hooks.{hook}` in {file}");
            self.findings.problem(profile, what, fix);
            return;
        }

        if Catalogue::bundled().can_be_decided(hook) && !shell_hook.fails_closed() {
            let what = format!(
                "Hermes itself runs the shell hook `{command}` on {hook}, where it fails open"
            );
            self.findings.warn(profile, what, MOVE_BEHIND_BROKER);
        }
    }

    /// Returns the hooks on which the plugin at `target` could block or rewrite.
    async fn deciding_hooks(&mut self, profile: &str, target: String) -> Vec<String> {
        if let Some(known) = self.deciding_hooks.get(&target) {
            return known.clone();
        }

        // A manifest may be wrong, so it counts only if the plugin cannot be loaded.
        let described = describe_plugin(self.hermes, profile, &target, None).await;
        let mut hooks = if let Ok(description) = described {
            description.hooks
        } else if let Some(manifest) = Manifest::read(Path::new(&target)) {
            manifest.hooks
        } else {
            Vec::new()
        };
        hooks.retain(|hook| Catalogue::bundled().can_be_decided(hook));
        self.deciding_hooks.insert(target, hooks.clone());
        hooks
    }

    fn settings_file(&self, profile: &str) -> String {
        let path = self.hermes.profile_home(profile).join(CONFIG_FILE);
        path.display().to_string()
    }
}
