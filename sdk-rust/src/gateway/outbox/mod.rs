//! A source's entries, kept until the broker acknowledges them. Nothing here does I/O.
//!
//! The outbox is bounded, and fair among profiles (promise P8). Each profile's events wait in a
//! queue of their own. When the outbox is full, the profile that holds the most loses its newest
//! events, and a count stands in their place (promise P7).
//!
//! An entry gets its number when it is first sent, and the profiles take turns at that. A numbered
//! entry can no longer be dropped or overtaken, so a *window* bounds those entries.

mod loss;
mod progress;
mod queue;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use bytes::Bytes;
use hookwire_proto::{
    Payload,
    canonical::{EventParts, field_len, number, start_field},
    v1::{Event, Goodbye, Loss, entry},
    wire,
};

use self::{
    loss::{LossKind, OVERFLOW, OVERSIZE},
    queue::{Queue, Size, encode},
};

/// The size of a batch, which is small enough that the broker gets to a decision between two.
pub(super) const BATCH_BYTES: usize = 128 << 10;
/// One byte more than a valid name can have, so that cutting a name never makes it valid.
const MAX_PROFILE_BYTES: usize = 65;
/// How many profiles are remembered as known to the broker. Any other counts as unknown.
const MAX_KNOWN_PROFILES: usize = 4096;

#[derive(Clone, Copy)]
struct Limits {
    /// What the outbox holds before ordinary events are dropped.
    ordinary: Size,
    /// What the outbox holds at most. The rest of this room is for closing events, and for the
    /// profiles that hold less than their share.
    total: Size,
    /// A profile that has this much numbered waits. This is more than the 1,024 entries or 4 MiB at
    /// which the broker stops holding acknowledgements for a stalled store.
    profile_window: Size,
    /// What all profiles together may have numbered, which leaves room that can be shared fairly.
    window: Size,
}

impl Default for Limits {
    fn default() -> Self {
        let size = |entries, mebibytes: usize| Size {
            entries,
            bytes: mebibytes << 20,
        };
        Self {
            ordinary: size(16_384, 64),
            total: size(18_432, 72),
            profile_window: size(4096, 6),
            window: size(12_288, 48),
        }
    }
}

/// The place of a push among all pushes. Unlike a number, a ticket is given at once.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub(super) struct Ticket(u64);

/// An event that is ready for the outbox. Encoding takes time, so it is done outside any lock.
pub(super) struct EncodedEntry {
    profile: String,
    pub(super) is_closing: bool,
    /// `None` if even the envelope is too large.
    encoded: Option<Bytes>,
}

impl EncodedEntry {
    /// Encodes the event that has this envelope and this payload.
    pub(super) fn of_event(mut envelope: Event, payload: &Payload) -> Self {
        let parts = EventParts {
            envelope: &envelope,
            source: None,
            payload,
        };
        let length = parts.encoded_len();
        let encoded = if length <= wire::MAX_EVENT_BYTES {
            let mut entry = Vec::with_capacity(field_len(number::entry::EVENT, length));
            start_field(number::entry::EVENT, length, &mut entry);
            parts.encode(&mut entry);
            Some(entry.into())
        } else {
            let mut event = Event {
                payload: payload.clone(),
                ..envelope.clone()
            };
            let fits = event.trim_to(wire::MAX_EVENT_BYTES);
            fits.then(|| encode(entry::Entry::Event(event)))
        };
        envelope
            .profile
            .truncate(queue_name(&envelope.profile).len());
        Self {
            is_closing: envelope.is_closing(),
            profile: envelope.profile,
            encoded,
        }
    }
}

#[cfg(test)]
impl From<Event> for EncodedEntry {
    fn from(event: Event) -> Self {
        Self::of_event(event.clone(), &event.payload)
    }
}

/// A loss that is taken over from another source waits like a closing event of this one.
impl From<Loss> for EncodedEntry {
    fn from(mut loss: Loss) -> Self {
        // The outbox keeps only counts, but a loss of any hook is reported without its count.
        if loss.count.is_none() {
            loss.hook.clear();
        }
        Self {
            profile: queue_name(&loss.profile).to_owned(),
            is_closing: true,
            encoded: Some(encode(entry::Entry::Loss(loss))),
        }
    }
}

fn queue_name(profile: &str) -> &str {
    if profile.len() <= MAX_PROFILE_BYTES {
        return profile;
    }
    let end = (MAX_PROFILE_BYTES..profile.len()).find(|&end| profile.is_char_boundary(end));
    &profile[..end.unwrap_or(profile.len())]
}

/// Consecutive encoded entries.
#[derive(Debug, PartialEq)]
pub(super) struct Batch {
    /// The number of the first entry. Numbers start at 1.
    pub(super) first_sequence: u64,
    pub(super) entries: Vec<Bytes>,
}

