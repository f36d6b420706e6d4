//! The embedded store without its task: each test runs the rounds itself, and sets the time.

mod damage;
mod deletion;
#[cfg(target_os = "linux")]
mod full_disk;
mod gaps;
mod rig;

use std::{collections::BTreeSet, fs, path::Path, time::Duration};

use fastrand::Rng;
use hookwire_core::limits::{QueueLimits, Retention};
use tempfile::TempDir;

use self::rig::{ALL, Rig, end_of_log};
use super::{
    disk::{Change, Content, Disk, Expected, Record, Size},
    sqlite::Sqlite,
};
use crate::{
    sidecar::test_observer::Told,
    store::testing::{events, queue_name},
};

fn holding(events: u64) -> Retention {
    Retention {
        limits: QueueLimits {
            events,
            ..QueueLimits::NONE
        },
        age: Duration::from_secs(100),
    }
}

fn open_database(folder: &Path) -> rusqlite::Connection {
    rusqlite::Connection::open(folder.join("queues.sqlite")).unwrap()
}

#[test]
fn the_disk_keeps_numbered_records_in_named_queues() {
    let folder = TempDir::new().unwrap();
    let first = queue_name(0);
    let second = queue_name(1);
    let event = |number, text: &'static str| Record::new(number, 7, Content::Event(text.into()));
    let gap_content = Content::Gap {
        reason: "queue_full".into(),
        count: Some(u64::MAX),
        id: Some("its id".into()),
    };
    let gap = Record::new(2, 8, gap_content);

    let mut disk = Sqlite::new(folder.path().into());
    assert!(!disk.is_open());
    let contents = disk.open(&Expected::default()).unwrap();
    assert!(contents.last_numbers.is_empty());
    assert!(disk.is_open());

    let records = [
        event(1, "a"),
        event(2, "bb"),
        event(3, "ccc"),
        event(4, "dddd"),
    ];
    let other = [Change::Put(event(1, "other"))];
    disk.commit(&[(&first, &records.map(Change::Put)), (&second, &other)])
        .unwrap();
    let changes = [
        Change::Put(gap.clone()),
        Change::Remove(1),
        Change::Remove(9),
    ];
    disk.commit(&[(&first, &changes)]).unwrap();
    drop(disk);

    let mut disk = Sqlite::new(folder.path().into());
    let contents = disk.open(&Expected::default()).unwrap();
    let size = |records, bytes| Size { records, bytes };
    assert!(contents.damage.is_none());
    assert!(contents.last_numbers.contains(&(first.clone(), 4)));
    assert_eq!(disk.size_after(&first, 0).unwrap(), size(3, 7));
    assert_eq!(
        disk.read(&first, 0, size(9, 99)).unwrap(),
        [gap.clone(), event(3, "ccc"), event(4, "dddd")]
    );
    assert_eq!(disk.read(&first, 0, size(1, 99)).unwrap(), [gap]);
    assert_eq!(disk.read(&first, 2, size(9, 1)).unwrap(), [event(3, "ccc")]);
    assert_eq!(disk.read(&second, 1, size(9, 99)).unwrap(), []);
}

#[test]
fn a_full_queue_has_one_gap_keeps_room_for_closing_events_and_spares_other_profiles() {
    let mut rig = Rig::new(holding(16));
    for _ in 0..20 {
        rig.send(0, 6);
    }
    rig.send(1, 16);
    rig.restart();

    let told = rig.catch_up();
    assert!(told.ends_with(" 14 15 [queue_full 83] 99 [queue_full 20]"));
    assert_eq!(rig.observer.told[1], events(0..16));
}

#[test]
fn what_is_too_old_becomes_one_gap_and_leaves_the_disk_while_the_observer_is_away() {
    let mut rig = Rig::new(holding(10_000));
    rig.send(0, 3000);
    rig.now += 60;
    rig.send(0, 2);
    rig.now += 60;
    while rig.idle_round() {}

    rig.stop();
    let mut disk = Sqlite::new(rig.folder.clone());
    disk.open(&Expected::default()).unwrap();
    assert_eq!(disk.read(&queue_name(0), 0, ALL).unwrap().len(), 3);
    drop(disk);

    rig.restart();
    assert_eq!(rig.catch_up(), "[expired 3000] 3000 3001");
}

#[test]
fn a_full_disk_gives_a_gap_and_a_status_and_the_queue_recovers() {
    let mut rig = Rig::new(Retention::default());
    rig.send(0, 2);
    rig.set_disk_full(true);
    rig.send(0, 2);
    rig.send(0, 2);
    assert_eq!(rig.catch_up(), "0 1 [store_failed 4]");
    assert!(rig.problem().contains("the disk is full"));

    rig.set_disk_full(false);
    rig.send(0, 1);
    assert_eq!(rig.catch_up(), "0 1 [store_failed 4] 6");
    assert_eq!(rig.problem(), "");
}

/// Returns a rig that has stored events 0 to 3 in two commits, crashed, and then stored event 4.
fn after_damage(damage: impl FnOnce(&Path)) -> Rig {
    let mut rig = Rig::new(Retention::default());
    rig.send(0, 2);
    rig.send(0, 2);
    rig.crash(damage);
    rig.send(0, 1);
    rig
}

#[test]
fn a_crash_without_damage_loses_nothing() {
    let mut rig = after_damage(|_| {});
    assert_eq!(rig.catch_up(), "0 1 2 3 4");
    assert_eq!(rig.problem(), "");
}

