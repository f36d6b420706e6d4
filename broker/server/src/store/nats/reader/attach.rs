//! Finds this broker's place in a stream, and sets up a consumer that reads from there.

use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use async_nats::jetstream::{Context, stream::Stream};
use hookwire_core::item::GapReason;
use tokio::time::sleep;

use super::{consumer::Consumer, old_consumers};
use crate::store::nats::{
    cursor::{Cursor, Progress, SavedCursor},
    names::Scope,
    queue::Queue,
    saving, streams,
};

/// A stream that is being read.
pub(super) struct Attachment {
    pub(super) stream: Stream,
    pub(super) consumer: Consumer,
    pub(super) cursor: Arc<Cursor>,
}

/// Returns `None` if the stream does not exist.
pub(super) async fn attach(queue: &Queue, scope: Scope) -> Result<Option<Attachment>> {
    // A disk that hangs must not keep a permit from the other queues.
    let is_first = scope == Scope::Queue && queue.cursor(scope).is_none();
    let has_marker = is_first && saving::has_marker(queue).await?;
    let jetstream = queue.connection.jetstream().await;
    let _permit = queue.connection.setup_permit().await?;
    let Some(stream) = streams::find(&jetstream, &queue.names.stream(scope)).await? else {
        return Ok(None);
    };

    let mut cursor = find_cursor(queue, &jetstream, &stream, scope, has_marker).await?;
    let mut last = stream.cached_info().state.last_sequence;
    if cursor.progress().is_beyond(last) {
        sleep(streams::CATCH_UP_WITHIN).await;
        let again = find_again(&jetstream, &stream).await?;
        last = again.cached_info().state.last_sequence;
    }
    if cursor.progress().is_beyond(last) {
        cursor = cursor.rewound();
        cursor.progress().handle_lost_end(last);
    }
    cursor.progress().handle_end(last);

    let replaced_consumers = match scope {
        Scope::Queue => Vec::new(),
        Scope::Partition(_) => old_consumers::take_position(&stream, &cursor).await?,
    };
    let start = cursor.progress().start();
    let consumer = Consumer::create(&jetstream, &stream, start).await?;
    // The cursor's numbers would mean nothing in a stream that has been replaced in the meantime.
    find_again(&jetstream, &stream).await?;

    queue.cursors.lock().insert(scope, Arc::clone(&cursor));
    queue.progressed.notify_one();
    if !replaced_consumers.is_empty() {
        saving::save(queue, scope, &cursor).await?;
        old_consumers::delete(&stream, &replaced_consumers).await?;
    }
    Ok(Some(Attachment {
        stream,
        consumer,
        cursor,
    }))
}

/// Returns the present state of `stream`, unless the stream is gone.
pub(super) async fn find_again(jetstream: &Context, stream: &Stream) -> Result<Stream> {
    let found = streams::find(jetstream, &stream.cached_info().config.name).await?;
    let found = found.context("its stream was deleted")?;
    ensure!(
        streams::identity(&found) == streams::identity(stream),
        "its stream was replaced"
    );
    Ok(found)
}

/// Prefers the cursor in memory, which is ahead of the saved one and knows what has been fed.
async fn find_cursor(
    queue: &Queue,
    jetstream: &Context,
    stream: &Stream,
    scope: Scope,
    has_marker: bool,
) -> Result<Arc<Cursor>> {
    let identity = streams::identity(stream);
    let share = saving::share_of(queue, scope);
    let mut progress = Progress::new(identity, share);

    if let Some(cursor) = queue.cursor(scope) {
        if cursor.progress().stream == identity {
            return Ok(cursor);
        }
        progress.owe_gap(GapReason::StoreDamaged);
    } else {
        let loaded = saving::load(queue, jetstream, &queue.names.cursor(scope, "*")).await?;
        let saved: Vec<SavedCursor> = loaded.into_iter().map(|loaded| loaded.saved).collect();
        let partitions = queue.connection.settings.partitions;
        let is_ours = |saved: &SavedCursor| saved.share.overlaps(share, partitions);
        if has_marker && !saved.iter().any(is_ours) {
            // NATS has lost the cursor, so nobody knows which of the removed events were delivered.
            progress.owe_gap(GapReason::StoreDamaged);
            progress.settle_before(stream.cached_info().state.first_sequence);
        } else {
            progress = Progress::resume(identity, share, partitions, &saved);
        }
    }
    Ok(Cursor::new(progress, Arc::clone(&queue.progressed)))
}
