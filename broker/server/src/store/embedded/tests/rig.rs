//! A store on real files with one observer, whose rounds and time a test controls.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use anyhow::{Result, ensure};
use hookwire_core::{
    exchange::Slot,
    item::{Gap, Item, ObservedEvent},
    limits::{QueueLimits, Retention},
};
use hookwire_proto::v1::Event;
use parking_lot::Mutex;
use prost::Message;
use tempfile::TempDir;

use crate::{
    clock,
    sidecar::{
        StoreStatus,
        test_observer::{Observer, PROFILES, Told},
    },
    store::{
        QueueName,
        embedded::{
            disk::{Change, Contents, Disk, Expected, Record, Room, Size, UnixSeconds},
            queues::Queues,
            sqlite::Sqlite,
        },
        testing::{destinations, queue_name},
    },
};

/// The one event in each profile that closes a turn.
const CLOSING_EVENT: u64 = 99;

/// A limit that lets a read return a whole queue.
pub(super) const ALL: Size = Size {
    records: u64::MAX,
    bytes: u64::MAX,
};

/// The real disk, except that a test can make writes fail.
struct FillableDisk {
    disk: Sqlite,
    /// A commit with more changes than this fails. With zero, so does a probe.
    max_changes: Arc<AtomicUsize>,
}

impl Disk for FillableDisk {
    fn commit(&mut self, changes: &[(&QueueName, &[Change])]) -> Result<()> {
        let count: usize = changes.iter().map(|(_, changes)| changes.len()).sum();
        ensure!(
            count <= self.max_changes.load(Ordering::Relaxed),
            "the disk is full"
        );
        self.disk.commit(changes)
    }

    fn probe(&mut self, bytes: u64) -> Result<()> {
        ensure!(
            self.max_changes.load(Ordering::Relaxed) > 0,
            "the disk is full"
        );
        self.disk.probe(bytes)
    }

    fn open(&mut self, expected: &Expected) -> Result<Contents> {
        self.disk.open(expected)
    }

    fn is_open(&self) -> bool {
        self.disk.is_open()
    }

    fn check(&mut self) {
        self.disk.check();
    }

    fn read(&mut self, queue: &QueueName, after: u64, limit: Size) -> Result<Vec<Record>> {
        self.disk.read(queue, after, limit)
    }

    fn size_after(&mut self, queue: &QueueName, after: u64) -> Result<Size> {
        self.disk.size_after(queue, after)
    }

    fn room(&mut self) -> Result<Room> {
        self.disk.room()
    }

    fn tidy(&mut self) -> Result<bool> {
        self.disk.tidy()
    }

    fn scrub(&mut self) -> Result<()> {
        self.disk.scrub()
    }

    fn discard(&mut self) -> Result<()> {
        self.disk.discard()
    }

    fn close(&mut self) {
        self.disk.close();
    }
}

pub(super) struct Rig {
    /// `None` while the store is stopped.
    queues: Option<Queues>,
    pub(super) observer: Observer,
    retention: Retention,
    max_changes: Arc<AtomicUsize>,
    /// What the store has noted in the ledger.
    notes: Arc<Mutex<BTreeMap<QueueName, Option<Gap>>>>,
    /// How many events each profile has been sent.
    pub(super) sent: [u64; 2],
    /// How many bytes are added to each event.
    pub(super) padding: usize,
    pub(super) now: UnixSeconds,
    pub(super) folder: PathBuf,
    _parent: TempDir,
}

impl Rig {
    pub(super) fn new(retention: Retention) -> Self {
        Self::within(TempDir::new().unwrap(), retention)
    }

    pub(super) fn within(parent: TempDir, retention: Retention) -> Self {
        let mut rig = Self {
            queues: None,
            observer: Observer::new(QueueLimits::NONE),
            retention,
            max_changes: Arc::new(usize::MAX.into()),
            notes: Arc::default(),
            sent: [0, 0],
            padding: 0,
            // A salvage dates its gaps by the real clock.
            now: clock::unix_seconds(),
            folder: parent.path().join("data/queues.d"),
            _parent: parent,
        };
        rig.restart();
        rig
    }

    /// Stops in an orderly way.
    pub(super) fn stop(&mut self) {
        if let Some(queues) = self.queues.take() {
            queues.close(self.now);
        }
    }

    pub(super) fn restart(&mut self) {
        self.stop();
        self.observer.move_to_new_sidecar(QueueLimits::NONE);
        let disk = FillableDisk {
            disk: Sqlite::new(self.folder.clone()),
            max_changes: Arc::clone(&self.max_changes),
        };
        let notes = Arc::clone(&self.notes);
        let note = move |queue: &QueueName, gap| drop(notes.lock().insert(queue.clone(), gap));
        let destinations = destinations(&self.observer, self.retention);
        self.queues = Some(Queues::new(
            Box::new(disk),
            Vec::new(),
            destinations,
            Box::new(note),
        ));
    }

