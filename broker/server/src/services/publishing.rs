//! One source's `Publish` stream: batches of observed events in, acknowledgements out.
//!
//! Batches are handed to the delivery thread in order, and `acknowledging.rs` answers them in
//! order. When that thread has no room the stream is not read, and the events wait in the source's
//! own buffer.

use std::sync::Arc;

use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt};
use hookwire_core::{access::Scope, id, sources::HangUp};
use hookwire_proto::v1::{PublishRequest, PublishResponse, Source};
use tonic::Status;

use super::{
    acknowledging::{self, HandledBatch, Receipts, Size},
    caller::Caller,
    outline,
};
use crate::{
    control::Control,
    delivery::{Batch, Entry, SourceBatch},
    framing,
    pool::LARGE_BYTES,
};

/// How many of one stream's batches may wait for the delivery thread. The sources so take turns
/// there, however much one of them has to send (promise P8).
const MAX_WAITING_BATCHES: usize = 16;

/// Checks one message of the stream.
pub(super) fn read_batch(message: Bytes) -> Result<Batch, Status> {
    if let Some(batch) = Batch::of_events(&message) {
        return Ok(batch);
    }
    if message.len() > LARGE_BYTES {
        outline::check_batch(&message)?;
    }
    framing::decode::<PublishRequest>(message).map(Batch::from)
}

/// Publishes each request, and returns the stream of their acknowledgements.
pub(super) fn acknowledgements(
    control: Arc<Control>,
    caller: Caller,
    receipts: Receipts,
    requests: impl Stream<Item = Result<Batch, Status>> + Send + 'static,
) -> impl Stream<Item = Result<PublishResponse, Status>> {
    let mut stream = PublishStream {
        control: Arc::clone(&control),
        caller,
        source: None,
        hang_up: match caller {
            Caller::Local => HangUp::default(),
            Caller::Bearer(..) => HangUp::remote(),
        },
    };
    let handled = requests
        .map(move |request| stream.check(request?))
        .and_then(move |checked| hand_over(Arc::clone(&control), checked))
        .try_buffered(MAX_WAITING_BATCHES);
    acknowledging::responses(handled.boxed(), receipts)
}

struct PublishStream {
    control: Arc<Control>,
    caller: Caller,
    /// The source that the first batch has named.
    source: Option<Arc<Source>>,
    hang_up: HangUp,
}

/// A batch that holds only entries of the caller's own profiles.
struct CheckedBatch {
    batch: SourceBatch,
    /// How many entries were taken out.
    refused: u32,
}

impl PublishStream {
    fn check(&mut self, mut request: Batch) -> Result<CheckedBatch, Status> {
        let deployment = self.control.deployment();
        let scope = self.caller.scope(&deployment.config)?;
        let is_first = self.source.is_none();
        let source = match &self.source {
            Some(source) => Arc::clone(source),
            None => {
                let source = scoped_source(request.source.take(), scope)?;
                Arc::clone(self.source.insert(Arc::new(source)))
            }
        };
        let refused = remove_out_of_scope(&mut request, scope);
        let batch = SourceBatch {
            source,
            is_first,
            hang_up: self.hang_up.clone(),
            request,
        };
        Ok(CheckedBatch { batch, refused })
    }
}

impl Drop for PublishStream {
    fn drop(&mut self) {
        // A stopping broker ends the stream itself, which says nothing about the source.
        if !self.control.stopping.is_cancelled() {
            self.hang_up.set();
            tracing::debug!("a source has hung up");
        }
    }
}

/// Waits for room, and hands a batch over. The result is a future of the batch's handling.
async fn hand_over(
    control: Arc<Control>,
    CheckedBatch { batch, refused }: CheckedBatch,
) -> Result<impl Future<Output = Result<HandledBatch, Status>>, Status> {
    let stopping = || Status::unavailable("the broker is stopping");
    let entries = batch.request.entries.len() as u64;
    let after_last = batch.request.first_sequence.saturating_add(entries);
    let size = Size {
        last_sequence: after_last.saturating_sub(1),
        entries,
        bytes: batch.request.bytes,
    };
    let accepted = control.dispatcher.publish(batch, size.bytes).await;
    let accepted = accepted.ok_or_else(stopping)?;
    Ok(async move {
        Ok(HandledBatch {
            handled: accepted.await.map_err(|_| stopping())?,
            size,
            refused,
        })
    })
}

/// Gives each scope source ids of its own, so that no caller can end another profile's source, or
/// pass for it.
fn scoped_source(source: Option<Source>, scope: &Scope) -> Result<Source, Status> {
    let Some(mut source) = source.filter(|source| !source.id.is_empty()) else {
        return Err(Status::invalid_argument(
            "the first batch needs a source with an id",
        ));
    };
    if let Scope::Only(profiles) = scope {
        let prefix = id::derived(&Vec::from_iter(profiles));
        source.id = format!("{prefix}:{}", source.id);
    }
    Ok(source)
}

/// Empties the entries of other profiles, and counts them. They keep their places, since entries
/// are numbered by position. An error would only have the source send them again for ever.
fn remove_out_of_scope(request: &mut Batch, scope: &Scope) -> u32 {
    request
        .restated
        .retain(|session| scope.includes(&session.profile));
    let mut refused = 0;
    for entry in &mut request.entries {
        let profile = match entry {
            Entry::Event(event) => event.profile(),
            Entry::Loss(loss) => &loss.profile,
            Entry::Goodbye | Entry::Ignored => continue,
        };
        if !scope.includes(profile) {
            *entry = Entry::Ignored;
            refused += 1;
        }
    }
    refused
}
