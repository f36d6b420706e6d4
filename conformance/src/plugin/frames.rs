//! The frames that the kit sends, which may hold what a later version of the contract would.

use hookwire_proto::{
    encoded::Delivery,
    v1::{self, Cancel, Drain, Gap, Welcome},
};
use prost::Message;

/// The same on the wire as a `BrokerFrame`, with one more kind.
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

/// Fields that no message has. Appended to an encoded one, they become its own.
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
    /// For the trace.
    pub(super) fn describe(&self) -> String {
        let Self::Delivery(Delivery { id, event, call }) = self else {
            return format!("{self:?}");
        };
        let v1::Event { hook, payload, .. } = v1::Event::decode(event.clone()).unwrap_or_default();
        let field = |(name, text): (&String, &bytes::Bytes)| {
            format!(
                " {name}={}",
                String::from_utf8_lossy(&text[..text.len().min(120)])
            )
        };
        format!(
            "Delivery {id} {hook}{} {call:?}",
            payload.iter().map(field).collect::<String>()
        )
    }
}
