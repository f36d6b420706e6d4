//! The connection that carries a source's events to the broker, for its observers.
//!
//! Publishing never waits: an event goes into the [`Outbox`], and one task,
//! [`Publisher::keep_connected`], sends it. Each new stream starts again from the first entry that
//! is unacknowledged, so an event arrives at least once. A [note](Notes) on disk says
//! what would be lost if this process ended.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use bytes::{Bytes, BytesMut};
use futures::{Stream, StreamExt, TryStreamExt};
use hookwire_home::{
    Home,
    channel::backoff,
    framing::{self, Messages, Outgoing, PREFIX_BYTES, put_prefix},
};
use hookwire_proto::{
    canonical::{number::publish_request, start_field},
    encoded::PublishRequest,
    v1::{OpenSession, PublishResponse, Source},
    wire,
};
use parking_lot::Mutex;
use prost::Message;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep, timeout, timeout_at},
};
use tonic::{Request, metadata::MetadataValue};

use super::{
    notes::Notes,
    outbox::{BATCH_BYTES, EncodedEntry, Outbox},
};
use crate::error::Result;

/// An idle stream sends an empty batch this often, to show the broker that the source lives.
const HEARTBEAT: Duration = Duration::from_secs(2);
/// After a batch, further events wait for the broker's response, but no longer than this.
const COLLECTING: Duration = Duration::from_millis(1);
/// Keeps the list of open sessions well within a frame. A broker that has restarted does not close
/// the sessions beyond this limit.
const MAX_RESTATED_BYTES: usize = 16 << 20;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct SessionKey {
    profile: String,
    session_id: String,
}

/// A gateway's connection for observed events, across all its reconnects.
pub(super) struct Publisher {
    home: Home,
    source: Source,
    outbox: Arc<Mutex<Outbox>>,
    /// Wakes the present stream. Each stream has its own, so that a dead stream cannot
    /// take a wake-up from a live one.
    stream_wakeup: Mutex<Arc<Wakeup>>,
    /// Cuts the pause between two attempts short.
    retry_now: Notify,
    /// What the broker last said of each open session. The broker bounds their number.
    open_sessions: Mutex<BTreeMap<SessionKey, OpenSession>>,
    pub(super) notes: Notes,
    /// Wakes those who wait for the broker, after each of its responses.
    progress: watch::Sender<()>,
}

impl Publisher {
    pub(super) fn new(home: Home, source: Source) -> Self {
        let outbox = Arc::default();
        Self {
            notes: Notes::start(&home, source.id.clone(), Arc::clone(&outbox)),
            home,
            source,
            outbox,
            stream_wakeup: Mutex::default(),
            retry_now: Notify::new(),
            open_sessions: Mutex::default(),
            progress: watch::Sender::new(()),
        }
    }

    pub(super) fn push(&self, event: EncodedEntry) {
        let is_closing = event.is_closing;
        let is_newly_at_risk = self.outbox.lock().push(event);
        if is_newly_at_risk {
            self.notes.update();
        }
        // After a closing event the host may exit at once.
        let wakeup = self.stream_wakeup.lock();
        if is_closing || !wakeup.is_collecting.load(SeqCst) {
            wakeup.notify.notify_one();
        }
    }

    pub(super) fn is_congested(&self) -> bool {
        self.outbox.lock().is_congested()
    }

    /// Queues the source's last entry, and returns whether earlier entries are unacknowledged.
    pub(super) fn say_goodbye(&self) -> bool {
        let has_unacknowledged = self.outbox.lock().say_goodbye();
        self.wake_stream();
        has_unacknowledged
    }

    /// Whether the broker lacks any event.
    pub(super) fn holds_events(&self) -> bool {
        self.outbox.lock().holds_events()
    }

    /// Waits until the broker has acknowledged everything that was pushed so far.
    pub(super) async fn flush(&self) {
        let last = self.outbox.lock().last_ticket();
        self.wait_until(|outbox| outbox.is_acknowledged(last)).await;
    }

    /// Waits up to `limit` until the broker has received the events of `profile`, or with `None`
    /// those of all profiles. Returns false at once if no receipt can be expected in time.
    pub(super) async fn linger(&self, profile: Option<&str>, limit: Duration) -> bool {
        let last = {
            let outbox = self.outbox.lock();
            if !outbox.expects_receipt(profile) {
                return false;
            }
            outbox.last_ticket()
        };
        let receipt = self.wait_until(|outbox| outbox.is_received(profile, last));
        if timeout(limit, receipt).await.is_err() {
            self.outbox.lock().mark_slow();
        }
        true
    }

