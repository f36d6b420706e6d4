mod batches;
mod poison;
mod replicas;
mod retries;
mod sharing;
mod simulation;

use std::{collections::HashMap, time::Duration};

use bytes::Bytes;
use hookwire_proto::{
    Cause, Failure,
    encoded::fit,
    v1::{Call, Event, Hello, Lane, Outcome},
};
use prost::Message;

use super::*;
use crate::{
    item::{Gap, GapReason, Item, ObservedEvent},
    testing::start_time,
};

const SECOND: Duration = Duration::from_secs(1);

/// An exchange, with the plugin's end of its latest stream. An item's receipt is its name.
struct Rig {
    exchange: Exchange<String>,
    stream: StreamId,
    now: Instant,
    /// The ids of the deliveries that the plugin holds, oldest first.
    unanswered: VecDeque<u64>,
    answers: HashMap<CallId, Result<Reply, Failure>>,
    settled: Vec<(String, Settlement)>,
    retried: Vec<String>,
    woken: Vec<StreamId>,
}

/// Returns an event whose id is `name`, and whose field `big` has `bytes` bytes.
fn encoded(name: &str, bytes: usize) -> Bytes {
    let mut event = Event {
        id: name.to_owned(),
        ..Event::default()
    };
    event.payload.insert("big".into(), vec![b'1'; bytes].into());
    event.payload.insert("small".into(), "1".into());
    event.encode_to_vec().into()
}

/// Returns an event whose id is `name`, and whose session is the name's first letter.
fn in_session(name: &str) -> Bytes {
    let event = Event {
        id: name.to_owned(),
        session_id: name[..1].to_owned(),
        ..Event::default()
    };
    event.encode_to_vec().into()
}

/// Returns the hello of a plugin that answers gaps.
fn window(max_in_flight: u32) -> Hello {
    Hello {
        max_in_flight,
        features: vec![wire::GAP_REPLIES.into()],
        ..Hello::default()
    }
}

impl Rig {
    fn new(hello: &Hello) -> Self {
        Self::with_limits(hello, QueueLimits::default())
    }

    fn with_limits(hello: &Hello, limits: QueueLimits) -> Self {
        let mut exchange = Exchange::new("plugin".into(), limits);
        exchange.add_profile("alpha", Default::default());
        exchange.add_profile("beta", Default::default());
        let mut rig = Self {
            exchange,
            stream: StreamId(0),
            now: start_time(),
            unanswered: VecDeque::new(),
            answers: HashMap::new(),
            settled: Vec::new(),
            retried: Vec::new(),
            woken: Vec::new(),
        };
        rig.connect(hello);
        rig
    }

    fn connect(&mut self, hello: &Hello) {
        self.stream = self.exchange.handle_hello(hello, self.now);
        self.unanswered.clear();
        assert!(matches!(
            self.poll(),
            NextFrame::Send(Sending {
                frame: Frame::Welcome(_),
                ..
            })
        ));
    }

    /// The plugin ends its stream, and opens another.
    fn crash(&mut self) {
        self.exchange.handle_disconnect(self.stream, self.now);
        self.connect(&window(9));
    }

    /// Has the sidecar serve only its first profile, which then has the whole window.
    fn unshared(mut self) -> Self {
        self.exchange.set_settings(1, None);
        assert_eq!(self.sent(), "welcome");
        self
    }

    /// Queues an event of a profile. The first letter of the event's name is its session.
    fn observe_in(&mut self, slot: Slot, name: &str) {
        self.observe_expiring(slot, name, None);
    }

    fn observe_expiring(&mut self, slot: Slot, name: &str, expires_at: Option<Instant>) {
        let mut event = ObservedEvent::new(in_session(name), false);
        event.expires_at = expires_at;
        let entry = Entry {
            item: Item::Event(event),
            receipt: Some(name.to_owned()),
        };
        self.exchange.handle_observed([(slot, entry)]);
    }

    /// Asks for a retry of the oldest delivery, and returns what that lets through.
    fn refuse(&mut self, after: Duration) -> String {
        let reply = Reply {
            delivery_id: self.unanswered.pop_front().unwrap(),
            outcome: Outcome::Retry.into(),
            retry_after_ms: after.as_millis() as u32,
            message: "not now".into(),
            ..Reply::default()
        };
        self.exchange.handle_reply(self.stream, reply, self.now);
        self.sent()
    }

    /// Moves the clock to the stream's next timeout, and returns how far that was.
    fn wait(&mut self) -> Duration {
        let waited = self.exchange.next_timeout(self.stream).unwrap() - self.now;
        self.now += waited;
        waited
    }

