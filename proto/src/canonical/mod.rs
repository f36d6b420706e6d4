//! Events that stay encoded on their way from a gateway to a plugin. This module is shared by the
//! broker and the SDKs, and is no part of the public interface.
//!
//! Protobuf can encode one message in many ways: its fields may come in any order, or twice, or be
//! unknown. The *canonical* encoding is the one that prost writes. Every parser reads that alike,
//! so the broker can check such bytes and pass them on, and the plugin sees what the broker has
//! seen (promises P4 and P5). Any other encoding is decoded and encoded again.

mod event;
#[allow(missing_docs)]
pub mod number;
mod reader;
mod writer;

pub use self::{
    event::EncodedEvent,
    reader::Reader,
    writer::{EventParts, field_len, start_field},
};

#[cfg(test)]
mod tests;
