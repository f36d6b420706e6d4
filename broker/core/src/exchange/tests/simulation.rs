//! Promise P7 with several replicas that crash, drain and ask for retries at random.
//!
//! A stream is polled only when it is woken or its timeout has come, as in the server. A lost
//! wake-up therefore leaves an event undelivered.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use super::*;

/// A profile's slot, and a session's letter. Gaps have the letter `-`.
type SessionName = (Slot, char);

struct Held {
    delivery_id: u64,
    session: SessionName,
    id: String,
    /// How many events a gap stands for.
    missing: Option<u64>,
}

/// An observer that keeps the protocol's rule for retries.
struct Replica {
    stream: StreamId,
    is_woken: bool,
    timeout: Option<Instant>,
    held: VecDeque<Held>,
    /// What has been given back in each session that waits for a retry.
    given_back: BTreeMap<SessionName, BTreeSet<String>>,
}

struct Simulation {
    seed: u64,
    rng: Rng,
    exchange: Exchange<u64>,
    now: Instant,
    replicas: Vec<Replica>,
    made: u64,
    settled: BTreeSet<u64>,
    taken: BTreeSet<u64>,
    last_taken: BTreeMap<SessionName, u64>,
    missing: u64,
}

impl Simulation {
    fn connect(&mut self, index: usize) {
        let mut hello = Hello {
            instance: index.to_string(),
            ..window(self.rng.u32(1..12))
        };
        if self.rng.bool() {
            hello.features.push(wire::BATCHES.into());
        }
        let replica = Replica {
            stream: self.exchange.handle_hello(&hello, self.now),
            is_woken: true,
            timeout: None,
            held: VecDeque::new(),
            given_back: BTreeMap::new(),
        };
        match self.replicas.get_mut(index) {
            Some(old) => *old = replica,
            None => self.replicas.push(replica),
        }
    }

    /// Queues a few events at once, of which many follow one of their own session.
    fn make_events(&mut self) {
        let mut entries = Vec::new();
        let mut session = (0, 'a');
        for _ in 0..self.rng.u8(1..5) {
            if entries.is_empty() || self.rng.bool() {
                session = (self.rng.usize(..2), self.rng.char('a'..='e'));
            }
            let (slot, letter) = session;
            let name = format!("{letter}{slot}{}", self.made);
            let mut event = ObservedEvent::new(in_session(&name), self.rng.u8(..8) == 0);
            if self.seed.is_multiple_of(3) {
                event.expires_at = Some(self.now + 20 * SECOND);
            }
            let entry = Entry {
                item: Item::Event(event),
                receipt: Some(self.made),
            };
            self.made += 1;
            entries.push((slot, entry));
        }
        self.exchange.handle_observed(entries);
    }

    /// Acts on the outputs, and polls each stream that is due, until none is.
    fn drive(&mut self) {
        loop {
            while let Some(output) = self.exchange.poll_output() {
                if let Output::Settled(number, _) = output {
                    assert!(self.settled.insert(number), "seed {}", self.seed);
                }
                for replica in &mut self.replicas {
                    replica.is_woken |= matches!(output, Output::Wake(id) if id == replica.stream);
                }
            }
            let is_due = |replica: &Replica| {
                replica.is_woken || replica.timeout.is_some_and(|timeout| timeout <= self.now)
            };
            let Some(index) = self.replicas.iter().position(is_due) else {
                return;
            };
            let replica = &mut self.replicas[index];
            while let NextFrame::Send(sent) = self.exchange.poll_frame(replica.stream, self.now) {
                replica.held.extend(read(sent));
            }
            replica.is_woken = false;
            replica.timeout = self.exchange.next_timeout(replica.stream);
        }
    }

    fn answer(&mut self, index: usize, wants_retry: bool) {
        let replica = &mut self.replicas[index];
        let Some(held) = replica.held.pop_front() else {
            return;
        };
        let given_back = replica.given_back.entry(held.session).or_default();
        if given_back.contains(&held.id) {
            given_back.clear();
        }
        let mut reply = Reply {
            delivery_id: held.delivery_id,
            ..Reply::default()
        };
        let stream = replica.stream;
        if wants_retry || !given_back.is_empty() {
            given_back.insert(held.id);
            reply.set_outcome(Outcome::Retry);
        } else {
            self.take(&held);
        }
        self.exchange.handle_reply(stream, reply, self.now);
    }

