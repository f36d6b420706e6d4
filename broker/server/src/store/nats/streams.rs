//! Finds and creates a fleet's streams. Their settings are a stored format.
//!
//! No stream is ever purged. When a clustered server of version 2.9.17 or older restarts, it may
//! repeat a partial purge as a whole one, and so remove events that have not been delivered.

use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use async_nats::jetstream::{
    Context, ErrorCode,
    context::{CreateStreamError, CreateStreamErrorKind, GetStreamError, GetStreamErrorKind},
    message::StreamMessage,
    response::Response,
    stream::{ClusterInfo, Config, DiscardPolicy, RawMessageErrorKind, Stream},
};
use hookwire_config::NatsSettings;
use serde_json::{Value, json};

use super::{
    names::{self, Names, Scope},
    without_sources,
};

/// The room for all saved cursors. One takes about 200 bytes, and at most about 20 KiB.
const CURSORS_BYTES: i64 = 16 << 20;
/// How long a new leader gets to catch up, before its stream is taken to have lost its end.
pub(super) const CATCH_UP_WITHIN: Duration = Duration::from_secs(1);

/// Returns the *terms* of the fleet: what its brokers must have in common, as text. The format
/// here is that of the subjects and the messages, which streams of format 2 have not changed.
pub(super) fn terms(settings: &NatsSettings) -> String {
    format!("format 1 with {} partitions", settings.partitions)
}

/// Returns the settings of the empty stream whose description holds the fleet's terms.
pub(super) fn terms_config(settings: &NatsSettings, jetstream: &Context) -> Config {
    Config {
        name: settings.name.clone(),
        description: Some(terms(settings)),
        max_bytes: 1 << 10,
        num_replicas: copies(settings, jetstream),
        ..Config::default()
    }
}

/// Returns the settings of the stream that keeps the last saved value of each cursor.
pub(super) fn cursors_config(settings: &NatsSettings, jetstream: &Context) -> Config {
    Config {
        name: names::cursors_stream(settings),
        subjects: vec![names::cursors_subjects(settings)],
        max_messages_per_subject: 1,
        max_bytes: CURSORS_BYTES,
        // A refused cursor shows in `status`, while a discarded one would not.
        discard: DiscardPolicy::New,
        num_replicas: copies(settings, jetstream),
        ..Config::default()
    }
}

/// Returns the settings of a new stream of events, apart from its limits.
pub(super) fn events_config(
    settings: &NatsSettings,
    jetstream: &Context,
    names: &Names,
    scope: Scope,
) -> Config {
    let description = match scope {
        Scope::Queue => Some(format!("format 2, id {}", hookwire_core::id::random())),
        Scope::Partition(_) => None,
    };
    Config {
        name: names.stream(scope),
        description,
        subjects: vec![names.events(scope)],
        num_replicas: copies(settings, jetstream),
        ..Config::default()
    }
}

/// Returns what tells a stream from an earlier one of its name. The time of creation would not do,
/// because the servers of a cluster need not report the same one. Format 1 has no identity.
pub(super) fn identity(stream: &Stream) -> &str {
    let description = stream.cached_info().config.description.as_deref();
    description.unwrap_or_default()
}

/// Returns a stream as its leader sees it now, or `None` if there is no such stream.
pub(super) async fn find(jetstream: &Context, name: &str) -> Result<Option<Stream>> {
    match jetstream.get_stream(name).await {
        Ok(stream) => {
            ensure_leader(stream.cached_info().cluster.as_ref())?;
            Ok(Some(stream))
        }
        Err(error) if is_not_found(&error) => Ok(None),
        Err(error) => Err(without_sources(error)),
    }
}

/// During an election any server may answer for a stream or a consumer, with a state that is old.
pub(super) fn ensure_leader(cluster: Option<&ClusterInfo>) -> Result<()> {
    if let Some(cluster) = cluster {
        ensure!(
            cluster.leader.is_some() || cluster.replicas.is_empty(),
            "NATS has no leader for it; check that most of the servers are running"
        );
    }
    Ok(())
}

