//! Reads one lane, and feeds it to this broker's instance of the observer.
//!
//! JetStream would send an unacknowledged message again only after later ones. So whenever anything goes wrong, the reader
//! replaces the lane's consumer with one that starts at the first message that the observer has not answered.

use std::{
    collections::BTreeMap,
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
        consumer::{self, AckPolicy, DeliverPolicy, PullConsumer, pull},
        stream::{Config, Stream},
    },
};
use bytes::Bytes;
use futures::TryStreamExt;
use hookwire_proto::encoded::{BrokerFrame, Frame, Heading};
use indexmap::IndexSet;
use parking_lot::Mutex;
use prost::Message;
use tokio::{
    sync::{Notify, OwnedSemaphorePermit, Semaphore, watch},
    time::sleep,
};

use super::{
    Queue, RETRY_AFTER,
    fleet::{self, Fleet, Lane, said},
    progress::Progress,
};
use crate::{
    delivery::{Gap, Item, Observed},
    durable::{Receipt, Returns},
};

/// How much of a queue may be with its observer, where a record counts for at least a 4096th. It is no less than an
/// observer can hold unanswered.
const FED_BYTES: usize = 16 << 20;
const BATCH_MESSAGES: usize = 32;
/// After a while without a message, the reader checks that there is none. The while doubles from the first to the second.
const IDLE: [Duration; 2] = [Duration::from_secs(2), Duration::from_secs(20)];
const SAME_SHARE: &str =
    "its consumer was deleted; see that no other broker has the same share in `consume`";
const ACKNOWLEDGE_EVERY: Duration = Duration::from_millis(20);
/// JetStream must never send a message again by itself.
const ACK_WAIT: Duration = Duration::from_secs(365 * 24 * 3600);
const REMEMBERED_GAPS: usize = 4096;

/// What the readers of one queue share.
pub(super) struct Share {
    queue: Arc<Queue>,
    room: Arc<Semaphore>,
    is_feeding: watch::Receiver<bool>,
    /// The last gaps that were fed. One may come in each lane.
    gap_ids: Mutex<IndexSet<String>>,
    dropped: AtomicU64,
}

impl Share {
    pub(super) fn new(queue: Arc<Queue>, is_feeding: watch::Receiver<bool>) -> Arc<Self> {
        Arc::new(Self {
            queue,
            room: Semaphore::new(FED_BYTES).into(),
            is_feeding,
            gap_ids: Mutex::default(),
            dropped: 0.into(),
        })
    }

    pub(super) fn dropped(&self) -> u64 {
        self.dropped.load(Ordering::Relaxed)
    }

    fn is_new(&self, gap_id: &str) -> bool {
        let mut ids = self.gap_ids.lock();
        if ids.len() >= REMEMBERED_GAPS {
            ids.drain(..REMEMBERED_GAPS / 4);
        }
        ids.insert(gap_id.to_owned())
    }
}

/// One pass through a stream. It is replaced if the stream is, as the numbers then start again.
struct Pass {
    created: i128,
    progress: Mutex<Progress<Subject>>,
    /// By receipt.
    rooms: Mutex<BTreeMap<u64, OwnedSemaphorePermit>>,
    answered: Arc<Notify>,
}

impl Returns for Pass {
    fn handle_return(&self, number: u64) {
        self.progress.lock().handle_answer(number);
        self.rooms.lock().remove(&number);
        self.answered.notify_one();
    }
}

pub(super) struct Reader {
    lane: Lane,
    fleet: Arc<Fleet>,
    share: Arc<Share>,
    pass: Mutex<Option<Arc<Pass>>>,
    answered: Arc<Notify>,
    unread: AtomicU64,
}

impl Reader {
    pub(super) fn new(lane: Lane, fleet: Arc<Fleet>, share: Arc<Share>) -> Arc<Self> {
        Arc::new(Self {
            lane,
            fleet,
            share,
            pass: Mutex::default(),
            answered: Arc::default(),
            unread: 0.into(),
        })
    }

    pub(super) fn unread(&self) -> u64 {
        self.unread.load(Ordering::Relaxed)
    }

    pub(super) async fn run(self: Arc<Self>) {
        let reading = async {
            loop {
                let ended = self.read().await;
                self.share.queue.note(&self.lane, true, &ended);
                sleep(4 * RETRY_AFTER).await;
            }
        };
        let mut is_feeding = self.share.is_feeding.clone();
        let feeding = async {
            tokio::select! { () = reading => {}, _ = is_feeding.wait_for(|is_feeding| !is_feeding) => {} }
        };
        let acknowledging = async {
            loop {
                self.answered.notified().await;
                // The next one covers any that is lost.
                if let Some(due) = self.due() {
                    drop(self.fleet.client().await.publish(due, Bytes::new()).await);
                }
                sleep(ACKNOWLEDGE_EVERY).await;
            }
        };
        tokio::join!(feeding, acknowledging);
    }

