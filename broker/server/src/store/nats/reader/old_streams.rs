//! Reads a queue's streams of format 1, and moves the queue to one stream of format 2.
//!
//! 1. A broker takes over the old streams of its share, and reads them as they are.
//! 2. Once no old stream has an old consumer, any consuming broker *retires* them all: each gets a
//!    subject on which nobody publishes. The new stream then takes the queue's subjects.
//! 3. A broker feeds its retired streams to their ends before it reads the new stream, which keeps
//!    each session in order.
//! 4. The broker deletes each retired stream when the observer has answered all of it.
//!
//! Each step is decided from what is on NATS, so a broker may end at any point.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use anyhow::{Result, ensure};
use async_nats::jetstream::{
    Context,
    stream::{Config, Stream},
};
use hookwire_core::item::{Gap, GapReason, Item};
use parking_lot::Mutex;
use tokio::{sync::oneshot, time::sleep};
use tokio_util::task::AbortOnDropHandle;

use super::{feed::Feed, old_consumers, stream::StreamReader};
use crate::store::{
    Done,
    nats::{
        names::Scope,
        queue::{Queue, Task},
        saving, sizing, streams, without_sources,
    },
};

/// How long a broker waits before it looks at a queue's old streams again.
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// The readers of one queue's old streams. Dropping this value ends their tasks.
pub(super) struct OldStreams {
    feed: Arc<Feed>,
    readers: Mutex<HashMap<u32, OldReader>>,
}

struct OldReader {
    task: AbortOnDropHandle<()>,
    /// Whether all that the stream will ever hold has been fed.
    is_fed: Arc<AtomicBool>,
}

impl OldStreams {
    pub(super) fn new(feed: Arc<Feed>) -> Self {
        Self {
            feed,
            readers: Mutex::default(),
        }
    }

    /// Returns once the queue has its new stream, and every older event of this share has been fed.
    pub(super) async fn feed_all(&self) -> Result<()> {
        let queue = &self.feed.queue;
        self.start_readers(partitions_with_cursors(queue).await?);

        let mut pause = SHORTEST_PAUSE;
        loop {
            let jetstream = queue.connection.jetstream().await;
            let permit = queue.connection.setup_permit().await?;
            let new_stream = streams::find(&jetstream, &queue.names.stream(Scope::Queue)).await?;
            let (in_use, retired) = list(queue, &jetstream).await?;
            self.start_readers(in_use.iter().copied().chain(retired));
            let is_retired = new_stream.is_none() && retire(queue, &jetstream, &in_use).await?;
            drop(permit);

            if is_retired {
                sizing::create(queue, &jetstream, Scope::Queue).await?;
                pause = SHORTEST_PAUSE;
                continue;
            }
            if new_stream.is_some() && self.is_all_fed() {
                return Ok(());
            }
            queue.note_success(Task::Read(Scope::Queue));
            sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 3 / 2);
        }
    }

    fn is_all_fed(&self) -> bool {
        let readers = self.readers.lock();
        let mut flags = readers.values().map(|reader| &reader.is_fed);
        flags.all(|is_fed| is_fed.load(Ordering::Relaxed))
    }

    /// Starts a reader for each of `partitions` that is in this broker's share and has none.
    fn start_readers(&self, partitions: impl IntoIterator<Item = u32>) {
        let share = saving::share_of(&self.feed.queue, Scope::Queue);
        let mut readers = self.readers.lock();
        readers.retain(|_, reader| !reader.task.is_finished());
        for partition in partitions {
            if !share.covers(partition) || readers.contains_key(&partition) {
                continue;
            }
            let is_fed = Arc::new(AtomicBool::new(false));
            let task = run(Arc::clone(&self.feed), partition, Arc::clone(&is_fed));
            let task = AbortOnDropHandle::new(tokio::spawn(task));
            readers.insert(partition, OldReader { task, is_fed });
        }
    }
}

/// Returns the partitions that have a saved cursor. Their streams may have been deleted since.
async fn partitions_with_cursors(queue: &Queue) -> Result<Vec<u32>> {
    let jetstream = queue.connection.jetstream().await;
    let _permit = queue.connection.setup_permit().await?;
    let mut partitions = Vec::new();
    for loaded in saving::load(queue, &jetstream, &queue.names.all_cursors()).await? {
        if let Scope::Partition(partition) = loaded.scope {
            partitions.push(partition);
        }
    }
    Ok(partitions)
}

