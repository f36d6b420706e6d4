//! A plugin or shell hook as Hermes runs it, and the sidecar that can take its place.

use std::fmt;

use anyhow::Result;

use super::{
    import::{Definition, Purpose},
    twins,
};
use crate::{
    Config,
    config::Plugin,
    hermes::{Entry, Hermes, Settings, ShellHook},
};

pub(super) enum Original {
    Plugin(String),
    ShellHook(ShellHook),
}

impl Original {
    /// `None` if Hermes would run nothing for this entry.
    pub(super) fn of_moved(entry: &Entry) -> Option<Self> {
        match entry.item.as_str() {
            Some(name) => Some(Self::Plugin(name.to_owned())),
            // `setup` moves only the hooks that the user has approved.
            None => ShellHook::read(&entry.list, &entry.item, |_| true).map(Self::ShellHook),
        }
    }

    /// Its place in Hermes's `config.yaml`.
    pub(super) fn entry(&self) -> Entry {
        match self {
            Self::Plugin(name) => Entry::new("plugins", "enabled", name.as_str()),
            Self::ShellHook(hook) => hook.entry.clone(),
        }
    }

    /// The profile's sidecar that runs the same code, whatever its powers are.
    pub(super) fn sidecar<'c>(&self, config: &'c Config, profile: &str) -> Option<&'c Plugin> {
        match self {
            Self::Plugin(name) => twins::of_plugin(config, profile, name),
            Self::ShellHook(hook) => twins::of_shell_hook(config, profile, hook),
        }
    }

    /// The sidecar that would do all that it does. A plugin is loaded to find that out.
    pub(super) async fn definition(
        &self,
        hermes: &Hermes,
        profile: &str,
        purpose: Purpose<'_>,
    ) -> Result<Definition> {
        match self {
            Self::Plugin(name) if twins::is_langfuse(name) => Ok(Definition::of_tracer()),
            Self::Plugin(name) => {
                let settings = Settings::read(hermes.profile_home(profile))?;
                Definition::of_plugin(hermes, profile, &settings, name, purpose).await
            }
            Self::ShellHook(hook) => Definition::of_shell_hook(hermes, profile, hook, purpose),
        }
    }
}

impl fmt::Display for Original {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Plugin(name) => write!(out, "plugin {name}"),
            Self::ShellHook(hook) => write!(out, "{} hook `{}`", hook.hook, hook.command),
        }
    }
}