#[test]
fn a_damaged_end_gives_a_gap_and_a_status_and_what_is_intact_arrives() {
    let mut rig = after_damage(|folder| {
        let path = folder.join("queues.sqlite-wal");
        let log = fs::File::options().write(true).open(path).unwrap();
        // This cuts into the last commit's first page, which has its records.
        log.set_len(end_of_log(folder) - 5000).unwrap();
    });
    assert_eq!(rig.catch_up(), "0 1 [store_damaged ?] 4");
    let problem = rig.problem();
    assert!(problem.contains("the end of the durable queue was damaged"));
}

#[test]
fn a_damaged_record_gives_a_gap_and_a_status_and_what_is_intact_arrives() {
    let mut rig = after_damage(|folder| {
        let change = "UPDATE records SET event = x'00'
                      WHERE key = (SELECT min(key) + 1 FROM records)";
        open_database(folder).execute(change, []).unwrap();
    });
    assert_eq!(rig.catch_up(), "0 [store_damaged ?] 2 3 4");
    let problem = rig.problem();
    assert!(problem.contains("a record in the durable queue was damaged"));
}

#[test]
fn an_unreadable_database_gives_a_gap_and_a_status_and_is_set_aside() {
    let mut rig = after_damage(|folder| {
        fs::remove_file(folder.join("queues.sqlite-wal")).unwrap();
        fs::write(folder.join("queues.sqlite"), [7; 9000]).unwrap();
    });
    assert_eq!(rig.catch_up(), "[store_damaged ?] 4");
    assert!(rig.problem().contains("was moved to damaged-"));
}

#[test]
fn the_first_releases_databases_open_whole_and_a_salvage_keeps_all_their_records() {
    let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../compatibility/fa422c1/stored");
    for (scenario, count) in [("stopped", 6), ("killed", 3)] {
        let folder = TempDir::new().unwrap();
        for file in fs::read_dir(stored.join(scenario).join("data/queues.d")).unwrap() {
            let file = file.unwrap();
            fs::copy(file.path(), folder.path().join(file.file_name())).unwrap();
        }
        let read_all = |is_salvage: bool| {
            let mut disk = Sqlite::new(folder.path().into());
            let contents = disk.open(&Expected::default()).unwrap();
            assert_eq!(contents.damage.is_some(), is_salvage);
            let mut records = Vec::new();
            for (name, _) in &contents.last_numbers {
                records.extend(disk.read(name, 0, ALL).unwrap());
            }
            records
        };

        let records = read_all(false);
        assert_eq!(records.len(), count, "{scenario}");
        assert!(records.iter().all(|record| record.content.is_some()));
        let path = folder.path().join("queues.sqlite");
        fs::rename(&path, path.with_file_name("salvage.sqlite")).unwrap();
        assert_eq!(read_all(true), records);
    }
}

#[test]
fn a_store_of_a_later_format_is_left_alone() {
    fn set_format(folder: &Path, format: u32) {
        let database = open_database(folder);
        database
            .pragma_update(None, "user_version", format)
            .unwrap();
    }

    let mut rig = Rig::new(Retention::default());
    rig.send(0, 1);
    rig.crash(|folder| set_format(folder, 2));
    rig.send(0, 1);
    assert!(rig.problem().contains("upgrade hookwire"));

    rig.crash(|folder| set_format(folder, 1));
    assert_eq!(rig.catch_up(), "0");
}

#[test]
fn what_an_observer_got_and_its_gaps_account_for_all_that_was_sent_in_order() {
    let mut reasons = BTreeSet::new();
    for seed in 0..60 {
        let mut rng = Rng::with_seed(seed);
        let mut rig = Rig::new(holding(rng.u64(5..60)));
        for _ in 0..120 {
            rig.now += 1;
            take_random_step(&mut rig, &mut rng);
        }
        rig.now += 1;
        rig.catch_up();

        for slot in 0..2 {
            rig.observer.assert_accounts_for(slot, rig.sent[slot], seed);
        }
        for told in rig.observer.told.into_iter().flatten() {
            if let Told::Gap(reason, _) = told {
                reasons.insert(reason);
            }
        }
    }

    // The runs prove little unless they have met each kind of loss.
    for reason in ["expired", "queue_full", "store_failed"] {
        assert!(reasons.contains(reason), "{reasons:?}");
    }
}

fn take_random_step(rig: &mut Rig, rng: &mut Rng) {
    match rng.u8(..31) {
        0..12 => {
            let slot = usize::from(rng.u8(..4) == 0);
            rig.send(slot, rng.u64(..9));
        }
        12..20 => {
            rig.observer.work(rng.usize(..12));
        }
        20..23 => rig.observer.connect(rng.u32(2..9)),
        23 | 24 => rig.observer.disconnect(),
        25 => rig.now += rng.i64(0..200),
        26 => rig.set_disk_full(true),
        27 | 28 => rig.set_disk_full(false),
        29 => rig.switch_to_new_sidecar(),
        _ => crash_if_all_gaps_are_on_disk(rig),
    }
}

/// The rig has no ledger to turn a note into a gap, so it crashes only when nothing is noted.
fn crash_if_all_gaps_are_on_disk(rig: &mut Rig) {
    rig.now += 1;
    rig.idle_round();
    if !rig.is_disk_full() {
        assert_eq!(rig.noted(), "");
        rig.crash(|_| {});
    }
}

#[test]
fn a_disk_that_refuses_writes_from_the_start_is_shown_before_an_event_is_lost() {
    let mut rig = Rig::new(Retention::default());
    rig.set_disk_full(true);
    rig.idle_round();
    assert!(rig.problem().contains("the disk is full"));
}

#[test]
fn a_queue_whose_events_fit_is_committed_although_another_queues_do_not() {
    let mut rig = Rig::new(Retention::default());
    rig.limit_commits_to(3);
    rig.send_to_both([5, 2]);
    assert_eq!(rig.catch_up(), "[store_failed 5]");
    assert_eq!(rig.observer.told[1], events(0..2));
}
