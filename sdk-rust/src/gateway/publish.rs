//! The connection that carries a source's events to the broker, for its observers.
//!
//! Publishing never waits: an event goes into the [`Outbox`], and one task,
//! [`Publisher::keep_connected`], sends it. Each new stream starts again from the first entry that
//! is unacknowledged, so an event arrives at least once. While the broker is away, a loss note on
//! disk says what would be lost if this process ended.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    sync::{Arc, Weak},
    time::Duration,
};

use futures::Stream;
use hookwire_home::{Home, channel::backoff, loss_note::Note};
use hookwire_proto::{
    Codec,
    encoded::PublishRequest,
    v1::{Event, Loss, OpenSession, PublishResponse, Source},
    wire,
};
use parking_lot::Mutex;
use prost::Message;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep, timeout_at},
};
use tonic::{Request, Streaming, client::Grpc, codegen::http::uri::PathAndQuery};

use super::outbox::Outbox;
use crate::error::Result;

/// An idle stream sends an empty batch this often, to show the broker that the source lives.
const HEARTBEAT: Duration = Duration::from_secs(2);
/// Keeps the list of open sessions well within a frame. A broker that has restarted does not close
/// the sessions beyond this limit.
const MAX_RESTATED_BYTES: usize = 16 << 20;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct SessionKey {
    profile: String,
    session_id: String,
}

/// A gateway's connection for observed events, across all its reconnects.
///
/// Where both are held, `note` is locked before `outbox`.
pub(super) struct Publisher {
    home: Home,
    source: Source,
    outbox: Mutex<Outbox>,
    /// Wakes the present stream. Each stream has its own `Notify`, so that a dead stream cannot
    /// take a wake-up from a live one.
    stream_wakeup: Mutex<Arc<Notify>>,
    /// Cuts the pause between two attempts short.
    retry_now: Notify,
    /// What the broker last said of each open session. The broker bounds their number.
    open_sessions: Mutex<BTreeMap<SessionKey, OpenSession>>,
    note: Mutex<Note>,
    /// The number of the last entry that the broker acknowledged.
    acknowledged: watch::Sender<u64>,
}

impl Publisher {
    pub(super) fn new(home: Home, source: Source) -> Self {
        Self {
            note: Mutex::new(Note::new(&home, &source.id)),
            home,
            source,
            outbox: Mutex::default(),
            stream_wakeup: Mutex::default(),
            retry_now: Notify::new(),
            open_sessions: Mutex::default(),
            acknowledged: watch::Sender::new(0),
        }
    }

