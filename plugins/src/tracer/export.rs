//! Gathers the spans for one backend into batches, and retries each batch until the backend has
//! accepted it or refused it for good.
//!
//! A span's events stay unacknowledged until then. If the span is refused, they count as failed.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
    time::Duration,
};

use backon::{BackoffBuilder, ExponentialBuilder};
use hookwire_sdk::{Hold, Result};
use opentelemetry_proto::tonic::trace::v1::Span as OtlpSpan;
use prost::Message;
use tokio::{
    sync::{mpsc, oneshot, watch},
    time::{Instant, sleep, timeout_at},
};

use super::{
    backend::{Backend, Outcome},
    otlp,
    problems::{Part, Problems},
    settings::Settings,
    span::Span,
    target::Dialect,
};

/// A batch is sent once it has this size. With one more span it is still under Langfuse's 5 MB.
const BATCH_BYTES: usize = 1 << 20;
/// A batch is sent once all batches of the process together hold this many spans. Their events are
/// unacknowledged, and if those filled the broker's window, nothing would move until the delay had
/// passed.
const BATCH_SPANS: usize = 128;
/// A batch is sent at the latest this long after its first span came.
const BATCH_DELAY: Duration = Duration::from_millis(500);

const MAX_PAUSE: Duration = Duration::from_secs(15);
/// The pauses between retries. Jitter lengthens each by up to its own length, so the first is 250
/// to 500 ms, and none is over `MAX_PAUSE`.
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(250))
    .with_max_delay(Duration::from_millis(7500))
    .with_jitter()
    .without_max_times();

/// The number of spans in all the batches that are being gathered.
static GATHERED_SPANS: AtomicUsize = AtomicUsize::new(0);

/// A span on its way, with the events that stay unacknowledged until it has been sent.
struct Outgoing {
    span: OtlpSpan,
    holds: Vec<Hold>,
}

/// Where an exporter sends its spans, and with what settings.
pub(super) struct Destination {
    pub(super) backend: Backend,
    pub(super) settings: Arc<Settings>,
}

enum Command {
    Send(Box<Outgoing>),
    /// Send the present batch now, and then say so.
    Flush(oneshot::Sender<()>),
}

/// A handle to the task that exports to one backend. The task ends when the handle is dropped.
pub(super) struct Exporter {
    destination: watch::Sender<Arc<Destination>>,
    is_retired: Arc<AtomicBool>,
    commands: mpsc::Sender<Command>,
}

impl Exporter {
    pub(super) fn start(destination: Destination, problems: Arc<Problems>) -> Self {
        let destination = watch::Sender::new(Arc::new(destination));
        let is_retired = Arc::default();
        let worker = Worker {
            is_retired: Arc::clone(&is_retired),
            destination: destination.subscribe(),
            problems,
        };
        let (commands, receiver) = mpsc::channel(BATCH_SPANS);
        tokio::spawn(worker.run(receiver));
        Self {
            destination,
            is_retired,
            commands,
        }
    }

    pub(super) fn dialect(&self) -> Dialect {
        self.destination.borrow().backend.dialect()
    }

    /// Sends all further spans to another backend of the same dialect, and also those that wait.
    pub(super) fn redirect(&self, destination: Destination) {
        self.destination.send_replace(Arc::new(destination));
    }

    /// Makes each batch's next attempt its last, because the profile has no such backend any more.
    pub(super) fn retire(&self) {
        self.is_retired.store(true, Ordering::Relaxed);
        self.destination.send_modify(|_| {});
    }

    /// Queues spans. This waits while one batch is being tried and the next is full, which leaves
    /// the backlog in the broker.
    pub(super) async fn send(&self, spans: &[Span]) -> Result<()> {
        let settings = Arc::clone(&self.destination.borrow().settings);
        for span in spans {
            let holds = span.events.holds().iter();
            let outgoing = Outgoing {
                span: otlp::encode_span(span, self.dialect(), &settings),
                holds: holds.map(|hold| hold.clone().explicit()).collect(),
            };
            self.commands
                .send(Command::Send(Box::new(outgoing)))
                .await?;
        }
        Ok(())
    }

    /// Waits until every queued span has been accepted or refused.
    pub(super) async fn flush(&self) -> Result<()> {
        let (flushed, done) = oneshot::channel();
        self.commands.send(Command::Flush(flushed)).await?;
        Ok(done.await?)
    }
}