/// Returns the stream that `config` names, as it is. A missing stream is created from `config`.
pub(super) async fn find_or_create(jetstream: &Context, config: Config) -> Result<Stream> {
    let name = config.name.clone();
    if let Some(stream) = find(jetstream, &name).await? {
        return Ok(stream);
    }
    match jetstream.create_stream(config).await {
        Ok(stream) => Ok(stream),
        // Another broker may have been quicker.
        Err(error) => match find(jetstream, &name).await {
            Ok(Some(stream)) => Ok(stream),
            _ => Err(with_remedy(error)),
        },
    }
}

/// Returns the partitions whose streams of format 1 listen to a subject that matches `pattern`.
pub(super) async fn partitions_on(jetstream: &Context, pattern: &str) -> Result<Vec<u32>> {
    // A queue has fewer streams than fit in one page of the answer.
    let request = json!({ "subject": pattern });
    let response = jetstream.request("STREAM.NAMES", &request).await;
    let page: Value = match response.map_err(without_sources)? {
        Response::Ok(page) => page,
        Response::Err { error } => bail!("{error}"),
    };
    let mut partitions = Vec::new();
    for name in page["streams"].as_array().into_iter().flatten() {
        if let Some(Scope::Partition(index)) = name.as_str().and_then(Scope::of_stream) {
            partitions.push(index);
        }
    }
    Ok(partitions)
}

/// Returns the first message that matches `pattern`, and whose number is at least `number`.
pub(super) async fn first_message(
    stream: &Stream,
    pattern: &str,
    number: u64,
) -> Result<Option<StreamMessage>> {
    let request = stream.raw_message_builder().sequence(number);
    match request.next_by_subject(pattern).send().await {
        Ok(message) => Ok(Some(message)),
        Err(error) if error.kind() == RawMessageErrorKind::NoMessageFound => Ok(None),
        Err(error) => Err(without_sources(error)),
    }
}

fn is_not_found(error: &GetStreamError) -> bool {
    match error.kind() {
        GetStreamErrorKind::JetStream(error) => error.error_code() == ErrorCode::STREAM_NOT_FOUND,
        _ => false,
    }
}

fn error_code(error: &CreateStreamError) -> Option<ErrorCode> {
    match error.kind() {
        CreateStreamErrorKind::JetStream(refusal) => Some(refusal.error_code()),
        _ => None,
    }
}

/// Whether JetStream has refused to reserve a stream's `max_bytes`.
pub(super) fn lacks_room(error: &CreateStreamError) -> bool {
    matches!(
        error_code(error),
        Some(
            ErrorCode::INSUFFICIENT_RESOURCES
                | ErrorCode::STORAGE_RESOURCES_EXCEEDED
                | ErrorCode::MEMORY_RESOURCES_EXCEEDED
        )
    )
}

/// JetStream reserves a stream's `max_bytes`, so it can be out of room while its disk is empty. The
/// operator needs to be told which setting that is.
pub(super) fn with_remedy(error: CreateStreamError) -> anyhow::Error {
    const REMEDY: &str = "lower `queue.bytes`, or give JetStream more room";

    if lacks_room(&error) {
        anyhow!("{error}; {REMEDY}")
    } else if error_code(&error) == Some(ErrorCode::CLUSTER_NO_PEERS) {
        // A cluster gives this one code both for servers that are full and for ones that are down.
        anyhow!("{error}; if the servers are full, {REMEDY}")
    } else {
        without_sources(error)
    }
}

/// How many servers keep a copy of each stream.
fn copies(settings: &NatsSettings, jetstream: &Context) -> usize {
    match settings.replicas {
        Some(configured) => configured as usize,
        None if jetstream.client().server_info().cluster.is_some() => 3,
        None => 1,
    }
}
