//! The feature `batches`: several observed events in one delivery, and one reply for many.
//!
//! Each event of a batch is in flight under an id of its own. So the windows, retries, handovers
//! and the search for a poison event need not know of batches.

use std::{ops::Range, time::Instant};

use bytes::Bytes;

use super::{
    Exchange,
    output::Settlement,
    stream::{InFlight, Isolation},
};
use crate::{
    fair::Slot,
    item::{Item, ObservedEvent},
};

/// A batch is one profile's turn, and one write on the thread that decides, so it must be small.
const MAX_EVENTS: u64 = 128;
const MAX_BYTES: usize = 128 << 10;
/// A batch is made by copying, so a larger event goes alone.
const MAX_EVENT_BYTES: usize = 32 << 10;

impl<R> Exchange<R> {
    /// Puts the profile's next events in flight on the stream at `index`, and returns them. They
    /// follow an event of `first_bytes` that has just been given its id.
    pub(super) fn fill_batch(
        &mut self,
        index: usize,
        slot: Slot,
        first_bytes: usize,
        now: Instant,
    ) -> Vec<Bytes> {
        let demand = self.streams[index].share_of(self.demand());
        let stream = &mut self.streams[index];
        let mut following = Vec::new();
        let is_isolating = matches!(stream.isolation, Isolation::Until(_));
        if !stream.takes_batches || is_isolating || first_bytes > MAX_EVENT_BYTES {
            return following;
        }
        let max_bytes = MAX_BYTES.min(stream.max_event_bytes);
        let mut room = stream.window.room_for_observed(slot, demand);
        room.events = room.events.min(MAX_EVENTS - 1);
        room.bytes = room.bytes.min(max_bytes.saturating_sub(first_bytes) as u64);

        // An event that has expired or is a suspect needs a turn of its own.
        let mut accepted = |event: &ObservedEvent| {
            event.suspicion.disconnects == 0
                && event.encoded.len() <= MAX_EVENT_BYTES
                && event.expires_at.is_none_or(|expiry| now < expiry)
                && room.take(event)
        };
        let replica = stream.replica;
        while self.queue.send_run(slot, replica, &mut accepted, |sent| {
            if let Item::Event(event) = &sent.entry.item {
                following.push(event.encoded.clone());
            }
            self.last_id += 1;
            stream.put_in_flight(self.last_id, InFlight::Observed(sent));
        }) {}
        following
    }

    /// Acknowledges the observed items among `delivery_ids` on the stream at `index`.
    pub(super) fn acknowledge_range(&mut self, index: usize, delivery_ids: Range<u64>) {
        let delivery_ids = self.streams[index].observed_among(delivery_ids);
        let mut taken = Vec::with_capacity(delivery_ids.len());
        for delivery_id in delivery_ids {
            match self.streams[index].take_answered(delivery_id) {
                Some(InFlight::Observed(sent)) => taken.push(sent),
                Some(InFlight::Control(suspect)) => self.note_control_taken(suspect),
                Some(InFlight::Call(_)) | None => {}
            }
        }
        self.finish(taken, Settlement::Acknowledged);
    }
}
