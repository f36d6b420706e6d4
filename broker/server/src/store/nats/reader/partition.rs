//! The task that reads one partition, feeds the observer, and acknowledges its answers.
//!
//! Every message number is accounted for (promise P7). The message is fed, or it is a copy of a gap
//! that has been fed, or retention has taken it and an `expired` gap is fed in its place.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use async_nats::{
    Subject,
    jetstream::{
        self,
        consumer::PullConsumer,
        stream::{self, Stream},
    },
};
use backon::{BackoffBuilder, ExponentialBuilder};
use bytes::Bytes;
use futures::StreamExt;
use hookwire_core::{
    id,
    item::{Gap, GapReason, Item},
};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    time::sleep,
};

use super::{
    consumer::{self, Position},
    cursor::Cursor,
    feed::Feed,
};
use crate::store::nats::{
    Partition, connection::Connection, message, queue::Access, streams, without_sources,
};

const MESSAGES_PER_PULL: usize = 32;
/// How long a pull waits for messages. After an empty pull the reader checks that the stream really
/// has none, so the wait grows while the partition is idle.
const PULL_WAITS: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_secs(2))
    .with_max_delay(LONGEST_PULL_WAIT)
    .without_max_times();
const LONGEST_PULL_WAIT: Duration = Duration::from_secs(20);
const REPLACE_CONSUMER_AFTER: Duration = Duration::from_secs(1);
/// One acknowledgement covers all the answers of this long.
const ACKNOWLEDGE_EVERY: Duration = Duration::from_millis(20);

pub(super) struct Reader {
    partition: Partition,
    connection: Arc<Connection>,
    feed: Arc<Feed>,
    /// `None` until the reader has first reached the stream.
    cursor: Mutex<Option<Arc<Cursor>>>,
    /// Notified when there may be more to acknowledge to JetStream.
    progressed: Arc<Notify>,
    unread: AtomicU64,
}

/// A consumer that is being read, with its stream.
struct Attachment {
    stream: Stream,
    consumer: PullConsumer,
    cursor: Arc<Cursor>,
    /// How many messages have come through this consumer.
    received: u64,
}

/// How one pull has ended.
#[derive(Clone, Copy, PartialEq)]
enum Pull {
    /// At least one message came.
    Received,
    /// No message came, and the stream has none that is new.
    Idle,
    /// No message came, although the stream has new ones.
    Stalled,
}

impl Reader {
    pub(super) fn new(
        partition: Partition,
        connection: Arc<Connection>,
        feed: Arc<Feed>,
    ) -> Arc<Self> {
        Arc::new(Self {
            partition,
            connection,
            feed,
            cursor: Mutex::default(),
            progressed: Arc::default(),
            unread: AtomicU64::new(0),
        })
    }

    /// Reads while `is_feeding` is true, and goes on acknowledging while the sidecar drains.
    pub(super) async fn run(self: Arc<Self>, mut is_feeding: watch::Receiver<bool>) {
        let feeding = async {
            tokio::select! {
                () = self.keep_reading() => {}
                _ = is_feeding.wait_for(|is_feeding| !is_feeding) => {}
            }
        };
        tokio::join!(feeding, self.keep_acknowledging());
    }

    /// How many messages are on NATS and have not been fed, as far as the reader knows.
    pub(super) fn unread(&self) -> u64 {
        self.unread.load(Ordering::Relaxed)
    }

    /// Sends the acknowledgement that is due, and waits for JetStream to confirm it.
    pub(super) async fn confirm_acknowledgement(&self) {
        if let Some(subject) = self.due_acknowledgement() {
            let client = self.connection.client().await;
            // If this fails, the next broker repeats a few events.
            drop(client.request(subject, Bytes::new()).await);
        }
    }

    async fn keep_acknowledging(&self) {
        loop {
            self.progressed.notified().await;
            if let Some(subject) = self.due_acknowledgement() {
                let client = self.connection.client().await;
                // If this acknowledgement is lost, the next one covers it.
                drop(client.publish(subject, Bytes::new()).await);
            }
            sleep(ACKNOWLEDGE_EVERY).await;
        }
    }

    fn due_acknowledgement(&self) -> Option<Subject> {
        let cursor = self.cursor.lock().clone()?;
        cursor.progress().due().cloned()
    }

    async fn keep_reading(&self) {
        let queue = &self.feed.queue;
        loop {
            match self.read_through_new_consumer().await {
                Ok(()) => queue.note_success(&self.partition, Access::Read),
                Err(error) => queue.note_failure(&self.partition, Access::Read, &error),
            }
            sleep(REPLACE_CONSUMER_AFTER).await;
        }
    }

    /// Reads until something fails, or until a reload changes the retention. The stream gets its
    /// new limits when the reader next attaches.
    async fn read_through_new_consumer(&self) -> Result<()> {
        let queue = &self.feed.queue;
        let retention = queue.retention();
        let mut attachment = self.attach().await?;
        let mut waits = PULL_WAITS.build();
        let mut previous = Pull::Received;

        while queue.retention() == retention {
            let wait = waits.next().unwrap_or(LONGEST_PULL_WAIT);
            let pull = self.pull(&mut attachment, wait).await?;
            // One stall proves nothing: a message may have come just after the pull ended.
            let has_stalled_twice = pull == Pull::Stalled && previous == Pull::Stalled;
            ensure!(!has_stalled_twice, "its consumer does not answer");

            if pull != Pull::Idle {
                waits = PULL_WAITS.build();
            }
            previous = pull;
            queue.note_success(&self.partition, Access::Read);
        }
        Ok(())
    }