    fn poll(&mut self) -> NextFrame {
        self.exchange.poll_frame(self.stream, self.now)
    }

    fn observe(&mut self, name: &str, bytes: usize) {
        let entry = Entry {
            item: Item::Event(ObservedEvent::new(encoded(name, bytes), false)),
            receipt: Some(name.to_owned()),
        };
        self.exchange.handle_observed([(0, entry)]);
    }

    fn observe_all(&mut self, names: &[&str]) {
        for name in names {
            self.observe(name, 0);
        }
    }

    fn call(&mut self, slot: Slot, name: &str, bytes: usize) -> CallId {
        let deadline = self.now + SECOND;
        self.exchange.handle_call(
            slot,
            encoded(name, bytes),
            Call::default(),
            deadline,
            self.now,
        )
    }

    /// Takes all the frames that can be sent now, and returns them as words.
    fn sent(&mut self) -> String {
        let mut words = Vec::new();
        while let NextFrame::Send(sending) = self.poll() {
            words.push(match sending.frame {
                Frame::Delivery(delivery) => {
                    let index = self.exchange.index_of(self.stream).unwrap();
                    let max_bytes = self.exchange.streams[index].max_event_bytes;
                    let Some(event) = fit(&delivery.event, max_bytes) else {
                        self.exchange.handle_oversize(self.stream, delivery.id);
                        continue;
                    };
                    self.unanswered.push_back(delivery.id);
                    let event = Event::decode(event).unwrap();
                    let mut word = [vec![event.id], event.omitted_fields].concat().join("-");
                    for (id, event) in (delivery.id + 1..).zip(sending.following) {
                        self.unanswered.push_back(id);
                        word = format!("{word}+{}", Event::decode(event).unwrap().id);
                    }
                    word
                }
                Frame::Gap(gap) => {
                    self.unanswered.push_back(gap.delivery_id);
                    format!("[{}]", gap.reason)
                }
                Frame::Cancel(_) => "cancel".to_owned(),
                Frame::Drain(_) => "drain".to_owned(),
                Frame::Welcome(_) => "welcome".to_owned(),
            });
        }
        words.join(" ")
    }

    /// Answers the oldest delivery, and returns what that lets through.
    fn reply(&mut self) -> String {
        let reply = Reply {
            delivery_id: self.unanswered.pop_front().unwrap(),
            outcome: Outcome::Allow.into(),
            ..Reply::default()
        };
        self.exchange.handle_reply(self.stream, reply, self.now);
        self.sent()
    }

    fn collect_outputs(&mut self) {
        while let Some(output) = self.exchange.poll_output() {
            match output {
                Output::Answer(id, answer) => assert!(self.answers.insert(id, answer).is_none()),
                Output::Settled(name, settlement) => self.settled.push((name, settlement)),
                Output::Retried(name) => self.retried.push(name),
                Output::Wake(stream) => self.woken.push(stream),
            }
        }
    }

    /// Returns how a call has ended, or `None` if it has not.
    fn answer(&mut self, id: CallId) -> Option<Result<(), Cause>> {
        self.collect_outputs();
        match self.answers.get(&id)? {
            Ok(_) => Some(Ok(())),
            Err(failure) => Some(Err(failure.cause)),
        }
    }

    /// Returns the receipts that have come back since the last time, as words.
    fn settled(&mut self) -> String {
        self.collect_outputs();
        let settled = self.settled.drain(..);
        let words: Vec<_> = settled
            .map(|(name, how)| format!("{name}:{how:?}"))
            .collect();
        words.join(" ")
    }
}

#[test]
fn one_is_in_flight_by_default_and_decisions_go_first_with_profiles_in_turn() {
    let mut rig = Rig::new(&Hello::default());
    rig.observe("seen", 0);
    for (slot, name) in [(0, "a1"), (0, "a2"), (1, "b1")] {
        rig.call(slot, name, 0);
    }
    let sent = [rig.sent(), rig.reply(), rig.reply(), rig.reply()];
    assert_eq!(sent, ["a1", "b1", "a2", "seen"]);
}

#[test]
fn what_is_in_flight_is_bounded_in_bytes() {
    let mut rig = Rig::new(&Hello {
        max_frame_bytes: 32 << 20,
        ..window(100)
    })
    .unshared();
    for (name, mebibytes) in [("a", 3), ("b", 3), ("c", 9), ("d", 0)] {
        rig.observe(name, mebibytes << 20);
    }
    let sent = [rig.sent(), rig.reply(), rig.reply(), rig.reply()];
    assert_eq!(sent, ["a b c", "", "", "d"]);
}

