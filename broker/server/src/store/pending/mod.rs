//! What has been handed to the store, and is not stored yet. This is the same for every store.
//!
//! - The pending items are bounded, and shared fairly among the queues (promise P8). What does not
//!   fit becomes a gap.
//! - A source keeps its events until they are stored, so they are not at risk. But while a queue is
//!   *stalled*, its source must be able to let go of them, or it would run out of room for its
//!   other observers. So the ledger has a note for a stalled queue, and for one with items that
//!   nobody would send again (promise P7).

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use hookwire_core::{
    budget::SharedBudget,
    item::{Gap, GapReason, Item},
    plugin::QueueName,
};
use hookwire_proto::v1::Source;
use indexmap::IndexMap;
use parking_lot::Mutex;
use tokio::{sync::watch, time::Instant};

use super::{Append, Done};
use crate::{
    ledger::{Holder, Ledger},
    sidecar::StoreStatus,
};

/// The room for all queues together. One queue alone gets half of it.
const ROOM_BYTES: u64 = 512 << 20;
/// Even a small item takes this much room, so the room also bounds the number of items.
const MIN_ITEM_BYTES: u64 = 1024;
pub(super) const MAX_APPENDS: usize = (ROOM_BYTES / MIN_ITEM_BYTES) as usize + 1;
/// A queue is stalled once its oldest append has been the oldest for this long. A store that is
/// only slow goes on slowing its sources down.
const STALLED_AFTER: Duration = Duration::from_secs(1);
/// A short stall loses nothing, and is not worth making the broker unready.
const SHOWN_AFTER: Duration = Duration::from_secs(3);

/// How safe one append is.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(crate) enum Safety {
    Waiting,
    /// The append's queue is stalled, and its note has been set in the ledger.
    Noted,
    Stored,
}

/// Follows the [`Safety`] of one append.
pub(crate) type Ticket = watch::Receiver<Safety>;

/// The pending appends of all queues. Clones share them.
#[derive(Clone)]
pub(super) struct Pending(Arc<Mutex<State>>);

struct State {
    ledger: Ledger,
    room: SharedBudget<QueueName>,
    /// The queues that have had an append since their status was last taken, or have lost events.
    queues: IndexMap<QueueName, PendingQueue>,
    last_id: u64,
}

struct PendingQueue {
    /// By id, and so oldest first.
    appends: BTreeMap<u64, PendingAppend>,
    /// When the oldest append became the oldest.
    progressed_at: Instant,
    is_stalled: bool,
    /// How many of the appends nobody would send again.
    at_risk: usize,
    /// The gap for what did not fit. Its place is after every append.
    overflow: Option<Gap>,
    dropped: u64,
    is_noted: bool,
}

struct PendingAppend {
    items: u64,
    room: u64,
    /// The source that keeps the items until they are stored.
    source: Option<Arc<Source>>,
    is_at_risk: bool,
    safety: watch::Sender<Safety>,
}

impl Pending {
    pub(super) fn new(ledger: Ledger) -> Self {
        Self(Arc::new(Mutex::new(State {
            ledger,
            room: SharedBudget::new(ROOM_BYTES),
            queues: IndexMap::new(),
            last_id: 0,
        })))
    }

    /// Returns the append for those of `items` that fit, if any do. `source` is the source that
    /// would send the items again after a crash.
    pub(super) fn admit(
        &self,
        name: QueueName,
        items: Vec<Item>,
        source: Option<&Arc<Source>>,
    ) -> Option<(Append, Ticket)> {
        let state = &mut *self.0.lock();
        let queue = state.queues.entry(name.clone()).or_default();
        let mut admitted = Vec::with_capacity(items.len());
        let mut room = 0;
        let mut is_at_risk = source.is_none() || queue.is_stalled;

        let mut take_room = |bytes: usize| {
            let bytes = MIN_ITEM_BYTES.max(bytes as u64);
            let fits = state.room.try_take(&name, bytes);
            room += if fits { bytes } else { 0 };
            fits
        };
        if let Some(gap) = queue.overflow.take_if(|_| take_room(0)) {
            admitted.push(Item::Gap(gap));
            is_at_risk = true;
        }
        for item in items {
            if queue.overflow.is_none() && take_room(item.bytes()) {
                admitted.push(item);
            } else {
                queue.drop_item(&item);
            }
        }
        if admitted.is_empty() {
            queue.update_note(&name, &state.ledger);
            return None;
        }

        state.last_id += 1;
        let id = state.last_id;
        let safety = watch::Sender::new(match queue.is_stalled {
            true => Safety::Noted,
            false => Safety::Waiting,
        });
        let ticket = safety.subscribe();
        let append = PendingAppend {
            items: admitted.len() as u64,
            room,
            source: source.cloned(),
            is_at_risk,
            safety,
        };
        queue.push(id, append);
        queue.update_note(&name, &state.ledger);

        let (pending, stored_name) = (self.clone(), name.clone());
        let append = Append {
            queue: name,
            items: admitted,
            done: Done::new(move || pending.handle_stored(&stored_name, id)),
        };
        Some((append, ticket))
    }

