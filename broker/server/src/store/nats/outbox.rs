//! The messages that have yet to be published. The outbox does no I/O, and is handed the time.
//!
//! The outbox is bounded, keeps each partition in order, and puts a gap in place of what it drops.
//! The outbox also decides when a batch is acknowledged: when each of the batch's messages has been
//! published, has become a gap, or has waited through a long outage.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use hookwire_core::{
    item::{Gap, GapReason},
    limits::QueueLimits,
};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Partition, message::Content};
use crate::store::{Acknowledge, QueueName};

/// The limits for all partitions together.
const LIMITS: QueueLimits = QueueLimits {
    events: 262_144,
    bytes: 256 << 20,
};

/// A message that has waited this long is acknowledged, although it is only in memory. Its source
/// would otherwise run out of room, and drop events for its other observers too.
const OUTAGE_AFTER: Duration = Duration::from_secs(60);

/// One hold on the acknowledgement of a batch, which is given when every hold has been
/// [released](Self::release). Dropping a hold never gives it.
#[derive(Clone)]
pub(super) struct AckHold(
    // The mutex is never locked. It only makes the function `Sync`.
    Arc<Mutex<Acknowledge>>,
);

impl AckHold {
    pub(super) fn new(acknowledge: Acknowledge) -> Self {
        Self(Arc::new(Mutex::new(acknowledge)))
    }

    pub(super) fn release(self) {
        if let Some(last) = Arc::into_inner(self.0) {
            let acknowledge = last.into_inner();
            acknowledge();
        }
    }
}

/// The state of one queue's part of the outbox.
#[derive(Clone, Copy, Default)]
pub(super) struct OutboxStatus {
    /// How many messages have yet to be published.
    pub(super) waiting: u64,
    /// How many events have become gaps.
    pub(super) dropped: u64,
}

#[derive(Default)]
pub(super) struct Outbox {
    partitions: HashMap<Partition, PartitionOutbox>,
    /// The number of messages in each partition's `waiting`, added up.
    messages: u64,
    /// The size of those messages.
    bytes: u64,
}

/// One partition's messages. They are published in the order of the first three fields.
#[derive(Default)]
struct PartitionOutbox {
    /// The message that is being published. It is never dropped or changed, because an attempt that
    /// timed out may have worked.
    in_flight: Option<Pending>,
    /// The gap for the messages that were dropped from the front of `waiting`.
    overflow: Option<Gap>,
    waiting: VecDeque<Pending>,
    /// The size of the messages in `waiting`.
    bytes: u64,
    dropped: u64,
}

/// A message that has yet to be published.
struct Pending {
    content: Content,
    /// The batches that are waiting for the message.
    holds: Vec<AckHold>,
    since: Instant,
}

impl Outbox {
    /// Adds a message to a partition. If the outbox is then over a limit, the fullest partition
    /// loses its oldest messages, which lets their sources go on.
    pub(super) fn push(
        &mut self,
        partition: &Partition,
        content: Content,
        hold: AckHold,
        now: Instant,
    ) {
        self.messages += 1;
        self.bytes += content.bytes();
        let outbox = self.partitions.entry(partition.clone()).or_default();
        outbox.bytes += content.bytes();
        outbox.waiting.push_back(Pending {
            content,
            holds: vec![hold],
            since: now,
        });

        while let Some(fullest) = self.partition_to_shorten()
            && let Some(bytes) = fullest.drop_oldest()
        {
            self.messages -= 1;
            self.bytes -= bytes;
        }
    }

    /// Has a batch wait for every message that is in the outbox now.
    pub(super) fn hold_until_all_published(&mut self, hold: &AckHold) {
        // A partition is published in order, so it is enough to wait for its newest message.
        for outbox in self.partitions.values_mut() {
            if let Some(newest) = outbox.waiting.back_mut().or(outbox.in_flight.as_mut()) {
                newest.holds.push(hold.clone());
            }
        }
    }

    /// Returns what to publish next in a partition. That stays the same until
    /// [`Self::handle_published`] is called.
    pub(super) fn next(&mut self, partition: &Partition, now: Instant) -> Option<Content> {
        let outbox = self.partitions.get_mut(partition)?;
        if let Some(in_flight) = &outbox.in_flight {
            return Some(in_flight.content.clone());
        }

        let next = match outbox.overflow.take() {
            Some(gap) => Pending {
                content: Content::of_gap(&gap),
                holds: Vec::new(),
                since: now,
            },
            None => {
                let oldest = outbox.pop_oldest()?;
                self.messages -= 1;
                self.bytes -= oldest.content.bytes();
                oldest
            }
        };
        let content = next.content.clone();
        outbox.in_flight = Some(next);
        Some(content)
    }

    /// Notes that JetStream has stored the message that [`Self::next`] gave.
    pub(super) fn handle_published(&mut self, partition: &Partition) {
        if let Some(outbox) = self.partitions.get_mut(partition)
            && let Some(mut published) = outbox.in_flight.take()
        {
            published.release_holds();
        }
    }

