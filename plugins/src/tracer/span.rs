//! A span as the tracer knows it, before a dialect has named its attributes.
//!
//! Ids are derived from the events, and never random. A span that is made again after a restart has
//! the same id. Langfuse counts such a repeat twice all the same, so a span also has marks, by
//! which the exporter knows it.

use std::sync::Arc;

use hookwire_sdk::Event;
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use super::{
    holds::HeldEvents,
    traceparent::{Traceparent, hex},
};
use crate::{prices::Cost, usage::Usage};

pub(super) type SpanId = [u8; 8];
/// Says that one event has begun, or has ended, a span of one kind. A recording that is replayed
/// has other events, so its spans have the same ids but other marks.
pub(super) type Mark = [u8; 16];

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
    /// The span of another program's trace, which this trace continues.
    pub(super) remote_parent: Option<Traceparent>,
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
    Score(Score),
}

impl Kind {
    /// The name by which marks tell the spans of one event apart. Marks are stored, so no name may
    /// change.
    fn name(&self) -> &'static str {
        match self {
            Self::Turn | Self::Subagent => "turn",
            Self::Generation(_) => "generation",
            Self::Tool { .. } => "tool",
            Self::Approval => "approval",
            Self::Verdict { .. } => "verdict",
            Self::Score(_) => "score",
        }
    }
}

/// A plugin's judgement of a turn.
#[derive(Debug)]
pub(super) struct Score {
    pub(super) name: String,
    /// A number, a boolean or a label. A note has null.
    pub(super) value: Value,
    pub(super) comment: Option<String>,
    /// Whether the turn is only a part of its trace, as a subagent's is.
    pub(super) shares_trace: bool,
}

impl Score {
    /// The value as a number, where a boolean is 1 or 0.
    pub(super) fn number(&self) -> Option<f64> {
        self.value.as_f64().or(self.value.as_bool().map(f64::from))
    }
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
    pub(super) base_url: String,
    pub(super) usage: Option<Usage>,
    /// `None` if the usage is not known, or the model has no price.
    pub(super) cost: Option<Cost>,
}

impl Generation {
    pub(super) fn answering_model(&self) -> &str {
        self.response_model.as_ref().unwrap_or(&self.model)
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
    /// The turn that made the kanban task on which this turn works.
    pub(super) link: Option<Traceparent>,
    /// The kanban tasks that this tool call has made.
    pub(super) made_tasks: Vec<String>,
    pub(super) marks: Vec<Mark>,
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
        let mut span = Self {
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
            link: None,
            made_tasks: Vec::new(),
            marks: Vec::new(),
            events: HeldEvents::default(),
        };
        span.mark("begin", event);
        span
    }

    /// Notes that `event` ends this span and no other of its kind. After a restart, the span may be
    /// made from that event alone.
    pub(super) fn mark_end(&mut self, event: &Event) {
        self.mark("end", event);
    }

    fn mark(&mut self, side: &str, event: &Event) {
        let source = event.source.as_ref().map_or("", |source| &source.id);
        if !event.id.is_empty() {
            let parts = [side, self.kind.name(), source, &event.id];
            self.marks.push(derive_id(&parts.map(str::as_bytes)));
        }
    }

    /// Langfuse does not show links, so the metadata has the other trace's id too.
    pub(super) fn link_to(&mut self, maker: Option<Traceparent>) {
        self.link = maker;
        self.note(
            "kanban_created_by_trace",
            maker.map(|maker| hex(&maker.trace_id)),
        );
    }

    /// Sets an item of metadata. Null and the empty string leave an earlier value in place.
    pub(super) fn note(&mut self, name: &str, value: impl Into<Value>) {
        let value = value.into();
        if !value.is_null() && value != "" {
            self.metadata.insert(name.to_owned(), value);
        }
    }
}
