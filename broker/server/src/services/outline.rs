//! What can be learnt about an encoded call or batch without decoding it.
//!
//! A large call is decoded in the pool. The thread that decides needs only to know whose call it
//! is, and what to answer if the pool takes too long. The work for that has a fixed bound.

use hookwire_proto::{
    canonical::number::{
        decide_request, decide_stream_request, event, open_session, publish_request,
    },
    v1::{DecideRequest, DecideStreamRequest},
};
use prost::{
    Message,
    encoding::{WireType, decode_key, decode_varint},
};
use tonic::Status;

use crate::{delivery::MIN_PART_BYTES, pool::LARGE_BYTES};

/// An outline has no more than this many fields of each message, and no field above this size.
const MAX_FIELDS: usize = 128;
const MAX_FIELD_BYTES: usize = 1024;
/// Long texts cost little, so a call that has few fields is small up to this size.
const LARGE_BYTES_IN_FEW_FIELDS: usize = 256 << 10;

/// The paths to a `PublishRequest`'s entries, to its restated sessions and to their turns.
const PARTS_OF_BATCH: [&[u32]; 3] = [
    &[publish_request::ENTRIES],
    &[publish_request::RESTATED],
    &[publish_request::RESTATED, open_session::TURNS],
];

/// How a call has come.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Method {
    /// As a `DecideRequest`.
    Unary,
    /// As a `DecideStreamRequest`.
    Stream,
}

impl Method {
    /// Returns the numbers of the fields that lead from the message to its event's payload.
    fn path_to_payload(self) -> &'static [u32] {
        match self {
            Self::Unary => &[decide_request::EVENT, event::PAYLOAD],
            Self::Stream => &[
                decide_stream_request::REQUEST,
                decide_request::EVENT,
                event::PAYLOAD,
            ],
        }
    }
}

/// Whether a call is too much work for the thread that decides.
pub(super) fn is_large(method: Method, message: &[u8]) -> bool {
    if message.len() <= LARGE_BYTES / 4 {
        return false;
    }
    message.len() > LARGE_BYTES_IN_FEW_FIELDS
        || count_payload_fields(method, message, MAX_FIELDS) >= MAX_FIELDS
}

/// Counts the payload's fields as they are on the wire, but stops at about `limit`. Decoding keeps
/// only the last of the fields that have the same name.
pub(super) fn count_payload_fields(method: Method, message: &[u8], limit: usize) -> usize {
    count_in(message, method.path_to_payload(), limit)
}

/// Refuses a large batch of empty parts. Each takes two bytes on the wire and hundreds once it is
/// decoded, so one such batch could use up the broker's memory (promise P8).
pub(super) fn check_batch(message: &[u8]) -> Result<(), Status> {
    let limit = message.len() / MIN_PART_BYTES;
    let counts = PARTS_OF_BATCH.map(|path| count_in(message, path, limit + 1));
    if counts.iter().sum::<usize>() > limit {
        return Err(Status::invalid_argument(format!(
            "the entries of this batch are empty: in a batch of over {LARGE_BYTES} bytes they \
             must have {MIN_PART_BYTES} bytes on average"
        )));
    }
    Ok(())
}

/// Counts the fields that `path` leads to, but stops at about `limit`.
fn count_in(message: &[u8], path: &[u32], limit: usize) -> usize {
    let mut count = 0;
    for field in Fields(message) {
        match path {
            [last] if field.number == *last => count += 1,
            [next, rest @ ..] if field.number == *next => {
                count += count_in(field.content, rest, limit);
            }
            _ => {}
        }
        if count >= limit {
            break;
        }
    }
    count
}

/// Returns the call with only its first few small fields. A unary call has the id 0.
pub(super) fn outline(method: Method, message: &[u8]) -> DecideStreamRequest {
    let mut call = DecideStreamRequest::default();
    let mut request = DecideRequest::default();
    let mut encoded = message;
    if method == Method::Stream {
        encoded = merge_small_fields(&mut call, message, Some(decide_stream_request::REQUEST));
    }
    let encoded = merge_small_fields(&mut request, encoded, Some(decide_request::EVENT));
    merge_small_fields(request.event.get_or_insert_default(), encoded, None);
    call.request = Some(request);
    call
}

