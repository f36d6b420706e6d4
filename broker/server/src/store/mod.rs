//! Stores, which keep the queues of durable observers through a restart of the broker.
//!
//! The delivery thread hands each [`Batch`] of events to the [`StoreHandle`]. A [`Store`], on a
//! thread of its own, writes the events down and acknowledges the batch. Later it *feeds* them to
//! the observer's sidecar, and removes each one when the observer has answered it.
//!
//! | File | Job |
//! |---|---|
//! | `handle.rs` | chooses the store, and runs its thread |
//! | `destination.rs` | where each queue leads, and what a reload does to that |
//! | `embedded/` | the store in a SQLite database in the home folder |
//! | `nats/` | the store on NATS JetStream, which a fleet shares |
//! | `tests.rs` | the contract tests, which every store must pass |
//!
//! # Adding a store
//!
//! 1. In the configuration crate, add a variant to the enum `Store` in
//!    `broker/config/src/store/mod.rs`. Have `Store::read` accept its key, and refuse it beside
//!    another store's key. Add the variant to `Store::delivers`. `nats.rs` in the same folder shows
//!    how to read settings, whose type that crate's `lib.rs` must export.
//! 2. Add a module here with a type that implements the trait [`Store`]. The trait's comment lists
//!    what the store must guarantee. `embedded/mod.rs` has the loop over the requests, and
//!    `embedded/backlog/feeding.rs` feeds the records. `nats/mod.rs` shows how to use an async
//!    client.
//! 3. In `handle.rs`, add the variant to `StoreHandle::start_store` and to `is_partitioned`.
//! 4. In `tests.rs`, add a variant to `Backend`, start the store in `Backend::start`, and add a
//!    test to the macro `on_every_store`. If you call that test `on_acme`, then
//!    `cargo test -p hookwire-server on_acme` runs the contract on your store alone.
//!    `cargo test -p hookwire-server --all-features store::tests` runs it on every store, and needs
//!    `nats-server`.
//! 5. If the store brings a large dependency, put it behind a Cargo feature, as `nats` is in the
//!    manifests of `broker`, `broker/config` and `broker/server`.
//! 6. Describe the new key in `docs/configuration.md`, and list the stored format in
//!    `docs/architecture.md`.
//!
//! Another local database needs less than a whole store. Implement `Disk` in `embedded/disk.rs`,
//! and the embedded store supplies the limits, the expiry and the gaps. In place of step 2, have
//! `EmbeddedStore::run` choose between that disk and `Sqlite`.

mod destination;
mod embedded;
mod handle;
#[cfg(feature = "nats")]
mod nats;

use hookwire_core::item::Item;
use tokio::sync::{OwnedSemaphorePermit, mpsc};

pub(crate) use self::handle::StoreHandle;

use self::destination::Destinations;

/// How many requests may wait for a store. Beyond this the delivery thread would block, but the
/// sources run out of [room](Batch::room) first.
const MAX_WAITING_REQUESTS: usize = 4096;

/// Names the durable queue of one observer in one profile.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct QueueName {
    pub(crate) plugin: String,
    pub(crate) profile: String,
}

/// An event or a gap, with the queue that it is for.
pub(crate) type Arrival = (QueueName, Item);

/// Tells a source that it may forget a batch.
type Acknowledge = Box<dyn FnOnce() + Send>;

/// Arrivals that are acknowledged together.
pub(crate) struct Batch {
    pub(crate) arrivals: Vec<Arrival>,
    /// Whether the acknowledgement must also wait for all earlier batches. A source that reconnects
    /// repeats events that may still be on their way into the store. The repeats are not among the
    /// arrivals, but the acknowledgement covers them.
    pub(crate) follows_all: bool,
    /// To be called once each arrival is stored or has become a gap.
    pub(crate) acknowledge: Acknowledge,
    /// The batch's part of the room that all sources share. Holding it slows the sources down.
    pub(crate) room: Option<OwnedSemaphorePermit>,
}

/// What the delivery thread asks of a store.
enum Request {
    /// Add these arrivals to their queues.
    Store(Batch),
    /// Feed these destinations from now on. Another deployment is in force.
    Switch(Destinations),
    /// Feed nothing more, but go on storing and taking acknowledgements. The broker is stopping,
    /// and what is stored can wait for the next one.
    StopFeeding,
}

/// Keeps durable queues, and feeds each one to its observer.
///
/// To feed a record, get its queue's destination from [`Destinations::find`], and call
/// [`Destination::feed`] with the item and a [`StoredRecord`]. That holds a number of the store's
/// choosing, and the store's own implementation of [`Ack`], which is later called with the number.
///
/// # What a store must guarantee
///
/// 1. **A batch is acknowledged only when it is safe.** Call [`Batch::acknowledge`] once each
///    arrival would survive a crash, or once a gap has taken its place. A store that cannot write
///    keeps that gap in memory, and writes it as soon as it can. A batch with
///    [`Batch::follows_all`] also waits for all earlier batches.
/// 2. **Items are fed in order**, through [`Destination::feed`]. A store that splits a queue keeps
///    the order among the events with the same `session`.
/// 3. **A record is removed only after [`Ack::ack`]**, or when a gap takes its place. A record that
///    was fed and never acknowledged is fed again after a restart.
/// 4. **Every loss becomes a gap** (promise P7), with its count if that is known. This holds for
///    what exceeds the queue's [retention](destination::Destination::retention), and for what the
///    store fails to write or to read. No event is counted by two gaps.
/// 5. **Only a bounded part of a queue is fed at a time.** The sidecar sets no limit of its own.
/// 6. **A switch loses nothing.** Unless [`Destinations::keeps_fed_records`] says otherwise, forget
///    what was fed, and feed it again. A queue with no destination keeps its records.
/// 7. **Replaced [`Destinations`] are dropped at once**, since they keep old sidecars running.
/// 8. **A failure is reported and survived.** Tell `hookwire status` through
///    [`Destination::report`], and try again. Hold [`Batch::room`] only briefly, because the other
///    observers need that room too (promise P8).
///
/// [`Ack`]: crate::sidecar::Ack
/// [`StoredRecord`]: crate::sidecar::StoredRecord
/// [`Ack::ack`]: crate::sidecar::Ack::ack
/// [`Destination::feed`]: destination::Destination::feed
/// [`Destination::report`]: destination::Destination::report
trait Store: Send + 'static {
    /// Serves `requests` in order until the channel closes, then records the last acknowledgements
    /// and returns. The broker's stop waits for that, so it must not take long.
    ///
    /// This runs on a thread of its own, and may block. The thread is unparked after each request,
    /// so a store without a runtime can wait with [`std::thread::park_timeout`].
    fn run(self, destinations: Destinations, requests: mpsc::Receiver<Request>);
}

#[cfg(test)]
mod testing;
#[cfg(test)]
mod tests;
