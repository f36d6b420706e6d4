//! How one profile's undelivered items pass from a sidecar to the one that replaces it.
//!
//! The items keep their order and their receipts, and none is settled on the way (promise P7).

use std::collections::btree_map;

use hookwire_proto::{encoded::Frame, v1::Cancel};

use super::{Exchange, stream::InFlight};
use crate::{
    fair::Slot,
    item::{Item, Suspicion},
    queue::Entry,
};

impl<R> Exchange<R> {
    /// Holds back a profile's observed items until one more [`Self::handle_handover`] has come for
    /// it. The other profiles go on.
    pub fn expect_handover(&mut self, slot: Slot) {
        *self.awaited_handovers.entry(slot).or_default() += 1;
    }

    /// Whether an older sidecar has yet to hand any items over.
    pub fn awaits_handover(&self) -> bool {
        !self.awaited_handovers.is_empty()
    }

    /// Whether any of a profile's events or gaps is waiting or in flight.
    pub fn has_undelivered(&self, slot: Slot) -> bool {
        self.queue.items(slot).next().is_some() || self.has_observed_in_flight(slot)
    }

    /// Whether any of a profile's items is in flight, or waits only for its turn. A session that
    /// waits for a retry does not count, so that no drain waits for it.
    pub fn is_delivering(&self, slot: Slot) -> bool {
        self.queue.has_ready_in(slot) || self.has_observed_in_flight(slot)
    }

    fn has_observed_in_flight(&self, slot: Slot) -> bool {
        let mut streams = self.streams.iter();
        streams.any(|stream| stream.window.load_of(slot).observed > 0)
    }

    /// Takes all that the observer has not taken for one profile, oldest first. What is in flight
    /// is cancelled and taken too, so that a frozen plugin cannot keep it.
    pub fn take_undelivered(&mut self, slot: Slot) -> Vec<Entry<R>> {
        for stream in &mut self.streams {
            let in_flight = stream.observed_in_flight(slot);
            let delivery_ids: Vec<u64> = in_flight.map(|(delivery_id, _)| delivery_id).collect();
            for delivery_id in delivery_ids {
                if let Some(InFlight::Observed(sent)) = stream.take_in_flight(delivery_id) {
                    self.queue.put_back(sent);
                    let notice = Frame::Cancel(Cancel { delivery_id });
                    stream.notices.push_back(notice);
                }
            }
        }
        self.wake(|_| true);
        self.queue.take_all(slot)
    }

    /// Queues what an older sidecar has left, ahead of all that this one has been given.
    pub fn handle_handover(&mut self, slot: Slot, mut entries: Vec<Entry<R>>) {
        // What has crashed the older sidecar need not crash this one.
        for entry in &mut entries {
            if let Item::Event(event) = &mut entry.item {
                event.suspicion = Suspicion::default();
            }
        }
        self.queue.prepend(slot, entries);

        if let btree_map::Entry::Occupied(mut awaited) = self.awaited_handovers.entry(slot) {
            *awaited.get_mut() -= 1;
            if *awaited.get() == 0 {
                awaited.remove();
            }
        }
        self.queue.resume(slot);
        self.wake_for_work();
    }
}
