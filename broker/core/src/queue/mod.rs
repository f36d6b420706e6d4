//! The items that wait for one observer.
//!
//! The queue is bounded, it is shared fairly among the observer's profiles (promise P8), and it
//! puts a gap in place of every event that it drops (promise P7). An item that is in flight does
//! not count against the limits.
//!
//! Each item belongs to a session, and only the oldest item of a session can be sent. Those items
//! are indexed by replica. So a profile's items go out in order, and yet a session that waits for a
//! retry or for a stalled replica holds up no other.
//!
//! | File | Job |
//! |---|---|
//! | `waiting.rs` | the items themselves |
//! | `session.rs` | one session's items, and whether the oldest may be sent |
//! | `index.rs` | the totals and indexes over all sessions |
//! | `runs.rs` | several events of one session at a time |
//! | `retry.rs` | items that the observer wants again later |
//! | `gaps.rs` | making and joining gaps |
//! | `overflow.rs` | which event a full queue drops |

mod gaps;
mod index;
mod overflow;
mod retry;
mod runs;
mod session;
mod waiting;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Instant,
};

pub(crate) use self::session::Size;
use self::{
    overflow::{Measure, Victims},
    session::{Session, Summary},
    waiting::{Waiting, WaitingItems},
};
use crate::{
    affinity::{Affinity, Owner, ReplicaId, SessionIds},
    fair::{Position, Rotation, Slot},
    item::{GapReason, Item},
    limits::QueueLimits,
};

/// The number of the first item. The lower numbers are for [`Queue::prepend`].
const FIRST_NUMBER: u64 = 1 << 60;

/// How far synthetic closes may exceed the limits, as multiples of those. With the defaults, this
/// is room for the three closes of each session that the broker follows.
const RESERVE_EVENTS_FACTOR: u64 = 4;
const RESERVE_BYTES_FACTOR: u64 = 1;

/// A profile, and the hash of one of its sessions.
type SessionKey = (Slot, u64);

/// An item, with the receipt that its sender gets back once the item is settled.
#[derive(Debug)]
pub struct Entry<R> {
    /// The event or the gap.
    pub item: Item,
    /// `None` if the sender need not hear what becomes of the item.
    pub receipt: Option<R>,
}

/// An entry that is in flight. It must come back through [`Queue::finish`], [`Queue::put_back`] or
/// [`Queue::retry`].
pub(crate) struct Sent<R> {
    pub(crate) position: Position,
    pub(crate) entry: Entry<R>,
    /// Whether this is the first item of its session to be sent since the observer has refused one.
    pub(crate) resumes: bool,
    ids: SessionIds,
}

/// One profile's part of the queue.
#[derive(Default)]
pub(crate) struct Share {
    /// How many events are waiting.
    pub(crate) events: u64,
    /// How many sessions have an item that the observer wants again.
    pub(crate) retrying: u64,
    /// What the observer said when it last asked for a retry.
    pub(crate) retry_message: String,
    /// How many events have become gaps.
    pub(crate) dropped: u64,
    /// How many gaps of unknown size there have been.
    pub(crate) uncounted_gaps: u64,
    is_unserved: bool,
}

pub(crate) struct Queue<R> {
    /// Call [`Self::reassign`] after a change to the replicas.
    pub(crate) affinity: Affinity,
    limits: QueueLimits,
    waiting: WaitingItems<R>,
    /// The sessions that have an item, either waiting or in flight.
    sessions: BTreeMap<SessionKey, Box<Session>>,
    first_number: u64,
    last_number: u64,
    detached_gaps: u64,

    /// The size of the waiting events.
    size: Size,
    /// What synthetic closes have added to the limits.
    reserve: Size,
    shares: BTreeMap<Slot, Share>,
    /// The oldest item of each session that may be sent.
    ready: BTreeMap<Owner, Rotation>,
    /// When each session's retry is due.
    timers: BTreeSet<(Instant, SessionKey)>,
    victims: Option<Victims>,
}

impl<R> Queue<R> {
    pub(crate) fn new(limits: QueueLimits) -> Self {
        Self {
            affinity: Affinity::default(),
            limits,
            waiting: WaitingItems::new(),
            sessions: BTreeMap::new(),
            first_number: FIRST_NUMBER,
            last_number: FIRST_NUMBER,
            detached_gaps: 0,
            size: Size::default(),
            reserve: Size::default(),
            shares: BTreeMap::new(),
            ready: BTreeMap::new(),
            timers: BTreeSet::new(),
            victims: None,
        }
    }

