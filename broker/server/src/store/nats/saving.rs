//! Saves a queue's cursors on NATS, and loads them.
//!
//! One replicated stream holds the cursors of the whole fleet, so a cursor costs NATS no Raft group
//! of its own. A cursor that cannot be loaded is an error, and never a reason to start again from
//! the oldest message.

use std::{collections::HashSet, convert::Infallible, fs, io, path::PathBuf, time::Duration};

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use async_nats::jetstream::{Context, stream::Stream};
use futures::{StreamExt, future::try_join_all};
use prost::Message;
use tokio::{
    task::spawn_blocking,
    time::{Instant, sleep, timeout, timeout_at},
};

use super::{
    cursor::{Cursor, FORMAT, SavedCursor, Share},
    names::Scope,
    queue::{Queue, Task},
    streams, without_sources,
};

/// One save covers all the answers of this long. This is what a crash of the broker repeats.
const SAVE_EVERY: Duration = Duration::from_millis(20);
/// An unchanged cursor is saved again this often, in case NATS has lost it.
const REFRESH_EVERY: Duration = Duration::from_secs(60);
/// For how long `status` warns after another broker has saved a cursor for our partitions.
const WARN_OF_RIVAL_FOR: Duration = Duration::from_secs(10);

/// A cursor as it was found on NATS.
pub(super) struct Loaded {
    pub(super) scope: Scope,
    pub(super) saved: SavedCursor,
    /// The number of the message that holds the cursor.
    number: u64,
}

/// Returns the part of a stream that this broker delivers.
pub(super) fn share_of(queue: &Queue, scope: Scope) -> Share {
    match (scope, queue.connection.settings.share) {
        (Scope::Queue, Some((index, count))) => Share { index, count },
        _ => Share::ALL,
    }
}

/// Loads the cursors whose subjects match `pattern`.
pub(super) async fn load(queue: &Queue, jetstream: &Context, pattern: &str) -> Result<Vec<Loaded>> {
    let stream = cursors_stream(queue, jetstream).await?;
    let mut all = Vec::new();
    let mut from = 1;
    let end_at_start = stream.cached_info().state.last_sequence;
    let mut seen = HashSet::new();
    while let Some(message) = streams::first_message(&stream, pattern, from).await? {
        let number = message.sequence;
        // Other brokers may save their cursors again faster than this loop reads them. Beyond the
        // end that the stream had at first, there are only the cursors of such brokers.
        if !seen.insert(message.subject.to_string()) && number > end_at_start {
            break;
        }
        from = number.max(from) + 1;
        let decoded = SavedCursor::decode(message.payload);
        let (Some(scope), Ok(saved)) = (Scope::of_cursor(&message.subject), decoded) else {
            tracing::warn!(subject = %message.subject, "a damaged cursor on NATS is ignored");
            continue;
        };
        ensure!(
            saved.format <= FORMAT,
            "a newer broker has saved its cursor; upgrade this broker"
        );
        all.push(Loaded {
            scope,
            saved,
            number,
        });
    }
    Ok(all)
}

pub(super) async fn delete(queue: &Queue, jetstream: &Context, loaded: &Loaded) -> Result<()> {
    let stream = cursors_stream(queue, jetstream).await?;
    let deleted = stream.delete_message(loaded.number).await;
    deleted.map_err(without_sources)?;
    Ok(())
}

/// Saves the queue's cursors as they change.
pub(super) async fn keep_saving(queue: &Queue) -> Result<Infallible> {
    let mut refresh_at = Instant::now() + REFRESH_EVERY;
    loop {
        if let Err(error) = save_all(queue).await {
            queue.note_failure(Task::SaveCursors, &error);
            // The stream of the cursors may have been deleted.
            cursors_stream(queue, &queue.connection.jetstream().await).await?;
            return Err(error);
        }
        queue.note_success(Task::SaveCursors);
        sleep(SAVE_EVERY).await;

        let progressed = timeout_at(refresh_at, queue.progressed.notified()).await;
        if progressed.is_err() {
            refresh_at = Instant::now() + REFRESH_EVERY;
            if let Some(cursor) = queue.cursor(Scope::Queue) {
                cursor.last_saved.lock().take();
            }
        }
    }
}

