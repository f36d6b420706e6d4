//! End-to-end tests of the `hookwire` command, with real processes and sockets. Start reading at
//! `support`, which is the rig that the other modules use.
//!
//! No test here measures speed. Where time matters, one side is stopped for good, and the test
//! shows that the other side does not wait for it.
#![allow(
    clippy::unwrap_used,
    reason = "helpers outside #[test] functions fail a test by panicking too"
)]

mod authoring;
mod builtin_guards;
mod capture;
mod closing;
mod commands;
mod deciding;
mod doctor;
mod durable;
mod eviction;
mod faults;
mod fleet;
mod gateway;
mod gateway_sharing;
mod hermes;
mod history;
mod large;
mod lifecycle;
mod losses;
mod manual;
mod many_profiles;
mod nats_server;
mod observing;
mod policy;
mod profiles;
mod protocol;
mod reload;
mod remote;
mod replay_past;
mod retries;
mod rollback;
mod saved_plan;
mod sdk_retries;
mod seeing;
mod support;
mod systemd;
mod tcp;
mod unclear;
mod upkeep;
mod webhook;
