//! The names and settings of a fleet's streams, on which all its brokers must agree.
//!
//! Everything here is a stored format: brokers of different versions share the streams.

use std::time::Duration;

use anyhow::{Result, anyhow};
use async_nats::{
    Client,
    jetstream::{
        Context, ErrorCode,
        context::{CreateStreamError, CreateStreamErrorKind, GetStreamError, GetStreamErrorKind},
        stream::{Config, Stream},
    },
};
use hookwire_config::NatsSettings;
use hookwire_core::limits::Retention;

use super::{Partition, without_sources};
use crate::store::QueueName;

/// The version of the names and of the messages.
const FORMAT: u32 = 1;
/// For this long, JetStream drops a message whose id it has seen.
const DUPLICATE_WINDOW: Duration = Duration::from_secs(120);
/// JetStream's value for a limit that is not set.
const UNLIMITED: i64 = -1;

/// The profile comes before the plugin, so that one wildcard grants access to a whole profile.
pub(super) fn subject(settings: &NatsSettings, partition: &Partition) -> String {
    let QueueName { plugin, profile } = &partition.queue;
    format!("{}.{profile}.{plugin}.{}", settings.name, partition.index)
}

/// A stream is named after its subject, except that a stream's name can have no dot.
fn stream_name(settings: &NatsSettings, partition: &Partition) -> String {
    subject(settings, partition).replace('.', "~")
}

/// Returns the queue that a stream belongs to, or `None` if it is no partition of this fleet.
pub(super) fn queue_of(settings: &NatsSettings, stream_name: &str) -> Option<QueueName> {
    let parts: Vec<&str> = stream_name.split('~').collect();
    match parts[..] {
        [fleet, profile, plugin, _index] if fleet == settings.name => Some(QueueName {
            plugin: plugin.to_owned(),
            profile: profile.to_owned(),
        }),
        _ => None,
    }
}

/// Returns the *terms* of the fleet: what its brokers must have in common, as text.
pub(super) fn terms(settings: &NatsSettings) -> String {
    format!("format {FORMAT} with {} partitions", settings.partitions)
}

/// Returns the settings of the empty stream whose description holds the fleet's terms.
pub(super) fn terms_config(settings: &NatsSettings, client: &Client) -> Config {
    Config {
        name: settings.name.clone(),
        description: Some(terms(settings)),
        max_bytes: 1 << 10,
        num_replicas: copies(settings, client),
        ..Config::default()
    }
}

/// Returns the settings of a partition's stream, which has an equal part of its queue's limits.
pub(super) fn partition_config(
    settings: &NatsSettings,
    client: &Client,
    partition: &Partition,
    retention: Retention,
) -> Config {
    // One event may be larger than its partition's part, and must still pass.
    let min_bytes = 2 * client.server_info().max_payload as i64;
    Config {
        name: stream_name(settings, partition),
        subjects: vec![subject(settings, partition)],
        max_messages: part_of(retention.limits.events, settings.partitions),
        max_bytes: part_of(retention.limits.bytes, settings.partitions).max(min_bytes),
        max_age: retention.age,
        // JetStream refuses a window that is longer than the age.
        duplicate_window: DUPLICATE_WINDOW.min(retention.age),
        num_replicas: copies(settings, client),
        ..Config::default()
    }
}

/// Returns the stream that `config` names, as it is. A missing stream is created from `config`.
pub(super) async fn get_or_create(jetstream: &Context, config: Config) -> Result<Stream> {
    match jetstream.get_stream(&config.name).await {
        Ok(stream) => Ok(stream),
        Err(error) if is_not_found(&error) => {
            jetstream.create_stream(config).await.map_err(with_remedy)
        }
        Err(error) => Err(without_sources(error)),
    }
}

fn is_not_found(error: &GetStreamError) -> bool {
    match error.kind() {
        GetStreamErrorKind::JetStream(error) => error.error_code() == ErrorCode::STREAM_NOT_FOUND,
        _ => false,
    }
}

/// JetStream reserves a stream's `max_bytes` when it creates the stream, so it can be out of room
/// while its disk is empty. The operator needs to be told which setting that is.
fn with_remedy(error: CreateStreamError) -> anyhow::Error {
    const REMEDY: &str = "lower `queue.bytes`, or give JetStream more room";

    let CreateStreamErrorKind::JetStream(refusal) = error.kind() else {
        return without_sources(error);
    };
    match refusal.error_code() {
        ErrorCode::INSUFFICIENT_RESOURCES
        | ErrorCode::STORAGE_RESOURCES_EXCEEDED
        | ErrorCode::MEMORY_RESOURCES_EXCEEDED => anyhow!("{error}; {REMEDY}"),
        // A cluster gives this one code both for servers that are full and for ones that are down.
        ErrorCode::CLUSTER_NO_PEERS => anyhow!("{error}; if the servers are full, {REMEDY}"),
        _ => without_sources(error),
    }
}

/// How many servers keep a copy of each stream.
fn copies(settings: &NatsSettings, client: &Client) -> usize {
    match settings.replicas {
        Some(configured) => configured as usize,
        None if client.server_info().cluster.is_some() => 3,
        None => 1,
    }
}

/// Returns one partition's part of a queue's limit.
fn part_of(limit: u64, partitions: u32) -> i64 {
    if i64::try_from(limit).is_err() {
        return UNLIMITED;
    }
    limit.div_ceil(partitions.into()).cast_signed()
}
