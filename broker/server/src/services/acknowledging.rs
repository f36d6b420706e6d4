//! When each batch of a `Publish` stream is acknowledged.
//!
//! A source keeps a batch until then, so the acknowledgement waits for the store. But batches are
//! acknowledged in order, and a source's buffer serves all its profiles and observers. So if a
//! queue is stalled, its batches are acknowledged on the strength of the ledger: after a minute, or
//! as soon as the source is holding much (promise P8).

use std::{collections::VecDeque, future::pending, time::Duration};

use futures::{
    FutureExt, Stream, StreamExt,
    future::BoxFuture,
    stream::{self, BoxStream, Fuse},
};
use hookwire_proto::v1::PublishResponse;
use tokio::{
    sync::watch,
    time::{Instant, timeout_at},
};
use tonic::Status;

use crate::delivery::Handled;

/// How long a source keeps its events for a stalled store. Until then, a crash loses none of them.
const PATIENCE: Duration = Duration::from_secs(60);
/// A source that has this many entries or bytes unacknowledged is not kept waiting for a stalled
/// store.
const MANY_ENTRIES: u64 = 1024;
const MANY_BYTES: usize = 4 << 20;
/// How many batches may wait for their acknowledgement. This is more than a source's buffer and
/// hours of its heartbeats, so a source is still heard to be alive while it waits.
const MAX_UNACKNOWLEDGED_BATCHES: usize = 32_768;

/// Whether the source has asked to hear of each batch that was received, but must wait.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Receipts {
    Wanted,
    Unwanted,
}

/// A batch that the delivery thread has handled.
pub(super) struct HandledBatch {
    pub(super) handled: Handled,
    pub(super) size: Size,
    /// How many entries were taken out, because they were of other profiles.
    pub(super) refused: u32,
}

#[derive(Clone, Copy)]
pub(super) struct Size {
    pub(super) last_sequence: u64,
    pub(super) entries: u64,
    pub(super) bytes: usize,
}

pub(super) fn responses(
    batches: BoxStream<'static, Result<HandledBatch, Status>>,
    receipts: Receipts,
) -> impl Stream<Item = Result<PublishResponse, Status>> {
    let acknowledger = Acknowledger {
        batches: batches.fuse(),
        receipts,
        waiting: VecDeque::new(),
        entries: 0,
        bytes: 0,
        received: 0,
        holds_much: watch::Sender::new(false),
    };
    stream::try_unfold(acknowledger, async |mut acknowledger| {
        let response = acknowledger.next_response().await?;
        Ok(response.map(|response| (response, acknowledger)))
    })
}

struct Acknowledger {
    batches: Fuse<BoxStream<'static, Result<HandledBatch, Status>>>,
    receipts: Receipts,
    waiting: VecDeque<Waiting>,
    /// The entries and the bytes of the waiting batches, added up.
    entries: u64,
    bytes: usize,
    /// The number of the last entry that has been handled.
    received: u64,
    holds_much: watch::Sender<bool>,
}

struct Waiting {
    size: Size,
    /// Only the oldest batch's future is polled.
    acknowledgement: BoxFuture<'static, PublishResponse>,
}

impl Acknowledger {
    /// Returns `None` once the source's stream has ended, and every batch is acknowledged.
    async fn next_response(&mut self) -> Result<Option<PublishResponse>, Status> {
        let mut owes_receipt = false;
        while !self.batches.is_done() || !self.waiting.is_empty() {
            let can_read =
                !self.batches.is_done() && self.waiting.len() < MAX_UNACKNOWLEDGED_BATCHES;
            // Each acknowledgement is a receipt too, so a batch that need not wait gets no other.
            tokio::select! {
                biased;
                response = oldest(&mut self.waiting) => return Ok(Some(self.acknowledge(response))),
                () = async {}, if owes_receipt => return Ok(Some(self.receipt())),
                batch = self.batches.next(), if can_read => {
                    if let Some(batch) = batch.transpose()? {
                        owes_receipt = self.receipts == Receipts::Wanted && batch.size.entries > 0;
                        self.push(batch);
                    }
                }
            }
        }
        Ok(None)
    }

    fn push(&mut self, batch: HandledBatch) {
        let size = batch.size;
        let mut holds_much = self.holds_much.subscribe();
        let patient_until = Instant::now() + PATIENCE;
        let acknowledgement = async move {
            let patience = timeout_at(patient_until, holds_much.wait_for(|&is_so| is_so));
            batch.handled.until_safe(patience.map(drop)).await;
            PublishResponse {
                sequence: size.last_sequence,
                news: batch.handled.news,
                refused: batch.refused,
                received: 0,
            }
        };
        self.waiting.push_back(Waiting {
            size,
            acknowledgement: acknowledgement.boxed(),
        });
        self.received = size.last_sequence;
        self.set_totals(self.entries + size.entries, self.bytes + size.bytes);
    }

    fn acknowledge(&mut self, mut response: PublishResponse) -> PublishResponse {
        if let Some(Waiting { size, .. }) = self.waiting.pop_front() {
            self.set_totals(self.entries - size.entries, self.bytes - size.bytes);
        }
        response.received = self.received;
        response
    }

    fn receipt(&self) -> PublishResponse {
        let oldest = self.waiting.front().map(|waiting| waiting.size);
        let acknowledged = oldest.map_or(0, |size| size.last_sequence.saturating_sub(size.entries));
        PublishResponse {
            sequence: acknowledged,
            received: self.received,
            ..PublishResponse::default()
        }
    }

    fn set_totals(&mut self, entries: u64, bytes: usize) {
        self.entries = entries;
        self.bytes = bytes;
        let holds_much = entries >= MANY_ENTRIES || bytes >= MANY_BYTES;
        if holds_much != *self.holds_much.borrow() {
            self.holds_much.send_replace(holds_much);
        }
    }
}

/// Waits until the oldest batch may be acknowledged.
async fn oldest(waiting: &mut VecDeque<Waiting>) -> PublishResponse {
    match waiting.front_mut() {
        Some(oldest) => oldest.acknowledgement.as_mut().await,
        None => pending().await,
    }
}
