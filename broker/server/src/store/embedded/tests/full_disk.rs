//! The store on a small disk that is really full. Each test runs itself again in a namespace of its
//! own, where it may mount a file system.

use std::{
    env, fs,
    io::Write,
    path::{Path, PathBuf},
    process::Command,
    thread,
};

use hookwire_core::limits::Retention;
use tempfile::TempDir;

use super::{damage::overwrite, open_database, rig::Rig};
use crate::{sidecar::test_observer::Told, store::testing::events};

const DISK_VARIABLE: &str = "HOOKWIRE_TEST_DISK";

/// Runs `test` with a rig on a disk of 8 MiB, and that disk's path.
fn on_small_disk(test: impl FnOnce(Rig, &Path)) {
    if let Some(disk) = env::var_os(DISK_VARIABLE).map(PathBuf::from) {
        mount(&["-t", "tmpfs", "-o", "size=8m", "none"], &disk);
        let parent = TempDir::new_in(&disk).unwrap();
        return test(Rig::within(parent, Retention::default()), &disk);
    }
    let disk = TempDir::new().unwrap();
    let output = Command::new("unshare")
        .arg("-rm")
        .arg(env::current_exe().unwrap())
        .args(["--exact", thread::current().name().unwrap()])
        .env(DISK_VARIABLE, disk.path())
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(said.contains(" 1 passed"), "{said}");
}

fn mount(arguments: &[&str], path: &Path) {
    let status = Command::new("mount").args(arguments).arg(path).status();
    assert!(status.unwrap().success());
}

/// Takes every free byte of the disk.
fn fill(disk: &Path) {
    let mut options = fs::File::options();
    let mut filler = options
        .append(true)
        .create(true)
        .open(disk.join("filler"))
        .unwrap();
    while filler.write_all(&[0; 4096]).is_ok() {}
}

fn available(disk: &Path) -> u64 {
    let state = rustix::fs::statvfs(disk).unwrap();
    state.f_bavail * state.f_frsize
}

/// Sends the first profile more than the disk holds.
fn flood(rig: &mut Rig) {
    rig.padding = 20_000;
    for _ in 0..100 {
        rig.send(0, 5);
    }
    assert!(rig.problem().contains("the durable queue is failing"));
}

fn events_told(rig: &Rig) -> usize {
    let told = rig.observer.told[0].iter();
    told.filter(|told| matches!(told, Told::Event(_))).count()
}

#[test]
fn a_backlog_that_fills_the_disk_spares_another_queue_and_gives_the_room_back() {
    on_small_disk(|mut rig, disk| {
        flood(&mut rig);
        assert!(available(disk) > 256 << 10);
        rig.padding = 1000;
        rig.send(1, 50);
        assert!(rig.status(1).problem.is_none());

        rig.catch_up();
        rig.observer.assert_accounts_for(0, 500, 0);
        assert!(events_told(&rig) > 250);
        assert_eq!(rig.observer.told[1], events(0..50));
        rig.wait_a_second();
        assert_eq!(rig.problem(), "");
        assert!(available(disk) > 6 << 20);
    });
}

#[test]
fn on_a_disk_without_a_free_byte_the_store_opens_delivers_removes_and_takes_events_again() {
    on_small_disk(|mut rig, disk| {
        for is_crash in [false, true] {
            flood(&mut rig);
            if !is_crash {
                rig.stop();
            }
            rig.crash(|_| fill(disk));
            rig.idle_round();
            assert!(rig.status(0).waiting > 100);

            rig.catch_up();
            rig.wait_a_second();
            assert_eq!(rig.problem(), "");
            rig.send(0, 1);
            rig.catch_up();
            assert_eq!(
                rig.observer.told[0].last(),
                Some(&Told::Event(rig.sent[0] - 1))
            );
            rig.restart();
        }
        rig.catch_up();
        rig.observer.assert_accounts_for(0, rig.sent[0], 0);
    });
}

