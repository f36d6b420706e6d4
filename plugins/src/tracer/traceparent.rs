//! W3C's `traceparent`, which names one span of one trace.

use std::collections::HashMap;

use hookwire_sdk::Event;
use opentelemetry::{propagation::TextMapPropagator, trace::TraceContextExt};
use opentelemetry_sdk::propagation::TraceContextPropagator;

use super::fields::label;

const NAME: &str = "traceparent";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Traceparent {
    pub(super) trace_id: [u8; 16],
    pub(super) span_id: [u8; 8],
    pub(super) is_sampled: bool,
}

impl Traceparent {
    /// The parent of the turn that `event` begins: that of the turn's request, or else that of the
    /// host's process. W3C says to ignore one that is not valid.
    pub(super) fn of(event: &Event) -> Option<Self> {
        let of_process = || Self::parse(event.source.as_ref()?.labels.get(NAME)?);
        Self::parse(&label(event, NAME)).or_else(of_process)
    }

    pub(super) fn parse(text: &str) -> Option<Self> {
        let carrier = HashMap::from([(NAME.to_owned(), text.to_owned())]);
        let context = TraceContextPropagator::new().extract(&carrier);
        let span = context.span();
        let parent = span.span_context();
        parent.is_valid().then(|| Self {
            trace_id: parent.trace_id().to_bytes(),
            span_id: parent.span_id().to_bytes(),
            is_sampled: parent.is_sampled(),
        })
    }
}

impl std::fmt::Display for Traceparent {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        let (trace, span) = (hex(&self.trace_id), hex(&self.span_id));
        write!(
            formatter,
            "00-{trace}-{span}-0{}",
            u8::from(self.is_sampled)
        )
    }
}

/// Writes an id as backends show it.
pub(super) fn hex(id: &[u8]) -> String {
    id.iter().map(|byte| format!("{byte:02x}")).collect()
}
