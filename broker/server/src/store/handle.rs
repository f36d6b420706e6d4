//! The delivery thread's handle to the configured store. Nothing here waits for the store, so a
//! stalled store holds up no other observer (promise P8).
//!
//! No store runs unless a plugin is durable, or the home folder has queues from a time when one
//! was. A store that has started runs until the broker stops.

use std::{
    io,
    path::PathBuf,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering},
    },
};

use hookwire_config::Store as StoreConfig;
use hookwire_core::{item::Item, plugin::QueueName};
use hookwire_home::Home;
use hookwire_proto::v1::Source;
use indexmap::IndexMap;
use tokio::{
    sync::mpsc,
    task::JoinHandle,
    time::{Instant, timeout_at},
};

#[cfg(feature = "nats")]
use super::nats::NatsStore;
use super::{
    Request, Scrubbed, Store,
    destination::Destinations,
    embedded::EmbeddedStore,
    pending::{MAX_APPENDS, Pending, Ticket},
};
use crate::{
    deployment::Deployment,
    health::Health,
    ledger::Ledger,
    threads::{Threads, Waits},
};

/// The embedded store's folder, in the home's data folder.
const EMBEDDED_FOLDER: &str = "queues.d";
/// The folder of the store on NATS, beside that of the embedded store.
#[cfg(feature = "nats")]
const NATS_FOLDER: &str = "nats.v1";
/// The channel holds every append that there is room for, and as many other requests.
const MAX_REQUESTS: usize = 2 * MAX_APPENDS;

/// The items that are bound for each durable queue.
pub(crate) type Arrivals = IndexMap<QueueName, Vec<Item>>;

pub(crate) struct StoreHandle {
    /// The deployment in force. The reference is weak, so that the handle itself holds no lease.
    deployment: Weak<Deployment>,
    is_partitioned: bool,
    /// Whether any deployment so far has had a durable plugin.
    is_needed: Arc<AtomicBool>,
    pending: Pending,
    /// `None` once the store has been closed.
    running: Option<(mpsc::Sender<Request>, JoinHandle<Option<()>>)>,
}

impl StoreHandle {
    /// Starts the store's thread.
    pub(crate) fn start(
        deployment: &Arc<Deployment>,
        home: &Home,
        ledger: &Ledger,
        threads: &Threads,
    ) -> io::Result<Self> {
        let config = deployment.config.store.clone();
        let is_partitioned = is_partitioned(&config);
        let is_needed = Arc::new(AtomicBool::new(has_durable_plugin(deployment)));
        let (requests, receiver) = mpsc::channel(MAX_REQUESTS);
        let launcher = Launcher {
            config,
            folder: home.data_dir().join(EMBEDDED_FOLDER),
            ledger: ledger.clone(),
            health: threads.health.clone(),
            is_needed: Arc::clone(&is_needed),
        };
        let storing = launcher.run(Destinations::of(deployment, None), receiver);
        let thread = threads.start("store", Waits::ForDisk)?;
        let task = thread.spawn(threads.health.supervise("store task", storing));
        Ok(Self {
            deployment: Arc::downgrade(deployment),
            is_partitioned,
            is_needed,
            pending: Pending::new(ledger.clone()),
            running: Some((requests, task)),
        })
    }

    /// Has the queues lead to the observers of `deployment`, whose handovers `hand_over` arranges.
    pub(crate) fn switch(&mut self, deployment: &Arc<Deployment>, hand_over: impl FnOnce()) {
        let previous = self.deployment.upgrade();
        self.deployment = Arc::downgrade(deployment);
        // A profile can join either deployment at any moment. With the destinations made first, the
        // store never counts on a handover that is not made.
        let destinations = Destinations::of(deployment, previous.as_deref());
        // The store hears last, or it could feed a new sidecar that is not yet holding records back
        // for the older ones of its predecessor.
        hand_over();
        self.is_needed
            .fetch_or(has_durable_plugin(deployment), Ordering::Relaxed);
        self.send(Request::Switch(destinations));
    }

    /// Whether the store splits each queue by the `session` of its events, which must then be set.
    pub(crate) fn is_partitioned(&self) -> bool {
        self.is_partitioned
    }

    /// Hands items to the store. `source` is the source that would send them again after a crash.
    pub(crate) fn append(&self, arrivals: Arrivals, source: Option<&Arc<Source>>) -> Vec<Ticket> {
        let mut appends = Vec::new();
        let mut tickets = Vec::new();
        for (queue, items) in arrivals {
            if let Some((append, ticket)) = self.pending.admit(queue, items, source) {
                appends.push(append);
                tickets.push(ticket);
            }
        }
        if appends.is_empty() {
            return tickets;
        }
        // A queue that is draining needs the store even if no plugin is durable. The launcher
        // takes the request that wakes it, so that one must be empty.
        if !self.is_needed.swap(true, Ordering::Relaxed) {
            self.send(Request::Append(Vec::new()));
        }
        self.send(Request::Append(appends));
        tickets
    }

