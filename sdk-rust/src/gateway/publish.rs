//! The connection that carries a source's events to the observers.

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures::Stream;
use hookwire_proto::{
    encoded::PublishRequest,
    v1::{Event, PublishResponse, Source},
};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    time::{sleep, timeout},
};
use tonic::{Request, client::Grpc, codegen::http::uri::PathAndQuery};

use super::outbox::Outbox;
use crate::{
    Home, Result,
    channel::{backoff, dial},
};

const HEARTBEAT: Duration = Duration::from_secs(2);

pub(super) struct Publisher {
    home: Home,
    source: Source,
    outbox: Mutex<Outbox>,
    /// Wakes the present stream. Each has its own, so that a dead stream cannot take a wake-up from a live one.
    pushed: Mutex<Arc<Notify>>,
    retry_now: Notify,
    acknowledged: watch::Sender<u64>,
}

impl Publisher {
    pub(super) fn new(home: Home, source: Source) -> Self {
        let (outbox, pushed, retry_now, acknowledged) = Default::default();
        Self { home, source, outbox, pushed, retry_now, acknowledged }
    }

    pub(super) fn push(&self, event: Event) {
        self.outbox.lock().push(event);
        self.pushed.lock().notify_one();
    }

    pub(super) fn is_congested(&self) -> bool {
        self.outbox.lock().is_congested()
    }

    pub(super) async fn flush(&self) {
        let end = self.outbox.lock().end();
        self.pushed.lock().notify_one();
        self.retry_now.notify_waiters();
        // This cannot fail, as `self` holds the sender.
        drop(self.acknowledged.subscribe().wait_for(|&acknowledged| acknowledged >= end).await);
    }

    pub(super) async fn keep_connected(self: Arc<Self>) {
        let mut failures = 0;
        loop {
            let Err(error) = self.serve(&mut failures).await;
            tracing::debug!(%error, "holding events until the broker is back");
            tokio::select! { () = sleep(backoff(failures)) => {}, () = self.retry_now.notified() => {} }
            failures = failures.saturating_add(1);
        }
    }

    async fn serve(self: &Arc<Self>, failures: &mut u32) -> Result<Infallible> {
        let mut client = Grpc::new(dial(&self.home.target("gateway")).await?);
        client.ready().await?;
        let method = PathAndQuery::from_static("/hookwire.v1.GatewayService/Publish");
        let codec = tonic_prost::ProstCodec::<PublishRequest, PublishResponse>::default();
        let mut acks = client.streaming(Request::new(self.batches()), method, codec).await?.into_inner();
        loop {
            let ack = acks.message().await?.ok_or("the broker is stopping")?;
            *failures = 0;
            self.outbox.lock().acknowledge(ack.sequence);
            self.acknowledged.send_replace(ack.sequence);
            // The room may be what a report of losses was waiting for.
            self.pushed.lock().notify_one();
        }
    }

    /// Everything unacknowledged, and then whatever comes. HTTP/2 pulls from it, so a stalled broker costs no copies.
    fn batches(self: &Arc<Self>) -> impl Stream<Item = PublishRequest> + use<> {
        let pushed = Arc::new(Notify::new());
        *self.pushed.lock() = Arc::clone(&pushed);
        // The stream belongs to the connection's task, and must end when the gateway is dropped.
        let publisher = Arc::downgrade(self);
        futures::stream::unfold((0, Some(self.source.clone())), move |(sent, source)| {
            let (publisher, pushed) = (publisher.clone(), Arc::clone(&pushed));
            async move {
                let mut is_due = source.is_some();
                loop {
                    let (first_sequence, entries) = publisher.upgrade()?.outbox.lock().batch_after(sent);
                    if is_due || !entries.is_empty() {
                        let sent = first_sequence + entries.len() as u64 - 1;
                        return Some((PublishRequest { source, first_sequence, entries }, (sent, None)));
                    }
                    is_due = timeout(HEARTBEAT, pushed.notified()).await.is_err();
                }
            }
        })
    }
}