    fn due(&self) -> Option<Subject> {
        self.pass.lock().as_ref()?.progress.lock().due().cloned()
    }

    /// Waits for JetStream to confirm. If it does not, the next broker repeats a few events.
    pub(super) async fn acknowledge_last(&self) {
        if let Some(due) = self.due() {
            drop(self.fleet.client().await.request(due, Bytes::new()).await);
        }
    }

    /// Reads through one consumer. It ends without an error if the queue's limits have changed.
    async fn read(&self) -> Result<()> {
        let retention = self.share.queue.outlet.lock().retention;
        let (stream, consumer, pass) = self.attach().await?;
        let (mut delivered, mut was_stalled, mut idle) = (0, false, IDLE[0]);
        let gone = |error: async_nats::Error| {
            if error.to_string().contains("Consumer Deleted") {
                said(SAME_SHARE)
            } else {
                said(error)
            }
        };
        while self.share.queue.outlet.lock().retention == retention {
            self.fleet.client().await;
            let mut batch = consumer
                .batch()
                .max_messages(BATCH_MESSAGES)
                .expires(idle)
                .messages()
                .await
                .map_err(said)?;
            let before = delivered;
            while let Some(message) = batch.try_next().await.map_err(gone)? {
                let info = message.info().map_err(said)?;
                delivered += 1;
                ensure!(
                    info.consumer_sequence == delivered,
                    "a message was lost on its way, and is read again"
                );
                self.unread.store(info.pending + 1, Ordering::Relaxed);
                self.feed_expired(&pass, info.stream_sequence).await;
                if info.stream_sequence == pass.progress.lock().next {
                    self.feed(
                        &pass,
                        info.stream_sequence + 1,
                        self.item(message.payload.clone()),
                    )
                    .await;
                }
                self.unread.store(info.pending, Ordering::Relaxed);
                pass.progress.lock().handle_read(
                    info.stream_sequence,
                    message.reply.clone().context("it cannot be acknowledged")?,
                );
                self.answered.notify_one();
            }
            let mut is_stalled = false;
            if delivered == before {
                let now = stream.get_info().await.map_err(said)?;
                ensure!(
                    now.created.unix_timestamp_nanos() == pass.created,
                    "its stream was replaced"
                );
                self.feed_expired(&pass, now.state.first_sequence).await;
                is_stalled = now.state.last_sequence >= pass.progress.lock().next;
            }
            ensure!(!(is_stalled && was_stalled), "its consumer does not answer");
            (was_stalled, idle) = (
                is_stalled,
                if delivered == before && !is_stalled {
                    IDLE[1].min(idle * 2)
                } else {
                    IDLE[0]
                },
            );
            self.share.queue.note(&self.lane, true, &Ok(()));
        }
        Ok(())
    }

    async fn attach(&self) -> Result<(Stream, PullConsumer, Arc<Pass>)> {
        let (client, turn) = (
            self.fleet.client().await,
            self.fleet.setting_up.acquire().await?,
        );
        let wanted = self.fleet.stream_config(
            &client,
            &self.lane,
            self.share.queue.outlet.lock().retention,
        );
        let jetstream = jetstream::new(client);
        let stream = fleet::stream(&jetstream, wanted.clone()).await?;
        let (
            found,
            Config {
                max_messages,
                max_bytes,
                max_age,
                duplicate_window,
                ..
            },
        ) = (stream.cached_info(), wanted);
        let updated = Config {
            max_messages,
            max_bytes,
            max_age,
            duplicate_window,
            ..found.config.clone()
        };
        if updated != found.config {
            jetstream.update_stream(updated).await.map_err(said)?;
        }

        let mut earlier: Vec<_> = stream.consumers().try_collect().await.map_err(said)?;
        earlier.retain(|consumer| consumer.name.starts_with("hookwire-"));
        let (created, known) = (
            found.created.unix_timestamp_nanos(),
            self.pass.lock().clone(),
        );
        let (next, is_certain) = earlier
            .iter()
            .map(|it| position(it, found.state.first_sequence))
            .max()
            .unwrap_or((1, true));
        let (pass, unknown_loss) = match known {
            Some(pass) if pass.created == created => (pass, None),
            known => {
                let (progress, answered) = (Progress::new(next).into(), Arc::clone(&self.answered));
                let reason = known
                    .map(|_| "store_damaged")
                    .or((!is_certain).then_some("expired"));
                (
                    Arc::new(Pass {
                        created,
                        progress,
                        rooms: Mutex::default(),
                        answered,
                    }),
                    reason,
                )
            }
        };
        *self.pass.lock() = Some(Arc::clone(&pass));
        if let Some(reason) = unknown_loss {
            let outlet = self.share.queue.outlet.lock();
            outlet
                .sidecar
                .exchange()
                .handle_observed(outlet.seat, Item::Gap(Gap::new(reason, None)));
        }

        let start_sequence = pass.progress.lock().first_unanswered();
        let config = pull::Config {
            durable_name: Some(format!("hookwire-{}", &crate::new_id()[..8])),
            deliver_policy: DeliverPolicy::ByStartSequence { start_sequence },
            ack_policy: AckPolicy::All,
            ack_wait: ACK_WAIT,
            // An observer may hold one event while it takes many more. What it has in hand is bounded here.
            max_ack_pending: -1,
            ..pull::Config::default()
        };
        // The new one first, so that the place is never lost.
        let consumer = stream.create_consumer(config).await.map_err(said)?;
        for old in earlier {
            stream.delete_consumer(&old.name).await.map_err(said)?;
        }
        drop(turn);
        self.unread
            .store(consumer.cached_info().num_pending, Ordering::Relaxed);
        Ok((stream, consumer, pass))
    }

