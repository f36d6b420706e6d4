//! What an exchange gives back to the code that drives it.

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

/// What is to be done with a stream that can be written to.
#[derive(Debug, PartialEq)]
pub enum NextFrame {
    /// Write this frame, and poll again.
    Send(Frame),
    /// Poll again after an [`Output::Wake`] for the stream, or at the exchange's next timeout.
    Wait,
    /// Close the stream.
    End,
}