    fn handle_stored(&self, name: &QueueName, id: u64) {
        let state = &mut *self.0.lock();
        if let Some(queue) = state.queues.get_mut(name)
            && let Some(append) = queue.remove(id)
        {
            state.room.give_back(name, append.room);
            queue.update_note(name, &state.ledger);
            append.safety.send_replace(Safety::Stored);
        }
    }

    /// Returns the tickets of all that is pending from one source.
    pub(super) fn tickets_of(&self, source: &Source) -> Vec<Ticket> {
        let mut tickets = Vec::new();
        for queue in self.0.lock().queues.values() {
            for append in queue.appends.values() {
                if append
                    .source
                    .as_ref()
                    .is_some_and(|own| own.id == source.id)
                {
                    tickets.push(append.safety.subscribe());
                }
            }
        }
        tickets
    }

    /// Returns the ticket of the newest pending append of each of the queues called `names`.
    pub(super) fn last_tickets(&self, names: &[QueueName]) -> Vec<Ticket> {
        let state = self.0.lock();
        let queues = names.iter().filter_map(|name| state.queues.get(name));
        let appends = queues.filter_map(|queue| queue.appends.values().next_back());
        appends.map(|append| append.safety.subscribe()).collect()
    }

    /// Finds the queues that have stalled. Returns those that have a gap to admit.
    pub(super) fn handle_tick(&self) -> Vec<QueueName> {
        let state = &mut *self.0.lock();
        let mut overflowed = Vec::new();
        for (name, queue) in &mut state.queues {
            if queue.waited() >= STALLED_AFTER {
                queue.stall(name, &state.ledger);
            }
            if queue.overflow.is_some() {
                overflowed.push(name.clone());
            }
        }
        overflowed
    }

    /// Notes every queue that has anything pending, since the broker will not store it now.
    pub(super) fn abandon(&self) {
        let state = &mut *self.0.lock();
        for (name, queue) in &mut state.queues {
            if !queue.appends.is_empty() {
                let QueueName { plugin, profile } = name;
                tracing::warn!(plugin, profile, events = queue.items(), "left unstored");
                queue.stall(name, &state.ledger);
            }
        }
    }

    /// Returns what `hookwire status` is to add about each queue that may have changed.
    pub(super) fn take_statuses(&self) -> Vec<(QueueName, StoreStatus)> {
        let mut statuses = Vec::new();
        self.0.lock().queues.retain(|name, queue| {
            statuses.push((name.clone(), queue.status()));
            !queue.appends.is_empty() || queue.is_noted || queue.dropped > 0
        });
        statuses
    }
}

impl Default for PendingQueue {
    fn default() -> Self {
        Self {
            appends: BTreeMap::new(),
            progressed_at: Instant::now(),
            is_stalled: false,
            at_risk: 0,
            overflow: None,
            dropped: 0,
            is_noted: false,
        }
    }
}

impl PendingQueue {
    fn push(&mut self, id: u64, append: PendingAppend) {
        if self.appends.is_empty() {
            self.progressed_at = Instant::now();
        }
        self.at_risk += usize::from(append.is_at_risk);
        self.appends.insert(id, append);
    }

    fn remove(&mut self, id: u64) -> Option<PendingAppend> {
        if self.appends.keys().next() == Some(&id) {
            self.progressed_at = Instant::now();
            self.is_stalled = false;
        }
        let append = self.appends.remove(&id)?;
        self.at_risk -= usize::from(append.is_at_risk);
        Some(append)
    }

    fn drop_item(&mut self, item: &Item) {
        let empty = Gap::new(GapReason::QueueFull, Some(0));
        self.overflow.get_or_insert(empty).absorb(item.events());
        self.dropped = self.dropped.saturating_add(item.events().unwrap_or(0));
    }

    fn stall(&mut self, name: &QueueName, ledger: &Ledger) {
        if self.is_stalled {
            return;
        }
        self.is_stalled = true;
        self.at_risk = self.appends.len();
        // The note comes first, since the sources may be acknowledged as soon as they hear of it.
        self.update_note(name, ledger);
        for append in self.appends.values_mut() {
            append.is_at_risk = true;
            append.safety.send_replace(Safety::Noted);
        }
    }

    fn update_note(&mut self, name: &QueueName, ledger: &Ledger) {
        let needs_note = self.at_risk > 0 || self.overflow.is_some();
        if needs_note != self.is_noted {
            self.is_noted = needs_note;
            let gap = Gap::new(GapReason::BrokerRestart, None);
            ledger.note_owed(Holder::Delivery, name, needs_note.then_some(gap));
        }
    }

    /// How long the oldest append has been the oldest.
    fn waited(&self) -> Duration {
        match self.appends.is_empty() {
            true => Duration::ZERO,
            false => self.progressed_at.elapsed(),
        }
    }

    fn items(&self) -> u64 {
        self.appends.values().map(|append| append.items).sum()
    }

    fn status(&self) -> StoreStatus {
        let mut status = StoreStatus {
            dropped: self.dropped,
            ..StoreStatus::default()
        };
        if self.is_stalled {
            status.waiting = self.items();
        }
        if self.waited() >= SHOWN_AFTER {
            let seconds = self.waited().as_secs();
            status.problem = Some(format!(
                "the store has taken nothing for {seconds} s, so new events wait in memory; \
                 check its disk or its servers"
            ));
        }
        status
    }
}

#[cfg(test)]
mod tests;
