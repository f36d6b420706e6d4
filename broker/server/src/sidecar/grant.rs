//! What one profile lets a sidecar ask of its hosts.
//!
//! The plugin service knows no routing table, so the lifecycle leaves this with the sidecar.

use std::{collections::BTreeSet, sync::Arc};

use hookwire_core::{plugin::Plugin, program::Program};
use tokio::sync::Semaphore;

use super::Sidecar;

/// How many callbacks one plugin may have under way in one profile. A host runs each on a thread.
pub(crate) const MAX_CALLBACKS: usize = 32;

#[derive(Clone)]
pub(crate) struct CallbackGrant {
    /// The plugin as the profile has it, with its grants.
    pub(crate) plugin: Arc<Plugin>,
    pub(crate) permits: Arc<Semaphore>,
    /// The kinds of callback that the plugin has tried without a grant, for `status`.
    pub(crate) refused: BTreeSet<&'static str>,
}

impl Sidecar {
    /// Applies the grants of `plugin` to the later callbacks about `profile`.
    pub(crate) fn grant_callbacks(&self, profile: &str, plugin: &Arc<Plugin>) {
        let mut callbacks = self.callbacks.lock();
        let grant = callbacks
            .entry(profile.to_owned())
            .or_insert_with(|| CallbackGrant {
                plugin: Arc::clone(plugin),
                permits: Arc::new(Semaphore::new(MAX_CALLBACKS)),
                refused: BTreeSet::new(),
            });
        grant.plugin = Arc::clone(plugin);
        let granted = &plugin.grants.callbacks;
        grant.refused.retain(|kind| !granted.contains(kind));
    }

    /// Returns `None` unless the sidecar serves `profile` (promise P5).
    pub(crate) fn callback_grant(&self, profile: &str) -> Option<CallbackGrant> {
        if !self.exchange().serves(profile) {
            return None;
        }
        self.callbacks.lock().get(profile).cloned()
    }

    /// Returns the id under which a host keeps the settings of `plugin`, which runs here.
    pub(crate) fn host_id(&self, plugin: &Plugin) -> String {
        match (&plugin.program, &self.declared.lock().provisions) {
            (Program::Hosted(_), Some(provisions)) => provisions.host_id.clone(),
            _ => plugin.name.clone(),
        }
    }
}
