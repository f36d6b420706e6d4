//! How a sidecar is reached. A reload that changes any of this needs a new sidecar.

use hookwire_config::Config;
use hookwire_core::{
    access::TokenDigest,
    lanes::Lanes,
    plugin::Plugin,
    program::{Program, Server},
};

use super::{Lifecycle, launch::Launch};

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

impl SidecarSpec {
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
