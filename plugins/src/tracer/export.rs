//! Gathers the spans for one backend into batches, and retries each batch until the backend has
//! accepted it or refused it for good.
//!
//! A span's events stay unacknowledged until then. If the span is refused, they count as failed.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use backon::{BackoffBuilder, ExponentialBuilder};
use hookwire_sdk::{Hold, Profile, Result};
use opentelemetry_proto::tonic::trace::v1::Span as OtlpSpan;
use parking_lot::Mutex;
use prost::Message;
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, sleep, timeout_at},
};

use super::{
    backend::{Backend, Outcome},
    otlp,
    settings::Settings,
    span::Span,
    target::{Dialect, Target},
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

/// What is wrong with each of a profile's backends. `hookwire status` shows them as one line.
pub(super) struct Problems {
    profile: Arc<Profile>,
    by_backend: Mutex<BTreeMap<Dialect, String>>,
}

impl Problems {
    pub(super) fn new(profile: &Arc<Profile>) -> Self {
        Self {
            profile: Arc::clone(profile),
            by_backend: Mutex::default(),
        }
    }

    /// Sets or clears a backend's problem. Only a change is logged.
    fn set(&self, backend: Dialect, problem: Option<String>) {
        let mut by_backend = self.by_backend.lock();
        if by_backend.get(&backend) == problem.as_ref() {
            return;
        }

        let profile = self.profile.name();
        if let Some(problem) = problem {
            eprintln!("{profile}: {problem}");
            by_backend.insert(backend, problem);
        } else {
            eprintln!("{profile}: the backend takes spans again");
            by_backend.remove(&backend);
        }
        let problems: Vec<&str> = by_backend.values().map(String::as_str).collect();
        self.profile.report_problem(Some(&problems.join("; ")));
    }
}

/// A span on its way, with the events that stay unacknowledged until it is dropped.
struct Outgoing {
    span: OtlpSpan,
    holds: Vec<Hold>,
}

enum Command {
    Send(Box<Outgoing>),
    /// Send the present batch now, and then say so.
    Flush(oneshot::Sender<()>),
}

/// A handle to the task that exports to one backend. The task ends when the handle is dropped.
pub(super) struct Exporter {
    dialect: Dialect,
    settings: Arc<Settings>,
    commands: mpsc::Sender<Command>,
}

impl Exporter {
    pub(super) fn start(
        target: Target,
        settings: Arc<Settings>,
        problems: Arc<Problems>,
    ) -> Result<Self> {
        let dialect = target.dialect;
        let worker = Worker {
            backend: Backend::new(target)?,
            settings: Arc::clone(&settings),
            problems,
        };
        let (commands, receiver) = mpsc::channel(BATCH_SPANS);
        tokio::spawn(worker.run(receiver));
        Ok(Self {
            dialect,
            settings,
            commands,
        })
    }

    /// Queues spans. This waits while one batch is being tried and the next is full, which leaves
    /// the backlog in the broker.
    pub(super) async fn send(&self, spans: &[Span]) -> Result<()> {
        for span in spans {
            let outgoing = Outgoing {
                span: otlp::encode_span(span, self.dialect, &self.settings),
                holds: span.events.holds().to_vec(),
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
    backend: Backend,
    settings: Arc<Settings>,
    problems: Arc<Problems>,
}

impl Worker {
    async fn run(self, mut commands: mpsc::Receiver<Command>) {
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
    }

    /// Returns when each span has been accepted or refused for good, however long that takes.
    async fn deliver(&self, batch: Vec<Outgoing>) {
        let mut pauses = BACKOFF.build();
        // A stack of the parts that remain, with the earliest spans on top. Dropping a part
        // acknowledges its events.
        let mut parts = vec![batch];
        while let Some(mut part) = parts.pop() {
            let spans = part.iter().map(|outgoing| outgoing.span.clone()).collect();
            let request = otlp::encode_request(spans, &self.settings);
            match self.backend.post(request).await {
                Outcome::Accepted { warning } => {
                    if self.settings.is_debug {
                        eprintln!("sent {} spans to {}", part.len(), self.backend.origin());
                    }
                    self.report(warning);
                }
                Outcome::TryAgain {
                    reason,
                    retry_after,
                } => {
                    self.report(Some(format!(
                        "{reason}; trying again, while the backlog waits in the broker"
                    )));
                    let pause = pauses.next().unwrap_or(MAX_PAUSE);
                    sleep(pause.max(retry_after)).await;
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
        let problem = problem.map(|problem| format!("{} {problem}", self.backend.origin()));
        self.problems.set(self.backend.dialect(), problem);
    }
}
