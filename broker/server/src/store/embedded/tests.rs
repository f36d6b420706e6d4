//! The embedded store without its thread: each test runs the rounds itself, and sets the time.

use std::{
    collections::BTreeSet,
    fs,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use anyhow::{Result, ensure};
use fastrand::Rng;
use hookwire_core::{
    exchange::Slot,
    limits::{QueueLimits, Retention},
};
use tempfile::TempDir;

use super::{
    disk::{Change, Content, Contents, Disk, Record, Totals, UnixSeconds},
    queues::Queues,
    sqlite::Sqlite,
};
use crate::{
    sidecar::test_observer::{Observer, Told, numbered},
    store::{
        QueueName,
        testing::{destinations, events, queue_name},
    },
};

/// The one event in each profile that closes a turn.
const CLOSING_EVENT: u64 = 99;

/// The real disk, except that a test can make it full.
struct FillableDisk {
    disk: Sqlite,
    is_full: Arc<AtomicBool>,
}

impl Disk for FillableDisk {
    fn open(&mut self) -> Result<Contents> {
        self.disk.open()
    }

    fn is_open(&self) -> bool {
        self.disk.is_open()
    }

    fn commit(&mut self, changes: &[(&QueueName, &[Change])]) -> Result<()> {
        ensure!(!self.is_full.load(Ordering::Relaxed), "the disk is full");
        self.disk.commit(changes)
    }

    fn read(
        &mut self,
        queue: &QueueName,
        after: u64,
        max_records: usize,
        max_bytes: u64,
    ) -> Result<Vec<Record>> {
        self.disk.read(queue, after, max_records, max_bytes)
    }
}

struct Rig {
    /// `None` while the store is stopped.
    queues: Option<Queues>,
    observer: Observer,
    retention: Retention,
    is_full: Arc<AtomicBool>,
    /// How many events each profile has been sent.
    sent: [u64; 2],
    now: UnixSeconds,
    folder: TempDir,
}

impl Rig {
    fn new(retention: Retention) -> Self {
        let mut rig = Self {
            queues: None,
            observer: Observer::new(QueueLimits::NONE),
            retention,
            is_full: Arc::default(),
            sent: [0, 0],
            now: 1 << 30,
            folder: TempDir::new().unwrap(),
        };
        rig.restart();
        rig
    }

    fn stop(&mut self) {
        self.queues = None;
    }

    fn restart(&mut self) {
        self.stop();
        self.observer.move_to_new_sidecar(QueueLimits::NONE);
        let disk = FillableDisk {
            disk: Sqlite::new(self.folder.path().into()),
            is_full: Arc::clone(&self.is_full),
        };
        let destinations = destinations(&self.observer, self.retention);
        self.queues = Some(Queues::new(Box::new(disk), destinations));
    }

    /// Stops as a crash would, lets `damage` change the files, and starts again.
    fn crash(&mut self, damage: impl FnOnce(&Path)) {
        // The files are copied while they are open, so the last commits are still in the log.
        let copy = TempDir::new().unwrap();
        for file in fs::read_dir(&self.folder).unwrap() {
            let file = file.unwrap();
            fs::copy(file.path(), copy.path().join(file.file_name())).unwrap();
        }
        self.stop();
        self.folder = copy;
        damage(self.folder.path());
        self.restart();
    }

    fn set_disk_full(&self, is_full: bool) {
        self.is_full.store(is_full, Ordering::Relaxed);
    }

    /// Runs one round with `count` new events. Returns whether any queue has moved on.
    fn send(&mut self, slot: Slot, count: u64) -> bool {
        let mut arrivals = Vec::new();
        for number in self.sent[slot]..self.sent[slot] + count {
            let event = numbered(slot, number, number == CLOSING_EVENT);
            arrivals.push((queue_name(slot), event));
        }
        self.sent[slot] += count;

        let queues = self.queues.as_mut().unwrap();
        queues.commit(arrivals, self.now);
        queues.feed(self.now)
    }

    /// Runs one round without arrivals. Returns whether any queue has moved on.
    fn idle_round(&mut self) -> bool {
        self.send(0, 0)
    }

    /// Lets the observer catch up, and returns all that it has been told of the first profile.
    fn catch_up(&mut self) -> String {
        self.observer.connect(50);
        loop {
            let has_fed = self.idle_round();
            let answered = self.observer.work(10_000);
            if !has_fed && answered == 0 {
                break;
            }
        }

        let mut words = Vec::new();
        for told in &self.observer.told[0] {
            words.push(match told {
                Told::Event(number) => number.to_string(),
                Told::Gap(reason, Some(count)) => format!("[{reason} {count}]"),
                Told::Gap(reason, None) => format!("[{reason} ?]"),
            });
        }
        words.join(" ")
    }

    /// Returns what `status` would say is wrong with the first profile's queue.
    fn problem(&self) -> String {
        let stored = self.observer.sidecar.stored.lock();
        stored[&0].problem.clone().unwrap_or_default()
    }
}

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
    };
    let gap = Record::new(2, 8, gap_content);

    let mut disk = Sqlite::new(folder.path().into());
    assert!(!disk.is_open());
    assert!(disk.open().unwrap().queues.is_empty());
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
    let contents = disk.open().unwrap();
    let totals = Totals {
        records: 3,
        bytes: 7,
        last_number: 4,
    };
    assert!(contents.damage.is_none());
    assert!(contents.queues.contains(&(first.clone(), totals)));
    assert_eq!(
        disk.read(&first, 0, 9, 99).unwrap(),
        [gap.clone(), event(3, "ccc"), event(4, "dddd")]
    );
    assert_eq!(disk.read(&first, 0, 1, 99).unwrap(), [gap]);
    assert_eq!(disk.read(&first, 2, 9, 1).unwrap(), [event(3, "ccc")]);
    assert_eq!(disk.read(&second, 1, 9, 99).unwrap(), []);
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
    let contents = Sqlite::new(rig.folder.path().into()).open().unwrap();
    let (_, totals) = contents.queues[0];
    assert_eq!(totals.records, 3);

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
        log.set_len(log.metadata().unwrap().len() - 10).unwrap();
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
    match rng.u8(..30) {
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
        _ => crash_if_all_gaps_are_on_disk(rig),
    }
}

/// A gap that is only in memory does not outlive the broker, so its events would go unaccounted.
fn crash_if_all_gaps_are_on_disk(rig: &mut Rig) {
    if rig.is_full.load(Ordering::Relaxed) {
        return;
    }
    rig.idle_round();
    let sidecar = &rig.observer.sidecar;
    let has_unstored_gap = (0..2).any(|slot| sidecar.exchange().queue_status(slot).dropped > 0);
    if !has_unstored_gap {
        rig.idle_round();
        rig.crash(|_| {});
    }
}
