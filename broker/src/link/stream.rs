//! One stream to a plugin: what it is for, and what it has in flight.

use std::{
    collections::{BTreeMap, VecDeque},
    task::Waker,
};

use hookwire_proto::{
    Failure,
    encoded::Frame,
    v1::{Drain, Hello, Reply},
    wire,
};
use tokio::{sync::oneshot, time::Instant};

use super::Lanes;
use crate::{delivery::Item, fair::Key};

const MAX_IN_FLIGHT: u32 = 4096;
const MAX_IN_FLIGHT_BYTES: usize = 8 << 20;

pub(super) type Answerer = oneshot::Sender<Result<Reply, Failure>>;

pub(super) enum InFlight {
    Call { answerer: Answerer, sent: Instant },
    Observed(Key, Item),
}

impl InFlight {
    fn bytes(&self) -> usize {
        match self {
            // Calls are bounded where they enter. Counted here too, one large call would hold up every small one.
            Self::Call { .. } => 0,
            Self::Observed(_, item) => item.bytes(),
        }
    }
}

pub(super) struct Stream {
    pub(super) id: u64,
    /// The same for the streams of one process.
    pub(super) replica: u64,
    pub(super) lanes: Lanes,
    pub(super) answers_gaps: bool,
    pub(super) max_event_bytes: usize,
    /// The version of the sidecar's profiles that it has been told of.
    pub(super) welcomed: Option<u64>,
    /// It has promised a word on its health, and has yet to give it.
    pub(super) is_starting: bool,
    pub(super) is_draining: bool,
    /// How many calls have timed out with no answer to any since, and when the first was sent.
    pub(super) silence: Option<(u64, Instant)>,
    pub(super) last_answer: Option<Instant>,
    /// Cancels, and a drain. They go out before anything new, so there are never more than the window holds.
    pub(super) notices: VecDeque<Frame>,
    pub(super) waker: Option<Waker>,
    pub(super) in_flight: BTreeMap<u64, InFlight>,
    in_flight_bytes: usize,
    window: usize,
}

impl Stream {
    pub(super) fn new(id: u64, hello: &Hello) -> Self {
        let has = |feature: &str| hello.features.iter().any(|it| it == feature);
        Self {
            id,
            replica: super::replicas::hash(&hello.instance),
            lanes: hello.lane().into(),
            answers_gaps: has(wire::GAP_REPLIES),
            max_event_bytes: wire::content_limit(hello.max_frame_bytes),
            welcomed: None,
            is_starting: has(wire::HEALTH),
            is_draining: false,
            silence: None,
            last_answer: None,
            notices: VecDeque::new(),
            waker: None,
            in_flight: BTreeMap::new(),
            in_flight_bytes: 0,
            window: hello.max_in_flight.clamp(1, MAX_IN_FLIGHT) as usize,
        }
    }

    pub(super) fn has_room_for_call(&self) -> bool {
        self.in_flight.len() < self.window
    }

    /// The next event may be of any size: an observer that holds a few may need that very one before it lets them go.
    pub(super) fn has_room_for_observed(&self) -> bool {
        self.has_room_for_call() && self.in_flight_bytes < MAX_IN_FLIGHT_BYTES
    }

    pub(super) fn insert(&mut self, delivery_id: u64, sent: InFlight) {
        self.in_flight_bytes += sent.bytes();
        self.in_flight.insert(delivery_id, sent);
    }

    pub(super) fn remove(&mut self, delivery_id: u64) -> Option<InFlight> {
        self.in_flight
            .remove(&delivery_id)
            .inspect(|sent| self.in_flight_bytes -= sent.bytes())
    }

    /// Sends nothing more. It ends once what it has in flight is answered.
    pub(super) fn drain(&mut self) {
        if !std::mem::replace(&mut self.is_draining, true) {
            self.notices.push_back(Frame::Drain(Drain {}));
            self.wake();
        }
    }

    pub(super) fn wake(&mut self) {
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }
}
