//! What the other threads hand to the delivery thread.

use std::sync::Arc;

use hookwire_core::sources::HangUp;
use hookwire_proto::v1::{Event, OpenSession, PublishRequest, Source};
use indexmap::IndexSet;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use crate::deployment::Deployment;

/// A batch of one source's entries.
pub(crate) struct SourceBatch {
    pub(crate) source: Arc<Source>,
    /// Whether the batch is the first on its stream.
    pub(crate) is_first: bool,
    /// The flag that is set if the source closes that stream.
    pub(crate) hang_up: HangUp,
    pub(crate) request: PublishRequest,
}

pub(super) enum Work {
    Batch(SourceBatch),
    /// The event of a unary `Decide`.
    Unary {
        event: Box<Event>,
        is_standalone: bool,
    },
    /// A new deployment is being put in force.
    Switch(Arc<Deployment>),
    /// The broker is stopping, so the observers are to be fed nothing more from the store.
    Drain,
    /// The observers' processes have ended.
    Finish,
}

pub(super) struct Job {
    pub(super) work: Work,
    pub(super) done: oneshot::Sender<Vec<OpenSession>>,
    /// The room that the work takes. It is held until the work is stored, which slows the sources
    /// down to the speed of the store.
    pub(super) room: Option<OwnedSemaphorePermit>,
}

/// The profiles that have lost a unary event for lack of room. The delivery thread turns each into
/// a gap at its next tick. Only a profile that has observers gets here.
pub(super) type OverflowedProfiles = Arc<Mutex<IndexSet<String>>>;
