//! Observing: from a source's batch to each observer's queue, on a thread that serves no decisions.

mod families;
mod fan_out;
mod ledger;
mod queue;
mod roll;
mod sources;
mod worker;

use std::{
    io,
    sync::{Arc, mpsc},
    time::Duration,
};

use hookwire_proto::v1::{Event, Loss, OpenSession, PublishRequest, Source};
use hookwire_sdk::Home;
use parking_lot::Mutex;
use prost::Message;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, oneshot},
    time::{Instant, timeout, timeout_at},
};

use tokio_util::sync::CancellationToken;

use crate::routing::Table;
pub(crate) use ledger::Ledger;
pub(crate) use queue::{Gap, Item, Observed, Queue, QueueLimits};
use worker::Worker;

/// How much may be on its way to the queues, from streams and again from unary calls, which cannot wait for room.
const ROOM_BYTES: usize = 32 << 20;
/// Even an empty batch takes this much room, so that room bounds their number too.
const LEAST_BYTES: usize = 4096;
/// How long a stopping broker waits for the disk.
const FINISH_WITHIN: Duration = Duration::from_secs(2);

/// A batch of a source's entries.
pub(crate) struct Batch {
    pub(crate) source: Arc<Source>,
    /// It opens a stream.
    pub(crate) is_first: bool,
    /// Cancelled if the source ends that stream.
    pub(crate) hung_up: CancellationToken,
    pub(crate) request: PublishRequest,
}

enum Work {
    Batch(Batch),
    Unary {
        event: Box<Event>,
        is_standalone: bool,
    },
    Switch(Arc<Table>),
    /// The broker is stopping: feed the observers nothing more from disk.
    Drain,
    /// Their processes have ended: note what they missed, and close the store.
    Finish,
}

/// Resolves once the work is in every queue, on disk where that is asked for, with the news for its source.
pub(crate) type Accepted = oneshot::Receiver<Vec<OpenSession>>;

struct Job {
    work: Work,
    done: oneshot::Sender<Vec<OpenSession>>,
    room: Option<OwnedSemaphorePermit>,
}

/// The way to the delivery thread.
pub(crate) struct Dispatcher {
    jobs: mpsc::SyncSender<Box<Job>>,
    stream_room: Arc<Semaphore>,
    unary_room: Arc<Semaphore>,
    /// Unary events for which there was no room.
    refused: Arc<Mutex<Vec<Loss>>>,
}

impl Dispatcher {
    pub(crate) fn start(table: Arc<Table>, home: &Home) -> io::Result<Self> {
        // As many as there is room for, so that sending never blocks.
        let (jobs, waiting) = mpsc::sync_channel(2 * ROOM_BYTES / LEAST_BYTES + 3);
        let refused = Arc::default();
        let worker = Worker::new(table, home, Arc::clone(&refused));
        std::thread::Builder::new()
            .name("delivery".to_owned())
            .spawn(move || worker.run(&waiting))?;
        let room = || Arc::new(Semaphore::new(ROOM_BYTES));
        Ok(Self {
            jobs,
            stream_room: room(),
            unary_room: room(),
            refused,
        })
    }

    /// Waits for room, and hands a batch over.
    pub(crate) async fn publish(&self, batch: Batch) -> Option<Accepted> {
        let room = Arc::clone(&self.stream_room)
            .acquire_many_owned(room_for(&batch.request))
            .await
            .ok()?;
        self.send(Work::Batch(batch), Some(room))
    }

    /// Hands one event over without waiting. If there is no room, its observers get a gap.
    pub(crate) fn publish_now(&self, event: Event, is_standalone: bool) -> Option<Accepted> {
        if let Ok(room) = Arc::clone(&self.unary_room).try_acquire_many_owned(room_for(&event)) {
            return self.send(
                Work::Unary {
                    event: Box::new(event),
                    is_standalone,
                },
                Some(room),
            );
        }
        let mut refused = self.refused.lock();
        // Counted by profile alone, which the table bounds.
        if !refused.iter().any(|loss| loss.profile == event.profile) {
            refused.push(Loss {
                profile: event.profile,
                reason: "queue_full".to_owned(),
                ..Loss::default()
            });
        }
        None
    }

    /// Has what follows routed by another table.
    pub(crate) async fn switch(&self, table: Arc<Table>) {
        if let Some(switched) = self.send(Work::Switch(table), None) {
            // It fails only if the thread is gone, which the sources see for themselves.
            drop(switched.await);
        }
    }

    /// Waits, until `deadline` at most, for all that was handed over to be in the queues.
    pub(crate) async fn drain(&self, deadline: Instant) {
        if let Some(drained) = self.send(Work::Drain, None) {
            // What is still on its way by then has not been acknowledged, and its source will send it again.
            drop(timeout_at(deadline, drained).await);
        }
    }

    /// Call it last, when no observer is running.
    pub(crate) async fn finish(&self) {
        if let Some(finished) = self.send(Work::Finish, None)
            && timeout(FINISH_WITHIN, finished).await.is_err()
        {
            tracing::warn!(
                "stopped waiting for the disk; the next start will treat this as a crash"
            );
        }
    }

    fn send(&self, work: Work, room: Option<OwnedSemaphorePermit>) -> Option<Accepted> {
        let (done, accepted) = oneshot::channel();
        self.jobs
            .try_send(Box::new(Job { work, done, room }))
            .ok()
            .map(|()| accepted)
    }
}

fn room_for(message: &impl Message) -> u32 {
    message.encoded_len().clamp(LEAST_BYTES, ROOM_BYTES) as u32
}

#[cfg(test)]
mod simulation;
