//! How a backlog prepares its part of a commit, and what it does with the outcome.
//!
//! An arrival gets its number only when its commit has succeeded, so a commit can be tried again in
//! another form, or after a salvage. Each round ends with no arrivals left.

use std::mem;

use hookwire_core::item::{Gap, GapReason, Item, ObservedEvent};

use super::{Backlog, NumberedGap, Unwritten};
use crate::store::embedded::{
    disk::{Change, Content, Record, Size, UnixSeconds},
    sharing::DiskShare,
};

/// The size of the event that a queue must have room for to count as working.
const SMALL_EVENT_BYTES: u64 = 4096;

/// Which of a backlog's changes a commit makes. The unwritten gaps are always among them.
#[derive(Clone, Copy)]
pub(crate) enum Part {
    All,
    /// No arrivals, and at most this many removals.
    Removals(usize),
}

impl Part {
    fn max_removals(self) -> usize {
        match self {
            Self::All => usize::MAX,
            Self::Removals(count) => count,
        }
    }
}

impl Backlog {
    /// Adds an item to the end of the queue. An event becomes a gap if the queue is full, or if
    /// `disk` has no room for it.
    pub(crate) fn stage(&mut self, item: Item, disk: &mut DiskShare, now: UnixSeconds) {
        let event = match item {
            Item::Event(event) => event,
            Item::Gap(gap) => return self.note_loss(&gap, now),
        };
        let bytes = event.encoded.len() as u64;
        if !self.is_within_limits(&event) {
            self.note_loss(&Gap::new(GapReason::QueueFull, Some(1)), now);
        } else if !disk.admits(self.held(), bytes) {
            self.refused_bytes = bytes;
            self.note_loss(&Gap::new(GapReason::StoreFailed, Some(1)), now);
        } else {
            disk.take(bytes);
            self.refused_bytes = 0;
            self.arriving.add_record(bytes);
            self.arrivals.push(Item::Event(event));
        }
    }

    /// Whether `disk` would take a small event, and one like the last that it refused.
    pub(crate) fn has_room(&self, disk: &DiskShare) -> bool {
        disk.admits(self.held(), self.refused_bytes.max(SMALL_EVENT_BYTES))
    }

    /// The size of the events that the next commit adds.
    pub(crate) fn arriving(&self) -> Size {
        self.arriving
    }

    /// Whether there are gaps to write, or records to remove.
    pub(crate) fn has_upkeep(&self) -> bool {
        !self.unwritten.is_empty() || self.has_removals()
    }

    pub(crate) fn has_removals(&self) -> bool {
        !self.removable.is_empty()
    }

    pub(crate) fn changes(&self, part: Part, now: UnixSeconds) -> Vec<Change> {
        // Removals come first, so that the other changes can use the room that they free.
        let mut changes = Vec::new();
        for &number in self.removable.iter().take(part.max_removals()) {
            changes.push(Change::Remove(number));
        }
        for unwritten in self.unwritten.values() {
            changes.push(Change::Put(unwritten.record.clone()));
        }
        if let Part::All = part {
            for (number, item) in (self.last_number + 1..).zip(&self.arrivals) {
                let content = match item {
                    Item::Event(event) => Content::Event(event.encoded.clone()),
                    Item::Gap(gap) => Content::of_gap(gap),
                };
                changes.push(Change::Put(Record::new(number, now, content)));
            }
        }
        changes
    }

    /// Notes that the [changes](Self::changes) of `part` are on the disk.
    pub(crate) fn handle_commit(&mut self, part: Part) {
        for _ in 0..part.max_removals().min(self.removable.len()) {
            self.removable.pop_first();
        }
        if let Some(&number) = mem::take(&mut self.unwritten).keys().next_back() {
            self.last_written = self.last_written.max(number);
        }
        if let Part::Removals(_) = part {
            return;
        }

        self.arriving = Size::default();
        for item in mem::take(&mut self.arrivals) {
            self.last_number += 1;
            self.last_written = self.last_number;
            self.unfed.add_record(item.bytes() as u64);
            let number = self.last_number;
            match item {
                Item::Event(_) => self.growing.clear(),
                Item::Gap(gap) => self.growing.push(NumberedGap { number, gap }),
            }
        }
    }

