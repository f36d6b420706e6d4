//! The connection to NATS.
//!
//! No task gets a client until this broker has *joined* the fleet: it has connected, and found that
//! the fleet's terms are its own. A broker with another number of partitions would otherwise send
//! a session's events to the wrong partition. The terms are checked again and again, which also
//! shows whether JetStream works while no event flows.

use std::{collections::HashSet, convert::Infallible, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context as _, Result, bail};
use async_nats::{
    Event,
    connection::State,
    jetstream::{Context, context::ContextBuilder},
};
use futures::TryStreamExt;
use hookwire_config::NatsSettings;
use hookwire_core::id;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, Semaphore, SemaphorePermit, futures::Notified, watch},
    time::sleep,
};

use super::{names, retry, streams, without_sources};
use crate::{ledger::Ledger, store::QueueName};

/// How long JetStream may take to answer a request.
const ANSWER_WITHIN: Duration = Duration::from_secs(5);
/// How often a task that waits for a lost connection looks whether it is back.
const POLL_CONNECTION_EVERY: Duration = Duration::from_millis(50);
/// The client gives a frozen server up after three pings without an answer.
const PING_EVERY: Duration = Duration::from_secs(1);
/// How often the terms are checked. This is also how soon a consuming broker finds the queues that
/// others have made for a profile that is not listed.
const CHECK_EVERY: Duration = Duration::from_secs(2);
/// How many streams or consumers are set up at once, first come first served.
const MAX_SETUPS: usize = 32;
/// How many bytes of backlogs may be on their way from NATS. A server drops a client for which it
/// has 64 MiB waiting, and every queue would suffer from that (promise P8).
const MAX_PULLED_BYTES: usize = 24 << 20;
/// A broker that only publishes gets its answers here. Its user on NATS then needs no access to the
/// inboxes through which events reach the consuming brokers (promise P5).
const PUBLISHERS_INBOX: &str = "_INBOX.publishing";

pub(super) struct Connection {
    pub(super) settings: NatsSettings,
    /// Tells the cursors that this process saves from those that another broker saves.
    pub(super) broker_id: String,
    /// Where this broker notes the queues for which it has saved a cursor.
    pub(super) folder: PathBuf,
    pub(super) ledger: Ledger,
    /// Set while this broker is in the fleet. The client reconnects by itself.
    joined: watch::Sender<Option<Context>>,
    /// Why the last attempt to join, or the last check, has failed.
    error: Mutex<Option<String>>,
    reconnected: Arc<Notify>,
    /// The queues that have streams on NATS.
    discovered: watch::Sender<HashSet<QueueName>>,
    setups: Semaphore,
    pulled_bytes: Semaphore,
}

impl Connection {
    /// Nothing connects until [`Self::run`] does.
    pub(super) fn new(settings: NatsSettings, folder: PathBuf, ledger: Ledger) -> Arc<Self> {
        Arc::new(Self {
            settings,
            broker_id: id::random(),
            folder,
            ledger,
            joined: watch::Sender::default(),
            error: Mutex::default(),
            reconnected: Arc::default(),
            discovered: watch::Sender::default(),
            setups: Semaphore::new(MAX_SETUPS),
            pulled_bytes: Semaphore::new(MAX_PULLED_BYTES),
        })
    }

    pub(super) async fn run(self: Arc<Self>) -> Infallible {
        let report = |error| self.note_error(&error);
        let jetstream = retry::until_done(|| self.connect(), report).await;
        retry::until_done(|| self.keep_checking(&jetstream), report).await
    }

    /// Waits until this broker has joined the fleet and is connected.
    pub(super) async fn jetstream(&self) -> Context {
        let mut joined = self.joined.subscribe();
        loop {
            // The wait cannot fail, since `self` holds the sender.
            drop(joined.wait_for(Option::is_some).await);
            if let Some(jetstream) = &*self.joined.borrow()
                && is_connected(jetstream)
            {
                return jetstream.clone();
            }
            sleep(POLL_CONNECTION_EVERY).await;
        }
    }

