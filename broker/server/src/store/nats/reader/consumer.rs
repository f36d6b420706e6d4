//! A consumer on JetStream, through which a reader fetches the messages of one stream in order.
//!
//! The consumer holds nothing of value: it lives in one server's memory, takes no acknowledgements,
//! and is removed by that server once it is unused. Whenever anything is amiss, the reader simply
//! makes another.

use std::{collections::VecDeque, time::Duration};

use anyhow::{Context as _, Result, bail, ensure};
use async_nats::{
    StatusCode, Subscriber,
    jetstream::{
        self,
        consumer::{AckPolicy, DeliverPolicy, pull},
        stream::Stream,
    },
};
use bytes::Bytes;
use futures::StreamExt;
use hookwire_core::id;
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::store::nats::{connection::Connection, cursor::Stamp, names, without_sources};

const MESSAGES_PER_PULL: u64 = 32;
/// What a server may add to a payload when it counts the bytes of a pull.
const MESSAGE_OVERHEAD: usize = 4096;
/// How long a pull waits for a new message. After an empty pull the reader checks that the stream
/// really has none, so the wait grows while the stream is idle.
const SHORTEST_WAIT: Duration = Duration::from_millis(100);
const LONGEST_WAIT: Duration = Duration::from_secs(5);
/// A server of version 2.9 may let a pull expire without a word, so one that is this late is made
/// again.
const PULL_AGAIN_AFTER: Duration = Duration::from_millis(200);
/// If the answer to that second pull, or to one of a backlog, is this late, the consumer is given
/// up.
const GIVE_UP_AFTER: Duration = Duration::from_secs(3);
const REMOVE_UNUSED_AFTER: Duration = Duration::from_secs(10);

pub(super) struct Consumer {
    jetstream: jetstream::Context,
    pull_subject: String,
    inbox: String,
    messages: Subscriber,
    /// How many messages have come.
    received: u64,
    /// The messages of the last pull that have yet to be read.
    fetched: VecDeque<Fetched>,
    /// How many messages the stream is known to have after those.
    backlog: u64,
    wait: Duration,
    /// Whether the last pull has ended without an answer.
    was_silent: bool,
}

/// A message of the stream.
pub(super) struct Fetched {
    pub(super) stamp: Stamp,
    pub(super) partition: u32,
    pub(super) payload: Bytes,
    /// How many messages the stream has after this one.
    pub(super) later: u64,
}

impl Consumer {
    /// Creates a consumer that starts at message `start_sequence`.
    pub(super) async fn create(
        jetstream: &jetstream::Context,
        stream: &Stream,
        start_sequence: u64,
    ) -> Result<Self> {
        // The first release takes every consumer whose name starts with `hookwire-` for its own.
        let name = format!("reader-{}", &id::random()[..12]);
        let config = pull::Config {
            name: Some(name.clone()),
            deliver_policy: DeliverPolicy::ByStartSequence { start_sequence },
            ack_policy: AckPolicy::None,
            inactive_threshold: REMOVE_UNUSED_AFTER,
            num_replicas: 1,
            memory_storage: true,
            ..pull::Config::default()
        };
        let created = stream.create_consumer(config).await;
        let backlog = created.map_err(without_sources)?.cached_info().num_pending;

        let client = jetstream.client();
        let inbox = client.new_inbox();
        let subscribed = client.subscribe(inbox.clone()).await;
        let stream_name = &stream.cached_info().config.name;
        Ok(Self {
            jetstream: jetstream.clone(),
            pull_subject: format!("$JS.API.CONSUMER.MSG.NEXT.{stream_name}.{name}"),
            inbox,
            messages: subscribed.map_err(without_sources)?,
            received: 0,
            fetched: VecDeque::new(),
            backlog,
            wait: SHORTEST_WAIT,
            was_silent: false,
        })
    }

    /// Returns the next message, or `None` if a pull has brought none.
    pub(super) async fn next(&mut self, connection: &Connection) -> Result<Option<Fetched>> {
        if self.fetched.is_empty() {
            match self.backlog {
                0 => self.wait_for_message().await?,
                _ => self.pull_backlog(connection).await?,
            }
        }
        Ok(self.fetched.pop_front())
    }

    async fn wait_for_message(&mut self) -> Result<()> {
        self.pull(json!({"batch": 1}), self.wait).await?;
        let lateness = if self.was_silent {
            GIVE_UP_AFTER
        } else {
            PULL_AGAIN_AFTER
        };
        self.receive(self.wait + lateness).await?;
        Ok(())
    }

    /// Takes a whole batch in before any of it is read, so that an observer that is slow does not
    /// keep the permit from other queues.
    async fn pull_backlog(&mut self, connection: &Connection) -> Result<()> {
        let max_bytes = self.jetstream.client().max_payload() + MESSAGE_OVERHEAD;
        let _permit = connection.pull_permit(max_bytes).await?;
        // Each message that comes says what the backlog is.
        let batch = MESSAGES_PER_PULL.min(std::mem::take(&mut self.backlog));
        let request = json!({"batch": batch, "max_bytes": max_bytes});
        self.pull(request, SHORTEST_WAIT).await?;
        for _ in 0..batch {
            if !self.receive(GIVE_UP_AFTER).await? {
                break;
            }
        }
        Ok(())
    }

    async fn pull(&mut self, mut request: Value, wait: Duration) -> Result<()> {
        request["expires"] = (wait.as_nanos() as u64).into();
        let client = self.jetstream.client();
        let subject = self.pull_subject.clone();
        let sent =
            client.publish_with_reply(subject, self.inbox.clone(), request.to_string().into());
        sent.await.map_err(without_sources)
    }

    /// Waits for one message of a pull. Returns `false` if the pull has ended instead.
    async fn receive(&mut self, limit: Duration) -> Result<bool> {
        loop {
            let Ok(Some(message)) = timeout(limit, self.messages.next()).await else {
                ensure!(!self.was_silent, "its consumer does not answer");
                self.was_silent = true;
                self.wait = SHORTEST_WAIT;
                return Ok(false);
            };
            self.was_silent = false;
            // Several outcomes share the status 409, and differ only in their descriptions.
            match (message.status, message.description.as_deref()) {
                (None | Some(StatusCode::OK), _) => {
                    let fetched = self.accept(message)?;
                    self.backlog = fetched.later;
                    self.fetched.push_back(fetched);
                    return Ok(true);
                }
                (Some(StatusCode::TIMEOUT), _) => {
                    self.wait = LONGEST_WAIT.min(self.wait * 2);
                    return Ok(false);
                }
                (_, Some("Message Size Exceeds MaxBytes")) => return Ok(false),
                // This follows the last message of the pull before.
                (_, Some("Batch Completed")) => {}
                (Some(status), description) => {
                    let description = description.unwrap_or_default();
                    bail!("its consumer has failed with status {status} {description}")
                }
            }
        }
    }

    fn accept(&mut self, message: async_nats::Message) -> Result<Fetched> {
        let message = jetstream::Message {
            message,
            context: self.jetstream.clone(),
        };
        let info = message.info().map_err(without_sources)?;
        self.received += 1;
        // The consumer numbers what it sends, which shows a message that the network has lost.
        ensure!(
            info.consumer_sequence == self.received,
            "a message was lost on its way, and is read again"
        );
        let unix_nanos = info.published.unix_timestamp_nanos().try_into();
        Ok(Fetched {
            stamp: Stamp {
                number: info.stream_sequence,
                unix_nanos: unix_nanos.context("a message has an impossible time")?,
            },
            partition: names::partition_of(&message.subject),
            payload: message.payload.clone(),
            later: info.pending,
        })
    }
}
