//! One replica that stalls, and another that must not notice.

use super::*;

/// Returns a rig whose stream is a healthy replica's. Session `s` is with a stalled replica, whose
/// window of one is full, and session `h` is with the healthy one.
fn beside_a_stalled_replica(limits: QueueLimits) -> Rig {
    let replica = |instance: &str| Hello {
        instance: instance.into(),
        ..window(1)
    };
    let mut rig = Rig::with_limits(&replica("healthy"), limits).unshared();
    rig.exchange.expect_replicas();
    rig.observe_in(0, "h0");
    assert_eq!([rig.sent(), rig.reply()], ["h0", ""]);

    // A session goes to the only replica that takes new work.
    rig.exchange.handle_drain_of("healthy");
    rig.connect(&replica("stalled"));
    rig.observe_in(0, "s0");
    assert_eq!(rig.sent(), "s0");
    rig.connect(&replica("healthy"));
    rig
}

#[test]
fn a_backlog_for_one_replica_holds_up_no_event_or_call_of_another() {
    let mut rig = beside_a_stalled_replica(QueueLimits::NONE);
    let call = |rig: &mut Rig, name: &str| {
        let (event, deadline) = (in_session(name), rig.now + SECOND);
        rig.exchange
            .handle_call(0, event, Call::default(), deadline, rig.now);
    };
    for _ in 0..2000 {
        rig.observe_in(0, "s");
        call(&mut rig, "s");
    }
    rig.observe_in(0, "h1");
    call(&mut rig, "h-call");
    assert_eq!([rig.sent(), rig.reply(), rig.reply()], ["h-call", "h1", ""]);
}

#[test]
fn an_overflow_falls_on_the_stalled_replica() {
    let mut rig = beside_a_stalled_replica(QueueLimits {
        events: 10,
        ..QueueLimits::NONE
    });
    for name in [["s"; 50].as_slice(), &["h1", "h2"]].concat() {
        rig.observe_in(0, name);
    }
    assert_eq!([rig.sent(), rig.reply()], ["h1", "h2"]);
}

#[test]
fn a_session_leaves_a_draining_replica_only_once_that_has_answered() {
    let mut rig = beside_a_stalled_replica(QueueLimits::NONE);
    rig.exchange.handle_drain_of("stalled");
    rig.observe_in(0, "s1");
    assert_eq!(rig.sent(), "");
    rig.exchange.handle_hello(
        &Hello {
            instance: "stalled".into(),
            lane: Lane::Observer.into(),
            ..window(1)
        },
        rig.now,
    );
    rig.exchange.handle_drain_of("stalled");
    assert_eq!([rig.sent(), rig.reply()], ["s0", "s1"]);
}
