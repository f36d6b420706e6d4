//! What `setup` can take over from Hermes.

use std::path::Path;

use anyhow::{Result, ensure};

use crate::{
    Config,
    cli::{import::Purpose, original::Original, twins},
    config::{EnvFile, Plugin},
    hermes::{BRIDGE, Hermes, Settings, changes::Changes},
    launch::printable,
};

/// A plugin or shell hook that both Hermes and the broker run.
pub(super) struct Duplicate<'c> {
    profile: String,
    original: Original,
    sidecar: &'c Plugin,
    pub(super) description: String,
}

impl Duplicate<'_> {
    /// Fails unless the sidecar is what `setup` would write in the original's place. A sidecar that only observes, or
    /// that guards fewer tools, leaves Hermes's copy as the only guard.
    pub(super) async fn check_replaced(&self, hermes: &Hermes, purpose: Purpose<'_>) -> Result<()> {
        let definition = self
            .original
            .definition(hermes, &self.profile, purpose)
            .await?;
        let name = &self.sidecar.name;
        ensure!(
            definition.describes(hermes, self.sidecar)?,
            "the sidecar `{name}` has other powers, tools or settings"
        );
        Ok(())
    }

    pub(super) fn take_out(&self, hermes: &Hermes) -> Result<()> {
        Changes::open(&hermes.profile_home(&self.profile))?.take_out(self.original.entry())
    }
}

pub(super) fn duplicates<'c>(
    config: &'c Config,
    profiles: &[String],
) -> Result<Vec<Duplicate<'c>>> {
    let mut duplicates = Vec::new();
    for profile in profiles {
        for original in originals(&config.hermes, profile)? {
            if let Some(sidecar) = original.sidecar(config, profile) {
                let description = describe(profile, &original);
                duplicates.push(Duplicate {
                    profile: profile.clone(),
                    original,
                    sidecar,
                    description,
                });
            }
        }
    }
    Ok(duplicates)
}

/// Describes the plugins and the approved shell hooks of each profile. None of them is run.
pub(super) fn own_hooks(hermes: &Hermes, profiles: &[String]) -> Result<Vec<String>> {
    let mut found = Vec::new();
    for profile in profiles {
        for original in originals(hermes, profile)? {
            if !matches!(&original, Original::Plugin(name) if twins::is_langfuse(name)) {
                found.push(describe(profile, &original));
            }
        }
    }
    Ok(found)
}

/// Fails if an earlier `setup` moved hooks to a configuration that is now lost. A first configuration would lack them.
pub(super) fn check_nothing_moved(
    hermes: &Hermes,
    profiles: &[String],
    config_file: &Path,
) -> Result<()> {
    for profile in profiles {
        ensure!(
            Settings::read(hermes.profile_home(profile))?
                .moved()?
                .is_empty(),
            "nothing was changed, as hooks of the profile `{profile}` were moved to {}, and that file is gone; \
             restore it, or put the hooks back with `hookwire setup --undo` and then run `hookwire setup` again",
            config_file.display()
        );
    }
    Ok(())
}

pub(super) fn with_langfuse_keys(hermes: &Hermes, profiles: &[String]) -> Result<Vec<String>> {
    let mut found = Vec::new();
    for profile in profiles {
        let variables = EnvFile::read_all(&hermes.profile_home(profile).join(".env"))?;
        let has = |key: &str| {
            let names = ["HERMES_LANGFUSE_", "LANGFUSE_"].map(|prefix| format!("{prefix}{key}"));
            names
                .iter()
                .any(|name| variables.get(name).is_some_and(|value| !value.is_empty()))
        };
        found.extend((has("PUBLIC_KEY") && has("SECRET_KEY")).then(|| profile.clone()));
    }
    Ok(found)
}

/// What Hermes runs by itself in this profile, apart from the bridge.
fn originals(hermes: &Hermes, profile: &str) -> Result<Vec<Original>> {
    let settings = Settings::read(hermes.profile_home(profile))?;
    let plugins = settings.plugins().into_iter().filter(|name| name != BRIDGE);
    let hooks = settings
        .shell_hooks()?
        .into_iter()
        .filter(|hook| hook.is_approved);
    Ok(plugins
        .map(Original::Plugin)
        .chain(hooks.map(Original::ShellHook))
        .collect())
}

fn describe(profile: &str, original: &Original) -> String {
    printable(&format!("{profile}: {original}"))
}
