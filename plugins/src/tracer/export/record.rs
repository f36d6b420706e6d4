//! What is exported of a span, once it is in its backend's dialect.

use hookwire_sdk::{Hold, Result};
use opentelemetry_proto::tonic::trace::v1::Span as OtlpSpan;
use prost::Message;

use crate::tracer::span::Mark;

/// A batch has at most this size before its last span, and so stays under Langfuse's 5 MB.
const BATCH_BYTES: usize = 1 << 20;

/// A span, or a Langfuse score. This is also the stored form.
#[derive(Clone, Message)]
pub(super) struct Record {
    #[prost(message, optional, tag = "1")]
    pub(super) span: Option<OtlpSpan>,
    /// The score, as JSON text.
    #[prost(string, optional, tag = "2")]
    pub(super) score: Option<String>,
}

/// A record, with the events that stay unacknowledged until it is sent or stored.
pub(in crate::tracer) struct Outgoing {
    pub(super) record: Record,
    pub(super) marks: Vec<Mark>,
    pub(super) holds: Vec<Hold>,
}

impl Outgoing {
    pub(super) fn acknowledge(self) {
        self.holds.into_iter().for_each(Hold::acknowledge);
    }

    pub(super) fn fail(&self) {
        for hold in &self.holds {
            hold.fail();
        }
    }
}

/// Takes as many of the first records as go in one request: up to `limit` spans, or one score.
pub(super) fn take_batch(
    records: impl Iterator<Item = Result<Record>>,
    limit: usize,
) -> Result<Vec<Record>> {
    let mut batch = Vec::new();
    let mut bytes = 0;
    for record in records.take(limit) {
        let record = record?;
        let is_score = record.score.is_some();
        if is_score && !batch.is_empty() {
            break;
        }
        bytes += record.encoded_len();
        batch.push(record);
        if is_score || bytes >= BATCH_BYTES {
            break;
        }
    }
    Ok(batch)
}
