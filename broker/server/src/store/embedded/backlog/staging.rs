//! How a backlog prepares its part of a commit, and what it does with the outcome.
//!
//! Each commit calls, in this order: [`Backlog::stage_removals`], [`Backlog::stage_arrival`] for
//! each arrival, [`Backlog::stage_gaps`], and then [`Backlog::handle_commit`] or
//! [`Backlog::handle_failed_commit`]. Between commits nothing is staged.

use std::mem;

use hookwire_core::item::{Gap, GapReason, Item, ObservedEvent};

use super::{Backlog, Removal};
use crate::store::embedded::disk::{Change, Content, Record, UnixSeconds};

impl Backlog {
    /// Stages the removal of the records that have been acknowledged or have expired.
    pub(crate) fn stage_removals(&mut self) {
        for number in self.acks.take() {
            let bytes = self.fed.remove(&number).unwrap_or(0);
            self.fed_bytes -= bytes;
            self.removable.push(Removal { number, bytes });
        }

        // The expiry's gap may have been fed and acknowledged already. Its record is therefore put
        // before the removals, so that it does not come back after its own.
        if let Some(record) = &self.unwritten_expiry {
            self.staged.push(Change::Put(record.clone()));
        }
        for removal in &self.removable {
            self.staged.push(Change::Remove(removal.number));
            let totals = &mut self.staged_totals;
            totals.records = totals.records.saturating_sub(1);
            totals.bytes = totals.bytes.saturating_sub(removal.bytes);
        }
    }

    /// Stages an item at the end of the queue. An event that finds the queue full becomes a gap.
    pub(crate) fn stage_arrival(&mut self, item: Item, now: UnixSeconds) {
        match item {
            Item::Gap(gap) => self.note_loss(gap),
            Item::Event(event) if self.has_room_for(&event) => {
                // The losses so far happened before this event, so their gaps go first.
                self.stage_gaps(now);
                self.stage_record(Content::Event(event.encoded), now);
            }
            Item::Event(_) => self.note_loss(Gap::new(GapReason::QueueFull, Some(1))),
        }
    }

    /// Stages the unwritten gaps. A gap that is like the newest record is added to that record, so
    /// that a long overflow is one gap.
    pub(crate) fn stage_gaps(&mut self, now: UnixSeconds) {
        for mut gap in mem::take(&mut self.unwritten_gaps) {
            self.staged_gaps.push(Gap::new(gap.reason, gap.count));

            // A gap must not grow once it has been fed: the observer has the old count.
            let last_number = self.staged_totals.last_number;
            let is_last_unfed = last_number > self.cursor;
            match &self.last_gap {
                Some(last) if is_last_unfed && last.is_like(&gap) => {
                    gap.absorb(last.count);
                    let record = Record::new(last_number, now, Content::of_gap(&gap));
                    self.staged.push(Change::Put(record));
                }
                _ => self.stage_record(Content::of_gap(&gap), now),
            }
            self.last_gap = Some(gap);
        }
    }

    pub(crate) fn staged_changes(&self) -> &[Change] {
        &self.staged
    }

    /// Notes that the staged changes are on the disk.
    pub(crate) fn handle_commit(&mut self) {
        self.totals = self.staged_totals;
        self.staged.clear();
        self.staged_gaps.clear();
        self.removable.clear();
        self.unwritten_expiry = None;
    }

    /// Turns the staged events into a gap. The next commit tries the gaps and removals again.
    pub(crate) fn handle_failed_commit(&mut self) {
        let mut lost_events = 0;
        for change in self.staged.drain(..) {
            if matches!(change, Change::Put(record) if record.is_event()) {
                lost_events += 1;
            }
        }
        self.staged_totals = self.totals;
        self.last_gap = None;

        // These losses were counted when they were first noted.
        for gap in mem::take(&mut self.staged_gaps) {
            self.keep_unwritten(gap);
        }
        if lost_events > 0 {
            self.note_loss(Gap::new(GapReason::StoreFailed, Some(lost_events)));
        }
    }

    fn has_room_for(&self, event: &ObservedEvent) -> bool {
        let held = self.staged_totals;
        // An event that is alone may be larger than the whole queue, and still pass.
        if held.records == 0 {
            return true;
        }
        let mut limits = self.retention().limits;
        if event.is_closing {
            limits.events = with_closing_reserve(limits.events);
            limits.bytes = with_closing_reserve(limits.bytes);
        }
        held.records < limits.events && held.bytes + event.encoded.len() as u64 <= limits.bytes
    }

    fn stage_record(&mut self, content: Content, now: UnixSeconds) {
        let totals = &mut self.staged_totals;
        totals.records += 1;
        totals.bytes += content.bytes();
        totals.last_number += 1;

        let record = Record::new(totals.last_number, now, content);
        self.staged.push(Change::Put(record));
        self.last_gap = None;
    }
}

/// Closing events may exceed a limit by an eighth, so that they are the last to be dropped.
fn with_closing_reserve(limit: u64) -> u64 {
    limit.saturating_add(limit.div_ceil(8))
}
