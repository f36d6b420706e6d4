//! One session's part of an observer's queue.
//!
//! A session's items go out in order, and to one replica at a time. The gaps of a profile, and its
//! events that have no session, count as one more session.

use std::{collections::VecDeque, time::Instant};

use super::retry::Retry;
use crate::{
    affinity::{Owner, ReplicaId},
    item::{Item, ObservedEvent},
};

/// What a session's waiting items are waiting for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Backlog {
    /// The items cannot be sent yet, however much room there is.
    #[default]
    Held,
    /// The items wait only for their turn at this owner.
    Ready(Owner),
}

/// A number of events, and their encoded size.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Size {
    pub(crate) events: u64,
    pub(crate) bytes: u64,
}

impl Size {
    /// Takes the room for `event` out of this size, and returns whether there was enough.
    pub(crate) fn take(&mut self, event: &ObservedEvent) -> bool {
        let bytes = event.encoded.len() as u64;
        let fits = self.events > 0 && self.bytes >= bytes;
        if fits {
            self.events -= 1;
            self.bytes -= bytes;
        }
        fits
    }

    pub(super) fn replace(&mut self, old: Self, new: Self) {
        self.events = self.events - old.events + new.events;
        self.bytes = self.bytes - old.bytes + new.bytes;
    }
}

/// An event that a full queue could drop. The greatest goes first: the newest, but closing events
/// last, since an observer needs them to finish what it has opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Victim {
    pub(super) is_ordinary: bool,
    pub(super) number: u64,
}

/// All that the queue's totals and indexes know of one session.
#[derive(Clone, Copy, Default)]
pub(super) struct Summary {
    pub(super) backlog: Backlog,
    /// The number of the oldest waiting item.
    pub(super) head: Option<u64>,
    pub(super) size: Size,
    pub(super) victim: Option<Victim>,
    pub(super) is_retrying: bool,
    /// When the session's retry is due, unless that time has come.
    pub(super) timer: Option<Instant>,
}

pub(super) struct Session {
    /// The session that decides this one's replica.
    pub(super) root: u64,
    pub(super) owner: Owner,
    pub(super) retry: Option<Retry>,
    /// What the queue's totals and indexes have for this session.
    pub(super) indexed: Summary,
    /// The waiting events that close nothing.
    ordinary: Numbers,
    /// The waiting events that close a turn or a session.
    closing: Numbers,
    gaps: Numbers,
    bytes: u64,
    in_flight: Numbers,
    /// The replica that has the items in flight.
    sent_to: Option<ReplicaId>,
    /// Whether the observer has asked for a retry since nothing was last in flight.
    has_refused: bool,
    /// Whether the observer has asked for a retry since an item was last sent.
    awaits_resumption: bool,
}

impl Session {
    pub(super) fn new(root: u64, owner: Owner) -> Self {
        Self {
            root,
            owner,
            retry: None,
            indexed: Summary::default(),
            ordinary: Numbers::default(),
            closing: Numbers::default(),
            gaps: Numbers::default(),
            bytes: 0,
            in_flight: Numbers::default(),
            sent_to: None,
            has_refused: false,
            awaits_resumption: false,
        }
    }

    /// Whether the session has no item at all, so that it can be forgotten.
    pub(super) fn is_idle(&self) -> bool {
        self.in_flight.0.is_empty() && self.head().is_none()
    }

    pub(super) fn add_waiting(&mut self, number: u64, item: &Item) {
        self.numbers_like(item).insert(number);
        self.bytes += item.bytes() as u64;
    }

    pub(super) fn remove_waiting(&mut self, number: u64, item: &Item) {
        self.numbers_like(item).remove(number);
        self.bytes -= item.bytes() as u64;
    }

    pub(super) fn add_in_flight(&mut self, number: u64, replica: ReplicaId) {
        self.in_flight.insert(number);
        self.sent_to = Some(replica);
    }

    pub(super) fn remove_in_flight(&mut self, number: u64) {
        self.in_flight.remove(number);
        if self.in_flight.0.is_empty() {
            self.sent_to = None;
            self.has_refused = false;
        }
    }

    /// Notes that the observer has refused an item, and so will refuse the later ones that it has.
    pub(super) fn note_refusal(&mut self) {
        self.has_refused = true;
        self.awaits_resumption = true;
    }

    /// Whether anything is left to do about an item that the observer has refused.
    pub(super) fn is_refusing(&self) -> bool {
        self.retry.is_some() || self.has_refused || self.awaits_resumption
    }

    /// Returns whether the item that is being sent must tell the observer to stop refusing.
    pub(super) fn take_resumption(&mut self) -> bool {
        std::mem::take(&mut self.awaits_resumption)
    }

    /// Ends the retry, if it is for the item with this number.
    pub(super) fn end_retry_of(&mut self, number: u64) {
        self.retry.take_if(|retry| retry.number == number);
    }

    pub(super) fn summary(&self, is_served: bool) -> Summary {
        let head = self.head();
        let backlog = match head {
            Some(head) if is_served && self.may_send(head) => Backlog::Ready(self.owner),
            _ => Backlog::Held,
        };
        let newest = self.ordinary.0.back().or(self.closing.0.back());
        Summary {
            backlog,
            head,
            size: Size {
                events: (self.ordinary.0.len() + self.closing.0.len()) as u64,
                bytes: self.bytes,
            },
            victim: newest.map(|&number| Victim {
                is_ordinary: !self.ordinary.0.is_empty(),
                number,
            }),
            is_retrying: self.retry.is_some(),
            timer: self.retry.as_ref().and_then(|retry| retry.due_at),
        }
    }

    fn may_send(&self, head: u64) -> bool {
        // The replica that is giving the session up may yet ask for a retry.
        if let (Owner::Replica(owner), Some(sent_to)) = (self.owner, self.sent_to)
            && owner != sent_to
        {
            return false;
        }
        // The later items must be back in their places before an earlier one goes out again.
        if self.has_refused && self.in_flight.0.back().is_some_and(|&last| last > head) {
            return false;
        }
        self.retry.as_ref().is_none_or(|retry| retry.allows(head))
    }

    fn head(&self) -> Option<u64> {
        let kinds = [&self.ordinary, &self.closing, &self.gaps];
        let oldest = kinds.into_iter().filter_map(|numbers| numbers.0.front());
        oldest.min().copied()
    }

    fn numbers_like(&mut self, item: &Item) -> &mut Numbers {
        match item {
            Item::Event(event) if event.is_closing => &mut self.closing,
            Item::Event(_) => &mut self.ordinary,
            Item::Gap(_) => &mut self.gaps,
        }
    }
}

/// The numbers of some items, in ascending order. Nearly every change is at one of the ends.
#[derive(Default)]
struct Numbers(VecDeque<u64>);

impl Numbers {
    fn insert(&mut self, number: u64) {
        if self.0.back() < Some(&number) {
            return self.0.push_back(number);
        }
        let index = self.0.partition_point(|&other| other < number);
        self.0.insert(index, number);
    }

    fn remove(&mut self, number: u64) {
        if self.0.front() == Some(&number) {
            self.0.pop_front();
        } else if let Ok(index) = self.0.binary_search(&number) {
            self.0.remove(index);
        }
    }
}
