//! The id by which the routing table names a sidecar.

use std::fmt;

use crate::{
    access::TokenDigest,
    plugin::Plugin,
    program::{Address, Program},
};

/// Identifies a sidecar. Profiles whose plugins have the same key are served by one sidecar.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct SidecarKey {
    plugin: String,
    owner: Owner,
}

/// What tells apart the sidecars of one plugin.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Owner {
    /// A launched process that serves only this profile.
    Profile(String),
    /// A launched process that serves every profile.
    Shared,
    /// The replicas that dial in with this token.
    Token(TokenDigest),
    /// A server. Profiles that present different tokens to it get separate streams (promise P5).
    Server(Address, TokenDigest),
}

impl SidecarKey {
    /// Returns the key of the sidecar that runs `plugin` for `profile`.
    pub fn of(plugin: &Plugin, profile: &str) -> Self {
        let owner = match &plugin.program {
            Program::DialsIn(token) => Owner::Token(*token),
            Program::Dialled(server) => {
                Owner::Server(server.address.clone(), TokenDigest::of(&server.token))
            }
            _ if plugin.shared => Owner::Shared,
            _ => Owner::Profile(profile.to_owned()),
        };
        Self {
            plugin: plugin.name.clone(),
            owner,
        }
    }

    /// The name of the sidecar's plugin.
    pub fn plugin(&self) -> &str {
        &self.plugin
    }

    /// The profile that has the sidecar to itself, if one does.
    pub fn profile(&self) -> Option<&str> {
        match &self.owner {
            Owner::Profile(profile) => Some(profile),
            Owner::Shared | Owner::Token(_) | Owner::Server(..) => None,
        }
    }
}

impl fmt::Display for SidecarKey {
    /// Writes `PROFILE/PLUGIN`, with `*` for a sidecar that several profiles may share.
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(
            formatter,
            "{}/{}",
            self.profile().unwrap_or("*"),
            self.plugin
        )
    }
}
