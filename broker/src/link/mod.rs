//! The broker's end of its link to one sidecar.

mod exchange;
#[cfg(feature = "fuzzing")]
pub(crate) mod fuzzing;
mod lanes;
#[cfg(test)]
pub(crate) mod observer;
mod replicas;
mod stream;

use std::{
    collections::{BTreeMap, VecDeque},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use hookwire_proto::{
    Cause, Failure,
    encoded::Frame,
    v1::{Call, Hello, PluginFrame, PluginStatus, Registration, Reply, plugin_frame},
    wire,
};
use parking_lot::{Mutex, MutexGuard};
use tokio::{
    sync::oneshot,
    time::{Instant, timeout_at},
};

use tonic::{Status, Streaming};

use crate::{
    delivery::QueueLimits,
    fair::{Key, Seat},
};
pub(crate) use exchange::Exchange;
pub(crate) use lanes::Lanes;

pub(crate) const HELLO_WITHIN: Duration = Duration::from_secs(10);
/// Longer than any deadline.
const FOR_GOOD: Duration = Duration::from_secs(365 * 24 * 3600);

/// One plugin for one profile, or for all of them if it is shared. It lasts through its process's restarts.
pub(crate) struct Sidecar {
    exchange: Mutex<Exchange>,
    pub(crate) process: Mutex<Process>,
    /// What its last hello said that it registers.
    pub(crate) registration: Mutex<Option<Registration>>,
    /// By seat, if its delivery is durable.
    pub(crate) stored: Mutex<BTreeMap<Seat, Stored>>,
    /// For each seat that a reload has moved, the sidecar and seat that take its events.
    heirs: Mutex<Vec<(Seat, Arc<Self>, Seat)>>,
}

/// What `status` tells of a durable queue.
#[derive(Clone, Default)]
pub(crate) struct Stored {
    /// Those that have yet to be handed to the exchange.
    pub(crate) waiting: u64,
    pub(crate) dropped: u64,
    pub(crate) problem: Option<String>,
}

/// What `status` tells of a sidecar's process.
#[derive(Default)]
pub(crate) struct Process {
    pub(crate) pid: Option<u32>,
    /// Other brokers run it.
    pub(crate) is_elsewhere: bool,
    pub(crate) restarts: u64,
    /// How the last one ended.
    pub(crate) last_end: String,
    pub(crate) last_output: VecDeque<String>,
    /// What it reports itself, by profile. The empty name stands for all of them.
    pub(crate) problems: BTreeMap<String, String>,
}

impl Sidecar {
    pub(crate) fn new(plugin: &str, queue: QueueLimits) -> Arc<Self> {
        Arc::new(Self {
            exchange: Mutex::new(Exchange::new(plugin.to_owned(), queue)),
            process: Mutex::default(),
            registration: Mutex::default(),
            stored: Mutex::default(),
            heirs: Mutex::default(),
        })
    }

    pub(crate) fn exchange(&self) -> MutexGuard<'_, Exchange> {
        self.exchange.lock()
    }

    /// Has `heir` hold its events back until it gets what this sidecar leaves, so that their order is kept.
    pub(crate) fn bequeath(&self, seat: Seat, heir: &Arc<Self>, heirs_seat: Seat) {
        heir.exchange().predecessors += 1;
        self.heirs.lock().push((seat, Arc::clone(heir), heirs_seat));
    }

    /// Ends it for good.
    pub(crate) fn close(&self) {
        self.exchange().handle_drain();
        self.exchange().handle_exit(Instant::now() + FOR_GOOD);
        for (seat, heir, heirs_seat) in self.heirs.lock().drain(..) {
            let left = self.exchange().take_undelivered(seat);
            heir.exchange().handle_inheritance(heirs_seat, left);
        }
    }

    /// Makes one call, which ends by `deadline` whatever the plugin does. Dropping it cancels the call.
    pub(crate) async fn call(
        &self,
        seat: Seat,
        event: Bytes,
        powers: Call,
        deadline: Instant,
    ) -> Result<Reply, Failure> {
        let (answerer, answer) = oneshot::channel();
        let key = self
            .exchange()
            .handle_call(seat, event, powers, deadline, answerer);
        let mut pending = Pending {
            sidecar: self,
            key: Some(key),
        };
        let answer = timeout_at(deadline, answer).await;
        pending.key = None;
        match answer {
            Ok(Ok(answer)) => answer,
            Ok(Err(_)) => Err(Cause::Unavailable.with(&self.process.lock().last_end)),
            Err(_) => Err(self
                .exchange()
                .handle_withdrawal(key, true, Instant::now())
                .into()),
        }
    }

    /// Opens a stream. It closes when either half is dropped.
    pub(crate) fn attach(self: &Arc<Self>, hello: &Hello) -> (Inbound, Outbound) {
        self.registration.lock().clone_from(&hello.registration);
        let stream_id = self.exchange().handle_hello(hello, Instant::now());
        let half = || Half {
            sidecar: Arc::clone(self),
            stream_id,
        };
        (Inbound(half()), Outbound(half()))
    }

    /// Its state in one profile, which needs these lanes. The caller adds the name and the hooks.
    pub(crate) fn status(&self, seat: Seat, profile: &str, needs: Lanes) -> PluginStatus {
        // Read first, so that an event on its way from the disk to the exchange is not missed.
        let stored = self.stored.lock().get(&seat).cloned().unwrap_or_default();
        let exchange = self.exchange();
        let ((queued, dropped), uncounted_gaps) = (
            exchange.queued_and_dropped(seat),
            exchange.uncounted_gaps(seat),
        );
        let (replicas, late_replies) = (
            exchange.replicas(Lanes::BOTH).len() as u32,
            exchange.late_replies,
        );
        let is_connected = replicas > 0 && exchange.lanes().covers(needs);
        drop(exchange);
        let process = self.process.lock();
        let problem = stored
            .problem
            .as_ref()
            .or(process.problems.get(profile))
            .or(process.problems.get(""));
        let (state, detail) = match (is_connected || process.is_elsewhere, problem) {
            (true, None) => ("ready", ""),
            (true, Some(problem)) => ("degraded", problem.as_str()),
            (false, _) if process.pid.is_none() && !process.last_end.is_empty() => {
                ("down", process.last_end.as_str())
            }
            (false, _) => ("starting", process.last_end.as_str()),
        };
        PluginStatus {
            state: state.to_owned(),
            detail: detail.to_owned(),
            pid: process.pid,
            restarts: process.restarts,
            last_output: process
                .last_output
                .iter()
                .filter(|_| !is_connected)
                .cloned()
                .collect(),
            queued: queued + stored.waiting,
            dropped: dropped.saturating_add(stored.dropped),
            late_replies,
            replicas,
            uncounted_gaps,
            ..PluginStatus::default()
        }
    }
}

