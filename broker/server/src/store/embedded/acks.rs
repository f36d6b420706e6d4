//! Carries acknowledgements from the sidecars, on any thread, to the store's task.

use std::{
    mem,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::{sidecar::Ack, store::QueueName};

/// The acknowledgements of all queues. There is at most one for each record that has been fed.
#[derive(Default)]
pub(super) struct Inbox {
    acknowledged: Mutex<Vec<Acknowledged>>,
    pub(super) arrived: Notify,
    next_pass: AtomicU64,
}

pub(super) struct Acknowledged {
    pub(super) queue: Arc<QueueName>,
    pub(super) pass: u64,
    pub(super) number: u64,
}

impl Inbox {
    pub(super) fn take(&self) -> Vec<Acknowledged> {
        mem::take(&mut *self.acknowledged.lock())
    }
}

/// Where the records are acknowledged that were fed in one *pass* over a queue. Once the queue has
/// gone back to its oldest record, the earlier pass's acknowledgements are ignored.
pub(super) struct Pass {
    pub(super) id: u64,
    inbox: Arc<Inbox>,
    queue: Arc<QueueName>,
}

impl Pass {
    pub(super) fn new(inbox: Arc<Inbox>, queue: Arc<QueueName>) -> Arc<Self> {
        let id = inbox.next_pass.fetch_add(1, Ordering::Relaxed);
        Arc::new(Self { id, inbox, queue })
    }

    /// Returns another pass over the same queue.
    pub(super) fn next(&self) -> Arc<Self> {
        Self::new(Arc::clone(&self.inbox), Arc::clone(&self.queue))
    }
}

impl Ack for Pass {
    fn ack(&self, number: u64) {
        self.inbox.acknowledged.lock().push(Acknowledged {
            queue: Arc::clone(&self.queue),
            pass: self.id,
            number,
        });
        self.inbox.arrived.notify_one();
    }
}
