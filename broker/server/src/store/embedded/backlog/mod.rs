//! The state of one queue of the embedded store. A backlog does no I/O, and is handed the time.
//!
//! A record goes through these states:
//!
//! 1. *Arriving*: part of the next commit, and without a number (`staging.rs`).
//! 2. *Unfed*: after the cursor.
//! 3. *Fed*: with the observer's sidecar (`feeding.rs`).
//! 4. *Removable*: acknowledged, and waiting for a commit to remove it.
//!
//! An event whose commit fails becomes a gap. A gap needs no commit to go through these states, but
//! stays *unwritten* until a commit succeeds or the observer has acknowledged it. Meanwhile the gap
//! is read from memory, so the observer hears of a loss even while the disk fails.

mod feeding;
mod staging;

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    ops::Range,
    sync::Arc,
};

use hookwire_core::{
    item::{Gap, GapReason, Item},
    limits::Retention,
};

pub(super) use self::staging::Part;
use super::{
    acks::{Inbox, Pass},
    disk::{Record, Size, UnixSeconds},
};
use crate::{
    sidecar::StoreStatus,
    store::{
        QueueName,
        destination::{Destination, Destinations},
    },
};

pub(super) struct Backlog {
    pub(super) name: QueueName,
    /// `None` if the plugin is no longer configured. The records then stay until they expire.
    destination: Option<Destination>,
    pass: Arc<Pass>,
    /// How many events have become gaps here.
    dropped: u64,

    /// The items for the next commit, which begin with an event.
    arrivals: Vec<Item>,
    /// The size of the events among `arrivals`.
    arriving: Size,
    /// The size of the last event for which the disk had no room, until another is stored.
    pub(super) refused_bytes: u64,
    /// When the disk last failed to take an event.
    pub(super) failed_at: Option<UnixSeconds>,

    /// The number of the newest record.
    last_number: u64,
    /// No record on the disk has a higher number.
    last_written: u64,
    /// The gaps that the disk lacks, or has in an older form, by their numbers.
    unwritten: BTreeMap<u64, Unwritten>,
    /// The gaps after the newest event that have never been fed, and so may still grow.
    growing: Vec<NumberedGap>,

    /// Each record up to this number has been fed or has expired.
    cursor: u64,
    unfed: Size,
    /// When the record after the cursor was stored, if that is known.
    next_stored_at: Option<UnixSeconds>,
    /// The size of each record that has been fed and not acknowledged, by its number.
    fed: BTreeMap<u64, u64>,
    /// The sum of `fed`.
    fed_size: Size,
    removable: BTreeSet<u64>,
    /// The gap for all that has expired since the last feed, in the last expired record's place.
    expiry: Option<NumberedGap>,
}

struct NumberedGap {
    number: u64,
    gap: Gap,
}

struct Unwritten {
    record: Record,
    /// How many of the gap's events the disk has no trace of, or `None` if that is unknown.
    unsaved: Option<u64>,
}

impl Backlog {
    /// Returns the backlog of an empty queue.
    pub(super) fn new(
        name: QueueName,
        destination: Option<Destination>,
        inbox: Arc<Inbox>,
    ) -> Self {
        Self {
            pass: Pass::new(inbox, Arc::new(name.clone())),
            name,
            destination,
            dropped: 0,
            arrivals: Vec::new(),
            arriving: Size::default(),
            refused_bytes: 0,
            failed_at: None,
            last_number: 0,
            last_written: 0,
            unwritten: BTreeMap::new(),
            growing: Vec::new(),
            cursor: 0,
            unfed: Size::default(),
            next_stored_at: None,
            fed: BTreeMap::new(),
            fed_size: Size::default(),
            removable: BTreeSet::new(),
            expiry: None,
        }
    }

    pub(super) fn cursor(&self) -> u64 {
        self.cursor
    }

    pub(super) fn has_destination(&self) -> bool {
        self.destination.is_some()
    }

    pub(super) fn fed(&self) -> Size {
        self.fed_size
    }

    /// Returns the numbers from the oldest record that has not been removed to the newest.
    pub(super) fn numbers(&self) -> Range<u64> {
        let passed = [
            self.fed.keys().next(),
            self.removable.first(),
            self.expiry.as_ref().map(|expiry| &expiry.number),
        ];
        let next = self.cursor + 1;
        let oldest = passed.into_iter().flatten().min().unwrap_or(&next);
        next.min(*oldest)..self.last_number + 1
    }

    /// Whether the queue has no record, on the disk or in memory.
    pub(super) fn is_empty(&self) -> bool {
        self.numbers().is_empty()
    }