/// Merges the first few small fields of `encoded` into `target`. The field `inner` is left out, and
/// its content is returned.
fn merge_small_fields<'a>(
    target: &mut impl Message,
    encoded: &'a [u8],
    inner: Option<u32>,
) -> &'a [u8] {
    let mut inner_content: &[u8] = &[];
    for field in Fields(encoded).take(MAX_FIELDS) {
        if Some(field.number) == inner {
            inner_content = field.content;
        } else if field.whole.len() <= MAX_FIELD_BYTES && target.merge(field.whole).is_err() {
            // The decoding of the whole call will report the error.
            break;
        }
    }
    inner_content
}

/// The fields of an encoded message, up to the first that is malformed.
struct Fields<'a>(&'a [u8]);

struct Field<'a> {
    number: u32,
    /// The field with its key.
    whole: &'a [u8],
    /// The bytes of a string or an embedded message.
    content: &'a [u8],
}

impl<'a> Iterator for Fields<'a> {
    type Item = Field<'a>;

    fn next(&mut self) -> Option<Field<'a>> {
        if self.0.is_empty() {
            return None;
        }
        let mut rest = self.0;
        let (number, wire_type) = decode_key(&mut rest).ok()?;
        let length = match wire_type {
            WireType::LengthDelimited => decode_varint(&mut rest).ok()?.try_into().ok()?,
            WireType::Varint => decode_varint(&mut rest).map(|_| 0).ok()?,
            WireType::SixtyFourBit => 8,
            WireType::ThirtyTwoBit => 4,
            WireType::StartGroup | WireType::EndGroup => 0,
        };
        let (content, rest) = rest.split_at_checked(length)?;
        let whole = &self.0[..self.0.len() - rest.len()];
        self.0 = rest;
        Some(Field {
            number,
            whole,
            content,
        })
    }
}

#[cfg(test)]
mod tests {
    use hookwire_proto::v1::{Entry, Event, OpenSession, OpenTurn, PublishRequest, entry};

    use super::*;

    fn call(fields: usize, bytes: usize) -> DecideStreamRequest {
        let field = |number| (format!("f{number}"), vec![b'1'; bytes].into());
        let event = Event {
            tool: "terminal".into(),
            payload: (0..fields).map(field).collect(),
            ..Event::new("pre_tool_call", "work")
        };
        let request = DecideRequest {
            event: Some(event),
            time_left_ms: 70,
            ..DecideRequest::default()
        };
        DecideStreamRequest {
            call_id: 9,
            request: Some(request),
        }
    }

    #[test]
    fn an_outline_has_all_but_the_large_fields() {
        let large = call(3, 100_000);
        assert_eq!(outline(Method::Stream, &large.encode_to_vec()), call(0, 0));
        let unary = large.request.unwrap().encode_to_vec();
        assert_eq!(outline(Method::Unary, &unary).request, call(0, 0).request);

        let wide = outline(Method::Stream, &call(10_000, 1).encode_to_vec());
        assert!(wide.request.unwrap().event.unwrap().payload.len() < MAX_FIELDS);
    }

    #[test]
    fn a_batch_of_empty_parts_is_refused_and_one_of_the_smallest_events_is_not() {
        let check = |entries, restated| {
            let batch = PublishRequest {
                entries,
                restated,
                ..PublishRequest::default()
            };
            check_batch(&batch.encode_to_vec())
        };
        let smallest = Entry {
            entry: Some(entry::Entry::Event(Event::new("pre_verify", "a"))),
        };
        assert!(check(vec![smallest; 1000], Vec::new()).is_ok());

        let many_turns = OpenSession {
            turns: vec![OpenTurn::default(); 1000],
            ..OpenSession::default()
        };
        assert!(check(vec![Entry::default(); 1000], Vec::new()).is_err());
        assert!(check(Vec::new(), vec![OpenSession::default(); 1000]).is_err());
        assert!(check(Vec::new(), vec![many_turns]).is_err());
    }

    #[test]
    fn a_call_is_large_by_its_bytes_or_by_its_fields() {
        for (fields, bytes, expected) in [
            (500, 1, false),
            (5000, 1, true),
            (2, 100_000, false),
            (3, 100_000, true),
        ] {
            let message = call(fields, bytes).encode_to_vec();
            assert_eq!(is_large(Method::Stream, &message), expected);
            let count = count_payload_fields(Method::Stream, &message, usize::MAX);
            assert_eq!(count, fields);
        }
    }
}
