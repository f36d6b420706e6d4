//! How a stream's window is divided.
//!
//! A stream's *window* is the number of deliveries that the plugin accepts unanswered. A delivery
//! cannot be taken back, so fairness needs room that is kept free in advance (promise P8):
//!
//! - Of a shared plugin's window, a profile may take one more place only while it holds fewer than
//!   are free. The last few places are only for profiles that hold none.
//! - The bytes of observed events are shared by the same rule.
//! - If calls and observed events share a stream, a quarter of the window is only for calls.

use std::collections::BTreeMap;

use crate::{fair::Slot, queue::Size};

const MAX_WINDOW: u32 = 4096;
/// No observed event is sent while this many bytes of them are in flight.
const OBSERVED_BYTES: usize = 8 << 20;
/// A shared plugin's profile may have this much in flight even when the others have taken all of
/// [`OBSERVED_BYTES`], which one large event can do.
const ASSURED_BYTES: usize = 256 << 10;
/// The limit on all bytes in flight, which holds for the assured bytes too.
const MAX_SHARED_BYTES: usize = 128 << 20;

/// What is in flight.
#[derive(Clone, Copy, Default)]
pub(super) struct Load {
    pub(super) calls: usize,
    pub(super) observed: usize,
    /// The size of the observed events. Calls are bounded where they enter the broker. If they were
    /// counted here too, one large call would hold up every small one.
    pub(super) bytes: usize,
}

/// Who competes for a window.
#[derive(Clone, Copy)]
pub(super) struct Demand {
    /// How many profiles the sidecar serves.
    pub(super) profiles: usize,
    /// Whether the stream may be needed for calls.
    pub(super) has_calls: bool,
}

pub(super) struct Window {
    size: usize,
    total: Load,
    /// The load of each profile that has anything in flight.
    by_slot: BTreeMap<Slot, Load>,
}

impl Window {
    pub(super) fn new(max_in_flight: u32) -> Self {
        Self {
            size: max_in_flight.clamp(1, MAX_WINDOW) as usize,
            total: Load::default(),
            by_slot: BTreeMap::new(),
        }
    }

    pub(super) fn total(&self) -> Load {
        self.total
    }

    pub(super) fn load_of(&self, slot: Slot) -> Load {
        self.by_slot.get(&slot).copied().unwrap_or_default()
    }

    pub(super) fn add(&mut self, slot: Slot, added: Load) {
        for load in [&mut self.total, self.by_slot.entry(slot).or_default()] {
            load.calls += added.calls;
            load.observed += added.observed;
            load.bytes += added.bytes;
        }
    }

    pub(super) fn remove(&mut self, slot: Slot, removed: Load) {
        let own = self.by_slot.entry(slot).or_default();
        for load in [&mut self.total, own] {
            load.calls -= removed.calls;
            load.observed -= removed.observed;
            load.bytes -= removed.bytes;
        }
        if own.calls + own.observed == 0 {
            self.by_slot.remove(&slot);
        }
    }

    /// Whether a call of any profile could be sent.
    pub(super) fn is_open_to_calls(&self) -> bool {
        self.free() > 0
    }

    /// Whether an observed item of any profile could be sent. The size of the next event plays no
    /// part: an observer that holds its replies may need that event before it lets go of others.
    pub(super) fn is_open_to_observed(&self, demand: Demand) -> bool {
        let max_bytes = if demand.profiles > 1 {
            MAX_SHARED_BYTES
        } else {
            OBSERVED_BYTES
        };
        self.free_for_observed(demand) > 0 && self.total.bytes < max_bytes
    }

    /// Whether a window that is open to calls has room for one of this profile.
    pub(super) fn has_room_for_call(&self, slot: Slot, demand: Demand) -> bool {
        demand.profiles <= 1 || self.fair_places(self.load_of(slot).calls, self.free(), demand) > 0
    }

    /// Whether a window that is open to observed items has room for one of this profile.
    pub(super) fn has_room_for_observed(&self, slot: Slot, demand: Demand) -> bool {
        let room = self.room_for_observed(slot, demand);
        room.events > 0 && room.bytes > 0
    }

    /// How many more observed events, and bytes of those, this profile may put in flight.
    pub(super) fn room_for_observed(&self, slot: Slot, demand: Demand) -> Size {
        let mut places = self.free_for_observed(demand);
        let mut bytes = OBSERVED_BYTES.saturating_sub(self.total.bytes);
        if demand.profiles > 1 {
            let own = self.load_of(slot);
            places = self.fair_places(own.observed, places, demand);
            bytes = half_the_lead(bytes, own.bytes)
                .max(ASSURED_BYTES.saturating_sub(own.bytes))
                .min(MAX_SHARED_BYTES.saturating_sub(self.total.bytes));
        }
        Size {
            events: places as u64,
            bytes: bytes as u64,
        }
    }

    /// How many of the `free` places a profile may take that has `held` already.
    fn fair_places(&self, held: usize, free: usize, demand: Demand) -> usize {
        let kept_for_others = (demand.profiles - 1).min(self.size / 4);
        let first = usize::from(held == 0 && free > 0);
        half_the_lead(free, held + kept_for_others).max(first)
    }

    fn free(&self) -> usize {
        self.size - self.total.calls - self.total.observed
    }

    fn free_for_observed(&self, demand: Demand) -> usize {
        if !demand.has_calls || self.size == 1 {
            return self.free();
        }
        let limit = self.size - (self.size / 4).max(1);
        self.free().min(limit.saturating_sub(self.total.observed))
    }
}

/// How much can be moved from `free` to `held`, bit by bit, while `held` is still the smaller.
fn half_the_lead(free: usize, held: usize) -> usize {
    free.saturating_sub(held).div_ceil(2)
}
