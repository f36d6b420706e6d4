//! Everything that passes between the broker and one sidecar: what waits, what is in flight, and
//! what to send to which replica next.
//!
//! The exchange outlives the sidecar's streams and processes. Whatever a plugin has not
//! acknowledged when its stream ends goes back into the queue, and is sent again (promise P7).
//!
//! # Driving an exchange
//!
//! - Feed in what happens with the `handle_*` methods.
//! - Call [`Exchange::poll_frame`] when a stream can be written to. Frames are pulled and never
//!   pushed, so a frozen plugin's backlog stays here, where it is bounded and can expire.
//! - If that says to wait, call it again at [`Exchange::next_timeout`] at the latest.
//! - After any of those, call [`Exchange::poll_output`] until it gives `None`.
//!
//! # Where things are
//!
//! | File | Job |
//! |---|---|
//! | `calls.rs` | calls and invocations, whose answers a host waits for |
//! | `observing.rs` | observed events and gaps, and the observer's answers to them |
//! | `batches.rs` | several events in one delivery, and one reply for many |
//! | `handover.rs` | passing undelivered items on to another sidecar |
//! | `connections.rs` | streams that open, drain and close |
//! | `stream.rs` | one stream, and what it has in flight |
//! | `window.rs` | how profiles and lanes share a stream's window |
//! | `silence.rs` | whether a stream has stopped answering calls |
//! | `profiles.rs` | the profiles that the sidecar serves, and their settings |
//! | `poison.rs` | finding the event that crashes an observer |
//! | `output.rs` | what an exchange gives back to its driver |

mod batches;
mod calls;
mod connections;
mod handover;
mod observing;
mod output;
mod poison;
mod profiles;
mod silence;
mod stream;
mod window;

use std::{
    collections::{BTreeMap, VecDeque},
    time::Instant,
};

use hookwire_proto::{
    encoded::Frame,
    v1::{Outcome, ProfileSettings, Reply, Welcome},
    wire,
};

pub use self::{
    connections::MAX_REPLICAS,
    observing::QueueStatus,
    output::{CallId, NextFrame, Output, Sending, Settlement, StreamId},
    profiles::ServedProfile,
};
pub use crate::{fair::Slot, queue::Entry};

use self::{
    calls::WaitingCalls,
    poison::PoisonSearch,
    profiles::Profiles,
    stream::{InFlight, Isolation, Stream},
    window::Demand,
};
use crate::{limits::QueueLimits, queue::Queue};

/// The state of the conversation with one sidecar.
///
/// `R` is the type of a *receipt*: a value that the sender of an observed item attaches to it, and
/// gets back in [`Output::Settled`]. Dropping an exchange settles nothing.
pub struct Exchange<R> {
    plugin: String,
    profiles: Profiles,
    /// The open streams. A replica has at most one for each lane.
    streams: Vec<Stream<R>>,
    /// The calls that have yet to be sent. The server limits how many each profile may have.
    calls: WaitingCalls,
    /// Whether the plugin has been given a role in any decision.
    expects_calls: bool,
    /// The observed items that have yet to be sent.
    queue: Queue<R>,
    poison_search: PoisonSearch,
    /// How many handovers from older sidecars are still to come, for each profile that awaits any.
    /// None of the profile's items is sent until they all have, so that its events stay in order.
    awaited_handovers: BTreeMap<Slot, usize>,
    /// The time before which no process can connect.
    absent_until: Option<Instant>,
    is_draining: bool,
    connected_at: Option<Instant>,
    late_replies: u64,
    /// The last id that was given to a stream, a call or a delivery.
    last_id: u64,
    outputs: VecDeque<Output<R>>,
}

impl<R> Exchange<R> {
    /// Returns the exchange with a sidecar of `plugin` that has no profile and no stream yet.
    pub fn new(plugin: String, limits: QueueLimits) -> Self {
        Self {
            plugin,
            profiles: Profiles::default(),
            streams: Vec::new(),
            calls: WaitingCalls::default(),
            expects_calls: false,
            queue: Queue::new(limits),
            poison_search: PoisonSearch::default(),
            awaited_handovers: BTreeMap::new(),
            absent_until: None,
            is_draining: false,
            connected_at: None,
            late_replies: 0,
            last_id: 0,
            outputs: VecDeque::new(),
        }
    }

    /// Has the sidecar serve a profile, and returns the profile's slot. If the sidecar serves the
    /// profile already, the settings stay as they are.
    pub fn add_profile(&mut self, name: &str, settings: ProfileSettings) -> Slot {
        let slot = self.profiles.slot_of(name);
        if !self.profiles.is_served(slot) {
            self.set_settings(slot, Some(settings));
        }
        slot
    }

