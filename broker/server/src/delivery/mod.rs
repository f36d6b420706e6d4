//! Takes observed events from the gateways to each observer's queue.
//!
//! All of that work is done on the *delivery thread*, which serves no decisions (promise P1) and
//! never waits for a disk. The thread does its jobs in order, so each source's events keep their
//! order. This file has the [`Dispatcher`], through which the other threads hand work to it.
//!
//! | File | Job |
//! |---|---|
//! | `batch.rs` | a source's entries, as that thread gets them |
//! | `job.rs` | what that thread is handed, and what it gives back |
//! | `unary_room.rs` | the room for the events of unary callers |
//! | `worker.rs` | the thread's loop, and what it does with each job |
//! | `intake.rs` | follows the sources and their turns |
//! | `source_notes.rs` | keeps those in the ledger |
//! | `fan_out.rs` | puts an event or a gap in each observer's queue |
//! | `debts.rs` | the gaps that the ledger says observers are owed |
//! | `stored_queues.rs` | which queues may have records in the store |
//! | `partitioning.rs` | each event's family, for a store that has partitions |

mod batch;
mod debts;
mod fan_out;
mod intake;
mod job;
mod partitioning;
mod source_notes;
mod stored_queues;
mod unary_room;
mod worker;

use std::{io, sync::Arc, time::Duration};

use anyhow::bail;
use hookwire_core::plugin::QueueName;
use hookwire_home::Home;
use hookwire_proto::canonical::EncodedEvent;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot},
    time::{Instant, timeout_at},
};

pub(crate) use self::{
    batch::{Batch, Entry, MIN_PART_BYTES},
    job::{Handled, SourceBatch},
};
use self::{
    job::{Job, Work},
    unary_room::{UNARY_ROOM_BYTES, UnaryRoom},
    worker::Worker,
};
use crate::{
    deployment::Deployment,
    ledger::Ledger,
    store::{Safety, StoreHandle},
    threads::{Threads, Waits},
};

/// How many bytes of the sources' batches may wait for the delivery thread.
const STREAM_ROOM_BYTES: usize = 32 << 20;
/// Even an empty batch takes this much room, so the room also bounds the number of batches.
const MIN_BATCH_BYTES: usize = 4096;
/// The channel holds every batch and event that there is room for, and a few other jobs besides.
/// Sending therefore never has to wait.
const MAX_JOBS: usize = (STREAM_ROOM_BYTES + UNARY_ROOM_BYTES) / MIN_BATCH_BYTES + 64;
/// The part of a stop's time that is kept for the ledger, however long the store takes.
const LEDGER_TIME: Duration = Duration::from_millis(100);

/// Resolves once the delivery thread has handled the work. It fails if that thread has ended.
pub(crate) type Accepted = oneshot::Receiver<Handled>;

/// The handle to the delivery thread.
pub(crate) struct Dispatcher {
    jobs: mpsc::Sender<Box<Job>>,
    stream_room: Arc<Semaphore>,
    unary_room: UnaryRoom,
}

impl Dispatcher {
    /// Starts the threads of delivery, of the store and of the ledger.
    pub(crate) fn start(
        deployment: Arc<Deployment>,
        home: &Home,
        threads: &Threads,
    ) -> io::Result<Self> {
        let ledger = Ledger::start(home, threads)?;
        let store = StoreHandle::start(&deployment, home, &ledger, threads)?;
        let unary_room = UnaryRoom::new(ledger.clone());
        let worker = Worker::new(deployment, store, ledger, unary_room.clone());

        let (jobs, waiting) = mpsc::channel(MAX_JOBS);
        let working = threads.health.supervise("delivery", worker.run(waiting));
        threads.start("delivery", Waits::Never)?.spawn(working);
        Ok(Self {
            jobs,
            stream_room: Arc::new(Semaphore::new(STREAM_ROOM_BYTES)),
            unary_room,
        })
    }

