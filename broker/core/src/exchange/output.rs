//! What an exchange gives back to the code that drives it.

use bytes::Bytes;
use hookwire_proto::{Failure, encoded::Frame, v1::Reply};

use crate::fair::Position;

/// Identifies one stream of an exchange.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StreamId(pub(super) u64);

/// Identifies one call of an exchange. The position's number is also the id of its delivery.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CallId(pub(super) Position);

/// Something that the driver of an exchange must act on.
#[derive(Debug)]
#[allow(
    clippy::large_enum_variant,
    reason = "a box would cost each call an allocation"
)]
pub enum Output<R> {
    /// A call has ended. Each call gets one answer, unless it is withdrawn first.
    Answer(CallId, Result<Reply, Failure>),
    /// An observed item will not be sent again, so its sender may forget it. An item leaves an
    /// exchange only this way, or through a handover.
    Settled(R, Settlement),
    /// The observer has asked for an item to be sent again later. This is a copy of the receipt.
    Retried(R),
    /// A stream that was told to [wait](NextFrame::Wait) is to be polled again.
    Wake(StreamId),
}

/// How an observed item was settled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Settlement {
    /// The observer has taken the item.
    Acknowledged,
    /// The observer has answered the item with an error.
    Rejected,
    /// A gap has taken the place of an event that no store has. The receipt of a stored event is
    /// settled only when its gap is.
    BecameGap,
}

/// A frame for a plugin, with those fields of a delivery that the published type [`Frame`] lacks.
#[derive(Debug, PartialEq)]
pub struct Sending {
    /// The frame.
    pub frame: Frame,
    /// Whether a delivery is the first of its session after a retry.
    pub resumes: bool,
    /// The further events of a batch. No event of a batch needs trimming.
    pub following: Vec<Bytes>,
}

impl Sending {
    /// The size of all the events in the frame.
    pub fn event_bytes(&self) -> usize {
        let Frame::Delivery(delivery) = &self.frame else {
            return 0;
        };
        delivery.event.len() + self.following.iter().map(Bytes::len).sum::<usize>()
    }
}

impl From<Frame> for Sending {
    fn from(frame: Frame) -> Self {
        Self {
            frame,
            resumes: false,
            following: Vec::new(),
        }
    }
}

/// What is to be done with a stream that can be written to.
#[derive(Debug, PartialEq)]
pub enum NextFrame {
    /// Write this frame, and poll again.
    Send(Sending),
    /// Poll again after an [`Output::Wake`] for the stream, or at the exchange's next timeout.
    Wait,
    /// Close the stream.
    End,
}
