//! The connection to NATS, and what all of a fleet's brokers must agree on: its names and its number of partitions.

use std::{collections::HashSet, sync::Arc, time::Duration};

use anyhow::{Context as _, Result, bail};
use async_nats::{
    Client, Event,
    connection::State,
    jetstream::{
        self, Context, ErrorCode,
        context::GetStreamErrorKind,
        stream::{Config, Stream},
    },
};
use futures::TryStreamExt;
use parking_lot::Mutex;
use tokio::{
    sync::{Semaphore, watch},
    time::sleep,
};

use super::RETRY_AFTER;
use crate::{
    config::NatsSettings,
    durable::{QueueName, Retention},
};

const FORMAT: u32 = 1;
/// How soon a consuming broker finds the queues of a profile that is not listed.
const LOOK_EVERY: Duration = Duration::from_secs(2);
const DUPLICATE_WINDOW: Duration = Duration::from_secs(120);
/// Streams and consumers that are set up at once. Each takes a cluster an election.
const SET_UP_AT_ONCE: usize = 16;

/// One partition of one queue.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Lane {
    pub(super) queue: QueueName,
    pub(super) partition: u32,
}

pub(super) struct Fleet {
    pub(super) settings: NatsSettings,
    /// Set once this broker has agreed with the fleet. The client reconnects by itself.
    joined: watch::Sender<Option<Client>>,
    /// Why it has not.
    refusal: Mutex<Option<String>>,
    /// The queues that have streams.
    pub(super) found: watch::Sender<HashSet<QueueName>>,
    pub(super) setting_up: Semaphore,
}

impl Fleet {
    pub(super) fn new(settings: NatsSettings) -> Arc<Self> {
        let (joined, refusal, found) = Default::default();
        Arc::new(Self {
            settings,
            joined,
            refusal,
            found,
            setting_up: Semaphore::new(SET_UP_AT_ONCE),
        })
    }

    pub(super) async fn keep_connected(self: Arc<Self>) {
        let client = loop {
            let refusal = match self.join().await {
                Ok(client) => break client,
                Err(error) => format!("NATS cannot be used, so events wait: {error:#}"),
            };
            if self
                .refusal
                .lock()
                .replace(refusal.clone())
                .is_none_or(|earlier| earlier != refusal)
            {
                tracing::error!("{refusal}");
            }
            sleep(2 * RETRY_AFTER).await;
        };
        tracing::info!(fleet = self.settings.name, "joined the fleet on NATS");
        *self.refusal.lock() = None;
        self.joined.send_replace(Some(client));
        while self.settings.share.is_some() {
            match self
                .jetstream()
                .await
                .stream_names()
                .try_collect::<Vec<_>>()
                .await
            {
                Ok(names) => {
                    _ = self.found.send_replace(
                        names
                            .iter()
                            .filter_map(|name| self.queue_of(name))
                            .collect(),
                    )
                }
                Err(error) => tracing::debug!(%error, "cannot list the streams"),
            }
            sleep(LOOK_EVERY).await;
        }
    }

    async fn join(&self) -> Result<Client> {
        let options = self
            .settings
            .access
            .options()?
            .name("hookwire")
            .ping_interval(Duration::from_secs(2));
        let options = options.event_callback(|event| async move {
            match event {
                Event::ServerError(_) | Event::SlowConsumer(_) | Event::Disconnected => {
                    tracing::warn!("NATS: {event}")
                }
                _ => tracing::debug!("NATS: {event}"),
            }
        });
        let client = options
            .connect(&self.settings.servers)
            .await
            .map_err(said)
            .context("cannot connect")?;
        // An empty stream holds the terms. JetStream lets only one broker create it.
        let (name, terms) = (
            &self.settings.name,
            format!(
                "format {FORMAT} with {} partitions",
                self.settings.partitions
            ),
        );
        let config = Config {
            name: name.clone(),
            description: Some(terms.clone()),
            max_bytes: 1 << 10,
            ..self.common(&client)
        };
        let charter = stream(&jetstream::new(client.clone()), config)
            .await
            .context("JetStream does not answer; see that it is enabled, and that a consuming broker has run")?;
        match charter
            .cached_info()
            .config
            .description
            .as_deref()
            .unwrap_or("another use")
        {
            found if found == terms => Ok(client),
            found => bail!(
                "the fleet `{name}` has {found}, and this broker has {terms}; \
                 make `store.nats.partitions` agree, or choose another `store.nats.name`"
            ),
        }
    }