pub(super) async fn save_all(queue: &Queue) -> Result<()> {
    let cursors = queue.cursors.lock().clone();
    let mut saves = Vec::new();
    for (scope, cursor) in &cursors {
        saves.push(save(queue, *scope, cursor));
    }
    try_join_all(saves).await?;
    Ok(())
}

/// Saves a cursor if it has changed, and waits until JetStream has stored it.
pub(super) async fn save(queue: &Queue, scope: Scope, cursor: &Cursor) -> Result<()> {
    let saved = cursor.progress().to_saved(&queue.connection.broker_id);
    if cursor.last_saved.lock().as_ref() == Some(&saved) {
        return Ok(());
    }
    let jetstream = queue.connection.jetstream().await;
    let subject = queue.names.cursor(scope, &saved.share.token());
    let sent = jetstream.publish(subject, saved.encode_to_vec().into());
    let confirmation = sent.await.map_err(without_sources)?;
    confirmation.await.map_err(without_sources)?;

    let previous = cursor.last_saved.lock().replace(saved);
    if previous.is_none() && scope == Scope::Queue {
        write_marker(queue);
    }
    Ok(())
}

/// Warns in `status` while another broker saves cursors for any of this broker's partitions.
pub(super) async fn watch_share(queue: &Queue) -> Result<Infallible> {
    let client = queue.connection.jetstream().await.client();
    let subscribed = client.subscribe(queue.names.cursor(Scope::Queue, "*"));
    let subscription = subscribed.await.map_err(without_sources)?;
    let mut by_rivals = subscription.filter(|message| {
        let saved = SavedCursor::decode(message.payload.clone()).unwrap_or_default();
        let partitions = queue.connection.settings.partitions;
        let overlaps = share_of(queue, Scope::Queue).overlaps(saved.share, partitions);
        std::future::ready(overlaps && saved.broker_id != queue.connection.broker_id)
    });
    loop {
        match timeout(WARN_OF_RIVAL_FOR, by_rivals.next()).await {
            Ok(Some(_)) => {
                let error = anyhow!("another broker has the same share; change `consume` on one");
                queue.note_failure(Task::WatchShare, &error);
            }
            Ok(None) => bail!("the connection has closed"),
            Err(_) => queue.note_success(Task::WatchShare),
        }
    }
}

async fn cursors_stream(queue: &Queue, jetstream: &Context) -> Result<Stream> {
    let config = streams::cursors_config(&queue.connection.settings, jetstream);
    let stream = streams::find_or_create(jetstream, config).await;
    stream.context("the stream of the fleet's cursors cannot be used")
}

/// Whether a broker with this home has ever saved a cursor for the queue. If NATS has lost all its
/// streams, nothing else shows that there was a queue.
pub(super) async fn has_marker(queue: &Queue) -> Result<bool> {
    let path = marker_path(queue);
    Ok(spawn_blocking(move || path.exists()).await?)
}

/// Nobody waits for the write, because a stalled disk must not hold up a queue that is on NATS. A
/// write that fails is made again at the next refresh of the cursor.
fn write_marker(queue: &Queue) {
    let folder = queue.connection.folder.clone();
    let path = marker_path(queue);
    spawn_blocking(move || {
        if path.exists() {
            return;
        }
        let written: io::Result<()> =
            fs::create_dir_all(folder).and_then(|()| fs::write(&path, ""));
        if let Err(error) = written {
            tracing::warn!("cannot write {}: {error}", path.display());
        }
    });
}

fn marker_path(queue: &Queue) -> PathBuf {
    let name = queue.names.stream(Scope::Queue);
    queue.connection.folder.join(name)
}
