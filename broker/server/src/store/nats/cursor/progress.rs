//! How far one share's observer has got in one stream. This does no I/O.
//!
//! A message is *settled* once the observer has answered it or the gap in its place, or once it has
//! turned out to belong to another share. An observer may leave one message unanswered for hours
//! while it answers later ones, so the settled numbers are a set, and only the others ever repeat.

use std::{collections::BTreeMap, mem};

use hookwire_core::item::GapReason;

use super::{
    ranges::Ranges,
    saved::{FORMAT, SavedCursor, Share, Stamp},
};

/// The number under which an owed gap is fed. JetStream numbers messages from 1.
const OWED_GAP: u64 = 0;

#[derive(Clone)]
pub(crate) struct Progress {
    /// The identity of the stream.
    pub(crate) stream: String,
    pub(crate) share: Share,
    /// Whether the stream is drained, and about to be deleted.
    pub(crate) is_finished: bool,
    settled: Ranges,
    /// What was settled under other values of `consume`, each for its own partitions only.
    inherited: Vec<(Share, Ranges)>,
    /// The number of the first message that has not been passed.
    next: u64,
    /// The end of the messages that each unanswered item stands for, by the item's number.
    unanswered: BTreeMap<u64, u64>,
    newest_read: Option<Stamp>,
    /// The newest message that the stream is known to have had.
    newest: Option<Stamp>,
    has_reused_numbers: bool,
    /// Where the reader last heard that the stream ends. A consumer may overstate that, so only
    /// `newest` can prove a loss.
    estimated_end: u64,
    /// A loss of unknown size, of which the observer must be told.
    owed_gap: Option<GapReason>,
    /// Whether there has been another such loss since that gap was fed.
    is_owed_again: bool,
    /// The expired messages before this number have been counted for `status`.
    counted_until: u64,
}

impl Progress {
    /// Goes on from the cursors that were saved for streams of this one's name, by any share. If
    /// those belong to an earlier stream, that was deleted with whatever it held.
    pub(crate) fn resume(stream: &str, share: Share, partitions: u32, all: &[SavedCursor]) -> Self {
        let mut progress = Self::new(stream, share);
        for saved in all {
            if !saved.share.overlaps(share, partitions) || saved.stream != stream {
                continue;
            }
            if let Some(reason) = &saved.owed_gap
                && (saved.share == share || !all.iter().any(|other| other.share == share))
            {
                progress.owe_gap(GapReason::named(reason));
            }
            let settled = Ranges::from_runs(&saved.settled);
            if saved.share == share {
                progress.settled = settled;
                progress.newest_read = saved.newest_read;
                progress.newest = saved.newest;
                progress.has_reused_numbers = saved.has_reused_numbers;
            } else {
                progress.inherited.push((saved.share, settled));
            }
        }
        if progress.has_reused_numbers {
            progress.inherited.clear();
        }
        for partition in (0..partitions).filter(|partition| share.covers(*partition)) {
            let mut readers = all.iter().filter(|saved| saved.share.covers(partition));
            if readers.clone().count() > 0 && readers.all(|saved| saved.stream != stream) {
                progress.owe_gap(GapReason::StoreDamaged);
            }
        }
        progress.settle_before(progress.first_not_inherited(partitions));
        progress
    }

    /// Returns the progress of an observer that has had nothing from the stream.
    pub(crate) fn new(stream: &str, share: Share) -> Self {
        Self {
            stream: stream.to_owned(),
            share,
            is_finished: false,
            settled: Ranges::default(),
            inherited: Vec::new(),
            next: 1,
            unanswered: BTreeMap::new(),
            newest_read: None,
            newest: None,
            has_reused_numbers: false,
            estimated_end: 0,
            owed_gap: None,
            is_owed_again: false,
            counted_until: 0,
        }
    }

    pub(crate) fn to_saved(&self, broker_id: &str) -> SavedCursor {
        SavedCursor {
            format: FORMAT,
            stream: self.stream.clone(),
            share: self.share,
            settled: self.settled.to_runs(),
            newest_read: self.newest_read,
            owed_gap: self.owed_gap.map(|reason| reason.name().to_owned()),
            is_finished: self.is_finished,
            broker_id: broker_id.to_owned(),
            newest: self.newest,
            has_reused_numbers: self.has_reused_numbers,
        }
    }

    /// The number of the first message that has not been passed.
    pub(crate) fn next(&self) -> u64 {
        self.next
    }

    /// The number from which a new consumer must read. That includes the newest message that was
    /// read, whose time shows whether the stream still has the same messages.
    pub(crate) fn start(&self) -> u64 {
        let newest_read = self.newest_read.map_or(u64::MAX, |stamp| stamp.number);
        self.next.min(newest_read).max(1)
    }

    /// How many messages have yet to be passed. Those of other shares are among them.
    pub(crate) fn unread(&self) -> u64 {
        let newest = self.newest.map_or(0, |newest| newest.number);
        self.unsettled_before(newest.max(self.estimated_end).saturating_add(1))
    }

    /// Counts the messages from [`Self::next`] to just before `end` that are not settled.
    pub(crate) fn unsettled_before(&self, end: u64) -> u64 {
        self.settled.count_missing(self.next..end)
    }

    /// Whether the observer has answered all that has been passed.
    pub(crate) fn is_answered(&self) -> bool {
        self.unanswered.is_empty() && self.owed_gap.is_none()
    }