/// Returns the partitions whose old streams take events, and those whose streams are retired. In
/// this order, a stream that is retired between the two requests is not missed.
async fn list(queue: &Queue, jetstream: &Context) -> Result<(Vec<u32>, Vec<u32>)> {
    let in_use = streams::partitions_on(jetstream, &queue.names.events(Scope::Queue)).await?;
    let retired = streams::partitions_on(jetstream, &queue.names.retired(Scope::Queue)).await?;
    Ok((in_use, retired))
}

/// Retires the streams of `partitions`, unless one has an old consumer. Returns whether it did.
async fn retire(queue: &Queue, jetstream: &Context, partitions: &[u32]) -> Result<bool> {
    let mut configs = Vec::new();
    for scope in partitions.iter().copied().map(Scope::Partition) {
        let Some(stream) = streams::find(jetstream, &queue.names.stream(scope)).await? else {
            continue;
        };
        if !old_consumers::names(&stream).await?.is_empty() {
            return Ok(false);
        }
        configs.push(Config {
            subjects: vec![queue.names.retired(scope)],
            ..stream.cached_info().config.clone()
        });
    }
    for config in configs {
        let updated = jetstream.update_stream(config).await;
        updated.map_err(without_sources)?;
    }
    Ok(true)
}

async fn run(feed: Arc<Feed>, partition: u32, is_fed: Arc<AtomicBool>) {
    let attempt = || drain(&feed, partition, &is_fed);
    let task = Task::Read(Scope::Partition(partition));
    feed.queue.supervise(task, attempt).await;
}

/// Reads one old stream until it is retired and answered, and then deletes it.
async fn drain(feed: &Feed, partition: u32, is_fed: &AtomicBool) -> Result<()> {
    let queue = &feed.queue;
    let scope = Scope::Partition(partition);
    let mut reader = StreamReader::new(feed, scope);
    // A message may still be on its way into a stream that has just been retired. So the end
    // counts only when the reader has come to it twice.
    let mut was_retired = false;
    while let Some(stream) = reader.read_to_end().await? {
        if was_retired {
            // The observer may answer these events only after later ones, so those cannot wait.
            is_fed.store(true, Ordering::Relaxed);
            if delete_if_answered(queue, scope, &stream).await? {
                return forget(queue, scope).await;
            }
        }
        was_retired = stream.cached_info().config.subjects == [queue.names.retired(scope)];
    }

    let (in_use, retired) = list(queue, &queue.connection.jetstream().await).await?;
    ensure!(
        !in_use.contains(&partition) && !retired.contains(&partition),
        "NATS lists a stream that it cannot find"
    );
    is_fed.store(true, Ordering::Relaxed);
    forget(queue, scope).await
}

async fn delete_if_answered(queue: &Queue, scope: Scope, stream: &Stream) -> Result<bool> {
    let Some(cursor) = queue.cursor(scope) else {
        return Ok(false);
    };
    if !cursor.progress().is_answered() {
        return Ok(false);
    }
    cursor.progress().is_finished = true;
    saving::save(queue, scope, &cursor).await?;

    let jetstream = queue.connection.jetstream().await;
    let deleted = jetstream.delete_stream(&stream.cached_info().config.name);
    deleted.await.map_err(without_sources)?;
    Ok(true)
}

/// Removes the cursor of a stream that is gone. Unless the stream was drained, a gap comes first.
async fn forget(queue: &Queue, scope: Scope) -> Result<()> {
    let jetstream = queue.connection.jetstream().await;
    let loaded = saving::load(queue, &jetstream, &queue.names.cursor(scope, "*")).await?;
    let is_drained = match queue.cursor(scope) {
        Some(cursor) => cursor.progress().is_finished,
        None => loaded.iter().all(|loaded| loaded.saved.is_finished),
    };
    if !is_drained {
        let (stored, is_stored) = oneshot::channel();
        let gap = Item::Gap(Gap::new(GapReason::StoreDamaged, None));
        // The send fails only if this reader has been stopped.
        queue.append(vec![gap], Done::new(move || stored.send(()).unwrap_or(())));
        is_stored.await?;
    }

    queue.cursors.lock().remove(&scope);
    for loaded in &loaded {
        saving::delete(queue, &jetstream, loaded).await?;
    }
    Ok(())
}
