//! The store's files are deleted, replaced or moved.

use std::{fs, path::Path};

use hookwire_core::limits::Retention;

use super::rig::Rig;

const MISHAPS: [fn(&Path); 7] = [
    |folder| fs::remove_file(folder.join("queues.sqlite")).unwrap(),
    |folder| fs::remove_file(folder.join("queues.sqlite-wal")).unwrap(),
    |folder| fs::remove_file(folder.join("commits")).unwrap(),
    |folder| fs::remove_dir_all(folder).unwrap(),
    |folder| fs::remove_dir_all(folder.parent().unwrap()).unwrap(),
    |folder| fs::rename(folder, folder.with_extension("moved")).unwrap(),
    |folder| {
        fs::write(folder.join("other"), "something else").unwrap();
        fs::rename(folder.join("other"), folder.join("queues.sqlite")).unwrap();
    },
];

/// Returns a rig with events 0 and 1 in the database, and events 2 and 3 in the log.
fn with_backlog() -> Rig {
    let mut rig = Rig::new(Retention::default());
    rig.send(0, 2);
    rig.restart();
    rig.send(0, 2);
    rig
}

#[test]
fn files_that_go_while_the_store_runs_are_made_again_within_a_second_and_nothing_is_lost() {
    for mishap in MISHAPS {
        let mut rig = with_backlog();
        mishap(&rig.folder);
        rig.wait_a_second();
        assert_eq!((rig.noted(), rig.problem()), Default::default());
        assert!(rig.folder.join("commits").exists());
        rig.crash(|_| {});
        assert_eq!(rig.catch_up(), "0 1 2 3");
    }
}

#[test]
fn no_event_is_left_in_a_deleted_file_and_none_is_fed_twice() {
    for mishap in MISHAPS {
        let mut rig = with_backlog();
        rig.observer.connect(50);
        rig.idle_round();
        rig.observer.work(1);
        mishap(&rig.folder);
        rig.send(0, 1);
        rig.observer.work(1);
        rig.idle_round();
        assert_eq!(
            rig.observer.sidecar.exchange().undelivered_events(0),
            Some(3)
        );
        rig.crash(|_| {});
        assert_eq!(rig.catch_up(), "0 1 2 3 4");
    }
}

#[test]
fn files_that_are_emptied_in_place_give_a_gap_only_to_the_queue_that_held_something() {
    let mut rig = Rig::new(Retention::default());
    rig.send(1, 1);
    rig.catch_up();
    rig.observer.disconnect();
    rig.send(0, 2);
    for name in ["queues.sqlite", "queues.sqlite-wal"] {
        fs::write(rig.folder.join(name), "").unwrap();
    }
    rig.send(0, 1);
    assert!(rig.status(0).damage.is_some() && rig.status(1).damage.is_none());
    rig.crash(|_| {});
    assert_eq!(rig.catch_up(), "[store_damaged ?] 2");
    assert_eq!(rig.observer.told[1].len(), 1);
}

#[test]
fn a_file_in_the_place_of_the_folder_is_shown_and_noted_until_it_is_gone() {
    let mut rig = with_backlog();
    fs::remove_dir_all(&rig.folder).unwrap();
    fs::write(&rig.folder, "").unwrap();
    rig.wait_a_second();
    assert!(rig.problem().contains("File exists"), "{}", rig.problem());
    assert_eq!(rig.noted(), "[store_damaged ?]");
    rig.send(0, 1);

    fs::remove_file(&rig.folder).unwrap();
    rig.wait_a_second();
    assert_eq!((rig.noted(), rig.problem()), Default::default());
    assert_eq!(rig.catch_up(), "0 1 2 3 [store_failed 1]");
}

#[test]
fn a_file_that_goes_while_the_store_is_stopped_gives_a_gap_that_outlasts_a_crash() {
    for (name, told) in [
        ("queues.sqlite", "[store_damaged ?]"),
        ("queues.sqlite-wal", "0 1 [store_damaged ?]"),
    ] {
        let mut rig = with_backlog();
        // Before an orderly stop, the log alone would have all the records.
        if name == "queues.sqlite" {
            rig.stop();
        }
        rig.crash(|folder| fs::remove_file(folder.join(name)).unwrap());
        rig.set_disk_full(true);
        rig.idle_round();
        rig.crash(|_| {});
        assert_eq!(rig.catch_up(), told);
    }
}
