use std::{task::Waker, time::Duration};

use hookwire_proto::v1::{Event, Lane, Outcome};
use prost::Message;

use super::*;
use crate::delivery::{Gap, Item, Observed};

const SECOND: Duration = Duration::from_secs(1);

/// An exchange, and the plugin's end of its latest stream.
struct Wire {
    exchange: Exchange,
    stream: u64,
    now: Instant,
    unanswered: VecDeque<u64>,
}

type Answer = oneshot::Receiver<Result<Reply, Failure>>;

fn encoded(name: &str, bytes: usize) -> Bytes {
    let payload = [
        ("big".to_owned(), vec![b'1'; bytes].into()),
        ("small".to_owned(), "1".into()),
    ]
    .into();
    Event {
        id: name.to_owned(),
        payload,
        ..Event::default()
    }
    .encode_to_vec()
    .into()
}

fn window(max_in_flight: u32) -> Hello {
    Hello {
        max_in_flight,
        features: vec![wire::GAP_REPLIES.into()],
        ..Hello::default()
    }
}

impl Wire {
    fn new(hello: &Hello) -> Self {
        let mut exchange = Exchange::new("plugin".into(), QueueLimits::default());
        exchange.add_profile("alpha", Default::default());
        exchange.add_profile("beta", Default::default());
        let mut wire = Self {
            exchange,
            stream: 0,
            now: Instant::now(),
            unanswered: VecDeque::new(),
        };
        wire.connect(hello);
        wire
    }

    fn connect(&mut self, hello: &Hello) {
        self.stream = self.exchange.handle_hello(hello, self.now);
        self.unanswered.clear();
        assert!(matches!(self.poll(), Poll::Ready(Some(Frame::Welcome(_)))));
    }

    fn poll(&mut self) -> Poll<Option<Frame>> {
        self.exchange
            .poll_frame(self.stream, self.now, Waker::noop())
    }

    fn observe(&mut self, name: &str, bytes: usize) {
        let event = Observed::new(encoded(name, bytes), false);
        self.exchange.handle_observed(0, Item::Event(event));
    }

    fn call(&mut self, seat: Seat, name: &str, bytes: usize) -> (Key, Answer) {
        let (answerer, answer) = oneshot::channel();
        (
            self.exchange.handle_call(
                seat,
                encoded(name, bytes),
                Call::default(),
                self.now + SECOND,
                answerer,
            ),
            answer,
        )
    }

