//! The connections for calls beyond a profile's share of the main stream of decisions.
//!
//! A stream sends its requests in order, so a large call or a flood would hold up every call behind
//! it. Such calls take a *side stream*, on a connection that their profile has to itself (promise
//! P8). A side stream is opened when it is needed, and is closed when it is idle.

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures::TryStreamExt;
use hookwire_home::channel::Connection;
use hookwire_proto::v1;
use parking_lot::Mutex;
use tokio::{runtime, time::timeout};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::task::AbortOnDropHandle;

use super::{
    decide_stream::{self, DecideStream},
    request::{Framed, Request},
};
use crate::error::Result;

/// If more profiles than this need a side stream at once, they share the least busy ones.
const MAX_STREAMS: usize = 16;
/// How many requests may wait for one connection.
const QUEUED_REQUESTS: usize = 4;
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);

/// One connection, which ends when its last user lets go of it.
struct SideStream {
    calls: Arc<DecideStream>,
    _task: AbortOnDropHandle<()>,
}

struct Assignment {
    profile: String,
    stream: Arc<SideStream>,
}

pub(super) struct SideStreams {
    connection: Connection,
    /// The gateway's runtime, which need not be the caller's.
    runtime: runtime::Handle,
    assignments: Mutex<Vec<Assignment>>,
}

impl SideStreams {
    pub(super) fn new(connection: Connection) -> Self {
        Self {
            connection,
            runtime: runtime::Handle::current(),
            assignments: Mutex::default(),
        }
    }

    /// Returns the broker's answer, or `None` if the connection cannot be made or ends first.
    pub(super) async fn call(
        &self,
        profile: &str,
        request: &Request<'_>,
    ) -> Option<v1::DecideResponse> {
        self.stream_for(profile).calls.call(request).await
    }

    /// Gives no further call to the present connections. The calls on them may still be answered.
    pub(super) fn retire(&self) {
        self.assignments.lock().clear();
    }

    fn stream_for(&self, profile: &str) -> Arc<SideStream> {
        let mut assignments = self.assignments.lock();
        assignments.retain(|assigned| !assigned.stream.calls.is_closed());
        if let Some(own) = assignments.iter().find(|own| own.profile == profile) {
            return Arc::clone(&own.stream);
        }

        // An idle stream may still be sending a call that has timed out, so a new one is better.
        if assignments.len() >= MAX_STREAMS
            && let Some(least_busy) = assignments
                .iter_mut()
                .min_by_key(|assigned| assigned.stream.calls.waiting_calls())
        {
            if least_busy.stream.calls.waiting_calls() == 0 {
                profile.clone_into(&mut least_busy.profile);
            }
            return Arc::clone(&least_busy.stream);
        }

        let stream = Arc::new(self.open());
        assignments.push(Assignment {
            profile: profile.to_owned(),
            stream: Arc::clone(&stream),
        });
        stream
    }

    fn open(&self) -> SideStream {
        let (calls, outbound) = DecideStream::new(QUEUED_REQUESTS);
        let calls = Arc::new(calls);
        let (connection, served) = (self.connection.clone(), Arc::clone(&calls));
        let task = self.runtime.spawn(async move {
            let Err(error) = serve(&connection, outbound, &served).await;
            tracing::debug!(%error, "a side stream of decisions has ended");
            served.close();
        });
        SideStream {
            calls,
            _task: AbortOnDropHandle::new(task),
        }
    }
}

async fn serve(
    connection: &Connection,
    outbound: ReceiverStream<Framed>,
    calls: &DecideStream,
) -> Result<Infallible> {
    let mut answers = decide_stream::open(connection.dial().await?, outbound).await?;
    loop {
        match timeout(IDLE_TIMEOUT, answers.try_next()).await {
            Ok(answer) => calls.deliver(answer?.ok_or("the broker is stopping")?)?,
            Err(_) if calls.waiting_calls() == 0 => return Err("it is idle".into()),
            Err(_) => {}
        }
    }
}