    /// Whether a message has yet to be fed. `partition` is `None` for one that every share gets.
    pub(crate) fn needs(&self, number: u64, partition: Option<u32>) -> bool {
        if self.settled.contains(number) {
            return false;
        }
        let Some(partition) = partition else {
            return true;
        };
        let mut inherited = self.inherited.iter();
        self.share.covers(partition)
            && !inherited
                .any(|(share, settled)| share.covers(partition) && settled.contains(number))
    }

    /// Whether this has passed messages that a stream which ends at `last` does not have.
    pub(crate) fn is_beyond(&self, last: u64) -> bool {
        self.next - 1 > last || self.settled.last() > last
    }

    /// Notes that the stream is said to end at this number, which may be lower than before.
    pub(crate) fn handle_end(&mut self, last: u64) {
        self.estimated_end = last;
    }

    /// Returns the newest message that is known of, unless that has been passed.
    pub(crate) fn newest_unread(&self) -> Option<Stamp> {
        self.newest.filter(|newest| newest.number >= self.next)
    }

    /// Notes which message is the stream's newest.
    pub(crate) fn handle_newest(&mut self, newest: Stamp) {
        if self
            .newest
            .is_none_or(|known| known.number <= newest.number)
        {
            self.newest = Some(newest);
        }
    }

    /// Notes that the stream has lost messages that were not read yet, and now ends at `last`.
    pub(crate) fn handle_lost_unread(&mut self, last: u64) {
        self.newest = None;
        self.estimated_end = last;
        self.owe_gap(GapReason::StoreDamaged);
    }

    /// Notes that a message has been read, for the first time or again.
    pub(crate) fn handle_read(&mut self, stamp: Stamp) {
        let is_replaced = |known: &mut Stamp| known.number == stamp.number && *known != stamp;
        if self.newest.take_if(is_replaced).is_some() {
            self.owe_gap(GapReason::StoreDamaged);
        }
        match self.newest_read {
            Some(newest) if stamp.number < newest.number => return,
            Some(newest) if stamp.number == newest.number && stamp != newest => {
                self.owe_gap(GapReason::StoreDamaged);
            }
            _ => {}
        }
        self.newest_read = Some(stamp);
    }

    /// Notes that the stream has lost the messages after `last`, and will use their numbers again.
    pub(crate) fn handle_lost_end(&mut self, last: u64) {
        self.settled.truncate(last.saturating_add(1));
        self.inherited.clear();
        self.has_reused_numbers = true;
        self.newest_read = None;
        self.counted_until = self.counted_until.min(last);
        self.handle_lost_unread(last);
        self.rewind();
    }

    /// Passes the messages before `end`, for which nothing needs to be fed.
    pub(crate) fn skip_to(&mut self, end: u64) {
        self.settled.insert(self.next..end);
        self.next = self.next.max(end);
    }

    /// Passes the messages before `end`, for which one item is fed. Returns the item's number.
    pub(crate) fn handle_fed(&mut self, end: u64) -> u64 {
        let number = mem::replace(&mut self.next, end);
        self.unanswered.insert(number, end);
        number
    }

    /// Returns how many of the expired messages before `end` have not been counted yet. A gap that
    /// is fed again so counts only once.
    pub(crate) fn count_expired(&mut self, end: u64) -> u64 {
        let start = self.next.max(self.counted_until);
        self.counted_until = self.counted_until.max(end);
        self.settled.count_missing(start..end)
    }

    pub(crate) fn owe_gap(&mut self, reason: GapReason) {
        self.owed_gap = Some(reason);
        self.is_owed_again = true;
    }

    /// Returns the reason of a gap that is owed and has not been fed.
    pub(crate) fn gap_to_feed(&self) -> Option<GapReason> {
        self.owed_gap
            .filter(|_| !self.unanswered.contains_key(&OWED_GAP))
    }

    /// Notes that the owed gap is fed, and returns its number.
    pub(crate) fn handle_owed_gap_fed(&mut self) -> u64 {
        self.is_owed_again = false;
        self.unanswered.insert(OWED_GAP, OWED_GAP);
        OWED_GAP
    }

    pub(crate) fn handle_answer(&mut self, number: u64) {
        match self.unanswered.remove(&number) {
            Some(_) if number == OWED_GAP => {
                self.owed_gap = self.owed_gap.filter(|_| self.is_owed_again)
            }
            Some(end) => self.settled.insert(number..end),
            None => {}
        }
    }

    /// Settles every message before `end`, on another's word.
    pub(crate) fn settle_before(&mut self, end: u64) {
        self.settled.insert(1..end);
        self.next = self.settled.first_missing(self.next);
    }

    /// Forgets what has been fed, so that whatever is not settled is fed again.
    pub(crate) fn rewind(&mut self) {
        self.unanswered.clear();
        self.next = self.settled.first_missing(1);
    }

    /// Returns the first number that other shares may not have settled for one of our partitions.
    fn first_not_inherited(&self, partitions: u32) -> u64 {
        let mut first = None;
        for partition in (0..partitions).filter(|partition| self.share.covers(*partition)) {
            let mut furthest = 1;
            for (share, settled) in &self.inherited {
                if share.covers(partition) {
                    furthest = furthest.max(settled.first_missing(1));
                }
            }
            first = Some(furthest.min(first.unwrap_or(u64::MAX)));
        }
        first.unwrap_or(1)
    }
}
