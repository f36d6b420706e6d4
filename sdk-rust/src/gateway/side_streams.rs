//! The connections for calls beyond a profile's share of the main stream of decisions.
//!
//! A stream sends its requests in order, so a large call or a flood would hold up every call behind
//! it. Such calls take a *side stream*, on a connection that their profile has to itself (promise
//! P8). A side stream is opened when it is needed, and is closed when it is idle.

use std::sync::Arc;

use hookwire_home::channel::Connection;
use hookwire_proto::v1;
use parking_lot::Mutex;
use tokio::runtime;

use super::{extra_stream::ExtraStream, request::Request};

/// If more profiles than this need a side stream at once, they share the least busy ones.
const MAX_STREAMS: usize = 16;
/// How many requests may wait for one connection.
const QUEUED_REQUESTS: usize = 4;

struct Assignment {
    profile: String,
    stream: Arc<ExtraStream>,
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
        self.stream_for(profile).calls().call(request).await
    }

    /// Gives no further call to the present connections. The calls on them may still be answered.
    pub(super) fn retire(&self) {
        self.assignments.lock().clear();
    }

    fn stream_for(&self, profile: &str) -> Arc<ExtraStream> {
        let mut assignments = self.assignments.lock();
        assignments.retain(|assigned| !assigned.stream.calls().is_closed());
        if let Some(own) = assignments.iter().find(|own| own.profile == profile) {
            return Arc::clone(&own.stream);
        }

        // An idle stream may still be sending a call that has timed out, so a new one is better.
        if assignments.len() >= MAX_STREAMS
            && let Some(least_busy) = assignments
                .iter_mut()
                .min_by_key(|assigned| assigned.stream.calls().waiting_calls())
        {
            if least_busy.stream.calls().waiting_calls() == 0 {
                profile.clone_into(&mut least_busy.profile);
            }
            return Arc::clone(&least_busy.stream);
        }

        let stream = Arc::new(ExtraStream::open(
            self.connection.clone(),
            &self.runtime,
            QUEUED_REQUESTS,
        ));
        assignments.push(Assignment {
            profile: profile.to_owned(),
            stream: Arc::clone(&stream),
        });
        stream
    }
}
