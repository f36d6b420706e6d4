//! The list of hosts.
//!
//! No other module of this crate names a host's types. They all work through [`Host`], and take the
//! host's name from [`Host::names`]. Hermes is the only host so far.

use std::sync::Arc;

use hookwire_config::{Config, HostConfig, environment};
pub(crate) use hookwire_hosts::hermes::exec_python;
use hookwire_hosts::{
    Host,
    hermes::{Hermes, HermesConfig},
};

/// Returns the keys that hosts add to `hookwire.yaml`.
pub(crate) fn configuration() -> Arc<dyn HostConfig> {
    Arc::new(HermesConfig::new())
}

/// Returns the installation that `config` names, or else the one that this shell would start.
///
/// `config` is optional because a missing or broken `hookwire.yaml` must not keep anyone from
/// disabling hookwire.
pub(crate) fn find(config: Option<&Config>) -> Box<dyn Host> {
    let home = config.map(|config| config.host_home.clone());
    Box::new(Hermes::find(home, &environment()))
}
