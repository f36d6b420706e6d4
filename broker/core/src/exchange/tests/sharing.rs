//! Profiles and lanes that share one window.

use hookwire_proto::v1::Handlers;

use super::*;

#[test]
fn a_profile_whose_calls_hang_leaves_room_for_another() {
    let mut rig = Rig::new(&window(8));
    for _ in 0..100 {
        rig.call(0, "a", 0);
    }
    assert_eq!(rig.sent(), "a a a a");
    rig.call(1, "b", 0);
    rig.call(1, "b", 0);
    assert_eq!(rig.sent(), "b b");
}

#[test]
fn profiles_whose_events_are_held_one_after_another_leave_room_for_the_next() {
    let mut rig = Rig::new(&window(64));
    for slot in 2..20 {
        rig.exchange
            .add_profile(&slot.to_string(), Default::default());
    }
    for slot in 0..20 {
        for _ in 0..100 {
            rig.observe_in(slot, "e");
        }
        assert!(rig.sent().ends_with('e'), "slot {slot}");
    }
}

#[test]
fn a_large_event_that_is_held_leaves_room_for_another_profile() {
    let mut rig = Rig::new(&Hello {
        max_frame_bytes: 32 << 20,
        ..window(100)
    });
    rig.observe("large", 9 << 20);
    rig.observe("next", 0);
    assert_eq!(rig.sent(), "large");
    rig.observe_in(1, "b1");
    rig.observe_in(1, "b2");
    assert_eq!([rig.sent(), rig.reply()], ["b1 b2", "next"]);
}

#[test]
fn held_events_leave_room_for_calls_only_on_the_stream_of_a_plugin_that_decides() {
    for (decides, wanted) in [(false, "a b c d"), (true, "a b c call")] {
        let mut rig = Rig::new(&window(4)).unshared();
        if decides {
            rig.exchange.expect_calls();
        }
        rig.observe_all(&["a", "b", "c", "d", "e"]);
        let events = rig.sent();
        rig.call(0, "call", 0);
        assert_eq!(format!("{events} {}", rig.sent()).trim_end(), wanted);
        assert!(rig.exchange.mixes_lanes(true));
    }
}

#[test]
fn a_stream_mixes_lanes_only_if_its_code_has_both_kinds_of_handler() {
    for (decides, observes, mixes) in [(1, 1, true), (1, 0, false), (0, 1, false)] {
        let handlers = Some(Handlers {
            decides: vec!["*".to_owned(); decides],
            observes: vec!["*".to_owned(); observes],
        });
        let rig = Rig::new(&Hello {
            handlers,
            ..window(4)
        });
        assert_eq!(rig.exchange.mixes_lanes(true), mixes);
    }
}

#[test]
fn one_profiles_timeouts_are_no_silence_while_another_is_being_answered() {
    let time_out = |rig: &mut Rig, slot| {
        let hung = rig.call(slot, "hung", 0);
        rig.sent();
        rig.exchange.handle_deadline(hung, rig.now);
    };
    let is_silent_after = |rig: &Rig, seconds: u32| {
        let now = rig.now + seconds * SECOND;
        rig.exchange.silent_stream(now, 30 * SECOND).is_some()
    };
    let mut rig = Rig::new(&window(9));
    rig.call(1, "answered", 0);
    rig.sent();
    rig.reply();
    for _ in 0..5 {
        time_out(&mut rig, 0);
    }
    assert!(!is_silent_after(&rig, 30));
    assert!(is_silent_after(&rig, 60));
    time_out(&mut rig, 1);
    assert!(is_silent_after(&rig, 30));
}

#[test]
fn a_call_whose_time_another_profile_has_used_up_is_no_timeout() {
    let mut rig = Rig::new(&window(1));
    let hung = rig.call(0, "hung", 0);
    let delayed = rig.call(1, "delayed", 0);
    assert_eq!(rig.sent(), "hung");
    rig.now += SECOND * 9 / 10;
    assert_eq!(rig.exchange.handle_deadline(hung, rig.now), Cause::Timeout);
    assert_eq!(rig.sent(), "cancel delayed");
    let cause = rig.exchange.handle_deadline(delayed, rig.now);
    assert_eq!(cause, Cause::Overloaded);
}

#[test]
fn profiles_that_join_together_cost_one_welcome() {
    let mut rig = Rig::new(&window(1));
    for number in 0..200 {
        rig.exchange
            .add_profile(&number.to_string(), Default::default());
    }
    assert_eq!(rig.sent(), "welcome");
}
