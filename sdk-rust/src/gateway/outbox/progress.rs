//! How far the broker has got with the outbox: what is worth waiting for, and what would be lost.

use std::collections::BTreeMap;

use hookwire_proto::{names, v1::Loss};

use super::{
    Numbered, Outbox, Ticket,
    loss::{Counts, LossKind, UNSENT},
    queue::{Queue, Size},
    queue_name,
};

/// With more than this of other profiles on its way to the broker, a receipt is not waited for.
const MAX_AHEAD: Size = Size {
    entries: 256,
    bytes: 1 << 20,
};

impl Outbox {
    /// The ticket of the latest push.
    pub(in crate::gateway) fn last_ticket(&self) -> Ticket {
        self.last_ticket
    }

    /// Whether any event was ever pushed.
    pub(in crate::gateway) fn has_had_event(&self) -> bool {
        self.has_had_event
    }

    /// Whether everything is acknowledged, including any goodbye.
    pub(in crate::gateway) fn is_empty(&self) -> bool {
        self.queues.is_empty() && self.numbered.is_empty() && self.goodbye.is_none()
    }

    /// The number with which a new stream begins.
    pub(in crate::gateway) fn first_unacknowledged(&self) -> u64 {
        self.acknowledged + 1
    }

    /// Notes that the broker has received the entries up to and including number `sequence`.
    pub(in crate::gateway) fn receive(&mut self, sequence: u64) {
        self.received = self.received.max(sequence).min(self.last_numbered());
    }

    /// Forgets what only the present stream's broker knew. Returns whether a profile may thereby
    /// have come to be [at risk](Self::at_risk).
    pub(in crate::gateway) fn end_stream(&mut self) -> bool {
        self.received = self.acknowledged;
        !std::mem::take(&mut self.known_to_broker).is_empty()
    }

    /// Whether every push up to `last` is acknowledged, as an event or in a count.
    pub(in crate::gateway) fn is_acknowledged(&self, last: Ticket) -> bool {
        let numbered = self.numbered.iter().map(|entry| entry.ticket);
        let waiting = self.queues.values().filter_map(Queue::first_ticket);
        let mut tickets = numbered.chain(waiting).chain(self.goodbye);
        tickets.all(|ticket| ticket > last)
    }

    /// Whether the broker has received every push of `profile` up to `last`. `None` stands for all
    /// profiles.
    pub(in crate::gateway) fn is_received(&self, profile: Option<&str>, last: Ticket) -> bool {
        for (name, queue) in &self.queues {
            if is_among(name, profile) && queue.first_ticket().is_some_and(|first| first <= last) {
                return false;
            }
        }
        self.unreceived()
            .all(|entry| entry.ticket > last || !entry.is_among(profile))
    }

    /// Whether the broker can be expected to receive the events of `profile` at once: it is not
    /// slow, and neither an acknowledgement nor much of other profiles has to come first.
    pub(in crate::gateway) fn expects_receipt(&self, profile: Option<&str>) -> bool {
        let mut ahead = Size::default();
        let mut own_waiting = Size::default();
        for (name, queue) in &self.queues {
            if is_among(name, profile) {
                // The last entry may go beyond the window, so one event alone needs only an
                // opening.
                let fits_window = queue.held().fits(self.limits.profile_window)
                    || (queue.waiting.entries <= 1 && self.limits.is_window_open(queue));
                if queue.first_ticket().is_some() && !fits_window {
                    return false;
                }
                own_waiting = own_waiting + queue.waiting;
            } else if self.limits.is_window_open(queue) {
                ahead = ahead + queue.waiting;
            }
        }
        for entry in self.unreceived() {
            if !entry.is_among(profile) {
                ahead = ahead + Size::of(&entry.encoded);
            }
        }
        self.received >= self.overdue
            && ahead.fits(MAX_AHEAD)
            && (self.in_window + own_waiting).fits(self.limits.window)
    }

    /// Counts the broker as slow, until it has received all that was sent so far.
    pub(in crate::gateway) fn mark_slow(&mut self) {
        if !self.is_received(None, self.last_ticket) {
            self.overdue = self.last_numbered().max(self.received + 1);
        }
    }

    /// What would be lost in silence if the process ended at some later time: an unknown number of
    /// events in each profile that has any here. Once the broker has acknowledged an event of a
    /// profile, the broker itself reports the source's end to that profile.
    pub(in crate::gateway) fn at_risk(&self) -> Vec<Loss> {
        let mut losses = Vec::new();
        for profile in self.queues.keys() {
            if names::is_valid(profile) && !self.known_to_broker.contains(profile) {
                losses.push(LossKind::any(UNSENT).into_loss(profile, None));
            }
        }
        losses
    }

    /// What is lost if the process ends now.
    pub(in crate::gateway) fn abandoned(&self) -> Vec<Loss> {
        let mut sent = BTreeMap::<&str, Counts>::new();
        for entry in &self.numbered {
            if let Some(profile) = &entry.profile {
                let (kind, count) = LossKind::of_entry(&entry.encoded, UNSENT);
                *sent.entry(profile).or_default().entry(kind).or_default() += count;
            }
        }

        let mut losses = Vec::new();
        for (profile, queue) in &self.queues {
            let mut counts = sent.remove(profile.as_ref()).unwrap_or_default();
            // An entry that was sent may have arrived, so its profile's counts are not exact.
            let is_exact = counts.is_empty();
            queue.count_unsent(&mut counts);
            for (kind, count) in counts {
                losses.push(kind.into_loss(profile, is_exact.then_some(count)));
            }
        }
        losses
    }

    /// Whether [`abandoned`](Self::abandoned) would list anything.
    pub(in crate::gateway) fn holds_events(&self) -> bool {
        !self.queues.is_empty()
    }

    fn last_numbered(&self) -> u64 {
        self.acknowledged + self.numbered.len() as u64
    }

    fn unreceived(&self) -> impl Iterator<Item = &Numbered> {
        let received = self.received.saturating_sub(self.acknowledged);
        self.numbered.iter().skip(received as usize)
    }
}

impl Numbered {
    fn is_among(&self, profile: Option<&str>) -> bool {
        let name = self.profile.as_deref();
        name.is_some_and(|name| is_among(name, profile))
    }
}

fn is_among(name: &str, profile: Option<&str>) -> bool {
    profile.is_none_or(|profile| queue_name(profile) == name)
}
