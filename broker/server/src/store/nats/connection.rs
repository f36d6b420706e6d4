//! The connection to NATS.
//!
//! No task gets a client until this broker has *joined* the fleet: it has connected, and found that
//! the fleet's terms are its own. A broker with another number of partitions would otherwise send
//! a session's events to the wrong stream.

use std::{collections::HashSet, sync::Arc, time::Duration};

use anyhow::{Context as _, Result, ensure};
use async_nats::{Client, Event, connection::State, jetstream};
use futures::TryStreamExt;
use hookwire_config::NatsSettings;
use parking_lot::Mutex;
use tokio::{
    sync::{Semaphore, SemaphorePermit, watch},
    time::sleep,
};

use super::{streams, without_sources};
use crate::store::QueueName;

const RETRY_JOINING_AFTER: Duration = Duration::from_millis(500);
/// How often a task that waits for a lost connection looks whether it is back.
const POLL_CONNECTION_EVERY: Duration = Duration::from_millis(50);
/// The client notices a dead server by its missing answers to pings.
const PING_EVERY: Duration = Duration::from_secs(2);
/// How soon a broker finds the queues that others have made for a profile that is not listed.
const LIST_STREAMS_EVERY: Duration = Duration::from_secs(2);
/// How many streams or consumers are set up at once. Each costs a cluster an election.
const MAX_SETUPS: usize = 16;

pub(super) struct Connection {
    pub(super) settings: NatsSettings,
    /// Set once this broker has joined the fleet. From then on the client reconnects by itself.
    client: watch::Sender<Option<Client>>,
    /// Why the last attempt to join failed.
    join_error: Mutex<Option<String>>,
    /// The queues that have streams on NATS.
    discovered: watch::Sender<HashSet<QueueName>>,
    setups: Semaphore,
}

impl Connection {
    /// Nothing connects until [`Self::run`] does.
    pub(super) fn new(settings: NatsSettings) -> Arc<Self> {
        Arc::new(Self {
            settings,
            client: watch::Sender::default(),
            join_error: Mutex::default(),
            discovered: watch::Sender::default(),
            setups: Semaphore::new(MAX_SETUPS),
        })
    }

    /// Joins the fleet. A broker that reads any partitions then keeps looking for new queues.
    pub(super) async fn run(self: Arc<Self>) {
        let client = self.join_with_retries().await;
        tracing::info!(fleet = self.settings.name, "joined the fleet on NATS");
        *self.join_error.lock() = None;
        self.client.send_replace(Some(client));

        if self.settings.share.is_none() {
            return;
        }
        loop {
            self.discover_queues().await;
            sleep(LIST_STREAMS_EVERY).await;
        }
    }

    /// Waits until this broker has joined the fleet and is connected, and returns the client.
    pub(super) async fn client(&self) -> Client {
        let mut joined = self.client.subscribe();
        // The wait cannot fail, since `self` holds the sender.
        drop(joined.wait_for(Option::is_some).await);
        loop {
            if let Some(client) = self.connected_client() {
                return client;
            }
            sleep(POLL_CONNECTION_EVERY).await;
        }
    }

    /// Waits for a turn to set up a stream or a consumer.
    pub(super) async fn setup_permit(&self) -> Result<SemaphorePermit<'_>> {
        Ok(self.setups.acquire().await?)
    }

    /// Returns the queues that have streams on NATS. The receiver is notified after each listing.
    pub(super) fn discovered_queues(&self) -> watch::Receiver<HashSet<QueueName>> {
        self.discovered.subscribe()
    }

    /// Says why NATS cannot be used. While the first attempt to join is under way, this is `None`.
    pub(super) fn problem(&self) -> Option<String> {
        if let Some(error) = &*self.join_error.lock() {
            return Some(error.clone());
        }
        match &*self.client.borrow() {
            Some(client) if !is_connected(client) => {
                Some("NATS is unreachable, so events wait".to_owned())
            }
            _ => None,
        }
    }

    fn connected_client(&self) -> Option<Client> {
        match &*self.client.borrow() {
            Some(client) if is_connected(client) => Some(client.clone()),
            _ => None,
        }
    }

    async fn join_with_retries(&self) -> Client {
        loop {
            match self.join().await {
                Ok(client) => return client,
                Err(error) => self.note_join_error(&error),
            }
            sleep(RETRY_JOINING_AFTER).await;
        }
    }

    /// The log gets an error only if it differs from the one before.
    fn note_join_error(&self, error: &anyhow::Error) {
        let message = format!("NATS cannot be used, so events wait: {error:#}");
        let mut last = self.join_error.lock();
        if last.as_ref() != Some(&message) {
            tracing::error!("{message}");
            *last = Some(message);
        }
    }

    async fn join(&self) -> Result<Client> {
        let options = self.settings.access.options()?;
        let client = options
            .name("hookwire")
            .ping_interval(PING_EVERY)
            .event_callback(|event| async move { log_client_event(&event) })
            .connect(&self.settings.servers)
            .await
            .map_err(without_sources)
            .context("cannot connect")?;
        self.check_terms(&client).await?;
        Ok(client)
    }

    /// Compares this broker's terms with the fleet's. JetStream lets only one broker create the
    /// stream that holds them, so the first broker sets the terms even if several start at once.
    async fn check_terms(&self, client: &Client) -> Result<()> {
        let jetstream = jetstream::new(client.clone());
        let config = streams::terms_config(&self.settings, client);
        let stream = streams::get_or_create(&jetstream, config).await.context(
            "JetStream does not answer; check that it is enabled, and that a consuming broker has \
             run",
        )?;

        let fleet = &self.settings.name;
        let ours = streams::terms(&self.settings);
        let description = stream.cached_info().config.description.as_deref();
        let theirs = description.unwrap_or("another use");
        ensure!(
            theirs == ours,
            "the fleet `{fleet}` has {theirs}, and this broker has {ours}; \
             make `store.nats.partitions` agree, or choose another `store.nats.name`"
        );
        Ok(())
    }

    async fn discover_queues(&self) {
        let jetstream = jetstream::new(self.client().await);
        let names: Vec<String> = match jetstream.stream_names().try_collect().await {
            Ok(names) => names,
            Err(error) => {
                tracing::debug!(%error, "cannot list the streams");
                return;
            }
        };
        let queues = names
            .iter()
            .filter_map(|name| streams::queue_of(&self.settings, name));
        self.discovered.send_replace(queues.collect());
    }
}

fn is_connected(client: &Client) -> bool {
    client.connection_state() == State::Connected
}

fn log_client_event(event: &Event) {
    match event {
        Event::ServerError(_) | Event::SlowConsumer(_) | Event::Disconnected => {
            tracing::warn!("NATS: {event}");
        }
        _ => tracing::debug!("NATS: {event}"),
    }
}
