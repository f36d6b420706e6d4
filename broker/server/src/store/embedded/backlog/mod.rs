//! The state of one queue of the embedded store. A backlog does no I/O, and is handed the time.
//!
//! A record goes through these states, and is counted in [`Backlog::totals`] from the second on:
//!
//! 1. *Staged*: part of the next commit (`staging.rs`).
//! 2. *Unfed*: on the disk, after the cursor.
//! 3. *Fed*: with the observer's sidecar (`feeding.rs`).
//! 4. *Removable*: acknowledged, and waiting for a commit to remove it.
//!
//! A loss is first an *unwritten gap*, in memory. The next commit makes a record of it. While the
//! disk fails, it is fed straight from memory, once everything before it has been fed.

mod feeding;
mod staging;

use std::{
    collections::HashMap,
    mem,
    sync::Arc,
    thread::{self, Thread},
};

use hookwire_core::{item::Gap, limits::Retention};
use parking_lot::Mutex;

use super::disk::{Change, Record, Totals, UnixSeconds};
use crate::{
    sidecar::{Ack, StoreStatus},
    store::{
        QueueName,
        destination::{Destination, Destinations},
    },
};

#[derive(Default)]
pub(super) struct Backlog {
    /// `None` if the plugin is no longer configured. Its records then stay until they expire.
    destination: Option<Destination>,
    /// What is on the disk.
    totals: Totals,
    /// How many events have become gaps here.
    dropped: u64,

    /// The changes for the next commit.
    staged: Vec<Change>,
    /// What will be on the disk if that commit succeeds.
    staged_totals: Totals,
    /// The losses among the staged changes, which are kept in case the commit fails.
    staged_gaps: Vec<Gap>,
    /// The losses that have no record yet, oldest first, with like ones joined. Their place in the
    /// queue is after every record.
    unwritten_gaps: Vec<Gap>,
    /// The content of the newest record, if that is a gap.
    last_gap: Option<Gap>,

    /// Each record up to this number has been fed or has expired.
    cursor: u64,
    /// When the record after the cursor was stored, if that is known.
    next_stored_at: Option<UnixSeconds>,
    /// The size of each record that has been fed and not acknowledged, by its number.
    fed: HashMap<u64, u64>,
    /// The sum of the sizes in `fed`.
    fed_bytes: u64,
    acks: Arc<AckInbox>,
    /// The records that the next commit removes.
    removable: Vec<Removal>,

    /// The gap for all that has expired since a record was last fed.
    expiry: Option<Expiry>,
    /// That gap as a record, until a commit has written it.
    unwritten_expiry: Option<Record>,
}

/// A record that is to be removed, with the room that its removal frees.
struct Removal {
    number: u64,
    bytes: u64,
}

/// A gap that stands for expired records. On the disk it replaces the last of them.
struct Expiry {
    number: u64,
    gap: Gap,
}

impl Backlog {
    /// Returns the backlog of a queue that has `totals` on the disk. Call this on the store's
    /// thread, which the acknowledgements will then wake.
    pub(super) fn new(destination: Option<Destination>, totals: Totals) -> Self {
        Self {
            destination,
            totals,
            staged_totals: totals,
            ..Self::default()
        }
    }

    /// Forgets what has been fed, and goes back to the oldest record of a disk that holds `totals`.
    ///
    /// The backlog gets a new inbox, so a late acknowledgement of an earlier feed removes nothing.
    /// That matters after damage, when the same number may name another record.
    pub(super) fn start_over(&mut self, totals: Totals) {
        *self = Self {
            unwritten_gaps: mem::take(&mut self.unwritten_gaps),
            dropped: self.dropped,
            ..Self::new(self.destination.take(), totals)
        };
    }

    /// Leads the queue called `name` to its destination among `destinations`.
    pub(super) fn switch(&mut self, name: &QueueName, destinations: &Destinations) {
        let new = destinations.find(name);
        let must_feed_again = match (&self.destination, &new) {
            (Some(old), Some(new)) => !destinations.keeps_fed_records(name, old, new),
            (Some(_), None) => true,
            (None, _) => false,
        };
        self.destination = new;
        if must_feed_again {
            self.start_over(self.totals);
        }
    }

    /// Counts a loss, and keeps its gap for the end of the queue.
    pub(super) fn note_loss(&mut self, gap: Gap) {
        self.dropped = self.dropped.saturating_add(gap.count.unwrap_or(0));
        self.keep_unwritten(gap);
    }

    /// Sets what `hookwire status` says about the queue.
    pub(super) fn report(&self, problem: Option<&str>) {
        let Some(destination) = &self.destination else {
            return;
        };
        let gaps = self.unwritten_gaps.len() as u64 + u64::from(self.expiry.is_some());
        destination.report(StoreStatus {
            waiting: self.unfed_records() + gaps,
            dropped: self.dropped,
            problem: problem.map(str::to_owned),
            damage: None,
        });
    }

    /// Joining like gaps bounds the list, however long the disk fails.
    fn keep_unwritten(&mut self, gap: Gap) {
        for kept in &mut self.unwritten_gaps {
            if kept.is_like(&gap) {
                kept.absorb(gap.count);
                return;
            }
        }
        self.unwritten_gaps.push(gap);
    }

    fn retention(&self) -> Retention {
        match &self.destination {
            Some(destination) => destination.retention,
            None => Retention::default(),
        }
    }

    /// How many records are on the disk after the cursor.
    fn unfed_records(&self) -> u64 {
        let passed = self.fed.len() + self.removable.len() + usize::from(self.expiry.is_some());
        self.totals.records.saturating_sub(passed as u64)
    }
}

/// Collects acknowledgements from any thread, until the store's thread takes them.
struct AckInbox {
    numbers: Mutex<Vec<u64>>,
    store_thread: Thread,
}

impl AckInbox {
    fn take(&self) -> Vec<u64> {
        mem::take(&mut *self.numbers.lock())
    }
}

impl Default for AckInbox {
    fn default() -> Self {
        Self {
            numbers: Mutex::default(),
            store_thread: thread::current(),
        }
    }
}

impl Ack for AckInbox {
    fn ack(&self, number: u64) {
        self.numbers.lock().push(number);
        self.store_thread.unpark();
    }
}
