//! One stream to a replica: what it carries, and what it has in flight.
//!
//! A stream's *window* is the number of deliveries that the plugin accepts unanswered. What is in
//! flight never exceeds the window.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Instant,
};

use hookwire_proto::{
    encoded::Frame,
    v1::{Cancel, Drain, Hello},
    wire,
};

use super::{
    affinity::ReplicaId,
    output::{CallId, Output, StreamId},
};
use crate::{
    fair::{Position, Slot},
    lanes::Lanes,
    queue::Entry,
};

const MAX_WINDOW: u32 = 4096;
const MAX_OBSERVED_BYTES_IN_FLIGHT: usize = 8 << 20;

/// A delivery that has been sent and not answered.
pub(super) enum InFlight<R> {
    Call {
        id: CallId,
        sent_at: Instant,
    },
    Observed {
        /// Where the entry goes back into the queue if the stream ends.
        position: Position,
        entry: Entry<R>,
    },
}

impl<R> InFlight<R> {
    fn observed_bytes(&self) -> usize {
        match self {
            // Calls are bounded where they enter the broker. If they were counted here too, one
            // large call would hold up every small one.
            Self::Call { .. } => 0,
            Self::Observed { entry, .. } => entry.item.bytes(),
        }
    }
}

/// A run of calls that have timed out, with no answer to any call since the first was sent.
#[derive(Clone, Copy)]
pub(super) struct Silence {
    pub(super) calls: u64,
    pub(super) since: Instant,
}

pub(super) struct Stream<R> {
    pub(super) id: StreamId,
    pub(super) replica: ReplicaId,
    pub(super) lanes: Lanes,
    /// Whether the plugin acknowledges gaps as it does events.
    pub(super) answers_gaps: bool,
    pub(super) max_event_bytes: usize,
    /// The version of the profiles' settings in the stream's last `Welcome`.
    pub(super) profiles_version: Option<u64>,
    /// Whether the plugin has promised a first report of its health, and has yet to send it.
    pub(super) is_starting: bool,
    /// Whether the stream takes nothing new, and ends once all that is in flight is answered.
    pub(super) is_draining: bool,
    /// Whether the stream's last poll gave nothing, so that the driver is waiting to be woken.
    pub(super) is_waiting: bool,
    pub(super) silence: Option<Silence>,
    last_answer_at: Option<Instant>,
    /// `Cancel` and `Drain` frames. They go out before any new delivery, so the window bounds them.
    pub(super) notices: VecDeque<Frame>,
    /// What is in flight, by the id of its delivery.
    in_flight: BTreeMap<u64, InFlight<R>>,
    observed_bytes_in_flight: usize,
    window: usize,
}

impl<R> Stream<R> {
    pub(super) fn new(id: StreamId, hello: &Hello) -> Self {
        let has_feature = |name: &str| hello.features.iter().any(|feature| feature == name);
        Self {
            id,
            replica: ReplicaId::of(&hello.instance),
            lanes: hello.lane().into(),
            answers_gaps: has_feature(wire::GAP_REPLIES),
            max_event_bytes: wire::content_limit(hello.max_frame_bytes),
            profiles_version: None,
            is_starting: has_feature(wire::HEALTH),
            is_draining: false,
            is_waiting: false,
            silence: None,
            last_answer_at: None,
            notices: VecDeque::new(),
            in_flight: BTreeMap::new(),
            observed_bytes_in_flight: 0,
            window: hello.max_in_flight.clamp(1, MAX_WINDOW) as usize,
        }
    }

    pub(super) fn can_take_call(&self) -> bool {
        self.lanes.decisions && self.in_flight.len() < self.window
    }

    /// The size of the next event plays no part. An observer that acknowledges in batches may need
    /// that very event before it lets go of the others.
    pub(super) fn can_take_observed(&self) -> bool {
        self.lanes.observer
            && self.in_flight.len() < self.window
            && self.observed_bytes_in_flight < MAX_OBSERVED_BYTES_IN_FLIGHT
    }

    pub(super) fn has_in_flight(&self) -> bool {
        !self.in_flight.is_empty()
    }

    pub(super) fn in_flight(&self) -> impl Iterator<Item = &InFlight<R>> {
        self.in_flight.values()
    }

    pub(super) fn put_in_flight(&mut self, delivery_id: u64, sent: InFlight<R>) {
        self.observed_bytes_in_flight += sent.observed_bytes();
        self.in_flight.insert(delivery_id, sent);
    }

    pub(super) fn take_in_flight(&mut self, delivery_id: u64) -> Option<InFlight<R>> {
        let sent = self.in_flight.remove(&delivery_id)?;
        self.observed_bytes_in_flight -= sent.observed_bytes();
        Some(sent)
    }

    /// Takes one profile's observed items out of the window, and tells the plugin.
    pub(super) fn cancel_observed(
        &mut self,
        slot: Slot,
        outputs: &mut VecDeque<Output<R>>,
    ) -> Vec<(Position, Entry<R>)> {
        let mut delivery_ids = Vec::new();
        for (&delivery_id, sent) in &self.in_flight {
            if matches!(sent, InFlight::Observed { position, .. } if position.slot == slot) {
                delivery_ids.push(delivery_id);
            }
        }
        let mut cancelled = Vec::new();
        for delivery_id in delivery_ids {
            if let Some(InFlight::Observed { position, entry }) = self.take_in_flight(delivery_id) {
                cancelled.push((position, entry));
                self.notices
                    .push_back(Frame::Cancel(Cancel { delivery_id }));
                self.wake(outputs);
            }
        }
        cancelled
    }

    /// Returns all that is in flight, in the order of the deliveries' ids.
    pub(super) fn into_in_flight(self) -> Vec<InFlight<R>> {
        self.in_flight.into_values().collect()
    }

    /// The plugin has answered a call.
    pub(super) fn note_answer(&mut self, now: Instant) {
        self.silence = None;
        self.last_answer_at = Some(now);
    }

    /// The call that was sent at `sent_at` has timed out.
    pub(super) fn note_timeout(&mut self, sent_at: Instant) {
        // If the plugin has answered another call since, only this one call was at fault.
        if self.last_answer_at <= Some(sent_at) {
            let silence = self.silence.get_or_insert(Silence {
                calls: 0,
                since: sent_at,
            });
            silence.calls += 1;
        }
    }

    pub(super) fn drain(&mut self, outputs: &mut VecDeque<Output<R>>) {
        if !self.is_draining {
            self.is_draining = true;
            self.notices.push_back(Frame::Drain(Drain {}));
            self.wake(outputs);
        }
    }

    /// Has the driver poll the stream again, if the driver is waiting.
    pub(super) fn wake(&mut self, outputs: &mut VecDeque<Output<R>>) {
        if self.is_waiting {
            self.is_waiting = false;
            outputs.push_back(Output::Wake(self.id));
        }
    }
}
