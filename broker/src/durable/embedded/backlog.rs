//! One durable queue: what it admits, what it hands to its observer, and the changes that follow for the store.

use std::{collections::HashMap, sync::Arc};

use super::{
    Returned,
    disk::{Change, Content, Record, Totals},
};
use crate::{
    delivery::{Gap, Item, Observed},
    durable::{Outlet, Receipt, Retention},
    link::Stored,
};

/// How much may be with the observer's exchange. It is no less than an observer can hold unanswered.
const FED_RECORDS: usize = 4096;
const FED_BYTES: u64 = 16 << 20;

#[derive(Default)]
pub(super) struct Backlog {
    /// `None` for a plugin that is no longer configured. Its records stay until they expire.
    outlet: Option<Outlet>,
    /// What is on disk, and what will be if the staged changes are committed.
    totals: Totals,
    staged_totals: Totals,
    pub(super) staged: Vec<Change>,
    /// Losses that are not on disk yet, oldest first, one for each kind. They come after all that is.
    unwritten: Vec<Gap>,
    /// Those among the staged changes.
    staged_losses: Vec<Gap>,
    /// The last record, if it is a gap.
    open_gap: Option<Gap>,
    /// The gap that stands for what has expired and has not been fed, with the number of its record.
    expired: Option<(u64, Gap)>,
    /// That gap as a record, until it is on disk.
    unwritten_expiry: Option<Record>,
    /// Records up to this number have been fed, or have expired.
    cursor: u64,
    /// The size of each record that has been fed and not returned.
    fed: HashMap<u64, u64>,
    fed_bytes: u64,
    /// Those that are done with, and have yet to be removed from the disk.
    spent: Vec<(u64, u64)>,
    returns: Arc<Returned>,
    dropped: u64,
    /// When the record after the cursor was stored, if that is known.
    next_stored_at: Option<i64>,
}

impl Backlog {
    pub(super) fn new(outlet: Option<Outlet>, totals: Totals) -> Self {
        Self {
            outlet,
            totals,
            staged_totals: totals,
            ..Self::default()
        }
    }

    /// Starts afresh on a store that was opened again. What the observer has in hand still reaches it.
    pub(super) fn reopened(self, totals: Totals) -> Self {
        Self {
            unwritten: self.unwritten,
            dropped: self.dropped,
            ..Self::new(self.outlet, totals)
        }
    }

    /// What the last observer has in hand goes to its heir. If it has none, that stays on disk too.
    pub(super) fn lead_to(&mut self, outlet: Option<Outlet>) {
        let has_lost_observer = self.outlet.is_some() && outlet.is_none();
        self.outlet = outlet;
        if has_lost_observer {
            let totals = self.totals;
            *self = std::mem::take(self).reopened(totals);
        }
    }

    fn retention(&self) -> Retention {
        self.outlet
            .as_ref()
            .map_or_else(Retention::default, |outlet| outlet.retention)
    }

    fn unfed(&self) -> u64 {
        self.totals
            .records
            .saturating_sub((self.fed.len() + self.spent.len() + self.expired.iter().len()) as u64)
    }

    /// Stages the removal of what is done with. Call it before [`Self::admit`], so that the room counts.
    pub(super) fn stage_removals(&mut self) {
        for number in std::mem::take(&mut *self.returns.numbers.lock()) {
            let bytes = self.fed.remove(&number).unwrap_or(0);
            self.fed_bytes -= bytes;
            self.spent.push((number, bytes));
        }
        self.staged
            .extend(self.unwritten_expiry.clone().map(Change::Put));
        for &(number, bytes) in &self.spent {
            self.staged.push(Change::Remove(number));
            self.staged_totals.records = self.staged_totals.records.saturating_sub(1);
            self.staged_totals.bytes = self.staged_totals.bytes.saturating_sub(bytes);
        }
    }

