use std::{
    collections::BTreeSet,
    fs,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use anyhow::{Result, ensure};
use fastrand::Rng;

use super::{
    disk::{Change, Content, Contents, Disk, Record, Totals},
    *,
};
use crate::{
    delivery::QueueLimits,
    durable::{Outlet, QueueName, Retention},
    link::observer::{Observer, PROFILES, Told, numbered},
};

fn name(seat: usize) -> QueueName {
    QueueName {
        plugin: "audit".into(),
        profile: PROFILES[seat].into(),
    }
}

#[test]
fn the_disk_keeps_numbered_records_in_named_queues() {
    let folder = tempfile::tempdir().unwrap();
    let connect = || Sqlite::new(folder.path().into());
    let event = |number, text: &'static str| Record::new(number, 7, Content::Event(text.into()));
    let gap = Record::new(
        2,
        8,
        Content::Gap {
            reason: "queue_full".into(),
            count: Some(u64::MAX),
        },
    );
    let mut store = connect();
    assert!(!store.is_open() && store.open().unwrap().queues.is_empty() && store.is_open());
    let first = [
        event(1, "a"),
        event(2, "bb"),
        event(3, "ccc"),
        event(4, "dddd"),
    ]
    .map(Change::Put);
    store
        .commit(&[
            (&name(0), &first),
            (&name(1), &[Change::Put(event(1, "other"))]),
        ])
        .unwrap();
    store
        .commit(&[(
            &name(0),
            &[
                Change::Put(gap.clone()),
                Change::Remove(1),
                Change::Remove(9),
            ],
        )])
        .unwrap();
    drop(store);

    let mut store = connect();
    let contents = store.open().unwrap();
    assert!(
        contents.damage.is_none()
            && contents.queues.contains(&(
                name(0),
                Totals {
                    records: 3,
                    bytes: 7,
                    last_number: 4
                }
            ))
    );
    assert_eq!(
        store.read(&name(0), 0, 9, 99).unwrap(),
        [gap.clone(), event(3, "ccc"), event(4, "dddd")]
    );
    assert_eq!(
        [
            store.read(&name(0), 0, 1, 99).unwrap(),
            store.read(&name(0), 2, 9, 1).unwrap()
        ],
        [[gap], [event(3, "ccc")]]
    );
    assert_eq!(store.read(&name(1), 1, 9, 99).unwrap(), []);
}

/// The real disk, which can be made full.
struct Fillable(Sqlite, Arc<AtomicBool>);

impl Disk for Fillable {
    fn open(&mut self) -> Result<Contents> {
        self.0.open()
    }

    fn is_open(&self) -> bool {
        self.0.is_open()
    }

    fn commit(&mut self, changes: &[(&QueueName, &[Change])]) -> Result<()> {
        ensure!(!self.1.load(Ordering::Relaxed), "the disk is full");
        self.0.commit(changes)
    }

    fn read(
        &mut self,
        queue: &QueueName,
        after: u64,
        count: usize,
        bytes: u64,
    ) -> Result<Vec<Record>> {
        self.0.read(queue, after, count, bytes)
    }
}

struct Bench {
    keeper: Option<Keeper>,
    observer: Observer,
    retention: Retention,
    is_full: Arc<AtomicBool>,
    sent: [u64; 2],
    now: i64,
    folder: tempfile::TempDir,
}

impl Bench {
    fn new(retention: Retention) -> Self {
        let (observer, folder) = (
            Observer::new(QueueLimits::NONE),
            tempfile::tempdir().unwrap(),
        );
        let mut bench = Self {
            keeper: None,
            observer,
            retention,
            is_full: Arc::default(),
            sent: [0, 0],
            now: 1 << 30,
            folder,
        };
        bench.restart();
        bench
    }

    fn restart(&mut self) {
        self.keeper = None;
        self.observer.move_to_new_sidecar(QueueLimits::NONE);
        let (sidecar, retention) = (Arc::clone(&self.observer.sidecar), self.retention);
        let outlet = move |name: &QueueName| {
            Some(Outlet {
                sidecar: Arc::clone(&sidecar),
                seat: PROFILES.iter().position(|it| *it == name.profile)?,
                retention,
                counts: Default::default(),
            })
        };
        let store = Fillable(
            Sqlite::new(self.folder.path().into()),
            Arc::clone(&self.is_full),
        );
        self.keeper = Some(Keeper::new(Box::new(store), Arc::new(outlet)));
    }

    /// One round of the store's thread, with `count` new events.
    fn send(&mut self, seat: usize, count: u64) -> bool {
        let arrivals = (self.sent[seat]..)
            .take(count as usize)
            .map(|number| (name(seat), numbered(seat, number, number == 99)));
        let keeper = self.keeper.as_mut().unwrap();
        keeper.commit(arrivals.collect(), self.now);
        self.sent[seat] += count;
        keeper.feed(self.now)
    }

    /// Lets the observer catch up, and returns what it was told of the first profile, in words.
    fn catch_up(&mut self) -> String {
        self.observer.connect(50);
        while self.send(0, 0) | (self.observer.work(10_000) > 0) {}
        let words = self.observer.told[0].iter().map(|told| match told {
            Told::Event(number) => number.to_string(),
            Told::Gap(reason, count) => {
                format!(
                    "[{reason} {}]",
                    count.map_or("?".to_owned(), |count| count.to_string())
                )
            }
        });
        words.collect::<Vec<_>>().join(" ")
    }

    fn problem(&self) -> String {
        self.observer.sidecar.stored.lock()[&0]
            .problem
            .clone()
            .unwrap_or_default()
    }

    /// Stops as a crash would, with the last commits still in the log; lets `damage` at the files; and starts again.
    fn crash(&mut self, damage: impl FnOnce(&Path)) {
        let copy = tempfile::tempdir().unwrap();
        for file in fs::read_dir(&self.folder)
            .unwrap()
            .map(|entry| entry.unwrap())
        {
            fs::copy(file.path(), copy.path().join(file.file_name())).unwrap();
        }
        self.keeper = None;
        self.folder = copy;
        damage(self.folder.path());
        self.restart();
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

#[test]
fn a_full_queue_has_one_gap_keeps_room_for_closing_events_and_spares_other_profiles() {
    let mut bench = Bench::new(holding(16));
    (0..20).for_each(|_| _ = bench.send(0, 6));
    bench.send(1, 16);
    bench.restart();
    assert!(
        bench
            .catch_up()
            .ends_with(" 14 15 [queue_full 83] 99 [queue_full 20]")
    );
    assert_eq!(
        bench.observer.told[1],
        Vec::from_iter((0..16).map(Told::Event))
    );
}

#[test]
fn what_is_too_old_becomes_one_gap_and_leaves_the_disk_while_the_observer_is_away() {
    let mut bench = Bench::new(holding(10_000));
    bench.send(0, 3000);
    bench.now += 60;
    bench.send(0, 2);
    bench.now += 60;
    while bench.send(0, 0) {}
    bench.keeper = None;
    assert_eq!(
        Sqlite::new(bench.folder.path().into())
            .open()
            .unwrap()
            .queues[0]
            .1
            .records,
        3
    );
    bench.restart();
    assert_eq!(bench.catch_up(), "[expired 3000] 3000 3001");
}

#[test]
fn a_full_disk_gives_a_gap_and_a_status_and_the_queue_recovers() {
    let mut bench = Bench::new(Retention::default());
    bench.send(0, 2);
    bench.is_full.store(true, Ordering::Relaxed);
    (0..2).for_each(|_| _ = bench.send(0, 2));
    assert_eq!(bench.catch_up(), "0 1 [store_failed 4]");
    assert!(bench.problem().contains("the disk is full"));
    bench.is_full.store(false, Ordering::Relaxed);
    bench.send(0, 1);
    assert_eq!(
        (bench.catch_up().as_str(), bench.problem().as_str()),
        ("0 1 [store_failed 4] 6", "")
    );
}

#[test]
fn damage_gives_a_gap_and_a_status_and_what_is_intact_arrives() {
    let cut_the_tail: fn(&Path) = |folder| {
        let log = fs::File::options()
            .write(true)
            .open(folder.join("queues.sqlite-wal"))
            .unwrap();
        log.set_len(log.metadata().unwrap().len() - 10).unwrap();
    };
    let change_a_record: fn(&Path) = |folder| {
        let database = rusqlite::Connection::open(folder.join("queues.sqlite")).unwrap();
        database
            .execute(
                "UPDATE records SET event = x'00' WHERE key = (SELECT min(key) + 1 FROM records)",
                [],
            )
            .unwrap();
    };
    let wreck_the_file: fn(&Path) = |folder| {
        fs::remove_file(folder.join("queues.sqlite-wal")).unwrap();
        fs::write(folder.join("queues.sqlite"), [7; 9000]).unwrap();
    };
    for (damage, wanted, words) in [
        (
            cut_the_tail,
            "0 1 [store_damaged ?] 4",
            "the end of the durable queue was damaged",
        ),
        (
            change_a_record,
            "0 [store_damaged ?] 2 3 4",
            "a record in the durable queue was damaged",
        ),
        (
            wreck_the_file,
            "[store_damaged ?] 4",
            "was moved to damaged-",
        ),
        (|_| {}, "0 1 2 3 4", ""),
    ] {
        let mut bench = Bench::new(Retention::default());
        (0..2).for_each(|_| _ = bench.send(0, 2));
        bench.crash(damage);
        bench.send(0, 1);
        assert_eq!(bench.catch_up(), wanted);
        assert!(
            bench.problem().contains(words) && bench.problem().is_empty() == words.is_empty(),
            "{}",
            bench.problem()
        );
    }
}

#[test]
fn a_store_of_a_later_format_is_left_alone() {
    let mut bench = Bench::new(Retention::default());
    let set_format = |format: u32| {
        move |folder: &Path| {
            rusqlite::Connection::open(folder.join("queues.sqlite"))
                .unwrap()
                .pragma_update(None, "user_version", format)
                .unwrap()
        }
    };
    bench.send(0, 1);
    bench.crash(set_format(2));
    bench.send(0, 1);
    assert!(bench.problem().contains("upgrade hookwire"));
    bench.crash(set_format(1));
    assert_eq!(bench.catch_up(), "0");
}

#[test]
fn what_an_observer_got_and_its_gaps_account_for_all_that_was_sent_in_order() {
    let mut reasons = BTreeSet::new();
    for seed in 0..60 {
        let mut rng = Rng::with_seed(seed);
        let mut bench = Bench::new(holding(rng.u64(5..60)));
        for _ in 0..120 {
            bench.now += 1;
            match rng.u8(..30) {
                0..12 => _ = bench.send(usize::from(rng.u8(..4) == 0), rng.u64(..9)),
                12..20 => _ = bench.observer.work(rng.usize(..12)),
                20..23 => bench.observer.connect(rng.u32(2..9)),
                23 | 24 => bench.observer.disconnect(),
                25 => bench.now += rng.i64(0..200),
                26 => bench.is_full.store(true, Ordering::Relaxed),
                27 | 28 => bench.is_full.store(false, Ordering::Relaxed),
                // A gap that is only in memory does not outlive the broker, so it stops when there is none.
                _ if bench.is_full.load(Ordering::Relaxed) => {}
                _ => {
                    bench.send(0, 0);
                    if (0..2).all(|seat| {
                        bench.observer.sidecar.exchange().queued_and_dropped(seat).1 == 0
                    }) {
                        bench.send(0, 0);
                        bench.crash(|_| {});
                    }
                }
            }
        }
        bench.now += 1;
        bench.catch_up();
        (0..2).for_each(|seat| {
            bench
                .observer
                .assert_accounts_for(seat, bench.sent[seat], seed)
        });
        reasons.extend(
            bench
                .observer
                .told
                .into_iter()
                .flatten()
                .filter_map(|told| {
                    if let Told::Gap(it, _) = told {
                        Some(it)
                    } else {
                        None
                    }
                }),
        );
    }
    assert!(
        ["expired", "queue_full", "store_failed"]
            .iter()
            .all(|reason| reasons.contains(*reason)),
        "{reasons:?}"
    );
}
