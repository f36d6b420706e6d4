//! A request for a decision, which is encoded once, straight from the host's own values.

use bytes::{Bytes, BytesMut};
use hookwire_home::framing::{Outgoing, PREFIX_BYTES, put_prefix};
use hookwire_proto::{
    canonical::{
        EventParts, field_len,
        number::{decide_request, decide_stream_request},
        start_field,
    },
    v1::{DecideRequest, Event},
};
use prost::{Message, encoding::uint64};

pub(super) struct Request<'a> {
    event: EventParts<'a>,
    /// The size of the encoded event.
    pub(super) event_bytes: usize,
    /// The rest of the request. Its own `event` is empty.
    options: DecideRequest,
}

/// A `DecideStreamRequest` with its prefix. Having both in one piece keeps a large one in one
/// HTTP/2 frame, out of which the broker need not copy it.
pub(super) struct Framed(Bytes);

impl Outgoing for Framed {
    fn write(self, _: &mut BytesMut) -> Bytes {
        self.0
    }
}

impl<'a> Request<'a> {
    pub(super) fn new(event: EventParts<'a>, options: DecideRequest) -> Self {
        Self {
            event,
            event_bytes: event.encoded_len(),
            options,
        }
    }

    /// Returns the request for an event that has its payload.
    pub(super) fn whole(event: &'a Event, options: DecideRequest) -> Self {
        let parts = EventParts {
            envelope: event,
            source: None,
            payload: &event.payload,
        };
        Self::new(parts, options)
    }

    pub(super) fn encode(&self, call_id: u64) -> Framed {
        let request_bytes =
            field_len(decide_request::EVENT, self.event_bytes) + self.options.encoded_len();
        let length = uint64::encoded_len(decide_stream_request::CALL_ID, &call_id)
            + field_len(decide_stream_request::REQUEST, request_bytes);
        let mut bytes = Vec::with_capacity(PREFIX_BYTES + length);
        put_prefix(length, &mut bytes);
        uint64::encode(decide_stream_request::CALL_ID, &call_id, &mut bytes);
        start_field(decide_stream_request::REQUEST, request_bytes, &mut bytes);
        start_field(decide_request::EVENT, self.event_bytes, &mut bytes);
        self.event.encode(&mut bytes);
        self.options.encode_raw(&mut bytes);
        Framed(bytes.into())
    }

    /// Returns what [`Self::encode`] does, as work that another thread can do.
    pub(super) fn encoding(&self, call_id: u64) -> impl FnOnce() -> Framed + use<> {
        let envelope = self.event.envelope.clone();
        let source = self.event.source.map(<[u8]>::to_vec);
        let payload = self.event.payload.clone();
        let options = self.options.clone();
        move || {
            let event = EventParts {
                envelope: &envelope,
                source: source.as_deref(),
                payload: &payload,
            };
            Request::new(event, options).encode(call_id)
        }
    }
}
