//! The calls of an exchange: deliveries whose answers a host is waiting for.
//!
//! A call is sent at most once. It ends with one [`Output::Answer`], or by being withdrawn. The
//! exchange keeps no timer, so the caller must withdraw a call whose deadline has passed.

use std::time::Instant;

use bytes::Bytes;
use hookwire_proto::{
    Cause, Failure,
    encoded::{Delivery, Frame},
    v1::{Call, Cancel, Reply},
    wire,
};

use super::{
    Exchange,
    output::{CallId, Output},
    stream::InFlight,
};
use crate::{
    fair::{Position, Slot},
    lanes::Lanes,
};

/// A replica that leaves this many calls in a row unanswered is disconnected, provided that another
/// replica can take its sessions.
const MAX_UNANSWERED_CALLS: u64 = 3;

/// A call that has yet to be sent.
pub(super) struct WaitingCall {
    event: Bytes,
    session: u64,
    powers: Call,
    deadline: Instant,
}

impl<R> Exchange<R> {
    /// Queues a call about an encoded event. `powers` says what the plugin may answer.
    pub fn handle_call(
        &mut self,
        slot: Slot,
        event: Bytes,
        powers: Call,
        deadline: Instant,
    ) -> CallId {
        let number = self.new_id();
        let id = CallId(Position { slot, number });
        let is_absent_too_long = self.absent_until.is_some_and(|until| until >= deadline);
        if self.is_draining || is_absent_too_long {
            self.answer(id, Err(Cause::Unavailable.into()));
            return id;
        }

        // A call without a session counts as a session of its own, which spreads such calls evenly.
        let session = self.affinity.session_of(&event).unwrap_or(number);
        let call = WaitingCall {
            event,
            session,
            powers,
            deadline,
        };
        self.calls.items.insert(id.0, call);
        self.wake(|stream| stream.lanes.decisions);
        id
    }

    /// Withdraws a call whose answer is no longer needed. That says nothing against the plugin.
    pub fn handle_cancellation(&mut self, id: CallId) {
        self.withdraw(id);
    }

    /// Withdraws a call whose deadline has passed, and returns why the call had no answer.
    pub fn handle_deadline(&mut self, id: CallId, now: Instant) -> Cause {
        let replicas = self.replicas(Lanes::DECISIONS).len();
        let Some((index, sent_at)) = self.withdraw(id) else {
            // The call never left the broker.
            return match replicas {
                0 => Cause::Unavailable,
                _ => Cause::Overloaded,
            };
        };

        let stream = &mut self.streams[index];
        stream.note_timeout(sent_at);
        let unanswered = stream.silence.map_or(0, |silence| silence.calls);
        if replicas > 1 && unanswered >= MAX_UNANSWERED_CALLS {
            tracing::warn!(
                plugin = self.plugin,
                "disconnected a replica that had stopped answering"
            );
            let silent = stream.replica;
            self.close_streams(now, |stream| stream.replica == silent);
        }
        Cause::Timeout
    }

    /// Forgets a call. If the call was in flight, this frees its place in the window, tells the
    /// plugin, and returns the index of the stream and the time at which the call was sent.
    fn withdraw(&mut self, id: CallId) -> Option<(usize, Instant)> {
        self.calls.items.remove(&id.0);
        let delivery_id = id.0.number;
        for (index, stream) in self.streams.iter_mut().enumerate() {
            if let Some(InFlight::Call { sent_at, .. }) = stream.take_in_flight(delivery_id) {
                let notice = Frame::Cancel(Cancel { delivery_id });
                stream.notices.push_back(notice);
                stream.wake(&mut self.outputs);
                return Some((index, sent_at));
            }
        }
        None
    }

    /// Fails each waiting call whose deadline `is_hopeless`, because no plugin will be there.
    pub(super) fn fail_waiting_calls(&mut self, is_hopeless: impl Fn(Instant) -> bool) {
        self.calls.items.retain(|&position, call| {
            if !is_hopeless(call.deadline) {
                return true;
            }
            let failure = Cause::Unavailable.into();
            self.outputs
                .push_back(Output::Answer(CallId(position), Err(failure)));
            false
        });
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
        let owners = self.session_owners(Lanes::DECISIONS);

        loop {
            let (position, call) = self.calls.pop(
                |slot| self.profiles.is_served(slot),
                |slot, call| {
                    self.affinity
                        .belongs_to(replica, slot, call.session, &owners)
                },
            )?;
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

            let sent = InFlight::Call { id, sent_at: now };
            self.streams[index].put_in_flight(position.number, sent);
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
