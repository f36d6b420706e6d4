//! The frames that carry queued events, with each event already encoded.
//!
//! On the wire an embedded message and `bytes` are the same. So an event is encoded once, however
//! often it is sent, and a queue knows exactly how much it holds.

use bytes::Bytes;
use prost::Message;

use crate::v1::{Call, Cancel, Drain, Event, Gap, OpenSession, Source, Welcome};

pub use generated::plugin_service_server::{PluginService, PluginServiceServer};

#[allow(missing_docs, unreachable_pub)]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/hookwire.v1.PluginService.rs"));
}

/// The same on the wire as [`crate::v1::BrokerFrame`].
#[derive(Clone, PartialEq, Message)]
pub struct BrokerFrame {
    /// The frame's content.
    #[prost(oneof = "Frame", tags = "1, 2, 3, 4, 5")]
    pub frame: Option<Frame>,
}

/// The same on the wire as [`crate::v1::broker_frame::Frame`].
#[derive(Clone, PartialEq, prost::Oneof)]
#[allow(missing_docs)]
pub enum Frame {
    #[prost(message, tag = "1")]
    Welcome(Welcome),
    #[prost(message, tag = "2")]
    Delivery(Delivery),
    #[prost(message, tag = "3")]
    Gap(Gap),
    #[prost(message, tag = "4")]
    Cancel(Cancel),
    #[prost(message, tag = "5")]
    Drain(Drain),
}

/// The same on the wire as a [`crate::v1::Delivery`] without `resumes` and `following`.
#[derive(Clone, PartialEq, Message)]
pub struct Delivery {
    /// The id that the reply quotes.
    #[prost(uint64, tag = "1")]
    pub id: u64,
    /// An encoded [`crate::v1::Event`].
    #[prost(bytes = "bytes", tag = "2")]
    pub event: Bytes,
    /// The plugin's powers and time, if the host waits for an answer.
    #[prost(message, optional, tag = "3")]
    pub call: Option<Call>,
}

/// The few fields of a [`crate::v1::Event`] that a queue needs. Decoding a heading skips the
/// payload.
#[derive(Clone, PartialEq, Message)]
#[allow(missing_docs)]
pub struct Heading {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(string, tag = "2")]
    pub hook: String,
    #[prost(string, tag = "3")]
    pub profile: String,
    #[prost(string, tag = "4")]
    pub session_id: String,
    #[prost(string, tag = "7")]
    pub parent_session_id: String,
}

impl Heading {
    /// Reads the heading of an encoded event. Bytes that are not an event give an empty heading.
    pub fn of(event: &[u8]) -> Self {
        Self::decode(event).unwrap_or_default()
    }
}

/// Fits an encoded event into `max_bytes`, omitting its largest fields if necessary. Returns `None`
/// if the event is still too large, or cannot be decoded.
pub fn fit(event: &Bytes, max_bytes: usize) -> Option<Bytes> {
    if event.len() <= max_bytes {
        return Some(event.clone());
    }
    let mut event = Event::decode(event.clone()).ok()?;
    if !event.trim_to(max_bytes) {
        return None;
    }
    Some(event.encode_to_vec().into())
}

/// The same on the wire as [`crate::v1::PublishRequest`].
#[derive(Clone, PartialEq, Message)]
pub struct PublishRequest {
    /// The sender. Only a stream's first batch names it.
    #[prost(message, optional, tag = "1")]
    pub source: Option<Source>,
    /// The number of the first entry.
    #[prost(uint64, tag = "2")]
    pub first_sequence: u64,
    /// The entries, each an encoded [`crate::v1::Entry`].
    #[prost(bytes = "bytes", repeated, tag = "3")]
    pub entries: Vec<Bytes>,
    /// The source's open sessions. Only a stream's first batch lists them.
    #[prost(message, repeated, tag = "4")]
    pub restated: Vec<OpenSession>,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::v1::{self, broker_frame};

    #[test]
    fn every_frame_is_the_contracts_on_the_wire() {
        let event = v1::Event::new("pre_tool_call", "work");
        let call = Some(Call {
            may_block: true,
            ..Call::default()
        });
        let encoded = Delivery {
            id: 7,
            event: event.encode_to_vec().into(),
            call: call.clone(),
        };
        for (ours, contract) in [
            (
                Frame::Delivery(encoded),
                broker_frame::Frame::Delivery(v1::Delivery {
                    id: 7,
                    event: Some(event),
                    call,
                    ..Default::default()
                }),
            ),
            (
                Frame::Welcome(Welcome::default()),
                broker_frame::Frame::Welcome(Welcome::default()),
            ),
            (
                Frame::Gap(Gap::default()),
                broker_frame::Frame::Gap(Gap::default()),
            ),
            (
                Frame::Cancel(Cancel::default()),
                broker_frame::Frame::Cancel(Cancel::default()),
            ),
            (Frame::Drain(Drain {}), broker_frame::Frame::Drain(Drain {})),
        ] {
            let contract = v1::BrokerFrame {
                frame: Some(contract),
            };
            assert_eq!(
                BrokerFrame { frame: Some(ours) }.encode_to_vec(),
                contract.encode_to_vec()
            );
        }
    }
}