    /// `None` for a gap that another lane has brought.
    fn item(&self, message: Bytes) -> Option<Item> {
        Some(
            match BrokerFrame::decode(message).ok().and_then(|it| it.frame) {
                // NATS's permissions go by subject, so an event counts only for its subject's profile.
                Some(Frame::Delivery(it))
                    if Heading::of(&it.event).profile == self.lane.queue.profile =>
                {
                    Item::Event(Observed::new(it.event, false))
                }
                Some(Frame::Gap(gap)) if !self.share.is_new(&gap.id) => return None,
                Some(Frame::Gap(gap)) => Item::Gap(Gap {
                    id: Some(gap.id),
                    ..Gap::new(&gap.reason, gap.count)
                }),
                _ => Item::Gap(Gap::new("store_damaged", Some(1))),
            },
        )
    }

    /// Tells of what retention has taken before number `first_kept`, if the observer has not had it.
    async fn feed_expired(&self, pass: &Arc<Pass>, first_kept: u64) {
        let next = pass.progress.lock().next;
        if first_kept > next {
            let id = crate::digest_id(&[format!(
                "{} {} {next} {first_kept}",
                self.fleet.subject(&self.lane),
                pass.created
            )]);
            self.feed(
                pass,
                first_kept,
                Some(Item::Gap(Gap {
                    id: Some(id),
                    ..Gap::new("expired", Some(first_kept - next))
                })),
            )
            .await;
        }
    }

    /// Feeds the item that stands for all messages before number `end`.
    async fn feed(&self, pass: &Arc<Pass>, end: u64, item: Option<Item>) {
        let bytes = item
            .as_ref()
            .map_or(0, Item::bytes)
            .clamp(FED_BYTES / 4096, FED_BYTES / 2);
        let room = Arc::clone(&self.share.room)
            .acquire_many_owned(bytes as u32)
            .await;
        let number = pass.progress.lock().handle_fed(end);
        pass.rooms.lock().extend(room.map(|room| (number, room)));
        let receipt = Receipt::new(number, Arc::<Pass>::clone(pass));
        if let Some(Item::Gap(Gap {
            reason: "expired",
            count: Some(count),
            ..
        })) = item
        {
            self.share.dropped.fetch_add(count, Ordering::Relaxed);
        }
        item.into_iter()
            .zip([receipt])
            .for_each(|(item, receipt)| self.share.queue.outlet.lock().feed(item, receipt));
    }
}

/// The first message that a consumer has not had acknowledged, and whether it is certain that it had all before.
///
/// JetStream moves a consumer's mark past what retention takes, so the mark counts only while its message is still there.
fn position(consumer: &consumer::Info, first_kept: u64) -> (u64, bool) {
    let start = match consumer.config.deliver_policy {
        DeliverPolicy::ByStartSequence { start_sequence } => start_sequence,
        _ => 1,
    };
    match (
        consumer.ack_floor.stream_sequence,
        consumer.ack_floor.consumer_sequence,
    ) {
        (_, 0) => (start, true),
        (mark, _) if mark >= first_kept => (mark + 1, true),
        _ => (first_kept.max(start), false),
    }
}
