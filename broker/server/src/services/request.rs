//! Reads a request for a decision. Its event stays encoded, if it has come in the canonical form.

use bytes::Bytes;
use hookwire_proto::{
    canonical::{EncodedEvent, Reader},
    v1::{DecideRequest, DecideStreamRequest},
};
use prost::Message;
use tonic::Status;

use super::outline::{self, CALL_ID_FIELD, EVENT_FIELD, Method, REQUEST_FIELD};
use crate::{clock, framing};

pub(super) struct Request {
    /// A unary call has the id 0.
    pub(super) call_id: u64,
    /// The event, which has an id and a time, and no decision.
    pub(super) event: EncodedEvent,
    /// Whether the event came with two payload fields of one name, of which it has only the last.
    pub(super) has_duplicate_field: bool,
    /// The rest of the request. Its own `event` is empty.
    pub(super) options: DecideRequest,
}

impl Request {
    pub(super) fn read(method: Method, message: &Bytes) -> Result<Self, Status> {
        if method == Method::Stream
            && let Some(request) = Self::as_it_is(message)
        {
            return Ok(request);
        }
        Self::decode(method, message)
    }

    /// Returns `None` unless the event can go on to the plugins byte for byte.
    fn as_it_is(message: &Bytes) -> Option<Self> {
        let mut call = Reader(message);
        let call_id = call.number(CALL_ID_FIELD);
        let mut request = Reader(call.message(REQUEST_FIELD)?);
        let event = EncodedEvent::canonical(message.slice_ref(request.message(EVENT_FIELD)?))?;
        let options = DecideRequest::decode(request.0).ok()?;

        let is_whole = call.is_done() && options.event.is_none();
        let is_stamped = !event.id().is_empty() && event.time_unix_nano() != 0;
        (is_whole && is_stamped && event.decision().is_none()).then_some(Self {
            call_id,
            event,
            has_duplicate_field: false,
            options,
        })
    }

    fn decode(method: Method, message: &Bytes) -> Result<Self, Status> {
        let (call_id, mut options) = match method {
            Method::Unary => (0, framing::decode(message.clone())?),
            Method::Stream => {
                let DecideStreamRequest { call_id, request } = framing::decode(message.clone())?;
                (call_id, request.unwrap_or_default())
            }
        };
        let mut event = options.event.take().unwrap_or_default();
        if method == Method::Unary {
            event.take_own_ids();
        }
        // Only the broker says what was decided.
        event.decision = None;
        clock::stamp(&mut event);

        let fields_sent = outline::count_payload_fields(method, message, usize::MAX);
        Ok(Self {
            call_id,
            event: EncodedEvent::from(&event),
            has_duplicate_field: fields_sent > event.payload.len(),
            options,
        })
    }
}
