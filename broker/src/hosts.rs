//! The list of hosts.
//!
//! The commands work through [`Host`], and take the host's name from [`Host::names`]. Hermes has
//! one installation with many profiles. A coding agent has one for each file of settings.

use std::sync::Arc;

use anyhow::Result;
use hookwire_config::{Config, HostConfig, environment};
use hookwire_home::Home;
pub(crate) use hookwire_hosts::hermes::exec_python;
use hookwire_hosts::{
    Host,
    agents::{AGENTS, Installation, Scope},
    hermes::{Hermes, HermesConfig},
};

/// Returns the keys that hosts add to `hookwire.yaml`.
pub(crate) fn configuration() -> Arc<dyn HostConfig> {
    Arc::new(HermesConfig::new())
}

/// Returns the Hermes that `config` names, or else the one that this shell would start.
///
/// `config` is optional because a missing or broken `hookwire.yaml` must not keep anyone from
/// disabling hookwire.
pub(crate) fn find(config: Option<&Config>) -> Box<dyn Host> {
    let home = config.map(|config| config.host_home.clone());
    Box::new(Hermes::find(home, &environment()))
}

/// Returns the user's own settings of each coding agent, whether or not that is installed.
pub(crate) fn agents(home: &Home) -> [Installation; 3] {
    AGENTS.map(|agent| Installation::new(agent, Scope::User, home))
}

/// Lists the coding agents' settings that have been enabled for the broker of `home`.
pub(crate) fn enabled_agents(home: &Home) -> Result<Vec<Installation>> {
    let mut enabled = Vec::new();
    for agent in AGENTS {
        enabled.extend(Installation::enabled(agent, home)?);
    }
    Ok(enabled)
}
