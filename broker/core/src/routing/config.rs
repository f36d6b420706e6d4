//! The part of a configuration that decides where events go.

use std::sync::Arc;

use hookwire_proto::catalogue::Catalogue;
use indexmap::IndexMap;

use crate::{lanes::Lanes, plugin::Plugin};

/// Which hooks exist, and which plugins each profile has.
#[derive(Clone)]
pub struct RoutingConfig {
    /// The bundled hooks, with the configured hooks and budgets.
    pub catalogue: Catalogue,
    /// Each listed profile's plugins in order. The plugins of `"*"` come first.
    pub profiles: IndexMap<String, Vec<Arc<Plugin>>>,
    /// The plugins that every profile has, which are all that an unlisted one has.
    pub every_profile: Vec<Arc<Plugin>>,
    /// Whether the configuration lists `"*"`, and so has provided for unlisted profiles.
    pub lists_every_profile: bool,
    /// The value of `unlisted_profiles`, if the configuration has one.
    pub unlisted_policy: Option<UnlistedPolicy>,
    /// How many unlisted profiles are served. Each of them may cost processes.
    pub max_unlisted: usize,
}

/// What happens to an unlisted profile's call on a hook that other profiles guard.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UnlistedPolicy {
    /// Only the guards of `"*"` judge the call.
    Allow,
    /// The call is blocked.
    Block,
}

impl RoutingConfig {
    /// The default of [`Self::max_unlisted`].
    pub const MAX_UNLISTED: usize = 128;

    /// Returns the plugins that `profile` has, whether it is listed or not.
    pub fn plugins_of(&self, profile: &str) -> &[Arc<Plugin>] {
        self.profiles.get(profile).unwrap_or(&self.every_profile)
    }

    /// Returns the names of the listed profiles, and then as many of the unlisted ones in `seen` as
    /// the limit allows.
    pub fn served_profiles<'a>(&'a self, seen: &'a [String]) -> impl Iterator<Item = &'a str> {
        let unlisted = seen
            .iter()
            .filter(|&name| !self.profiles.contains_key(name));
        let names = self.profiles.keys().chain(unlisted.take(self.max_unlisted));
        names.map(String::as_str)
    }

    /// Returns every plugin once for each profile that has it, `"*"` included.
    pub fn plugins(&self) -> impl Iterator<Item = &Arc<Plugin>> {
        let listed = self.profiles.values().flatten();
        self.every_profile.iter().chain(listed)
    }

    /// Returns the lanes that the plugin called `name` uses in any profile.
    pub fn lanes_of(&self, name: &str) -> Lanes {
        let mut lanes = Lanes::default();
        for plugin in self.plugins().filter(|plugin| plugin.name == name) {
            lanes = lanes.union(plugin.lanes());
        }
        lanes
    }
}