    /// Returns the plugin's name.
    pub fn plugin(&self) -> &str {
        &self.plugin
    }

    /// Returns a profile's slot without serving the profile. The plugin hears nothing of a profile
    /// that is not served, and that profile's calls and observed items wait (promise P5).
    pub fn reserve_slot(&mut self, name: &str) -> Slot {
        let slot = self.profiles.slot_of(name);
        if !self.profiles.is_served(slot) {
            self.queue.set_served(slot, false);
        }
        slot
    }

    /// Forgets a profile that is neither served nor has any item here, and returns whether that was
    /// so. If the profile comes back, it gets another slot.
    pub fn remove_profile(&mut self, slot: Slot) -> bool {
        let is_in_use = self.profiles.is_served(slot)
            || self.has_undelivered(slot)
            || self.awaited_handovers.contains_key(&slot);
        if !is_in_use {
            self.profiles.remove(slot);
            self.queue.remove_share(slot);
        }
        !is_in_use
    }

    /// Changes the queue's limits. A queue that is over them shrinks with the next observed item.
    pub fn set_queue_limits(&mut self, limits: QueueLimits) {
        self.queue.set_limits(limits);
    }

    /// Changes a profile's settings or, with `None`, stops serving the profile. Each stream is then
    /// sent a new `Welcome`. The items of a profile that is not served stay in the queue, until it
    /// is served again or they are handed over.
    pub fn set_settings(&mut self, slot: Slot, settings: Option<ProfileSettings>) {
        let has_changed = self.profiles.set_settings(slot, settings);
        if has_changed {
            self.queue.set_served(slot, self.profiles.is_served(slot));
            self.calls.resume(slot);
            self.wake(|_| true);
        }
    }

