//! The result of loading: a configuration that has no mistakes.

use std::{path::PathBuf, sync::Arc};

use hookwire_core::{
    limits::{ClosingLimits, Limits},
    plugin::Plugin,
    routing::RoutingConfig,
    template::{Environment, Placeholders},
};

use crate::{canary::Canary, host::HostConfig, listen::Listen, store::Store};

/// A configuration that has no mistakes.
pub struct Config {
    /// The folder that holds the file. Plugins are launched there.
    pub folder: PathBuf,
    /// A hash of the file's text.
    pub digest: String,
    /// The variables with which the file was read.
    pub environment: Environment,
    /// The host's home folder, as [`HostConfig::home`] found it.
    pub host_home: PathBuf,
    /// The hooks, and each profile's plugins.
    pub routing: Arc<RoutingConfig>,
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