#[test]
fn an_expired_call_is_never_sent() {
    let mut rig = Rig::new(&window(1));
    let late = rig.call(0, "late", 0);
    rig.now += SECOND;
    assert_eq!(rig.sent(), "");
    assert_eq!(rig.answer(late), Some(Err(Cause::Overloaded)));
}

#[test]
fn a_deadline_frees_the_place_tells_the_plugin_and_ignores_the_late_reply() {
    let mut rig = Rig::new(&window(1));
    let hung = rig.call(0, "hung", 0);
    let next = rig.call(0, "next", 0);
    assert_eq!(rig.sent(), "hung");
    assert_eq!(rig.exchange.handle_deadline(hung, rig.now), Cause::Timeout);
    assert_eq!(rig.sent(), "cancel next");

    rig.reply();
    assert_eq!(rig.answer(next), None, "the late reply is not this call's");
    assert_eq!(rig.exchange.late_replies(), 1);
    rig.reply();
    assert_eq!(rig.answer(next), Some(Ok(())));
}

#[test]
fn an_oversize_event_is_trimmed_and_an_oversize_call_fails_alone() {
    let mut rig = Rig::new(&window(9)).unshared();
    rig.observe("seen", 5 << 20);
    rig.observe(&"x".repeat(5 << 20), 0);
    let large = rig.call(0, "large", 5 << 20);
    rig.call(0, "small", 0);
    assert_eq!(rig.sent(), "small seen-big [oversize]");
    assert_eq!(rig.answer(large), Some(Err(Cause::Oversize)));
    assert!(rig.settled().ends_with("x:BecameGap"));
}

#[test]
fn a_large_call_holds_up_no_small_one() {
    let mut rig = Rig::new(&Hello {
        max_frame_bytes: 32 << 20,
        ..window(9)
    });
    rig.call(0, "large", 9 << 20);
    rig.call(0, "small", 0);
    assert_eq!(rig.sent(), "large small");
}

#[test]
fn it_takes_two_timeouts_with_no_answer_to_count_as_silent() {
    let mut rig = Rig::new(&window(1));
    for wanted in [None, Some(rig.stream)] {
        let hung = rig.call(0, "hung", 0);
        rig.sent();
        rig.exchange.handle_deadline(hung, rig.now);
        assert_eq!(rig.exchange.silent_stream(rig.now, Duration::ZERO), wanted);
    }
    rig.reply();
    assert_eq!(rig.exchange.silent_stream(rig.now, Duration::ZERO), None);
}

#[test]
fn a_gap_is_kept_only_for_a_plugin_that_answers_gaps() {
    for (hello, first, again) in [
        (window(1), "[oversize]", "[oversize]"),
        (Hello::default(), "[oversize] a", "a"),
    ] {
        let mut rig = Rig::new(&hello);
        let gap = Entry {
            item: Item::Gap(Gap::new(GapReason::Oversize, None)),
            receipt: None,
        };
        rig.exchange.handle_observed([(0, gap)]);
        rig.observe("a", 0);
        assert_eq!(rig.sent(), first);
        rig.connect(&hello);
        assert_eq!(rig.sent(), again);
    }
}

#[test]
fn each_lane_gets_its_own_traffic_and_cannot_answer_the_others() {
    let on_lane = |lane: Lane| Hello {
        lane: lane.into(),
        ..window(9)
    };
    let mut rig = Rig::new(&on_lane(Lane::Decisions));
    rig.observe("seen", 0);
    let call = rig.call(0, "call", 0);
    assert_eq!(rig.sent(), "call");

    rig.connect(&on_lane(Lane::Observer));
    rig.unanswered.push_back(call.0.number);
    assert_eq!(rig.reply(), "seen");
    assert_eq!(rig.answer(call), None);
}

#[test]
fn a_call_waits_for_a_restart_only_if_it_can() {
    let mut rig = Rig::new(&window(1));
    let waiting = rig.call(0, "waiting", 0);
    rig.exchange.handle_exit(rig.now + 2 * SECOND);
    let hopeless = rig.call(0, "hopeless", 0);
    assert_eq!(rig.answer(waiting), Some(Err(Cause::Unavailable)));
    assert_eq!(rig.answer(hopeless), Some(Err(Cause::Unavailable)));

    rig.now += SECOND * 3 / 2;
    rig.call(0, "patient", 0);
    rig.connect(&window(1));
    assert_eq!(rig.sent(), "patient");
}

#[test]
fn a_drained_stream_ends_with_its_last_reply() {
    let mut rig = Rig::new(&window(1));
    rig.observe("a", 0);
    rig.sent();
    rig.exchange.handle_drain();
    assert_eq!(rig.sent(), "drain");
    assert_eq!(rig.poll(), NextFrame::Wait);
    rig.reply();
    assert_eq!(rig.poll(), NextFrame::End);
}