    /// Sets up the stream, and a consumer that starts at the first unanswered message.
    async fn attach(&self) -> Result<Attachment> {
        let client = self.connection.client().await;
        let _permit = self.connection.setup_permit().await?;

        let settings = &self.connection.settings;
        let retention = self.feed.queue.retention();
        let wanted = streams::partition_config(settings, &client, &self.partition, retention);
        let jetstream = jetstream::new(client);
        let stream = streams::get_or_create(&jetstream, wanted.clone()).await?;
        consumer::update_limits(&jetstream, &stream, &wanted).await?;

        let earlier = consumer::list(&stream).await?;
        let info = stream.cached_info();
        let position = Position::furthest(&earlier, info.state.first_sequence);
        let cursor = self.cursor_in(info, position);

        let start = cursor.progress().first_unanswered();
        let consumer = consumer::replace(&stream, &earlier, start).await?;
        let unread = consumer.cached_info().num_pending;
        self.unread.store(unread, Ordering::Relaxed);
        Ok(Attachment {
            stream,
            consumer,
            cursor,
            received: 0,
        })
    }

    /// Returns the reader's cursor in `stream`. If there is none yet, one is made at `position`,
    /// and the observer is told of what it may have missed before that.
    fn cursor_in(&self, stream: &stream::Info, position: Position) -> Arc<Cursor> {
        let current = self.cursor.lock().clone();
        let loss = match current {
            // The cursor is ahead of JetStream, which hears of the answers only a little later.
            Some(cursor) if cursor.is_in(stream) => return cursor,
            // The stream was deleted, with whatever it held.
            Some(_) => Some(GapReason::StoreDamaged),
            None if !position.is_certain => Some(GapReason::Expired),
            None => None,
        };

        let cursor = Cursor::new(stream, position.next, Arc::clone(&self.progressed));
        *self.cursor.lock() = Some(Arc::clone(&cursor));
        if let Some(reason) = loss {
            let destination = self.feed.queue.destination();
            destination.feed_unstored_gap(Gap::new(reason, None));
        }
        cursor
    }

    /// Asks for one batch of messages, and feeds those that come within `wait`.
    async fn pull(&self, attachment: &mut Attachment, wait: Duration) -> Result<Pull> {
        // A pull that is made without a connection could only time out.
        self.connection.client().await;
        let request = attachment.consumer.batch();
        let request = request.max_messages(MESSAGES_PER_PULL).expires(wait);
        let mut messages = request.messages().await.map_err(without_sources)?;

        let received_before = attachment.received;
        while let Some(message) = messages.next().await {
            match message {
                Ok(message) => self.handle_message(attachment, &message).await?,
                Err(error) => {
                    return Err(consumer::explain_failed_pull(&attachment.consumer, error).await);
                }
            }
        }
        if attachment.received > received_before {
            return Ok(Pull::Received);
        }
        self.check_empty_pull(attachment).await
    }

    async fn handle_message(
        &self,
        attachment: &mut Attachment,
        message: &jetstream::Message,
    ) -> Result<()> {
        let info = message.info().map_err(without_sources)?;
        // The consumer numbers what it sends. Without this check, a message that the network has
        // lost would look like one that has expired.
        attachment.received += 1;
        ensure!(
            info.consumer_sequence == attachment.received,
            "a message was lost on its way, and is read again"
        );
        let cursor = &attachment.cursor;
        let number = info.stream_sequence;

        // Feeding may wait long for room, and until then the message itself counts as unread.
        self.unread.store(info.pending + 1, Ordering::Relaxed);
        self.feed_expired(cursor, number).await;
        // A message before the cursor has been fed through an earlier consumer.
        if number == cursor.next() {
            self.feed_message(cursor, number, message.payload.clone())
                .await;
        }
        self.unread.store(info.pending, Ordering::Relaxed);

        let reply_subject = message.reply.clone();
        let reply_subject = reply_subject.context("a message cannot be acknowledged")?;
        cursor.handle_read(number, reply_subject);
        Ok(())
    }

    /// Asks the stream why a pull has brought nothing.
    async fn check_empty_pull(&self, attachment: &Attachment) -> Result<Pull> {
        let Attachment { stream, cursor, .. } = attachment;
        let info = stream.get_info().await.map_err(without_sources)?;
        ensure!(cursor.is_in(&info), "its stream was replaced");

        // If everything has expired, no later message comes to reveal that.
        self.feed_expired(cursor, info.state.first_sequence).await;
        if info.state.last_sequence >= cursor.next() {
            Ok(Pull::Stalled)
        } else {
            Ok(Pull::Idle)
        }
    }

    async fn feed_message(&self, cursor: &Arc<Cursor>, number: u64, payload: Bytes) {
        let item = message::decode(payload, &self.partition.queue.profile);
        let is_repeat = self.feed.is_repeat(&item);
        let room = self.feed.reserve_room(&item).await;
        let record = cursor.advance(number + 1, room);
        if is_repeat {
            // The observer will never answer this copy, and an unanswered item would hold back
            // every later acknowledgement. The copy that was fed stays stored until it is answered.
            record.queue.ack(record.number);
        } else {
            self.feed.send(item, record);
        }
    }

    /// Feeds a gap for the messages between the cursor and `first_kept`, if there are any.
    async fn feed_expired(&self, cursor: &Arc<Cursor>, first_kept: u64) {
        let next = cursor.next();
        if first_kept <= next {
            return;
        }
        // The id depends only on what is missing, so any broker would give this gap the same one.
        let subject = streams::subject(&self.connection.settings, &self.partition);
        let created = cursor.stream_created;
        let id = id::derived(&[format!("{subject} {created} {next} {first_kept}")]);
        let item = Item::Gap(Gap {
            reason: GapReason::Expired,
            count: Some(first_kept - next),
            id: Some(id),
        });

        let room = self.feed.reserve_room(&item).await;
        self.feed.send(item, cursor.advance(first_kept, room));
    }
}
