//! What has yet to be published, by lane, within a bound. It is handed the time and does no I/O.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::fleet::Lane;
use crate::{
    delivery::{Gap, Item, QueueLimits},
    durable::{Acknowledge, QueueName},
};

/// For all lanes together.
const LIMITS: QueueLimits = QueueLimits {
    events: 262_144,
    bytes: 256 << 20,
};

const OUTAGE_AFTER: Duration = Duration::from_secs(60);

/// A batch's acknowledgement, which is given when the last of its holders gives it up. One that is dropped gives none.
pub(super) struct Ticket(Mutex<Acknowledge>);

impl Ticket {
    pub(super) fn new(acknowledge: Acknowledge) -> Arc<Self> {
        Arc::new(Self(acknowledge.into()))
    }

    pub(super) fn give_up(this: Arc<Self>) {
        Arc::into_inner(this)
            .into_iter()
            .for_each(|ticket| ticket.0.into_inner()());
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Content {
    Event(Bytes),
    Gap {
        id: String,
        reason: &'static str,
        count: Option<u64>,
    },
}

impl Content {
    pub(super) fn of(item: &Item, gap_id: &str) -> Self {
        match item {
            Item::Event(event) => Self::Event(event.encoded.clone()),
            Item::Gap(Gap { reason, count, .. }) => Self::Gap {
                id: gap_id.to_owned(),
                reason,
                count: *count,
            },
        }
    }

    fn bytes(&self) -> u64 {
        if let Self::Event(encoded) = self {
            encoded.len() as u64
        } else {
            0
        }
    }
}

struct Parcel {
    content: Content,
    tickets: Vec<Arc<Ticket>>,
    since: Instant,
}

#[derive(Default)]
struct Waiting {
    /// What is being published. It stays as it is, because an attempt that timed out may have worked.
    taken: Option<Parcel>,
    /// Stands for what was dropped, which came after that and before the rest.
    lost: Option<Gap>,
    parcels: VecDeque<Parcel>,
    bytes: u64,
    dropped: u64,
}

#[derive(Default)]
pub(super) struct Outbox {
    lanes: HashMap<Lane, Waiting>,
    parcels: u64,
    bytes: u64,
}

impl Outbox {
    /// While that leaves it over a limit, the fullest lane loses its oldest. That lets their sources go on.
    pub(super) fn push(
        &mut self,
        lane: &Lane,
        content: Content,
        ticket: &Arc<Ticket>,
        now: Instant,
    ) {
        let waiting = self.lanes.entry(lane.clone()).or_default();
        (self.parcels, self.bytes, waiting.bytes) = (
            self.parcels + 1,
            self.bytes + content.bytes(),
            waiting.bytes + content.bytes(),
        );
        waiting.parcels.push_back(Parcel {
            content,
            tickets: vec![Arc::clone(ticket)],
            since: now,
        });

        while self.parcels > LIMITS.events || self.bytes > LIMITS.bytes {
            let by_count = self.parcels > LIMITS.events;
            let holds = |lane: &&mut Waiting| {
                if by_count {
                    lane.parcels.len() as u64
                } else {
                    lane.bytes
                }
            };
            let Some(fullest) = self.lanes.values_mut().max_by_key(holds) else {
                return;
            };
            let Some(Parcel {
                content, tickets, ..
            }) = fullest.parcels.pop_front()
            else {
                return;
            };
            (self.parcels, self.bytes, fullest.bytes) = (
                self.parcels - 1,
                self.bytes - content.bytes(),
                fullest.bytes - content.bytes(),
            );
            let is_event = matches!(content, Content::Event(_));
            fullest
                .lost
                .get_or_insert_with(|| Gap::new("queue_full", Some(0)))
                .absorb(is_event.then_some(1));
            fullest.dropped += u64::from(is_event);
            tickets.into_iter().for_each(Ticket::give_up);
        }
    }

    /// Acknowledges what has waited through an outage, though it is kept. Its sources would otherwise run out of room.
    pub(super) fn handle_tick(&mut self, now: Instant) {
        self.lanes
            .values_mut()
            .for_each(|lane| lane.stop_waiting_for(now.checked_sub(OUTAGE_AFTER)));
    }

    /// Has the ticket wait for all that is here.
    pub(super) fn follow_all(&mut self, ticket: &Arc<Ticket>) {
        let last = self
            .lanes
            .values_mut()
            .filter_map(|lane| lane.parcels.back_mut().or(lane.taken.as_mut()));
        last.for_each(|parcel| parcel.tickets.push(Arc::clone(ticket)));
    }

    /// What to publish next in a lane: the same until it [is published](Self::handle_published).
    pub(super) fn next(&mut self, lane: &Lane, now: Instant) -> Option<Content> {
        let waiting = self.lanes.get_mut(lane)?;
        if waiting.taken.is_none() {
            waiting.taken = match waiting.lost.take() {
                Some(Gap { reason, count, .. }) => Some(Parcel {
                    content: Content::Gap {
                        id: crate::new_id(),
                        reason,
                        count,
                    },
                    tickets: Vec::new(),
                    since: now,
                }),
                None => waiting.parcels.pop_front().inspect(|parcel| {
                    let bytes = parcel.content.bytes();
                    (self.parcels, self.bytes, waiting.bytes) =
                        (self.parcels - 1, self.bytes - bytes, waiting.bytes - bytes);
                }),
            };
        }
        waiting.taken.as_ref().map(|parcel| parcel.content.clone())
    }

    pub(super) fn handle_published(&mut self, lane: &Lane) {
        let published = self
            .lanes
            .get_mut(lane)
            .and_then(|waiting| waiting.taken.take());
        published
            .into_iter()
            .flat_map(|parcel| parcel.tickets)
            .for_each(Ticket::give_up);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.lanes.values().all(|lane| lane.count() == 0)
    }

    /// The queues that have had something waiting since then.
    pub(super) fn stuck_since(&self, since: Instant) -> HashSet<QueueName> {
        let is_stuck = |lane: &Waiting| {
            lane.taken
                .as_ref()
                .or(lane.parcels.front())
                .is_some_and(|it| it.since <= since)
        };
        self.lanes
            .iter()
            .filter(|(_, waiting)| is_stuck(waiting))
            .map(|(lane, _)| lane.queue.clone())
            .collect()
    }

    pub(super) fn waiting_and_dropped(&self) -> HashMap<QueueName, (u64, u64)> {
        let mut sums = HashMap::<_, (u64, u64)>::new();
        for (lane, waiting) in self
            .lanes
            .iter()
            .filter(|(_, it)| it.count() > 0 || it.dropped > 0)
        {
            let sum = sums.entry(lane.queue.clone()).or_default();
            *sum = (sum.0 + waiting.count(), sum.1 + waiting.dropped);
        }
        sums
    }
}

impl Waiting {
    fn count(&self) -> u64 {
        (self.parcels.len() + self.taken.iter().len() + self.lost.iter().len()) as u64
    }

    /// Acknowledges what has waited since then, though it is kept.
    fn stop_waiting_for(&mut self, since: Option<Instant>) {
        let is_old = |parcel: &&mut Parcel| Some(parcel.since) <= since;
        let unacknowledged = self
            .parcels
            .partition_point(|parcel| parcel.tickets.is_empty());
        let old = self
            .taken
            .iter_mut()
            .chain(self.parcels.range_mut(unacknowledged..))
            .take_while(is_old);
        old.flat_map(|parcel| parcel.tickets.drain(..))
            .for_each(Ticket::give_up);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU64, Ordering};

    use super::*;

    #[test]
    fn an_overflow_drops_the_oldest_for_a_gap_and_only_a_long_outage_acknowledges_what_is_kept() {
        let (mut outbox, acknowledged, start) = (
            Outbox::default(),
            Arc::new(AtomicU64::new(0)),
            Instant::now(),
        );
        let lane = Lane {
            queue: QueueName {
                plugin: "audit".into(),
                profile: "work".into(),
            },
            partition: 0,
        };
        let event = |number: u64| Content::Event(number.to_string().into());
        let push = |outbox: &mut Outbox, number, now| {
            let acknowledged = Arc::clone(&acknowledged);
            let ticket = Ticket::new(Box::new(move || {
                _ = acknowledged.fetch_add(1, Ordering::Relaxed)
            }));
            outbox.push(&lane, event(number), &ticket, now);
            Ticket::give_up(ticket);
        };
        let sent = LIMITS.events + 10;
        push(&mut outbox, 0, start);
        assert_eq!(outbox.next(&lane, start), Some(event(0)));
        (1..sent).for_each(|number| push(&mut outbox, number, start));
        outbox.handle_tick(start + OUTAGE_AFTER / 2);
        assert_eq!(acknowledged.load(Ordering::Relaxed), 9);

        push(&mut outbox, sent, start + OUTAGE_AFTER);
        outbox.handle_tick(start + OUTAGE_AFTER);
        assert_eq!(acknowledged.load(Ordering::Relaxed), sent);
        let published = std::iter::from_fn(|| {
            outbox
                .next(&lane, start)
                .inspect(|_| outbox.handle_published(&lane))
        });
        let published: Vec<_> = published.collect();
        assert!(matches!(
            published[1],
            Content::Gap {
                reason: "queue_full",
                count: Some(10),
                ..
            }
        ));
        assert!(
            [&published[..1], &published[2..]].concat()
                == Vec::from_iter([0].into_iter().chain(11..=sent).map(event))
        );
        assert!(outbox.is_empty() && acknowledged.load(Ordering::Relaxed) == sent + 1);
    }
}