    async fn wait_until(&self, condition: impl Fn(&Outbox) -> bool) {
        let mut progress = self.progress.subscribe();
        self.retry_now.notify_waiters();
        self.wake_stream();
        while !condition(&self.outbox.lock()) {
            // The wait cannot fail, because `self` holds the sender.
            let _ = progress.changed().await;
        }
    }

    /// Connects, and connects again whenever the connection ends. Runs until its task is aborted.
    pub(super) async fn keep_connected(self: Arc<Self>) {
        let mut failures = 0;
        loop {
            let Err(error) = self.serve(&mut failures).await;
            tracing::debug!(%error, "holding events until the broker is back");
            let has_risk_changed = self.outbox.lock().end_stream();
            if has_risk_changed {
                self.notes.update();
            }

            tokio::select! {
                () = sleep(backoff(failures)) => {}
                () = self.retry_now.notified() => {}
            }
            failures = failures.saturating_add(1);
        }
    }

    /// Runs one stream until it ends. The first acknowledgement resets `failures`.
    async fn serve(self: &Arc<Self>, failures: &mut u32) -> Result<Infallible> {
        let mut acks = self.open_stream().await?;
        loop {
            let ack = acks.try_next().await?.ok_or("the broker is stopping")?;
            *failures = 0;
            self.handle_ack(framing::decode(ack)?);
        }
    }

    async fn open_stream(self: &Arc<Self>) -> Result<Messages> {
        let channel = self.home.connection("gateway").dial().await?;
        let method = "/hookwire.v1.GatewayService/Publish";
        let mut request = Request::new(self.batches().map(Batch));
        let metadata = request.metadata_mut();
        metadata.insert(wire::RECEIPTS_METADATA, MetadataValue::from_static("1"));
        Ok(framing::open_stream(channel, method, request).await?)
    }

    fn handle_ack(&self, ack: PublishResponse) {
        let has_risk_changed = {
            let mut outbox = self.outbox.lock();
            outbox.receive(ack.received);
            outbox.acknowledge(ack.sequence)
        };
        self.update_open_sessions(ack.news);
        if ack.refused > 0 {
            tracing::warn!(
                events = ack.refused,
                "the broker refused events of a profile that our token does not name"
            );
        }

        // Once the source is closed, its note has counts, and each acknowledgement changes those.
        if has_risk_changed || self.notes.is_closed() {
            self.notes.update();
        }
        self.progress.send_replace(());

        // Entries may have been waiting for the room that is now free in the window.
        self.wake_stream();
    }

    fn wake_stream(&self) {
        self.stream_wakeup.lock().notify.notify_one();
    }

    fn update_open_sessions(&self, changed: Vec<OpenSession>) {
        let mut open_sessions = self.open_sessions.lock();
        for session in changed {
            let key = SessionKey {
                profile: session.profile.clone(),
                session_id: session.session_id.clone(),
            };
            if session.closed {
                open_sessions.remove(&key);
            } else {
                open_sessions.insert(key, session);
            }
        }
    }

    /// The open sessions to tell a new stream of, so that a restarted broker can still close them.
    fn sessions_to_restate(&self) -> Vec<OpenSession> {
        let mut restated = Vec::new();
        let mut bytes = 0;
        for session in self.open_sessions.lock().values() {
            bytes += session.encoded_len();
            if bytes > MAX_RESTATED_BYTES {
                break;
            }
            restated.push(session.clone());
        }
        restated
    }

    /// The requests of a new stream: everything unacknowledged, and then whatever comes. HTTP/2
    /// pulls each batch when it has room, so a stalled broker costs no copies.
    fn batches(self: &Arc<Self>) -> impl Stream<Item = PublishRequest> + use<> {
        let wakeup = Arc::default();
        *self.stream_wakeup.lock() = Arc::clone(&wakeup);

        // The first batch has no entries, since the sessions and a large entry might not fit a
        // frame.
        let first_sequence = self.outbox.lock().first_unacknowledged();
        let first = PublishRequest {
            source: Some(self.source.clone()),
            first_sequence,
            restated: self.sessions_to_restate(),
            ..PublishRequest::default()
        };
        let cursor = Cursor {
            publisher: Arc::downgrade(self),
            wakeup,
            last_sent: 0,
        };
        let rest = futures::stream::unfold(cursor, |mut cursor| async move {
            let batch = cursor.next_batch().await?;
            Some((batch, cursor))
        });
        futures::stream::iter([first]).chain(rest)
    }
}

struct Batch(PublishRequest);