#[test]
fn a_full_disk_with_no_reserve_as_the_first_release_left_it_is_drained_and_recovers() {
    on_small_disk(|mut rig, disk| {
        flood(&mut rig);
        rig.stop();
        rig.crash(|folder| {
            fs::remove_file(folder.join("queues.sqlite-wal")).unwrap();
            fill(disk);
        });
        rig.catch_up();
        assert!(events_told(&rig) > 250);
        rig.wait_a_second();
        rig.wait_a_second();
        assert_eq!(rig.problem(), "");
        rig.send(0, 1);
        assert!(rig.catch_up().ends_with(" 500"));
    });
}

#[test]
fn a_queue_without_room_is_not_shown_as_working_because_another_can_remove_records() {
    on_small_disk(|mut rig, disk| {
        rig.send(1, 3);
        fill(disk);
        rig.padding = 1 << 20;
        rig.send(0, 1);
        assert_eq!(rig.catch_up(), "[store_failed 1]");
        rig.wait_a_second();
        assert!(rig.problem().contains("no room"));

        fs::remove_file(disk.join("filler")).unwrap();
        rig.wait_a_second();
        assert_eq!(rig.problem(), "");
    });
}

#[test]
fn a_queue_that_loses_a_part_of_each_burst_is_not_shown_as_working_in_between() {
    on_small_disk(|mut rig, disk| {
        rig.idle_round();
        fill(disk);
        rig.padding = 4000;
        rig.send(0, 100);
        assert!(rig.catch_up().contains("store_failed"));
        rig.wait_a_second();
        assert!(rig.problem().contains("no room"));

        fs::remove_file(disk.join("filler")).unwrap();
        rig.wait_a_second();
        assert_eq!(rig.problem(), "");
    });
}

#[test]
fn a_salvage_needs_no_room_for_a_second_copy() {
    on_small_disk(|mut rig, disk| {
        flood(&mut rig);
        let stored = rig.status(0).waiting as usize;
        rig.stop();
        rig.crash(|folder| {
            overwrite(&folder.join("queues.sqlite"), 500 * 4096, &[0; 4096]);
            fill(disk);
        });
        assert!(rig.catch_up().contains("[store_damaged ?]"));
        rig.observer.assert_accounts_for(0, 500, 0);
        assert!(events_told(&rig) + 5 >= stored);
    });
}

#[test]
fn a_crash_in_the_middle_of_a_salvage_that_consumes_the_old_file_loses_nothing() {
    on_small_disk(|mut rig, disk| {
        rig.padding = 5000;
        rig.send(0, 100);
        // The salvage halts at this event, which is too large for the room that it has.
        rig.padding = 1 << 20;
        rig.send(0, 1);
        rig.stop();
        rig.crash(|folder| {
            overwrite(&folder.join("queues.sqlite"), 0, &[0; 100]);
            fill(disk);
        });
        rig.idle_round();
        assert!(rig.status(0).problem.is_some());

        rig.crash(|folder| {
            fs::remove_file(disk.join("filler")).unwrap();
            let count = "SELECT count(*) FROM records";
            let moved = open_database(folder).query_row(count, [], |row| row.get::<_, i64>(0));
            assert!(moved.unwrap() > 50);
        });
        rig.catch_up();
        assert_eq!(events_told(&rig), 101);
    });
}

#[test]
fn a_read_only_folder_is_shown_and_the_store_recovers_when_it_can_be_written() {
    on_small_disk(|mut rig, disk| {
        rig.send(0, 2);
        rig.crash(|_| mount(&["-o", "remount,bind,ro"], disk));
        rig.send(0, 1);
        assert!(rig.problem().contains("Read-only file system"));

        mount(&["-o", "remount,bind,rw"], disk);
        rig.wait_a_second();
        assert_eq!(rig.problem(), "");
        assert_eq!(rig.catch_up(), "0 1 [store_failed 1]");
    });
}
