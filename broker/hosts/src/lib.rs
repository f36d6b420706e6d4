//! The hosts: the agent programs whose hooks hookwire serves.
//!
//! Everything that hookwire knows about one host is in that host's module, behind the [`Host`]
//! trait. The `hookwire` command parses arguments and prints, and leaves the rest to a `dyn Host`.
//! This crate does not know how the broker works. It asks a running broker through [`Broker`],
//! which the command implements.
//!
//! Start reading at `host.rs`, which has the traits. Then read `hermes/adapter.rs`, which
//! implements them for Hermes and leads to the other files of that module, or `agents/mod.rs` for
//! Claude Code, Codex and Gemini CLI. The remaining modules serve every host:
//!
//! - `names`: what a host and its parts are called.
//! - `findings`: problems and warnings, each with its fix.
//! - `imported`: a host's own hooks, written as part of a `hookwire.yaml`.
//! - `snapshot`: files as they were before a change that may have to be taken back.
//! - `hosted`: learns what a plugin registers, when it was written for a host's own plugin API.
//! - `files` and `process`: safe edits of a host's files, and short-lived child processes.
//!
//! `docs/adding-a-host.md` lists the steps for a new host.

pub mod agents;
mod files;
mod findings;
pub mod hermes;
mod host;
mod hosted;
mod imported;
mod names;
mod process;
mod snapshot;

pub use files::replace_file;
pub use findings::{Finding, Findings};
pub use host::{
    Broker, Context, EnableOptions, Enabled, Extent, Host, Migration, MoveOutcome, Offer, Proof,
    RunTwice, runs_config,
};
pub use hosted::Description;
pub use imported::{Imported, quote};
pub use names::Names;
pub use process::MAX_CONCURRENT_LOADS;
pub use snapshot::Snapshot;