impl Outgoing for Batch {
    fn write(self, buffer: &mut BytesMut) -> Bytes {
        let Self(mut batch) = self;
        let length = batch.encoded_len();
        // An entry that is larger than a batch is sent without a copy.
        let large = batch.entries.pop_if(|entry| entry.len() > BATCH_BYTES);
        buffer.reserve(PREFIX_BYTES + length - large.as_ref().map_or(0, Bytes::len));
        put_prefix(length, buffer);
        batch.encode_raw(buffer);
        if let Some(entry) = &large {
            start_field(publish_request::ENTRIES, entry.len(), buffer);
        }
        large.unwrap_or_default()
    }
}

/// What wakes one stream.
#[derive(Default)]
struct Wakeup {
    notify: Notify,
    /// Whether the stream has just sent a batch, and will soon look for more by itself. Waking
    /// another thread is much of what an event costs the host, and a burst then pays that once.
    is_collecting: AtomicBool,
}

/// One stream's position in the outbox.
struct Cursor {
    /// The reference is weak because the stream belongs to the connection's task, and must end when
    /// the gateway is dropped.
    publisher: Weak<Publisher>,
    wakeup: Arc<Wakeup>,
    /// The number of the last entry that this stream has sent.
    last_sent: u64,
}

impl Cursor {
    /// Waits for entries or for the next heartbeat. Returns `None` once the gateway is gone.
    async fn next_batch(&mut self) -> Option<PublishRequest> {
        // The time is fixed before the loop. A full outbox wakes the stream for each event that it
        // drops, which must not put the heartbeat off.
        let heartbeat = Instant::now() + HEARTBEAT;
        let mut is_due = false;
        loop {
            let batch = self
                .publisher
                .upgrade()?
                .outbox
                .lock()
                .batch_after(self.last_sent);
            if is_due || !batch.entries.is_empty() {
                self.last_sent = batch.last_sequence();
                self.wakeup
                    .is_collecting
                    .store(!batch.entries.is_empty(), SeqCst);
                return Some(PublishRequest {
                    first_sequence: batch.first_sequence,
                    entries: batch.entries,
                    ..PublishRequest::default()
                });
            }
            if self.wakeup.is_collecting.load(SeqCst) {
                // The outbox is looked at again, whichever way the wait ends.
                let _ = timeout(COLLECTING, self.wakeup.notify.notified()).await;
                self.wakeup.is_collecting.store(false, SeqCst);
                continue;
            }
            let woken = timeout_at(heartbeat, self.wakeup.notify.notified()).await;
            is_due = woken.is_err() || Instant::now() >= heartbeat;
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use hookwire_proto::v1::Event;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn an_event_waits_a_moment_for_the_last_batchs_response_unless_it_closes_or_is_flushed() {
        let folder = tempfile::tempdir().unwrap();
        let home = Home::at(&folder).unwrap();
        let publisher = Arc::new(Publisher::new(home, Source::default()));
        let mut batches = std::pin::pin!(publisher.batches().skip(1));
        // Pushes an event while the stream waits, and returns how many entries are then sent.
        let mut sent_after = |hook: &str, then: &dyn Fn()| {
            assert!(batches.next().now_or_never().is_none());
            publisher.push(Event::new(hook, "work").into());
            then();
            let batch = batches.next().now_or_never().flatten();
            batch.map_or(0, |batch| batch.entries.len())
        };
        let respond = || {
            publisher.handle_ack(PublishResponse {
                received: 1,
                ..PublishResponse::default()
            });
        };
        let flush = || assert!(publisher.flush().now_or_never().is_none());

        assert_eq!(sent_after("post_tool_call", &|| {}), 1);
        assert_eq!(sent_after("post_tool_call", &|| {}), 0);
        assert_eq!(sent_after("post_tool_call", &respond), 2);
        assert_eq!(sent_after("on_session_end", &|| {}), 1);
        assert_eq!(sent_after("post_tool_call", &flush), 1);

        let started = Instant::now();
        assert_eq!(sent_after("post_tool_call", &|| {}), 0);
        assert_eq!(batches.next().await.unwrap().entries.len(), 1);
        assert!(started.elapsed() <= 2 * COLLECTING);
    }

    #[tokio::test(start_paused = true)]
    async fn wake_ups_that_bring_nothing_do_not_put_the_heartbeat_off() {
        let folder = tempfile::tempdir().unwrap();
        let publisher = Arc::new(Publisher::new(
            Home::at(&folder).unwrap(),
            Source::default(),
        ));
        let mut batches = std::pin::pin!(publisher.batches().skip(1));
        let wake_ups = async {
            for _ in 0..30 {
                sleep(HEARTBEAT / 10).await;
                publisher.wake_stream();
            }
        };
        tokio::select! {
            batch = batches.next() => assert!(batch.unwrap().entries.is_empty()),
            () = wake_ups => panic!("no heartbeat came"),
        }
    }
}
