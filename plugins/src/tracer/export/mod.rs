//! Keeps each span until its backend has accepted it, or has refused it for good.
//!
//! Where a span waits depends on how many backends the profile has.
//!
//! - With one, the span waits in memory, and its events stay unacknowledged. While the backend
//!   fails, later events are given back for a retry, so the backlog is the broker's queue.
//! - With two, that one queue could not move on for either backend alone. So the span is put in the
//!   `store`, once for each, and its events are acknowledged. If that fails, it waits in memory.
//!
//! Either way the store remembers the span's marks, by which a repeat is known after a restart.

mod record;
mod state;
mod store;
mod worker;

use std::sync::Arc;

use hookwire_sdk::{Result, Retry};
use prost::Message;
use tokio::{
    sync::{oneshot, watch},
    time::Instant,
};

use super::{
    backend::Dialect,
    health::Health,
    langfuse, otlp,
    span::{Kind, Mark, Span, derive_id},
};
use record::{Outgoing, Record};
pub(super) use state::Destination;
use state::{Flush, State};
pub(super) use store::Store;
use worker::Worker;

/// A handle to the task that exports to one backend. The task ends after [`Self::retire`].
pub(super) struct Exporter {
    pub(super) dialect: Dialect,
    state: watch::Sender<State>,
    store: Arc<Store>,
    health: Arc<Health>,
}

impl Exporter {
    /// `on_disk` spans wait in the store already.
    pub(super) fn start(
        destination: Destination,
        on_disk: usize,
        store: Arc<Store>,
        health: Arc<Health>,
    ) -> Self {
        let dialect = destination.dialect;
        health.set_busy(dialect, on_disk > 0);
        let state = watch::Sender::new(State::new(destination, on_disk));
        let worker = Worker::new(state.clone(), Arc::clone(&store), Arc::clone(&health));
        tokio::spawn(worker.run());
        Self {
            dialect,
            state,
            store,
            health,
        }
    }

    /// Sends all further spans to another backend of the same dialect, and also those that wait.
    pub(super) fn redirect(&self, destination: Destination) {
        self.state.send_modify(|state| {
            state.destination = Arc::new(destination);
            state.is_redirected = true;
            state.failure = None;
        });
    }

    /// Makes the next failure the last, because the profile has no such backend any more.
    pub(super) fn retire(&self) {
        self.state.send_modify(|state| state.is_retired = true);
    }

    /// Waits until there is room for more spans. Asks for a retry instead, if the spans in memory
    /// cannot be sent.
    pub(super) async fn until_room(&self) -> Result<()> {
        let mut state = self.state.subscribe();
        let state = state
            .wait_for(|state| state.has_room() || state.failure.is_some())
            .await?;
        match &state.failure {
            Some(failure) if !state.memory().is_empty() => Err(Retry::new(failure).into()),
            _ => Ok(()),
        }
    }

    /// Puts spans in the backend's dialect. If the result is dropped, their events come again.
    pub(super) fn encode(&self, spans: &[Span]) -> Vec<Outgoing> {
        let destination = Arc::clone(&self.state.borrow().destination);
        let settings = &destination.settings;
        // A backend at another address has not had the span.
        let address = destination
            .backend
            .as_ref()
            .map_or("", |it| it.target.url.as_str());
        let key = self.dialect.key();
        let for_backend = |mark: &Mark| derive_id(&[mark, key.as_bytes(), address.as_bytes()]);

        let encode = |span: &Span| {
            let mut record = Record::default();
            match (&span.kind, self.dialect) {
                (Kind::Score(score), Dialect::Langfuse) => {
                    record.score = Some(langfuse::score(span, score, settings).to_string());
                }
                _ => record.span = Some(otlp::encode_span(span, self.dialect, settings)),
            }
            let holds = span.events.holds().iter();
            Outgoing {
                record,
                marks: span.marks.iter().map(for_backend).collect(),
                holds: holds.map(|hold| hold.clone().explicit()).collect(),
            }
        };
        spans.iter().map(encode).collect()
    }

    /// Queues the spans that the backend has not had before.
    pub(super) async fn send(&self, mut spans: Vec<Outgoing>) {
        if !spans.is_empty() && self.store.has_folder() {
            let outcome = self.pass_through_store(&mut spans).await;
            self.health.report_store(&self.store.path(), outcome.err());
        }
        if !spans.is_empty() {
            self.state.send_modify(|state| state.push(spans));
        }
    }

    /// Takes the repeats out of `spans`, and the others too if they are to wait on disk.
    async fn pass_through_store(&self, spans: &mut Vec<Outgoing>) -> Result<()> {
        let marks: Vec<Vec<Mark>> = spans.iter().map(|span| span.marks.clone()).collect();
        let are_known = self.store.run(move |store| store.are_known(&marks)).await?;
        let mut are_known = are_known.into_iter();
        let repeats = spans.extract_if(.., |_| are_known.next() == Some(true));
        repeats.for_each(Outgoing::acknowledge);
        if spans.is_empty() || !self.state.borrow().destination.uses_disk {
            return Ok(());
        }

        let dialect = self.dialect;
        let marks: Vec<Mark> = spans.iter().flat_map(|span| &span.marks).copied().collect();
        let records: Vec<_> = spans
            .iter()
            .map(|span| span.record.encode_to_vec())
            .collect();
        self.store
            .run(move |store| store.add(&marks, dialect, &records))
            .await?;
        self.state.send_modify(|state| {
            state.on_disk += spans.len();
            self.health.set_busy(dialect, true);
        });
        spans.drain(..).for_each(Outgoing::acknowledge);
        Ok(())
    }

    /// Waits until the spans in memory have been sent, or until an attempt has failed. The events
    /// of a span that is left stay unacknowledged, so the tracer's next process gets them.
    pub(super) async fn flush(&self) {
        let (done, flushed) = oneshot::channel();
        let asked_at = Instant::now();
        self.state
            .send_modify(|state| state.flush = Some(Flush { asked_at, done }));
        // This fails if another flush has taken this one's place.
        let _ = flushed.await;
    }
}
