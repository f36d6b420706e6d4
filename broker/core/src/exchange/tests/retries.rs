//! An observer that says "not now".

use super::*;

const AT_ONCE: Duration = Duration::ZERO;

fn observing(max_in_flight: u32, limits: QueueLimits, names: &[&str]) -> Rig {
    let mut rig = Rig::with_limits(&window(max_in_flight), limits).unshared();
    for name in names {
        rig.observe_in(0, name);
    }
    rig
}

#[test]
fn a_retried_event_holds_up_only_its_own_session() {
    let mut rig = observing(1, QueueLimits::NONE, &["a1", "a2", "b1"]);
    let sent = [rig.sent(), rig.refuse(AT_ONCE), rig.reply()];
    assert_eq!(sent, ["a1", "b1", ""]);
    let status = rig.exchange.queue_status(0);
    assert_eq!((status.retrying, status.unacknowledged), (1, 2));
    assert_eq!(status.retry_message, "not now");

    rig.wait();
    assert_eq!([rig.sent(), rig.reply()], ["a1", "a2"]);
    assert_eq!(rig.settled(), "b1:Acknowledged a1:Acknowledged");
    assert_eq!(rig.exchange.queue_status(0).retrying, 0);
    assert_eq!(rig.exchange.next_timeout(rig.stream), None);
}

#[test]
fn later_events_in_flight_come_back_first_and_are_no_retries_of_their_own() {
    let mut rig = observing(9, QueueLimits::NONE, &["a1", "a2", "a3"]);
    assert_eq!([rig.sent(), rig.refuse(AT_ONCE)], ["a1 a2 a3", ""]);
    rig.observe_in(0, "a4");
    rig.wait();
    assert_eq!(rig.sent(), "");
    assert_eq!(rig.refuse(AT_ONCE), "");
    assert_eq!([rig.refuse(AT_ONCE), rig.reply()], ["a1", "a2 a3 a4"]);
    rig.collect_outputs();
    assert_eq!(rig.retried, ["a1"]);
}

#[test]
fn only_the_first_delivery_after_a_refusal_resumes_the_session() {
    let mut rig = observing(9, QueueLimits::NONE, &["a1", "a2"]);
    assert_eq!([rig.sent(), rig.refuse(AT_ONCE)], ["a1 a2", ""]);
    rig.refuse(AT_ONCE);
    rig.wait();
    for resumes in [true, false] {
        let NextFrame::Send(sending) = rig.poll() else {
            panic!("nothing was sent");
        };
        assert_eq!(sending.resumes, resumes);
        let Frame::Delivery(delivery) = sending.frame else {
            panic!("no event was sent");
        };
        let reply = Reply {
            delivery_id: delivery.id,
            ..Reply::default()
        };
        rig.exchange.handle_reply(rig.stream, reply, rig.now);
    }
}

#[test]
fn a_retried_event_that_is_being_held_lets_its_session_go_on_and_stays_unacknowledged() {
    let mut rig = observing(9, QueueLimits::NONE, &["a1"]);
    assert_eq!([rig.sent(), rig.refuse(AT_ONCE)], ["a1", ""]);
    rig.observe_in(0, "a2");
    rig.wait();
    assert_eq!([rig.sent(), rig.sent()], ["a1", ""]);

    let holding = Reply {
        delivery_id: rig.unanswered[0],
        holding: true,
        ..Reply::default()
    };
    rig.exchange.handle_reply(rig.stream, holding, rig.now);
    assert_eq!([rig.sent(), rig.settled()], ["a2", ""]);
    let status = rig.exchange.queue_status(0);
    assert_eq!((status.retrying, status.unacknowledged), (0, 2));
}

