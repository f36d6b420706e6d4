//! Publishes one lane, a message at a time, so that a retry can overtake nothing.

use std::sync::Arc;

use anyhow::Result;
use async_nats::jetstream::{self, context::PublishErrorKind, message::PublishMessage};
use hookwire_proto::{
    encoded::{BrokerFrame, Delivery, Frame, Heading, fit},
    v1::Gap,
};
use parking_lot::Mutex;
use prost::Message;
use tokio::{
    sync::Notify,
    time::{Instant, sleep},
};

use super::{
    Queue, RETRY_AFTER,
    fleet::{self, Fleet, Lane, said},
    outbox::{Content, Outbox},
};

/// Room in a message for its headers, and for the frame around its event.
const HEADROOM: usize = 256;

pub(super) async fn run(
    lane: Lane,
    fleet: Arc<Fleet>,
    queue: Arc<Queue>,
    outbox: Arc<Mutex<Outbox>>,
    woken: Arc<Notify>,
) {
    let client = fleet.client().await;
    let publisher = Publisher {
        jetstream: jetstream::new(client),
        subject: fleet.subject(&lane),
        lane,
        fleet,
        queue,
    };
    loop {
        let next = outbox.lock().next(&publisher.lane, Instant::now());
        let Some(content) = next else {
            woken.notified().await;
            continue;
        };
        let published = publisher.publish(content).await;
        publisher.queue.note(&publisher.lane, false, &published);
        match published {
            Ok(()) => outbox.lock().handle_published(&publisher.lane),
            Err(_) => sleep(RETRY_AFTER).await,
        }
    }
}

struct Publisher {
    jetstream: jetstream::Context,
    subject: String,
    lane: Lane,
    fleet: Arc<Fleet>,
    queue: Arc<Queue>,
}

impl Publisher {
    async fn publish(&self, content: Content) -> Result<()> {
        let client = self.fleet.client().await;
        let (id, frame) = frame(
            content,
            &self.lane.queue.profile,
            client.max_payload().saturating_sub(HEADROOM),
        );
        // JetStream drops a repeat, also one that a source sent through another broker.
        let message = PublishMessage::build()
            .message_id(id)
            .payload(BrokerFrame { frame: Some(frame) }.encode_to_vec().into());
        let attempt = async || {
            self.jetstream
                .send_publish(self.subject.clone(), message.clone())
                .await?
                .await
        };
        match attempt().await {
            // While anyone else subscribes to the subject, a missing stream shows only as silence.
            Err(error)
                if matches!(
                    error.kind(),
                    PublishErrorKind::StreamNotFound | PublishErrorKind::TimedOut
                ) =>
            {
                let (_turn, retention) = (
                    self.fleet.setting_up.acquire().await?,
                    self.queue.outlet.lock().retention,
                );
                fleet::stream(
                    &self.jetstream,
                    self.fleet.stream_config(&client, &self.lane, retention),
                )
                .await?;
                attempt().await
            }
            published => published,
        }
        .map(drop)
        .map_err(said)
    }
}

/// What a plugin would be sent, and the id by which a repeat is known.
fn frame(content: Content, profile: &str, max_bytes: usize) -> (String, Frame) {
    let gap = |id: String, reason: &str, count| {
        (
            id.clone(),
            Frame::Gap(Gap {
                delivery_id: 0,
                id,
                profile: profile.to_owned(),
                reason: reason.to_owned(),
                count,
            }),
        )
    };
    match content {
        Content::Gap { id, reason, count } => gap(id, reason, count),
        Content::Event(encoded) => {
            // An event's own id may hold anything, and this goes in a header.
            let id = crate::digest_id(&[Heading::of(&encoded).id]);
            match fit(&encoded, max_bytes) {
                Some(event) => (
                    id,
                    Frame::Delivery(Delivery {
                        id: 0,
                        event,
                        call: None,
                    }),
                ),
                None => gap(id, "oversize", Some(1)),
            }
        }
    }
}
