//! Publishes what the outbox holds for one queue.
//!
//! The publisher sends one message at a time to each partition, and waits until JetStream has
//! stored it. A retry can therefore overtake nothing, and the partition stays in order.

use std::convert::Infallible;

use anyhow::{Result, anyhow};
use async_nats::jetstream::{
    Context,
    context::{PublishError, PublishErrorKind},
    message::PublishMessage,
};
use futures::future::join_all;
use hookwire_core::item::{Gap, GapReason, Item};

use super::{
    message::{self, Content},
    names::Scope,
    numbering::Confirmation,
    queue::{Queue, Task},
    sizing, streams,
};
use crate::store::Done;

/// The room in a message for its headers, and for the frame around its event.
const HEADROOM: usize = 256;

/// A message that JetStream has not confirmed.
struct Failure {
    partition: u32,
    error: PublishError,
}

pub(super) async fn keep_publishing(queue: &Queue) -> Result<Infallible> {
    let mut unchecked_bytes = 0;
    let mut has_just_repaired = false;
    loop {
        let oldest = queue.outbox.lock().oldest();
        if oldest.is_empty() {
            queue.appended.notified().await;
            continue;
        }
        for (_, content) in &oldest {
            unchecked_bytes += content.bytes();
        }
        if unchecked_bytes >= sizing::CHECK_EVERY_BYTES {
            unchecked_bytes = 0;
            queue.check_size.notify_one();
        }

        let jetstream = queue.connection.jetstream().await;
        let failures = publish_all(queue, &jetstream, oldest).await;
        match failures.first() {
            None => queue.note_success(Task::Publish),
            Some(failure) if has_just_repaired => return Err(explain(&failure.error)),
            Some(failure) => repair(queue, &jetstream, &failure.error, &failures).await?,
        }
        has_just_repaired = !failures.is_empty();
    }
}

/// Publishes messages of different partitions side by side.
async fn publish_all(
    queue: &Queue,
    jetstream: &Context,
    messages: Vec<(u32, Content)>,
) -> Vec<Failure> {
    let mut attempts = Vec::new();
    for (partition, content) in messages {
        attempts.push(async move {
            let error = publish(queue, jetstream, partition, content).await.err()?;
            Some(Failure { partition, error })
        });
    }
    join_all(attempts).await.into_iter().flatten().collect()
}

async fn publish(
    queue: &Queue,
    jetstream: &Context,
    partition: u32,
    content: Content,
) -> Result<(), PublishError> {
    let max_event_bytes = jetstream.client().max_payload().saturating_sub(HEADROOM);
    let message = message::encode(content, &queue.name.profile, max_event_bytes);
    let subject = queue.names.events(Scope::Partition(partition));
    let publish = PublishMessage::build()
        .message_id(&message.id)
        .payload(message.payload);

    let when_sent = queue.numbering.lock().summary();
    let ack = jetstream.send_publish(subject, publish).await?.await?;
    // A repeat of a message that has no number yet proves nothing: the original may still fail.
    if ack.sequence == 0 {
        return Err(PublishErrorKind::TimedOut.into());
    }
    if ack.stream == queue.names.stream(Scope::Queue) {
        let confirmation = Confirmation {
            message_id: &message.id,
            number: ack.sequence,
            is_duplicate: ack.duplicate,
            when_sent,
        };
        check_numbering(queue, &confirmation);
    }
    queue.outbox.lock().handle_stored(partition);
    Ok(())
}

/// Publishes a gap if a confirmation shows that the stream has lost messages.
fn check_numbering(queue: &Queue, confirmation: &Confirmation) {
    if queue.numbering.lock().note(confirmation) {
        let gap = Gap::new(GapReason::StoreDamaged, None);
        let ledger = queue.connection.ledger.clone();
        let key = ledger.note_loss(&queue.name.plugin, &queue.name.profile, gap.reason);
        queue.append(vec![Item::Gap(gap)], Done::new(move || ledger.clear(key)));
    }
}

/// Removes the causes of failure that a broker can remove: a stream that is missing or too small.
async fn repair(
    queue: &Queue,
    jetstream: &Context,
    error: &PublishError,
    failures: &[Failure],
) -> Result<()> {
    let repaired = match error.kind() {
        PublishErrorKind::StreamNotFound => create_streams(queue, jetstream, failures).await,
        // While anyone else subscribes to the subject, a missing stream shows only as a timeout.
        PublishErrorKind::TimedOut => {
            queue.note_failure(Task::Publish, &explain(error));
            create_streams(queue, jetstream, failures).await
        }
        _ => sizing::resize(queue).await,
    };
    repaired.map_err(|cause| {
        let failure = explain(error);
        anyhow!("{failure}; this broker cannot set the stream up, so a consuming one must: {cause}")
    })
}

async fn create_streams(queue: &Queue, jetstream: &Context, failures: &[Failure]) -> Result<()> {
    // JetStream allows no stream for the whole queue beside one that takes a partition's events.
    let subjects = queue.names.events(Scope::Queue);
    let old_partitions = streams::partitions_on(jetstream, &subjects).await?;
    if old_partitions.is_empty() {
        return sizing::create(queue, jetstream, Scope::Queue).await;
    }
    for failure in failures {
        sizing::create(queue, jetstream, Scope::Partition(failure.partition)).await?;
    }
    Ok(())
}

fn explain(error: &PublishError) -> anyhow::Error {
    match error.kind() {
        PublishErrorKind::StreamNotFound => anyhow!("its stream is missing or has no leader"),
        PublishErrorKind::TimedOut => {
            anyhow!(
                "NATS does not confirm an event (check its servers and this user's permissions)"
            )
        }
        _ => anyhow!("NATS refuses an event ({error})"),
    }
}