    /// Returns the profiles that the sidecar serves.
    pub fn profiles(&self) -> impl Iterator<Item = ServedProfile<'_>> {
        self.profiles.served()
    }

    /// Whether the sidecar serves the profile called `name`.
    pub fn serves(&self, name: &str) -> bool {
        self.profiles.serves(name)
    }

    /// Whether any call or observed item waits only for its turn. A session that waits for a retry
    /// does not count, so that no drain waits for it.
    pub fn has_unsent(&self) -> bool {
        !self.calls.is_empty() || self.queue.has_ready()
    }

    /// Whether any item waits for the time of its retry.
    pub fn has_retries(&self) -> bool {
        self.queue.next_retry_at().is_some()
    }

    /// Whether anything has been sent and not answered.
    pub fn has_in_flight(&self) -> bool {
        self.streams.iter().any(Stream::has_in_flight)
    }

    /// How many replies have come for something that was no longer in flight.
    pub fn late_replies(&self) -> u64 {
        self.late_replies
    }

    /// Takes a plugin's reply. A reply counts only on the stream that its delivery went out on, so
    /// no replica can answer for another.
    pub fn handle_reply(&mut self, stream_id: StreamId, reply: Reply, now: Instant)
    where
        R: Clone,
    {
        let Some(index) = self.index_of(stream_id) else {
            return;
        };
        if (1..reply.delivery_id).contains(&reply.acknowledges_from) {
            self.acknowledge_range(index, reply.acknowledges_from..reply.delivery_id);
        }
        if reply.holding {
            return self.handle_holding(index, reply.delivery_id);
        }
        let stream = &mut self.streams[index];
        // This may be the last reply that a drain waits for.
        if stream.is_draining {
            stream.wake(&mut self.outputs);
        }

        match stream.take_answered(reply.delivery_id) {
            Some(InFlight::Call(call)) => {
                let slot = call.id.0.slot;
                stream.liveness.note_answer(slot, now);
                self.calls.resume(slot);
                self.answer(call.id, Ok(reply));
            }
            Some(InFlight::Observed(sent)) => match reply.outcome() {
                Outcome::Retry => self.retry(sent, reply, now),
                Outcome::Error => self.finish([sent], Settlement::Rejected),
                _ => self.finish([sent], Settlement::Acknowledged),
            },
            Some(InFlight::Control(suspect)) => self.note_control_taken(suspect),
            None => {
                stream.liveness.note_reply(now);
                self.late_replies += 1;
            }
        }
        self.wake_for_work();
    }

    /// When a stream that was told to wait is to be polled again, even if nothing wakes it. A
    /// stream is woken if this time comes nearer.
    pub fn next_timeout(&self, stream_id: StreamId) -> Option<Instant> {
        let stream = &self.streams[self.index_of(stream_id)?];
        if !stream.lanes.observer {
            return None;
        }
        let patience = match stream.isolation {
            Isolation::Until(until) => Some(until),
            Isolation::Off | Isolation::GivenUp => None,
        };
        let respite = self.poison_search.respite_until;
        let timeouts = [self.queue.next_retry_at(), patience, respite];
        timeouts.into_iter().flatten().min()
    }

    /// Takes the next frame that is to be written to a stream.
    ///
    /// An observed event may be larger than the stream's frames. Trimming takes long, so the caller
    /// does that, and calls [`Self::handle_oversize`] if it is not enough.
    pub fn poll_frame(&mut self, stream_id: StreamId, now: Instant) -> NextFrame {
        let Some(index) = self.index_of(stream_id) else {
            return NextFrame::End;
        };
        self.streams[index].is_waiting = false;
        if self.streams[index].lanes.observer {
            self.handle_timeouts(index, now);
        }
        let detached_before = self.queue.detached_gaps();
        let frame = self.next_frame(index, now);
        // A gap that has left its session may now wait for another replica.
        if self.queue.detached_gaps() != detached_before {
            self.wake_for_work();
        }
        if let Some(frame) = frame {
            return NextFrame::Send(frame);
        }

        let stream = &mut self.streams[index];
        if stream.is_draining && !stream.has_in_flight() {
            return NextFrame::End;
        }
        stream.is_waiting = true;
        NextFrame::Wait
    }

    /// Takes the next thing that the caller must act on.
    pub fn poll_output(&mut self) -> Option<Output<R>> {
        self.outputs.pop_front()
    }

    /// Acts on what has fallen due for the stream at `index`.
    fn handle_timeouts(&mut self, index: usize, now: Instant) {
        let stream = &mut self.streams[index];
        if matches!(stream.isolation, Isolation::Until(until) if until <= now) {
            stream.isolation = Isolation::GivenUp;
        }
        let respite = &mut self.poison_search.respite_until;
        let has_ended_respite = respite.take_if(|until| *until <= now).is_some();
        let is_retry_due = self.queue.next_retry_at().is_some_and(|due| due <= now);
        if has_ended_respite || is_retry_due {
            self.queue.release_retries(now);
            self.wake_for_work();
        }
    }

    /// Picks a stream's next frame: settings first, then notices, then calls, then observed items.
    fn next_frame(&mut self, index: usize, now: Instant) -> Option<Sending> {
        let stream = &mut self.streams[index];
        if stream.profiles_version != Some(self.profiles.version()) {
            stream.profiles_version = Some(self.profiles.version());
            return Some(self.welcome().into());
        }
        if let Some(notice) = stream.notices.pop_front() {
            return Some(notice.into());
        }
        if stream.is_draining {
            return None;
        }
        self.next_call(index, now)
            .map(Sending::from)
            .or_else(|| self.next_observed(index, now))
    }

    fn welcome(&self) -> Frame {
        let profiles = self
            .profiles()
            .map(|profile| (profile.name.to_owned(), profile.settings.clone()));
        Frame::Welcome(Welcome {
            plugin: self.plugin.clone(),
            profiles: profiles.collect(),
            max_frame_bytes: wire::MAX_FRAME_BYTES as u32,
            features: [
                wire::GAP_REPLIES,
                wire::HEALTH,
                wire::RETRY,
                wire::BATCHES,
                wire::HOLDING,
                wire::INVOCATIONS,
                wire::LEAVING,
            ]
            .map(str::to_owned)
            .into(),
        })
    }

    fn new_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    fn index_of(&self, stream_id: StreamId) -> Option<usize> {
        self.streams
            .iter()
            .position(|stream| stream.id == stream_id)
    }

    fn demand(&self) -> Demand {
        Demand {
            profiles: self.profiles.served_count(),
            has_calls: self.expects_calls,
        }
    }

    /// Has each waiting stream polled again that has both work and room. This follows every change
    /// that can give a stream either, so that no item needs a later one to prompt it.
    fn wake_for_work(&mut self) {
        let demand = self.demand();
        for stream in &mut self.streams {
            if !stream.is_waiting {
                continue;
            }
            let recipient = stream.recipient(&self.queue.affinity);
            if (stream.can_take_call() && self.calls.has_any_for(recipient))
                || (stream.can_take_observed(demand) && self.queue.has_ready_for(recipient.owner))
            {
                stream.wake(&mut self.outputs);
            }
        }
    }

    /// Has each waiting stream that `is_concerned` polled again.
    fn wake(&mut self, is_concerned: impl Fn(&Stream<R>) -> bool) {
        for stream in &mut self.streams {
            if is_concerned(stream) {
                stream.wake(&mut self.outputs);
            }
        }
    }
}

#[cfg(test)]
mod tests;
