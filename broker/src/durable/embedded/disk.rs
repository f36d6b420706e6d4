//! What the embedded store needs of a disk.

use anyhow::Result;
use bytes::Bytes;

use crate::{delivery::Gap, durable::QueueName};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Content {
    /// As its observer will get it, so with its `fields` and `capture` applied.
    Event(Bytes),
    Gap {
        reason: String,
        count: Option<u64>,
    },
}

impl Content {
    pub(super) fn of(gap: &Gap) -> Self {
        Self::Gap {
            reason: gap.reason.to_owned(),
            count: gap.count,
        }
    }

    /// What it counts for against its queue's limit. Gaps count for nothing, so that there is always room for one.
    pub(super) fn bytes(&self) -> u64 {
        match self {
            Self::Event(encoded) => encoded.len() as u64,
            Self::Gap { .. } => 0,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Record {
    /// Its place in its queue, counted from 1.
    pub(super) number: u64,
    /// When it was stored, in Unix seconds.
    pub(super) stored_at: i64,
    /// `None` if the store finds it damaged.
    pub(super) content: Option<Content>,
    /// What it counted for when it was stored.
    pub(super) bytes: u64,
}

impl Record {
    pub(super) fn new(number: u64, stored_at: i64, content: Content) -> Self {
        Self {
            number,
            stored_at,
            bytes: content.bytes(),
            content: Some(content),
        }
    }
}

#[derive(Debug)]
pub(super) enum Change {
    /// Adds a record, or replaces the one with its number.
    Put(Record),
    Remove(u64),
}

/// What a queue holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Totals {
    pub(super) records: u64,
    pub(super) bytes: u64,
    pub(super) last_number: u64,
}

/// What a disk held when it was opened.
#[derive(Debug, Default)]
pub(super) struct Contents {
    pub(super) queues: Vec<(QueueName, Totals)>,
    /// Set if committed records may be missing, with the words for `status`.
    pub(super) damage: Option<String>,
}

/// Numbered records in named queues. One thread uses it, so its calls may block.
pub(super) trait Disk: Send {
    /// Opens it, or opens it again after an error. Damage is worked around and reported, and is not itself an error.
    fn open(&mut self) -> Result<Contents>;

    /// False before it is opened, and after an error that only opening it again can mend.
    fn is_open(&self) -> bool;

    /// Makes all of the changes, in order, or none. They survive a power cut once it returns.
    fn commit(&mut self, changes: &[(&QueueName, &[Change])]) -> Result<()>;

    /// The records after number `after`, in order: up to `count`, and no more once they have `bytes`.
    fn read(
        &mut self,
        queue: &QueueName,
        after: u64,
        count: usize,
        bytes: u64,
    ) -> Result<Vec<Record>>;
}
