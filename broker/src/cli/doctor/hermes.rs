//! What `doctor` finds in Hermes's profiles.

use std::{collections::HashMap, path::Path, time::Duration};

use anyhow::Result;
use hookwire_proto::catalogue::Catalogue;
use hookwire_sdk::Home;
use tokio::{process::Command, time::timeout};

use super::Findings;
use crate::{
    Config,
    config::{EnvFile, Filling, Plugin, Program},
    hermes::{BRIDGE, Manifest, Settings},
    launch::Description,
};

pub(super) async fn examine(home: &Home, config: &Config, findings: &mut Findings) {
    let (hermes, root) = (&config.hermes, config.hermes.root.display());
    let profiles = match hermes.profiles() {
        Ok(profiles) if !profiles.is_empty() => profiles,
        _ => {
            return findings.problem(
                "every profile",
                format!("there is no Hermes home at {root}"),
                "set `hermes_home`",
            );
        }
    };
    for name in config.profiles.keys().filter(|name| !profiles.contains(name)) {
        let fix = format!("correct its name, remove it from hookwire.yaml, or run `hermes profile create {name}`");
        findings.problem(name, format!("it is in hookwire.yaml, and Hermes has no such profile in {root}"), fix);
    }
    let mut examiner = Examiner { home, config, findings, deciding_hooks: HashMap::new() };
    for profile in &profiles {
        if let Err(error) = examiner.profile(profile).await {
            examiner.findings.problem(profile, format!("{error:#}"), "mend the file");
        }
    }
    examine_package(&hermes.python(&config.environment), findings).await;
}

/// Hermes only logs that an enabled plugin is not installed.
async fn examine_package(python: &Path, findings: &mut Findings) {
    let probe = "from importlib.util import find_spec as has; exit(3 if has('hermes_cli') and not has('hookwire_hermes') else 0)";
    let ran =
        timeout(Duration::from_secs(30), Command::new(python).args(["-c", probe]).kill_on_drop(true).output()).await;
    // An interpreter that cannot be run, or that lacks Hermes, is not the one that matters.
    if matches!(ran, Ok(Ok(output)) if output.status.code() == Some(3)) {
        let fix = format!("install hookwire's wheel with `{} -m pip install`", python.display());
        findings.problem("every profile", "Hermes's Python lacks the bridge", fix);
    }
}

struct Examiner<'a> {
    home: &'a Home,
    config: &'a Config,
    findings: &'a mut Findings,
    /// Of each in-process plugin that has been looked at.
    deciding_hooks: HashMap<String, String>,
}

