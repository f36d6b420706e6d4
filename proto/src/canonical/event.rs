//! An event in its canonical encoding, with the places of the fields that its route depends on.

use std::iter;

use bytes::Bytes;
use prost::{DecodeError, Message};

use super::{
    Reader,
    number::{event, source},
    reader::text,
    writer::{field_len, start_field},
};
use crate::{
    CLOSING_HOOKS, COMMAND_LABEL,
    v1::{Decision, Event},
};

/// An encoded [`Event`] that has been checked. Its methods read what the fields of the same names
/// hold, and copy nothing.
#[derive(Clone, Debug, Default)]
pub struct EncodedEvent {
    bytes: Bytes,
    /// The fields from `id` to `tool`.
    ids: [Span; 8],
    time_unix_nano: i64,
    /// The source's content, without its key and length.
    source: Option<Span>,
    /// All the payload's entries, with their keys and lengths.
    payload: Span,
    is_synthetic: bool,
    close_reason: Span,
    is_late: bool,
    decision: Option<Box<Decision>>,
}

/// A range of an event's bytes.
#[derive(Clone, Copy, Debug, Default)]
struct Span {
    start: u32,
    end: u32,
}

impl EncodedEvent {
    /// Checks an event in any encoding.
    pub fn new(bytes: Bytes) -> Result<Self, DecodeError> {
        match Self::canonical(bytes.clone()) {
            Some(event) => Ok(event),
            None => Ok(Self::from(&Event::decode(bytes)?)),
        }
    }

    /// Returns `None` unless `bytes` are an event in its canonical encoding.
    pub fn canonical(bytes: Bytes) -> Option<Self> {
        let length = u32::try_from(bytes.len()).ok()?;
        // The span of the last `size` bytes that `reader` has passed.
        let just_read = |reader: Reader, size: usize| {
            let end = length - reader.0.len() as u32;
            Span {
                start: end - size as u32,
                end,
            }
        };
        let mut reader = Reader(&bytes);

        let mut ids = [Span::default(); 8];
        for (number, id) in (event::ID..).zip(&mut ids) {
            let size = reader.text(number).len();
            *id = just_read(reader, size);
        }
        let time_unix_nano = reader.number(event::TIME_UNIX_NANO).cast_signed();
        let source = match reader.message(event::SOURCE) {
            Some(source) if !is_canonical_source(source) => return None,
            source => source.map(|source| just_read(reader, source.len())),
        };

        let before_payload = reader.0.len();
        skip_map(&mut reader, event::PAYLOAD, |_| true)?;
        let payload = just_read(reader, before_payload - reader.0.len());

        while let Some(name) = reader.message(event::OMITTED_FIELDS) {
            text(name)?;
        }
        let is_synthetic = reader.flag(event::SYNTHETIC);
        let size = reader.text(event::CLOSE_REASON).len();
        let close_reason = just_read(reader, size);
        let is_late = reader.flag(event::LATE);
        let decision = match reader.message(event::DECISION) {
            Some(decision) => Some(canonical_decision(decision)?),
            None => None,
        };
        u32::try_from(reader.number(event::CALLBACK_DEPTH)).ok()?;
        reader.is_done().then_some(Self {
            bytes,
            ids,
            time_unix_nano,
            source,
            payload,
            is_synthetic,
            close_reason,
            is_late,
            decision,
        })
    }

    /// The canonical encoding.
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// Decodes the whole event. Its payload shares these bytes.
    pub fn decode(&self) -> Event {
        Event::decode(self.bytes.clone()).expect("a canonical event can be decoded")
    }

    /// Decodes the event, changes it, and encodes it again.
    pub fn edit(&mut self, change: impl FnOnce(&mut Event)) {
        let mut event = self.decode();
        change(&mut event);
        *self = Self::from(&event);
    }

    /// Copies the event out of the batch that it has come in, so that keeping the event does not
    /// keep the batch. If the event has no source, the copy gets `source`, as prost encodes it.
    pub fn copy_with_source(mut self, source: &[u8]) -> Self {
        if self.source.is_some() {
            self.bytes = Bytes::copy_from_slice(&self.bytes);
            return self;
        }
        let added = field_len(event::SOURCE, source.len());
        let (before, after) = self.bytes.split_at(self.payload.start as usize);
        let mut bytes = Vec::with_capacity(self.bytes.len() + added);
        bytes.extend_from_slice(before);
        start_field(event::SOURCE, source.len(), &mut bytes);
        bytes.extend_from_slice(source);
        bytes.extend_from_slice(after);

        self.bytes = bytes.into();
        for moved in [&mut self.payload, &mut self.close_reason] {
            moved.start += added as u32;
            moved.end += added as u32;
        }
        self.source = Some(Span {
            start: self.payload.start - source.len() as u32,
            end: self.payload.start,
        });
        self
    }

