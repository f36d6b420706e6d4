//! Stores, which keep the queues of durable observers through a restart of the broker.
//!
//! The delivery thread hands events to the [`StoreHandle`]. A [`Store`], on a thread of its own,
//! writes each [`Append`] down and reports that it is done. Later it *feeds* them to
//! the observer's sidecar, and removes each one when the observer has answered it.
//!
//! | File | Job |
//! |---|---|
//! | `handle.rs` | chooses the store, and runs its thread |
//! | `pending/` | bounds what waits for the store, and notes in the ledger what is at risk |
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
//! 3. In `handle.rs`, add the variant to `Launcher::run` and to `is_partitioned`.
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
//! `EmbeddedStore::new` choose between that disk and `Sqlite`.

mod destination;
mod embedded;
mod handle;
#[cfg(feature = "nats")]
mod nats;
mod pending;

use hookwire_core::{item::Item, plugin::QueueName};
use tokio::sync::{mpsc, oneshot};

pub(crate) use self::{
    handle::{Arrivals, StoreHandle},
    pending::{Safety, Ticket},
};

use self::destination::Destinations;

/// The name under which `status` lists a problem with a store.
const PART: &str = "store";

/// Events and gaps that are to be added to the end of one queue.
struct Append {
    queue: QueueName,
    items: Vec<Item>,
    done: Done,
}

/// How a store says that an append is safe. Dropping this says nothing.
struct Done(Box<dyn FnOnce() + Send + Sync>);

impl Done {
    fn new(report: impl FnOnce() + Send + Sync + 'static) -> Self {
        Self(Box::new(report))
    }

    fn report(self) {
        (self.0)();
    }
}

/// What the delivery thread asks of a store.
enum Request {
    /// Make these appends, in order.
    Append(Vec<Append>),
    /// Feed these destinations from now on. Another deployment is in force.
    Switch(Destinations),
    /// Feed nothing more, but go on storing and taking acknowledgements. The broker is stopping,
    /// and what is stored can wait for the next one.
    StopFeeding,
    /// Overwrite whatever is left of the records that have been removed.
    Scrub(Scrubbed),
}

/// Takes the outcome of a scrub. An error says why traces of removed records may be left.
pub(crate) type Scrubbed = oneshot::Sender<Result<(), String>>;

/// Keeps durable queues, and feeds each one to its observer.
///
/// To feed a record, get its queue's destination from [`Destinations::find`], and call
/// [`Destination::feed`] with the item and a [`StoredRecord`]. That holds a number of the store's
/// choosing, and the store's own implementation of [`Ack`], which is later called with the number.
///
/// # What a store must guarantee
///
/// 1. **An append is done only when it is safe.** Call [`Done::report`] once each item would
///    survive a crash, or once a gap has taken its place. That may take as long as it needs. A gap
///    that the store holds only in memory must first be [noted in the ledger], and stays noted
///    until it is written or its observer has answered it.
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
/// 7. **A failure is reported and survived.** Tell `hookwire status` through
///    [`Destination::report`], and try again. Every [known](Destinations::known) queue needs a
///    report, or its observer is shown as starting.
///
/// [noted in the ledger]: crate::ledger::Ledger::note_unwritten
/// [`Ack`]: crate::sidecar::Ack
/// [`StoredRecord`]: crate::sidecar::StoredRecord
/// [`Ack::ack`]: crate::sidecar::Ack::ack
/// [`Destination::feed`]: destination::Destination::feed
/// [`Destination::report`]: destination::Destination::report
trait Store: Send + 'static {
    /// Serves `requests` in order until the channel closes, then records the last acknowledgements
    /// and returns. The broker's stop waits for that, so it must not take long.
    ///
    /// This runs on a thread of its own, and may block it on a disk.
    fn run(
        self,
        destinations: Destinations,
        requests: mpsc::Receiver<Request>,
    ) -> impl Future<Output = ()> + Send;
}

#[cfg(test)]
mod testing;
#[cfg(test)]
mod tests;
