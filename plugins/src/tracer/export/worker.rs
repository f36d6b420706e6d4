//! The task behind an exporter, which sends the first batch that waits until the backend answers.

use std::{sync::Arc, time::Duration};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use hookwire_sdk::{Hold, Result};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

use super::{
    record::{Outgoing, Record, take_batch},
    state::{Destination, State},
    store::{SendingLock, Store},
};
use crate::tracer::{
    backend::{Dialect, Failure, Outcome, Request},
    health::{Health, Part},
    otlp,
    span::Mark,
};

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
    /// How many spans the backend has refused for good.
    dropped: u64,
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
            dropped: 0,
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
        if self.read(State::waiting) == 0 {
            return None;
        }
        let batching = self.read(|state| state.destination.batching());
        let limit = self.limit.min(batching.size);
        self.wait(batching.delay, |state| {
            state.is_due(limit) || state.failure.is_some() || state.is_redirected
        })
        .await;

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
            spans
                .iter()
                .flat_map(|span| &span.holds)
                .for_each(Hold::fail);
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

    async fn send_from_disk(&mut self, destination: &Destination, limit: usize) -> Result<Fate> {
        let dialect = self.dialect;
        let taking = self.store.run(move |store| {
            let Some(lock) = store.try_lock(dialect)? else {
                return Ok(None);
            };
            Ok(Some((store.first(dialect, limit, &lock)?, lock)))
        });
        let Some((batch, lock)) = taking.await? else {
            return Ok(Fate::Kept(Duration::ZERO));
        };

        let count = batch.len();
        let mut fate = Fate::Accepted;
        if count > 0 {
            fate = self.send(destination, batch).await;
        }
        if matches!(fate, Fate::Accepted | Fate::Dropped) {
            self.remove_from_disk(count, lock).await;
            self.recount().await;
        }
        Ok(fate)
    }

    /// This tries until it succeeds, since going on would send the batch again and again.
    async fn remove_from_disk(&self, count: usize, lock: SendingLock) {
        let (dialect, lock) = (self.dialect, Arc::new(lock));
        loop {
            let lock = Arc::clone(&lock);
            match self
                .store
                .run(move |store| store.remove(dialect, count, &lock))
                .await
            {
                Ok(()) => return self.health.report_store(&self.store.path(), None),
                Err(error) => self.health.report_store(&self.store.path(), Some(error)),
            }
            sleep(RECOUNT_EVERY).await;
        }
    }

    async fn recount(&self) {
        let (dialect, before) = (self.dialect, self.read(|state| state.on_disk));
        match self.store.run(move |store| store.count(dialect)).await {
            // A span that was stored meanwhile may be counted twice, but is never left out.
            Ok(counted) => self.state.send_modify(|state| {
                state.on_disk = state.on_disk - before + counted;
                self.health.set_busy(dialect, state.on_disk > 0);
            }),
            Err(error) => self.health.report_store(&self.store.path(), Some(error)),
        }
    }

    async fn send(&mut self, destination: &Destination, batch: Vec<Record>) -> Fate {
        let count = batch.len();
        let backend = match &destination.backend {
            Ok(backend) => backend,
            Err(mistake) => {
                self.state
                    .send_modify(|state| state.failure = Some(mistake.clone()));
                return Fate::Kept(MAX_PAUSE);
            }
        };
        let outcome = backend.send(request(batch, destination)).await;
        let name = destination.name();
        if destination.settings.is_debug && matches!(outcome, Outcome::Accepted { .. }) {
            eprintln!("sent {count} spans to {name}");
        }
        let (fate, problem) = self.handle_outcome(outcome, count, &name);

        let is_kept = matches!(fate, Fate::Kept(_));
        if !is_kept {
            self.pauses = BACKOFF.build();
        }
        self.state.send_modify(|state| {
            // A failure of the former backend says nothing about a new one.
            state.failure = problem.clone().filter(|_| is_kept && !state.is_redirected);
            state.is_proven |= !is_kept;
        });
        if fate != Fate::Split {
            self.health
                .set_problem(Part::Backend(self.dialect), problem);
        }
        fate
    }

    /// Returns what becomes of a batch of `count` spans, and the problem to show.
    fn handle_outcome(
        &mut self,
        outcome: Outcome,
        count: usize,
        name: &str,
    ) -> (Fate, Option<String>) {
        match outcome {
            Outcome::Accepted { rejected, message } => {
                self.limit = self.limit.saturating_mul(2);
                let cause = format!("rejected {rejected} spans: {message}");
                let problem =
                    (rejected > 0 || !message.is_empty()).then(|| format!("{name} {cause}"));
                self.count_dropped(
                    rejected,
                    name,
                    &Failure {
                        cause,
                        remedy: "read its log",
                    },
                );
                (Fate::Accepted, problem)
            }
            Outcome::TryAgain(Failure { cause, remedy }, pause) => {
                let problem = format!("{name} {cause}, so its spans wait; {remedy}");
                (Fate::Kept(pause), Some(problem))
            }
            Outcome::Refused(_) if count > 1 => {
                self.limit = count / 2;
                (Fate::Split, None)
            }
            Outcome::Refused(failure) => {
                self.count_dropped(1, name, &failure);
                let Failure { cause, remedy } = failure;
                (
                    Fate::Dropped,
                    Some(format!("{name} {cause}, so a span is lost; {remedy}")),
                )
            }
        }
    }

    /// The count stays in `status` when the problem has passed.
    fn count_dropped(&mut self, count: u64, name: &str, last: &Failure) {
        if count == 0 {
            return;
        }
        self.dropped = self.dropped.saturating_add(count);
        let (dropped, Failure { cause, remedy }) = (self.dropped, last);
        let warning =
            format!("spans dropped: {dropped}, the last because {name} {cause}; {remedy}");
        self.health
            .set_warning(Part::Backend(self.dialect), Some(warning));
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
            spans
                .iter()
                .flat_map(|span| &span.holds)
                .for_each(Hold::fail);
        });
        self.health.forget_backend(self.dialect);
    }
}

/// A batch is either one score, or only spans.
fn request(mut batch: Vec<Record>, destination: &Destination) -> Request {
    if let Some(score) = batch.first_mut().and_then(|record| record.score.take()) {
        return Request::Score(score);
    }
    let spans = batch.into_iter().filter_map(|record| record.span).collect();
    Request::Spans(otlp::encode_request(spans, &destination.settings))
}
