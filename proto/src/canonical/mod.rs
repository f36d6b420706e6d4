//! Events that stay encoded on their way from a gateway to a plugin. This module is shared by the
//! broker and the SDKs, and is no part of the public interface.
//!
//! Protobuf can encode one message in many ways: its fields may come in any order, or twice, or be
//! unknown. The *canonical* encoding is the one that prost writes. Every parser reads that alike,
//! so the broker can check such bytes and pass them on, and the plugin sees what the broker has
//! seen (promises P4 and P5). Any other encoding is decoded and encoded again.

mod event;
mod reader;
mod writer;

pub use self::{
    event::EncodedEvent,
    reader::Reader,
    writer::{EventParts, field_len, start_field},
};

/// The numbers of the fields of an `Event` that come after the ids, which are 1 to 8.
mod number {
    pub(super) const TIME: u32 = 9;
    pub(super) const SOURCE: u32 = 10;
    pub(super) const PAYLOAD: u32 = 11;
    pub(super) const OMITTED_FIELDS: u32 = 12;
    pub(super) const SYNTHETIC: u32 = 13;
    pub(super) const CLOSE_REASON: u32 = 14;
    pub(super) const LATE: u32 = 15;
    pub(super) const DECISION: u32 = 16;
}

#[cfg(test)]
mod tests;
