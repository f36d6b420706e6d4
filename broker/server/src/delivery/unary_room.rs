//! The room for the events of unary callers, on their way to the delivery thread.
//!
//! A unary caller cannot wait for room, so an event that finds none becomes a gap. The profiles
//! share the room fairly, so that this happens only to a profile that floods it (promise P8).
//!
//! No unary caller sends an event again, so each durable queue that has events on this way is noted
//! in the ledger (promise P7). A queue in memory has a note of its own.

use std::{collections::HashSet, sync::Arc};

use hookwire_core::{
    budget::SharedBudget,
    item::{Gap, GapReason},
    plugin::QueueName,
};
use indexmap::IndexSet;
use parking_lot::Mutex;

use crate::ledger::{Holder, Ledger};

/// One profile alone gets half of this.
pub(super) const UNARY_ROOM_BYTES: usize = 64 << 20;

/// Clones share the room.
#[derive(Clone)]
pub(super) struct UnaryRoom(Arc<Mutex<State>>);

struct State {
    budget: SharedBudget<String>,
    /// The profiles that have lost an event for lack of room. Only a profile that has observers
    /// gets here.
    overflowed: IndexSet<String>,
    ledger: Ledger,
    noted: HashSet<QueueName>,
}

/// One event's part of the room, which is free again when this is dropped.
pub(super) struct UnaryPermit {
    room: UnaryRoom,
    profile: String,
    bytes: u64,
}

impl UnaryRoom {
    pub(super) fn new(ledger: Ledger) -> Self {
        Self(Arc::new(Mutex::new(State {
            budget: SharedBudget::new(UNARY_ROOM_BYTES as u64),
            overflowed: IndexSet::new(),
            ledger,
            noted: HashSet::new(),
        })))
    }

    /// Takes room for an event of `profile`, or else notes that the profile has lost one.
    /// The event is bound for the `durable` queues.
    pub(super) fn try_take(
        &self,
        profile: &str,
        bytes: u64,
        durable: Vec<QueueName>,
    ) -> Option<UnaryPermit> {
        let profile = profile.to_owned();
        let mut state = self.0.lock();
        for queue in durable {
            if !state.noted.contains(&queue) {
                let gap = Gap::new(GapReason::BrokerRestart, None);
                state.ledger.note_owed(Holder::Unary, &queue, Some(gap));
                state.noted.insert(queue);
            }
        }
        if !state.budget.try_take(&profile, bytes) {
            state.overflowed.insert(profile);
            return None;
        }
        Some(UnaryPermit {
            room: self.clone(),
            profile,
            bytes,
        })
    }

    /// Takes the profiles that have lost events since the last call.
    pub(super) fn take_overflowed(&self) -> IndexSet<String> {
        std::mem::take(&mut self.0.lock().overflowed)
    }

    /// Clears the notes of the profiles that have nothing here. Call this once the store has the
    /// events that have left, and the gaps of the profiles that have been taken.
    pub(super) fn settle_notes(&self) {
        let state = &mut *self.0.lock();
        let is_settled = |QueueName { profile, .. }: &QueueName| {
            !state.budget.holds_any(profile) && !state.overflowed.contains(profile)
        };
        for queue in state.noted.extract_if(is_settled) {
            state.ledger.note_owed(Holder::Unary, &queue, None);
        }
    }
}

impl Drop for UnaryPermit {
    fn drop(&mut self) {
        let budget = &mut self.room.0.lock().budget;
        budget.give_back(&self.profile, self.bytes);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_durable_queue_is_noted_while_an_event_or_an_overflow_of_its_profile_is_here() {
        let ledger = Ledger::default();
        let room = UnaryRoom::new(ledger.clone());
        let take = || {
            let queue = QueueName {
                plugin: "audit".to_owned(),
                profile: "work".to_owned(),
            };
            room.try_take("work", UNARY_ROOM_BYTES as u64, vec![queue])
        };
        let notes = || {
            room.settle_notes();
            ledger.owed().len()
        };

        let permit = take();
        assert_eq!(notes(), 1);
        assert!(take().is_none());
        drop(permit);
        assert_eq!(notes(), 1);
        assert_eq!(Vec::from_iter(room.take_overflowed()), ["work"]);
        assert_eq!(notes(), 0);
    }
}