    /// Returns the tickets of all that one source has sent, and that is not stored yet.
    pub(crate) fn tickets_of(&self, source: &Source) -> Vec<Ticket> {
        self.pending.tickets_of(source)
    }

    /// Returns the ticket of the newest append of each of `queues` that is not stored yet.
    pub(crate) fn last_tickets(&self, queues: &[QueueName]) -> Vec<Ticket> {
        self.pending.last_tickets(queues)
    }

    /// Looks for stalled queues, and brings `status` up to date. Call this a few times a second.
    pub(crate) fn handle_tick(&self) {
        let overflowed = self.pending.handle_tick().into_iter();
        self.append(overflowed.map(|queue| (queue, Vec::new())).collect(), None);

        let Some(deployment) = self.deployment.upgrade() else {
            return;
        };
        for (queue, status) in self.pending.take_statuses() {
            if let Some(profile) = deployment.known_profile(&queue.profile)
                && let Some(member) = profile.member(&queue.plugin)
            {
                let sidecar = member.sidecar();
                sidecar.pending.lock().insert(member.slot(), status);
            }
        }
    }

    /// Has the store feed nothing more, so that the sidecars can drain.
    pub(crate) fn stop_feeding(&self) {
        self.send(Request::StopFeeding);
    }

    pub(crate) fn scrub(&self, scrubbed: Scrubbed) {
        self.send(Request::Scrub(scrubbed));
    }

    /// Waits until `deadline` for the store to record the acknowledgements so far, and to end.
    /// Whatever is acknowledged later stays stored, and the next broker delivers it again.
    pub(crate) async fn close(&mut self, deadline: Instant) {
        if let Some((requests, task)) = self.running.take() {
            drop(requests);
            if timeout_at(deadline, task).await.is_err() {
                tracing::warn!("stopped waiting for the store");
            }
        }
        self.pending.abandon();
    }

    fn send(&self, request: Request) {
        // This fails only if the store has failed, which its supervisor reports. The appends then
        // stay pending, as they would for a stalled store.
        if let Some((requests, _)) = &self.running {
            drop(requests.try_send(request));
        }
    }
}

/// Runs the configured store, once that has anything to do.
struct Launcher {
    config: StoreConfig,
    folder: PathBuf,
    ledger: Ledger,
    health: Health,
    is_needed: Arc<AtomicBool>,
}

impl Launcher {
    async fn run(self, mut destinations: Destinations, mut requests: mpsc::Receiver<Request>) {
        let Self {
            folder,
            ledger,
            health,
            ..
        } = self;
        // If that cannot be told, the store runs, and reports why.
        let has_embedded_queues = folder.try_exists().unwrap_or(true);
        let is_embedded = self.config == StoreConfig::Embedded;
        let earlier = match is_embedded {
            true => ledger.earlier_queues().await,
            false => Vec::new(),
        };
        // Queues from an earlier configuration must still be delivered, or expire.
        let has_backlog = is_embedded && (has_embedded_queues || !earlier.is_empty());
        while !has_backlog && !self.is_needed.load(Ordering::Relaxed) {
            match requests.recv().await {
                Some(Request::Switch(latest)) => destinations = latest,
                Some(Request::Append(_) | Request::StopFeeding) => {}
                Some(Request::Scrub(scrubbed)) => drop(scrubbed.send(Ok(()))),
                None => return,
            }
        }

        match self.config {
            StoreConfig::Embedded => {
                let store = EmbeddedStore::new(folder, earlier, ledger, health);
                store.run(destinations, requests).await;
            }
            #[cfg(feature = "nats")]
            StoreConfig::Nats(settings) => {
                if has_embedded_queues {
                    tracing::warn!(
                        "any events in {} are kept, and delivered only by a broker without \
                         `store.nats`",
                        folder.display()
                    );
                }
                let settings = *settings;
                let folder = folder.with_file_name(NATS_FOLDER);
                let store = NatsStore {
                    settings,
                    folder,
                    ledger,
                    health,
                };
                store.run(destinations, requests).await;
            }
        }
    }
}

fn has_durable_plugin(deployment: &Deployment) -> bool {
    let mut plugins = deployment.config.routing.plugins();
    plugins.any(|plugin| plugin.is_durable())
}

fn is_partitioned(store: &StoreConfig) -> bool {
    match store {
        StoreConfig::Embedded => false,
        #[cfg(feature = "nats")]
        StoreConfig::Nats(_) => true,
    }
}
