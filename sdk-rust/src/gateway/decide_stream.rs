//! Many concurrent calls on one `DecideStream` RPC, matched to their answers by id.
//!
//! Every call ends: with its answer, with the end of the stream, or when its caller stops waiting.
//! In each case the call leaves nothing behind.

use std::{
    collections::HashMap,
    future::ready,
    sync::atomic::{AtomicU64, Ordering},
};

use hookwire_proto::v1;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

/// The gateway's end of one stream of decisions, whose connection takes requests of type `Sent`.
pub(super) struct DecideStream<Sent = v1::DecideStreamRequest> {
    requests: mpsc::Sender<Sent>,
    /// The callers that wait for an answer, by call id. `None` once the stream has ended.
    waiting: Mutex<Option<HashMap<u64, oneshot::Sender<v1::DecideResponse>>>>,
    next_id: AtomicU64,
}

impl DecideStream {
    /// Returns the broker's answer, or `None` if the stream ends first.
    pub(super) async fn call(&self, request: v1::DecideRequest) -> Option<v1::DecideResponse> {
        self.call_encoded(request, |request| ready(Some(request)))
            .await
    }

    /// Sends a request whose answer nobody waits for, unless the connection is backed up.
    pub(super) fn send_unawaited(&self, request: v1::DecideRequest) {
        // A connection that is backed up has other requests for the broker to answer.
        let _ = self.requests.try_send(v1::DecideStreamRequest {
            call_id: self.next_id.fetch_add(1, Ordering::Relaxed),
            request: Some(request),
        });
    }
}

impl<Sent> DecideStream<Sent> {
    pub(super) fn new(requests: mpsc::Sender<Sent>) -> Self {
        Self {
            requests,
            waiting: Mutex::new(Some(HashMap::new())),
            next_id: AtomicU64::new(1),
        }
    }

    /// Returns the broker's answer, or `None` if the stream ends first. `encode` runs only once the
    /// connection has room, so a call that waits for room costs no copy.
    pub(super) async fn call_encoded<Encoding: Future<Output = Option<Sent>>>(
        &self,
        request: v1::DecideRequest,
        encode: impl FnOnce(v1::DecideStreamRequest) -> Encoding,
    ) -> Option<v1::DecideResponse> {
        let call_id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let (answer_sender, answer) = oneshot::channel();
        self.waiting.lock().as_mut()?.insert(call_id, answer_sender);
        let _registration = Registration {
            stream: self,
            call_id,
        };

        // If the connection is gone, its task is about to call `close`, and that ends the wait
        // below. Returning sooner would make the caller retry on this same dead stream.
        let request = v1::DecideStreamRequest {
            call_id,
            request: Some(request),
        };
        if let Ok(room) = self.requests.reserve().await {
            room.send(encode(request).await?);
        }
        answer.await.ok()
    }

    /// Hands an answer to its caller, if the caller still waits.
    pub(super) fn deliver(&self, answer: v1::DecideStreamResponse) {
        if let Some(caller) = self.take_caller(answer.call_id) {
            // The send fails if the caller is giving up at this very moment.
            let _ = caller.send(answer.response.unwrap_or_default());
        }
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
struct Registration<'a, Sent> {
    stream: &'a DecideStream<Sent>,
    call_id: u64,
}

impl<Sent> Drop for Registration<'_, Sent> {
    fn drop(&mut self) {
        self.stream.take_caller(self.call_id);
    }
}
