//! The streams of an exchange as they open, drain and close.
//!
//! When a stream closes, its calls fail at once, since a host is waiting. Its observed items go
//! back to their places in the queue.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use hookwire_proto::{
    Cause,
    v1::{Handlers, Hello},
};

use super::{
    Exchange,
    output::StreamId,
    poison::Crash,
    stream::{InFlight, Stream},
};
use crate::{affinity::ReplicaId, lanes::Lanes};

/// How many replicas one sidecar may have.
pub const MAX_REPLICAS: usize = 64;

/// Who has ended a stream. Only an end that the plugin has caused can count against an event.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Ending {
    ByBroker,
    ByPlugin,
}

impl<R> Exchange<R> {
    /// Has the exchange remember each session's replica from the start, so that a second replica
    /// takes no session from the first.
    pub fn expect_replicas(&mut self) {
        self.queue.affinity.enable();
        self.reassign();
    }

    /// Whether calls share a stream with observed items, which can hold them up. `observes` says
    /// whether the profile in question has such items itself.
    pub fn mixes_lanes(&self, observes: bool) -> bool {
        self.streams.iter().any(|stream| {
            // An SDK opens one stream for code that has handlers of only one kind.
            let has_both_kinds = stream.handlers.as_ref().is_none_or(|handlers| {
                !handlers.decides.is_empty() && !handlers.observes.is_empty()
            });
            stream.lanes == Lanes::BOTH
                && has_both_kinds
                && (observes || stream.window.total().observed > 0)
        })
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

    /// Returns the handlers that each stream has named. Replicas may run different code.
    pub fn handlers(&self) -> Vec<Arc<Handlers>> {
        let streams = self.streams.iter();
        streams
            .filter_map(|stream| stream.handlers.clone())
            .collect()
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
        self.replicas(Lanes::ALL).len()
    }

    /// Whether the replica that sent `hello` would be within [`MAX_REPLICAS`].
    pub fn has_room_for(&self, hello: &Hello) -> bool {
        let replicas = self.replicas(Lanes::ALL);
        replicas.len() < MAX_REPLICAS || replicas.contains(&ReplicaId::of(&hello.instance))
    }

    /// Returns a stream that has been sent calls for `limit`, and has answered none. One hung call
    /// is not enough, because the remedy is a restart, which loses a guard's state.
    pub fn silent_stream(&self, now: Instant, limit: Duration) -> Option<StreamId> {
        for stream in &self.streams {
            if let Some(silence) = stream.liveness.silence(now)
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
        self.close_streams(now, Ending::ByBroker, |old| {
            old.replica == stream.replica && old.lanes.overlaps(stream.lanes)
        });

        let mut others = self.streams.iter();
        if others.any(|other| other.lanes.overlaps(stream.lanes)) {
            self.queue.affinity.enable();
        }
        if stream.lanes.decisions {
            self.connected_at = Some(now);
        }
        if self.is_draining {
            stream.drain(&mut self.outputs);
        }
        self.streams.push(stream);
        self.reassign();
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
        self.close_streams(now, Ending::ByPlugin, |stream| stream.id == stream_id);
    }

    /// Closes a stream that has stopped answering calls. An event in flight may have hung the
    /// plugin, but that is far from certain.
    pub fn handle_hang_up(&mut self, stream_id: StreamId, now: Instant) {
        self.handle_disconnect(stream_id, now);
        self.doubt_last_crash();
    }

    /// The plugin's process has been killed, by an operator or by the broker, so its end says
    /// little about the event that it had.
    pub fn handle_kill(&mut self, now: Instant) {
        self.close_streams(now, Ending::ByPlugin, |_| true);
        self.doubt_last_crash();
    }

    /// The plugin's process has ended, and the next one starts at `restart_at`. The calls that
    /// cannot wait so long fail at once.
    pub fn handle_exit(&mut self, restart_at: Instant) {
        self.close_streams(restart_at, Ending::ByPlugin, |_| true);
        self.absent_until = Some(restart_at);
        self.fail_waiting_calls(|deadline| deadline <= restart_at);
    }

    /// Sends nothing new from now on. Each stream ends once what it has in flight is answered.
    pub fn handle_drain(&mut self) {
        self.is_draining = true;
        for stream in &mut self.streams {
            stream.drain(&mut self.outputs);
        }
        self.reassign();
    }

    /// Drains only the replica called `instance`, whose sessions go to the other replicas.
    pub fn handle_drain_of(&mut self, instance: &str) {
        let replica = ReplicaId::of(instance);
        for stream in &mut self.streams {
            if stream.replica == replica {
                stream.drain(&mut self.outputs);
            }
        }
        self.reassign();
    }

    /// Drains one stream, whose replica is about to stop.
    pub fn handle_leaving(&mut self, stream_id: StreamId) {
        if let Some(index) = self.index_of(stream_id) {
            self.streams[index].drain(&mut self.outputs);
            self.reassign();
        }
    }

    /// Ends the conversation for good. Every call fails, and every observed item stays in the queue
    /// for [`Self::take_undelivered`].
    pub fn handle_close(&mut self, now: Instant) {
        self.is_draining = true;
        self.close_streams(now, Ending::ByBroker, |_| true);
        self.fail_waiting_calls(|_| true);
    }

    /// Returns the replicas that take new work on any of `lanes`.
    fn replicas(&self, lanes: Lanes) -> Vec<ReplicaId> {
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

    /// Divides what waits among the replicas that take new work now.
    fn reassign(&mut self) {
        self.queue.affinity.deciders = self.replicas(Lanes::DECISIONS);
        self.queue.affinity.observers = self.replicas(Lanes::OBSERVER);
        self.queue.affinity.providers = self.replicas(Lanes::INVOCATIONS);
        if self.queue.affinity.is_enabled() {
            self.calls.reassign(&self.queue.affinity);
            self.queue.reassign();
        }
        self.fail_waiting_calls(|_| false);
        self.wake(|_| true);
    }

    pub(super) fn close_streams(
        &mut self,
        now: Instant,
        ending: Ending,
        is_closed: impl Fn(&Stream<R>) -> bool,
    ) {
        let deciders_before = self.queue.affinity.deciders.len();
        let closed: Vec<_> = self
            .streams
            .extract_if(.., |stream| is_closed(stream))
            .collect();
        if closed.is_empty() {
            return;
        }
        for stream in closed {
            // A plugin that has been told to drain may go at any moment.
            let is_crash = ending == Ending::ByPlugin && !stream.is_draining;
            let crash = self.recover_in_flight(stream);
            if is_crash {
                self.weigh_crash(&crash, now);
            }
        }
        self.reassign();

        // The calls that one replica has lost must not open the breaker on the remaining ones.
        let deciders = self.queue.affinity.deciders.len();
        if 0 < deciders && deciders < deciders_before {
            self.connected_at = Some(now);
        }
    }

    /// Fails the calls of a closed stream, and puts its observed items back in the queue.
    fn recover_in_flight(&mut self, mut stream: Stream<R>) -> Crash {
        stream.wake(&mut self.outputs);
        let mut crash = Crash {
            observed: Vec::new(),
            control_for: None,
            had_calls: false,
            had_taken_event: stream.has_taken_event,
        };
        // Newest first, so that each entry goes in at the front of its session, which is cheap.
        for in_flight in stream.into_in_flight().into_iter().rev() {
            let slot = in_flight.slot();
            match in_flight {
                InFlight::Call(call) => {
                    crash.had_calls = true;
                    self.answer(call.id, Err(Cause::Disconnected.into()));
                }
                InFlight::Observed(sent) => {
                    crash.observed.push(sent.position);
                    self.queue.put_back(sent);
                }
                InFlight::Control(suspect) => crash.control_for = Some(suspect),
            }
            self.calls.resume(slot);
            self.queue.resume(slot);
        }
        crash
    }
}