#[test]
fn a_replica_cannot_answer_anothers_call_and_is_dropped_when_it_stops_answering() {
    let replica = |instance: &str| Hello {
        instance: instance.into(),
        ..window(9)
    };
    let mut rig = Rig::new(&replica("silent"));
    let calls = ["a", "b", "c"].map(|name| rig.call(0, name, 0));
    assert_eq!(rig.sent(), "a b c");
    let silent = rig.stream;

    rig.connect(&replica("other"));
    rig.unanswered.push_back(calls[0].0.number);
    rig.reply();
    assert_eq!(rig.answer(calls[0]), None);
    assert_eq!(rig.exchange.late_replies(), 1);

    for call in calls {
        assert_eq!(rig.exchange.handle_deadline(call, rig.now), Cause::Timeout);
    }
    assert_eq!(rig.exchange.poll_frame(silent, rig.now), NextFrame::End);
    rig.call(0, "d", 0);
    assert_eq!(rig.sent(), "d");
}

#[test]
fn a_waiting_stream_is_woken_once() {
    let mut rig = Rig::new(&window(9));
    assert_eq!(rig.poll(), NextFrame::Wait);
    rig.observe_all(&["a", "b"]);
    rig.collect_outputs();
    assert_eq!(rig.woken, [rig.stream]);
}

#[test]
fn an_event_that_overflows_the_queue_is_settled_as_a_gap() {
    let limits = QueueLimits {
        events: 1,
        ..QueueLimits::NONE
    };
    let mut rig = Rig::with_limits(&window(9), limits);
    rig.observe_all(&["kept", "dropped"]);
    assert_eq!(rig.settled(), "dropped:BecameGap");
    assert_eq!(rig.sent(), "kept [queue_full]");
}

#[test]
fn closing_settles_nothing_and_a_handover_keeps_order_and_receipts() {
    let mut old = Rig::new(&window(1));
    old.observe_all(&["sent", "waiting"]);
    assert_eq!(old.sent(), "sent");
    let mut new = Rig::new(&window(9));
    new.exchange.expect_handover(0);
    new.observe("newer", 0);
    assert_eq!(new.sent(), "");

    old.exchange.handle_close(old.now);
    let undelivered = old.exchange.take_undelivered(0);
    assert_eq!(old.settled(), "");
    new.exchange.handle_handover(0, undelivered);
    assert_eq!(new.sent(), "sent waiting newer");
    new.reply();
    assert_eq!(new.settled(), "sent:Acknowledged");
}

#[test]
fn a_stored_gap_counts_as_unacknowledged_while_it_is_in_flight() {
    let mut rig = Rig::new(&window(1));
    let gap = Entry {
        item: Item::Gap(Gap::new(GapReason::Expired, Some(3))),
        receipt: Some("gap".to_owned()),
    };
    rig.exchange.handle_observed([(0, gap)]);
    assert_eq!(rig.sent(), "[expired]");
    assert_eq!(rig.exchange.queue_status(0).unacknowledged, 1);
    rig.reply();
    assert_eq!(rig.exchange.queue_status(0).unacknowledged, 0);
    assert_eq!(rig.settled(), "gap:Acknowledged");
}

#[test]
fn a_profile_that_awaits_a_handover_or_is_not_served_holds_back_no_other() {
    let mut rig = Rig::new(&window(9));
    rig.exchange.expect_handover(0);
    rig.observe_all(&["held"; 2000]);
    let entry = Entry {
        item: Item::Event(ObservedEvent::new(encoded("other", 0), false)),
        receipt: None,
    };
    rig.exchange.handle_observed([(1, entry)]);
    assert_eq!(rig.sent(), "other");

    rig.exchange.set_settings(0, None);
    rig.exchange.handle_handover(0, Vec::new());
    rig.call(0, "unserved", 0);
    rig.call(1, "served", 0);
    assert_eq!(rig.sent(), "welcome served");
}

#[test]
fn a_handover_from_an_open_stream_takes_what_is_in_flight() {
    let mut rig = Rig::new(&window(1));
    rig.observe_all(&["sent", "waiting"]);
    assert_eq!(rig.sent(), "sent");

    let undelivered = rig.exchange.take_undelivered(0);
    let receipts: Vec<_> = undelivered
        .into_iter()
        .flat_map(|entry| entry.receipt)
        .collect();
    assert_eq!(receipts, ["sent", "waiting"]);
    assert_eq!(rig.reply(), "cancel");
    assert_eq!(rig.settled(), "");
}