#[test]
fn the_delay_doubles_up_to_a_limit_and_the_observer_can_only_lengthen_it() {
    let mut rig = observing(1, QueueLimits::NONE, &["a1"]);
    let mut delay_after = |asked: u32| {
        assert_eq!([rig.sent(), rig.refuse(asked * SECOND)], ["a1", ""]);
        rig.wait().as_millis()
    };
    let delays = [0, 0, 5, 0, 1, 0, 0, 0, 0, 0, 0, 100_000].map(&mut delay_after);
    let wanted = [
        100, 200, 5000, 800, 1600, 3200, 6400, 12_800, 25_600, 30_000, 30_000, 3_600_000,
    ];
    assert_eq!(delays, wanted);
    assert_eq!(rig.exchange.queue_status(0).dropped, 0);
}

#[test]
fn an_overflow_falls_on_the_retried_session_and_its_gap_stays_in_place() {
    let limits = QueueLimits {
        events: 3,
        ..QueueLimits::NONE
    };
    let mut rig = observing(1, limits, &["a1"]);
    rig.sent();
    rig.refuse(AT_ONCE);
    for name in ["a2", "a3", "a4", "a5", "b1"] {
        rig.observe_in(0, name);
    }
    assert_eq!([rig.sent(), rig.reply()], ["b1", ""]);
    rig.wait();
    let sent = [rig.sent(), rig.reply(), rig.reply(), rig.reply()];
    assert_eq!(sent, ["a1", "a2", "[queue_full]", ""]);
    assert_eq!(rig.exchange.queue_status(0).dropped, 3);
}

#[test]
fn a_stored_event_that_is_retried_expires_on_time() {
    let mut rig = observing(1, QueueLimits::NONE, &[]);
    rig.observe_expiring(0, "a1", Some(rig.now + 5 * SECOND));
    rig.observe_expiring(0, "a2", Some(rig.now + 9 * SECOND));
    rig.sent();
    rig.refuse(60 * SECOND);
    assert_eq!(rig.wait(), 5 * SECOND);
    assert_eq!([rig.sent(), rig.settled()], ["[expired]", ""]);
    assert_eq!([rig.reply(), rig.settled()], ["a2", "a1:Acknowledged"]);
}

#[test]
fn a_retried_gap_holds_up_later_gaps_and_events_without_a_session() {
    let mut rig = observing(1, QueueLimits::NONE, &[]);
    let item = Item::Gap(Gap::new(GapReason::SourceLost, None));
    let receipt = None;
    rig.exchange.handle_observed([(0, Entry { item, receipt })]);
    rig.observe("sessionless", 0);
    rig.observe_in(0, "a1");
    let sent = [rig.sent(), rig.refuse(AT_ONCE), rig.reply()];
    assert_eq!(sent, ["[source_lost]", "a1", ""]);
    rig.wait();
    assert_eq!([rig.sent(), rig.reply()], ["[source_lost]", "sessionless"]);
}

#[test]
fn no_drain_waits_for_a_retry_and_a_handover_keeps_the_event() {
    let mut old = observing(1, QueueLimits::NONE, &["a1", "a2"]);
    old.sent();
    old.refuse(60 * SECOND);
    assert!(!old.exchange.has_unsent() && !old.exchange.is_delivering(0));
    assert!(old.exchange.has_retries());
    assert_eq!(old.exchange.undelivered_events(0), Some(2));
    old.exchange.handle_drain();
    assert_eq!(old.sent(), "drain");
    assert_eq!(old.poll(), NextFrame::End);

    let mut new = observing(9, QueueLimits::NONE, &[]);
    let undelivered = old.exchange.take_undelivered(0);
    new.exchange.handle_handover(0, undelivered);
    assert_eq!([new.sent(), old.settled()], ["a1 a2", ""]);
}

#[test]
fn a_second_handover_overwrites_nothing_of_the_first() {
    let mut new = observing(9, QueueLimits::NONE, &[]);
    for name in ["a2", "a1"] {
        let mut old = observing(9, QueueLimits::NONE, &[name]);
        let undelivered = old.exchange.take_undelivered(0);
        new.exchange.handle_handover(0, undelivered);
    }
    assert_eq!(new.sent(), "a1 a2");
}
