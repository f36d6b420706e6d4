//! The observed items of an exchange: events and gaps, for which nobody waits.
//!
//! An item is sent at least once, in its profile's order (promise P7). It stays in the exchange
//! until the observer acknowledges it, a gap takes its place, or it is handed over to the sidecar
//! that replaces this one.

use std::time::Instant;

use hookwire_proto::{
    encoded::{self, Delivery, Frame},
    v1::{self, Outcome, Reply},
};

use super::{
    Exchange,
    output::{Output, Settlement},
    poison::STRIKES_OF_POISON,
    stream::{InFlight, Stream},
};
use crate::{
    fair::{Position, Slot},
    id,
    item::{Gap, GapReason, Item},
    lanes::Lanes,
    queue::Entry,
};

/// The state of one profile's part of an observer's queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct QueueStatus {
    /// How many events are waiting, plus how many items are in flight.
    pub unacknowledged: u64,
    /// How many events have become gaps.
    pub dropped: u64,
    /// How many gaps of unknown size there have been.
    pub uncounted_gaps: u64,
}

impl<R> Exchange<R> {
    /// Queues an event or a gap for the observer.
    pub fn handle_observed(&mut self, slot: Slot, mut entry: Entry<R>) {
        self.assign_session(&mut entry.item);
        for receipt in self.queue.push(slot, entry) {
            self.settle(Some(receipt), Settlement::BecameGap);
        }
        self.wake(Stream::can_take_observed);
    }

    /// Returns the state of one profile's part of the queue.
    pub fn queue_status(&self, slot: Slot) -> QueueStatus {
        let mut status = QueueStatus {
            unacknowledged: self.items_in_flight(slot).count() as u64,
            ..QueueStatus::default()
        };
        if let Some(share) = self.queue.share(slot) {
            status.unacknowledged += share.events();
            status.dropped = share.dropped;
            status.uncounted_gaps = share.uncounted_gaps;
        }
        status
    }

    /// How many events the profile would miss if the broker stopped now, if that is known.
    pub fn undelivered_events(&self, slot: Slot) -> Option<u64> {
        let mut events = 0_u64;
        for item in self.queue.items(slot).chain(self.items_in_flight(slot)) {
            events = events.saturating_add(item.events()?);
        }
        Some(events)
    }

    /// Whether any of a profile's events or gaps is waiting or in flight.
    pub fn has_undelivered(&self, slot: Slot) -> bool {
        let mut items = self.queue.items(slot).chain(self.items_in_flight(slot));
        items.next().is_some()
    }

    /// Holds back one profile's observed items until one more [`Self::handle_handover`] has come
    /// for that profile.
    pub fn expect_handover(&mut self, slot: Slot) {
        self.profiles.expect_handover(slot);
    }

    /// Whether another sidecar has yet to hand any profile's items over.
    pub fn awaits_handover(&self) -> bool {
        self.profiles.awaits_handover()
    }

    /// Takes what the observer has not acknowledged for one profile, oldest first. What is in
    /// flight is cancelled and taken too, so that a frozen plugin cannot keep it.
    pub fn take_undelivered(&mut self, slot: Slot) -> Vec<Entry<R>> {
        for stream in &mut self.streams {
            for (position, entry) in stream.cancel_observed(slot, &mut self.outputs) {
                self.queue.insert(position, entry);
            }
        }
        self.queue.take_all(slot)
    }

    /// Queues what an older sidecar has left, ahead of all that this one has been given.
    pub fn handle_handover(&mut self, slot: Slot, mut entries: Vec<Entry<R>>) {
        for entry in &mut entries {
            self.assign_session(&mut entry.item);
        }
        self.queue.prepend(slot, entries);
        self.profiles.handle_handover(slot);
        self.wake(|stream| stream.lanes.observer);
    }

    /// Settles an entry that the observer has answered.
    pub(super) fn acknowledge(&mut self, entry: Entry<R>, reply: &Reply) {
        let settlement = match reply.outcome() {
            Outcome::Error => Settlement::Rejected,
            _ => Settlement::Acknowledged,
        };
        self.settle(entry.receipt, settlement);
        self.poison_search.handle_acknowledgement();
    }