    /// Whether the disk has a record that the observer has yet to acknowledge.
    pub(super) fn depends_on_disk(&self) -> bool {
        let is_written = |number: &u64| *number <= self.last_written;
        self.cursor < self.last_written || self.expiry.is_some() || self.fed.keys().any(is_written)
    }

    /// Moves the gaps that came before the disk was first opened to after its `last_number`.
    pub(super) fn handle_first_open(&mut self, last_number: u64) {
        self.rewind();
        self.cursor = 0;
        self.expiry = None;
        self.growing.clear();
        self.last_written = last_number;
        self.last_number = last_number;
        for mut unwritten in mem::take(&mut self.unwritten).into_values() {
            self.last_number += 1;
            unwritten.record.number = self.last_number;
            self.unwritten.insert(self.last_number, unwritten);
        }
    }

    /// Takes in what a disk holds that has been opened: `unread` after the cursor, and nothing
    /// after `last_number`. Records keep their numbers, so nothing need be fed again.
    pub(super) fn handle_open(&mut self, last_number: u64, unread: Size) {
        let after_disk = self.cursor.max(self.last_written) + 1;
        let only_in_memory = self.unwritten.range(after_disk..).count() as u64;
        let acknowledged = self.removable.range(self.cursor + 1..).count() as u64;
        self.unfed = Size {
            records: (unread.records + only_in_memory).saturating_sub(acknowledged),
            bytes: unread.bytes,
        };
        self.last_written = self.last_written.max(last_number);
        self.last_number = self.last_number.max(last_number);
        self.next_stored_at = None;
        self.growing.clear();
    }

    /// Goes back to the oldest record, since a salvage may have put a gap behind the cursor.
    pub(super) fn handle_damage(&mut self) {
        let oldest = self.numbers().start;
        self.rewind();
        self.removable.clear();
        self.expiry = None;
        self.cursor = oldest - 1;
    }

    /// Leads the queue to its destination among `destinations`.
    pub(super) fn switch(&mut self, destinations: &Destinations) {
        let new = destinations.find(&self.name);
        let must_feed_again = match (&self.destination, &new) {
            (Some(old), Some(new)) => !destinations.keeps_fed_records(&self.name, old, new),
            (Some(_), None) => true,
            (None, _) => false,
        };
        self.destination = new;
        if must_feed_again {
            self.rewind();
        }
    }

    pub(super) fn handle_ack(&mut self, pass: u64, number: u64) {
        if pass == self.pass.id
            && let Some(bytes) = self.fed.remove(&number)
        {
            self.fed_size.remove_record(bytes);
            self.retire(number);
        }
    }

    /// Returns a gap for the losses of which a restart would leave no trace on the disk.
    pub(super) fn unsaved_gap(&self) -> Option<Gap> {
        let mut sum: Option<Gap> = None;
        for Unwritten { record, unsaved } in self.unwritten.values() {
            match &mut sum {
                _ if *unsaved == Some(0) => {}
                Some(sum) => sum.absorb(*unsaved),
                None => {
                    let gap = record.gap(&self.name);
                    let reason = gap.map_or(GapReason::StoreFailed, |gap| gap.reason);
                    sum = Some(Gap::new(reason, *unsaved));
                }
            }
        }
        sum
    }

    /// Sets what `hookwire status` says about the queue.
    pub(super) fn report(&self, problem: Option<&str>, damage: Option<&str>) {
        if let Some(destination) = &self.destination {
            destination.report(StoreStatus {
                waiting: self.unfed.records + u64::from(self.expiry.is_some()),
                dropped: self.dropped,
                problem: problem.map(str::to_owned),
                damage: damage.map(str::to_owned),
            });
        }
    }

    /// Forgets what has been fed, and goes back to the oldest of those records.
    fn rewind(&mut self) {
        self.pass = self.pass.next();
        let Some(&oldest) = self.fed.keys().next() else {
            return;
        };
        self.cursor = oldest - 1;
        self.next_stored_at = None;
        // The expiry is a record too, and will be read again in its turn.
        self.unfed.records += self.fed_size.records + u64::from(self.expiry.take().is_some());
        self.unfed.bytes += self.fed_size.bytes;
        self.fed.clear();
        self.fed_size = Size::default();
    }

    /// Has a record that the cursor has passed leave the memory and the disk.
    fn retire(&mut self, number: u64) {
        self.unwritten.remove(&number);
        if number <= self.last_written {
            self.removable.insert(number);
        }
    }

    fn retention(&self) -> Retention {
        match &self.destination {
            Some(destination) => destination.retention,
            None => Retention::of_former_queue(),
        }
    }
}
