//! One source's `Publish` stream: batches of observed events in, acknowledgements out.
//!
//! Batches are handed to the delivery thread in order, and are acknowledged in order. When that
//! thread has no room the stream is not read, and the events wait in the source's own buffer.

use std::sync::Arc;

use futures::{Stream, StreamExt, TryStreamExt};
use hookwire_core::{access::Scope, id, sources::HangUp};
use hookwire_proto::v1::{PublishRequest, PublishResponse, Source, entry::Entry};
use tonic::Status;

use super::caller::Caller;
use crate::{control::Control, delivery::SourceBatch};

/// How many batches may wait for their acknowledgement. This is more than a source's buffer and
/// hours of its heartbeats, so a source is still heard to be alive while a store is away.
const MAX_UNACKNOWLEDGED_BATCHES: usize = 32_768;

/// Publishes each request, and returns the stream of their acknowledgements.
pub(super) fn acknowledgements(
    control: Arc<Control>,
    caller: Caller,
    requests: impl Stream<Item = Result<PublishRequest, Status>>,
) -> impl Stream<Item = Result<PublishResponse, Status>> {
    let mut stream = PublishStream {
        control: Arc::clone(&control),
        caller,
        source: None,
        hang_up: HangUp::default(),
    };
    requests
        .map(move |request| stream.check(request?))
        .and_then(move |checked| hand_over(Arc::clone(&control), checked))
        .try_buffered(MAX_UNACKNOWLEDGED_BATCHES)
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
    fn check(&mut self, mut request: PublishRequest) -> Result<CheckedBatch, Status> {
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

/// Waits for room, and hands a batch over. The result is a future of the acknowledgement.
async fn hand_over(
    control: Arc<Control>,
    CheckedBatch { batch, refused }: CheckedBatch,
) -> Result<impl Future<Output = Result<PublishResponse, Status>>, Status> {
    let stopping = || Status::unavailable("the broker is stopping");
    let count = batch.request.entries.len() as u64;
    let after_last = batch.request.first_sequence.saturating_add(count);
    let accepted = control
        .dispatcher
        .publish(batch)
        .await
        .ok_or_else(stopping)?;
    Ok(async move {
        Ok(PublishResponse {
            sequence: after_last.saturating_sub(1),
            news: accepted.await.map_err(|_| stopping())?,
            refused,
            received: after_last.saturating_sub(1),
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
fn remove_out_of_scope(request: &mut PublishRequest, scope: &Scope) -> u32 {
    request
        .restated
        .retain(|session| scope.includes(&session.profile));
    let mut refused = 0;
    for entry in &mut request.entries {
        let profile = match &entry.entry {
            Some(Entry::Event(event)) => &event.profile,
            Some(Entry::Loss(loss)) => &loss.profile,
            Some(Entry::Goodbye(_)) | None => continue,
        };
        if !scope.includes(profile) {
            entry.entry = None;
            refused += 1;
        }
    }
    refused
}
