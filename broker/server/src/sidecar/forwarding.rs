//! Passes one profile's observed items on to the sidecar that has taken the profile over.
//!
//! A store hears of a reload later than the sidecars do, and until then it feeds the old sidecar.
//! Those records follow the handover, so none is left where nobody would acknowledge it.

use std::sync::{Arc, Weak};

use hookwire_core::exchange::{Entry, Exchange, Slot};

use super::{Receipt, Sidecar};

/// The place to which a profile has been handed over.
pub(super) struct Successor {
    /// The reference is weak, so that a running sidecar does not keep those that have ended.
    sidecar: Weak<Sidecar>,
    slot: Slot,
}

impl Sidecar {
    /// Has a profile's items stay here again, because the profile has come back.
    pub(crate) fn stop_forwarding(&self, slot: Slot) {
        self.drive(|driver| driver.successors.remove(&slot));
    }

    /// Gives `successor` what the observer has not acknowledged for one profile, and all that comes
    /// for that profile later.
    pub(crate) fn hand_over(&self, slot: Slot, successor: &Arc<Self>, successor_slot: Slot) {
        self.hand_over_if(slot, successor, successor_slot, |_| true);
    }

    /// The same, but only if the exchange `is_ready` for it, and returns whether it was. The check
    /// and the handover are one step, since a store may feed this sidecar at any moment.
    pub(crate) fn hand_over_if(
        &self,
        slot: Slot,
        successor: &Arc<Self>,
        successor_slot: Slot,
        is_ready: impl FnOnce(&Exchange<Receipt>) -> bool,
    ) -> bool {
        let next = Successor {
            sidecar: Arc::downgrade(successor),
            slot: successor_slot,
        };
        let entries = self.drive(|driver| {
            if !is_ready(&driver.exchange) {
                return None;
            }
            driver.successors.insert(slot, next);
            Some(driver.exchange.take_undelivered(slot))
        });
        let Some(entries) = entries else {
            return false;
        };
        successor.update(|exchange| exchange.handle_handover(successor_slot, entries));
        true
    }

    /// Queues events and gaps for the plugin. This never waits for the plugin (promise P1).
    pub(crate) fn observe_all(&self, entries: impl IntoIterator<Item = (Slot, Entry<Receipt>)>) {
        let mut forwarded = Vec::new();
        self.drive(|driver| {
            let staying = entries.into_iter().filter_map(|(slot, entry)| {
                if let Some(next) = driver.successors.get(&slot)
                    && let Some(sidecar) = next.sidecar.upgrade()
                {
                    forwarded.push((sidecar, next.slot, entry));
                    return None;
                }
                Some((slot, entry))
            });
            driver.exchange.handle_observed(staying);
        });
        for (sidecar, slot, entry) in forwarded {
            sidecar.observe(slot, entry.item, entry.receipt);
        }
    }
}
