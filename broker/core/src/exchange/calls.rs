//! The calls of an exchange: deliveries whose answers a host is waiting for.
//!
//! A call is sent at most once. It ends with one [`Output::Answer`], or by being withdrawn. The
//! exchange keeps no timer, so the caller must withdraw a call whose deadline has passed.
//!
//! An invocation is a call too, but it waits for another lane. Its time limit may be hours, so it
//! fails as soon as that lane is gone, and its timeout says nothing about the plugin's health.

use std::{collections::BTreeMap, mem, time::Instant};

use bytes::Bytes;
use hookwire_proto::{
    Cause, Failure,
    encoded::{Delivery, Frame},
    v1::{Call, Cancel, Reply},
    wire,
};

use super::{
    Exchange,
    connections::Ending,
    output::{CallId, Output},
    stream::{InFlight, SentCall},
};
use crate::{
    affinity::{Affinity, Owner, SessionIds},
    fair::{Position, Rotation, Slot},
};

/// A replica that leaves this many calls in a row unanswered is disconnected, provided that another
/// replica can take its sessions.
const MAX_UNANSWERED_CALLS: u64 = 3;

/// A call that has yet to be sent.
struct WaitingCall {
    event: Bytes,
    /// The session that decides the call's replica. This is `None` if any replica will do.
    root: Option<u64>,
    owner: Owner,
    powers: Call,
    queued_at: Instant,
    deadline: Instant,
}

impl WaitingCall {
    fn recipient(&self) -> Recipient {
        Recipient {
            owner: self.owner,
            is_for_invocations: self.powers.invocation.is_some(),
        }
    }
}

/// The stream that a call waits for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Recipient {
    pub(super) owner: Owner,
    pub(super) is_for_invocations: bool,
}

/// The calls that have yet to be sent, indexed by the stream that each waits for.
#[derive(Default)]
pub(super) struct WaitingCalls {
    calls: BTreeMap<Position, WaitingCall>,
    by_recipient: BTreeMap<Recipient, Rotation>,
}

impl WaitingCalls {
    pub(super) fn is_empty(&self) -> bool {
        self.calls.is_empty()
    }

    pub(super) fn has_any_for(&self, recipient: Recipient) -> bool {
        let rotation = self.by_recipient.get(&recipient);
        rotation.is_some_and(|rotation| !rotation.is_empty())
    }

    /// Gives a profile its turns again, because it may have room now.
    pub(super) fn resume(&mut self, slot: Slot) {
        for rotation in self.by_recipient.values_mut() {
            rotation.resume(slot);
        }
    }

    /// Divides the calls among the replicas again, after replicas have come or gone.
    pub(super) fn reassign(&mut self, affinity: &Affinity) {
        for (position, call) in mem::take(self).calls {
            self.insert(position, call, affinity);
        }
    }

    fn insert(&mut self, position: Position, mut call: WaitingCall, affinity: &Affinity) {
        // A call without a session counts as a session of its own, which spreads such calls evenly.
        let root = call.root.unwrap_or(position.number);
        call.owner = match call.powers.invocation {
            Some(_) => affinity.provider_of(position.slot, root),
            None => affinity.decider_of(position.slot, root),
        };
        self.by_recipient
            .entry(call.recipient())
            .or_default()
            .insert(position);
        self.calls.insert(position, call);
    }

    fn remove(&mut self, position: Position) -> Option<WaitingCall> {
        let call = self.calls.remove(&position)?;
        self.by_recipient
            .get_mut(&call.recipient())?
            .remove(position);
        Some(call)
    }
}

impl<R> Exchange<R> {
    /// Has a stream that carries both lanes keep a part of its window for calls.
    pub fn expect_calls(&mut self) {
        self.expects_calls = true;
    }

    /// Queues a call about an encoded event. `powers` says what the plugin may answer.
    pub fn handle_call(
        &mut self,
        slot: Slot,
        event: Bytes,
        powers: Call,
        deadline: Instant,
        now: Instant,
    ) -> CallId {
        let is_invocation = powers.invocation.is_some();
        self.expects_calls |= !is_invocation;
        let number = self.new_id();
        let id = CallId(Position { slot, number });
        let is_absent_too_long = self.absent_until.is_some_and(|until| until >= deadline);
        let has_no_provider = is_invocation && self.queue.affinity.providers.is_empty();
        if self.is_draining || is_absent_too_long || has_no_provider {
            self.answer(id, Err(Cause::Unavailable.into()));
            return id;
        }

        let affinity = &self.queue.affinity;
        let ids = affinity.is_enabled().then(|| SessionIds::of(&event));
        let call = WaitingCall {
            event,
            root: ids
                .filter(|&ids| ids != SessionIds::NONE)
                .map(|ids| ids.root),
            owner: Owner::Unassigned,
            powers,
            queued_at: now,
            deadline,
        };
        self.calls.insert(id.0, call, affinity);
        self.wake_for_work();
        id
    }

