//! The frames that a plugin gets. A delivery's events are checked here, and stay encoded.

use bytes::Bytes;
use hookwire_home::framing;
use hookwire_proto::{
    canonical::{
        EncodedEvent, Reader,
        number::{broker_frame, delivery},
    },
    v1::{self, BrokerFrame, broker_frame::Frame},
};
use prost::Message;
use tonic::Status;

#[allow(
    clippy::large_enum_variant,
    reason = "nearly every frame is a delivery"
)]
pub(super) enum Inbound {
    Delivery(Delivery),
    /// Any other kind of frame, or `None` for a kind from a newer broker.
    Other(Option<Box<Frame>>),
}

/// A [`v1::Delivery`] whose events are encoded.
pub(super) struct Delivery {
    pub(super) id: u64,
    pub(super) event: EncodedEvent,
    pub(super) call: Option<v1::Call>,
    pub(super) resumes: bool,
    pub(super) following: Vec<EncodedEvent>,
}

impl Inbound {
    pub(super) fn read(frame: Bytes) -> Result<Self, Status> {
        if let Some(delivery) = Delivery::read(&frame) {
            return Ok(Self::Delivery(delivery));
        }
        Ok(match framing::decode::<BrokerFrame>(frame)?.frame {
            Some(Frame::Delivery(delivery)) => Self::Delivery(delivery.into()),
            other => Self::Other(other.map(Box::new)),
        })
    }
}

impl Delivery {
    /// Returns `None` unless `frame` is a delivery, in the form in which our brokers write one.
    fn read(frame: &Bytes) -> Option<Self> {
        let checked = |event| EncodedEvent::canonical(frame.slice_ref(event));
        let mut outer = Reader(frame);
        let mut fields = Reader(outer.message(broker_frame::DELIVERY)?);
        let id = fields.number(delivery::ID);
        // The first release has the event in its place, and later ones have the events last.
        let early_event = fields.message(delivery::EVENT);
        let call = fields.message(delivery::CALL).map(v1::Call::decode);
        let resumes = fields.flag(delivery::RESUMES);
        let event = checked(early_event.or_else(|| fields.message(delivery::EVENT))?)?;
        let mut following = Vec::new();
        while let Some(event) = fields.message(delivery::FOLLOWING) {
            following.push(checked(event)?);
        }
        (outer.is_done() && fields.is_done()).then_some(Self {
            id,
            event,
            call: call.transpose().ok()?,
            resumes,
            following,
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
            following: delivery.following.iter().map(EncodedEvent::from).collect(),
        }
    }
}
