use super::*;
use crate::item::{Gap, ObservedEvent};

/// Returns a queue that has been given these events. A name in capitals is a closing event.
fn filled(max_events: u64, max_bytes: u64, events: &[(Slot, &str)]) -> Queue<()> {
    let mut queue = Queue::new(QueueLimits {
        events: max_events,
        bytes: max_bytes,
    });
    for &(slot, name) in events {
        let is_closing = name == name.to_uppercase();
        let event = ObservedEvent::new(name.to_owned().into(), is_closing);
        push(&mut queue, slot, Item::Event(event));
    }
    queue
}

fn push(queue: &mut Queue<()>, slot: Slot, item: Item) {
    let receipt = None;
    assert_eq!(queue.push(slot, Entry { item, receipt }), []);
}

/// Empties the queue into words. A gap is shown as `[SLOT:COUNT]`.
fn drain(queue: &mut Queue<()>) -> String {
    let mut words = Vec::new();
    let replica = ReplicaId::of("");
    while let Some(position) = queue.next(replica, |_| true) {
        let sent = queue.send(position, replica).unwrap();
        queue.finish(std::slice::from_ref(&sent));
        words.push(match sent.entry.item {
            Item::Event(event) => String::from_utf8(event.encoded.into()).unwrap(),
            Item::Gap(gap) => format!("[{}:{}]", position.slot, gap.count.unwrap()),
        });
    }
    words.join(" ")
}

#[test]
fn a_gap_takes_the_place_of_what_is_dropped_and_closing_events_go_last() {
    let events = ["a", "b", "c", "d", "X", "e", "f", "Y"].map(|name| (0, name));
    assert_eq!(drain(&mut filled(3, 99, &events)), "a [0:3] X [0:2] Y");
    assert_eq!(drain(&mut filled(1, 99, &events)), "[0:4] X [0:3]");
}

#[test]
fn synthetic_closes_have_room_of_their_own_which_is_bounded_and_goes_when_they_do() {
    let mut queue = filled(2, 99, &[(0, "a"), (0, "b")]);
    for _ in 0..11 {
        let mut close = ObservedEvent::new("X".into(), true);
        close.is_synthetic = true;
        push(&mut queue, 0, Item::Event(close));
    }
    assert_eq!(drain(&mut queue), "[0:2] X X X X X X X X X X [0:1]");

    for _ in 0..3 {
        push(
            &mut queue,
            0,
            Item::Event(ObservedEvent::new("c".into(), false)),
        );
    }
    assert_eq!(drain(&mut queue), "c c [0:1]");
}

#[test]
fn bytes_are_bounded_too_but_one_large_event_passes() {
    let events = [(0, "aaa"), (0, "bbb"), (0, "cc")];
    assert_eq!(drain(&mut filled(99, 5, &events)), "aaa [0:1] cc");
    assert_eq!(drain(&mut filled(99, 5, &[(0, "aaaaaaaaa")])), "aaaaaaaaa");
}

#[test]
fn a_flooding_profile_loses_only_its_own_events_and_waits_its_turn() {
    let flood = [(0, "a"); 50].as_slice();
    let events = [flood, &[(1, "x"), (1, "y")], flood].concat();
    assert_eq!(drain(&mut filled(5, 999, &events)), "a x a y a [0:97]");
}

#[test]
fn gaps_of_alternating_kinds_do_not_pile_up() {
    let mut queue = filled(1, 99, &[]);
    for reason in [GapReason::SourceOverflow, GapReason::Oversize].repeat(1000) {
        push(&mut queue, 0, Item::Gap(Gap::new(reason, Some(1))));
    }
    assert_eq!(drain(&mut queue), "[0:1000] [0:1000]");
}
