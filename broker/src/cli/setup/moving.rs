//! What `setup` can take over from Hermes.

use anyhow::{Result, ensure};

use crate::{
    Config,
    cli::{
        import::{Definition, Purpose},
        twins,
    },
    config::{EnvFile, Plugin},
    hermes::{BRIDGE, Entry, Hermes, Settings, ShellHook, changes::Changes},
    launch::printable,
};

/// A plugin or shell hook that both Hermes and the broker run.
pub(super) struct Duplicate<'c> {
    profile: String,
    original: Original,
    sidecar: &'c Plugin,
    pub(super) description: String,
}

/// What Hermes runs.
enum Original {
    Plugin(String),
    ShellHook(ShellHook),
}

impl Duplicate<'_> {
    /// Fails unless the sidecar is what `setup` would write in the original's place. A sidecar that only observes, or
    /// that guards fewer tools, leaves Hermes's copy as the only guard.
    pub(super) async fn check_replaced(&self, hermes: &Hermes, purpose: Purpose<'_>) -> Result<()> {
        let definition = match &self.original {
            Original::Plugin(name) if twins::is_langfuse(name) => Definition::of_tracer(),
            Original::Plugin(name) => {
                let settings = Settings::read(hermes.profile_home(&self.profile))?;
                Definition::of_plugin(hermes, &self.profile, &settings, name, purpose).await?
            }
            Original::ShellHook(hook) => Definition::of_shell_hook(hermes, &self.profile, hook, purpose)?,
        };
        let name = &self.sidecar.name;
        ensure!(
            definition.describes(hermes, self.sidecar)?,
            "the sidecar `{name}` has other powers, tools or settings"
        );
        Ok(())
    }

    pub(super) fn take_out(&self, hermes: &Hermes) -> Result<()> {
        let entry = match &self.original {
            Original::Plugin(name) => Entry::new("plugins", "enabled", name.as_str()),
            Original::ShellHook(hook) => hook.entry.clone(),
        };
        Changes::open(&hermes.profile_home(&self.profile))?.take_out(entry)
    }
}

pub(super) fn duplicates<'c>(config: &'c Config, profiles: &[String]) -> Result<Vec<Duplicate<'c>>> {
    let mut duplicates = Vec::new();
    for profile in profiles {
        let settings = Settings::read(config.hermes.profile_home(profile))?;
        let mut add = |sidecar, what: String, original| {
            let description = describe(profile, &what);
            duplicates.push(Duplicate { profile: profile.clone(), original, sidecar, description });
        };
        for name in settings.plugins() {
            if let Some(sidecar) = twins::of_plugin(config, profile, &name) {
                add(sidecar, format!("plugin {name}"), Original::Plugin(name));
            }
        }
        for hook in settings.shell_hooks()?.into_iter().filter(|hook| hook.is_approved) {
            if let Some(sidecar) = twins::of_shell_hook(config, profile, &hook) {
                add(sidecar, format!("{} hook `{}`", hook.hook, hook.command), Original::ShellHook(hook));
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
