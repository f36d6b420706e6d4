//! What the other threads hand to the delivery thread, and what they get back.

use std::sync::Arc;

use hookwire_core::{plugin::QueueName, sources::HangUp};
use hookwire_proto::{
    canonical::EncodedEvent,
    v1::{OpenSession, Source},
};
use tokio::{
    sync::{OwnedSemaphorePermit, oneshot},
    time::Instant,
};

use super::{batch::Batch, unary_room::UnaryPermit};
use crate::{
    deployment::Deployment,
    ledger::Ledger,
    store::{Safety, Scrubbed, Ticket},
};

/// A batch of one source's entries.
pub(crate) struct SourceBatch {
    pub(crate) source: Arc<Source>,
    /// Whether the batch is the first on its stream.
    pub(crate) is_first: bool,
    /// The flag that is set if the source closes that stream.
    pub(crate) hang_up: HangUp,
    pub(crate) request: Batch,
}

pub(super) enum Work {
    Batch {
        batch: SourceBatch,
        room: OwnedSemaphorePermit,
    },
    /// The event of a unary `Decide`.
    Unary {
        event: Box<EncodedEvent>,
        is_standalone: bool,
        room: UnaryPermit,
    },
    /// Past events for the one observer with this name.
    Backfill {
        plugin: String,
        events: Vec<EncodedEvent>,
        room: OwnedSemaphorePermit,
    },
    /// Somebody wants to know when these queues have stored all that was handed over before.
    Barrier {
        queues: Vec<QueueName>,
        room: OwnedSemaphorePermit,
    },
    /// The store is to overwrite what is left of the events that it has delivered.
    Scrub(Scrubbed),
    /// A new deployment is being put in force.
    Switch(Arc<Deployment>),
    /// The broker is stopping, so the observers are to be fed nothing more from the store.
    Drain,
    /// The observers' processes have ended. The store has until this time to close.
    Finish(Instant),
}

pub(super) struct Job {
    pub(super) work: Work,
    pub(super) done: oneshot::Sender<Handled>,
}

/// Work that is in every queue in memory, and on its way into the durable ones.
pub(crate) struct Handled {
    /// The news of open sessions that the source is to keep.
    pub(crate) news: Vec<OpenSession>,
    pub(super) tickets: Vec<Ticket>,
    pub(super) ledger: Ledger,
}

impl Handled {
    /// Waits until the work may be acknowledged, which is when it is stored and the ledger has all
    /// that is at risk. Once `patience` has ended, the ledger's note for a stalled queue will do.
    pub(crate) async fn until_safe(&self, patience: impl Future<Output = ()>) {
        let stored = async {
            self.until_all(Safety::Stored).await;
            self.ledger.until_written_if_possible().await;
        };
        let noted = async {
            patience.await;
            self.until_all(Safety::Noted).await;
            self.ledger.until_written().await;
        };
        tokio::select! {
            biased;
            () = stored => {}
            () = noted => {}
        }
    }

    pub(super) async fn until_all(&self, wanted: Safety) {
        for ticket in &self.tickets {
            let mut ticket = ticket.clone();
            let is_abandoned = ticket.wait_for(|&safety| safety >= wanted).await.is_err();
            if is_abandoned {
                std::future::pending::<()>().await;
            }
        }
    }
}
