//! How a backlog moves its cursor: each record that it passes is fed to the observer, or expires.
//!
//! Records are fed only while the observer is connected. Until then they stay on the disk alone,
//! where they can expire.

use std::{collections::BTreeMap, time::Duration};

use hookwire_core::item::{Gap, GapReason, Item, ObservedEvent};

use super::{Backlog, NumberedGap};
use crate::{
    sidecar::{Staged, StoredRecord},
    store::{
        destination::Destination,
        embedded::disk::{Content, Record, Size, UnixSeconds},
    },
};

/// How much is read for one queue in one round, so that each queue gets its turn. With less, one
/// source could add records faster than its observer is fed.
const MAX_READ: Size = Size {
    records: 4096,
    bytes: 4 << 20,
};

impl Backlog {
    /// Whether the queue has something that may be fed or may expire.
    pub(crate) fn is_waiting(&self) -> bool {
        self.cursor < self.last_number || self.expiry.is_some()
    }

    /// Whether the next records must come from the disk.
    pub(crate) fn is_behind_disk(&self) -> bool {
        self.cursor < self.last_written
    }

    /// Returns how much to read after the cursor, if that could move the queue on. `allowance` is
    /// how much more may be fed.
    pub(crate) fn wants_to_read(&self, allowance: Size, now: UnixSeconds) -> Option<Size> {
        if !self.is_waiting() {
            return None;
        }
        if self
            .next_stored_at
            .is_some_and(|at| self.is_expired(at, now))
        {
            return Some(MAX_READ);
        }
        if self.can_feed(allowance) {
            return Some(Size {
                records: allowance.records.min(MAX_READ.records),
                bytes: allowance.bytes.min(MAX_READ.bytes),
            });
        }
        // One record shows when the queue will next have something to expire.
        let one_record = Size {
            records: 1,
            bytes: 1,
        };
        (self.next_stored_at.is_none() && self.cursor < self.last_number).then_some(one_record)
    }

    /// Has the next round read again, even if the observer has left by then.
    pub(crate) fn handle_read_failure(&mut self) {
        self.next_stored_at = None;
    }

    /// Moves the cursor as far as it can over `on_disk`, which are the disk's next records, and
    /// over the unwritten gaps among them. Returns whether there may be more to do at once.
    pub(crate) fn handle_read(
        &mut self,
        on_disk: Vec<Record>,
        mut allowance: Size,
        now: UnixSeconds,
        staged: &mut Staged,
    ) -> bool {
        let cursor_before = self.cursor;
        let end = on_disk.last().map_or(self.last_number, |last| last.number);
        let mut can_feed = self.can_feed(allowance);

        self.next_stored_at = None;
        for record in self.with_unwritten(on_disk, end) {
            let number = record.number;
            if self.removable.contains(&number) {
                // The record was acknowledged before the cursor went back.
            } else if self.is_expired(record.stored_at, now) {
                self.expire(&record);
            } else if !can_feed {
                // Knowing this record's age saves reading it again in every round.
                self.next_stored_at = Some(record.stored_at);
                return self.cursor > cursor_before;
            } else if self.expiry.is_some() {
                self.finish_expiry(now);
                return true;
            } else {
                allowance.remove_record(record.bytes);
                can_feed = allowance.records > 0 && allowance.bytes > 0;
                self.feed(record, now, staged);
            }
            self.cursor = number;
            // A gap must not grow once it has been fed: the observer has the old count.
            self.growing.retain(|kept| kept.number > number);
        }

        self.cursor = end;
        if self.cursor < self.last_number {
            // After a record that has expired, the next one probably has too.
            self.next_stored_at = self.expiry.as_ref().map(|_| 0);
            return true;
        }
        self.handle_end(can_feed, now) || self.cursor > cursor_before
    }