#[derive(Default)]
struct Batch {
    spans: Vec<Outgoing>,
    /// Whoever asked for the flush that ended this batch.
    flushed: Option<oneshot::Sender<()>>,
}

impl Batch {
    /// Gathers spans, from `first` on, until the batch is full, due or flushed.
    async fn gather(first: Command, commands: &mut mpsc::Receiver<Command>) -> Self {
        let due = Instant::now() + BATCH_DELAY;
        let mut batch = Self::default();
        let mut bytes = 0;
        let mut command = first;
        loop {
            match command {
                Command::Send(outgoing) => {
                    bytes += outgoing.span.encoded_len();
                    batch.spans.push(*outgoing);
                }
                Command::Flush(flushed) => {
                    batch.flushed = Some(flushed);
                    break;
                }
            }
            let gathered = GATHERED_SPANS.fetch_add(1, Ordering::Relaxed) + 1;
            if gathered >= BATCH_SPANS || bytes >= BATCH_BYTES {
                break;
            }
            match timeout_at(due, commands.recv()).await {
                Ok(Some(next)) => command = next,
                Ok(None) | Err(_) => break,
            }
        }
        GATHERED_SPANS.fetch_sub(batch.spans.len(), Ordering::Relaxed);
        batch
    }
}

/// The task behind an [`Exporter`].
struct Worker {
    destination: watch::Receiver<Arc<Destination>>,
    is_retired: Arc<AtomicBool>,
    problems: Arc<Problems>,
}

impl Worker {
    async fn run(mut self, mut commands: mpsc::Receiver<Command>) {
        while let Some(first) = commands.recv().await {
            let batch = Batch::gather(first, &mut commands).await;
            if !batch.spans.is_empty() {
                self.deliver(batch.spans).await;
            }
            if let Some(flushed) = batch.flushed {
                // The send fails if the caller has stopped waiting.
                let _ = flushed.send(());
            }
        }
        // The profile has no such backend any more, so its problem is over.
        self.report(None);
    }

    /// Returns when each span has been accepted or refused for good, however long that takes.
    async fn deliver(&mut self, batch: Vec<Outgoing>) {
        let mut pauses = BACKOFF.build();
        // A stack of the parts that remain, with the earliest spans on top.
        let mut parts = vec![batch];
        while let Some(mut part) = parts.pop() {
            let spans = part.iter().map(|outgoing| outgoing.span.clone()).collect();
            let destination = Arc::clone(&self.destination.borrow_and_update());
            let Destination { backend, settings } = &*destination;
            let request = otlp::encode_request(spans, settings);
            match backend.post(request).await {
                Outcome::Accepted { warning } => {
                    if settings.is_debug {
                        eprintln!("sent {} spans to {}", part.len(), backend.origin());
                    }
                    self.report(warning);
                    for hold in part.into_iter().flat_map(|outgoing| outgoing.holds) {
                        hold.acknowledge();
                    }
                }
                Outcome::TryAgain { reason, .. } if self.is_retired.load(Ordering::Relaxed) => {
                    self.give_up(part, &reason);
                }
                Outcome::TryAgain {
                    reason,
                    retry_after,
                } => {
                    self.report(Some(format!(
                        "{reason}; trying again, while the backlog waits in the broker"
                    )));
                    let pause = pauses.next().unwrap_or(MAX_PAUSE);
                    // New settings end the pause, since they may be the remedy.
                    tokio::select! {
                        () = sleep(pause.max(retry_after)) => {}
                        Ok(()) = self.destination.changed() => {}
                    }
                    parts.push(part);
                }
                Outcome::TooLarge if part.len() > 1 => {
                    let second_half = part.split_off(part.len() / 2);
                    parts.push(second_half);
                    parts.push(part);
                }
                Outcome::TooLarge => {
                    self.give_up(part, "finds a single span too large; lower `max_chars`")
                }
                Outcome::Refused { reason } => self.give_up(part, &reason),
            }
        }
    }

    fn give_up(&self, spans: Vec<Outgoing>, reason: &str) {
        self.report(Some(format!("{reason}; those spans are lost")));
        for outgoing in &spans {
            for hold in &outgoing.holds {
                hold.fail();
            }
        }
    }

    fn report(&self, problem: Option<String>) {
        let backend = &self.destination.borrow().backend;
        let problem = problem.map(|problem| format!("{} {problem}", backend.origin()));
        self.problems.set(Part::Backend(backend.dialect()), problem);
    }
}
