//! The result of loading: a configuration that has no mistakes.

use std::{
    collections::{HashMap, HashSet},
    path::PathBuf,
    sync::Arc,
};

use hookwire_core::{
    id,
    limits::{ClosingLimits, Limits},
    plugin::Plugin,
    redactors::Redactors,
    routing::RoutingConfig,
    template::{Environment, Placeholders},
};
use hookwire_home::env_file::SecretsFile;
use parking_lot::Mutex;

use crate::{
    canary::Canary,
    history::is_history,
    host::{ENV_FILE, HostConfig},
    listen::Listen,
    store::Store,
};

/// A configuration that has no mistakes.
pub struct Config {
    /// The folder that holds the file. Plugins are launched there.
    pub folder: PathBuf,
    /// The file's text, without a byte order mark.
    pub source: String,
    /// A hash of that text.
    pub digest: String,
    /// The variables with which the file was read.
    pub environment: Environment,
    /// The host's home folder, as [`HostConfig::home`] found it.
    pub host_home: PathBuf,
    /// The hooks, and each profile's plugins.
    pub routing: Arc<RoutingConfig>,
    /// The hooks that any plugin subscribes to by name.
    pub named_hooks: HashSet<String>,
    /// How long the broker waits for its plugins.
    pub limits: Limits,
    /// When the broker closes turns and sessions.
    pub closing: ClosingLimits,
    /// Who may reach the broker's services, and how.
    pub listen: Listen,
    /// Where durable queues are kept.
    pub store: Store,
    /// The events whose verdicts must be right before this configuration is put in force.
    pub canaries: Vec<Canary>,
    /// What is allowed but probably not meant, each with its file and line.
    pub warnings: Vec<String>,
    /// What masks the secrets for the plugins with `capture: redacted`.
    pub redactors: Arc<Redactors>,
    pub(crate) has_redacted_plugin: bool,
    /// The file of each profile whose secrets have been read.
    pub(crate) secret_files: Mutex<HashMap<String, SecretsFile>>,
    pub(crate) host: Arc<dyn HostConfig>,
}

impl Config {
    /// Returns the values of `{profile}` and `{profile_home}` for `profile`.
    pub fn placeholders(&self, profile: &str) -> Placeholders {
        Placeholders::new(profile, &self.profile_home(profile))
    }

    /// Returns the folder in which the host keeps the settings and secrets of `profile`.
    pub fn profile_home(&self, profile: &str) -> PathBuf {
        self.host.profile_home(&self.host_home, profile)
    }

    /// Returns the broker's variables that the plugin's `inherit` names.
    pub(crate) fn inherited_by(&self, plugin: &Plugin) -> Environment {
        let with_value = |name: &String| Some((name.clone(), self.environment.get(name)?.clone()));
        plugin.inherit.iter().filter_map(with_value).collect()
    }

    /// Returns the inherited variables with a digest in place of each value, which may hold a
    /// proxy's password.
    pub fn inherited_digests(&self, plugin: &Plugin) -> Environment {
        let mut variables = self.inherited_by(plugin);
        for value in variables.values_mut() {
            *value = id::derived(&[value.as_str()]);
        }
        variables
    }

    /// Whether the file switches the history on.
    pub fn has_history(&self) -> bool {
        let mut plugins = self.routing.every_profile.iter();
        plugins.any(|plugin| is_history(plugin))
    }

    /// Whether any plugin has `capture: redacted`.
    pub fn has_redacted_plugin(&self) -> bool {
        self.has_redacted_plugin
    }

    /// Tells the redactors of each profile's secrets, if their file has changed. This may block.
    pub fn refresh_secrets(&self) {
        let mut profiles: Vec<String> = self.routing.profiles.keys().cloned().collect();
        // An unlisted profile's secrets must be known before its first event.
        if !self.routing.every_profile.is_empty() {
            profiles.extend(self.host.profile_names(&self.host_home));
        }
        let mut files = self.secret_files.lock();
        for profile in profiles {
            let mut plugins = self.routing.plugins_of(&profile).iter();
            if !plugins.any(|plugin| plugin.is_redacted()) {
                continue;
            }
            let open = || SecretsFile::new(self.profile_home(&profile).join(ENV_FILE));
            let file = files.entry(profile.clone()).or_insert_with(open);
            if let Some(variables) = file.read_if_changed() {
                self.redactors.handle_variables(&profile, variables);
            }
        }
    }

    /// Whether this broker only publishes the plugin's events, and leaves running the plugin to
    /// other brokers of its fleet.
    pub fn only_publishes(&self, plugin: &Plugin) -> bool {
        if self.store.delivers() || !plugin.is_durable() {
            return false;
        }
        // Calls never pass through the store. So a sidecar must run here if it decides for any of
        // the profiles that it serves.
        let lanes = if plugin.has_one_sidecar() {
            self.routing.lanes_of(&plugin.name)
        } else {
            plugin.lanes()
        };
        !lanes.decisions && !lanes.invocations
    }
}
