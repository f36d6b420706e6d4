//! A stream of decisions that the host's own threads write and read.
//!
//! A host without async code keeps the gateway on a background thread. A call on the main stream
//! then wakes that thread, which wakes the caller in its turn, and each wake-up costs about as much
//! as a trip through a socket. The *direct stream* saves both, because its runtime is run by
//! whichever caller is waiting.
//!
//! Nothing depends on this stream. While it is not open, calls take the main stream.

use std::sync::Arc;

use hookwire_home::channel::Connection;
use parking_lot::Mutex;
use tokio::runtime;

use super::{decide_stream::QUEUED_REQUESTS, extra_stream::ExtraStream};

pub(super) struct DirectStream {
    connection: Connection,
    runtime: runtime::Handle,
    stream: Mutex<Option<Arc<ExtraStream>>>,
}

impl DirectStream {
    /// Returns `None` for a broker across a network, where the wake-ups are lost in the round trip.
    pub(super) fn new(connection: Connection, runtime: runtime::Handle) -> Option<Self> {
        connection.address().starts_with("unix:").then(|| Self {
            connection,
            runtime,
            stream: Mutex::default(),
        })
    }

    /// Returns the stream, if it is open.
    pub(super) fn get(&self) -> Option<Arc<ExtraStream>> {
        self.stream.lock().clone().filter(|stream| stream.is_open())
    }

    /// Begins to open the stream for later calls, unless that has been done.
    pub(super) fn prepare(&self) {
        let mut stream = self.stream.lock();
        stream.take_if(|stream| stream.calls().is_closed());
        stream.get_or_insert_with(|| {
            let connection = self.connection.clone();
            Arc::new(ExtraStream::open(
                connection,
                &self.runtime,
                QUEUED_REQUESTS,
            ))
        });
    }

    /// Gives no further call to the present connection. The calls on it may still be answered.
    pub(super) fn retire(&self) {
        *self.stream.lock() = None;
    }
}