    /// Withdraws a call whose answer is no longer needed. That says nothing against the plugin.
    pub fn handle_cancellation(&mut self, id: CallId) {
        self.withdraw(id);
    }

    /// Withdraws a call whose deadline has passed, and returns why the call had no answer.
    pub fn handle_deadline(&mut self, id: CallId, now: Instant) -> Cause {
        let replicas = self.queue.affinity.deciders.len();
        let waiting = self.calls.calls.get(&id.0);
        let is_waiting_invocation = waiting.is_some_and(|call| call.powers.invocation.is_some());
        let Some((index, call)) = self.withdraw(id) else {
            // The call never left the broker.
            if replicas == 0 && !is_waiting_invocation {
                return Cause::Unavailable;
            }
            return Cause::Overloaded;
        };

        let stream = &mut self.streams[index];
        if stream.lanes.invocations {
            return Cause::Timeout;
        }
        stream
            .liveness
            .note_timeout(id.0.slot, call.sent_at, call.was_delayed);
        let silence = stream.liveness.silence(now);
        let unanswered = silence.map_or(0, |silence| silence.calls);
        if replicas > 1 && unanswered >= MAX_UNANSWERED_CALLS {
            tracing::warn!(
                plugin = self.plugin,
                "disconnected a replica that had stopped answering"
            );
            let silent = stream.replica;
            self.close_streams(now, Ending::ByBroker, |stream| stream.replica == silent);
        }
        // Other calls have used up this one's time, so it must not count against a breaker.
        if call.was_delayed {
            return Cause::Overloaded;
        }
        Cause::Timeout
    }

    /// Forgets a call. If the call was in flight, this frees its place in the window, tells the
    /// plugin, and returns the call with the index of its stream.
    fn withdraw(&mut self, id: CallId) -> Option<(usize, SentCall)> {
        self.calls.remove(id.0);
        let delivery_id = id.0.number;
        for (index, stream) in self.streams.iter_mut().enumerate() {
            if let Some(InFlight::Call(call)) = stream.take_in_flight(delivery_id) {
                let notice = Frame::Cancel(Cancel { delivery_id });
                stream.notices.push_back(notice);
                stream.wake(&mut self.outputs);
                self.calls.resume(id.0.slot);
                return Some((index, call));
            }
        }
        None
    }

    /// Fails each waiting call whose deadline `is_hopeless`, because no plugin will be there, and
    /// each waiting invocation if none is there now.
    pub(super) fn fail_waiting_calls(&mut self, is_hopeless: impl Fn(Instant) -> bool) {
        let has_no_provider = self.queue.affinity.providers.is_empty();
        let mut hopeless = Vec::new();
        for (&position, call) in &self.calls.calls {
            if is_hopeless(call.deadline) || (has_no_provider && call.powers.invocation.is_some()) {
                hopeless.push(position);
            }
        }
        for position in hopeless {
            self.calls.remove(position);
            self.answer(CallId(position), Err(Cause::Unavailable.into()));
        }
    }

    pub(super) fn answer(&mut self, id: CallId, answer: Result<Reply, Failure>) {
        self.outputs.push_back(Output::Answer(id, answer));
    }

    /// Puts the next call in flight on the stream at `index`, and returns its frame.
    pub(super) fn next_call(&mut self, index: usize, now: Instant) -> Option<Frame> {
        let stream = &self.streams[index];
        if !stream.can_take_call() {
            return None;
        }
        let replica = stream.replica;
        let max_bytes = stream.max_event_bytes;
        let recipient = stream.recipient(&self.queue.affinity);
        let demand = self.demand();

        loop {
            let window = &self.streams[index].window;
            let rotation = self.calls.by_recipient.get_mut(&recipient)?;
            let position = rotation.next(|slot| {
                self.profiles.is_served(slot) && window.has_room_for_call(slot, demand)
            })?;
            let call = self.calls.remove(position)?;
            let id = CallId(position);
            if call.deadline <= now {
                self.answer(id, Err(Cause::Overloaded.into()));
                continue;
            }
            // An observed event would be trimmed, but a guard must see all of a call (promise P4).
            let bytes = call.event.len();
            if bytes > max_bytes {
                let sizes = format!("{bytes} bytes, and the plugin accepts {max_bytes}");
                self.answer(id, Err(Cause::Oversize.with(sizes)));
                continue;
            }

            if let Some(root) = call.root {
                self.queue.affinity.remember(position.slot, root, replica);
            }
            let sent = SentCall {
                id,
                sent_at: now,
                was_delayed: demand.profiles > 1 && now - call.queued_at > call.deadline - now,
            };
            self.streams[index].put_in_flight(position.number, InFlight::Call(sent));
            return Some(Frame::Delivery(Delivery {
                id: position.number,
                event: call.event,
                call: Some(Call {
                    time_left_ms: wire::millis(call.deadline - now),
                    ..call.powers
                }),
            }));
        }
    }
}
