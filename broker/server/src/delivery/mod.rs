//! Takes observed events from the gateways to each observer's queue.
//!
//! All of that work is done on the *delivery thread*, which serves no decisions (promise P1). This
//! file has the [`Dispatcher`], through which the other threads hand work to it. `worker.rs` is the
//! thread itself. The thread does its jobs in order, so each source's events keep their order.

mod fan_out;
mod job;
mod source_files;
mod worker;

use std::{
    io,
    sync::{Arc, mpsc},
    thread,
    time::Duration,
};

use hookwire_home::Home;
use hookwire_proto::v1::{Event, OpenSession};
use prost::Message;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, oneshot},
    time::{Instant, timeout, timeout_at},
};

pub(crate) use self::job::SourceBatch;
use self::{
    job::{Job, OverflowedProfiles, Work},
    worker::Worker,
};
use crate::deployment::Deployment;

/// How many bytes may be on their way to the queues from streams, and as many from unary calls.
const ROOM_BYTES: usize = 32 << 20;
/// Even an empty batch takes this much room, so the room also bounds the number of batches.
const MIN_BATCH_BYTES: usize = 4096;
/// The channel holds every batch that there is room for, and a switch, a drain and a finish
/// besides. Sending therefore never has to wait.
const MAX_JOBS: usize = 2 * ROOM_BYTES / MIN_BATCH_BYTES + 3;
/// How long a stopping broker waits for the disk.
const FINISH_WITHIN: Duration = Duration::from_secs(2);

/// Resolves once the work is in every queue, and on disk for the durable ones. The value is the
/// news of open sessions that the source is to keep.
pub(crate) type Accepted = oneshot::Receiver<Vec<OpenSession>>;

/// The handle to the delivery thread.
pub(crate) struct Dispatcher {
    jobs: mpsc::SyncSender<Box<Job>>,
    stream_room: Arc<Semaphore>,
    /// Unary callers cannot wait for room, so they have their own, which no stream can use up.
    unary_room: Arc<Semaphore>,
    overflowed: OverflowedProfiles,
}

impl Dispatcher {
    /// Starts the delivery thread.
    pub(crate) fn start(deployment: Arc<Deployment>, home: &Home) -> io::Result<Self> {
        let (jobs, waiting) = mpsc::sync_channel(MAX_JOBS);
        let overflowed = OverflowedProfiles::default();
        let worker = Worker::new(deployment, home, Arc::clone(&overflowed));
        thread::Builder::new()
            .name("delivery".to_owned())
            .spawn(move || worker.run(&waiting))?;
        Ok(Self {
            jobs,
            stream_room: Arc::new(Semaphore::new(ROOM_BYTES)),
            unary_room: Arc::new(Semaphore::new(ROOM_BYTES)),
            overflowed,
        })
    }

    /// Waits for room, and hands a batch over. Returns `None` if the thread has ended.
    pub(crate) async fn publish(&self, batch: SourceBatch) -> Option<Accepted> {
        let room = Arc::clone(&self.stream_room);
        let permit = room.acquire_many_owned(room_for(&batch.request)).await;
        self.send(Work::Batch(batch), Some(permit.ok()?))
    }

    /// Hands one event over without waiting. If there is no room, its observers get a gap instead.
    /// A standalone event opens and closes no turn.
    pub(crate) fn publish_now(&self, event: Event, is_standalone: bool) -> Option<Accepted> {
        let room = Arc::clone(&self.unary_room);
        let Ok(permit) = room.try_acquire_many_owned(room_for(&event)) else {
            self.overflowed.lock().insert(event.profile);
            return None;
        };
        let work = Work::Unary {
            event: Box::new(event),
            is_standalone,
        };
        self.send(work, Some(permit))
    }

    /// Has all later work go through `deployment`, and waits until the handovers are arranged.
    pub(crate) async fn switch(&self, deployment: Arc<Deployment>) {
        if let Some(switched) = self.send(Work::Switch(deployment), None) {
            // This fails only if the thread has ended, which the sources find out for themselves.
            drop(switched.await);
        }
    }

    /// Waits until all that was handed over is in the queues, but not beyond `deadline`.
    pub(crate) async fn drain(&self, deadline: Instant) {
        if let Some(drained) = self.send(Work::Drain, None) {
            // What is still on its way has not been acknowledged, so its source sends it again.
            drop(timeout_at(deadline, drained).await);
        }
    }

    /// Notes what the observers have missed, and closes the store. Call this when no observer runs.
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
            .ok()?;
        Some(accepted)
    }
}

fn room_for(message: &impl Message) -> u32 {
    message.encoded_len().clamp(MIN_BATCH_BYTES, ROOM_BYTES) as u32
}

#[cfg(test)]
mod simulation;
