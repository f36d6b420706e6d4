//! What an observer is sent: events, and gaps in place of the events that are missing (promise P7).

use std::time::Instant;

use bytes::Bytes;

use crate::affinity::SessionIds;

/// One element of an observer's queue.
#[derive(Debug)]
pub enum Item {
    /// An event.
    Event(ObservedEvent),
    /// A notice in place of missing events.
    Gap(Gap),
}

impl Item {
    /// The size that the item counts for against a limit in bytes.
    pub fn bytes(&self) -> usize {
        match self {
            Self::Event(event) => event.encoded.len(),
            Self::Gap(_) => 0,
        }
    }

    /// When the item's store would make a gap of it. A gap never expires.
    pub(crate) fn expires_at(&self) -> Option<Instant> {
        match self {
            Self::Event(event) => event.expires_at,
            Self::Gap(_) => None,
        }
    }

    /// How many events the item stands for, if that is known.
    pub fn events(&self) -> Option<u64> {
        match self {
            Self::Event(_) => Some(1),
            Self::Gap(gap) => gap.count,
        }
    }
}

/// An event as its observer will get it.
#[derive(Clone, Debug)]
pub struct ObservedEvent {
    /// The encoded `Event`. All the observers that see the whole event share these bytes.
    pub encoded: Bytes,
    /// Whether the event closes a turn or a session. A full queue drops such events last.
    pub is_closing: bool,
    /// Whether the broker has made the event. It may make very many at once, when a source ends.
    pub is_synthetic: bool,
    /// A hash that is the same for the events that must stay in one partition of a store.
    pub session: u64,
    /// When the event reaches its durable queue's `age`. This is set for every event that comes
    /// from a store, and for no other.
    pub expires_at: Option<Instant>,
    pub(crate) ids: SessionIds,
    pub(crate) suspicion: Suspicion,
}

/// What speaks for an event's being the cause of its observer's crashes.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Suspicion {
    /// How many streams the plugin has ended while the event was in flight.
    pub(crate) disconnects: u32,
    /// How many of its crashes came while only the event, or only its control, was in flight.
    pub(crate) crashes: u32,
    /// The weight of the crashes that came after the plugin had answered another event.
    pub(crate) evidence: u32,
}

impl ObservedEvent {
    /// Returns an event that belongs to no partition.
    pub fn new(encoded: Bytes, is_closing: bool) -> Self {
        Self {
            ids: SessionIds::of(&encoded),
            encoded,
            is_closing,
            is_synthetic: false,
            session: 0,
            expires_at: None,
            suspicion: Suspicion::default(),
        }
    }
}

/// A notice in place of events that are missing.
#[derive(Debug)]
pub struct Gap {
    /// Why the events are missing.
    pub reason: GapReason,
    /// How many events are missing, if that is known.
    pub count: Option<u64>,
    /// The id by which an observer recognises a repeat. A gap gets its id when it is first sent,
    /// and must not grow after that: the observer would discard the larger gap as a repeat.
    pub id: Option<String>,
}

impl Gap {
    /// Returns a gap that has no id yet.
    pub fn new(reason: GapReason, count: Option<u64>) -> Self {
        Self {
            reason,
            count,
            id: None,
        }
    }

    /// Whether the two gaps can be told as one. A counted gap is never joined to an uncounted one,
    /// because its count would be lost.
    pub fn is_like(&self, other: &Self) -> bool {
        self.reason == other.reason && self.count.is_some() == other.count.is_some()
    }

    /// Adds `count` more missing events. If either count is unknown, so is the sum.
    pub fn absorb(&mut self, count: Option<u64>) {
        self.count = match (self.count, count) {
            (Some(ours), Some(theirs)) => Some(ours.saturating_add(theirs)),
            _ => None,
        };
    }
}

/// Why events are missing. The set is fixed, which bounds how many gaps can stand side by side.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum GapReason {
    /// A source lost events, for a reason that this broker does not know.
    SourceLoss,
    /// A source's buffer was full.
    SourceOverflow,
    /// A source ended with events that it had not sent.
    SourceUnsent,
    /// A source ended without a goodbye.
    SourceLost,
    /// A broker stopped while events waited in its memory.
    BrokerRestart,
    /// The observer's queue was full.
    QueueFull,
    /// The events were older than their queue's retention.
    Expired,
    /// The store could not keep the events.
    StoreFailed,
    /// The store could not read the events back.
    StoreDamaged,
    /// The event was too large for the observer, even without its payload.
    Oversize,
    /// The observer crashed on the event again and again, though it took others.
    Poison,
}

impl GapReason {
    const ALL: [Self; 11] = [
        Self::SourceLoss,
        Self::SourceOverflow,
        Self::SourceUnsent,
        Self::SourceLost,
        Self::BrokerRestart,
        Self::QueueFull,
        Self::Expired,
        Self::StoreFailed,
        Self::StoreDamaged,
        Self::Oversize,
        Self::Poison,
    ];

    /// Returns the reason called `name`. Any unknown name gives [`Self::SourceLoss`], since a newer
    /// source may have reasons that this broker lacks.
    pub fn named(name: &str) -> Self {
        let known = Self::ALL.into_iter().find(|reason| reason.name() == name);
        known.unwrap_or(Self::SourceLoss)
    }

    /// The name of the reason on the wire and in stores.
    pub fn name(self) -> &'static str {
        match self {
            Self::SourceLoss => "source_loss",
            Self::SourceOverflow => "source_overflow",
            Self::SourceUnsent => "source_unsent",
            Self::SourceLost => "source_lost",
            Self::BrokerRestart => "broker_restart",
            Self::QueueFull => "queue_full",
            Self::Expired => "expired",
            Self::StoreFailed => "store_failed",
            Self::StoreDamaged => "store_damaged",
            Self::Oversize => "oversize",
            Self::Poison => "poison",
        }
    }
}
