//! The hookwire broker: runs an AI agent's lifecycle-hook plugins as gRPC sidecars.
//!
//! An event flows one way: `ingress`, `routing`, then `decision` or `delivery`, then a plugin's `link`. `config` is
//! compiled into the table that `control` holds, and `launch` keeps the sidecars connected.

mod broker;
pub mod cli;
mod closing;
mod config;
mod control;
mod decision;
mod delivery;
mod durable;
mod fair;
mod hermes;
mod ingress;
mod journal;
mod launch;
mod link;
mod routing;
mod web;
mod wording;

use std::time::SystemTime;

pub use config::{Config, Environment, Mistakes};
use hookwire_proto::{unix_nanos, v1::Event};
#[cfg(feature = "fuzzing")]
pub use link::fuzzing::read_plugin_frames;
use sha2::{Digest, Sha256};

/// An id that is unique, and that nobody can guess.
fn new_id() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}

/// A number that is the same for the same parts, in every version.
fn digest(parts: &[impl AsRef<[u8]>]) -> u64 {
    let digest = parts.iter().fold(Sha256::new(), |hasher, part| {
        hasher.chain_update(part).chain_update([0])
    });
    digest.finalize()[..8]
        .iter()
        .fold(0, |number, &byte| number << 8 | u64::from(byte))
}

/// The same, as an id.
fn digest_id(parts: &[impl AsRef<[u8]>]) -> String {
    format!("{:016x}", digest(parts))
}

/// Fills in the id and the time that a simple client left out.
fn stamp(event: &mut Event) {
    if event.id.is_empty() {
        event.id = new_id();
    }
    if event.time_unix_nano == 0 {
        event.time_unix_nano = unix_nanos(SystemTime::now());
    }
}