    pub(crate) fn set_limits(&mut self, limits: QueueLimits) {
        self.limits = limits;
    }

    /// Whether any item waits only for its turn.
    pub(crate) fn has_ready(&self) -> bool {
        self.ready.values().any(|rotation| !rotation.is_empty())
    }

    /// Whether any item waits only for its turn at `owner`.
    pub(crate) fn has_ready_for(&self, owner: Owner) -> bool {
        let rotation = self.ready.get(&owner);
        rotation.is_some_and(|rotation| !rotation.is_empty())
    }

    /// Whether any of one profile's items waits only for its turn.
    pub(crate) fn has_ready_in(&self, slot: Slot) -> bool {
        self.ready
            .values()
            .any(|rotation| rotation.first_in(slot).is_some())
    }

    /// How many gaps [`Self::next`] has moved out of their sessions, and so perhaps to another
    /// replica.
    pub(crate) fn detached_gaps(&self) -> u64 {
        self.detached_gaps
    }

    /// Returns `None` for a profile that has never had anything to count.
    pub(crate) fn share(&self, slot: Slot) -> Option<&Share> {
        self.shares.get(&slot)
    }

    pub(crate) fn share_mut(&mut self, slot: Slot) -> &mut Share {
        self.shares.entry(slot).or_default()
    }

    /// Forgets a profile that has no item.
    pub(crate) fn remove_share(&mut self, slot: Slot) {
        self.shares.remove(&slot);
        self.waiting.remove_slot(slot);
    }

    /// Returns one profile's waiting items, oldest first.
    pub(crate) fn items(&self, slot: Slot) -> impl Iterator<Item = &Item> {
        self.entries(slot).map(|entry| &entry.item)
    }

    pub(crate) fn entries(&self, slot: Slot) -> impl Iterator<Item = &Entry<R>> {
        let entries = self.waiting.range(slot, ..);
        entries.map(|(_, waiting)| &waiting.entry)
    }

    /// Returns a waiting item. The caller must not change the item's kind or size.
    pub(crate) fn item_mut(&mut self, position: Position) -> Option<&mut Item> {
        Some(&mut self.waiting.get_mut(position)?.entry.item)
    }

    /// Adds an entry, and then drops events until the queue is within its limits. Returns the
    /// receipts that no gap has inherited.
    #[must_use = "each receipt must go back to its sender"]
    pub(crate) fn push(&mut self, slot: Slot, entry: Entry<R>) -> Vec<R> {
        self.last_number += 1;
        let number = self.last_number;
        if entry.item.events().is_none() {
            self.share_mut(slot).uncounted_gaps += 1;
        }
        if let Some(gap) = entry.as_open_gap() {
            let share = self.share_mut(slot);
            share.dropped = share.dropped.saturating_add(gap.count.unwrap_or(0));
        }
        self.update_reserve(&entry.item);
        self.insert_joined(Position { slot, number }, ids_of(&entry.item), entry);

        let mut receipts = Vec::new();
        while let Some(victim) = self.next_to_drop() {
            receipts.extend(self.replace_with_gap(victim, GapReason::QueueFull));
        }
        receipts
    }

    /// Puts entries ahead of all that the profile has had. The next [`Self::push`] brings the queue
    /// back within its limits.
    pub(crate) fn prepend(&mut self, slot: Slot, entries: Vec<Entry<R>>) {
        self.first_number -= entries.len() as u64;
        for (number, entry) in (self.first_number..).zip(entries) {
            self.insert(Position { slot, number }, ids_of(&entry.item), entry);
        }
    }

    /// Takes all of one profile's waiting entries, oldest first.
    pub(crate) fn take_all(&mut self, slot: Slot) -> Vec<Entry<R>> {
        let positions = self.waiting.range(slot, ..).map(|(position, _)| position);
        let removed = Vec::from_iter(positions).into_iter();
        removed
            .filter_map(|position| Some(self.remove(position)?.entry))
            .collect()
    }

