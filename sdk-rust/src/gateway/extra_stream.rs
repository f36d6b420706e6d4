//! A stream of decisions on a connection of its own, beside the link's main stream.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures::{StreamExt, TryStreamExt};
use hookwire_home::channel::Connection;
use tokio::{runtime, sync::oneshot, time::timeout};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::task::AbortOnDropHandle;

use super::{
    decide_stream::{self, DecideStream},
    request::Framed,
};
use crate::error::Result;

const IDLE_TIMEOUT: Duration = Duration::from_secs(30);

/// One connection, which ends when it is idle, or when its last user lets go of it.
pub(super) struct ExtraStream {
    shared: Arc<Shared>,
    _task: AbortOnDropHandle<()>,
}

struct Shared {
    calls: DecideStream,
    has_opened: AtomicBool,
}

impl ExtraStream {
    /// Has a task on `runtime` open the stream. Up to `queued` requests may wait for it.
    pub(super) fn open(connection: Connection, runtime: &runtime::Handle, queued: usize) -> Self {
        let (calls, outbound) = DecideStream::new(queued);
        let shared = Arc::new(Shared {
            calls,
            has_opened: AtomicBool::new(false),
        });
        let served = Arc::clone(&shared);
        let task = runtime.spawn(async move {
            let Err(error) = served.serve(&connection, outbound).await;
            tracing::debug!(%error, "an extra stream of decisions has ended");
            served.calls.close();
        });
        Self {
            shared,
            _task: AbortOnDropHandle::new(task),
        }
    }

    pub(super) fn calls(&self) -> &DecideStream {
        &self.shared.calls
    }

    /// Whether the broker has accepted the stream, which has not ended since.
    pub(super) fn is_open(&self) -> bool {
        self.shared.has_opened.load(Relaxed) && !self.calls().is_closed()
    }
}

impl Shared {
    async fn serve(
        &self,
        connection: &Connection,
        outbound: ReceiverStream<Framed>,
    ) -> Result<Infallible> {
        // The connection stays open for as long as its requests go on, so they must end with this.
        let (_serving, has_ended) = oneshot::channel::<()>();
        let outbound = outbound.take_until(has_ended);
        let mut answers = decide_stream::open(connection.dial().await?, outbound).await?;
        self.has_opened.store(true, Relaxed);
        loop {
            match timeout(IDLE_TIMEOUT, answers.try_next()).await {
                Ok(answer) => self
                    .calls
                    .deliver(answer?.ok_or("the broker is stopping")?)?,
                Err(_) if self.calls.waiting_calls() == 0 => return Err("it is idle".into()),
                Err(_) => {}
            }
        }
    }
}
