//! The `hookwire` command, which runs an AI agent's lifecycle-hook plugins as gRPC sidecars.
//!
//! This crate is the top layer. It holds the command's arguments, its output, the web interface and
//! the status page. `hookwire serve` runs the broker, and `test` and `replay --diff --config` run a
//! temporary one in their own process. The other commands reach a broker through its gRPC services,
//! as any client could. The layers below are crates of their own:
//!
//! | Crate | Holds |
//! |---|---|
//! | `hookwire-relay` | `hookwire hook`, the gateway of the coding agents |
//! | `hookwire-hosts` | finding, enabling and probing each host |
//! | `hookwire-server` | the broker: its services, sidecars and stores |
//! | `hookwire-config` | reading and checking `hookwire.yaml` |
//! | `hookwire-core` | plain values, the routing table and the state machines |
//!
//! Start reading at [`cli`], which has one module for each subcommand. `hosts.rs` lists the hosts,
//! and `config.rs` gives the bundled plugins and the hosts' keys to the configuration's loader.
//! `schema/` generates the file's JSON Schema, `page.rs` is the status page, and `wording.rs` has
//! the phrases that the commands and the pages share.

pub mod cli;
mod config;
mod hosts;
mod page;
mod schema;
mod wording;

pub use config::Config;
pub use hookwire_config::Mistakes;
pub use hookwire_core::template::Environment;
#[cfg(feature = "fuzzing")]
pub use hookwire_server::read_plugin_frames;