struct Pending<'a> {
    sidecar: &'a Sidecar,
    key: Option<Key>,
}

impl Drop for Pending<'_> {
    fn drop(&mut self) {
        if let Some(key) = self.key {
            self.sidecar
                .exchange()
                .handle_withdrawal(key, false, Instant::now());
        }
    }
}

struct Half {
    sidecar: Arc<Sidecar>,
    stream_id: u64,
}

impl Drop for Half {
    fn drop(&mut self) {
        self.sidecar
            .exchange()
            .handle_disconnect(self.stream_id, Instant::now());
    }
}

/// A stream's first frame.
pub(crate) async fn read_hello(frames: &mut Streaming<PluginFrame>) -> Result<Hello, Status> {
    let first = timeout_at(Instant::now() + HELLO_WITHIN, frames.message())
        .await
        .unwrap_or(Ok(None))?;
    match first.and_then(|first| first.frame) {
        Some(plugin_frame::Frame::Hello(hello)) => Ok(hello),
        _ => Err(Status::invalid_argument(
            "a plugin must send Hello first, within 10 seconds",
        )),
    }
}

/// Takes a stream's frames from the plugin.
pub(crate) struct Inbound(Half);

impl Inbound {
    /// Reads to the stream's end, and says how that came.
    pub(crate) async fn read(self, mut frames: Streaming<PluginFrame>) -> Result<(), Status> {
        while let Some(frame) = frames.message().await? {
            self.handle(frame);
        }
        Ok(())
    }

    pub(crate) fn handle(&self, frame: PluginFrame) {
        let Half { sidecar, stream_id } = &self.0;
        match frame.frame {
            Some(plugin_frame::Frame::Reply(reply)) => {
                sidecar
                    .exchange()
                    .handle_reply(*stream_id, reply, Instant::now())
            }
            Some(plugin_frame::Frame::Health(health)) => {
                let is_served = sidecar
                    .exchange()
                    .profiles()
                    .any(|(_, name, _)| *name == health.profile);
                if health.profile.is_empty() {
                    sidecar.exchange().handle_health(*stream_id);
                }
                let problems = &mut sidecar.process.lock().problems;
                if health.problem.is_empty() {
                    problems.remove(&health.profile);
                } else if is_served || health.profile.is_empty() {
                    problems.insert(health.profile, wire::cut(health.problem, 1024));
                }
            }
            Some(plugin_frame::Frame::Hello(_)) | None => {}
        }
    }
}

/// A stream's frames for the plugin. HTTP/2 pulls them, so nothing leaves the exchange that cannot be written at once.
pub(crate) struct Outbound(Half);

impl futures::Stream for Outbound {
    type Item = Frame;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Frame>> {
        self.0
            .sidecar
            .exchange()
            .poll_frame(self.0.stream_id, Instant::now(), context.waker())
    }
}

#[cfg(test)]
mod tests;
