//! Durable delivery: the seam between the delivery thread and a store, which is embedded or on NATS.

mod embedded;
mod nats;
mod outlet;

use std::{
    path::PathBuf,
    sync::Arc,
    thread::{self, JoinHandle},
    time::Duration,
};

use embedded::Embedded;
use hookwire_sdk::Home;
use nats::Nats;
pub(crate) use outlet::Receipt;
use outlet::{FindOutlet, Outlet, Outlets, Returns};
use tokio::sync::{OwnedSemaphorePermit, mpsc};

use crate::{
    config::Delivery,
    delivery::{Item, Ledger, QueueLimits},
    routing::Table,
};

/// Beyond this the delivery thread waits, though the room that it admits runs out first.
const WAITING_BATCHES: usize = 4096;

/// One observer's queue in one profile.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct QueueName {
    pub(crate) plugin: String,
    pub(crate) profile: String,
}

/// The limits of one such queue.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Retention {
    pub(crate) limits: QueueLimits,
    pub(crate) age: Duration,
}

impl Default for Retention {
    fn default() -> Self {
        Self {
            limits: QueueLimits {
                bytes: 1 << 30,
                ..QueueLimits::NONE
            },
            age: Duration::from_secs(7 * 24 * 3600),
        }
    }
}

/// An event or a gap for a durable queue.
pub(crate) type Arrival = (QueueName, Item);

type Acknowledge = Box<dyn FnOnce() + Send>;

/// Arrivals that are acknowledged together.
pub(crate) struct Batch {
    pub(crate) arrivals: Vec<Arrival>,
    /// Its acknowledgement must also wait for all that came before it.
    pub(crate) follows_all: bool,
    /// Called once they are stored, or have become a gap.
    pub(crate) acknowledge: Acknowledge,
    /// Holding this slows the sources down.
    pub(crate) room: Option<OwnedSemaphorePermit>,
}

enum Request {
    Store(Batch),
    Switch(Outlets),
    /// What is stored can wait for the next broker.
    StopFeeding,
}

/// Keeps each queue's arrivals, and feeds them to its outlet in order until their receipts come back. Whatever it loses
/// becomes a gap.
trait Store: Send + 'static {
    /// Serves until `requests` closes, on a thread of its own, which is unparked at each request.
    fn run(self, outlets: Outlets, requests: mpsc::Receiver<Request>);
}

/// A store at work.
struct Running {
    requests: mpsc::Sender<Request>,
    thread: JoinHandle<()>,
}

impl Running {
    fn start(store: impl Store, outlets: Outlets) -> Self {
        let (requests, waiting) = mpsc::channel(WAITING_BATCHES);
        let thread = thread::Builder::new()
            .name("store".to_owned())
            .spawn(move || store.run(outlets, waiting));
        Self {
            requests,
            thread: thread.expect("the system can start a thread"),
        }
    }

    fn send(&self, request: Request) {
        // If the thread is gone, nothing is acknowledged, and the sources keep their events.
        if self.requests.blocking_send(request).is_ok() {
            self.thread.thread().unpark();
        }
    }

    /// Lets it note what has been acknowledged. Receipts that are dropped later remove nothing.
    fn close(self) {
        drop(self.requests);
        self.thread.thread().unpark();
        if self.thread.join().is_err() {
            tracing::error!("the store's thread had failed");
        }
    }
}

/// The way to the store. None runs unless an observer is durable, or once was.
pub(crate) struct Durable {
    folder: PathBuf,
    store: Option<Running>,
}

impl Durable {
    pub(crate) fn new(table: Arc<Table>, home: &Home) -> Self {
        let mut durable = Self {
            folder: home.data_dir().join("queues.d"),
            store: None,
        };
        durable.switch(table);
        durable
    }

    /// Has the queues lead to this table's observers.
    pub(crate) fn switch(&mut self, table: Arc<Table>) {
        let (config, outlets) = (Arc::clone(&table.config), Outlets::of(table));
        let is_wanted = config
            .plugins()
            .any(|plugin| matches!(plugin.delivery, Delivery::Durable(_)));
        match (&self.store, &config.nats) {
            (Some(store), _) => store.send(Request::Switch(outlets)),
            (None, Some(settings)) if is_wanted => {
                if self.folder.exists() {
                    let folder = self.folder.display();
                    tracing::warn!(
                        "any events in {folder} are kept, and delivered only by a broker without `store.nats`"
                    );
                }
                self.store = Some(Running::start(
                    Nats {
                        settings: settings.clone(),
                        ledger: Ledger::at(self.folder.with_file_name("unpublished.v1")),
                    },
                    outlets,
                ));
            }
            (None, None) if is_wanted || self.folder.exists() => {
                self.store = Some(Running::start(
                    Embedded {
                        folder: self.folder.clone(),
                    },
                    outlets,
                ));
            }
            (None, _) => {}
        }
    }

    pub(crate) fn store(&self, batch: Batch) {
        match &self.store {
            Some(store) if batch.follows_all || !batch.arrivals.is_empty() => {
                store.send(Request::Store(batch))
            }
            _ => (batch.acknowledge)(),
        }
    }

    pub(crate) fn stop_feeding(&self) {
        self.store
            .iter()
            .for_each(|store| store.send(Request::StopFeeding));
    }

    pub(crate) fn close(&mut self) {
        self.store.take().into_iter().for_each(Running::close);
    }
}

#[cfg(test)]
mod tests;