impl Batch {
    /// The number of the last entry, or of the entry before the batch if the batch is empty.
    pub(super) fn last_sequence(&self) -> u64 {
        self.first_sequence + self.entries.len() as u64 - 1
    }
}

struct Numbered {
    /// `None` for the goodbye.
    profile: Option<Arc<str>>,
    ticket: Ticket,
    encoded: Bytes,
}

#[derive(Default)]
pub(super) struct Outbox {
    limits: Limits,
    /// The queue of each profile that has anything waiting or unacknowledged.
    queues: BTreeMap<Arc<str>, Queue>,
    /// The profiles that have anything waiting, in the order of their turns.
    turns: VecDeque<Arc<str>>,
    /// The entries that were sent and not acknowledged, oldest first.
    numbered: VecDeque<Numbered>,
    /// The sum of the queues' [`Queue::held`].
    held: Size,
    /// The sum of the queues' [`Queue::numbered`].
    in_window: Size,
    last_ticket: Ticket,
    /// The goodbye, until it is numbered.
    goodbye: Option<Ticket>,
    /// The number of the last entry that was acknowledged, which is the one before `numbered[0]`.
    acknowledged: u64,
    /// The number of the last entry that the broker has received on the present stream.
    received: u64,
    /// The broker counts as slow until it has received the entry with this number.
    overdue: u64,
    /// The profiles that have had an acknowledgement on the present stream.
    known_to_broker: BTreeSet<Arc<str>>,
    has_had_event: bool,
}

impl Outbox {
    /// Queues an event, or counts it as lost. Returns whether its profile may thereby have come to
    /// be [at risk](Self::at_risk).
    pub(super) fn push(&mut self, event: impl Into<EncodedEntry>) -> bool {
        let event = event.into();
        let profile = event.profile.as_str();
        let ticket = self.next_ticket();
        self.has_had_event = true;
        let is_new = self.give_turn(profile);

        let size = event.encoded.as_ref().map(Size::of).unwrap_or_default();
        let has_room = event.encoded.is_some() && self.make_room(profile, size, event.is_closing);
        if let Some(queue) = self.queues.get_mut(profile) {
            match event.encoded {
                Some(encoded) if has_room => {
                    self.held = self.held + size;
                    queue.push_event(ticket, encoded, event.is_closing);
                }
                Some(encoded) => queue.push_loss(ticket, LossKind::of_entry(&encoded, OVERFLOW)),
                None => queue.push_loss(ticket, (LossKind::any(OVERSIZE), 1)),
            }
        }
        is_new && !self.known_to_broker.contains(profile)
    }

    /// Adds the last entry, and returns whether any earlier entries are unacknowledged.
    pub(super) fn say_goodbye(&mut self) -> bool {
        let has_unacknowledged = !self.is_empty();
        let ticket = self.next_ticket();
        self.goodbye.get_or_insert(ticket);
        has_unacknowledged
    }

    fn next_ticket(&mut self) -> Ticket {
        self.last_ticket.0 += 1;
        self.last_ticket
    }

    /// Makes sure that the profile has a queue and a turn. Returns whether the queue is new.
    fn give_turn(&mut self, profile: &str) -> bool {
        if let Some((name, queue)) = self.queues.get_key_value(profile) {
            if queue.first_ticket().is_none() {
                self.turns.push_back(Arc::clone(name));
            }
            return false;
        }
        let name = Arc::<str>::from(profile);
        self.turns.push_back(Arc::clone(&name));
        self.queues.insert(name, Queue::default());
        true
    }

    /// Drops other events until one of this size fits. Returns false if that one is to be dropped.
    fn make_room(&mut self, profile: &str, size: Size, is_closing: bool) -> bool {
        let Limits {
            ordinary, total, ..
        } = self.limits;
        let limit = if is_closing { total } else { ordinary };
        if (self.held + size).fits(limit) {
            return true;
        }

        while !self.is_within_share(profile, size, limit) {
            let has_ordinary = self
                .queues
                .get(profile)
                .is_some_and(Queue::has_ordinary_event);
            if !(is_closing && has_ordinary && self.drop_newest(profile)) {
                return false;
            }
        }
        while !(self.held + size).fits(total) {
            let is_over_entries = self.held.entries >= total.entries;
            let largest = self.largest_other(profile, is_over_entries);
            if !largest.is_some_and(|largest| self.drop_newest(&largest)) {
                return false;
            }
        }
        true
    }

    /// Whether an event would fit if no other profile kept more than this one would then hold.
    fn is_within_share(&self, profile: &str, size: Size, limit: Size) -> bool {
        let own = self
            .queues
            .get(profile)
            .map(Queue::held)
            .unwrap_or_default()
            + size;
        let mut kept = size;
        for queue in self.queues.values() {
            kept = kept + queue.held().clamp(queue.numbered, own);
        }
        kept.fits(limit)
    }

