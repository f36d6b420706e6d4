//! One stream to a replica: what it carries, and what it has in flight.
//!
//! What is in flight never exceeds the stream's window.

use std::{collections::VecDeque, ops::Range, sync::Arc, time::Instant};

use hookwire_proto::{
    encoded::Frame,
    v1::{Drain, Handlers, Hello},
    wire,
};

use super::{
    calls::Recipient,
    output::{CallId, Output, StreamId},
    silence::Liveness,
    window::{Demand, Load, Window},
};
use crate::{
    affinity::{Affinity, ReplicaId},
    fair::{Position, Slot},
    item::Item,
    lanes::Lanes,
    queue::Sent,
    sequence::SequenceMap,
};

/// A delivery that has been sent and not answered.
pub(super) enum InFlight<R> {
    Call(SentCall),
    Observed(Sent<R>),
    /// A copy of another event, which is sent ahead of the suspect at this position.
    Control(Position),
}

#[derive(Clone, Copy)]
pub(super) struct SentCall {
    pub(super) id: CallId,
    pub(super) sent_at: Instant,
    /// Whether the call has spent most of its time waiting for a shared plugin's window.
    pub(super) was_delayed: bool,
}

impl<R> InFlight<R> {
    pub(super) fn slot(&self) -> Slot {
        match self {
            Self::Call(call) => call.id.0.slot,
            Self::Observed(sent) => sent.position.slot,
            Self::Control(suspect) => suspect.slot,
        }
    }

    fn load(&self) -> Load {
        let mut load = Load::default();
        match self {
            Self::Call(_) => load.calls = 1,
            Self::Control(_) => load.observed = 1,
            Self::Observed(sent) => {
                load.observed = 1;
                load.bytes = sent.entry.item.bytes();
            }
        }
        load
    }
}

/// Whether a stream holds observed items back, so that a suspect is alone in flight.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Isolation {
    Off,
    /// Nothing is sent until all observed items are answered, or until this time.
    Until(Instant),
    /// The observer is taken to hold its replies, and to be waiting for more events.
    GivenUp,
}

pub(super) struct Stream<R> {
    pub(super) id: StreamId,
    pub(super) replica: ReplicaId,
    pub(super) lanes: Lanes,
    /// The hooks for which the replica has handlers, if it has named them.
    pub(super) handlers: Option<Arc<Handlers>>,
    /// Whether the plugin acknowledges gaps as it does events.
    pub(super) answers_gaps: bool,
    /// Whether the plugin takes several observed events in one delivery.
    pub(super) takes_batches: bool,
    pub(super) max_event_bytes: usize,
    /// The version of the profiles' settings in the stream's last `Welcome`.
    pub(super) profiles_version: Option<u64>,
    /// Whether the plugin has promised a first report of its health, and has yet to send it.
    pub(super) is_starting: bool,
    /// Whether the stream takes nothing new, and ends once all that is in flight is answered.
    pub(super) is_draining: bool,
    /// Whether the stream's last poll gave nothing, so that the driver is waiting to be woken.
    pub(super) is_waiting: bool,
    /// Whether the plugin has answered any event on this stream.
    pub(super) has_taken_event: bool,
    pub(super) isolation: Isolation,
    pub(super) liveness: Liveness,
    /// `Cancel` and `Drain` frames. They go out before any new delivery, so the window bounds them.
    pub(super) notices: VecDeque<Frame>,
    pub(super) window: Window,
    /// What is in flight, by the id of its delivery.
    in_flight: SequenceMap<InFlight<R>>,
}

