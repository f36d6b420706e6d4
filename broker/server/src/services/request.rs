//! Reads a request for a decision. Its event stays encoded, if it has come in the canonical form.

use bytes::Bytes;
use hookwire_proto::{
    canonical::{
        EncodedEvent, Reader,
        number::{decide_request, decide_stream_request},
    },
    v1::{DecideRequest, DecideStreamRequest},
};
use prost::Message;
use tonic::Status;

use super::outline::{self, Method};
use crate::{clock, framing};

pub(super) struct Request {
    /// A unary call has the id 0.
    pub(super) call_id: u64,
    /// The event, which has an id and a time, and no decision.
    pub(super) event: EncodedEvent,
    /// Whether the event came with two payload fields of one name, of which it has only the last.
    pub(super) has_duplicate_field: bool,
    pub(super) options: Options,
}

/// The same on the wire as the rest of a [`DecideRequest`], which is much the larger type.
#[derive(Message)]
pub(super) struct Options {
    /// A second part of the event, if one stands among these fields.
    #[prost(bytes = "vec", optional, tag = "1")]
    event: Option<Vec<u8>>,
    #[prost(uint32, tag = "2")]
    pub(super) time_left_ms: u32,
    #[prost(string, tag = "3")]
    pub(super) plan_id: String,
    #[prost(uint32, tag = "4")]
    pub(super) max_frame_bytes: u32,
    #[prost(bool, tag = "5")]
    pub(super) standalone: bool,
    #[prost(bool, tag = "6")]
    pub(super) explain: bool,
    #[prost(bool, tag = "7")]
    pub(super) dry_run: bool,
    #[prost(bool, tag = "8")]
    pub(super) probe: bool,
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
        let call_id = call.number(decide_stream_request::CALL_ID);
        let mut request = Reader(call.message(decide_stream_request::REQUEST)?);
        let event =
            EncodedEvent::canonical(message.slice_ref(request.message(decide_request::EVENT)?))?;
        let options = Options::decode(request.0).ok()?;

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
            Method::Unary => (0, framing::decode::<DecideRequest>(message.clone())?),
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
            options: framing::decode(options.encode_to_vec().into())?,
        })
    }
}

#[cfg(test)]
mod tests {
    use hookwire_proto::{
        canonical::start_field,
        v1::{Decision, Event},
    };

    use super::*;

    fn event() -> Event {
        Event {
            id: "1".to_owned(),
            time_unix_nano: 1,
            payload: [("args".to_owned(), "{}".into())].into(),
            ..Event::new("pre_tool_call", "work")
        }
    }

    fn field(number: u32, content: &[u8]) -> Vec<u8> {
        let mut field = Vec::new();
        start_field(number, content.len(), &mut field);
        [&field, content].concat()
    }

    /// Reads a call, and returns whether its event is a slice of the message.
    fn read(call: Vec<u8>) -> (Request, bool) {
        let message = Bytes::from(call);
        let request = Request::read(Method::Stream, &message).unwrap();
        let is_slice = message
            .as_ptr_range()
            .contains(&request.event.bytes().as_ptr());
        (request, is_slice)
    }

    fn call_with(event: &[u8]) -> Vec<u8> {
        field(
            decide_stream_request::REQUEST,
            &field(decide_request::EVENT, event),
        )
    }

    #[test]
    fn a_canonical_event_is_not_copied_unless_the_broker_must_change_it() {
        assert!(read(call_with(&event().encode_to_vec())).1);

        let claiming = Event {
            id: String::new(),
            decision: Some(Box::new(Decision::allow())),
            ..event()
        };
        let (request, is_slice) = read(call_with(&claiming.encode_to_vec()));
        assert!(!is_slice && request.event.decision().is_none() && !request.event.id().is_empty());
    }

    #[test]
    fn a_second_part_of_an_event_counts_wherever_it_stands() {
        let first = event().encode_to_vec();
        let second = Event {
            payload: event().payload,
            ..Event::new("", "home")
        };
        let second = second.encode_to_vec();
        let two_events = [
            field(decide_request::EVENT, &first),
            field(decide_request::EVENT, &second),
        ];
        for call in [
            call_with(&[&first[..], &second].concat()),
            field(decide_stream_request::REQUEST, &two_events.concat()),
            [call_with(&first), call_with(&second)].concat(),
        ] {
            let (request, is_slice) = read(call);
            assert!(!is_slice && request.has_duplicate_field);
            assert_eq!(request.event.profile(), "home");
        }
    }
}
