//! A stream of decisions that the host's own threads write and read.
//!
//! A host without async code keeps the gateway on a background thread. A call on the main stream
//! then wakes that thread, which wakes the caller in its turn, and each wake-up costs about as much
//! as a trip through a socket. The *direct stream* saves both, because its runtime is run by
//! whichever caller is waiting.
//!
//! Nothing depends on this stream. While it is not open, calls take the main stream.

use std::{sync::Arc, time::Duration};

use hookwire_home::channel::Connection;
use parking_lot::Mutex;
use tokio::{runtime, time::Instant};

use super::{decide_stream::QUEUED_REQUESTS, extra_stream::ExtraStream};

/// The least time between two attempts to open the stream. A broker that is short of descriptors
/// refuses the connection, and must not be dialled again with each call.
const REOPEN_AFTER: Duration = Duration::from_secs(5);

pub(super) struct DirectStream {
    connection: Connection,
    runtime: runtime::Handle,
    latest: Mutex<Option<Attempt>>,
}

struct Attempt {
    stream: Arc<ExtraStream>,
    began_at: Instant,
}

impl DirectStream {
    /// Returns `None` for a broker across a network, where the wake-ups are lost in the round trip.
    pub(super) fn new(connection: Connection, runtime: runtime::Handle) -> Option<Self> {
        connection.address().starts_with("unix:").then(|| Self {
            connection,
            runtime,
            latest: Mutex::default(),
        })
    }

    /// Returns the stream, if it is open.
    pub(super) fn get(&self) -> Option<Arc<ExtraStream>> {
        let latest = self.latest.lock();
        let Attempt { stream, .. } = latest.as_ref()?;
        stream.is_open().then(|| Arc::clone(stream))
    }

    /// Begins to open the stream for later calls, unless it is open or has just been tried.
    pub(super) fn prepare(&self) {
        let mut latest = self.latest.lock();
        latest.take_if(|attempt| {
            attempt.stream.calls().is_closed() && attempt.began_at.elapsed() >= REOPEN_AFTER
        });
        latest.get_or_insert_with(|| {
            let stream = ExtraStream::open(self.connection.clone(), &self.runtime, QUEUED_REQUESTS);
            Attempt {
                stream: Arc::new(stream),
                began_at: Instant::now(),
            }
        });
    }

    /// Gives no further call to the present connection. The calls on it may still be answered.
    pub(super) fn retire(&self) {
        *self.latest.lock() = None;
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_stream_that_has_ended_is_opened_again_but_not_at_once() {
        let nowhere = Connection::new("unix:///nowhere/gateway.sock", "");
        let direct = DirectStream::new(nowhere, runtime::Handle::current()).unwrap();
        let prepared = || {
            direct.prepare();
            Arc::clone(&direct.latest.lock().as_ref().unwrap().stream)
        };
        let first = prepared();
        sleep(REOPEN_AFTER / 2).await;
        assert!(first.calls().is_closed() && direct.get().is_none());
        assert!(Arc::ptr_eq(&prepared(), &first));
        sleep(REOPEN_AFTER / 2).await;
        assert!(!Arc::ptr_eq(&prepared(), &first));
    }
}