    /// Waits for room, and hands a batch over. Returns `None` if the thread has ended.
    pub(crate) async fn publish(&self, batch: SourceBatch, bytes: usize) -> Option<Accepted> {
        let room = self.take_room(bytes).await?;
        self.send(Work::Batch { batch, room })
    }

    /// Hands one event over without waiting. If there is no room, its observers get a gap instead.
    /// `durable` are the durable queues that it is bound for. A standalone event opens and closes
    /// no turn.
    pub(crate) fn publish_now(
        &self,
        event: EncodedEvent,
        durable: Vec<QueueName>,
        is_standalone: bool,
    ) -> Option<Accepted> {
        let bytes = room_for(event.bytes().len()).into();
        let room = self.unary_room.try_take(event.profile(), bytes, durable)?;
        self.send(Work::Unary {
            event: Box::new(event),
            is_standalone,
            room,
        })
    }

    /// Waits for room, and hands over events that only the observer called `plugin` is to get.
    pub(crate) async fn backfill(
        &self,
        plugin: String,
        events: Vec<EncodedEvent>,
    ) -> Option<Accepted> {
        let bytes = events.iter().map(|event| event.bytes().len()).sum();
        let room = self.take_room(bytes).await?;
        self.send(Work::Backfill {
            plugin,
            events,
            room,
        })
    }

    /// Waits until the durable `queues` have stored all that was handed over so far. Returns `None`
    /// if the thread has ended.
    pub(crate) async fn until_stored(&self, queues: Vec<QueueName>) -> Option<()> {
        let room = self.take_room(0).await?;
        let handled = self.send(Work::Barrier { queues, room })?.await.ok()?;
        handled.until_all(Safety::Stored).await;
        Some(())
    }

    /// Has the store overwrite what is left of the events that it has delivered. An error says why
    /// some may still be left.
    pub(crate) async fn scrub(&self) -> Result<(), String> {
        let (scrubbed, outcome) = oneshot::channel();
        self.send(Work::Scrub(scrubbed));
        let unanswered = |_| Err("the store is busy or has stopped".to_owned());
        outcome.await.unwrap_or_else(unanswered)
    }

    /// Has all later work go through `deployment`, and waits until the handovers are arranged.
    pub(crate) async fn switch(&self, deployment: Arc<Deployment>) {
        if let Some(switched) = self.send(Work::Switch(deployment)) {
            // This fails only if the thread has ended, which its supervisor reports.
            drop(switched.await);
        }
    }

    /// Waits until all that was handed over is in the queues, but not beyond `deadline`.
    pub(crate) async fn drain(&self, deadline: Instant) {
        if let Some(drained) = self.send(Work::Drain) {
            // What is still on its way has not been acknowledged, so its source sends it again.
            drop(timeout_at(deadline, drained).await);
        }
    }

    /// Closes the store, and notes what the observers have missed. Call this when no observer runs.
    pub(crate) async fn finish(&self, deadline: Instant) -> anyhow::Result<()> {
        if let Some(finished) = self.send(Work::Finish(deadline - LEDGER_TIME))
            && let Ok(Ok(_)) = timeout_at(deadline, finished).await
        {
            return Ok(());
        }
        bail!("could not write the ledger in time, so the next start will treat this as a crash")
    }

    async fn take_room(&self, bytes: usize) -> Option<OwnedSemaphorePermit> {
        let room = Arc::clone(&self.stream_room);
        room.acquire_many_owned(room_for(bytes)).await.ok()
    }

    fn send(&self, work: Work) -> Option<Accepted> {
        let (done, accepted) = oneshot::channel();
        self.jobs.try_send(Box::new(Job { work, done })).ok()?;
        Some(accepted)
    }
}

fn room_for(bytes: usize) -> u32 {
    bytes.clamp(MIN_BATCH_BYTES, STREAM_ROOM_BYTES) as u32
}

#[cfg(test)]
mod simulation;
