//! The frames that a plugin gets. A delivery's event is checked here, and stays encoded.

use bytes::Bytes;
use hookwire_home::framing;
use hookwire_proto::{
    canonical::{EncodedEvent, Reader},
    v1::{self, BrokerFrame, broker_frame::Frame},
};
use prost::Message;
use tonic::Status;

/// The number of the field `delivery` in a `BrokerFrame`.
const DELIVERY_FIELD: u32 = 2;

/// A [`v1::Delivery`] whose event is encoded.
pub(super) struct Delivery {
    pub(super) id: u64,
    pub(super) event: EncodedEvent,
    pub(super) call: Option<v1::Call>,
    pub(super) resumes: bool,
}

impl Delivery {
    /// Returns `None` unless `frame` is a delivery, in the form in which our brokers write one.
    pub(super) fn read(frame: &Bytes) -> Option<Self> {
        let mut outer = Reader(frame);
        let mut fields = Reader(outer.message(DELIVERY_FIELD)?);
        let id = fields.number(1);
        // The first release has the event in its place, and later ones have it last.
        let early_event = fields.message(2);
        let call = fields.message(3).map(v1::Call::decode).transpose().ok()?;
        let resumes = fields.flag(4);
        let event = early_event.or_else(|| fields.message(2))?;
        if !outer.is_done() || !fields.is_done() {
            return None;
        }
        Some(Self {
            id,
            event: EncodedEvent::canonical(frame.slice_ref(event))?,
            call,
            resumes,
        })
    }
}

impl From<v1::Delivery> for Delivery {
    fn from(delivery: v1::Delivery) -> Self {
        Self {
            id: delivery.id,
            event: EncodedEvent::from(&delivery.event.unwrap_or_default()),
            call: delivery.call,
            resumes: delivery.resumes,
        }
    }
}

/// Decodes any frame. Returns `None` for a kind of frame from a newer broker.
pub(super) fn decode(frame: Bytes) -> Result<Option<Frame>, Status> {
    Ok(framing::decode::<BrokerFrame>(frame)?.frame)
}
