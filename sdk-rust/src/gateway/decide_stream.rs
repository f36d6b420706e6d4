//! Many concurrent calls on one `DecideStream` RPC, matched to their answers by id.
//!
//! Every call ends: with its answer, with the end of the stream, or when its caller stops waiting.
//! In each case the call leaves nothing behind.

use std::{
    collections::HashMap,
    sync::atomic::{AtomicU64, Ordering},
};

use hookwire_proto::v1;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

/// The gateway's end of one stream of decisions.
pub(super) struct DecideStream {
    requests: mpsc::Sender<v1::DecideStreamRequest>,
    /// The callers that wait for an answer, by call id. `None` once the stream has ended.
    waiting: Mutex<Option<HashMap<u64, oneshot::Sender<v1::DecideResponse>>>>,
    next_id: AtomicU64,
}

impl DecideStream {
    pub(super) fn new(requests: mpsc::Sender<v1::DecideStreamRequest>) -> Self {
        Self {
            requests,
            waiting: Mutex::new(Some(HashMap::new())),
            next_id: AtomicU64::new(1),
        }
    }

    /// Returns the broker's answer, or `None` if the stream ends first.
    pub(super) async fn call(&self, request: v1::DecideRequest) -> Option<v1::DecideResponse> {
        let call_id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let (answer_sender, answer) = oneshot::channel();
        self.waiting.lock().as_mut()?.insert(call_id, answer_sender);
        let _registration = Registration {
            stream: self,
            call_id,
        };

        // If the send fails, the link is about to call `close`, and that ends the wait below.
        // Returning sooner would make the caller retry on this same dead stream.
        let request = v1::DecideStreamRequest {
            call_id,
            request: Some(request),
        };
        let _ = self.requests.send(request).await;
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