    /// All that can be sent now, in words.
    fn sent(&mut self) -> String {
        let mut words = Vec::new();
        while let Poll::Ready(Some(frame)) = self.poll() {
            words.push(match frame {
                Frame::Delivery(delivery) => {
                    self.unanswered.push_back(delivery.id);
                    let event = Event::decode(delivery.event).unwrap();
                    [vec![event.id], event.omitted_fields].concat().join("-")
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
}

#[test]
fn one_is_in_flight_by_default_and_decisions_go_first_with_profiles_in_turn() {
    let mut wire = Wire::new(&Hello::default());
    wire.observe("seen", 0);
    let _answers = [(0, "a1"), (0, "a2"), (1, "b1")].map(|(seat, name)| wire.call(seat, name, 0));
    assert_eq!(
        [wire.sent(), wire.reply(), wire.reply(), wire.reply()],
        ["a1", "b1", "a2", "seen"]
    );
}

#[test]
fn what_is_in_flight_is_bounded_in_bytes() {
    let mut wire = Wire::new(&Hello {
        max_frame_bytes: 32 << 20,
        ..window(100)
    });
    [("a", 3), ("b", 3), ("c", 9), ("d", 0)]
        .into_iter()
        .for_each(|(name, mib)| wire.observe(name, mib << 20));
    assert_eq!(
        [wire.sent(), wire.reply(), wire.reply(), wire.reply()],
        ["a b c", "", "", "d"]
    );
}

#[test]
fn an_expired_call_is_never_sent() {
    let mut wire = Wire::new(&window(1));
    let (_, mut answer) = wire.call(0, "late", 0);
    wire.now += SECOND;
    assert_eq!(wire.sent(), "");
    assert_eq!(
        answer.try_recv().unwrap().unwrap_err().cause,
        Cause::Overloaded
    );
}

#[test]
fn a_deadline_frees_the_place_tells_the_plugin_and_ignores_the_late_reply() {
    let mut wire = Wire::new(&window(1));
    let ((hung, _first), (_, mut second)) = (wire.call(0, "hung", 0), wire.call(0, "next", 0));
    assert_eq!(wire.sent(), "hung");
    assert_eq!(
        wire.exchange.handle_withdrawal(hung, true, wire.now),
        Cause::Timeout
    );
    assert_eq!(wire.sent(), "cancel next");
    wire.reply();
    assert!(
        second.try_recv().is_err(),
        "the late reply is not taken for the next call's"
    );
    assert_eq!(wire.exchange.late_replies, 1);
    wire.reply();
    assert!(second.try_recv().unwrap().is_ok());
}

#[test]
fn an_oversize_event_is_trimmed_and_an_oversize_call_fails_alone() {
    let mut wire = Wire::new(&window(9));
    wire.observe("seen", 5 << 20);
    wire.observe(&"x".repeat(5 << 20), 0);
    let ((_, mut large), _small) = (wire.call(0, "large", 5 << 20), wire.call(0, "small", 0));
    assert_eq!(wire.sent(), "small seen-big [oversize]");
    assert_eq!(
        large.try_recv().unwrap().unwrap_err().cause,
        Cause::Oversize
    );
}

#[test]
fn a_poisonous_event_is_singled_out_and_its_neighbours_arrive() {
    let mut wire = Wire::new(&window(9));
    ["a", "poison", "b", "c"]
        .into_iter()
        .for_each(|name| wire.observe(name, 0));
    assert_eq!(wire.sent(), "a poison b c");
    wire.connect(&window(9));
    assert_eq!([wire.sent(), wire.reply()], ["a", "poison"]);
    for wanted in ["poison", "poison", "[poison]"] {
        wire.connect(&window(9));
        assert_eq!(wire.sent(), wanted);
    }
    assert_eq!([wire.reply(), wire.reply()], ["b", "c"]);
    assert_eq!(wire.exchange.queued_and_dropped(0), (1, 1));
}

#[test]
fn an_observer_that_holds_its_acknowledgements_is_not_starved_after_a_reconnect() {
    let mut wire = Wire::new(&window(9));
    ["a", "b", "c"]
        .into_iter()
        .for_each(|name| wire.observe(name, 0));
    wire.sent();
    wire.connect(&window(9));
    assert_eq!(wire.sent(), "a");
    wire.exchange.handle_tick(wire.now + SECOND);
    assert_eq!(wire.sent(), "b c");
}

#[test]
fn an_event_that_takes_a_while_to_crash_its_observer_is_singled_out_too() {
    let mut wire = Wire::new(&window(9));
    ["poison", "a"]
        .into_iter()
        .for_each(|name| wire.observe(name, 0));
    for _ in 0..6 {
        wire.sent();
        wire.now += 10 * SECOND;
        wire.exchange.handle_tick(wire.now);
        wire.sent();
        wire.connect(&window(9));
    }
    assert_eq!([wire.sent(), wire.reply()], ["[poison]", "a"]);
}

#[test]
fn a_large_call_holds_up_no_small_one() {
    let mut wire = Wire::new(&Hello {
        max_frame_bytes: 32 << 20,
        ..window(9)
    });
    let _answers = [wire.call(0, "large", 9 << 20), wire.call(0, "small", 0)];
    assert_eq!(wire.sent(), "large small");
}

#[test]
fn it_takes_two_timeouts_with_no_answer_to_count_as_silent() {
    let mut wire = Wire::new(&window(1));
    for wanted in [None, Some(wire.now)] {
        let (key, _answer) = wire.call(0, "hung", 0);
        wire.sent();
        wire.exchange.handle_withdrawal(key, true, wire.now);
        assert_eq!(
            wire.exchange
                .silent_stream(wire.now, Duration::ZERO)
                .map(|_| wire.now),
            wanted
        );
    }
    wire.reply();
    assert_eq!(
        wire.exchange
            .silent_stream(wire.now, Duration::ZERO)
            .map(|_| wire.now),
        None
    );
}

#[test]
fn a_gap_is_kept_only_for_a_plugin_that_answers_gaps() {
    for (hello, first, again) in [
        (window(1), "[oversize]", "[oversize]"),
        (Hello::default(), "[oversize] a", "a"),
    ] {
        let mut wire = Wire::new(&hello);
        wire.exchange
            .handle_observed(0, Item::Gap(Gap::new("oversize", None)));
        wire.observe("a", 0);
        assert_eq!(wire.sent(), first);
        wire.connect(&hello);
        assert_eq!(wire.sent(), again);
    }
}

#[test]
fn each_lane_gets_its_own_traffic_and_cannot_answer_the_others() {
    let mut wire = Wire::new(&Hello {
        lane: Lane::Decisions.into(),
        ..window(9)
    });
    wire.observe("seen", 0);
    let (key, mut answer) = wire.call(0, "call", 0);
    assert_eq!(wire.sent(), "call");
    wire.connect(&Hello {
        lane: Lane::Observer.into(),
        ..window(9)
    });
    wire.unanswered.push_back(key.1);
    assert_eq!(wire.reply(), "seen");
    assert_eq!(answer.try_recv(), Err(oneshot::error::TryRecvError::Empty));
}

#[test]
fn a_call_waits_for_a_restart_only_if_it_can() {
    let mut wire = Wire::new(&window(1));
    wire.exchange.handle_exit(wire.now + 2 * SECOND);
    assert_eq!(
        wire.call(0, "hopeless", 0).1.try_recv(),
        Err(oneshot::error::TryRecvError::Closed)
    );
    wire.now += SECOND * 3 / 2;
    let _answer = wire.call(0, "patient", 0);
    wire.connect(&window(1));
    assert_eq!(wire.sent(), "patient");
}

#[test]
fn a_drained_stream_ends_with_its_last_reply() {
    let mut wire = Wire::new(&window(1));
    wire.observe("a", 0);
    wire.sent();
    wire.exchange.handle_drain();
    assert_eq!(wire.sent(), "drain");
    assert!(wire.poll().is_pending());
    wire.reply();
    assert_eq!(wire.poll(), Poll::Ready(None));
}

#[test]
fn a_replica_cannot_answer_anothers_call_and_is_dropped_when_it_stops_answering() {
    let mut wire = Wire::new(&Hello {
        instance: "silent".into(),
        ..window(9)
    });
    let mut calls = ["a", "b", "c"].map(|name| wire.call(0, name, 0));
    assert_eq!(wire.sent(), "a b c");
    let silent = wire.stream;
    wire.connect(&Hello {
        instance: "other".into(),
        ..window(9)
    });
    wire.exchange.handle_reply(
        wire.stream,
        Reply {
            delivery_id: calls[0].0.1,
            ..Reply::default()
        },
        wire.now,
    );
    assert!(calls[0].1.try_recv().is_err() && wire.exchange.late_replies == 1);

    calls.iter().for_each(|(key, _)| {
        assert_eq!(
            wire.exchange.handle_withdrawal(*key, true, wire.now),
            Cause::Timeout
        )
    });
    assert!(matches!(
        wire.exchange.poll_frame(silent, wire.now, Waker::noop()),
        Poll::Ready(None)
    ));
    let _next = wire.call(0, "d", 0);
    assert_eq!(wire.sent(), "d");
}
