//! The delivery thread's handle to the configured store.
//!
//! No store runs unless a plugin is durable, or the home folder has queues from a time when one
//! was. A store that has started runs until the broker stops.

use std::{
    path::PathBuf,
    sync::{Arc, Weak},
    thread::{self, JoinHandle},
};

use hookwire_config::{Config, Store as StoreConfig};
use hookwire_home::Home;
use tokio::sync::mpsc;

#[cfg(feature = "nats")]
use super::nats::NatsStore;
use super::{
    Batch, MAX_WAITING_REQUESTS, Request, Store, destination::Destinations, embedded::EmbeddedStore,
};
use crate::deployment::Deployment;
#[cfg(feature = "nats")]
use crate::ledger::Ledger;

/// The embedded store's folder, in the home's data folder.
const EMBEDDED_FOLDER: &str = "queues.d";
/// The folder of the ledger of events that wait for NATS, in the home's data folder.
#[cfg(feature = "nats")]
const UNPUBLISHED_FOLDER: &str = "unpublished.v1";

/// Starts the store when it is first needed, and passes requests to it. The methods may block, so
/// they must not be called on a runtime.
pub(crate) struct StoreHandle {
    data_dir: PathBuf,
    /// The deployment in force. The reference is weak, so that the handle itself holds no lease.
    deployment: Weak<Deployment>,
    is_partitioned: bool,
    thread: Option<StoreThread>,
}

impl StoreHandle {
    pub(crate) fn new(deployment: Arc<Deployment>, home: &Home) -> Self {
        let mut handle = Self {
            data_dir: home.data_dir(),
            deployment: Weak::new(),
            is_partitioned: false,
            thread: None,
        };
        handle.switch(deployment);
        handle
    }

    /// Has the queues lead to the observers of `deployment`.
    ///
    /// Call this before arranging the sidecars' handovers. A profile can join either deployment at
    /// any moment, and in this order the store never counts on a handover that is not made.
    pub(crate) fn switch(&mut self, deployment: Arc<Deployment>) {
        let config = Arc::clone(&deployment.config);
        self.is_partitioned = is_partitioned(&config.store);

        // A running store holds the previous deployment until it gets the request below.
        let previous = self.deployment.upgrade();
        self.deployment = Arc::downgrade(&deployment);
        let destinations = Destinations::of(deployment, previous.as_deref());
        drop(previous);

        match &self.thread {
            Some(thread) => thread.send(Request::Switch(destinations)),
            None => self.thread = self.start_store(&config, destinations),
        }
    }

    /// Whether the store splits each queue by the `session` of its events, which must then be set.
    pub(crate) fn is_partitioned(&self) -> bool {
        self.is_partitioned
    }

    /// Stores a batch. A batch with nothing to wait for is acknowledged at once.
    pub(crate) fn store(&self, batch: Batch) {
        let must_wait = batch.follows_all || !batch.arrivals.is_empty();
        match &self.thread {
            Some(thread) if must_wait => thread.send(Request::Store(batch)),
            _ => (batch.acknowledge)(),
        }
    }

    /// Has the store feed nothing more, so that the sidecars can drain.
    pub(crate) fn stop_feeding(&self) {
        if let Some(thread) = &self.thread {
            thread.send(Request::StopFeeding);
        }
    }

    /// Waits for the store to record the acknowledgements so far, and to end. Whatever is
    /// acknowledged later stays stored, and the next broker delivers it again.
    pub(crate) fn close(&mut self) {
        if let Some(thread) = self.thread.take() {
            thread.close();
        }
    }

    /// Starts the configured store, unless it would have nothing to do.
    fn start_store(&self, config: &Config, destinations: Destinations) -> Option<StoreThread> {
        let has_durable_plugin = config.routing.plugins().any(|plugin| plugin.is_durable());
        let folder = self.data_dir.join(EMBEDDED_FOLDER);

        match &config.store {
            StoreConfig::Embedded => {
                // Queues from an earlier configuration must still be delivered, or expire.
                if !has_durable_plugin && !folder.exists() {
                    return None;
                }
                Some(StoreThread::start(EmbeddedStore { folder }, destinations))
            }
            #[cfg(feature = "nats")]
            StoreConfig::Nats(settings) => {
                if !has_durable_plugin {
                    return None;
                }
                if folder.exists() {
                    tracing::warn!(
                        "any events in {} are kept, and delivered only by a broker without \
                         `store.nats`",
                        folder.display()
                    );
                }
                let store = NatsStore {
                    settings: settings.as_ref().clone(),
                    ledger: Ledger::at(self.data_dir.join(UNPUBLISHED_FOLDER)),
                };
                Some(StoreThread::start(store, destinations))
            }
        }
    }
}

fn is_partitioned(store: &StoreConfig) -> bool {
    match store {
        StoreConfig::Embedded => false,
        #[cfg(feature = "nats")]
        StoreConfig::Nats(_) => true,
    }
}

/// The thread that runs a store, and the channel to it.
pub(super) struct StoreThread {
    requests: mpsc::Sender<Request>,
    handle: JoinHandle<()>,
}

impl StoreThread {
    pub(super) fn start(store: impl Store, destinations: Destinations) -> Self {
        let (requests, receiver) = mpsc::channel(MAX_WAITING_REQUESTS);
        let handle = thread::Builder::new()
            .name("store".to_owned())
            .spawn(move || store.run(destinations, receiver))
            .expect("the system can start a thread");
        Self { requests, handle }
    }

    pub(super) fn send(&self, request: Request) {
        // If the thread is gone, nothing is acknowledged, and so the sources keep their events.
        if self.requests.blocking_send(request).is_ok() {
            self.handle.thread().unpark();
        }
    }

    /// Closes the channel, and waits for the store to end.
    pub(super) fn close(self) {
        drop(self.requests);
        self.handle.thread().unpark();
        if self.handle.join().is_err() {
            tracing::error!("the store's thread had failed");
        }
    }
}
