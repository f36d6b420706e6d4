//! The observed items of an exchange: events and gaps, for which nobody waits.
//!
//! An item is sent at least once, in its profile's order (promise P7). Only a retry, or another
//! replica, lets one session pass another. An item stays in the exchange until the observer takes
//! it, a gap takes its place, or it is handed over to the sidecar that replaces this one.

use std::time::{Duration, Instant};

use hookwire_proto::{
    encoded::{Delivery, Frame, Heading},
    v1::{self, Reply},
    wire,
};

use super::{
    Exchange,
    output::{Output, Sending, Settlement, StreamId},
    poison::Trial,
    stream::{InFlight, Isolation},
};
use crate::{
    fair::{Position, Slot},
    id,
    item::{GapReason, Item, Suspicion},
    queue::{Entry, Sent},
};

const MAX_RETRY_MESSAGE_BYTES: usize = 1024;

/// The state of one profile's part of an observer's queue.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct QueueStatus {
    /// How many events are waiting, plus how many items are in flight.
    pub unacknowledged: u64,
    /// How many items the observer wants again. Each holds up the rest of its session.
    pub retrying: u64,
    /// What the observer said when it last asked for a retry.
    pub retry_message: String,
    /// How many events have become gaps.
    pub dropped: u64,
    /// How many gaps of unknown size there have been.
    pub uncounted_gaps: u64,
}

/// What has come of one item's turn.
enum Turn {
    Sent(Sending),
    /// A gap has taken the event's place, and is to be sent in its stead.
    BecameGap,
    /// The stream takes nothing now.
    Blocked,
}

impl<R> Exchange<R> {
    /// Queues events and gaps for the observer.
    pub fn handle_observed(&mut self, entries: impl IntoIterator<Item = (Slot, Entry<R>)>) {
        // Only a store can still have the slot of a removed profile. The store keeps the record,
        // and feeds it again once it has heard of the change.
        let entries = entries.into_iter();
        let entries = entries.filter(|&(slot, _)| self.profiles.has(slot));
        for receipt in self.queue.push_all(entries) {
            self.settle(Some(receipt), Settlement::BecameGap);
        }
        self.wake_for_work();
    }

    /// Takes back a delivery whose event cannot be trimmed to fit its stream, and which the driver
    /// has therefore not written. A gap takes the event's place.
    pub fn handle_oversize(&mut self, stream_id: StreamId, delivery_id: u64) {
        if let Some(index) = self.index_of(stream_id)
            && let Some(InFlight::Observed(sent)) = self.streams[index].take_in_flight(delivery_id)
        {
            let position = sent.position;
            self.queue.put_back(sent);
            self.replace_with_gap(position, GapReason::Oversize);
            self.queue.resume(position.slot);
            self.wake_for_work();
        }
    }

    /// Returns the state of one profile's part of the queue.
    pub fn queue_status(&self, slot: Slot) -> QueueStatus {
        let mut status = QueueStatus::default();
        for stream in &self.streams {
            status.unacknowledged += stream.window.load_of(slot).observed as u64;
        }
        if let Some(share) = self.queue.share(slot) {
            status.unacknowledged += share.events;
            status.retrying = share.retrying;
            status.retry_message.clone_from(&share.retry_message);
            status.dropped = share.dropped;
            status.uncounted_gaps = share.uncounted_gaps;
        }
        status
    }

    /// How many of a profile's events are waiting or in flight, if that is known.
    pub fn undelivered_events(&self, slot: Slot) -> Option<u64> {
        self.count_events(slot, |_| true)
    }

    /// How many events the profile would miss if the broker stopped now, if that is known. An item
    /// whose receipt `is_stored` would come again.
    pub fn unstored_events(&self, slot: Slot, is_stored: impl Fn(&R) -> bool) -> Option<u64> {
        if self.awaited_handovers.contains_key(&slot) {
            return None;
        }
        self.count_events(slot, |entry| {
            !entry.receipt.as_ref().is_some_and(&is_stored)
        })
    }

    fn count_events(&self, slot: Slot, counts: impl Fn(&Entry<R>) -> bool) -> Option<u64> {
        let streams = self.streams.iter();
        let in_flight = streams.flat_map(|stream| stream.observed_in_flight(slot));
        let in_flight = in_flight.map(|(_, sent)| &sent.entry);
        let mut events = 0_u64;
        for entry in self.queue.entries(slot).chain(in_flight) {
            if counts(entry) {
                events = events.saturating_add(entry.item.events()?);
            }
        }
        Some(events)
    }

    /// Settles items that the observer has taken or rejected.
    pub(super) fn finish(
        &mut self,
        taken: impl AsRef<[Sent<R>]> + IntoIterator<Item = Sent<R>>,
        settlement: Settlement,
    ) {
        self.queue.finish(taken.as_ref());
        for sent in taken {
            self.settle(sent.entry.receipt, settlement);
            if let Item::Event(event) = sent.entry.item {
                let slot = sent.position.slot;
                self.poison_search.note_taken(slot, event.encoded);
            }
        }
    }