    /// Returns the records after the cursor and up to number `end`.
    fn with_unwritten(&self, on_disk: Vec<Record>, end: u64) -> Vec<Record> {
        if self.unwritten.is_empty() {
            return on_disk;
        }
        let mut records = BTreeMap::new();
        let unwritten = self.unwritten.range(self.cursor + 1..);
        let unwritten = unwritten.map(|(_, unwritten)| unwritten.record.clone());
        for record in on_disk.into_iter().chain(unwritten) {
            if record.number <= end {
                records.insert(record.number, record);
            }
        }
        records.into_values().collect()
    }

    /// The cursor has reached the newest record. Returns whether there is a new gap to feed.
    fn handle_end(&mut self, can_feed: bool, now: UnixSeconds) -> bool {
        let has_missed_records = std::mem::take(&mut self.unfed).records > 0;
        self.growing.clear();
        if has_missed_records {
            self.note_loss(&Gap::new(GapReason::StoreDamaged, None), now);
            return true;
        }
        let is_expiry_due = can_feed && self.expiry.is_some();
        if is_expiry_due {
            self.finish_expiry(now);
        }
        is_expiry_due
    }

    /// Adds a record to the expiry's gap, which moves forward into that record's place.
    fn expire(&mut self, record: &Record) {
        let number = record.number;
        self.unfed.remove_record(record.bytes);
        let stored_gap = record.gap(&self.name);
        // An expired gap's events were counted when they were lost.
        self.dropped += u64::from(stored_gap.is_none());

        let mut gap = Gap::new(GapReason::Expired, Some(1));
        let mut unsaved = Some(0);
        if let Some(stored_gap) = stored_gap {
            if self.expiry.is_none() {
                // The observer may have seen this gap, so it keeps its id while it is alone.
                self.expiry = Some(NumberedGap {
                    number,
                    gap: stored_gap,
                });
                return;
            }
            gap.count = stored_gap.count;
        }
        if let Some(earlier) = self.expiry.take() {
            gap.absorb(earlier.gap.count);
            unsaved = self.unsaved_at(earlier.number);
            self.retire(earlier.number);
        }
        // The record is dated 1970, so that it joins what expires next even after a restart.
        self.keep_unwritten(Record::new(number, 0, Content::of_gap(&gap)), unsaved);
        self.expiry = Some(NumberedGap { number, gap });
    }

    /// Makes the expiry an ordinary gap of today, which is the next record to be fed. A commit
    /// comes in between, so the disk has the id that the observer will get.
    fn finish_expiry(&mut self, now: UnixSeconds) {
        if let Some(NumberedGap { number, gap }) = self.expiry.take() {
            self.keep_unwritten(Record::new(number, now, Content::of_gap(&gap)), Some(0));
            self.unfed.add_record(0);
            self.cursor = number - 1;
        }
    }

    fn feed(&mut self, record: Record, now: UnixSeconds, staged: &mut Staged) {
        let Some(destination) = &self.destination else {
            return;
        };
        let item = match (record.gap(&self.name), record.content) {
            (Some(gap), _) => Item::Gap(gap),
            // Whether an event is a closing one matters only on its way into a full queue.
            (None, Some(Content::Event(encoded))) => {
                Item::Event(ObservedEvent::new(encoded, false))
            }
            (None, _) => Item::Gap(Gap::new(GapReason::StoreDamaged, None)),
        };
        self.unfed.remove_record(record.bytes);
        self.fed.insert(record.number, record.bytes);
        self.fed_size.add_record(record.bytes);
        let stored = StoredRecord {
            number: record.number,
            queue: self.pass.clone(),
        };
        let seconds = now.saturating_sub(record.stored_at).max(0);
        destination.feed(
            item,
            stored,
            Duration::from_secs(seconds.cast_unsigned()),
            staged,
        );
    }

    fn is_expired(&self, stored_at: UnixSeconds, now: UnixSeconds) -> bool {
        let max_age = self.retention().age.as_secs().cast_signed();
        now.saturating_sub(stored_at) > max_age
    }

    fn can_feed(&self, allowance: Size) -> bool {
        let destination = self.destination.as_ref();
        allowance.records > 0
            && allowance.bytes > 0
            && destination.is_some_and(Destination::is_connected)
    }
}
