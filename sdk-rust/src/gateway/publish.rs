//! The connection that carries a source's events to the observers.

use std::{collections::BTreeMap, convert::Infallible, sync::Arc, time::Duration};

use futures::Stream;
use hookwire_proto::{
    encoded::PublishRequest,
    v1::{Event, OpenSession, PublishResponse, Source},
    wire,
};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep, timeout_at},
};
use tonic::{Request, client::Grpc, codegen::http::uri::PathAndQuery};

use super::{loss_note::Note, outbox::Outbox};
use crate::{Home, Result, channel::backoff};

const HEARTBEAT: Duration = Duration::from_secs(2);
/// Keeps the restatement well within a frame. Sessions beyond it are not closed by a broker that has restarted.
const MAX_RESTATED_BYTES: usize = 16 << 20;

pub(super) struct Publisher {
    home: Home,
    source: Source,
    outbox: Mutex<Outbox>,
    /// Wakes the present stream. Each has its own, so that a dead stream cannot take a wake-up from a live one.
    pushed: Mutex<Arc<Notify>>,
    retry_now: Notify,
    /// The broker's last word on each of our open sessions, by profile and id. The broker bounds their number.
    open: Mutex<BTreeMap<(String, String), OpenSession>>,
    note: Mutex<Note>,
    acknowledged: watch::Sender<u64>,
}

impl Publisher {
    pub(super) fn new(home: Home, source: Source) -> Self {
        let (outbox, pushed, retry_now, open, acknowledged) = Default::default();
        let note = Mutex::new(Note::new(&home, &source.id));
        Self {
            home,
            source,
            outbox,
            pushed,
            retry_now,
            open,
            note,
            acknowledged,
        }
    }

    pub(super) fn push(&self, event: Event) {
        self.outbox.lock().push(event);
        self.pushed.lock().notify_one();
    }

    pub(super) fn is_congested(&self) -> bool {
        self.outbox.lock().is_congested()
    }

    /// Says whether events are unacknowledged.
    pub(super) fn say_goodbye(&self) -> bool {
        let had_unsent = self.outbox.lock().say_goodbye();
        self.pushed.lock().notify_one();
        had_unsent
    }

    /// Makes the loss note say what the broker lacks, and says whether it lacks anything.
    pub(super) fn leave_note(&self, is_ending: bool) -> bool {
        let mut note = self.note.lock();
        let losses = if is_ending {
            self.outbox.lock().abandoned()
        } else {
            self.outbox.lock().at_risk()
        };
        let is_anything_lacking = !losses.is_empty();
        if let Err(error) = note.set(losses, is_ending) {
            tracing::warn!(%error, "cannot leave word of the events that the broker lacks");
        }
        is_anything_lacking
    }

    pub(super) async fn flush(&self) {
        let end = self.outbox.lock().end();
        self.pushed.lock().notify_one();
        self.retry_now.notify_waiters();
        // This cannot fail, as `self` holds the sender.
        drop(
            self.acknowledged
                .subscribe()
                .wait_for(|&acknowledged| acknowledged >= end)
                .await,
        );
    }

    pub(super) async fn keep_connected(self: Arc<Self>) {
        let mut failures = 0;
        loop {
            let Err(error) = self.serve(&mut failures).await;
            tracing::debug!(%error, "holding events until the broker is back");
            self.leave_note(false);
            tokio::select! { () = sleep(backoff(failures)) => {}, () = self.retry_now.notified() => {} }
            failures = failures.saturating_add(1);
        }
    }

    async fn serve(self: &Arc<Self>, failures: &mut u32) -> Result<Infallible> {
        let mut client = Grpc::new(self.home.connection("gateway").dial().await?)
            .max_decoding_message_size(wire::MAX_FRAME_BYTES);
        client.ready().await?;
        let method = PathAndQuery::from_static("/hookwire.v1.GatewayService/Publish");
        let codec = hookwire_proto::Codec::<PublishRequest, PublishResponse>::default();
        let mut acks = client
            .streaming(Request::new(self.batches()), method, codec)
            .await?
            .into_inner();
        loop {
            let ack = acks.message().await?.ok_or("the broker is stopping")?;
            *failures = 0;
            self.outbox.lock().acknowledge(ack.sequence);
            self.keep_news(ack.news);
            if ack.refused > 0 {
                tracing::warn!(
                    events = ack.refused,
                    "the broker refused events of a profile that our token does not name"
                );
            }
            if self.note.lock().is_written() {
                self.leave_note(false);
            }
            self.acknowledged.send_replace(ack.sequence);
            // The room may be what a report of losses was waiting for.
            self.pushed.lock().notify_one();
        }
    }

    fn keep_news(&self, news: Vec<OpenSession>) {
        let mut open = self.open.lock();
        for session in news {
            let key = (session.profile.clone(), session.session_id.clone());
            if session.closed {
                open.remove(&key)
            } else {
                open.insert(key, session)
            };
        }
    }

    fn restatement(&self) -> Vec<OpenSession> {
        let mut bytes = 0;
        let fits = |session: &&OpenSession| {
            bytes += prost::Message::encoded_len(*session);
            bytes <= MAX_RESTATED_BYTES
        };
        self.open
            .lock()
            .values()
            .take_while(fits)
            .cloned()
            .collect()
    }

    /// Everything unacknowledged, and then whatever comes. HTTP/2 pulls from it, so a stalled broker costs no copies.
    fn batches(self: &Arc<Self>) -> impl Stream<Item = PublishRequest> + use<> {
        let pushed = Arc::new(Notify::new());
        *self.pushed.lock() = Arc::clone(&pushed);
        // The stream belongs to the connection's task, and must end when the gateway is dropped.
        let publisher = Arc::downgrade(self);
        futures::stream::unfold(
            (0, Some((self.source.clone(), self.restatement()))),
            move |(sent, greeting)| {
                let (publisher, pushed) = (publisher.clone(), Arc::clone(&pushed));
                async move {
                    // A full buffer wakes the stream for each event that it drops, which must not put the heartbeat off.
                    let (mut is_due, heartbeat) = (greeting.is_some(), Instant::now() + HEARTBEAT);
                    loop {
                        let (first_sequence, entries) =
                            publisher.upgrade()?.outbox.lock().batch_after(sent);
                        if is_due || !entries.is_empty() {
                            let sent = first_sequence + entries.len() as u64 - 1;
                            let (source, restated) = greeting.unzip();
                            let restated = restated.unwrap_or_default();
                            return Some((
                                PublishRequest {
                                    source,
                                    first_sequence,
                                    entries,
                                    restated,
                                },
                                (sent, None),
                            ));
                        }
                        is_due = timeout_at(heartbeat, pushed.notified()).await.is_err()
                            || Instant::now() >= heartbeat;
                    }
                }
            },
        )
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
                publisher.pushed.lock().notify_one();
            }
        };
        tokio::select! { batch = batches.next() => assert!(batch.unwrap().entries.is_empty()), () = wake_ups => panic!("none came") }
    }
}