    /// Completes when the client next connects. What was asked before then gets no answer.
    pub(super) fn reconnected(&self) -> Notified<'_> {
        self.reconnected.notified()
    }

    /// Waits for a turn to set up a stream or a consumer.
    pub(super) async fn setup_permit(&self) -> Result<SemaphorePermit<'_>> {
        Ok(self.setups.acquire().await?)
    }

    /// Waits for a turn to pull up to `bytes` of a backlog.
    pub(super) async fn pull_permit(&self, bytes: usize) -> Result<SemaphorePermit<'_>> {
        let permits = bytes.min(MAX_PULLED_BYTES) as u32;
        Ok(self.pulled_bytes.acquire_many(permits).await?)
    }

    /// Returns the queues that have streams on NATS. The receiver is notified after each listing.
    pub(super) fn discovered_queues(&self) -> watch::Receiver<HashSet<QueueName>> {
        self.discovered.subscribe()
    }

    pub(super) fn has_joined(&self) -> bool {
        self.joined.borrow().is_some()
    }

    /// Says why NATS cannot be used. While the first attempt to join is under way, this is `None`.
    pub(super) fn problem(&self) -> Option<String> {
        match &*self.joined.borrow() {
            Some(jetstream) if !is_connected(jetstream) => {
                Some("NATS is unreachable, so events wait".to_owned())
            }
            _ => self.error.lock().clone(),
        }
    }

    /// The log gets an error only if it differs from the one before.
    fn note_error(&self, error: &anyhow::Error) {
        let message = format!("NATS cannot be used, so events wait: {error:#}");
        let mut last = self.error.lock();
        if last.as_ref() != Some(&message) {
            tracing::error!("{message}");
            *last = Some(message);
        }
    }

    async fn connect(&self) -> Result<Context> {
        let reconnected = Arc::clone(&self.reconnected);
        let handle_event = move |event| {
            if event == Event::Connected {
                reconnected.notify_waiters();
            }
            log_client_event(&event);
            async {}
        };
        let mut options = self.settings.access.options()?;
        if self.settings.share.is_none() {
            options = options.custom_inbox_prefix(PUBLISHERS_INBOX);
        }
        let client = options
            .name("hookwire")
            .ping_interval(PING_EVERY)
            .event_callback(handle_event)
            .connect(&self.settings.servers)
            .await
            .map_err(without_sources)
            .context("cannot connect")?;
        Ok(ContextBuilder::new().timeout(ANSWER_WITHIN).build(client))
    }

    async fn keep_checking(&self, jetstream: &Context) -> Result<Infallible> {
        loop {
            // One failure may come from an election that concerns no queue.
            if let Err(error) = self.check(jetstream).await {
                if !self.has_joined() {
                    return Err(error);
                }
                sleep(CHECK_EVERY).await;
                self.check(jetstream).await?;
            }
            *self.error.lock() = None;
            sleep(CHECK_EVERY).await;
        }
    }

    async fn check(&self, jetstream: &Context) -> Result<()> {
        self.check_terms(jetstream).await?;
        if !self.has_joined() {
            tracing::info!(fleet = self.settings.name, "joined the fleet on NATS");
            self.joined.send_replace(Some(jetstream.clone()));
        }
        if self.settings.share.is_some() {
            self.discover_queues(jetstream).await?;
        }
        Ok(())
    }

    /// Compares this broker's terms with the fleet's. JetStream lets only one broker create the
    /// stream that holds them, so the first broker sets the terms even if several start at once.
    async fn check_terms(&self, jetstream: &Context) -> Result<()> {
        let config = streams::terms_config(&self.settings, jetstream);
        let stream = streams::find_or_create(jetstream, config).await.context(
            "JetStream does not answer; check that it is enabled, and that a consuming broker has \
             run",
        )?;

        let fleet = &self.settings.name;
        let ours = streams::terms(&self.settings);
        let description = stream.cached_info().config.description.as_deref();
        let theirs = description.unwrap_or("another use");
        if theirs != ours {
            self.joined.send_replace(None);
            bail!(
                "the fleet `{fleet}` has {theirs}, and this broker has {ours}; \
                 make `store.nats.partitions` agree, or choose another `store.nats.name`"
            );
        }
        Ok(())
    }

    async fn discover_queues(&self, jetstream: &Context) -> Result<()> {
        let listed = jetstream.stream_names().try_collect().await;
        let streams: Vec<String> = listed
            .map_err(without_sources)
            .context("JetStream does not list its streams")?;
        let queues = streams
            .iter()
            .filter_map(|stream| names::queue_of(&self.settings, stream));
        self.discovered.send_replace(queues.collect());
        Ok(())
    }
}

fn is_connected(jetstream: &Context) -> bool {
    jetstream.client().connection_state() == State::Connected
}

fn log_client_event(event: &Event) {
    match event {
        Event::ServerError(_) | Event::SlowConsumer(_) | Event::Disconnected => {
            tracing::warn!("NATS: {event}");
        }
        _ => tracing::debug!("NATS: {event}"),
    }
}
