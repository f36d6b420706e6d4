//! Many concurrent calls on one `DecideStream` RPC, matched to their answers by id.
//!
//! Every call ends: with its answer, with the end of the stream, or when its caller stops waiting.
//! In each case the call leaves nothing behind.

use std::{
    collections::HashMap,
    sync::atomic::{AtomicU64, Ordering},
};

use bytes::Bytes;
use foldhash::fast::FixedState;
use futures::Stream;
use hookwire_home::{
    channel::Channel,
    framing::{self, Messages},
};
use hookwire_proto::v1;
use parking_lot::Mutex;
use tokio::{
    sync::{mpsc, oneshot},
    task::spawn_blocking,
};
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use super::request::{Framed, Request};

/// How many requests may wait for a connection that all profiles share.
pub(super) const QUEUED_REQUESTS: usize = 64;
/// A larger request is encoded on the blocking pool, because the caller's thread may be shared.
const MAX_INLINE_BYTES: usize = 2 << 20;

type Callers = HashMap<u64, oneshot::Sender<v1::DecideResponse>, FixedState>;

/// The gateway's end of one stream of decisions.
pub(super) struct DecideStream {
    requests: mpsc::Sender<Framed>,
    /// The callers that wait for an answer, by call id. `None` once the stream has ended.
    waiting: Mutex<Option<Callers>>,
    next_id: AtomicU64,
}

/// Opens the RPC for the requests of a [`DecideStream`], and returns its answers.
pub(super) async fn open(
    channel: Channel,
    requests: impl Stream<Item = Framed> + Send + 'static,
) -> Result<Messages, Status> {
    let method = "/hookwire.v1.GatewayService/DecideStream";
    framing::open_stream(channel, method, tonic::Request::new(requests)).await
}

impl DecideStream {
    /// Returns a stream, and the requests that its connection is to [send](open). Up to `queued` of
    /// those may wait. Further callers wait too, within their budgets.
    pub(super) fn new(queued: usize) -> (Self, ReceiverStream<Framed>) {
        let (requests, outbound) = mpsc::channel(queued);
        let stream = Self {
            requests,
            waiting: Mutex::new(Some(Callers::default())),
            next_id: AtomicU64::new(1),
        };
        (stream, ReceiverStream::new(outbound))
    }

    /// Returns the broker's answer, or `None` if the stream ends first. The request is encoded only
    /// once the connection has room, so a call that waits for room costs no copy.
    pub(super) async fn call(&self, request: &Request<'_>) -> Option<v1::DecideResponse> {
        let call_id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let (answer_sender, answer) = oneshot::channel();
        self.waiting.lock().as_mut()?.insert(call_id, answer_sender);
        let _registration = Registration {
            stream: self,
            call_id,
        };

        // If the connection is gone, its task is about to call `close`, and that ends the wait
        // below. Returning sooner would make the caller retry on this same dead stream.
        if let Ok(room) = self.requests.reserve().await {
            room.send(match request.event_bytes {
                ..=MAX_INLINE_BYTES => request.encode(call_id),
                _ => spawn_blocking(request.encoding(call_id)).await.ok()?,
            });
        }
        answer.await.ok()
    }

    /// Sends a request whose answer nobody waits for, unless the connection is backed up.
    pub(super) fn send_unawaited(&self, request: &Request<'_>) {
        let call_id = self.next_id.fetch_add(1, Ordering::Relaxed);
        // A connection that is backed up has other requests for the broker to answer.
        let _ = self.requests.try_send(request.encode(call_id));
    }

    /// Hands an encoded answer to its caller, if the caller still waits.
    pub(super) fn deliver(&self, answer: Bytes) -> Result<(), Status> {
        let answer: v1::DecideStreamResponse = framing::decode(answer)?;
        if let Some(caller) = self.take_caller(answer.call_id) {
            // The send fails if the caller is giving up at this very moment.
            let _ = caller.send(answer.response.unwrap_or_default());
        }
        Ok(())
    }

    /// Ends every waiting call, and refuses new ones.
    pub(super) fn close(&self) {
        *self.waiting.lock() = None;
    }

    pub(super) fn is_closed(&self) -> bool {
        self.waiting.lock().is_none()
    }

    pub(super) fn waiting_calls(&self) -> usize {
        self.waiting.lock().as_ref().map_or(0, HashMap::len)
    }

    fn take_caller(&self, call_id: u64) -> Option<oneshot::Sender<v1::DecideResponse>> {
        self.waiting.lock().as_mut()?.remove(&call_id)
    }
}

/// Removes a call from `waiting` when the call's future is dropped, as it is on a timeout.
struct Registration<'a> {
    stream: &'a DecideStream,
    call_id: u64,
}

impl Drop for Registration<'_> {
    fn drop(&mut self) {
        self.stream.take_caller(self.call_id);
    }
}
