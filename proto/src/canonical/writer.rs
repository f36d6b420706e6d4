//! Encodes an event from its parts, so that a gateway need not copy them into an [`Event`] first.

use bytes::BufMut;
use prost::{
    Message,
    encoding::{self, WireType, encode_key, encode_varint, encoded_len_varint, key_len},
};

use super::number::event;
use crate::{Payload, v1::Event};

/// The parts of an event.
#[derive(Clone, Copy)]
pub struct EventParts<'a> {
    /// Every field but the payload.
    pub envelope: &'a Event,
    /// An encoded `Source`, which takes the place of the envelope's.
    pub source: Option<&'a [u8]>,
    /// The payload, which takes the place of the envelope's.
    pub payload: &'a Payload,
}

impl EventParts<'_> {
    /// The number of bytes that [`Self::encode`] adds.
    pub fn encoded_len(self) -> usize {
        let mut length = Length(0);
        self.write(&mut length);
        length.0
    }

    /// Adds the event's canonical encoding to `buffer`.
    pub fn encode(self, buffer: &mut Vec<u8>) {
        self.write(buffer);
    }

    fn write(self, sink: &mut impl Sink) {
        // Naming every field makes a new one an error here.
        let Event {
            id,
            hook,
            profile,
            session_id,
            turn_id,
            call_id,
            parent_session_id,
            tool,
            time_unix_nano,
            source,
            payload: _,
            omitted_fields,
            synthetic,
            close_reason,
            late,
            decision,
            callback_depth,
        } = self.envelope;

        let ids = [
            id,
            hook,
            profile,
            session_id,
            turn_id,
            call_id,
            parent_session_id,
            tool,
        ];
        for (number, id) in (event::ID..).zip(ids) {
            sink.unless_empty(number, id.as_bytes());
        }
        sink.unless_zero(event::TIME_UNIX_NANO, time_unix_nano.cast_unsigned());
        match (self.source, source) {
            (Some(source), _) => sink.bytes(event::SOURCE, source),
            (None, Some(source)) => sink.message(event::SOURCE, source),
            (None, None) => {}
        }
        for (name, text) in self.payload {
            let mut entry = Length(0);
            entry.unless_empty(1, name.as_bytes());
            entry.unless_empty(2, text);
            sink.start(event::PAYLOAD, entry.0);
            sink.unless_empty(1, name.as_bytes());
            sink.unless_empty(2, text);
        }
        for name in omitted_fields {
            sink.bytes(event::OMITTED_FIELDS, name.as_bytes());
        }
        sink.unless_zero(event::SYNTHETIC, (*synthetic).into());
        sink.unless_empty(event::CLOSE_REASON, close_reason.as_bytes());
        sink.unless_zero(event::LATE, (*late).into());
        if let Some(decision) = decision {
            sink.message(event::DECISION, decision);
        }
        sink.unless_zero(event::CALLBACK_DEPTH, (*callback_depth).into());
    }
}

/// Takes fields, to write them or to measure them.
trait Sink {
    /// Takes the key and the length of a field whose content follows.
    fn start(&mut self, number: u32, length: usize);
    fn bytes(&mut self, number: u32, bytes: &[u8]);
    fn message(&mut self, number: u32, message: &impl Message);
    fn number(&mut self, number: u32, value: u64);

    fn unless_empty(&mut self, number: u32, bytes: &[u8]) {
        if !bytes.is_empty() {
            self.bytes(number, bytes);
        }
    }

    fn unless_zero(&mut self, number: u32, value: u64) {
        if value != 0 {
            self.number(number, value);
        }
    }
}

impl Sink for Vec<u8> {
    fn start(&mut self, number: u32, length: usize) {
        // Nearly every field has a key and a length of one byte each.
        match (
            u8::try_from(number << 3 | WireType::LengthDelimited as u32),
            u8::try_from(length),
        ) {
            (Ok(key @ ..0x80), Ok(length @ ..0x80)) => self.extend_from_slice(&[key, length]),
            _ => start_field(number, length, self),
        }
    }

    fn bytes(&mut self, number: u32, bytes: &[u8]) {
        self.start(number, bytes.len());
        self.extend_from_slice(bytes);
    }

    fn message(&mut self, number: u32, message: &impl Message) {
        encoding::message::encode(number, message, self);
    }

    fn number(&mut self, number: u32, value: u64) {
        encoding::uint64::encode(number, &value, self);
    }
}

struct Length(usize);

impl Sink for Length {
    fn start(&mut self, number: u32, length: usize) {
        self.0 += field_len(number, length) - length;
    }

    fn bytes(&mut self, number: u32, bytes: &[u8]) {
        self.0 += field_len(number, bytes.len());
    }

    fn message(&mut self, number: u32, message: &impl Message) {
        self.0 += encoding::message::encoded_len(number, message);
    }

    fn number(&mut self, number: u32, value: u64) {
        self.0 += encoding::uint64::encoded_len(number, &value);
    }
}

/// The size of a field that has `length` bytes of content.
#[inline]
pub fn field_len(number: u32, length: usize) -> usize {
    key_len(number) + encoded_len_varint(length as u64) + length
}

/// Writes what comes before the `length` bytes of a field's content.
#[inline]
pub fn start_field(number: u32, length: usize, buffer: &mut impl BufMut) {
    encode_key(number, WireType::LengthDelimited, buffer);
    encode_varint(length as u64, buffer);
}