    /// Stops as a crash would, lets `damage` change the files, and starts again.
    pub(super) fn crash(&mut self, damage: impl FnOnce(&Path)) {
        self.queues = None;
        damage(&self.folder);
        self.restart();
    }

    /// Does what a reload does that replaces the sidecar with no handover.
    pub(super) fn switch_to_new_sidecar(&mut self) {
        self.observer.move_to_new_sidecar(QueueLimits::NONE);
        let destinations = destinations(&self.observer, self.retention);
        self.queues.as_mut().unwrap().switch(destinations);
    }

    pub(super) fn set_disk_full(&self, is_full: bool) {
        self.limit_commits_to(if is_full { 0 } else { usize::MAX });
    }

    pub(super) fn limit_commits_to(&self, changes: usize) {
        self.max_changes.store(changes, Ordering::Relaxed);
    }

    pub(super) fn is_disk_full(&self) -> bool {
        self.max_changes.load(Ordering::Relaxed) == 0
    }

    /// Runs one round with `count` new events. Returns whether there is more to do.
    pub(super) fn send(&mut self, slot: Slot, count: u64) -> bool {
        let mut counts = [0, 0];
        counts[slot] = count;
        self.send_to_both(counts)
    }

    /// The same, with a count for each profile.
    pub(super) fn send_to_both(&mut self, counts: [u64; 2]) -> bool {
        let mut arrivals = Vec::new();
        for (slot, count) in counts.into_iter().enumerate() {
            let mut items = Vec::new();
            for number in self.sent[slot]..self.sent[slot] + count {
                let encoded = padded_event(PROFILES[slot], number, self.padding);
                let event = ObservedEvent::new(encoded.into(), number == CLOSING_EVENT);
                items.push(Item::Event(event));
            }
            self.sent[slot] += count;
            arrivals.extend((count > 0).then(|| (queue_name(slot), items)));
        }

        let queues = self.queues.as_mut().unwrap();
        queues.tick();
        queues.commit(arrivals, self.now);
        queues.feed(self.now)
    }

    /// Runs one round without arrivals. Returns whether there is more to do.
    pub(super) fn idle_round(&mut self) -> bool {
        self.send(0, 0)
    }

    /// Lets a second pass with no new event.
    pub(super) fn wait_a_second(&mut self) {
        self.now += 1;
        while self.idle_round() {}
    }

    /// Lets the observer catch up, and returns all that it has been told of the first profile.
    pub(super) fn catch_up(&mut self) -> String {
        self.observer.connect(50);
        loop {
            let has_more_to_do = self.idle_round();
            let answered = self.observer.work(10_000);
            if !has_more_to_do && answered == 0 {
                break;
            }
        }

        let mut words = Vec::new();
        for told in &self.observer.told[0] {
            words.push(match told {
                Told::Event(number) => number.to_string(),
                Told::Gap(reason, count) => describe_gap(reason, *count),
            });
        }
        words.join(" ")
    }

    pub(super) fn status(&self, slot: Slot) -> StoreStatus {
        self.observer.sidecar.stored.lock()[&slot].clone()
    }

    /// Returns what `status` would say is wrong with the first profile's queue.
    pub(super) fn problem(&self) -> String {
        let status = self.status(0);
        status.problem.or(status.damage).unwrap_or_default()
    }

    /// Returns the gaps that are noted in the ledger.
    pub(super) fn noted(&self) -> String {
        let notes = self.notes.lock();
        let gaps = notes.values().flatten();
        gaps.map(|gap| describe_gap(gap.reason.name(), gap.count))
            .collect()
    }
}

pub(super) fn padded_event(profile: &str, number: u64, padding: usize) -> Vec<u8> {
    let event = Event {
        id: number.to_string(),
        tool: "x".repeat(padding),
        ..Event::new("h", profile)
    };
    event.encode_to_vec()
}

fn describe_gap(reason: &str, count: Option<u64>) -> String {
    match count {
        Some(count) => format!("[{reason} {count}]"),
        None => format!("[{reason} ?]"),
    }
}

/// Returns where the frames in the write-ahead log end, and its reserve begins.
pub(super) fn end_of_log(folder: &Path) -> u64 {
    const FRAME_BYTES: usize = 24 + 4096;
    let log = fs::read(folder.join("queues.sqlite-wal")).unwrap();
    let frames = log[32..].chunks_exact(FRAME_BYTES);
    let current = frames.take_while(|frame| frame[..4] != [0; 4] && frame[8..16] == log[16..24]);
    (32 + current.count() * FRAME_BYTES) as u64
}