    pub(super) fn admit(&mut self, item: Item, now: i64) {
        let event = match item {
            Item::Event(event) => event,
            Item::Gap(gap) => return self.lose(gap),
        };
        // An eighth more is kept for closing events, so that they are the last to be dropped.
        let limit = |max: u64| {
            if event.is_closing {
                max.saturating_add(max.div_ceil(8))
            } else {
                max
            }
        };
        let (limits, held) = (self.retention().limits, self.staged_totals);
        let is_full = held.records >= limit(limits.events)
            || held.bytes + event.encoded.len() as u64 > limit(limits.bytes);
        if is_full && held.records > 0 {
            return self.lose(Gap::new("queue_full", Some(1)));
        }
        self.stage_gaps(now);
        self.stage(Content::Event(event.encoded), now);
    }

    pub(super) fn lose(&mut self, gap: Gap) {
        self.dropped = self.dropped.saturating_add(gap.count.unwrap_or(0));
        self.keep_unwritten(gap);
    }

    fn keep_unwritten(&mut self, gap: Gap) {
        match self.unwritten.iter_mut().find(|kept| kept.is_like(&gap)) {
            Some(kept) => kept.absorb(gap.count),
            None => self.unwritten.push(gap),
        }
    }

    /// Stages the losses so far. One like the last record is added to it, so that a long overflow is one gap.
    pub(super) fn stage_gaps(&mut self, now: i64) {
        for mut gap in std::mem::take(&mut self.unwritten) {
            self.staged_losses.push(Gap::new(gap.reason, gap.count));
            let last = self.staged_totals.last_number;
            match self
                .open_gap
                .take()
                .filter(|open| last > self.cursor && open.is_like(&gap))
            {
                Some(open) => {
                    gap.absorb(open.count);
                    self.staged
                        .push(Change::Put(Record::new(last, now, Content::of(&gap))));
                }
                None => self.stage(Content::of(&gap), now),
            }
            self.open_gap = Some(gap);
        }
    }

    fn stage(&mut self, content: Content, now: i64) {
        let totals = &mut self.staged_totals;
        *totals = Totals {
            records: totals.records + 1,
            bytes: totals.bytes + content.bytes(),
            last_number: totals.last_number + 1,
        };
        self.staged
            .push(Change::Put(Record::new(totals.last_number, now, content)));
        self.open_gap = None;
    }

    pub(super) fn handle_commit(&mut self) {
        self.totals = self.staged_totals;
        self.staged.clear();
        self.staged_losses.clear();
        self.spent.clear();
        self.unwritten_expiry = None;
    }

    /// The staged events are lost. The gaps and the removals are tried again.
    pub(super) fn handle_failed_commit(&mut self) {
        let is_event = |change: &Change| {
            matches!(
                change,
                Change::Put(Record {
                    content: Some(Content::Event(_)),
                    ..
                })
            )
        };
        let lost = self.staged.drain(..).filter(is_event).count() as u64;
        (self.staged_totals, self.open_gap) = (self.totals, None);
        std::mem::take(&mut self.staged_losses)
            .into_iter()
            .for_each(|gap| self.keep_unwritten(gap));
        if lost > 0 {
            self.lose(Gap::new("store_failed", Some(lost)));
        }
    }

    fn is_expired(&self, stored_at: i64, now: i64) -> bool {
        now.saturating_sub(stored_at) > self.retention().age.as_secs().cast_signed()
    }

    fn is_connected(&self) -> bool {
        self.outlet
            .as_ref()
            .is_some_and(|outlet| outlet.sidecar.exchange().lanes().observer)
    }

    fn has_room(&self) -> bool {
        self.fed.len() < FED_RECORDS && self.fed_bytes < FED_BYTES
    }

