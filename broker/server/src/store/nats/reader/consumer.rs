//! A partition's consumer on JetStream, which is the only lasting record of the observer's place.
//!
//! A stream has one consumer of ours, except while that is being replaced. The new one is created
//! before the old one is deleted, so the place is never lost.

use std::time::Duration;

use anyhow::{Result, anyhow};
use async_nats::jetstream::{
    self,
    consumer::{self, AckPolicy, DeliverPolicy, PullConsumer, pull},
    context::ConsumerInfoErrorKind,
    stream::{Config, Stream},
};
use futures::TryStreamExt;
use hookwire_core::id;

use crate::store::nats::without_sources;

/// Our consumers' names begin with this. Any other consumer of a stream is left alone.
const NAME_PREFIX: &str = "hookwire-";
/// JetStream must never send a message again by itself, so it is told to wait for a year.
const ACK_WAIT: Duration = Duration::from_secs(365 * 24 * 3600);

/// Where an observer is to go on in a stream.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Position {
    /// The number of the first message that has not been acknowledged.
    pub(super) next: u64,
    /// Whether the observer is known to have had every message before that one.
    pub(super) is_certain: bool,
}

impl Position {
    /// Returns the furthest position among `consumers`, or the start if there are none.
    pub(super) fn furthest(consumers: &[consumer::Info], first_kept: u64) -> Self {
        let positions = consumers.iter().map(|info| Self::of(info, first_kept));
        positions.max().unwrap_or(Self {
            next: 1,
            is_certain: true,
        })
    }

    /// `first_kept` is the number of the oldest message that the stream still has.
    fn of(consumer: &consumer::Info, first_kept: u64) -> Self {
        let start = match consumer.config.deliver_policy {
            DeliverPolicy::ByStartSequence { start_sequence } => start_sequence,
            _ => 1,
        };
        let floor = &consumer.ack_floor;

        if floor.consumer_sequence == 0 {
            // Nothing has been acknowledged through this consumer.
            Self {
                next: start,
                is_certain: true,
            }
        } else if floor.stream_sequence >= first_kept {
            Self {
                next: floor.stream_sequence + 1,
                is_certain: true,
            }
        } else {
            // JetStream moves the floor past whatever retention takes. A floor whose message is
            // gone therefore does not show how far the observer had got.
            Self {
                next: first_kept.max(start),
                is_certain: false,
            }
        }
    }
}

/// Gives a stream the limits in `wanted`. Its other settings stay as an operator may have set them.
pub(super) async fn update_limits(
    jetstream: &jetstream::Context,
    stream: &Stream,
    wanted: &Config,
) -> Result<()> {
    let current = &stream.cached_info().config;
    let updated = Config {
        max_messages: wanted.max_messages,
        max_bytes: wanted.max_bytes,
        max_age: wanted.max_age,
        duplicate_window: wanted.duplicate_window,
        ..current.clone()
    };
    if updated != *current {
        let outcome = jetstream.update_stream(updated).await;
        outcome.map_err(without_sources)?;
    }
    Ok(())
}

/// Returns the stream's consumers that a broker has made.
pub(super) async fn list(stream: &Stream) -> Result<Vec<consumer::Info>> {
    let listed = stream.consumers().try_collect().await;
    let mut consumers: Vec<consumer::Info> = listed.map_err(without_sources)?;
    consumers.retain(|consumer| consumer.name.starts_with(NAME_PREFIX));
    Ok(consumers)
}

/// Creates a consumer that starts at message `start_sequence`, and then deletes the `earlier` ones.
pub(super) async fn replace(
    stream: &Stream,
    earlier: &[consumer::Info],
    start_sequence: u64,
) -> Result<PullConsumer> {
    let config = pull::Config {
        durable_name: Some(format!("{NAME_PREFIX}{}", &id::random()[..8])),
        deliver_policy: DeliverPolicy::ByStartSequence { start_sequence },
        ack_policy: AckPolicy::All,
        ack_wait: ACK_WAIT,
        // An observer may hold one event while it answers many more, none of which can be
        // acknowledged yet. So JetStream sets no limit, and the feed bounds what is unanswered.
        max_ack_pending: -1,
        ..pull::Config::default()
    };
    let created = stream.create_consumer(config).await;
    let consumer = created.map_err(without_sources)?;

    for old in earlier {
        let deleted = stream.delete_consumer(&old.name).await;
        deleted.map_err(without_sources)?;
    }
    Ok(consumer)
}

/// Explains why a pull has failed. The client's error for that has no type to tell the causes
/// apart, so this asks JetStream whether the consumer is still there.
pub(super) async fn explain_failed_pull(
    consumer: &PullConsumer,
    error: async_nats::Error,
) -> anyhow::Error {
    let lookup = consumer.get_info().await;
    match lookup.map_err(|error| error.kind()) {
        Err(ConsumerInfoErrorKind::NotFound) => anyhow!(
            "its consumer was deleted; check that no other broker has the same share in `consume`"
        ),
        Err(ConsumerInfoErrorKind::StreamNotFound) => anyhow!("its stream was deleted"),
        _ => without_sources(error),
    }
}
