//! What holds for a gap: its note in the ledger, its id, and its count.

use std::fs;

use hookwire_core::limits::Retention;

use super::{holding, rig::Rig};

fn gap_ids_when_fed(rig: &mut Rig) -> Vec<String> {
    rig.observer.connect(50);
    while rig.idle_round() {}
    rig.observer.unanswered_gap_ids()
}

#[test]
fn a_gap_in_memory_is_noted_until_the_observer_has_answered_it() {
    let mut rig = Rig::new(Retention::default());
    rig.set_disk_full(true);
    rig.send(0, 3);
    assert_eq!(rig.noted(), "[store_failed 3]");

    assert_eq!(gap_ids_when_fed(&mut rig).len(), 1);
    rig.send(0, 2);
    assert_eq!(rig.noted(), "[store_failed 5]");

    assert_eq!(rig.catch_up(), "[store_failed 3] [store_failed 2]");
    assert_eq!(rig.noted(), "");
}

#[test]
fn a_gap_that_was_fed_from_memory_is_still_written_and_the_store_recovers_without_an_event() {
    let mut rig = Rig::new(Retention::default());
    rig.set_disk_full(true);
    rig.send(0, 3);
    let ids = gap_ids_when_fed(&mut rig);

    rig.set_disk_full(false);
    rig.wait_a_second();
    assert_eq!((rig.noted(), rig.problem()), Default::default());
    rig.crash(|_| {});
    assert_eq!(gap_ids_when_fed(&mut rig), ids);
}

#[test]
fn a_gap_has_the_same_id_each_time_and_the_next_gap_in_its_place_has_another() {
    let mut rig = Rig::new(holding(2));
    rig.send(0, 1);
    rig.now += 200;
    rig.send(0, 3);
    let ids = gap_ids_when_fed(&mut rig);
    assert_eq!(ids.len(), 2);

    rig.switch_to_new_sidecar();
    assert_eq!(gap_ids_when_fed(&mut rig), ids);
    rig.crash(|_| {});
    assert_eq!(gap_ids_when_fed(&mut rig), ids);
    assert_eq!(rig.catch_up(), "[expired 1] 1 [queue_full 2]");

    // The empty queue's numbers begin again. The observer fails if it meets an id twice.
    for _ in 0..2 {
        rig.restart();
        rig.send(0, 3);
        assert!(rig.catch_up().ends_with("[queue_full 1]"));
    }
}

#[test]
fn an_expiry_that_is_not_yet_written_is_counted_once_although_the_queue_is_fed_again() {
    let mut rig = Rig::new(holding(100));
    rig.send(0, 5);
    rig.now += 200;
    rig.idle_round();
    rig.switch_to_new_sidecar();
    assert_eq!(rig.catch_up(), "[expired 5]");
    assert_eq!(rig.status(0).dropped, 5);
}

#[test]
fn a_loss_before_the_store_has_ever_opened_follows_the_stored_events() {
    let mut rig = Rig::new(Retention::default());
    rig.send(0, 2);
    let elsewhere = rig.folder.with_extension("moved");
    rig.crash(|folder| {
        fs::rename(folder, &elsewhere).unwrap();
        fs::write(folder, "").unwrap();
    });
    rig.send(0, 2);
    assert!(rig.problem().contains("queues.d"));
    assert!(rig.status(1).problem.is_some());

    fs::remove_file(&rig.folder).unwrap();
    fs::rename(elsewhere, &rig.folder).unwrap();
    rig.wait_a_second();
    assert_eq!(rig.problem(), "");
    assert_eq!(rig.catch_up(), "0 1 [store_failed 2]");
}
