//! The room for the events of unary callers, on their way to the delivery thread.
//!
//! A unary caller cannot wait for room, so an event that finds none becomes a gap. The profiles
//! share the room fairly, so that this happens only to a profile that floods it (promise P8).

use std::sync::Arc;

use hookwire_core::budget::SharedBudget;
use indexmap::IndexSet;
use parking_lot::Mutex;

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
}

/// One event's part of the room, which is free again when this is dropped.
pub(super) struct UnaryPermit {
    room: UnaryRoom,
    profile: String,
    bytes: u64,
}

impl UnaryRoom {
    pub(super) fn new() -> Self {
        Self(Arc::new(Mutex::new(State {
            budget: SharedBudget::new(UNARY_ROOM_BYTES as u64),
            overflowed: IndexSet::new(),
        })))
    }

    /// Takes room for an event of `profile`, or else notes that the profile has lost one.
    pub(super) fn try_take(&self, profile: &str, bytes: u64) -> Option<UnaryPermit> {
        let profile = profile.to_owned();
        let mut state = self.0.lock();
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
}

impl Drop for UnaryPermit {
    fn drop(&mut self) {
        let budget = &mut self.room.0.lock().budget;
        budget.give_back(&self.profile, self.bytes);
    }
}
