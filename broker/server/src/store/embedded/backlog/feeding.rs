//! How a backlog moves its cursor: each record that it passes is fed to the observer, or expires.
//!
//! Records are fed only while the observer is connected. Until then they stay on the disk alone,
//! where they can expire.

use std::mem;

use hookwire_core::item::{Gap, GapReason, Item};

use super::{Backlog, Expiry, Removal};
use crate::{
    sidecar::StoredRecord,
    store::{
        destination::Destination,
        embedded::disk::{Content, Record, UnixSeconds},
    },
};

/// How many records may be with the sidecar at once. This is no less than an observer can hold
/// unanswered, or an observer that answers in batches would wait for ever.
const MAX_FED_RECORDS: usize = 4096;
/// The same limit in bytes.
const MAX_FED_BYTES: u64 = 16 << 20;

impl Backlog {
    /// Returns the number to read after, if the next record could be fed or may have expired.
    pub(crate) fn wants_to_read(&self, now: UnixSeconds) -> Option<u64> {
        if self.unfed_records() == 0 {
            return None;
        }
        let may_have_expired = match self.next_stored_at {
            Some(stored_at) => self.is_expired(stored_at, now),
            None => true,
        };
        let is_worth_reading = may_have_expired || (self.can_feed_more() && self.is_connected());
        is_worth_reading.then_some(self.cursor)
    }

    /// Moves the cursor over `records` as far as it can, and returns whether the cursor has moved.
    pub(crate) fn handle_read(&mut self, records: Vec<Record>, now: UnixSeconds) -> bool {
        let cursor_before = self.cursor;
        let is_connected = self.is_connected();
        if records.is_empty() {
            self.handle_missing_records();
        }

        self.next_stored_at = None;
        for record in records {
            let number = record.number;
            if self.is_expired(record.stored_at, now) {
                self.expire(record);
            } else if is_connected && self.can_feed_more() {
                self.feed_expiry();
                self.feed(number, record.bytes, record.into_item());
            } else {
                // Knowing this record's age saves reading it again in every round.
                self.next_stored_at = Some(record.stored_at);
                break;
            }
            self.cursor = number;
        }
        self.cursor > cursor_before
    }

    /// Feeds the gaps at the end of the queue, once every record before them has been fed. The
    /// observer so hears of a loss even while the disk cannot be written.
    pub(crate) fn feed_trailing_gaps(&mut self) {
        let has_gaps = self.expiry.is_some() || !self.unwritten_gaps.is_empty();
        if !has_gaps || self.unfed_records() > 0 || !self.is_connected() {
            return;
        }
        self.feed_expiry();

        let Some(destination) = &self.destination else {
            return;
        };
        for gap in mem::take(&mut self.unwritten_gaps) {
            // The sidecar counts a gap that has no record, and `status` adds the two counts up.
            self.dropped = self.dropped.saturating_sub(gap.count.unwrap_or(0));
            destination.feed_unstored_gap(gap);
        }
    }

    /// The disk has nothing after the cursor, although the totals say that it has.
    fn handle_missing_records(&mut self) {
        self.totals.records -= self.unfed_records();
        self.staged_totals.records = self.totals.records;
        self.note_loss(Gap::new(GapReason::StoreDamaged, None));
    }

    /// Adds a record to the expiry's gap, which moves forward into that record's place.
    fn expire(&mut self, record: Record) {
        let number = record.number;
        // An expired gap's events were counted when they were lost.
        if record.is_event() {
            self.dropped += 1;
        }
        // The room is free from now on, so the removal of this record will free no more.
        self.staged_totals.bytes = self.staged_totals.bytes.saturating_sub(record.bytes);
        self.totals.bytes = self.staged_totals.bytes;

        let mut gap = Gap::new(GapReason::Expired, record.into_item().events());
        if let Some(earlier) = self.expiry.take() {
            gap.absorb(earlier.gap.count);
            self.removable.push(Removal {
                number: earlier.number,
                bytes: 0,
            });
        }
        // The record is dated 1970, so that it joins what expires next even after a restart.
        self.unwritten_expiry = Some(Record::new(number, 0, Content::of_gap(&gap)));
        self.expiry = Some(Expiry { number, gap });
    }

    fn feed_expiry(&mut self) {
        if let Some(Expiry { number, gap }) = self.expiry.take() {
            self.feed(number, 0, Item::Gap(gap));
        }
    }

    fn feed(&mut self, number: u64, bytes: u64, item: Item) {
        let Some(destination) = &self.destination else {
            return;
        };
        self.fed.insert(number, bytes);
        self.fed_bytes += bytes;
        let record = StoredRecord {
            number,
            queue: self.acks.clone(),
        };
        destination.feed(item, record);
    }

    fn is_expired(&self, stored_at: UnixSeconds, now: UnixSeconds) -> bool {
        let max_age = self.retention().age.as_secs().cast_signed();
        now.saturating_sub(stored_at) > max_age
    }

    fn is_connected(&self) -> bool {
        let destination = self.destination.as_ref();
        destination.is_some_and(Destination::is_connected)
    }

    fn can_feed_more(&self) -> bool {
        self.fed.len() < MAX_FED_RECORDS && self.fed_bytes < MAX_FED_BYTES
    }
}
