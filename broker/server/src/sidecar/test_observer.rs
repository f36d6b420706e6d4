//! For tests: an observer on a sidecar's exchange, which keeps account of what it is told.

use std::{
    collections::{HashSet, VecDeque},
    sync::Arc,
};

use bytes::Bytes;
use hookwire_core::{
    exchange::{NextFrame, Sending, Slot, StreamId},
    item::{Item, ObservedEvent},
    limits::QueueLimits,
};
use hookwire_proto::{
    encoded::Frame,
    v1::{Event, Hello, Reply},
    wire,
};
use prost::Message;

use super::Sidecar;
use crate::clock;

/// The observer's profiles, by slot.
pub(crate) const PROFILES: [&str; 2] = ["alpha", "beta"];

/// Returns a profile's event with this number. Numbers count from 0.
pub(crate) fn numbered(slot: Slot, number: u64, is_closing: bool) -> Item {
    let event = Event {
        id: number.to_string(),
        ..Event::new("h", PROFILES[slot])
    };
    Item::Event(ObservedEvent::new(event.encode_to_vec().into(), is_closing))
}

/// Something that the observer has acknowledged.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Told {
    /// The event with this number.
    Event(u64),
    /// A gap, with its reason and its count.
    Gap(String, Option<u64>),
}

pub(crate) struct Observer {
    pub(crate) sidecar: Arc<Sidecar>,
    stream: Option<StreamId>,
    /// The frames that the observer has read and not answered.
    unanswered: VecDeque<Frame>,
    /// What the observer has acknowledged, by slot.
    pub(crate) told: [Vec<Told>; 2],
    gap_ids: HashSet<String>,
    /// The event that was acknowledged last, which the search for poison may send again.
    last_event: Option<Bytes>,
    has_crashed: bool,
}

impl Observer {
    pub(crate) fn new(limits: QueueLimits) -> Self {
        Self {
            sidecar: new_sidecar(limits),
            stream: None,
            unanswered: VecDeque::new(),
            told: Default::default(),
            gap_ids: HashSet::new(),
            last_event: None,
            has_crashed: false,
        }
    }

    /// Leaves the sidecar with all that it holds, as when the broker restarts.
    pub(crate) fn move_to_new_sidecar(&mut self, limits: QueueLimits) {
        self.sidecar = new_sidecar(limits);
        self.stream = None;
        self.last_event = None;
        self.unanswered.clear();
    }

    pub(crate) fn connect(&mut self, max_in_flight: u32) {
        let hello = Hello {
            max_in_flight,
            features: vec![wire::GAP_REPLIES.into()],
            ..Hello::default()
        };
        let stream = self
            .sidecar
            .update(|exchange| exchange.handle_hello(&hello, clock::now()));
        self.stream = Some(stream);
        self.unanswered.clear();
    }

    pub(crate) fn disconnect(&mut self) {
        if let Some(stream) = self.stream.take() {
            self.has_crashed = true;
            self.sidecar
                .update(|exchange| exchange.handle_disconnect(stream, clock::now()));
        }
    }

    /// Reads all that it can, and acknowledges up to `count` items. Returns how many it did.
    pub(crate) fn work(&mut self, count: usize) -> usize {
        let Some(stream) = self.stream else { return 0 };
        let mut done = 0;
        self.read(stream);
        while done < count
            && let Some(frame) = self.unanswered.pop_front()
        {
            self.acknowledge(stream, frame);
            self.read(stream);
            done += 1;
        }
        done
    }

    /// Reads all that it can, and returns the ids of the gaps that it has not answered.
    pub(crate) fn unanswered_gap_ids(&mut self) -> Vec<String> {
        self.work(0);
        let mut ids = Vec::new();
        for frame in &self.unanswered {
            if let Frame::Gap(gap) = frame {
                ids.push(gap.id.clone());
            }
        }
        ids
    }

    /// Reads one item, and never answers it. Returns whether there was one.
    #[cfg(feature = "nats")]
    pub(crate) fn ignore_one(&mut self) -> bool {
        self.work(0);
        self.unanswered.pop_front().is_some()
    }

    fn read(&mut self, stream: StreamId) {
        while let NextFrame::Send(Sending { frame, .. }) = self
            .sidecar
            .update(|exchange| exchange.poll_frame(stream, clock::now()))
        {
            if matches!(frame, Frame::Delivery(_) | Frame::Gap(_)) {
                self.unanswered.push_back(frame);
            }
        }
    }

    fn acknowledge(&mut self, stream: StreamId, frame: Frame) {
        let mut is_repeat = false;
        let (delivery_id, profile, told) = match frame {
            Frame::Delivery(delivery) => {
                let this = Some(delivery.event.clone());
                let event = Event::decode(delivery.event).unwrap();
                let told = Told::Event(event.id.parse().unwrap());
                is_repeat = self.has_crashed && this == self.last_event;
                self.last_event = this;
                (delivery.id, event.profile, told)
            }
            Frame::Gap(gap) => {
                let is_new = self.gap_ids.insert(gap.id);
                assert!(is_new, "a gap came again after it was acknowledged");
                let told = Told::Gap(gap.reason, gap.count);
                (gap.delivery_id, gap.profile, told)
            }
            other => unreachable!("{other:?} needs no answer"),
        };
        let slot = PROFILES.iter().position(|name| *name == profile).unwrap();
        if !is_repeat {
            self.told[slot].push(told);
        }

        let reply = Reply {
            delivery_id,
            ..Reply::default()
        };
        self.sidecar
            .update(|exchange| exchange.handle_reply(stream, reply, clock::now()));
    }

    /// Checks that each of a profile's `sent` events came once and in its place, or that a gap
    /// stands for it there.
    #[track_caller]
    pub(crate) fn assert_accounts_for(&self, slot: Slot, sent: u64, seed: u64) {
        let mut next = 0;
        let mut is_exact = true;
        // One more event at the end shows whether any is missing before it.
        for told in self.told[slot].iter().chain([&Told::Event(sent)]) {
            match told {
                Told::Gap(_, Some(count)) => next += count,
                Told::Gap(_, None) => is_exact = false,
                Told::Event(number) => {
                    assert!(
                        *number == next || (*number > next && !is_exact),
                        "seed {seed}: {number} for {next} in {:?}",
                        self.told[slot]
                    );
                    next = number + 1;
                    is_exact = true;
                }
            }
        }
    }
}

fn new_sidecar(limits: QueueLimits) -> Arc<Sidecar> {
    let sidecar = Sidecar::new("audit", limits);
    for profile in PROFILES {
        sidecar.update(|exchange| exchange.add_profile(profile, Default::default()));
    }
    sidecar
}
