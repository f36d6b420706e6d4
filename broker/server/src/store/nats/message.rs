//! The format of a message on NATS: the frame that a plugin would be sent, with an id.
//!
//! JetStream drops a message whose id it has just seen. An event's message id is derived from the
//! event's own and its source's. A repeat is so dropped even if it comes through another broker,
//! and two sources that use the same ids lose nothing.

use bytes::Bytes;
use hookwire_core::{
    id,
    item::{Gap, GapReason, Item, ObservedEvent},
};
use hookwire_proto::{
    encoded::{self, BrokerFrame, Delivery, Frame, Heading},
    v1,
};
use prost::Message as _;

/// What a message is to carry.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Content {
    Event(Bytes),
    /// A gap. Its id stays the same through retries, and in each partition that it is sent to.
    Gap {
        id: String,
        reason: GapReason,
        count: Option<u64>,
    },
}

impl Content {
    /// Returns the content for `gap`, under a new id.
    pub(super) fn of_gap(gap: &Gap) -> Self {
        Self::Gap {
            id: id::random(),
            reason: gap.reason,
            count: gap.count,
        }
    }

    /// The size of the event, or 0 for a gap.
    pub(super) fn bytes(&self) -> u64 {
        match self {
            Self::Event(encoded) => encoded.len() as u64,
            Self::Gap { .. } => 0,
        }
    }
}

/// The fields of an encoded `Event` that tell it from every other.
#[derive(prost::Message)]
struct Identity {
    #[prost(string, tag = "1")]
    id: String,
    #[prost(message, optional, tag = "10")]
    source: Option<v1::Source>,
}

/// A message that is ready to be published.
pub(super) struct Message {
    pub(super) id: String,
    pub(super) payload: Bytes,
}

/// Encodes a message for one of `profile`'s queues. An event over `max_event_bytes` loses its
/// largest fields, or becomes a gap if that is not enough.
pub(super) fn encode(content: Content, profile: &str, max_event_bytes: usize) -> Message {
    let event = match content {
        Content::Event(event) => event,
        Content::Gap { id, reason, count } => return gap_message(id, profile, reason, count),
    };
    // The event's own id may hold any character, and the message's id goes into a header.
    let identity = Identity::decode(event.clone()).unwrap_or_default();
    let id = id::derived(&[identity.source.unwrap_or_default().id, identity.id]);
    let Some(event) = encoded::fit(&event, max_event_bytes) else {
        return gap_message(id, profile, GapReason::Oversize, Some(1));
    };
    let delivery = Delivery {
        event,
        ..Delivery::default()
    };
    message(id, Frame::Delivery(delivery))
}

/// Decodes a message from one of `profile`'s queues. Anything that is neither an event of that
/// profile nor a gap gives a gap that has no id.
pub(super) fn decode(payload: Bytes, profile: &str) -> Item {
    let frame = BrokerFrame::decode(payload).ok();
    match frame.and_then(|frame| frame.frame) {
        // Permissions on NATS go by subject. So an event counts only for the profile in its
        // subject, or one profile's publisher could speak for another (promise P5).
        Some(Frame::Delivery(delivery)) if Heading::of(&delivery.event).profile == profile => {
            Item::Event(ObservedEvent::new(delivery.event, false))
        }
        Some(Frame::Gap(gap)) => Item::Gap(Gap {
            reason: GapReason::named(&gap.reason),
            count: gap.count,
            id: Some(gap.id),
        }),
        _ => Item::Gap(Gap::new(GapReason::StoreDamaged, Some(1))),
    }
}

fn gap_message(id: String, profile: &str, reason: GapReason, count: Option<u64>) -> Message {
    let gap = v1::Gap {
        id: id.clone(),
        profile: profile.to_owned(),
        reason: reason.name().to_owned(),
        count,
        ..v1::Gap::default()
    };
    message(id, Frame::Gap(gap))
}

fn message(id: String, frame: Frame) -> Message {
    let payload = BrokerFrame { frame: Some(frame) }.encode_to_vec().into();
    Message { id, payload }
}
