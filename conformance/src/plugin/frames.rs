//! The frames that the kit sends to a plugin.
//!
//! These frames can hold kinds and fields that the protocol does not have yet, so that a case can
//! show that a plugin will work with a later broker.

use hookwire_proto::v1::{self, Call, Cancel, Drain, Gap, Welcome};
use prost::{Message, bytes::Bytes};

/// How much of each payload field the trace shows.
const SHOWN_FIELD_BYTES: usize = 120;

/// A frame that is encoded like a `BrokerFrame`, but has one more kind.
#[derive(Clone, PartialEq, Message)]
#[allow(unreachable_pub, reason = "the generated services name it")]
pub struct Frame {
    #[prost(oneof = "Kind", tags = "1, 2, 3, 4, 5, 1000")]
    pub(super) kind: Option<Kind>,
}

#[derive(Clone, PartialEq, prost::Oneof)]
pub(super) enum Kind {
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
    #[prost(message, tag = "1000")]
    Unknown(Unknown),
}

/// A delivery whose event is encoded already, and so may have unknown fields too.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Delivery {
    #[prost(uint64, tag = "1")]
    pub(super) id: u64,
    #[prost(bytes = "bytes", tag = "2")]
    pub(super) event: Bytes,
    #[prost(message, optional, tag = "3")]
    pub(super) call: Option<Call>,
    #[prost(bool, tag = "4")]
    pub(super) resumes: bool,
    #[prost(bytes = "bytes", repeated, tag = "5")]
    pub(super) following: Vec<Bytes>,
}

/// Fields that no message of the protocol has. When they are appended to an encoded message, a
/// decoder takes them for unknown fields of that message.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Unknown {
    #[prost(string, tag = "1000")]
    text: String,
    #[prost(fixed64, tag = "1001")]
    number: u64,
}

impl Unknown {
    pub(super) fn new() -> Self {
        Self {
            text: "from a later version".to_owned(),
            number: 7,
        }
    }
}

impl Kind {
    /// Describes the frame for the trace.
    pub(super) fn describe(&self) -> String {
        let Self::Delivery(Delivery {
            id,
            event,
            call,
            resumes,
            following,
        }) = self
        else {
            return format!("{self:?}");
        };
        let v1::Event { hook, payload, .. } = v1::Event::decode(event.clone()).unwrap_or_default();

        let mut description = format!("Delivery {id} {hook}");
        for (name, text) in &payload {
            let start = &text[..text.len().min(SHOWN_FIELD_BYTES)];
            description += &format!(" {name}={}", String::from_utf8_lossy(start));
        }
        if *resumes {
            description += " resumes";
        }
        if !following.is_empty() {
            description += &format!(" and {} following", following.len());
        }
        format!("{description} {call:?}")
    }
}
