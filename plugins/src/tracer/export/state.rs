//! What an exporter shares with its worker: the spans that wait, and how the backend is doing.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use tokio::{sync::oneshot, time::Instant};

use super::record::Outgoing;
use crate::tracer::{
    backend::{Backend, Batching, Dialect},
    settings::Settings,
};

/// Spans are sent early once this many wait in the memory of the whole process. Their events are
/// unacknowledged, and if those filled the broker's window, nothing would move until the delay had
/// passed.
const CROWDED: usize = 128;
/// A backend that has yet to take anything may be down. It gets only this many spans, so that the
/// other profiles of a shared tracer still have room in the broker's window.
const QUEUE_UNTIL_PROVEN: usize = 16;

static IN_MEMORY: AtomicUsize = AtomicUsize::new(0);

/// Where an exporter sends its spans, and with what settings.
pub(in crate::tracer) struct Destination {
    pub(in crate::tracer) dialect: Dialect,
    /// The backend, or else the mistake in its settings. Spans wait until that is corrected.
    pub(in crate::tracer) backend: Result<Backend, String>,
    pub(in crate::tracer) settings: Arc<Settings>,
    /// Whether spans wait on disk, so that this backend cannot hold up another.
    pub(in crate::tracer) uses_disk: bool,
}

impl Destination {
    pub(super) fn batching(&self) -> Batching {
        let backend = self.backend.as_ref();
        backend
            .map(|backend| backend.target.batching)
            .unwrap_or_default()
    }

    pub(super) fn name(&self) -> String {
        let backend = self.backend.as_ref();
        backend.map_or_else(|_| self.dialect.key().to_owned(), Backend::name)
    }
}

/// A request to send what waits, because the process is about to end.
pub(super) struct Flush {
    pub(super) asked_at: Instant,
    pub(super) done: oneshot::Sender<()>,
}

pub(super) struct State {
    pub(super) destination: Arc<Destination>,
    /// Whether the destination has changed since the last attempt began.
    pub(super) is_redirected: bool,
    /// The spans in memory, oldest first. A span stays here while it is being sent.
    memory: VecDeque<Outgoing>,
    /// About how many spans wait on disk. This is 0 only if this process has none there.
    pub(super) on_disk: usize,
    /// Why the last attempt has failed, if it has.
    pub(super) failure: Option<String>,
    /// Whether the backend has ever answered for a span.
    pub(super) is_proven: bool,
    pub(super) flush: Option<Flush>,
    /// Whether the profile has no such backend any more.
    pub(super) is_retired: bool,
}

impl State {
    pub(super) fn new(destination: Destination, on_disk: usize) -> Self {
        Self {
            destination: Arc::new(destination),
            is_redirected: false,
            memory: VecDeque::new(),
            on_disk,
            failure: None,
            is_proven: false,
            flush: None,
            is_retired: false,
        }
    }

    pub(super) fn memory(&self) -> &VecDeque<Outgoing> {
        &self.memory
    }

    pub(super) fn push(&mut self, spans: Vec<Outgoing>) {
        IN_MEMORY.fetch_add(spans.len(), Ordering::Relaxed);
        self.memory.extend(spans);
    }

    pub(super) fn take_first(&mut self, count: usize) -> Vec<Outgoing> {
        IN_MEMORY.fetch_sub(count, Ordering::Relaxed);
        self.memory.drain(..count).collect()
    }

    pub(super) fn waiting(&self) -> usize {
        self.memory.len() + self.on_disk
    }

    pub(super) fn has_room(&self) -> bool {
        let queue = self.destination.batching().queue;
        let queue = if self.is_proven {
            queue
        } else {
            queue.min(QUEUE_UNTIL_PROVEN)
        };
        self.memory.len() < queue
    }

    /// Whether the worker is to wait no longer, neither for more spans nor after a failure.
    pub(super) fn is_ending(&self) -> bool {
        self.flush.is_some() || self.is_retired
    }

    /// Whether a batch of up to `limit` spans is to be sent before its delay has passed.
    pub(super) fn is_due(&self, limit: usize) -> bool {
        let is_crowded = !self.memory.is_empty() && IN_MEMORY.load(Ordering::Relaxed) >= CROWDED;
        self.waiting() >= limit || !self.has_room() || is_crowded || self.is_ending()
    }
}