    /// Puts an entry back in the queue after its stream has closed, and returns `true`. If the
    /// entry has proved to be poison, this puts a gap there instead, and returns `false`.
    pub(super) fn requeue(
        &mut self,
        position: Position,
        mut entry: Entry<R>,
        was_alone: bool,
    ) -> bool {
        if was_alone && let Item::Event(event) = &mut entry.item {
            event.strikes += 1;
            if event.strikes == STRIKES_OF_POISON {
                tracing::warn!(
                    plugin = self.plugin,
                    "dropped an event that ended three connections"
                );
                self.replace_with_gap(position, entry, GapReason::Poison);
                return false;
            }
        }
        self.queue.insert(position, entry);
        true
    }

    /// Puts the next observed item in flight on the stream at `index`, and returns its frame.
    pub(super) fn next_observed(&mut self, index: usize, now: Instant) -> Option<Frame> {
        let stream = &self.streams[index];
        if !self.poison_search.allows_sending() || !stream.can_take_observed() {
            return None;
        }
        let replica = stream.replica;
        let max_bytes = stream.max_event_bytes;
        let owners = self.session_owners(Lanes::OBSERVER);

        loop {
            let (position, mut entry) = self.queue.pop(
                |slot| self.profiles.is_observed(slot),
                |slot, session| self.affinity.belongs_to(replica, slot, session, &owners),
            )?;
            let id = self.new_id();
            let Some(frame) = self.frame_of(id, position.slot, &mut entry.item, max_bytes) else {
                self.replace_with_gap(position, entry, GapReason::Oversize);
                continue;
            };

            let stream = &mut self.streams[index];
            if matches!(entry.item, Item::Gap(_)) && !stream.answers_gaps {
                // No reply will come from this plugin, so sending the gap is all that can be done.
                self.settle(entry.receipt, Settlement::Acknowledged);
            } else {
                stream.put_in_flight(id, InFlight::Observed { position, entry });
                self.poison_search.handle_sent(now);
            }
            return Some(frame);
        }
    }

    /// Returns the frame for `item`, or `None` for an event that cannot be trimmed to `max_bytes`.
    fn frame_of(
        &self,
        delivery_id: u64,
        slot: Slot,
        item: &mut Item,
        max_bytes: usize,
    ) -> Option<Frame> {
        match item {
            Item::Event(event) => Some(Frame::Delivery(Delivery {
                id: delivery_id,
                event: encoded::fit(&event.encoded, max_bytes)?,
                call: None,
            })),
            Item::Gap(gap) => Some(Frame::Gap(v1::Gap {
                delivery_id,
                id: gap.id.get_or_insert_with(id::random).clone(),
                profile: self.profiles.name(slot).to_owned(),
                reason: gap.reason.name().to_owned(),
                count: gap.count,
            })),
        }
    }

    fn replace_with_gap(&mut self, position: Position, entry: Entry<R>, reason: GapReason) {
        self.queue.insert_gap(position, Gap::new(reason, Some(1)));
        self.settle(entry.receipt, Settlement::BecameGap);
    }

    fn settle(&mut self, receipt: Option<R>, settlement: Settlement) {
        if let Some(receipt) = receipt {
            self.outputs.push_back(Output::Settled(receipt, settlement));
        }
    }

    fn assign_session(&self, item: &mut Item) {
        if let Item::Event(event) = item {
            event.session = self.affinity.session_of(&event.encoded).unwrap_or(0);
        }
    }

    fn items_in_flight(&self, slot: Slot) -> impl Iterator<Item = &Item> {
        let in_flight = self.streams.iter().flat_map(Stream::in_flight);
        in_flight.filter_map(move |sent| match sent {
            InFlight::Observed { position, entry } if position.slot == slot => Some(&entry.item),
            _ => None,
        })
    }
}
