//! How a sidecar is reached. A reload that changes any of this needs a new sidecar.

use std::path::PathBuf;

use hookwire_config::{Config, LaunchCommand};
use hookwire_core::{
    access::TokenDigest,
    lanes::Lanes,
    plugin::Plugin,
    program::{Program, Server, Transport},
};

use super::Lifecycle;

#[derive(PartialEq)]
pub(super) enum SidecarSpec {
    /// The broker starts the process.
    Launched(Box<Launch>),
    /// Somebody else starts the process, which connects with this token.
    DialsIn(TokenDigest),
    /// The broker opens these lanes to a server.
    Dialled(Server, Lanes),
    /// The broker only publishes the plugin's events, and other brokers of the fleet run it.
    Published,
}

/// How a sidecar's process is started.
#[derive(PartialEq)]
pub(super) struct Launch {
    pub(super) command: LaunchCommand,
    /// Where the process finds the plugin service.
    pub(super) address: String,
    /// The folder in which the process may keep its own data.
    pub(super) data_dir: PathBuf,
}

impl SidecarSpec {
    /// This reads the plugin's `env_from` file, so a changed secret counts as a change.
    pub(super) fn of(
        lifecycle: &Lifecycle,
        config: &Config,
        plugin: &Plugin,
        profile: &str,
    ) -> Self {
        if config.only_publishes(plugin) {
            return Self::Published;
        }
        match &plugin.program {
            Program::DialsIn(token) => Self::DialsIn(*token),
            Program::Dialled(server) => {
                Self::Dialled(server.clone(), config.routing.lanes_of(&plugin.name))
            }
            Program::Builtin(_) | Program::Command(_) | Program::Hosted(_) => {
                Self::Launched(Box::new(Launch::of(lifecycle, config, plugin, profile)))
            }
        }
    }

    pub(super) fn is_launched(&self) -> bool {
        matches!(self, Self::Launched(_))
    }

    /// The sidecar's `kind` in `hookwire status`.
    pub(super) fn kind(&self) -> &'static str {
        match self {
            Self::Launched(_) => "launched",
            Self::DialsIn(_) => "dials_in",
            Self::Dialled(..) => "dialled",
            Self::Published => "published",
        }
    }
}

impl Launch {
    fn of(lifecycle: &Lifecycle, config: &Config, plugin: &Plugin, profile: &str) -> Self {
        let address = match (plugin.transport, lifecycle.loopback.get()) {
            (Transport::Tcp, Some(loopback)) => loopback.to_string(),
            _ => lifecycle.home.target("plugin"),
        };
        let mut data_dir = lifecycle.home.data_dir().join(&plugin.name);
        if !plugin.shared {
            data_dir.push(profile);
        }
        Self {
            command: LaunchCommand::sidecar(config, plugin, profile, &lifecycle.hookwire),
            address,
            data_dir,
        }
    }
}
