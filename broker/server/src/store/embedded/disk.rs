//! What the embedded store needs of a database: numbered records in named queues.
//!
//! A [`Disk`] knows nothing of limits, expiry or observers. The tests put a failing one in its
//! place.

use anyhow::Result;
use bytes::Bytes;
use hookwire_core::item::{Gap, GapReason, Item, ObservedEvent};

use crate::store::QueueName;

/// A time on the wall clock. The age of a record must outlast the process that stored it.
pub(super) type UnixSeconds = i64;

/// A database of queues. One thread uses it, so its calls may block.
pub(super) trait Disk: Send {
    /// Opens the database, for the first time or after an error. Damage is not an error: the disk
    /// works around it, and reports it in [`Contents::damage`].
    fn open(&mut self) -> Result<Contents>;

    /// Returns `false` before the database is opened, and after an error that only opening it again
    /// can fix.
    fn is_open(&self) -> bool;

    /// Makes all of the changes, in order, or none. Once this returns, they survive a power cut.
    fn commit(&mut self, changes: &[(&QueueName, &[Change])]) -> Result<()>;

    /// Returns the records after number `after`, in order. The read stops at `max_records`, or with
    /// the record that reaches `max_bytes`.
    fn read(
        &mut self,
        queue: &QueueName,
        after: u64,
        max_records: usize,
        max_bytes: u64,
    ) -> Result<Vec<Record>>;
}

/// What a disk held when it was opened.
#[derive(Debug, Default)]
pub(super) struct Contents {
    pub(super) queues: Vec<(QueueName, Totals)>,
    /// The words for `status`, if committed records may be missing.
    pub(super) damage: Option<String>,
}

/// How much a queue holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Totals {
    pub(super) records: u64,
    pub(super) bytes: u64,
    /// The number of the newest record. The next record gets the number after it.
    pub(super) last_number: u64,
}

/// One change to one queue.
#[derive(Debug)]
pub(super) enum Change {
    /// Adds a record, or replaces the one with the same number.
    Put(Record),
    /// Removes the record with this number, if there is one.
    Remove(u64),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Record {
    /// The record's place in its queue, counted from 1.
    pub(super) number: u64,
    pub(super) stored_at: UnixSeconds,
    /// `None` if the disk has found the record damaged.
    pub(super) content: Option<Content>,
    /// The size that the record counts for. A damaged record still takes up its room.
    pub(super) bytes: u64,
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

    pub(super) fn is_event(&self) -> bool {
        matches!(self.content, Some(Content::Event(_)))
    }

    /// Returns what the observer gets for this record.
    pub(super) fn into_item(self) -> Item {
        match self.content {
            // Whether an event is a closing one matters only on its way into a full queue.
            Some(Content::Event(encoded)) => Item::Event(ObservedEvent::new(encoded, false)),
            Some(Content::Gap { reason, count }) => {
                Item::Gap(Gap::new(GapReason::named(&reason), count))
            }
            // The record may have been a gap for any number of events.
            None => Item::Gap(Gap::new(GapReason::StoreDamaged, None)),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Content {
    /// An event as its observer will get it, with the plugin's `fields` and `capture` applied.
    Event(Bytes),
    /// A gap. The reason is kept as text, since another version may have written an unknown one.
    Gap { reason: String, count: Option<u64> },
}

impl Content {
    pub(super) fn of_gap(gap: &Gap) -> Self {
        Self::Gap {
            reason: gap.reason.name().to_owned(),
            count: gap.count,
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