    /// Puts back an item that the observer wants again later.
    pub(super) fn retry(&mut self, mut sent: Sent<R>, reply: Reply, now: Instant)
    where
        R: Clone,
    {
        if let Item::Event(event) = &mut sent.entry.item {
            event.suspicion = Suspicion::default();
        }
        let slot = sent.position.slot;
        self.queue.resume(slot);
        let receipt = sent.entry.receipt.clone();
        let asked = Duration::from_millis(reply.retry_after_ms.into());
        if self.queue.retry(sent, asked, now) {
            self.queue.share_mut(slot).retry_message =
                wire::cut(reply.message, MAX_RETRY_MESSAGE_BYTES);
            self.outputs.extend(receipt.map(Output::Retried));
        }
        // The streams that wait must learn of the new timeout.
        self.wake(|stream| stream.lanes.observer);
    }

    /// Lets a session go on behind an item that the observer answers only after later ones.
    pub(super) fn handle_holding(&mut self, index: usize, delivery_id: u64) {
        if let Some(sent) = self.streams[index].observed(delivery_id) {
            self.queue.end_retry(sent);
            self.wake_for_work();
        }
    }

    /// Puts the next observed item in flight on the stream at `index`, and returns its frame.
    pub(super) fn next_observed(&mut self, index: usize, now: Instant) -> Option<Sending> {
        let demand = self.streams[index].share_of(self.demand());
        let replica = self.streams[index].replica;
        loop {
            let stream = &self.streams[index];
            if self.poison_search.respite_until.is_some() || !stream.can_take_observed(demand) {
                return None;
            }
            let position = self.queue.next(replica, |slot| {
                !self.awaited_handovers.contains_key(&slot)
                    && stream.window.has_room_for_observed(slot, demand)
            })?;
            match self.take_turn(index, position, now) {
                Turn::Sent(frame) => return Some(frame),
                Turn::BecameGap => {
                    // A suspect that has become a gap needs no isolation.
                    let stream = &mut self.streams[index];
                    if stream.isolation != Isolation::GivenUp {
                        stream.isolation = Isolation::Off;
                    }
                    self.queue.repeat_turn(replica, position.slot);
                }
                Turn::Blocked => {
                    self.queue.repeat_turn(replica, position.slot);
                    return None;
                }
            }
        }
    }

    fn take_turn(&mut self, index: usize, position: Position, now: Instant) -> Turn {
        let Some(Item::Event(event)) = self.queue.item_mut(position) else {
            return self.send(index, position, now);
        };
        let suspicion = event.suspicion;
        if event.expires_at.is_some_and(|expiry| expiry <= now) {
            return self.replace_with_gap(position, GapReason::Expired);
        }
        if suspicion.disconnects == 0 {
            return self.send(index, position, now);
        }
        match self.try_suspect(index, position, suspicion, now) {
            Trial::Send => self.send(index, position, now),
            Trial::Wait => Turn::Blocked,
            Trial::SendControl(frame) => {
                let replica = self.streams[index].replica;
                self.queue.repeat_turn(replica, position.slot);
                Turn::Sent(frame.into())
            }
            Trial::Condemn => {
                let heading = match self.queue.item_mut(position) {
                    Some(Item::Event(event)) => Heading::of(&event.encoded),
                    _ => Heading::default(),
                };
                tracing::warn!(
                    plugin = self.plugin,
                    profile = self.profiles.name(position.slot),
                    id = ?heading.id,
                    hook = ?heading.hook,
                    session = ?heading.session_id,
                    "dropped an event on which the plugin keeps crashing, though it takes others"
                );
                self.replace_with_gap(position, GapReason::Poison)
            }
        }
    }

    /// Puts the item at `position` in flight, and with it the rest of its batch.
    fn send(&mut self, index: usize, position: Position, now: Instant) -> Turn {
        let delivery_id = self.new_id();
        let stream = &mut self.streams[index];
        let Some(mut sent) = self.queue.send(position, stream.replica) else {
            return Turn::Blocked;
        };
        let frame = match &mut sent.entry.item {
            Item::Event(event) => Frame::Delivery(Delivery {
                id: delivery_id,
                event: event.encoded.clone(),
                call: None,
            }),
            Item::Gap(gap) => Frame::Gap(v1::Gap {
                delivery_id,
                id: gap.id.get_or_insert_with(id::random).clone(),
                profile: self.profiles.name(position.slot).to_owned(),
                reason: gap.reason.name().to_owned(),
                count: gap.count,
                resumes: sent.resumes,
            }),
        };

        let resumes = sent.resumes;
        if matches!(frame, Frame::Gap(_)) && !stream.answers_gaps {
            // No reply will come from this plugin, so sending the gap is all that can be done.
            self.finish([sent], Settlement::Acknowledged);
        } else {
            stream.put_in_flight(delivery_id, InFlight::Observed(sent));
        }
        let following = match &frame {
            Frame::Delivery(first) => self.fill_batch(index, position.slot, first.event.len(), now),
            _ => Vec::new(),
        };
        Turn::Sent(Sending {
            frame,
            resumes,
            following,
        })
    }

    fn replace_with_gap(&mut self, position: Position, reason: GapReason) -> Turn {
        let receipt = self.queue.replace_with_gap(position, reason);
        self.settle(receipt, Settlement::BecameGap);
        Turn::BecameGap
    }

    fn settle(&mut self, receipt: Option<R>, settlement: Settlement) {
        if let Some(receipt) = receipt {
            self.outputs.push_back(Output::Settled(receipt, settlement));
        }
    }
}
