//! A plugin or shell hook that Hermes runs by itself, and the sidecar that runs the same code.
//!
//! A matching sidecar may have fewer powers than the hook. Callers that rely on the sidecar must
//! compare the two.

use std::{fmt, path::Path};

use anyhow::Result;
use hookwire_config::{Config, environment};
use hookwire_core::{plugin::Plugin, program::Program, template::Template};
use serde_json::Value;

use super::shell_hook::equivalent_globs;
use crate::hermes::{
    installation::Hermes,
    langfuse,
    manifest::{Manifest, can_be_same_plugin},
    settings::{Entry, Settings, ShellHook},
};

/// Code that Hermes runs on its hooks without the broker.
pub(in crate::hermes) enum OwnHook {
    /// A plugin in Hermes's own process, by name.
    Plugin(String),
    Shell(ShellHook),
}

impl OwnHook {
    /// Lists what Hermes runs by itself in `profile`, apart from the bridge and the sentinel.
    pub(in crate::hermes) fn list(hermes: &Hermes, profile: &str) -> Result<Vec<Self>> {
        let mut own_hooks = Self::list_with_unapproved(hermes, profile)?;
        own_hooks.retain(|hook| !matches!(hook, Self::Shell(hook) if !hook.is_approved));
        Ok(own_hooks)
    }

    /// Lists what [`Self::list`] does, and the shell hooks that Hermes would first ask about.
    pub(in crate::hermes) fn list_with_unapproved(
        hermes: &Hermes,
        profile: &str,
    ) -> Result<Vec<Self>> {
        let settings = Settings::read(hermes.profile_home(profile))?;
        let mut own_hooks = Vec::new();
        for name in settings.own_plugins() {
            own_hooks.push(Self::Plugin(name));
        }
        own_hooks.extend(settings.shell_hooks()?.into_iter().map(Self::Shell));
        Ok(own_hooks)
    }

    /// Reads an entry that `setup` has moved. Returns `None` if Hermes would run nothing for it.
    pub(in crate::hermes) fn from_moved(entry: &Entry) -> Option<Self> {
        if let Some(name) = entry.item.as_str() {
            return Some(Self::Plugin(name.to_owned()));
        }
        // `setup` moves only the hooks that the user has approved.
        let hook = ShellHook::read(&entry.list, &entry.item, |_| true)?;
        Some(Self::Shell(hook))
    }

    /// Returns the hook's place in Hermes's `config.yaml`.
    pub(in crate::hermes) fn entry(&self) -> Entry {
        match self {
            Self::Plugin(name) => Entry::new("plugins", "enabled", name.as_str()),
            Self::Shell(hook) => hook.entry.clone(),
        }
    }

    /// Whether this is Hermes's Langfuse plugin, whose job the tracer does.
    pub(in crate::hermes) fn is_langfuse(&self) -> bool {
        matches!(self, Self::Plugin(name) if langfuse::is_plugin(name))
    }

    /// Returns the sidecar of `profile` that runs the same code.
    pub(in crate::hermes) fn sidecar<'c>(
        &self,
        config: &'c Config,
        profile: &str,
    ) -> Option<&'c Plugin> {
        match self {
            Self::Plugin(name) => sidecar_of_plugin(config, profile, name),
            Self::Shell(hook) => sidecar_of_shell_hook(config, profile, hook),
        }
    }
}

impl fmt::Display for OwnHook {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Plugin(name) => write!(formatter, "plugin {name}"),
            Self::Shell(hook) => hook.fmt(formatter),
        }
    }
}

/// Returns the sidecar of `profile` that does the job of the Hermes plugin called `name`.
pub(in crate::hermes) fn sidecar_of_plugin<'c>(
    config: &'c Config,
    profile: &str,
    name: &str,
) -> Option<&'c Plugin> {
    let placeholders = config.placeholders(profile);
    let mut loose_match = None;
    for sidecar in config.routing.plugins_of(profile) {
        if let Program::Hosted(hosted) = &sidecar.program {
            let target = placeholders.text(&hosted.target);
            let path = Path::new(&target);
            if target == name || path.ends_with(Path::new("plugins").join(name)) {
                return Some(sidecar);
            }
            if can_be_same_plugin(&target, name) || Manifest::has_name(path, name) {
                loose_match.get_or_insert(&**sidecar);
            }
        } else if langfuse::is_tracer(sidecar) && langfuse::is_plugin(name) {
            loose_match.get_or_insert(&**sidecar);
        }
    }
    loose_match
}

/// Returns the sidecar of `profile` that runs the command of `hook`, on the same hook.
pub(in crate::hermes) fn sidecar_of_shell_hook<'c>(
    config: &'c Config,
    profile: &str,
    hook: &ShellHook,
) -> Option<&'c Plugin> {
    // A sidecar's command has had its tildes expanded, so the hook's command needs the same.
    let environment = environment();
    let command: Value = shlex::split(&hook.command)?
        .iter()
        .map(|word| Value::from(Template::plain(word).expand_tilde(&environment)))
        .collect();

    let placeholders = config.placeholders(profile);
    let catalogue = &config.routing.catalogue;
    let sidecars = config
        .routing
        .plugins_of(profile)
        .iter()
        .filter_map(|sidecar| {
            let index = sidecar.subscription(&hook.hook, catalogue)?;
            let tools = &sidecar.subscriptions[index].interest.tools;
            (placeholders.json(&sidecar.config["command"]) == command).then_some((sidecar, tools))
        });

    // One command may be listed several times, each with a matcher of its own.
    let globs = hook.matcher.as_deref().and_then(equivalent_globs);
    let matcher = hook.matcher.as_deref().filter(|_| globs.is_none());
    let (sidecar, _) = sidecars.min_by_key(|(sidecar, tools)| {
        **tools != globs.clone().unwrap_or_default()
            || sidecar.config["matcher"].as_str() != matcher
    })?;
    Some(sidecar)
}
