//! Observing: from a source's batch to each observer's queue, on a thread that serves no decisions.

mod fan_out;
mod queue;

use std::{io, sync::Arc};

use hookwire_proto::v1::{Entry, Event, Loss, Source, entry};
use indexmap::IndexMap;
use prost::Message;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};

use crate::routing::Table;
pub(crate) use queue::{Gap, Item, Observed, Queue, QueueLimits};

/// How much may wait for the thread. Streams get half of it at most, which keeps room for unary calls: they cannot wait.
const BACKLOG_BYTES: usize = 64 << 20;
const BACKLOG_BATCHES: usize = 16_384;
/// How many sources' positions are remembered. One that is forgotten may repeat events, which keep their ids.
const MAX_SOURCES: usize = 16_384;

/// Entries in their source's order.
pub(crate) struct Batch {
    /// With the number of its first entry. `None` for a unary caller, who does not send again.
    pub(crate) origin: Option<(Arc<Source>, u64)>,
    pub(crate) entries: Vec<Entry>,
}

struct Job {
    batch: Batch,
    done: oneshot::Sender<()>,
    _room: OwnedSemaphorePermit,
}

/// The way to the delivery thread, which ends when this is dropped.
pub(crate) struct Dispatcher {
    table: Arc<Table>,
    jobs: mpsc::Sender<Job>,
    stream_room: Arc<Semaphore>,
    unary_room: Arc<Semaphore>,
}

impl Dispatcher {
    pub(crate) fn start(table: Arc<Table>) -> io::Result<Self> {
        let (jobs, mut waiting) = mpsc::channel::<Job>(BACKLOG_BATCHES);
        let mut worker = Worker { table: Arc::clone(&table), positions: IndexMap::new() };
        std::thread::Builder::new().name("delivery".to_owned()).spawn(move || {
            while let Some(job) = waiting.blocking_recv() {
                worker.handle(job.batch);
                // A unary caller does not wait to hear.
                job.done.send(()).unwrap_or_default();
            }
        })?;
        let room = || Arc::new(Semaphore::new(BACKLOG_BYTES / 2));
        Ok(Self { table, jobs, stream_room: room(), unary_room: room() })
    }

    /// Waits for room, and hands a batch over. The receiver resolves once it is in every queue, never waiting for an observer.
    pub(crate) async fn publish(&self, batch: Batch) -> Option<oneshot::Receiver<()>> {
        let room = Arc::clone(&self.stream_room).acquire_many_owned(room_for(&batch.entries)).await.ok()?;
        let (done, accepted) = oneshot::channel();
        self.jobs.send(Job { batch, done, _room: room }).await.ok()?;
        Some(accepted)
    }

    /// Hands one event over without waiting. If there is no room, its observers get a gap.
    pub(crate) fn publish_now(&self, event: Event) {
        let room = Arc::clone(&self.unary_room).try_acquire_many_owned(room_for(std::slice::from_ref(&event)));
        if let (Ok(room), Ok(slot)) = (room, self.jobs.try_reserve()) {
            let batch = Batch { origin: None, entries: vec![Entry { entry: Some(entry::Entry::Event(event)) }] };
            return slot.send(Job { batch, done: oneshot::channel().0, _room: room });
        }
        let Event { profile, hook, tool, .. } = event;
        fan_out::loss(&self.table, &Loss { profile, hook, tool, reason: "queue_full".to_owned(), count: Some(1) });
    }

    /// Waits until all that was handed over is in the queues.
    pub(crate) async fn flush(&self) {
        if let Some(accepted) = self.publish(Batch { origin: None, entries: Vec::new() }).await {
            accepted.await.unwrap_or_default();
        }
    }
}

/// Even an empty batch takes some room, so that room bounds their number too.
fn room_for(messages: &[impl Message]) -> u32 {
    let bytes: usize = messages.iter().map(Message::encoded_len).sum();
    bytes.clamp(BACKLOG_BYTES / BACKLOG_BATCHES, BACKLOG_BYTES / 2) as u32
}

struct Worker {
    table: Arc<Table>,
    /// The number of each source's next entry, the oldest source first.
    positions: IndexMap<String, u64>,
}

impl Worker {
    fn handle(&mut self, batch: Batch) {
        let repeats =
            batch.origin.as_ref().map_or(0, |(source, first)| self.advance(source, *first, batch.entries.len()));
        for entry in batch.entries.into_iter().skip(repeats).filter_map(|entry| entry.entry) {
            match entry {
                entry::Entry::Loss(loss) => fan_out::loss(&self.table, &loss),
                entry::Entry::Event(mut event) => {
                    crate::stamp(&mut event);
                    event.source =
                        event.source.or_else(|| batch.origin.as_ref().map(|(source, _)| Source::clone(source)));
                    fan_out::event(&self.table, event);
                }
            }
        }
    }

    /// Notes that a source has sent these entries, and returns how many of them it had sent before.
    fn advance(&mut self, source: &Source, first: u64, count: usize) -> usize {
        if self.positions.len() >= MAX_SOURCES {
            self.positions.drain(..MAX_SOURCES / 4);
        }
        let next = self.positions.entry(source.id.clone()).or_default();
        let repeats = next.saturating_sub(first);
        *next = first.saturating_add(count as u64).max(*next);
        usize::try_from(repeats).unwrap_or(usize::MAX)
    }
}
