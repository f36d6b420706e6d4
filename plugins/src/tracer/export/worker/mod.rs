//! The task behind an exporter, which sends the first batch that waits until the backend answers.

mod disk;
mod sending;

use std::{sync::Arc, time::Duration};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use hookwire_sdk::Result;
use tokio::{
    sync::watch,
    time::{Instant, timeout},
};

use super::{
    record::{Outgoing, take_batch},
    state::{Destination, State},
    store::Store,
};
use crate::tracer::{backend::Dialect, health::Health, span::Mark};
use disk::Settled;

const MAX_PAUSE: Duration = Duration::from_secs(15);
/// The pauses between retries. Jitter lengthens each by up to its own length, so the first is 250
/// to 500 ms, and none is over `MAX_PAUSE`.
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(250))
    .with_max_delay(Duration::from_millis(7500))
    .with_jitter()
    .without_max_times();
/// How often an idle worker looks for spans that the tracer's previous process has stored last.
const RECOUNT_EVERY: Duration = Duration::from_secs(5);
/// How long a flush goes on sending stored spans. The next process sends the rest.
const FLUSH_STORE_FOR: Duration = Duration::from_secs(1);

/// What has become of a batch.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Fate {
    Accepted,
    Dropped,
    /// The batch is to be sent again in halves, to find the span that the backend refuses.
    Split,
    /// The batch is to be sent again, but not before this time has passed.
    Kept(Duration),
}

pub(super) struct Worker {
    dialect: Dialect,
    state: watch::Sender<State>,
    store: Arc<Store>,
    health: Arc<Health>,
    pauses: ExponentialBackoff,
    /// The most spans in the next batch, after a refusal. This doubles with each success.
    limit: usize,
    /// How many spans have waited their delay, and are left because they need several requests.
    overdue: usize,
    /// How many spans the backend has refused for good.
    dropped: u64,
    /// A stored batch that is done with, and has yet to be removed.
    settled: Option<Settled>,
    /// Whether the process is ending, and leaves the stored spans to its successor.
    is_flushed: bool,
}

impl Worker {
    pub(super) fn new(state: watch::Sender<State>, store: Arc<Store>, health: Arc<Health>) -> Self {
        let dialect = state.borrow().destination.dialect;
        Self {
            dialect,
            state,
            store,
            health,
            pauses: BACKOFF.build(),
            limit: usize::MAX,
            overdue: 0,
            dropped: 0,
            settled: None,
            is_flushed: false,
        }
    }

    pub(super) async fn run(mut self) {
        loop {
            let fate = self.send_next_batch().await;
            let has_failed = matches!(fate, Some(Fate::Kept(_)));
            self.end_flush_if_done(has_failed);
            if self.read(|state| state.is_retired && (has_failed || state.waiting() == 0)) {
                return self.retire();
            }
            if let Some(Fate::Kept(at_least)) = fate {
                self.pause(at_least).await;
            }
        }
    }

    fn read<T>(&self, read: impl FnOnce(&State) -> T) -> T {
        read(&self.state.borrow())
    }

    /// Waits until `is_over` holds, but for no longer than `limit`. Returns whether it holds.
    async fn wait(&self, limit: Duration, is_over: impl FnMut(&State) -> bool) -> bool {
        timeout(limit, self.state.subscribe().wait_for(is_over))
            .await
            .is_ok()
    }

    /// New settings end the pause, since they may be the remedy.
    async fn pause(&mut self, at_least: Duration) {
        let pause = self.pauses.next().unwrap_or(MAX_PAUSE).max(at_least);
        self.wait(pause, |state| state.is_redirected || state.is_ending())
            .await;
    }

    async fn until_work(&self) {
        let has_work = |state: &State| state.waiting() > 0 || state.is_ending();
        if !self.wait(RECOUNT_EVERY, has_work).await
            && !self.is_flushed
            && self.read(|state| state.destination.uses_disk)
        {
            self.recount().await;
        }
    }

    /// Waits until a batch is due, and sends it. Returns `None` if there is none for a while.
    async fn send_next_batch(&mut self) -> Option<Fate> {
        self.until_work().await;
        self.overdue = self.overdue.min(self.read(State::waiting));
        if self.read(State::waiting) == 0 {
            return None;
        }
        let batching = self.read(|state| state.destination.batching());
        let limit = self.limit.min(batching.size);
        if self.overdue == 0 {
            self.wait(batching.delay, |state| state.is_due(limit)).await;
            self.overdue = self.read(State::waiting);
        }

        self.state.send_modify(|state| state.is_redirected = false);
        let destination = self.read(|state| Arc::clone(&state.destination));
        let outcome = if self.read(|state| state.memory().is_empty()) {
            self.send_from_disk(&destination, limit).await
        } else {
            self.send_from_memory(&destination, limit).await
        };
        Some(outcome.unwrap_or_else(|error| {
            self.health.report_store(&self.store.path(), Some(error));
            Fate::Kept(Duration::ZERO)
        }))
    }

    async fn send_from_memory(&mut self, destination: &Destination, limit: usize) -> Result<Fate> {
        let batch = self.read(|state| {
            take_batch(
                state.memory().iter().map(|span| Ok(span.record.clone())),
                limit,
            )
        })?;
        let count = batch.len();
        let fate = self.send(destination, batch).await;
        if !matches!(fate, Fate::Accepted | Fate::Dropped) {
            return Ok(fate);
        }

        let mut spans = Vec::new();
        self.state
            .send_modify(|state| spans = state.take_first(count));
        if fate == Fate::Dropped {
            for span in &spans {
                span.fail();
            }
            return Ok(fate);
        }
        if self.store.has_folder() {
            let marks: Vec<Mark> = spans.iter().flat_map(|span| &span.marks).copied().collect();
            let dialect = self.dialect;
            let noted = self
                .store
                .run(move |store| store.add(&marks, dialect, &[]))
                .await;
            self.health.report_store(&self.store.path(), noted.err());
        }
        spans.into_iter().for_each(Outgoing::acknowledge);
        Ok(fate)
    }

    fn end_flush_if_done(&mut self, has_failed: bool) {
        self.state.send_if_modified(|state| {
            let is_empty = state.memory().is_empty();
            let is_done = |asked_at: Instant| {
                has_failed
                    || (is_empty && (state.on_disk == 0 || asked_at.elapsed() > FLUSH_STORE_FOR))
            };
            let Some(flush) = state.flush.take_if(|flush| is_done(flush.asked_at)) else {
                return false;
            };
            // A request that the end of the process cut short would be made again.
            state.on_disk = 0;
            self.is_flushed = true;
            // The send fails if the caller has stopped waiting.
            let _ = flush.done.send(());
            true
        });
    }

    /// Gives up the spans in memory. Those on disk stay, in case the backend comes back.
    fn retire(&self) {
        self.state.send_modify(|state| {
            let spans = state.take_first(state.memory().len());
            for span in &spans {
                span.fail();
            }
        });
        self.health.forget_backend(self.dialect);
    }
}