    pub(super) fn push(&self, event: Event) {
        self.outbox.lock().push(event);
        self.wake_stream();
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

    /// Makes the loss note say what would be lost if the process were killed.
    pub(super) fn note_events_at_risk(&self) {
        let mut note = self.note.lock();
        let losses = self.outbox.lock().at_risk();
        write_note(&mut note, losses, false);
    }

    /// Makes the loss note say, for the last time, what the broker lacks. Returns whether the
    /// broker lacks anything.
    pub(super) fn note_abandoned_events(&self) -> bool {
        let mut note = self.note.lock();
        let losses = self.outbox.lock().abandoned();
        let is_anything_lost = !losses.is_empty();
        write_note(&mut note, losses, true);
        is_anything_lost
    }

    /// Waits until the broker has acknowledged everything that was pushed so far.
    pub(super) async fn flush(&self) {
        let last = self.outbox.lock().end();
        self.wake_stream();
        self.retry_now.notify_waiters();

        let mut acknowledged = self.acknowledged.subscribe();
        // The wait cannot fail, because `self` holds the sender.
        let _ = acknowledged.wait_for(|&sequence| sequence >= last).await;
    }

    /// Connects, and connects again whenever the connection ends. Runs until its task is aborted.
    pub(super) async fn keep_connected(self: Arc<Self>) {
        let mut failures = 0;
        loop {
            let Err(error) = self.serve(&mut failures).await;
            tracing::debug!(%error, "holding events until the broker is back");
            self.note_events_at_risk();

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
            let ack = acks.message().await?.ok_or("the broker is stopping")?;
            *failures = 0;
            self.handle_ack(ack);
        }
    }

    /// Calls `Publish`. The generated client is not used, because the entries are already encoded.
    async fn open_stream(self: &Arc<Self>) -> Result<Streaming<PublishResponse>> {
        let channel = self.home.connection("gateway").dial().await?;
        let mut client = Grpc::new(channel).max_decoding_message_size(wire::MAX_FRAME_BYTES);
        client.ready().await?;

        let method = PathAndQuery::from_static("/hookwire.v1.GatewayService/Publish");
        let codec = Codec::<PublishRequest, PublishResponse>::default();
        let response = client
            .streaming(Request::new(self.batches()), method, codec)
            .await?;
        Ok(response.into_inner())
    }

    fn handle_ack(&self, ack: PublishResponse) {
        self.outbox.lock().acknowledge(ack.sequence);
        self.update_open_sessions(ack.news);
        if ack.refused > 0 {
            tracing::warn!(
                events = ack.refused,
                "the broker refused events of a profile that our token does not name"
            );
        }

        // The note is brought up to date before `flush` returns, since the process may then exit,
        // and a stale note would become a false gap.
        if self.note.lock().is_written() {
            self.note_events_at_risk();
        }
        self.acknowledged.send_replace(ack.sequence);

        // A report of dropped events may have been waiting for the room that is now free.
        self.wake_stream();
    }

    fn wake_stream(&self) {
        self.stream_wakeup.lock().notify_one();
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
        let wakeup = Arc::new(Notify::new());
        *self.stream_wakeup.lock() = Arc::clone(&wakeup);

        let first = PublishRequest {
            source: Some(self.source.clone()),
            restated: self.sessions_to_restate(),
            ..PublishRequest::default()
        };
        let cursor = Cursor {
            publisher: Arc::downgrade(self),
            wakeup,
            last_sent: 0,
            first: Some(first),
        };
        futures::stream::unfold(cursor, |mut cursor| async move {
            let batch = cursor.next_batch().await?;
            Some((batch, cursor))
        })
    }
}

fn write_note(note: &mut Note, losses: Vec<Loss>, is_final: bool) {
    if let Err(error) = note.set(losses, is_final) {
        tracing::warn!(%error, "cannot record which events the broker has not received");
    }
}

/// One stream's position in the outbox.
struct Cursor {
    /// The reference is weak because the stream belongs to the connection's task, and must end when
    /// the gateway is dropped.
    publisher: Weak<Publisher>,
    wakeup: Arc<Notify>,
    /// The number of the last entry that this stream has sent.
    last_sent: u64,
    /// The source and its open sessions, until the first batch has carried them.
    first: Option<PublishRequest>,
}

impl Cursor {
    /// Waits for entries or for the next heartbeat. Returns `None` once the gateway is gone.
    async fn next_batch(&mut self) -> Option<PublishRequest> {
        // The time is fixed before the loop. A full outbox wakes the stream for each event that it
        // drops, which must not put the heartbeat off.
        let heartbeat = Instant::now() + HEARTBEAT;
        let mut is_due = self.first.is_some();
        loop {
            let batch = self
                .publisher
                .upgrade()?
                .outbox
                .lock()
                .batch_after(self.last_sent);
            if is_due || !batch.entries.is_empty() {
                self.last_sent = batch.last_sequence();
                return Some(PublishRequest {
                    first_sequence: batch.first_sequence,
                    entries: batch.entries,
                    ..self.first.take().unwrap_or_default()
                });
            }
            let woken = timeout_at(heartbeat, self.wakeup.notified()).await;
            is_due = woken.is_err() || Instant::now() >= heartbeat;
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::StreamExt;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn wake_ups_that_bring_nothing_do_not_put_the_heartbeat_off() {
        let publisher = Arc::new(Publisher::new(
            Home::at("unused").unwrap(),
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
