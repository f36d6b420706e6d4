//! Uses every public item of hookwire's released crates, as an outside program could. This crate
//! compiles only while each item keeps its path, signature, fields, variants and traits.
//!
//! The compiler does the check, and not cargo-semver-checks, for two reasons. That tool reports an
//! item as removed when the item moves to another crate and is re-exported, and it builds the
//! documentation of both versions, which takes minutes.
//!
//! Start with README.md. `record/rust_api.py` generated the module of each release from rustdoc's
//! JSON, and `by_hand` adds what that JSON does not say. `buf breaking` checks the messages that
//! are generated from the protos.

// A renamed item keeps a deprecated alias, and nothing here is ever called.
#![allow(dead_code, deprecated)]

mod by_hand;
#[allow(unused, clippy::all, clippy::use_self)]
#[path = "../fa422c1/rust/mod.rs"]
mod fa422c1;
#[cfg(test)]
mod saved_plan;