    /// Returns the position of the next item for `replica`, from a profile that `has_room`.
    pub(crate) fn next(
        &mut self,
        replica: ReplicaId,
        has_room: impl Fn(Slot) -> bool,
    ) -> Option<Position> {
        let owner = self.affinity.owner_for(replica);
        loop {
            let position = self.ready.get_mut(&owner)?.next(&has_room)?;
            if !self.detach_gap(position) {
                return Some(position);
            }
            self.detached_gaps += 1;
            self.repeat_turn(replica, position.slot);
        }
    }

    /// Has a profile come first at the replica's next turn, because its last turn sent nothing.
    pub(crate) fn repeat_turn(&mut self, replica: ReplicaId, slot: Slot) {
        self.rotation(self.affinity.owner_for(replica))
            .repeat_turn(slot);
    }

    /// Gives a profile its turns again, because it may have room now.
    pub(crate) fn resume(&mut self, slot: Slot) {
        for rotation in self.ready.values_mut() {
            rotation.resume(slot);
        }
    }

    /// Takes the entry at `position`, which is being sent to `replica`.
    pub(crate) fn send(&mut self, position: Position, replica: ReplicaId) -> Option<Sent<R>> {
        let Waiting { entry, ids } = self.waiting.remove(position)?;
        let (root, resumes) = self.edit(position.slot, ids, |session| {
            session.remove_waiting(position.number, &entry.item);
            session.add_in_flight(position.number, replica);
            (session.root, session.take_resumption())
        });
        self.affinity.remember(position.slot, root, replica);
        Some(Sent {
            position,
            entry,
            resumes,
            ids,
        })
    }

    /// Returns an unacknowledged entry to its place.
    pub(crate) fn put_back(&mut self, sent: Sent<R>) {
        let Sent {
            position,
            entry,
            ids,
            ..
        } = sent;
        self.edit(position.slot, ids, |session| {
            session.remove_in_flight(position.number);
            session.add_waiting(position.number, &entry.item);
        });
        self.waiting.insert(position, Waiting { entry, ids });
    }

    /// Makes room for a synthetic close, since a source that ends must not overflow the queue of a
    /// healthy observer (promise P6). The room goes again as the queue empties.
    fn update_reserve(&mut self, arriving: &Item) {
        let (reserve, limits) = (&mut self.reserve, self.limits);
        reserve.events = reserve.events.min(self.size.events);
        reserve.bytes = reserve.bytes.min(self.size.bytes);
        if matches!(arriving, Item::Event(event) if event.is_synthetic) {
            let max_events = limits.events.saturating_mul(RESERVE_EVENTS_FACTOR);
            let max_bytes = limits.bytes.saturating_mul(RESERVE_BYTES_FACTOR);
            reserve.events = max_events.min(reserve.events + 1);
            reserve.bytes = max_bytes.min(reserve.bytes + arriving.bytes() as u64);
        }
    }

    /// Picks the event to drop, if the queue is over a limit.
    fn next_to_drop(&mut self) -> Option<Position> {
        let events = self.size.events.saturating_sub(self.reserve.events);
        let bytes = self.size.bytes.saturating_sub(self.reserve.bytes);
        let measure = if events > self.limits.events {
            Measure::Events
        } else if bytes > self.limits.bytes && self.size.events > 1 {
            // An event that is alone may be larger than the whole queue, and still pass.
            Measure::Bytes
        } else {
            return None;
        };
        let victims = self.victims.get_or_insert_with(|| {
            let mut victims = Victims::default();
            for (&(slot, _), session) in &self.sessions {
                victims.replace(slot, &Summary::default(), &session.indexed);
            }
            victims
        });
        victims.pick(measure)
    }

    fn insert(&mut self, position: Position, ids: SessionIds, entry: Entry<R>) {
        self.edit(position.slot, ids, |session| {
            session.add_waiting(position.number, &entry.item);
        });
        self.waiting.insert(position, Waiting { entry, ids });
    }

    fn remove(&mut self, position: Position) -> Option<Waiting<R>> {
        let waiting = self.waiting.remove(position)?;
        self.edit(position.slot, waiting.ids, |session| {
            session.remove_waiting(position.number, &waiting.entry.item);
            session.end_retry_of(position.number);
        });
        Some(waiting)
    }

    fn rotation(&mut self, owner: Owner) -> &mut Rotation {
        self.ready.entry(owner).or_default()
    }
}

fn ids_of(item: &Item) -> SessionIds {
    match item {
        Item::Event(event) => event.ids,
        Item::Gap(_) => SessionIds::NONE,
    }
}

#[cfg(test)]
mod tests;