    /// The number after which to read, if anything there may be fed or may have expired.
    pub(super) fn wants_to_read(&self, now: i64) -> Option<u64> {
        let may_have_expired = self
            .next_stored_at
            .is_none_or(|stored_at| self.is_expired(stored_at, now));
        (self.unfed() > 0 && (may_have_expired || (self.has_room() && self.is_connected())))
            .then_some(self.cursor)
    }

    /// Takes the records after the cursor as far as it can, and says whether it took any.
    pub(super) fn handle_read(&mut self, records: Vec<Record>, now: i64) -> bool {
        let (cursor, is_connected) = (self.cursor, self.is_connected());
        if records.is_empty() {
            // Fewer are on disk than were counted.
            let missing = self.unfed();
            (self.totals.records, self.staged_totals.records) =
                (self.totals.records - missing, self.totals.records - missing);
            self.lose(Gap::new("store_damaged", None));
        }
        self.next_stored_at = None;
        for record in records {
            let (number, bytes) = (record.number, record.bytes);
            let item = match record.content {
                None => Item::Gap(Gap::new("store_damaged", None)),
                Some(Content::Gap { reason, count }) => Item::Gap(Gap::new(&reason, count)),
                Some(Content::Event(encoded)) => Item::Event(Observed::new(encoded, false)),
            };
            if self.is_expired(record.stored_at, now) {
                self.expire(number, bytes, &item);
            } else if is_connected && self.has_room() {
                self.feed_expired();
                self.feed(number, bytes, item);
            } else {
                self.next_stored_at = Some(record.stored_at);
                break;
            }
            self.cursor = number;
        }
        self.cursor > cursor
    }

    /// The expired records become one gap, which takes the place of the last of them.
    fn expire(&mut self, number: u64, bytes: u64, item: &Item) {
        let count = match item {
            Item::Event(_) => Some(1),
            Item::Gap(gap) => gap.count,
        };
        self.dropped += u64::from(matches!(item, Item::Event(_)));
        let mut gap = Gap::new("expired", count);
        if let Some((earlier_number, earlier)) = self.expired.take() {
            gap.absorb(earlier.count);
            self.spent.push((earlier_number, 0));
        }
        self.staged_totals.bytes = self.staged_totals.bytes.saturating_sub(bytes);
        self.totals.bytes = self.staged_totals.bytes;
        // Dated long ago, so that it joins what expires next even after a restart.
        self.unwritten_expiry = Some(Record::new(number, 0, Content::of(&gap)));
        self.expired = Some((number, gap));
    }

    fn feed_expired(&mut self) {
        if let Some((number, gap)) = self.expired.take() {
            self.feed(number, 0, Item::Gap(gap));
        }
    }

    fn feed(&mut self, number: u64, bytes: u64, item: Item) {
        let Some(outlet) = &self.outlet else { return };
        self.fed.insert(number, bytes);
        self.fed_bytes += bytes;
        outlet.feed(item, Receipt::new(number, self.returns.clone()));
    }

    /// Once the observer has been fed all that is on disk, it gets the gaps that follow, even if they cannot be written.
    pub(super) fn feed_last_gaps(&mut self) {
        if self.unfed() > 0
            || (self.expired.is_none() && self.unwritten.is_empty())
            || !self.is_connected()
        {
            return;
        }
        self.feed_expired();
        let Some(outlet) = &self.outlet else { return };
        for gap in self.unwritten.drain(..) {
            // The exchange counts it from here on.
            self.dropped = self.dropped.saturating_sub(gap.count.unwrap_or(0));
            outlet
                .sidecar
                .exchange()
                .handle_observed(outlet.seat, Item::Gap(gap));
        }
    }

    pub(super) fn report(&self, problem: Option<&str>) {
        if let Some(outlet) = &self.outlet {
            let waiting = self.unfed() + (self.unwritten.len() + self.expired.iter().len()) as u64;
            let stored = Stored {
                waiting,
                dropped: self.dropped,
                problem: problem.map(str::to_owned),
            };
            outlet.report(stored);
        }
    }
}
