//! From an event's profile, hook and tool to the plugins that get it.
//!
//! A [`RoutingConfig`] compiles to a [`Table`]. The table is plain data. It names each sidecar by a
//! [`SidecarKey`] and holds no handle to anything that runs, so it can be built and examined with
//! no broker, and dropping it has no effect.
//!
//! A profile's [`ProfileRoutes`] lead only to that profile's plugins, and no lookup falls back to
//! another profile (promise P5). Guards come from the configuration, whoever is connected (P3).

mod config;
mod key;
mod plan;
mod profile;
mod provisions;
mod route;
mod table;

pub use config::{RoutingConfig, UnlistedPolicy};
pub use key::SidecarKey;
pub use profile::{Declarations, Declared, Member, ProfileRoutes};
pub use provisions::Provided;
pub use route::{Redaction, Route, View};
pub use table::{TOO_MANY_UNLISTED, Table};

#[cfg(test)]
mod tests;