    /// The id of the event's source, or the empty string if the event has none.
    pub fn source_id(&self) -> &str {
        self.source_reader().text(source::ID)
    }

    /// The name and the JSON text of each of the payload's fields, in the order of their names.
    pub fn fields(&self) -> impl Iterator<Item = (&str, &[u8])> {
        let mut payload = Reader(self.at(self.payload));
        iter::from_fn(move || payload.entry(event::PAYLOAD))
    }

    /// The JSON text of one of the payload's fields.
    pub fn field(&self, name: &str) -> Option<&[u8]> {
        let (_, text) = self.fields().find(|&(other, _)| other == name)?;
        Some(text)
    }

    /// The same, as a value that shares these bytes.
    pub fn shared_field(&self, name: &str) -> Option<Bytes> {
        Some(self.bytes.slice_ref(self.field(name)?))
    }

    /// See [`Event::is_closing`].
    pub fn is_closing(&self) -> bool {
        CLOSING_HOOKS.contains(&self.hook())
    }

    /// See [`Event::is_trial`].
    pub fn is_trial(&self) -> bool {
        let mut source = self.source_reader();
        source.bytes(source::ID);
        source.bytes(source::CWD);
        iter::from_fn(|| source.entry(source::LABELS)).any(|(name, _)| name == COMMAND_LABEL)
    }

    fn source_reader(&self) -> Reader<'_> {
        Reader(self.at(self.source.unwrap_or_default()))
    }

    #[inline]
    fn at(&self, span: Span) -> &[u8] {
        &self.bytes[span.start as usize..span.end as usize]
    }

    #[inline]
    #[allow(unsafe_code)]
    fn id_field(&self, number: u32) -> &str {
        let id = self.at(self.ids[(number - event::ID) as usize]);
        // SAFETY: `canonical` has found these bytes to be UTF-8. Only `copy_with_source` changes
        // the bytes, and it leaves the ids where they are.
        unsafe { str::from_utf8_unchecked(id) }
    }
}

#[allow(missing_docs)]
impl EncodedEvent {
    pub fn id(&self) -> &str {
        self.id_field(event::ID)
    }

    pub fn hook(&self) -> &str {
        self.id_field(event::HOOK)
    }

    pub fn profile(&self) -> &str {
        self.id_field(event::PROFILE)
    }

    pub fn session_id(&self) -> &str {
        self.id_field(event::SESSION_ID)
    }

    pub fn turn_id(&self) -> &str {
        self.id_field(event::TURN_ID)
    }

    pub fn call_id(&self) -> &str {
        self.id_field(event::CALL_ID)
    }

    pub fn parent_session_id(&self) -> &str {
        self.id_field(event::PARENT_SESSION_ID)
    }

    pub fn tool(&self) -> &str {
        self.id_field(event::TOOL)
    }

    pub fn time_unix_nano(&self) -> i64 {
        self.time_unix_nano
    }

    pub fn is_synthetic(&self) -> bool {
        self.is_synthetic
    }

    pub fn close_reason(&self) -> &str {
        text(self.at(self.close_reason)).unwrap_or_default()
    }

    pub fn is_late(&self) -> bool {
        self.is_late
    }

    pub fn decision(&self) -> Option<&Decision> {
        self.decision.as_deref()
    }
}

impl From<&Event> for EncodedEvent {
    fn from(event: &Event) -> Self {
        Self::canonical(event.encode_to_vec().into())
            .expect("prost's encoding is canonical, and no event has 4 GiB")
    }
}

fn is_canonical_source(source: &[u8]) -> bool {
    let mut source = Reader(source);
    source.text(source::ID);
    source.text(source::CWD);
    skip_map(&mut source, source::LABELS, |label| text(label).is_some()).is_some()
        && source.is_done()
}

/// Moves past a map. Returns `None` unless each value `is_valid` and the keys ascend, which also
/// means that no key is there twice.
#[inline(always)]
fn skip_map(reader: &mut Reader, number: u32, is_valid: impl Fn(&[u8]) -> bool) -> Option<()> {
    let mut previous = None;
    while let Some((key, value)) = reader.entry(number) {
        if previous.replace(key) >= Some(key) || !is_valid(value) {
            return None;
        }
    }
    Some(())
}

/// Few events have a decision, so this takes the plain way.
fn canonical_decision(bytes: &[u8]) -> Option<Box<Decision>> {
    let decision = Decision::decode(bytes).ok()?;
    (decision.encode_to_vec() == bytes).then(|| Box::new(decision))
}
