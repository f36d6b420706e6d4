//! Publishes what the outbox holds for one partition.
//!
//! The publisher sends one message at a time, and waits until JetStream has stored it. A retry can
//! therefore overtake nothing, and the partition stays in order.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use async_nats::{
    Client,
    jetstream::{
        self,
        context::{PublishError, PublishErrorKind},
        message::PublishMessage,
    },
};
use parking_lot::Mutex;
use tokio::{sync::Notify, time::sleep};

use super::{
    Partition,
    connection::Connection,
    message::{self, Content, Message},
    outbox::Outbox,
    queue::{Access, Queue},
    streams, without_sources,
};

/// The room in a message for its headers, and for the frame around its event.
const HEADROOM: usize = 256;
const RETRY_AFTER: Duration = Duration::from_millis(250);

pub(super) struct Publisher {
    pub(super) partition: Partition,
    pub(super) connection: Arc<Connection>,
    pub(super) queue: Arc<Queue>,
    pub(super) outbox: Arc<Mutex<Outbox>>,
    /// Notified when the outbox has something new for the partition.
    pub(super) wake: Arc<Notify>,
}

impl Publisher {
    /// Publishes until the store closes.
    pub(super) async fn run(self) {
        let jetstream = jetstream::new(self.connection.client().await);
        loop {
            let next = self.outbox.lock().next(&self.partition);
            let Some(content) = next else {
                self.wake.notified().await;
                continue;
            };

            match self.publish(&jetstream, content).await {
                Ok(()) => {
                    self.queue.note_success(&self.partition, Access::Write);
                    self.outbox.lock().handle_published(&self.partition);
                }
                Err(error) => {
                    self.queue
                        .note_failure(&self.partition, Access::Write, &error);
                    sleep(RETRY_AFTER).await;
                }
            }
        }
    }

    /// Publishes one message, and creates the partition's stream if that turns out to be missing.
    async fn publish(&self, jetstream: &jetstream::Context, content: Content) -> Result<()> {
        let client = self.connection.client().await;
        let max_event_bytes = client.max_payload().saturating_sub(HEADROOM);
        let message = message::encode(content, &self.partition.queue.profile, max_event_bytes);

        match self.send(jetstream, &message).await {
            Ok(()) => Ok(()),
            Err(error) if may_lack_stream(&error) => {
                // The permit also covers the second attempt, which waits for a new stream's leader.
                let _permit = self.connection.setup_permit().await?;
                self.ensure_stream(jetstream, &client).await?;
                let sent = self.send(jetstream, &message).await;
                sent.map_err(without_sources)
            }
            Err(error) => Err(without_sources(error)),
        }
    }

    async fn send(
        &self,
        jetstream: &jetstream::Context,
        message: &Message,
    ) -> Result<(), PublishError> {
        let subject = streams::subject(&self.connection.settings, &self.partition);
        let publish = PublishMessage::build()
            .message_id(&message.id)
            .payload(message.payload.clone());
        let confirmation = jetstream.send_publish(subject, publish).await?;
        confirmation.await?;
        Ok(())
    }

    async fn ensure_stream(&self, jetstream: &jetstream::Context, client: &Client) -> Result<()> {
        let settings = &self.connection.settings;
        let retention = self.queue.retention();
        let config = streams::partition_config(settings, client, &self.partition, retention);
        streams::get_or_create(jetstream, config).await?;
        Ok(())
    }
}

/// While anyone else subscribes to the subject, a missing stream shows only as a timeout.
fn may_lack_stream(error: &PublishError) -> bool {
    matches!(
        error.kind(),
        PublishErrorKind::StreamNotFound | PublishErrorKind::TimedOut
    )
}
