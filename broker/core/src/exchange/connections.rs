//! The streams of an exchange as they open, drain and close.
//!
//! When a stream closes, its calls fail at once, since a host is waiting. Its observed items go
//! back to their places in the queue.

use std::time::{Duration, Instant};

use hookwire_proto::{Cause, v1::Hello};

use super::{
    Exchange,
    affinity::ReplicaId,
    output::StreamId,
    stream::{InFlight, Stream},
};
use crate::lanes::Lanes;

/// How many replicas one sidecar may have.
pub const MAX_REPLICAS: usize = 64;

impl<R> Exchange<R> {
    /// Has the exchange remember each session's replica from the start, so that a second replica
    /// takes no session from the first.
    pub fn expect_replicas(&mut self) {
        self.affinity.enable();
    }

    /// Returns the lanes on which the plugin is connected and has finished starting.
    pub fn connected_lanes(&self) -> Lanes {
        let mut lanes = Lanes::default();
        for stream in &self.streams {
            if !stream.is_starting {
                lanes = lanes.union(stream.lanes);
            }
        }
        lanes
    }

    /// Whether the plugin has no connection, though it was not told to drain.
    pub fn is_down(&self) -> bool {
        self.connected_lanes().is_empty() && !self.is_draining
    }

    /// The time from which a circuit breaker is to judge the plugin afresh: when a stream for
    /// decisions last opened, or when one of several last closed.
    pub fn connected_at(&self) -> Option<Instant> {
        self.connected_at
    }

    /// How many replicas take new work.
    pub fn replica_count(&self) -> usize {
        self.replicas(Lanes::BOTH).len()
    }

    /// Whether the replica that sent `hello` would be within [`MAX_REPLICAS`].
    pub fn has_room_for(&self, hello: &Hello) -> bool {
        let replicas = self.replicas(Lanes::BOTH);
        replicas.len() < MAX_REPLICAS || replicas.contains(&ReplicaId::of(&hello.instance))
    }

    /// Returns a stream that has been sent calls for `limit`, and has answered none. One hung call
    /// is not enough, because the remedy is a restart, which loses a guard's state.
    pub fn silent_stream(&self, now: Instant, limit: Duration) -> Option<StreamId> {
        for stream in &self.streams {
            if let Some(silence) = stream.silence
                && silence.calls > 1
                && now - silence.since >= limit
            {
                return Some(stream.id);
            }
        }
        None
    }

    /// Opens a stream. It replaces any stream on which its replica had one of the same lanes.
    pub fn handle_hello(&mut self, hello: &Hello, now: Instant) -> StreamId {
        let id = StreamId(self.new_id());
        let mut stream = Stream::new(id, hello);
        self.close_streams(now, |old| {
            old.replica == stream.replica && old.lanes.overlaps(stream.lanes)
        });

        let mut others = self.streams.iter();
        if others.any(|other| other.lanes.overlaps(stream.lanes)) {
            self.expect_replicas();
        }
        if stream.lanes.decisions {
            self.connected_at = Some(now);
        }
        if self.is_draining {
            stream.drain(&mut self.outputs);
        }
        self.streams.push(stream);
        id
    }

    /// The plugin has reported its health on a stream, and so has finished starting.
    pub fn handle_health(&mut self, stream_id: StreamId) {
        if let Some(stream) = self
            .streams
            .iter_mut()
            .find(|stream| stream.id == stream_id)
        {
            stream.is_starting = false;
        }
    }

    /// Closes a stream, unless it is closed already.
    pub fn handle_disconnect(&mut self, stream_id: StreamId, now: Instant) {
        self.close_streams(now, |stream| stream.id == stream_id);
    }

    /// The plugin's process has ended, and the next one starts at `restart_at`. The calls that
    /// cannot wait so long fail at once.
    pub fn handle_exit(&mut self, restart_at: Instant) {
        self.close_streams(restart_at, |_| true);
        self.absent_until = Some(restart_at);
        self.fail_waiting_calls(|deadline| deadline <= restart_at);
    }

    /// Sends nothing new from now on. Each stream ends once what it has in flight is answered.
    pub fn handle_drain(&mut self) {
        self.is_draining = true;
        for stream in &mut self.streams {
            stream.drain(&mut self.outputs);
        }
    }

    /// Drains only the replica called `instance`, whose sessions go to the other replicas.
    pub fn handle_drain_of(&mut self, instance: &str) {
        let replica = ReplicaId::of(instance);
        for stream in &mut self.streams {
            if stream.replica == replica {
                stream.drain(&mut self.outputs);
            }
        }
        self.wake(|_| true);
    }

    /// Ends the conversation for good. Every call fails, and every observed item stays in the queue
    /// for [`Self::take_undelivered`].
    pub fn handle_close(&mut self, now: Instant) {
        self.is_draining = true;
        self.close_streams(now, |_| true);
        self.fail_waiting_calls(|_| true);
    }

    /// Returns the replicas that take new work on any of `lanes`.
    pub(super) fn replicas(&self, lanes: Lanes) -> Vec<ReplicaId> {
        let mut replicas = Vec::new();
        for stream in &self.streams {
            if stream.lanes.overlaps(lanes) && !stream.is_draining {
                replicas.push(stream.replica);
            }
        }
        replicas.sort_unstable();
        replicas.dedup();
        replicas
    }

    /// Returns the replicas among which the sessions on `lane` are divided. With one replica there
    /// is nothing to divide, and the empty list saves an allocation for each frame.
    pub(super) fn session_owners(&self, lane: Lanes) -> Vec<ReplicaId> {
        if self.affinity.is_enabled() {
            self.replicas(lane)
        } else {
            Vec::new()
        }
    }

    pub(super) fn close_streams(&mut self, now: Instant, is_closed: impl Fn(&Stream<R>) -> bool) {
        let deciders_before = self.replicas(Lanes::DECISIONS).len();
        let closed: Vec<_> = self
            .streams
            .extract_if(.., |stream| is_closed(stream))
            .collect();
        for stream in closed {
            self.recover_in_flight(stream);
        }

        // The calls that one replica has lost must not open the breaker on the remaining ones.
        let deciders = self.replicas(Lanes::DECISIONS).len();
        if 0 < deciders && deciders < deciders_before {
            self.connected_at = Some(now);
        }
        self.wake(|_| true);
    }

    /// Fails the calls of a closed stream, and puts its observed items back in the queue.
    fn recover_in_flight(&mut self, mut stream: Stream<R>) {
        stream.wake(&mut self.outputs);
        let in_flight = stream.into_in_flight();
        let was_alone = in_flight.len() == 1;
        let mut requeued = 0;
        // Newest first, so that each entry goes in at the front of the queue, which is cheap.
        for sent in in_flight.into_iter().rev() {
            match sent {
                InFlight::Call { id, .. } => self.answer(id, Err(Cause::Disconnected.into())),
                InFlight::Observed { position, entry } => {
                    if self.requeue(position, entry, was_alone) {
                        requeued += 1;
                    }
                }
            }
        }
        self.poison_search.handle_disconnect(requeued);
    }
}
