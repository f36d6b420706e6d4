//! How many descriptors a configuration needs.

use std::collections::HashSet;

use hookwire_config::Config;
use hookwire_core::{plugin::Plugin, program::Program, routing::SidecarKey};

use super::{FOR_ADMIN, FOR_GATEWAYS, LANES, OWN, OpenFileLimit};

/// The descriptors that the broker holds for some sidecars when they all run.
#[derive(Clone, Copy, Default)]
pub(crate) struct Need {
    /// Those that the broker opens itself.
    pub(super) own: usize,
    /// The connections that the broker accepts from the plugins.
    pub(super) connections: usize,
}

impl Need {
    /// Returns the need of one sidecar. Further replicas count only once they connect.
    pub(crate) fn of(config: &Config, plugin: &Plugin) -> Self {
        if config.only_publishes(plugin) {
            return Self::default();
        }
        let grants = &plugin.grants;
        // Our SDKs open a hosted plugin's lane for invocations even if nothing is granted.
        let has_third_lane =
            !grants.provides.is_empty() || matches!(plugin.program, Program::Hosted(_));
        let lanes = LANES + usize::from(has_third_lane) + usize::from(!grants.callbacks.is_empty());
        // A process takes the pipe for its output, and the handle by which its end is seen.
        let (own, connections) = match plugin.program {
            Program::Builtin(name) if name != "exec" => (2, 1),
            Program::Builtin(_) | Program::Command(_) | Program::Hosted(_) => (2, lanes),
            Program::DialsIn(_) => (0, lanes),
            Program::Dialled(_) => (lanes, 0),
        };
        Self { own, connections }
    }

    /// Returns the need of the sidecars of `profiles`, apart from those that `exist`.
    pub(crate) fn of_profiles<'a>(
        config: &Config,
        profiles: impl IntoIterator<Item = &'a str>,
        exists: impl Fn(&SidecarKey) -> bool,
    ) -> Self {
        let mut total = Self::default();
        let mut counted = HashSet::new();
        for profile in profiles {
            for plugin in config.routing.plugins_of(profile) {
                let key = SidecarKey::of(plugin, profile);
                if !exists(&key) && counted.insert(key) {
                    let need = Self::of(config, plugin);
                    total.own += need.own;
                    total.connections += need.connections;
                }
            }
        }
        total
    }

    pub(super) fn total(self) -> usize {
        self.own + self.connections
    }
}

/// The limit on open files is too low.
#[derive(Debug, thiserror::Error)]
#[error(
    "the broker would need {needed} file descriptors, and its limit is {limit}; raise the hard \
     limit (`ulimit -Hn`, or `LimitNOFILE=` under systemd) and restart it, or use fewer processes \
     with `shared: true`"
)]
pub(crate) struct Shortage {
    needed: usize,
    limit: usize,
}

impl Shortage {
    pub(super) fn check(needed: usize, limit: usize) -> Result<(), Self> {
        if needed > limit {
            return Err(Self { needed, limit });
        }
        Ok(())
    }

    /// Fails if a broker with this `limit` has no room for the listed profiles of `config`.
    pub(crate) fn check_config(config: &Config, limit: usize) -> Result<(), Self> {
        let listed = config.routing.served_profiles(&[]);
        let sidecars = Need::of_profiles(config, listed, |_| false).total();
        Self::check(OWN + sidecars + FOR_ADMIN + FOR_GATEWAYS, limit)
    }
}

/// Says why a broker that this process started would have too few descriptors for `config`, if it
/// would.
pub fn descriptor_shortage(config: &Config) -> Option<String> {
    let shortage = Shortage::check_config(config, OpenFileLimit::attainable()).err()?;
    Some(shortage.to_string())
}