impl<R> Stream<R> {
    pub(super) fn new(id: StreamId, hello: &Hello) -> Self {
        let has_feature = |name: &str| hello.features.iter().any(|feature| feature == name);
        Self {
            id,
            replica: ReplicaId::of(&hello.instance),
            lanes: hello.lane().into(),
            handlers: hello.handlers.clone().map(Arc::new),
            answers_gaps: has_feature(wire::GAP_REPLIES),
            takes_batches: has_feature(wire::BATCHES),
            max_event_bytes: wire::content_limit(hello.max_frame_bytes),
            profiles_version: None,
            is_starting: has_feature(wire::HEALTH),
            is_draining: false,
            is_waiting: false,
            has_taken_event: false,
            isolation: Isolation::Off,
            liveness: Liveness::default(),
            notices: VecDeque::new(),
            window: Window::new(hello.max_in_flight),
            in_flight: SequenceMap::default(),
        }
    }

    /// Returns the part of a sidecar's `demand` that falls on this stream.
    pub(super) fn share_of(&self, demand: Demand) -> Demand {
        Demand {
            has_calls: demand.has_calls && self.lanes.decisions,
            ..demand
        }
    }

    pub(super) fn can_take_call(&self) -> bool {
        (self.lanes.decisions || self.lanes.invocations) && self.window.is_open_to_calls()
    }

    /// Says which of the waiting calls are for this stream.
    pub(super) fn recipient(&self, affinity: &Affinity) -> Recipient {
        Recipient {
            owner: affinity.owner_for(self.replica),
            is_for_invocations: self.lanes.invocations,
        }
    }

    pub(super) fn can_take_observed(&self, demand: Demand) -> bool {
        self.lanes.observer
            && !matches!(self.isolation, Isolation::Until(_))
            && self.window.is_open_to_observed(self.share_of(demand))
    }

    pub(super) fn has_in_flight(&self) -> bool {
        !self.in_flight.is_empty()
    }

    /// Returns one profile's observed items in flight, each with the id of its delivery.
    pub(super) fn observed_in_flight(&self, slot: Slot) -> impl Iterator<Item = (u64, &Sent<R>)> {
        let all = self.in_flight.range(..);
        all.filter_map(move |(delivery_id, sent)| match sent {
            InFlight::Observed(sent) if sent.position.slot == slot => Some((delivery_id, sent)),
            _ => None,
        })
    }

    /// Returns those of `delivery_ids` that are in flight, and are not calls.
    pub(super) fn observed_among(&self, delivery_ids: Range<u64>) -> Vec<u64> {
        let in_flight = self.in_flight.range(delivery_ids);
        let observed = in_flight.filter(|(_, sent)| !matches!(sent, InFlight::Call(_)));
        observed.map(|(delivery_id, _)| delivery_id).collect()
    }

    /// Returns the observed item that is in flight under this id.
    pub(super) fn observed(&self, delivery_id: u64) -> Option<&Sent<R>> {
        match self.in_flight.get(delivery_id)? {
            InFlight::Observed(sent) => Some(sent),
            InFlight::Call(_) | InFlight::Control(_) => None,
        }
    }

    pub(super) fn put_in_flight(&mut self, delivery_id: u64, sent: InFlight<R>) {
        self.window.add(sent.slot(), sent.load());
        self.in_flight.insert(delivery_id, sent);
    }

    pub(super) fn take_in_flight(&mut self, delivery_id: u64) -> Option<InFlight<R>> {
        let sent = self.in_flight.remove(delivery_id)?;
        self.window.remove(sent.slot(), sent.load());
        if self.window.total().observed == 0 && self.isolation != Isolation::GivenUp {
            self.isolation = Isolation::Off;
        }
        Some(sent)
    }

    /// Does what [`Self::take_in_flight`] does, for a delivery that the plugin has answered.
    pub(super) fn take_answered(&mut self, delivery_id: u64) -> Option<InFlight<R>> {
        let answered = self.take_in_flight(delivery_id)?;
        self.has_taken_event |= match &answered {
            InFlight::Call(_) => false,
            InFlight::Observed(sent) => matches!(sent.entry.item, Item::Event(_)),
            InFlight::Control(_) => true,
        };
        Some(answered)
    }

    /// Returns all that is in flight, in the order of the deliveries' ids.
    pub(super) fn into_in_flight(self) -> Vec<InFlight<R>> {
        self.in_flight.into_values().collect()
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
