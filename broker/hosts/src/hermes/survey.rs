//! Asks the real Hermes which plugins it would load in one profile, and how it calls hooks.
//!
//! Hermes's rules for finding plugins differ between versions, so we run its own code instead of
//! copying them. `survey.py` does the work inside Hermes.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Deserialize;
use serde_json::json;

use super::{
    configuration::DIALECTS,
    installation::{Hermes, ROOT_PROFILE},
    runtime::Runtime,
    script,
};

const SCRIPT: &str = include_str!("survey.py");

/// What `survey.py` saw inside Hermes.
#[derive(Deserialize)]
pub(super) struct Survey {
    /// The plugins that Hermes finds for the names in `plugins.enabled`, in the order of loading.
    pub(super) plugins: Vec<Found>,
    pub(super) has_current_dialect: bool,
    /// The hooks on which Hermes runs a shell hook, if that is known.
    pub(super) shell_hooks: Option<Vec<String>>,
    /// How many seconds a plugin's callback gets, on each hook that has a limit.
    pub(super) timeouts: BTreeMap<String, u64>,
    /// Whether this profile's gateway would run its hooks for the other profiles too.
    pub(super) serves_all_profiles: bool,
    /// The administrator's `.env`, which Hermes applies after the profile's, if it sets anything.
    pub(super) managed_env: Option<String>,
    /// Why Hermes could not be asked, in which case the rest is assumed.
    pub(super) failure: Option<String>,
}

/// One plugin, with the fields of Hermes's manifest.
#[derive(Deserialize)]
pub(super) struct Found {
    pub(super) key: String,
    /// The names in `plugins.enabled` that stand for the plugin.
    pub(super) listed_as: Vec<String>,
    pub(super) source: String,
    /// The plugin's folder, or the value of its entry point.
    pub(super) path: String,
    pub(super) kind: String,
    pub(super) is_loaded: bool,
}

impl Survey {
    pub(super) async fn run(runtime: &Runtime, hermes: &Hermes, profile: &str) -> Result<Self> {
        let has_others = hermes.list_profiles()?.len() > 1;
        let request = json!({"is_root": profile == ROOT_PROFILE && has_others});
        script::run(runtime, &hermes.profile_home(profile), SCRIPT, request).await
    }

    /// Returns what is taken for granted of a Hermes that was not asked.
    pub(super) fn assumed(failure: Option<String>) -> Self {
        Self {
            plugins: Vec::new(),
            has_current_dialect: true,
            shell_hooks: None,
            timeouts: BTreeMap::new(),
            serves_all_profiles: false,
            managed_env: None,
            failure,
        }
    }

    /// Returns the value of `dialect` for this Hermes.
    pub(super) fn dialect(&self) -> &'static str {
        DIALECTS[usize::from(self.has_current_dialect)]
    }

    /// Returns the plugin that `name` stands for in `plugins.enabled`.
    pub(super) fn find(&self, name: &str) -> Option<&Found> {
        let is_listed = |plugin: &&Found| plugin.listed_as.iter().any(|listed| listed == name);
        self.plugins.iter().find(is_listed)
    }
}
