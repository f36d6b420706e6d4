//! A batch of a source's entries, whose events stay encoded.

use bytes::Bytes;
use hookwire_proto::{
    canonical::{
        EncodedEvent, Reader,
        number::{self, publish_request},
    },
    v1::{self, Loss, OpenSession, PublishRequest, Source, entry},
};
use prost::Message;

/// No real entry, session or turn is encoded in fewer bytes than this.
pub(crate) const MIN_PART_BYTES: usize = 16;

/// A [`PublishRequest`] that has been checked.
#[derive(Default)]
pub(crate) struct Batch {
    pub(crate) source: Option<Source>,
    pub(crate) first_sequence: u64,
    pub(crate) entries: Vec<Entry>,
    pub(crate) restated: Vec<OpenSession>,
    /// The size of the request.
    pub(crate) bytes: usize,
}

pub(crate) enum Entry {
    Event(EncodedEvent),
    Loss(Loss),
    Goodbye,
    /// The entry was out of its token's scope, or is of a kind that this broker lacks.
    Ignored,
}

impl Batch {
    /// Returns `None` unless the request has only canonical events, as nearly all have. Each of the
    /// events is then a slice of `request`.
    pub(crate) fn of_events(request: &Bytes) -> Option<Self> {
        let mut fields = Reader(request);
        let first_sequence = fields.number(publish_request::FIRST_SEQUENCE);
        let mut entries = Vec::new();
        while let Some(entry) = fields.message(publish_request::ENTRIES) {
            let mut entry = Reader(entry);
            let event = entry.message(number::entry::EVENT)?;
            if !entry.is_done() || event.len() < MIN_PART_BYTES {
                return None;
            }
            entries.push(Entry::Event(EncodedEvent::canonical(
                request.slice_ref(event),
            )?));
        }
        fields.is_done().then(|| Self {
            first_sequence,
            entries,
            bytes: request.len(),
            ..Self::default()
        })
    }
}

impl From<PublishRequest> for Batch {
    fn from(request: PublishRequest) -> Self {
        Self {
            bytes: request.encoded_len(),
            source: request.source,
            first_sequence: request.first_sequence,
            entries: request.entries.into_iter().map(Entry::from).collect(),
            restated: request.restated,
        }
    }
}

impl From<v1::Entry> for Entry {
    fn from(entry: v1::Entry) -> Self {
        match entry.entry {
            Some(entry::Entry::Event(event)) => Self::Event((&event).into()),
            Some(entry::Entry::Loss(loss)) => Self::Loss(loss),
            Some(entry::Entry::Goodbye(_)) => Self::Goodbye,
            None => Self::Ignored,
        }
    }
}
