//! Damage to real files: what is intact is saved in its own queue, and gaps cover the rest.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    os::unix::fs::FileExt,
    path::Path,
};

use fastrand::Rng;
use hookwire_core::limits::Retention;
use tempfile::TempDir;

use super::{
    open_database,
    rig::{ALL, Rig, end_of_log, padded_event},
};
use crate::{
    sidecar::test_observer::Told,
    store::{
        QueueName,
        embedded::{
            disk::{Change, Content, Disk, Expected, Record},
            sqlite::Sqlite,
        },
        testing::events,
    },
};

const PAGE: u64 = 4096;
/// No page holds more records than this, since no event of a [`Sample`] is below 200 bytes.
const RECORDS_PER_PAGE: usize = 20;

pub(super) fn overwrite(path: &Path, offset: u64, bytes: &[u8]) {
    let file = fs::File::options().write(true).open(path).unwrap();
    file.write_all_at(bytes, offset).unwrap();
}

fn cut(path: &Path, length: u64) {
    let file = fs::File::options().write(true).open(path).unwrap();
    file.set_len(length).unwrap();
}

/// The files of a store, with all that has been written to it.
struct Sample {
    files: Vec<(&'static str, Vec<u8>)>,
    written: BTreeMap<QueueName, Vec<Record>>,
    removed: BTreeSet<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Ending {
    Stop,
    Crash,
    /// The rows have no seals.
    StopOfFirstRelease,
}

impl Sample {
    fn new(ending: Ending, rng: &mut Rng) -> Self {
        let folder = TempDir::new().unwrap();
        let mut disk = Sqlite::new(folder.path().into());
        disk.open(&Expected::default()).unwrap();

        let mut written = BTreeMap::new();
        for (plugin, profile) in [("audit", "alpha"), ("audit", "beta"), ("trace", "beta")] {
            let name = QueueName {
                plugin: plugin.into(),
                profile: profile.into(),
            };
            let mut records = Vec::new();
            for number in 1..=90 {
                let padding = if rng.u8(..12) == 0 {
                    4000..12_000
                } else {
                    200..600
                };
                let event = padded_event(profile, number, rng.usize(padding));
                records.push(Record::new(number, 7, Content::Event(event.into())));
            }
            for some in records.chunks(30) {
                let changes: Vec<_> = some.iter().cloned().map(Change::Put).collect();
                disk.commit(&[(&name, &changes)]).unwrap();
            }
            written.insert(name, records);
        }
        let removed: BTreeSet<u64> = (1..=25).chain([40, 41, 60]).collect();
        let removals: Vec<_> = removed.iter().copied().map(Change::Remove).collect();
        for name in written.keys() {
            disk.commit(&[(name, &removals)]).unwrap();
        }
        if ending != Ending::Crash {
            disk.close();
        }
        drop(disk);
        if ending == Ending::StopOfFirstRelease {
            let unseal = "UPDATE records SET gap_count = NULL";
            open_database(folder.path()).execute(unseal, []).unwrap();
        }

        let mut files = Vec::new();
        for name in ["queues.sqlite", "commits"] {
            files.push((name, fs::read(folder.path().join(name)).unwrap()));
        }
        if ending == Ending::Crash {
            let mut log = fs::read(folder.path().join("queues.sqlite-wal")).unwrap();
            log.truncate(end_of_log(folder.path()) as usize);
            files.push(("queues.sqlite-wal", log));
        }
        Self {
            files,
            written,
            removed,
        }
    }

    fn copy(&self) -> TempDir {
        let folder = TempDir::new().unwrap();
        for (name, bytes) in &self.files {
            fs::write(folder.path().join(name), bytes).unwrap();
        }
        folder
    }

    /// Opens the damaged copy in `folder`, checks it, and returns how many records it has lost.
    fn check(&self, folder: &Path, case: &str) -> usize {
        // The second opening shows that the salvage has left its gaps on the disk.
        let mut disk = Sqlite::new(folder.into());
        disk.open(&Expected::default()).expect(case);
        for name in self.written.keys() {
            if disk.read(name, 0, ALL).is_err() {
                disk.open(&Expected::default()).expect(case);
            }
        }
        drop(disk);
        let mut disk = Sqlite::new(folder.into());
        let contents = disk.open(&Expected::default()).expect(case);
        assert!(contents.damage.is_none(), "{case}");

        let mut lost = 0;
        for (name, written) in &self.written {
            let mut next = 1;
            let mut has_gap = false;
            let mut pass_to = |number: u64, has_gap: bool| {
                let missing = (next..number).filter(|n| !self.removed.contains(n)).count();
                assert!(missing == 0 || has_gap, "{case}: {name:?} before {number}");
                lost += missing;
                next = number + 1;
            };
            for record in disk.read(name, 0, ALL).expect(case) {
                if record.gap(name).is_some() {
                    has_gap = true;
                    continue;
                }
                let original = written.get(record.number as usize - 1);
                let content = original.map(|original| &original.content);
                assert!(
                    content == Some(&record.content),
                    "{case}: {name:?} got another's"
                );
                pass_to(record.number, has_gap);
                has_gap = false;
            }
            pass_to(written.len() as u64 + 1, has_gap);
        }
        lost
    }
}

/// Damages one of the sample's files, and returns a description and how many pages it may touch.
fn damage_at_random(sample: &Sample, folder: &Path, rng: &mut Rng) -> (String, usize) {
    let (name, bytes) = match rng.u8(..12) {
        0 => &sample.files[1],
        _ if sample.files.len() > 2 => &sample.files[2],
        _ => &sample.files[0],
    };
    let path = folder.join(name);
    let length = bytes.len() as u64;
    // The first pages are the header, the map of pages, and the roots of the tables.
    let end = if rng.u8(..3) == 0 { 5 * PAGE } else { length };
    let page = rng.u64(..end.min(length)) / PAGE * PAGE;

    let kind = rng.u8(..6);
    match kind {
        0 => cut(&path, length.saturating_sub(rng.u64(1..=PAGE))),
        1 => overwrite(&path, page, &[0; PAGE as usize]),
        2 => {
            let noise: Vec<_> = (0..PAGE).map(|_| rng.u8(..)).collect();
            overwrite(&path, page, &noise);
        }
        3 => {
            let other = rng.usize(..bytes.len()) / PAGE as usize * PAGE as usize;
            let copy = &bytes[other..bytes.len().min(other + PAGE as usize)];
            overwrite(&path, page, copy);
        }
        4 => overwrite(&path, page + rng.u64(..24), &[rng.u8(..)]),
        _ => overwrite(&path, page + PAGE - rng.u64(1..700), &[rng.u8(..)]),
    }
    let frames = if name.ends_with("wal") { 3 } else { 1 };
    (format!("damage {kind} at {page} of {name}"), frames)
}

/// Set `HOOKWIRE_DAMAGE_SEEDS` to try more seeds.
#[test]
fn whatever_page_is_damaged_little_is_lost_none_in_silence_and_no_record_changes_its_queue() {
    let seeds = std::env::var("HOOKWIRE_DAMAGE_SEEDS").map_or(25, |seeds| seeds.parse().unwrap());
    let mut lossy_cases = 0;
    for ending in [Ending::Stop, Ending::Crash, Ending::StopOfFirstRelease] {
        let sample = Sample::new(ending, &mut Rng::with_seed(1));
        assert_eq!(sample.check(sample.copy().path(), "no damage"), 0);
        for seed in 0..seeds {
            let folder = sample.copy();
            let (damage, pages) =
                damage_at_random(&sample, folder.path(), &mut Rng::with_seed(seed));
            let case = format!("{ending:?}, seed {seed}, {damage}");
            let lost = sample.check(folder.path(), &case);
            // Without seals, only the table of queues tells two queues of one profile apart.
            let has_lost_names = ending == Ending::StopOfFirstRelease && damage.contains(" 8192 ");
            assert!(
                lost <= pages * RECORDS_PER_PAGE || has_lost_names,
                "{case}: {lost} lost"
            );
            lossy_cases += u32::from(lost > 0);
        }
    }
    assert!(lossy_cases >= 5);
}

#[test]
fn a_record_whose_key_has_changed_does_not_reach_another_queue() {
    for ending in [Ending::Stop, Ending::StopOfFirstRelease] {
        let sample = Sample::new(ending, &mut Rng::with_seed(1));
        let folder = sample.copy();
        let change = "UPDATE records SET key = (2 << 44) + 41 WHERE key = (1 << 44) + 90";
        open_database(folder.path()).execute(change, []).unwrap();
        let mut disk = Sqlite::new(folder.path().into());
        disk.open(&Expected::default()).unwrap();
        let second = sample.written.keys().nth(1).unwrap();
        assert!(disk.read(second, 0, ALL).is_err());

        disk.open(&Expected::default()).unwrap();
        let records = disk.read(second, 0, ALL).unwrap();
        assert!(records.len() > 60);
        for record in records {
            assert!(record.number != 41 || record.gap(second).is_some());
        }
    }
}

#[test]
fn a_root_that_is_overwritten_with_a_sound_leaf_does_not_hide_the_other_leaves() {
    let sample = Sample::new(Ending::Stop, &mut Rng::with_seed(1));
    let folder = sample.copy();
    let mut pages = sample.files[0].1.chunks(PAGE as usize);
    let leaf = pages.rfind(|page| page[0] == 13).unwrap();
    overwrite(&folder.path().join("queues.sqlite"), 3 * PAGE, leaf);
    assert_eq!(sample.check(folder.path(), "a leaf as the root"), 0);
}

#[test]
fn a_crash_between_the_renames_that_begin_a_salvage_loses_nothing() {
    let sample = Sample::new(Ending::Crash, &mut Rng::with_seed(1));
    let folder = sample.copy();
    let path = folder.path().join("queues.sqlite");
    fs::rename(&path, path.with_file_name("salvage.sqlite")).unwrap();
    assert_eq!(sample.check(folder.path(), "renamed"), 0);
}

#[test]
fn damage_while_the_store_runs_costs_only_its_own_queue_a_few_events() {
    let mut rig = Rig::new(Retention::default());
    rig.padding = 1000;
    rig.send(0, 200);
    rig.send(1, 200);
    rig.restart();
    rig.idle_round();
    overwrite(
        &rig.folder.join("queues.sqlite"),
        20 * PAGE,
        &[0; PAGE as usize],
    );
    rig.send(0, 1);

    assert_eq!(rig.catch_up().matches("[store_damaged ?]").count(), 1);
    rig.observer.assert_accounts_for(0, 201, 0);
    assert!(rig.observer.told[0].len() >= 197);
    assert_eq!(rig.observer.told[0].last(), Some(&Told::Event(200)));
    assert_eq!(rig.observer.told[1], events(0..200));
    assert!(rig.status(0).damage.is_some() && rig.status(1).damage.is_none());
}

#[test]
fn only_two_damaged_databases_are_kept() {
    let mut rig = Rig::new(Retention::default());
    for _ in 0..4 {
        rig.send(0, 1);
        rig.stop();
        rig.crash(|folder| overwrite(&folder.join("queues.sqlite"), 0, &[0; 100]));
    }
    assert_eq!(rig.catch_up(), "0 1 2 3");
    let files = fs::read_dir(&rig.folder).unwrap();
    let names = files.map(|file| file.unwrap().file_name().into_string().unwrap());
    let damaged = names.filter(|name| name.starts_with("damaged-") && name.ends_with(".sqlite"));
    assert_eq!(damaged.count(), 2);
}

#[test]
fn older_records_that_stand_in_for_lost_commits_do_not_hide_the_loss() {
    let mut rig = Rig::new(Retention::default());
    rig.send(0, 2);
    rig.restart();
    rig.catch_up();
    rig.crash(|_| {});
    rig.idle_round();
    rig.observer.disconnect();
    rig.send(0, 2);
    cut(&rig.folder.join("queues.sqlite-wal"), 0);
    rig.wait_a_second();
    let story = rig.catch_up();
    assert!(story.ends_with("[store_damaged ?]"), "{story}");
}

#[test]
fn a_gap_for_damage_among_the_records_that_are_fed_already_is_fed_too() {
    let mut rig = Rig::new(Retention::default());
    rig.padding = 1000;
    rig.send(0, 200);
    rig.restart();
    rig.observer.connect(50);
    rig.wait_a_second();
    let zeros = [0; PAGE as usize];
    overwrite(&rig.folder.join("queues.sqlite"), 20 * PAGE, &zeros);
    rig.wait_a_second();
    rig.wait_a_second();
    assert!(rig.catch_up().contains("[store_damaged ?]"));
}
