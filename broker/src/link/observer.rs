//! For tests: an observer on a sidecar's exchange, which keeps account of what it is told.

use std::{
    collections::{HashSet, VecDeque},
    sync::Arc,
    task::{Poll, Waker},
};

use hookwire_proto::{
    encoded::Frame,
    v1::{Event, Hello, Reply},
    wire,
};
use prost::Message;
use tokio::time::Instant;

use super::Sidecar;
use crate::delivery::{Item, Observed, QueueLimits};

pub(crate) const PROFILES: [&str; 2] = ["alpha", "beta"];

/// A profile's event of this number, counted from 0.
pub(crate) fn numbered(seat: usize, number: u64, is_closing: bool) -> Item {
    let event = Event {
        id: number.to_string(),
        ..Event::new("h", PROFILES[seat])
    };
    Item::Event(Observed::new(event.encode_to_vec().into(), is_closing))
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Told {
    Event(u64),
    Gap(String, Option<u64>),
}

pub(crate) struct Observer {
    pub(crate) sidecar: Arc<Sidecar>,
    stream: Option<u64>,
    in_hand: VecDeque<Frame>,
    /// By seat, what it has acknowledged.
    pub(crate) told: [Vec<Told>; 2],
    gap_ids: HashSet<String>,
}

impl Observer {
    pub(crate) fn new(limits: QueueLimits) -> Self {
        Self {
            sidecar: Self::sidecar(limits),
            stream: None,
            in_hand: VecDeque::new(),
            told: Default::default(),
            gap_ids: HashSet::new(),
        }
    }

    fn sidecar(limits: QueueLimits) -> Arc<Sidecar> {
        let sidecar = Sidecar::new("audit", limits);
        PROFILES
            .iter()
            .for_each(|profile| _ = sidecar.exchange().add_profile(profile, Default::default()));
        sidecar
    }

    /// The broker has restarted.
    pub(crate) fn move_to_new_sidecar(&mut self, limits: QueueLimits) {
        (self.sidecar, self.stream) = (Self::sidecar(limits), None);
        self.in_hand.clear();
    }

    pub(crate) fn connect(&mut self, max_in_flight: u32) {
        let hello = Hello {
            max_in_flight,
            features: vec![wire::GAP_REPLIES.into()],
            ..Hello::default()
        };
        self.stream = Some(self.sidecar.exchange().handle_hello(&hello, Instant::now()));
        self.in_hand.clear();
    }

    pub(crate) fn disconnect(&mut self) {
        self.stream.take().into_iter().for_each(|stream| {
            self.sidecar
                .exchange()
                .handle_disconnect(stream, Instant::now())
        });
    }

    /// Reads what it can, and acknowledges up to `count` things. Returns how many it did.
    pub(crate) fn work(&mut self, count: usize) -> usize {
        let Some(stream) = self.stream else { return 0 };
        for done in 0..=count {
            while let Poll::Ready(Some(frame)) =
                self.sidecar
                    .exchange()
                    .poll_frame(stream, Instant::now(), Waker::noop())
            {
                self.in_hand
                    .extend(Some(frame).filter(|frame| !matches!(frame, Frame::Welcome(_))));
            }
            let (delivery_id, profile, told) =
                match (done < count).then(|| self.in_hand.pop_front()).flatten() {
                    Some(Frame::Delivery(delivery)) => {
                        let event = Event::decode(delivery.event).unwrap();
                        (
                            delivery.id,
                            event.profile,
                            Told::Event(event.id.parse().unwrap()),
                        )
                    }
                    Some(Frame::Gap(gap)) => {
                        assert!(
                            self.gap_ids.insert(gap.id),
                            "a gap came again after it was acknowledged"
                        );
                        (
                            gap.delivery_id,
                            gap.profile,
                            Told::Gap(gap.reason, gap.count),
                        )
                    }
                    _ => return done,
                };
            self.told[PROFILES.iter().position(|it| *it == profile).unwrap()].push(told);
            self.sidecar.exchange().handle_reply(
                stream,
                Reply {
                    delivery_id,
                    ..Reply::default()
                },
                Instant::now(),
            );
        }
        count
    }

    /// Each of a seat's `sent` events came once and in its place, or a gap stands for it there.
    #[track_caller]
    pub(crate) fn assert_accounts_for(&self, seat: usize, sent: u64, seed: u64) {
        let (mut next, mut is_exact) = (0, true);
        for told in self.told[seat].iter().chain([&Told::Event(sent)]) {
            match told {
                Told::Gap(_, Some(count)) => next += count,
                Told::Gap(_, None) => is_exact = false,
                Told::Event(number) => {
                    assert!(
                        *number == next || (*number > next && !is_exact),
                        "seed {seed}: {number} for {next} in {:?}",
                        self.told[seat]
                    );
                    (next, is_exact) = (number + 1, true);
                }
            }
        }
    }
}