    /// Waits until there is a connection.
    pub(super) async fn client(&self) -> Client {
        let mut joined = self.joined.subscribe();
        loop {
            let client = joined
                .wait_for(Option::is_some)
                .await
                .ok()
                .and_then(|client| client.clone());
            match client.filter(|client| client.connection_state() == State::Connected) {
                Some(client) => return client,
                None => sleep(RETRY_AFTER / 5).await,
            }
        }
    }

    pub(super) async fn jetstream(&self) -> Context {
        jetstream::new(self.client().await)
    }

    pub(super) fn problem(&self) -> Option<String> {
        let is_lost = self
            .joined
            .borrow()
            .as_ref()
            .is_some_and(|client| client.connection_state() != State::Connected);
        self.refusal
            .lock()
            .clone()
            .or_else(|| is_lost.then(|| "NATS is unreachable, so events wait".to_owned()))
    }

    /// The profile comes first, so that one wildcard grants all of it.
    pub(super) fn subject(&self, Lane { queue, partition }: &Lane) -> String {
        format!(
            "{}.{}.{}.{partition}",
            self.settings.name, queue.profile, queue.plugin
        )
    }

    /// A stream's name can have no dot.
    pub(super) fn stream_name(&self, lane: &Lane) -> String {
        self.subject(lane).replace('.', "~")
    }

    fn queue_of(&self, stream_name: &str) -> Option<QueueName> {
        let [fleet, profile, plugin, _] = stream_name.split('~').collect::<Vec<_>>()[..] else {
            return None;
        };
        (fleet == self.settings.name).then(|| QueueName {
            plugin: plugin.to_owned(),
            profile: profile.to_owned(),
        })
    }

    fn common(&self, client: &Client) -> Config {
        let replicas =
            self.settings
                .replicas
                .unwrap_or(if client.server_info().cluster.is_some() {
                    3
                } else {
                    1
                });
        Config {
            num_replicas: replicas as usize,
            ..Config::default()
        }
    }

    /// The lane's stream as it should be, with its part of the queue's limits.
    pub(super) fn stream_config(
        &self,
        client: &Client,
        lane: &Lane,
        Retention { limits, age }: Retention,
    ) -> Config {
        let part = |limit: u64| {
            i64::try_from(limit).map_or(-1, |_| {
                limit
                    .div_ceil(self.settings.partitions.into())
                    .cast_signed()
            })
        };
        Config {
            name: self.stream_name(lane),
            subjects: vec![self.subject(lane)],
            max_messages: part(limits.events),
            // One event may be larger than its part, and still pass.
            max_bytes: part(limits.bytes).max(2 * client.server_info().max_payload as i64),
            max_age: age,
            duplicate_window: DUPLICATE_WINDOW.min(age),
            ..self.common(client)
        }
    }
}

/// The stream as it is, or else a new one.
pub(super) async fn stream(jetstream: &Context, config: Config) -> Result<Stream> {
    match jetstream.get_stream(&config.name).await {
        Err(error) if matches!(error.kind(), GetStreamErrorKind::JetStream(it) if it.error_code() == ErrorCode::STREAM_NOT_FOUND) => {
            jetstream
                .create_stream(config)
                .await
                .map_err(|error| match error.to_string() {
                    words if words.contains("insufficient") => {
                        said(words + "; lower `queue.bytes`, or give JetStream more room")
                    }
                    words => said(words),
                })
        }
        found => found.map_err(said),
    }
}

/// The client's errors quote their causes, which a chain would repeat.
pub(super) fn said(error: impl std::fmt::Display) -> anyhow::Error {
    anyhow::anyhow!("{error}")
}