impl Examiner<'_> {
    async fn profile(&mut self, profile: &str) -> Result<()> {
        let (config, folder) = (self.config, self.config.hermes.profile_home(profile));
        let (settings, sidecars) = (Settings::read(folder.clone())?, config.plugins_of(profile));
        if !settings.plugins().iter().any(|name| name == BRIDGE) {
            let fix = format!("run `hookwire hermes enable --profile {profile}`");
            self.findings.problem(profile, "Hermes does not load the bridge in it, so none of its hooks arrive", fix);
        }
        if !config.profiles.contains_key(profile) {
            let (what, fix) = ("it is a Hermes profile, and is not listed in hookwire.yaml", "add it under `profiles`");
            let report = if config.every_profile.is_some() { Findings::warn } else { Findings::problem };
            report(self.findings, profile, what, fix);
        }
        self.variables(profile, &folder.join(".env"))?;
        self.budgets(profile, &settings);

        let filling = Filling { profile, profile_home: &folder };
        let file = folder.join("config.yaml");
        for name in settings.plugins().iter().filter(|name| *name != BRIDGE) {
            let fix = format!("remove `{name}` from `plugins.enabled` in {}", file.display());
            if let Some(twin) = sidecars.iter().find(|sidecar| stands_for(sidecar, name, &filling)) {
                self.findings.problem(
                    profile,
                    format!("plugin `{}` also runs in Hermes's process, as `{name}`", twin.name),
                    fix,
                );
            } else if let hooks = self.deciding_hooks(profile, settings.target(name)).await
                && !hooks.is_empty()
            {
                let what = format!("the in-process plugin `{name}` acts on {hooks}, with no deadline, and fails open");
                self.findings.warn(profile, what, "move it behind the broker; see `hookwire hermes import`");
            }
        }
        for hook in settings.shell_hooks()?.iter().filter(|hook| hook.is_approved) {
            let (words, what) =
                (serde_json::json!(shlex::split(&hook.command)), format!("the shell hook `{}`", hook.command));
            let runs_it = |it: &&std::sync::Arc<Plugin>| {
                filling.json(&it.config["command"]) == words && it.subscription(&hook.hook, &config.catalogue).is_some()
            };
            if let Some(twin) = sidecars.iter().find(runs_it) {
                let fix = format!("remove it from `hooks.{}` in {}", hook.hook, file.display());
                self.findings.problem(profile, format!("plugin `{}` also runs in Hermes, as {what}", twin.name), fix);
            } else if Catalogue::bundled().can_be_decided(&hook.hook) {
                let what = format!("Hermes itself runs {what} on {}, where it fails open", hook.hook);
                self.findings.warn(profile, what, "move it behind the broker; see `hookwire hermes import`");
            }
        }
        Ok(())
    }

    /// Hermes puts a profile's `.env` in its own environment, where the bridge reads it.
    fn variables(&mut self, profile: &str, path: &Path) -> Result<()> {
        let (variables, ours) = (EnvFile::read_all(path)?, self.home.path());
        let is_on = |name: &str| variables.get(name).is_some_and(|value| ["1", "true"].contains(&value.as_str()));
        let named = variables.get("HOOKWIRE_HOME").filter(|it| !it.is_empty());
        let user_home = self.config.environment.get("HOME").map_or("", String::as_str);
        let theirs = named.map(|it| it.strip_prefix('~').map_or(it.clone(), |rest| format!("{user_home}{rest}")));
        if let Some(theirs) = theirs.filter(|it| Path::new(it).canonicalize().ok() != ours.canonicalize().ok()) {
            let fix = format!("set HOOKWIRE_HOME={} in {}", ours.display(), path.display());
            self.findings.problem(profile, format!("its bridge looks for a broker in another home, {theirs}"), fix);
        }
        if is_on("HERMES_SAFE_MODE") {
            let fix = format!("remove it from {}", path.display());
            self.findings.problem(profile, "HERMES_SAFE_MODE keeps Hermes from loading the bridge", fix);
        }
        if is_on("HOOKWIRE_BYPASS") {
            let fix = format!("remove it from {}", path.display());
            self.findings.warn(profile, "HOOKWIRE_BYPASS lets calls go on unguarded whenever the broker is down", fix);
        }
        Ok(())
    }

    fn budgets(&mut self, profile: &str, settings: &Settings) {
        let Some(limit) = settings.callback_timeout() else { return };
        let subscriptions = || self.config.plugins_of(profile).iter().flat_map(|plugin| &plugin.subscriptions);
        for (name, hook) in &self.config.catalogue.hooks {
            let budget = Duration::from_millis(hook.budget_ms.into());
            if budget.as_secs_f64() > limit && subscriptions().any(|it| it.hook == *name && it.is_awaited()) {
                let what = format!(
                    "the budget of {name} is {budget:?}, and a Hermes that limits callbacks gives up after {limit}s"
                );
                self.findings.warn(
                    profile,
                    what,
                    format!("lower `budgets.{name}`, or raise Hermes's `plugins.hook_callback_timeout`"),
                );
            }
        }
    }

    /// By running its `register`, or else by its manifest. Empty if it has none, or if neither says.
    async fn deciding_hooks(&mut self, profile: &str, target: String) -> String {
        if let Some(known) = self.deciding_hooks.get(&target) {
            return known.clone();
        }
        let described = Description::of_enabled(&self.config.hermes, profile, &target, None).await.map(|it| it.hooks);
        let mut hooks = described.ok().or_else(|| Some(Manifest::read(Path::new(&target))?.hooks)).unwrap_or_default();
        hooks.retain(|hook| Catalogue::bundled().can_be_decided(hook));
        self.deciding_hooks.entry(target).or_insert(hooks.join(", ")).clone()
    }
}

/// Whether a sidecar does what the Hermes plugin of this name does.
fn stands_for(sidecar: &Plugin, name: &str, filling: &Filling) -> bool {
    let last = |path: &str| path.trim_end_matches('/').rsplit('/').next().unwrap_or_default().to_owned();
    match &sidecar.program {
        Program::Hosted(hosted) => {
            let target = filling.text(&hosted.target);
            last(&target) == last(name)
                || Manifest::read(Path::new(&target)).is_some_and(|it| it.name.as_deref() == Some(name))
        }
        Program::Builtin(builtin) => builtin.name == "tracer" && last(name) == "langfuse",
        _ => false,
    }
}