    /// Acknowledges the messages that have waited through an outage. They are still kept.
    pub(super) fn handle_tick(&mut self, now: Instant) {
        let Some(since) = now.checked_sub(OUTAGE_AFTER) else {
            return;
        };
        for outbox in self.partitions.values_mut() {
            outbox.release_holds_since(since);
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.partitions.values().all(|outbox| outbox.count() == 0)
    }

    /// Returns the queues that have had a message waiting since `since`.
    pub(super) fn stuck_since(&self, since: Instant) -> HashSet<QueueName> {
        let mut stuck = HashSet::new();
        for (partition, outbox) in &self.partitions {
            let oldest = outbox.in_flight.as_ref().or(outbox.waiting.front());
            if oldest.is_some_and(|oldest| oldest.since <= since) {
                stuck.insert(partition.queue.clone());
            }
        }
        stuck
    }

    /// Returns the state of each queue that has anything waiting or dropped.
    pub(super) fn status_by_queue(&self) -> HashMap<QueueName, OutboxStatus> {
        let mut queues: HashMap<QueueName, OutboxStatus> = HashMap::new();
        for (partition, outbox) in &self.partitions {
            if outbox.count() > 0 || outbox.dropped > 0 {
                let status = queues.entry(partition.queue.clone()).or_default();
                status.waiting += outbox.count();
                status.dropped += outbox.dropped;
            }
        }
        queues
    }

    /// If the outbox is over a limit, returns the partition that uses the most of that limit.
    fn partition_to_shorten(&mut self) -> Option<&mut PartitionOutbox> {
        let partitions = self.partitions.values_mut();
        if self.messages > LIMITS.events {
            partitions.max_by_key(|outbox| outbox.waiting.len())
        } else if self.bytes > LIMITS.bytes {
            partitions.max_by_key(|outbox| outbox.bytes)
        } else {
            None
        }
    }
}

impl PartitionOutbox {
    /// How many messages have yet to be published.
    fn count(&self) -> u64 {
        u64::from(self.in_flight.is_some())
            + u64::from(self.overflow.is_some())
            + self.waiting.len() as u64
    }

    fn pop_oldest(&mut self) -> Option<Pending> {
        let oldest = self.waiting.pop_front()?;
        self.bytes -= oldest.content.bytes();
        Some(oldest)
    }

    /// Adds the oldest waiting message to the overflow's gap, and returns the message's size.
    fn drop_oldest(&mut self) -> Option<u64> {
        let mut oldest = self.pop_oldest()?;
        let overflow = self
            .overflow
            .get_or_insert_with(|| Gap::new(GapReason::QueueFull, Some(0)));
        match oldest.content {
            Content::Event(_) => {
                overflow.absorb(Some(1));
                self.dropped += 1;
            }
            // The other partitions have the same gap, so adding its count would count it twice.
            Content::Gap { .. } => overflow.absorb(None),
        }
        oldest.release_holds();
        Some(oldest.content.bytes())
    }

    /// Releases the holds of each message that has waited since `since`.
    fn release_holds_since(&mut self, since: Instant) {
        if let Some(in_flight) = &mut self.in_flight {
            if in_flight.since > since {
                return;
            }
            in_flight.release_holds();
        }

        // Earlier ticks have released a run at the front. Skipping it keeps each tick cheap.
        let first_held = self
            .waiting
            .partition_point(|pending| pending.holds.is_empty());
        for pending in self.waiting.range_mut(first_held..) {
            if pending.since > since {
                return;
            }
            pending.release_holds();
        }
    }
}

impl Pending {
    fn release_holds(&mut self) {
        for hold in self.holds.drain(..) {
            hold.release();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU64, Ordering};

    use super::*;
    use crate::store::testing::queue_name;

    fn event(number: u64) -> Content {
        Content::Event(number.to_string().into())
    }

    #[test]
    fn an_overflow_drops_the_oldest_for_a_gap_and_only_a_long_outage_acknowledges_what_is_kept() {
        let mut outbox = Outbox::default();
        let acknowledged = Arc::new(AtomicU64::new(0));
        let start = Instant::now();
        let partition = Partition {
            queue: queue_name(0),
            index: 0,
        };
        let push = |outbox: &mut Outbox, number, now| {
            let acknowledged = Arc::clone(&acknowledged);
            let hold = AckHold::new(Box::new(move || {
                acknowledged.fetch_add(1, Ordering::Relaxed);
            }));
            outbox.push(&partition, event(number), hold, now);
        };

        // Event 0 is in flight, so events 1 to 9 are the ones that overflow.
        let sent = LIMITS.events + 10;
        push(&mut outbox, 0, start);
        assert_eq!(outbox.next(&partition, start), Some(event(0)));
        for number in 1..sent {
            push(&mut outbox, number, start);
        }
        outbox.handle_tick(start + OUTAGE_AFTER / 2);
        assert_eq!(acknowledged.load(Ordering::Relaxed), 9);

        // The outage acknowledges all but the event that has only just come.
        push(&mut outbox, sent, start + OUTAGE_AFTER);
        outbox.handle_tick(start + OUTAGE_AFTER);
        assert_eq!(acknowledged.load(Ordering::Relaxed), sent);

        let mut published = Vec::new();
        while let Some(content) = outbox.next(&partition, start) {
            published.push(content);
            outbox.handle_published(&partition);
        }
        assert_eq!(published[0], event(0));
        assert!(matches!(
            published[1],
            Content::Gap {
                reason: GapReason::QueueFull,
                count: Some(10),
                ..
            }
        ));
        assert!(published[2..] == Vec::from_iter((11..=sent).map(event)));
        assert!(outbox.is_empty());
        assert_eq!(acknowledged.load(Ordering::Relaxed), sent + 1);
    }
}