    /// Turns the events that could not be committed into a gap.
    pub(crate) fn give_up_arrivals(&mut self, now: UnixSeconds) {
        let lost_events = mem::take(&mut self.arriving).records;
        let arrivals = mem::take(&mut self.arrivals);
        if lost_events > 0 {
            self.note_loss(&Gap::new(GapReason::StoreFailed, Some(lost_events)), now);
        }
        // These losses were counted when they arrived.
        for item in arrivals {
            if let Item::Gap(gap) = item {
                self.append_gap(&gap, now);
            }
        }
    }

    /// Counts a loss, and puts its gap at the end of the queue. Like gaps that stand together are
    /// joined, so a long overflow is one gap, and a failing disk leaves few gaps in memory.
    pub(super) fn note_loss(&mut self, gap: &Gap, now: UnixSeconds) {
        self.dropped = self.dropped.saturating_add(gap.count.unwrap_or(0));
        if gap.reason == GapReason::StoreFailed && gap.count.is_some() {
            self.failed_at = Some(now);
        }
        if self.arrivals.is_empty() {
            return self.append_gap(gap, now);
        }
        for item in self.arrivals.iter_mut().rev() {
            match item {
                Item::Gap(kept) if kept.is_like(gap) => return kept.absorb(gap.count),
                Item::Gap(_) => {}
                Item::Event(_) => break,
            }
        }
        self.arrivals.push(Item::Gap(with_new_id(gap)));
    }

    fn append_gap(&mut self, gap: &Gap, now: UnixSeconds) {
        let like = self.growing.iter_mut().find(|kept| kept.gap.is_like(gap));
        let record = if let Some(kept) = like {
            kept.gap.absorb(gap.count);
            Record::new(kept.number, now, Content::of_gap(&kept.gap))
        } else {
            self.last_number += 1;
            self.unfed.add_record(0);
            let number = self.last_number;
            let gap = with_new_id(gap);
            let record = Record::new(number, now, Content::of_gap(&gap));
            self.growing.push(NumberedGap { number, gap });
            record
        };
        self.keep_unwritten(record, gap.count);
    }

    /// Has `record` replace the one with its number. The disk has no trace of `newly_lost` events.
    pub(super) fn keep_unwritten(&mut self, record: Record, newly_lost: Option<u64>) {
        let earlier = self.unsaved_at(record.number);
        let unsaved = earlier.zip(newly_lost).map(|(a, b)| a.saturating_add(b));
        self.unwritten
            .insert(record.number, Unwritten { record, unsaved });
    }

    pub(super) fn unsaved_at(&self, number: u64) -> Option<u64> {
        let unwritten = self.unwritten.get(&number);
        unwritten.map_or(Some(0), |unwritten| unwritten.unsaved)
    }

    /// What counts against the queue's limits.
    fn held(&self) -> Size {
        let parts = [self.unfed, self.fed_size, self.arriving];
        Size {
            records: parts.iter().map(|part| part.records).sum(),
            bytes: parts.iter().map(|part| part.bytes).sum(),
        }
    }

    fn is_within_limits(&self, event: &ObservedEvent) -> bool {
        let held = self.held();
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
}

fn with_new_id(gap: &Gap) -> Gap {
    Gap {
        id: Some(hookwire_core::id::random()),
        ..Gap::new(gap.reason, gap.count)
    }
}

/// Closing events may exceed a limit by an eighth, so that they are the last to be dropped.
fn with_closing_reserve(limit: u64) -> u64 {
    limit.saturating_add(limit.div_ceil(8))
}
