//! Reads `hookwire.yaml` into the core's plain values.
//!
//! A [`Loader`] turns the file into a [`Config`], or else into [`Mistakes`], which lists everything
//! that is wrong with its line. Nothing in a `Config` needs checking again. Loading reads the files
//! that the configuration names, but it starts no process and opens no connection.
//!
//! The crate knows neither the bundled plugins nor any host. The caller describes those to the
//! loader, as [`Builtin`]s and a [`HostConfig`]. A test that needs neither uses [`Loader::bare`]:
//!
//! ```
//! use hookwire_config::{Environment, Loader};
//!
//! let source = "
//! version: 1
//! plugins:
//!   guard: {command: [sh], hooks: {pre_tool_call: veto}}
//! profiles:
//!   work: {plugins: [guard]}
//! ";
//! let config = Loader::bare().parse(source, "/etc/hookwire.yaml".as_ref(), Environment::new())?;
//! assert_eq!(config.routing.plugins_of("work")[0].name, "guard");
//! # Ok::<(), hookwire_config::Mistakes>(())
//! ```
//!
//! # Where to start
//!
//! 1. `loader.rs` reads the file, and has [`yaml`] parse it into a tree that knows its lines.
//! 2. `document.rs` goes through the top-level keys. Most of them have a module of their own.
//! 3. `plugin/` reads one entry of `plugins:` for one profile.
//! 4. All of these take their values through a [`reader::Reader`], which collects the mistakes.
//!
//! To add a key, put it in the list of keys of its section's module, and read it there. Then
//! describe it in the command's `schema/outline.yaml`.
//!
//! Beside the loader, [`edit`] changes a YAML file without losing its comments, and [`Manifest`]
//! reads a plugin's `hookwire-plugin.yaml`.

mod builtin;
mod canary;
mod cases;
mod config;
mod document;
pub mod dotenv;
mod draft;
pub mod edit;
mod history;
mod hooks;
mod host;
mod launch;
mod limits;
mod listen;
mod loader;
mod manifest;
mod mistakes;
mod plugin;
mod profiles;
pub mod reader;
mod secrets;
mod store;
mod tls;
pub mod yaml;

pub use builtin::{Builtin, BuiltinCheck, BuiltinMistake, BuiltinNeeds, HISTORY_PLUGIN};
pub use canary::Canary;
pub use config::Config;
pub use draft::PluginDraft;
pub use history::is_history;
pub use hookwire_core::{program::INHERITED, template::Environment};
pub use host::{HostConfig, HostKeys, NoHost};
pub use launch::{LaunchCommand, LaunchRecipe};
pub use listen::{Endpoint, Listen, Service};
pub use loader::{Loader, environment};
pub use manifest::Manifest;
pub use mistakes::Mistakes;
pub use store::Store;
#[cfg(feature = "nats")]
pub use store::nats::{NatsAccess, NatsSettings};

#[cfg(test)]
mod tests;
