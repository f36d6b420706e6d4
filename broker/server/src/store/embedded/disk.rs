//! What the embedded store needs of a database: numbered records in named queues.
//!
//! All of the store's files are behind [`Disk`], so that a test can put a failing or a simulated
//! one in its place. A disk knows nothing of limits, expiry or observers.

use std::{collections::HashMap, ops::Range};

use anyhow::Result;
use bytes::Bytes;
use hookwire_core::{
    id,
    item::{Gap, GapReason},
};

use crate::store::QueueName;

/// A time on the wall clock. The age of a record must outlast the process that stored it.
pub(crate) type UnixSeconds = i64;

/// A database of queues. The store has a thread to itself, so these calls may block.
pub(crate) trait Disk: Send {
    /// Opens the database, for the first time or after it has closed itself.
    ///
    /// Damage is not an error. The disk keeps each intact record under its number, and stores a gap
    /// wherever records may be missing. A gap at the end of a queue gets a number that comes after
    /// those in [`Expected::held`].
    fn open(&mut self, expected: &Expected) -> Result<Contents>;

    /// Returns `false` before the database is opened, and after any call has met damage.
    fn is_open(&self) -> bool;

    /// Closes the database if something else has deleted, replaced or changed its files.
    fn check(&mut self);

    /// Makes all of the changes, in order, or none. Once this returns, they survive a power cut,
    /// unless the database has closed itself. A full disk still takes a few removals at a time.
    fn commit(&mut self, changes: &[(&QueueName, &[Change])]) -> Result<()>;

    /// Returns the records after number `after`, in order. The read stops at `limit.records`, or
    /// with the record that reaches `limit.bytes`.
    fn read(&mut self, queue: &QueueName, after: u64, limit: Size) -> Result<Vec<Record>>;

    /// Returns how much the queue holds after number `after`.
    fn size_after(&mut self, queue: &QueueName, after: u64) -> Result<Size>;

    /// Returns the room for more records.
    fn room(&mut self) -> Result<Room>;

    /// Finds out whether a commit of this many bytes would succeed. No queue changes.
    fn probe(&mut self, bytes: u64) -> Result<()>;

    /// Gives some unused room back to the system, and returns whether there is more to give.
    fn tidy(&mut self) -> Result<bool>;

    /// Overwrites whatever is left of the records that have been removed.
    fn scrub(&mut self) -> Result<()>;

    /// Says that no record is needed any more, although the removals have failed. The disk may
    /// then discard its files and close.
    fn discard(&mut self) -> Result<()>;

    /// Closes the database for an orderly stop. Dropping a disk is like a crash.
    fn close(&mut self);
}

/// What the store knows of its queues, which tells a disk whom damage concerns.
#[derive(Debug, Default)]
pub(crate) struct Expected {
    /// The queues in the configuration.
    pub(crate) configured: Vec<QueueName>,
    /// The queues in which the previous broker may have left records, so that there must be a
    /// database. This is empty once the disk has been opened.
    pub(crate) earlier: Vec<QueueName>,
    /// For each queue, the numbers from its oldest record that is still needed to its newest. A
    /// queue that is left out is empty. This is `None` until the disk has been opened once.
    pub(crate) held: Option<HashMap<QueueName, Range<u64>>>,
}

/// What a disk held when it was opened.
#[derive(Debug, Default)]
pub(crate) struct Contents {
    /// The number of the newest record in each queue that has any.
    pub(crate) last_numbers: Vec<(QueueName, u64)>,
    pub(crate) damage: Option<Damage>,
}

/// Damage that a disk has worked around.
#[derive(Debug)]
pub(crate) struct Damage {
    /// The words for `status`.
    pub(crate) message: String,
    /// The queues that have been given a gap.
    pub(crate) queues: Vec<QueueName>,
}

/// An amount of records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Size {
    pub(crate) records: u64,
    pub(crate) bytes: u64,
}

impl Size {
    pub(super) fn add_record(&mut self, bytes: u64) {
        self.records += 1;
        self.bytes += bytes;
    }

    pub(super) fn remove_record(&mut self, bytes: u64) {
        self.records = self.records.saturating_sub(1);
        self.bytes = self.bytes.saturating_sub(bytes);
    }
}

/// The room on a disk, in bytes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Room {
    /// What new records can use.
    pub(crate) free: u64,
    /// The size of the whole disk.
    pub(crate) capacity: u64,
    /// Whether the disk is nearly full, so that `free` is mostly the store's own reserve.
    pub(crate) is_short: bool,
}

/// One change to one queue.
#[derive(Debug)]
pub(crate) enum Change {
    /// Adds a record, or replaces the one with the same number.
    Put(Record),
    /// Removes the record with this number, if there is one.
    Remove(u64),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Record {
    /// The record's place in its queue, counted from 1.
    pub(crate) number: u64,
    pub(crate) stored_at: UnixSeconds,
    /// `None` if the disk has found the record damaged.
    pub(crate) content: Option<Content>,
    /// The size that the record counts for. A damaged record still takes up its room.
    pub(crate) bytes: u64,
}

impl Record {
    pub(super) fn new(number: u64, stored_at: UnixSeconds, content: Content) -> Self {
        Self {
            number,
            stored_at,
            bytes: content.bytes(),
            content: Some(content),
        }
    }

    /// Returns the gap that the observer gets for this record of `queue`, unless it is an event.
    /// The gap has the same id each time.
    pub(super) fn gap(&self, queue: &QueueName) -> Option<Gap> {
        let (mut gap, stored_id) = match &self.content {
            Some(Content::Event(_)) => return None,
            Some(Content::Gap { reason, count, id }) => {
                (Gap::new(GapReason::named(reason), *count), id.clone())
            }
            // The record may have been a gap for any number of events.
            None => (Gap::new(GapReason::StoreDamaged, None), None),
        };
        gap.id = stored_id.or_else(|| {
            let place = format!("{} {}", self.number, self.stored_at);
            Some(id::derived(&[&queue.plugin, &queue.profile, &place]))
        });
        Some(gap)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Content {
    /// An event as its observer will get it, with the plugin's `fields` and `capture` applied.
    Event(Bytes),
    Gap {
        /// The reason is kept as text, since another version may have written an unknown one.
        reason: String,
        count: Option<u64>,
        /// The first release stored no id.
        id: Option<String>,
    },
}

impl Content {
    /// Returns the content for `gap`, with a new id unless the gap has one.
    pub(super) fn of_gap(gap: &Gap) -> Self {
        Self::Gap {
            reason: gap.reason.name().to_owned(),
            count: gap.count,
            id: Some(gap.id.clone().unwrap_or_else(id::random)),
        }
    }

    /// The size that counts against the queue's limit. A gap counts for nothing, so that there is
    /// always room for one.
    pub(super) fn bytes(&self) -> u64 {
        match self {
            Self::Event(encoded) => encoded.len() as u64,
            Self::Gap { .. } => 0,
        }
    }
}
