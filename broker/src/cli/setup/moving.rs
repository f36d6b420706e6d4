//! What `setup` can take over from Hermes.

use anyhow::Result;

use crate::{
    Config,
    cli::twins,
    config::{EnvFile, Plugin},
    hermes::{
        BRIDGE, Hermes, Settings,
        changes::{Changes, Entry},
    },
    launch::printable,
};

/// A plugin or shell hook that both Hermes and the broker run.
pub(super) struct Duplicate {
    profile: String,
    entry: Entry,
    pub(super) description: String,
}

impl Duplicate {
    pub(super) fn take_out(&self, hermes: &Hermes) -> Result<()> {
        Changes::open(&hermes.profile_home(&self.profile))?.take_out(self.entry.clone())
    }
}

pub(super) fn duplicates(config: &Config, profiles: &[String]) -> Result<Vec<Duplicate>> {
    // A shadow's verdicts are not applied, so Hermes's own copy is still the guard.
    let is_in_force = |sidecar: &Plugin| !sidecar.subscriptions.iter().any(|it| it.is_shadow);
    let mut duplicates = Vec::new();
    for profile in profiles {
        let settings = Settings::read(config.hermes.profile_home(profile))?;
        let mut add = |entry, what: String| {
            duplicates.push(Duplicate { profile: profile.clone(), entry, description: describe(profile, &what) });
        };
        for name in settings.plugins() {
            if twins::of_plugin(config, profile, &name).is_some_and(is_in_force) {
                add(Entry::new("plugins", "enabled", name.as_str()), format!("plugin {name}"));
            }
        }
        for hook in settings.shell_hooks()? {
            if hook.is_approved && twins::of_shell_hook(config, profile, &hook).is_some_and(is_in_force) {
                add(hook.entry, format!("{} hook `{}`", hook.hook, hook.command));
            }
        }
    }
    Ok(duplicates)
}

/// Describes the plugins and the approved shell hooks of each profile. None of them is run.
pub(super) fn own_hooks(hermes: &Hermes, profiles: &[String]) -> Result<Vec<String>> {
    let mut found = Vec::new();
    for profile in profiles {
        let settings = Settings::read(hermes.profile_home(profile))?;
        let plugins = settings.plugins().into_iter().filter(|name| name != BRIDGE && !twins::is_langfuse(name));
        found.extend(plugins.map(|name| describe(profile, &format!("plugin {name}"))));
        let hooks = settings.shell_hooks()?.into_iter().filter(|hook| hook.is_approved);
        found.extend(hooks.map(|hook| describe(profile, &format!("{} hook `{}`", hook.hook, hook.command))));
    }
    Ok(found)
}

pub(super) fn with_langfuse_keys(hermes: &Hermes, profiles: &[String]) -> Result<Vec<String>> {
    let mut found = Vec::new();
    for profile in profiles {
        let variables = EnvFile::read_all(&hermes.profile_home(profile).join(".env"))?;
        let has = |key: &str| {
            let names = ["HERMES_LANGFUSE_", "LANGFUSE_"].map(|prefix| format!("{prefix}{key}"));
            names.iter().any(|name| variables.get(name).is_some_and(|value| !value.is_empty()))
        };
        found.extend((has("PUBLIC_KEY") && has("SECRET_KEY")).then(|| profile.clone()));
    }
    Ok(found)
}

fn describe(profile: &str, what: &str) -> String {
    printable(&format!("{profile}: {what}"))
}