    /// Acknowledges with one reply the oldest deliveries, as far as none has to be given back.
    fn answer_several(&mut self, index: usize) {
        let mut ids = Vec::new();
        for _ in 0..self.rng.u8(1..6) {
            let Replica {
                held, given_back, ..
            } = &mut self.replicas[index];
            let is_free =
                |held: &mut Held| given_back.get(&held.session).is_none_or(BTreeSet::is_empty);
            let Some(held) = held.pop_front_if(is_free) else {
                break;
            };
            self.take(&held);
            ids.push(held.delivery_id);
        }
        if let (Some(&acknowledges_from), Some(&delivery_id)) = (ids.first(), ids.last()) {
            let reply = Reply {
                delivery_id,
                acknowledges_from,
                ..Reply::default()
            };
            let stream = self.replicas[index].stream;
            self.exchange.handle_reply(stream, reply, self.now);
        }
    }

    fn take(&mut self, held: &Held) {
        if let Some(missing) = held.missing {
            self.missing += missing;
            return;
        }
        let number = held.id[2..].parse().unwrap();
        // A control is a repeat.
        if self.taken.insert(number) {
            let before = self.last_taken.insert(held.session, number);
            assert!(before < Some(number), "seed {}: out of order", self.seed);
        }
    }

    fn step(&mut self) {
        let index = self.rng.usize(..self.replicas.len());
        match self.rng.u8(..100) {
            0..20 => self.make_events(),
            20..35 => self.answer_several(index),
            35..75 => self.answer(index, false),
            75..85 => self.answer(index, true),
            85..95 => self.now += SECOND * self.rng.u32(..3000) / 1000,
            95 => self.exchange.handle_drain_of(&index.to_string()),
            96 => self.connect(index),
            97 => {
                let stream = self.replicas[index].stream;
                self.exchange.handle_disconnect(stream, self.now);
                self.replicas[index].held.clear();
            }
            _ => {}
        }
        self.drive();
    }

    /// Lets the replicas take everything, with no further event.
    fn finish(&mut self) {
        if self.exchange.replica_count() == 0 {
            self.connect(0);
        }
        loop {
            self.drive();
            let replicas = &self.replicas;
            if let Some(index) = replicas.iter().position(|replica| !replica.held.is_empty()) {
                self.answer(index, false);
            } else if let Some(timeout) = replicas.iter().filter_map(|r| r.timeout).min() {
                self.now = timeout;
            } else {
                return;
            }
        }
    }
}

fn read(sent: Sending) -> Vec<Held> {
    let event = |(delivery_id, event): (u64, Bytes)| {
        let id = Event::decode(event).unwrap().id;
        Held {
            delivery_id,
            session: (id[1..2].parse().unwrap(), id.chars().next().unwrap()),
            id,
            missing: None,
        }
    };
    match sent.frame {
        Frame::Delivery(delivery) => {
            let events = [delivery.event].into_iter().chain(sent.following);
            (delivery.id..).zip(events).map(event).collect()
        }
        Frame::Gap(gap) => vec![Held {
            delivery_id: gap.delivery_id,
            session: (gap.profile.parse().unwrap(), '-'),
            id: gap.id,
            missing: gap.count,
        }],
        _ => Vec::new(),
    }
}

#[test]
fn each_event_is_taken_in_its_sessions_order_or_counted_in_a_gap() {
    for seed in 0..200 {
        let mut rng = Rng::with_seed(seed);
        let limits = QueueLimits {
            events: rng.u64(1..60),
            bytes: rng.u64(20..900),
        };
        let replicas = rng.usize(1..4);
        let mut simulation = Simulation {
            seed,
            rng,
            exchange: Exchange::new("plugin".into(), limits),
            now: start_time(),
            replicas: Vec::new(),
            made: 0,
            settled: BTreeSet::new(),
            taken: BTreeSet::new(),
            last_taken: BTreeMap::new(),
            missing: 0,
        };
        for profile in ["0", "1"] {
            simulation.exchange.add_profile(profile, Default::default());
        }
        for index in 0..replicas {
            simulation.connect(index);
        }
        for _ in 0..400 {
            simulation.step();
        }
        simulation.finish();

        let accounted = simulation.taken.len() as u64 + simulation.missing;
        let settled = simulation.settled.len() as u64;
        assert_eq!([accounted, settled], [simulation.made; 2], "seed {seed}");
    }
}
