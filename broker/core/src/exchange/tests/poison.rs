//! Which disconnects make an event poison, and which do not.

use super::*;

/// Runs a plugin that takes each item in turn, but crashes on those that it `dies_of`. Stops when
/// nothing is left or at the last of `max_crashes`, and returns what the plugin has taken.
fn run(rig: &mut Rig, max_crashes: u32, dies_of: impl Fn(&str) -> bool) -> String {
    let mut taken = Vec::new();
    let mut held = VecDeque::new();
    let mut crashes = 0;
    let mut sent = rig.sent();
    loop {
        held.extend(sent.split_whitespace().map(str::to_owned));
        let Some(name) = held.pop_front() else { break };
        if dies_of(&name) {
            rig.crash();
            crashes += 1;
            if crashes == max_crashes {
                break;
            }
            held.clear();
            sent = rig.sent();
        } else {
            taken.push(name);
            sent = rig.reply();
        }
    }
    taken.join(" ")
}

#[test]
fn a_poisonous_event_is_singled_out_and_its_neighbours_arrive() {
    let mut rig = Rig::new(&window(9));
    rig.observe_all(&["a", "poison", "b", "c"]);
    let taken = run(&mut rig, 9, |name| name == "poison");
    assert_eq!(taken, "a a a a [poison] b c");
    assert_eq!(rig.exchange.queue_status(0).dropped, 1);
    let settled = "a:Acknowledged poison:BecameGap b:Acknowledged c:Acknowledged";
    assert_eq!(rig.settled(), settled);
}

#[test]
fn a_plugin_that_dies_whatever_it_is_sent_loses_no_event() {
    for crashes in 1..40 {
        let mut rig = Rig::new(&window(9));
        rig.observe("a", 0);
        run(&mut rig, 1, |_| false);
        rig.observe_all(&["b", "c"]);
        run(&mut rig, crashes, |_| true);
        assert!(run(&mut rig, 1, |_| false).ends_with("b c"));
        assert_eq!(rig.exchange.queue_status(0).dropped, 0);
    }
}

#[test]
fn a_plugin_that_has_never_taken_an_event_loses_none() {
    for crashes in 1..40 {
        let mut rig = Rig::new(&window(9));
        rig.observe_all(&["a", "b", "c"]);
        run(&mut rig, crashes, |_| true);
        assert!(run(&mut rig, 1, |_| false).ends_with("a b c"));
    }
}

#[test]
fn poison_at_the_very_start_becomes_gaps_in_the_end() {
    let mut rig = Rig::new(&window(9));
    rig.observe_all(&["poison", "poison", "a"]);
    let taken = run(&mut rig, 30, |name| name == "poison");
    assert_eq!(rig.exchange.queue_status(0).dropped, 2, "{taken}");
    assert!(taken.ends_with("[poison] a"), "{taken}");
}

#[test]
fn an_end_that_the_broker_has_caused_counts_against_no_event() {
    let replace = |_: &mut Rig| {};
    let drain = |rig: &mut Rig| {
        rig.exchange.handle_drain_of("");
        rig.exchange.handle_disconnect(rig.stream, rig.now);
    };
    for end_stream in [replace, drain] {
        let mut rig = Rig::new(&window(9));
        rig.observe_all(&["a", "slow"]);
        rig.sent();
        rig.reply();
        for _ in 0..50 {
            end_stream(&mut rig);
            rig.connect(&window(9));
            assert_eq!(rig.sent(), "slow");
        }
    }
}

#[test]
fn a_kill_is_weak_evidence() {
    let mut rig = Rig::new(&window(9));
    rig.observe_all(&["a", "slow"]);
    rig.sent();
    rig.reply();
    let mut kills = 0;
    while rig.exchange.queue_status(0).dropped == 0 {
        rig.exchange.handle_kill(rig.now);
        kills += 1;
        rig.connect(&window(9));
        if rig.sent() == "a" {
            rig.reply();
        }
    }
    assert_eq!(kills, 13);
}

#[test]
fn an_observer_that_holds_its_acknowledgements_is_not_starved_after_a_reconnect() {
    let mut rig = Rig::new(&window(9));
    rig.observe_all(&["a", "b", "c"]);
    rig.sent();
    rig.crash();
    assert_eq!(rig.sent(), "a");
    assert_eq!(rig.wait(), SECOND);
    assert_eq!(rig.sent(), "b c");
}

#[test]
fn an_event_that_takes_a_while_to_crash_its_observer_is_singled_out_too() {
    let mut rig = Rig::new(&window(9));
    rig.observe_all(&["a", "poison", "b"]);
    let mut sent = rig.sent();
    for _ in 0..8 {
        if sent.starts_with('a') {
            rig.reply();
        }
        rig.now += 10 * SECOND;
        rig.sent();
        rig.crash();
        sent = rig.sent();
    }
    assert_eq!([sent, rig.reply()], ["[poison]", "b"]);
}

#[test]
fn a_guard_whose_observer_keeps_crashing_gets_time_for_its_calls() {
    let mut rig = Rig::new(&window(9));
    rig.exchange.expect_calls();
    rig.observe("a", 0);
    run(&mut rig, 11, |_| true);
    rig.call(0, "call", 0);
    assert_eq!(rig.sent(), "call");
    assert_eq!(rig.wait(), 30 * SECOND);
    assert_eq!(rig.sent(), "a");
}

#[test]
fn a_stored_event_is_settled_only_when_its_gap_is_answered() {
    let limits = QueueLimits {
        events: 2,
        ..QueueLimits::NONE
    };
    let mut rig = Rig::with_limits(&window(9), limits);
    let expiry = Some(rig.now + SECOND);
    rig.observe("a", 0);
    rig.observe_expiring(0, "poison", expiry);
    rig.observe_expiring(0, "full", expiry);
    run(&mut rig, 20, |name| name != "a");
    rig.observe_expiring(0, &"x".repeat(5 << 20), expiry);
    assert_eq!(rig.settled(), "a:Acknowledged");

    let taken = run(&mut rig, 1, |_| false);
    assert_eq!(taken, "[poison] [queue_full] [oversize]");
    assert_eq!(rig.settled().matches(":Acknowledged").count(), 3);
}