    /// The profile that holds the most, among the others that have an event to drop.
    fn largest_other(&self, profile: &str, by_entries: bool) -> Option<Arc<str>> {
        let others = self.queues.iter();
        let (name, _) = others
            .filter(|(name, queue)| name.as_ref() != profile && queue.waiting.entries > 0)
            .max_by_key(|(_, queue)| match by_entries {
                true => queue.held().entries,
                false => queue.held().bytes,
            })?;
        Some(Arc::clone(name))
    }

    fn drop_newest(&mut self, profile: &str) -> bool {
        let Some(freed) = self.queues.get_mut(profile).and_then(Queue::drop_newest) else {
            return false;
        };
        self.held = self.held - freed;
        true
    }

    /// The next unacknowledged entries after number `last_sent`.
    pub(super) fn batch_after(&mut self, last_sent: u64) -> Batch {
        let last_sent = last_sent.max(self.acknowledged);
        let mut batch = Batch {
            first_sequence: last_sent + 1,
            entries: Vec::new(),
        };
        let mut bytes = 0;
        for index in (last_sent - self.acknowledged) as usize.. {
            if index >= self.numbered.len() {
                self.number_next();
            }
            let Some(entry) = self.numbered.get(index) else {
                break;
            };
            bytes += entry.encoded.len();
            // An entry that is larger than a batch goes in a batch of its own.
            if bytes > BATCH_BYTES && !batch.entries.is_empty() {
                break;
            }
            batch.entries.push(entry.encoded.clone());
        }
        batch
    }

    /// Numbers one entry of the next profile whose window is open, or else the goodbye.
    fn number_next(&mut self) {
        for _ in 0..self.turns.len() {
            let Some(profile) = self.turns.front() else {
                return;
            };
            let Some(queue) = self.queues.get_mut(profile) else {
                return;
            };
            if !self.limits.is_window_open(queue) {
                self.turns.rotate_left(1);
                continue;
            }
            // The profile keeps its turn, or small entries could keep a large one out for ever.
            if !(self.in_window + queue.next_size()).fits(self.limits.window) {
                return;
            }

            let held_before = queue.held();
            let Some((ticket, encoded)) = queue.pop(profile) else {
                return;
            };
            queue.numbered = queue.numbered + Size::of(&encoded);
            self.in_window = self.in_window + Size::of(&encoded);
            // A count takes room only now that it is an entry.
            self.held = self.held + queue.held() - held_before;
            let profile = self.turns.pop_front();
            if queue.first_ticket().is_some() {
                self.turns.extend(profile.clone());
            }
            self.numbered.push_back(Numbered {
                profile,
                ticket,
                encoded,
            });
            return;
        }

        if self.turns.is_empty()
            && let Some(ticket) = self.goodbye.take()
        {
            self.numbered.push_back(Numbered {
                profile: None,
                ticket,
                encoded: encode(entry::Entry::Goodbye(Goodbye {})),
            });
        }
    }

    /// Forgets the entries up to and including number `sequence`. Returns whether a profile has
    /// thereby ceased to be [at risk](Self::at_risk).
    pub(super) fn acknowledge(&mut self, sequence: u64) -> bool {
        let mut has_risk_changed = false;
        while self.acknowledged < sequence
            && let Some(entry) = self.numbered.pop_front()
        {
            self.acknowledged += 1;
            if let Some(profile) = entry.profile {
                has_risk_changed |= self.release(profile, Size::of(&entry.encoded));
            }
        }
        self.receive(sequence);
        has_risk_changed
    }

    /// Frees an acknowledged entry's room. Returns whether the broker did not know the profile.
    fn release(&mut self, profile: Arc<str>, size: Size) -> bool {
        self.held = self.held - size;
        self.in_window = self.in_window - size;
        if let Some(queue) = self.queues.get_mut(&profile) {
            queue.numbered = queue.numbered - size;
            if queue.numbered.entries == 0 && queue.first_ticket().is_none() {
                self.queues.remove(&profile);
            }
        }
        if self.known_to_broker.len() < MAX_KNOWN_PROFILES {
            return self.known_to_broker.insert(profile);
        }
        !self.known_to_broker.contains(&profile)
    }

    /// Whether the outbox is more than half full.
    pub(super) fn is_congested(&self) -> bool {
        !(self.held + self.held).fits(self.limits.ordinary)
    }
}

impl Limits {
    fn is_window_open(&self, queue: &Queue) -> bool {
        queue.numbered.entries < self.profile_window.entries
            && queue.numbered.bytes < self.profile_window.bytes
    }
}

#[cfg(test)]
mod tests;
