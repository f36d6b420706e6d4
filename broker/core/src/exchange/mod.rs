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
//! - After any of those, call [`Exchange::poll_output`] until it gives `None`.
//!
//! # Where things are
//!
//! | File | Job |
//! |---|---|
//! | `calls.rs` | calls, whose answers a host waits for |
//! | `observing.rs` | observed events and gaps, their acknowledgement, and their handover |
//! | `connections.rs` | streams that open, drain and close |
//! | `stream.rs` | one stream, and its window |
//! | `profiles.rs` | the profiles that the sidecar serves, and their settings |
//! | `affinity.rs` | which replica has which session |
//! | `poison.rs` | finding the event that crashes an observer |

mod affinity;
mod calls;
mod connections;
mod observing;
mod output;
mod poison;
mod profiles;
mod stream;

use std::{collections::VecDeque, time::Instant};

use hookwire_proto::{
    encoded::Frame,
    v1::{ProfileSettings, Reply, Welcome},
    wire,
};

pub use self::{
    connections::MAX_REPLICAS,
    observing::QueueStatus,
    output::{CallId, NextFrame, Output, Settlement, StreamId},
    profiles::ServedProfile,
};
pub use crate::{fair::Slot, queue::Entry};

use self::{
    affinity::Affinity,
    calls::WaitingCall,
    poison::PoisonSearch,
    profiles::Profiles,
    stream::{InFlight, Stream},
};
use crate::{fair::FairQueue, limits::QueueLimits, queue::Queue};

/// The state of the conversation with one sidecar.
///
/// `R` is the type of a *receipt*: a value that the sender of an observed item attaches to it, and
/// gets back in [`Output::Settled`]. Dropping an exchange settles nothing.
pub struct Exchange<R> {
    plugin: String,
    profiles: Profiles,
    /// The open streams. A replica has at most one for each lane.
    streams: Vec<Stream<R>>,
    affinity: Affinity,
    /// The calls that have yet to be sent. The server limits how many each profile may have.
    calls: FairQueue<WaitingCall>,
    /// The observed items that have yet to be sent.
    queue: Queue<R>,
    poison_search: PoisonSearch,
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
            affinity: Affinity::default(),
            calls: FairQueue::default(),
            queue: Queue::new(limits),
            poison_search: PoisonSearch::default(),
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

    /// Returns a profile's slot without serving the profile. The plugin hears nothing of a profile
    /// that is not served, and that profile's calls and observed items wait (promise P5).
    pub fn reserve_slot(&mut self, name: &str) -> Slot {
        self.profiles.slot_of(name)
    }

    /// Changes the queue's limits. A queue that is over them shrinks with the next observed item.
    pub fn set_queue_limits(&mut self, limits: QueueLimits) {
        self.queue.set_limits(limits);
    }

    /// Changes a profile's settings or, with `None`, stops serving the profile. Each stream is then
    /// sent a new `Welcome`.
    pub fn set_settings(&mut self, slot: Slot, settings: Option<ProfileSettings>) {
        let has_changed = self.profiles.set_settings(slot, settings);
        if has_changed {
            self.wake(|_| true);
        }
    }

    /// Returns the profiles that the sidecar serves.
    pub fn profiles(&self) -> impl Iterator<Item = ServedProfile<'_>> {
        self.profiles.served()
    }

    /// Whether any call or observed item has yet to be sent.
    pub fn has_unsent(&self) -> bool {
        !self.calls.items.is_empty() || !self.queue.is_empty()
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
    pub fn handle_reply(&mut self, stream_id: StreamId, reply: Reply, now: Instant) {
        let has_unsent = self.has_unsent();
        let Some(stream) = self
            .streams
            .iter_mut()
            .find(|stream| stream.id == stream_id)
        else {
            return;
        };
        let answered = stream.take_in_flight(reply.delivery_id);
        // The reply has made room in the window, or it may be the last that a drain waits for.
        if has_unsent || stream.is_draining {
            stream.wake(&mut self.outputs);
        }

        match answered {
            Some(InFlight::Observed { entry, .. }) => self.acknowledge(entry, &reply),
            Some(InFlight::Call { id, .. }) => {
                stream.note_answer(now);
                self.answer(id, Ok(reply));
            }
            // The call was withdrawn, but even a late reply shows that the plugin is alive.
            None => {
                stream.note_answer(now);
                self.late_replies += 1;
            }
        }
    }

    /// Lets time pass. Call this about twice a second.
    pub fn handle_tick(&mut self, now: Instant) {
        let has_given_up = self.poison_search.handle_tick(now);
        if has_given_up {
            self.wake(|stream| stream.lanes.observer);
        }
    }

    /// Takes the next frame that is to be written to a stream.
    pub fn poll_frame(&mut self, stream_id: StreamId, now: Instant) -> NextFrame {
        let Some(index) = self
            .streams
            .iter()
            .position(|stream| stream.id == stream_id)
        else {
            return NextFrame::End;
        };
        if let Some(frame) = self.next_frame(index, now) {
            // A poll looks only so far into the queue. With this frame gone, another replica may
            // now reach an item of its own.
            if self.affinity.is_enabled() {
                self.wake(|other| other.id != stream_id);
            }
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

    /// Picks a stream's next frame: settings first, then notices, then calls, then observed items.
    fn next_frame(&mut self, index: usize, now: Instant) -> Option<Frame> {
        let stream = &mut self.streams[index];
        if stream.profiles_version != Some(self.profiles.version()) {
            stream.profiles_version = Some(self.profiles.version());
            return Some(self.welcome());
        }
        if let Some(notice) = stream.notices.pop_front() {
            return Some(notice);
        }
        if stream.is_draining {
            return None;
        }
        self.next_call(index, now)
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
            features: vec![wire::GAP_REPLIES.to_owned(), wire::HEALTH.to_owned()],
        })
    }

    fn new_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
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
