//! A span as the tracer knows it, before a dialect has named its attributes.
//!
//! Ids are derived from the events, and never random. A span that is made again after a restart has
//! the same id, so a backend can recognise the repeat.

use std::sync::Arc;

use hookwire_sdk::Event;
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use super::{holds::HeldEvents, settings::Settings};
use crate::usage::{Cost, Prices, Usage};

pub(super) type SpanId = [u8; 8];

/// Makes an id that depends only on `parts`.
pub(super) fn derive_id<const N: usize>(parts: &[&[u8]]) -> [u8; N] {
    let mut hash = Sha256::new();
    for part in parts {
        // The length keeps ("ab", "c") apart from ("a", "bc").
        hash.update((part.len() as u64).to_le_bytes());
        hash.update(part);
    }
    let mut id = [0; N];
    id.copy_from_slice(&hash.finalize()[..N]);
    id
}

/// What all spans of a trace have in common, including those of its subagents.
#[derive(Debug)]
pub(super) struct Trace {
    pub(super) id: [u8; 16],
    pub(super) session: String,
    pub(super) user: String,
    pub(super) platform: String,
}

/// What a span stands for.
#[derive(Debug)]
pub(super) enum Kind {
    Turn,
    /// A subagent's turn, within its parent's trace.
    Subagent,
    Generation(Box<Generation>),
    Tool {
        name: String,
        call_id: String,
    },
    /// The wait for an approval.
    Approval,
    /// A decision in which a plugin did more than allow.
    Verdict {
        hook: String,
    },
}

/// One attempt at a request to a model.
#[derive(Debug, Default)]
pub(super) struct Generation {
    pub(super) request_id: String,
    /// The request's place among those of its turn.
    pub(super) number: u64,
    pub(super) provider: String,
    pub(super) model: String,
    pub(super) response_model: Option<String>,
    pub(super) max_tokens: Option<u64>,
    pub(super) finish_reason: Option<String>,
    pub(super) usage: Option<Usage>,
}

impl Generation {
    /// Returns `None` unless the usage is known and the operator has priced the model.
    pub(super) fn cost(&self, settings: &Settings) -> Option<Cost> {
        let answered = self.response_model.as_deref();
        let prices = Prices::find(&settings.prices, &self.model, answered)?;
        Some(prices.cost(self.usage?))
    }
}

/// Why the work of a span failed.
#[derive(Debug)]
pub(super) struct SpanError {
    pub(super) kind: String,
    pub(super) message: String,
}

impl SpanError {
    pub(super) fn new(kind: &str, message: &str) -> Self {
        Self {
            kind: kind.to_owned(),
            message: message.to_owned(),
        }
    }
}

#[derive(Debug)]
pub(super) struct Span {
    pub(super) trace: Arc<Trace>,
    pub(super) id: SpanId,
    pub(super) parent: Option<SpanId>,
    pub(super) kind: Kind,
    /// The start, in Unix nanoseconds.
    pub(super) start: i64,
    /// The end, in Unix nanoseconds.
    pub(super) end: i64,
    /// The content that went in, or null.
    pub(super) input: Value,
    /// The content that came out, or null.
    pub(super) output: Value,
    /// Facts that are not content, and are sent even if the profile sends no content.
    pub(super) metadata: Map<String, Value>,
    pub(super) error: Option<SpanError>,
    pub(super) events: HeldEvents,
}

impl Span {
    /// Makes a span that begins with `event`.
    pub(super) fn new(
        trace: Arc<Trace>,
        id: SpanId,
        parent: Option<SpanId>,
        kind: Kind,
        event: &Event,
    ) -> Self {
        Self {
            trace,
            id,
            parent,
            kind,
            start: event.time_unix_nano,
            end: event.time_unix_nano,
            input: Value::Null,
            output: Value::Null,
            metadata: Map::new(),
            error: None,
            events: HeldEvents::default(),
        }
    }

    /// Sets an item of metadata. Null and the empty string leave an earlier value in place.
    pub(super) fn note(&mut self, name: &str, value: impl Into<Value>) {
        let value = value.into();
        if !value.is_null() && value != "" {
            self.metadata.insert(name.to_owned(), value);
        }
    }
}
