//! The `hookwire.v1` contract, and the few rules that a gateway, the broker and a plugin must all apply alike.

pub mod catalogue;
mod codec;
mod decision;
pub mod encoded;
mod event;
pub mod json;
pub mod names;
mod plan;
mod reply;
pub mod wire;

pub use codec::Codec;
pub use decision::{CAUSE_FAILURE, CAUSE_POLICY, Cause, Failure};
pub use event::{CLOSING_HOOKS, COMMAND_LABEL, Payload, unix_nanos};

/// The generated messages, clients and servers. The `.proto` files are their reference.
#[allow(missing_docs, clippy::large_enum_variant, clippy::use_self)]
pub mod v1 {
    include!(concat!(env!("OUT_DIR"), "/hookwire.v1.rs"));
}

/// The contract as an encoded `FileDescriptorSet`, for gRPC reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// The files that a plugin's stubs are generated from, each with its path.
pub const PLUGIN_CONTRACT: [(&str, &str); 2] = [
    (
        "hookwire/v1/event.proto",
        include_str!("../hookwire/v1/event.proto"),
    ),
    (
        "hookwire/v1/plugin.proto",
        include_str!("../hookwire/v1/plugin.proto"),
    ),
];
