//! The observed events and gaps of one stream: runs their handlers in order, and makes their
//! replies.
//!
//! An item is acknowledged only after its handler and its holds have all said so. A broker that
//! lacks the feature `retry` would take a retry for an acknowledgement, so there the item stays
//! unanswered, and its handler is run again here.

use std::{
    collections::VecDeque,
    future::poll_fn,
    task::{Context, Poll, ready},
    time::Duration,
};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use hookwire_proto::v1::Reply;
use tokio::time::{Instant, sleep_until};

use super::{
    Plugin, Retry,
    acknowledgements::Acknowledgements,
    backlog::Backlog,
    held::Held,
    hold::Handled,
    item::{Item, ItemKey},
    log::log,
    repeats::{Repeats, Standing},
    retry_order::RetryOrder,
    settlement::Settlement,
};

/// The bounds of the pause before a handler is run again for a broker that cannot retry.
const MIN_OWN_PAUSE: Duration = Duration::from_secs(1);
const MAX_OWN_PAUSE: Duration = Duration::from_secs(3600);

/// What is needed to answer one delivery.
struct Ticket {
    /// The broker numbers its deliveries in the order in which it sends them.
    delivery_id: u64,
    key: ItemKey,
    /// Whether the broker has marked the delivery as the first of its session after a retry.
    resumes: bool,
    /// A copy of the item, if the broker cannot send it again.
    copy: Option<Box<Item>>,
}

/// An item of the backlog.
struct Waiting {
    ticket: Ticket,
    item: Item,
    /// When the handler is to run again, if the item was put back for a retry.
    retry_at: Option<Instant>,
}

pub(super) struct Observer<'a> {
    plugin: &'a Plugin,
    repeats: &'a Repeats,
    /// Whether the broker has named the feature `retry`.
    pub(super) broker_can_retry: bool,
    /// Whether the broker has named the feature `batches`.
    pub(super) broker_takes_batches: bool,
    /// Whether the broker has named the feature `holding`.
    pub(super) broker_knows_holding: bool,
    /// The stream must send these before it waits.
    pub(super) acknowledgements: Acknowledgements,
    backlog: Backlog<Waiting>,
    order: RetryOrder,
    running: FuturesUnordered<BoxFuture<'a, (Ticket, Handled)>>,
    held: Held<Ticket>,
    /// The replies to held events that were deferred, until they are sent.
    deferred: VecDeque<Reply>,
}

impl<'a> Observer<'a> {
    pub(super) fn new(plugin: &'a Plugin, repeats: &'a Repeats) -> Self {
        Self {
            plugin,
            repeats,
            broker_can_retry: false,
            broker_takes_batches: false,
            broker_knows_holding: false,
            acknowledgements: Acknowledgements::default(),
            backlog: Backlog::new(),
            order: RetryOrder::default(),
            running: FuturesUnordered::new(),
            held: Held::new(),
            deferred: VecDeque::new(),
        }
    }

    /// Takes an item, and returns a reply if one is ready at once.
    pub(super) fn push(&mut self, delivery_id: u64, resumes: bool, item: Item) -> Option<Reply> {
        let ticket = Ticket {
            delivery_id,
            key: item.key(),
            resumes,
            copy: None,
        };
        let waiting = Waiting {
            ticket,
            item,
            retry_at: None,
        };
        if self.backlog.is_idle() && self.held.is_empty() {
            return self.start(waiting);
        }
        let line = self.line_of(&waiting.ticket.key).to_owned();
        self.backlog.push(&line, waiting);
        None
    }

    /// Forgets an item that the broker has given to another sidecar, unless its handler has begun.
    pub(super) fn cancel(&mut self, delivery_id: u64) {
        self.backlog
            .remove(|waiting| waiting.ticket.delivery_id == delivery_id);
    }

    /// Whether every handler has returned. Events may still be held.
    pub(super) fn is_idle(&self) -> bool {
        self.backlog.is_idle()
    }

    /// Waits for the next step of work, and returns the reply that it gives, if any. Dropping the
    /// future loses nothing.
    pub(super) async fn step(&mut self) -> Option<Reply> {
        poll_fn(|context| self.poll_step(context)).await
    }

    fn poll_step(&mut self, context: &mut Context<'_>) -> Poll<Option<Reply>> {
        if let Some(reply) = self.deferred.pop_front() {
            return Poll::Ready(Some(reply));
        }
        // Released holds go first, so that their retries stop their sessions' next events.
        if let Some((ticket, settlement)) = self.held.take_released(context) {
            return Poll::Ready(self.answer(ticket, settlement));
        }
        // Even a start that gives no reply is a step, after which the observer may be idle.
        if let Some(waiting) = self.backlog.take() {
            return Poll::Ready(self.start(waiting));
        }
        match ready!(self.running.poll_next_unpin(context)) {
            Some((ticket, handled)) => Poll::Ready(self.finish(ticket, handled)),
            None => Poll::Pending,
        }
    }

    /// Starts an item's handler, unless the item is deferred or is a repeat.
    fn start(&mut self, waiting: Waiting) -> Option<Reply> {
        let Waiting {
            mut ticket,
            item,
            retry_at,
        } = waiting;
        if !self.broker_can_retry {
            ticket.copy = Some(Box::new(item.clone()));
        }

        let standing = if self.order.admit(&ticket.key, ticket.resumes) {
            self.repeats.standing(&ticket.key)
        } else {
            Some(Standing::Settled(deferral()))
        };
        if let Some(standing) = standing {
            return self.conclude(ticket, standing);
        }

        let plugin = self.plugin;
        let handling = if let Some(retry_at) = retry_at {
            sleep_until(retry_at).then(|()| item.handle(plugin)).boxed()
        } else {
            // Most handlers never wait, and then there is nothing to keep.
            let mut handling = item.handle(plugin);
            if let Some(handled) = (&mut handling).now_or_never() {
                return self.finish(ticket, handled);
            }
            handling.boxed()
        };
        self.backlog.occupy(self.line_of(&ticket.key));
        self.running
            .push(handling.map(|handled| (ticket, handled)).boxed());
        None
    }

    /// Remembers what a handler has made of its item.
    fn finish(&mut self, ticket: Ticket, handled: Handled) -> Option<Reply> {
        let standing = match handled {
            Handled::Settled(settlement) => {
                self.repeats.settle(&ticket.key, &settlement);
                Standing::Settled(settlement)
            }
            Handled::Held(acknowledgement) => {
                Standing::Held(self.repeats.hold(&ticket.key, acknowledgement))
            }
        };
        self.conclude(ticket, standing)
    }

    /// Lets an item's line move on. Returns the reply that is to be sent now, if there is one.
    fn conclude(&mut self, ticket: Ticket, standing: Standing) -> Option<Reply> {
        self.backlog.finish(self.line_of(&ticket.key));
        match standing {
            Standing::Settled(settlement) => self.answer(ticket, settlement),
            // An earlier event of the session was retried while this one's handler ran.
            Standing::Held(_) if !self.order.admit(&ticket.key, false) => {
                self.answer(ticket, deferral())
            }
            Standing::Held(release) => {
                let delivery_id = ticket.delivery_id;
                let holding = release.awaits_later_event && self.broker_knows_holding;
                self.held.insert(delivery_id, ticket, release);
                holding.then(|| Reply {
                    delivery_id,
                    holding,
                    ..Reply::default()
                })
            }
        }
    }

    /// Answers a settled item, unless the item is put back to be retried here. Returns the reply
    /// that is to be sent now, if there is one.
    fn answer(&mut self, mut ticket: Ticket, settlement: Settlement) -> Option<Reply> {
        if self.broker_takes_batches && matches!(settlement, Settlement::Acknowledged) {
            return self.acknowledgements.add(ticket.delivery_id);
        }
        if let Some(retry) = settlement.retry() {
            if let Some(item) = ticket.copy.take() {
                self.put_back(ticket, *item, &retry);
                return None;
            }
            self.order.handle_retry(&ticket.key);
            self.defer_held_behind(&ticket);
        }
        Some(settlement.into_reply(ticket.delivery_id))
    }

    /// Gives back the later events of a session that are held, since the broker repeats nothing
    /// until it has them, and their holds may be waiting for more events. The holds stay in force.
    fn defer_held_behind(&mut self, retried: &Ticket) {
        let is_of_session = |other: &Ticket| {
            other.key.profile() == retried.key.profile()
                && other.key.session_id() == retried.key.session_id()
        };
        for later in self.held.take_from(retried.delivery_id, is_of_session) {
            self.order.handle_retry(&later.key);
            self.deferred
                .push_back(deferral().into_reply(later.delivery_id));
        }
    }

    fn put_back(&mut self, ticket: Ticket, item: Item, retry: &Retry) {
        let key = ticket.key.clone();
        let pause = retry.delay().unwrap_or_default();
        let pause = pause.clamp(MIN_OWN_PAUSE, MAX_OWN_PAUSE);
        log!("trying event {} again in {pause:?}: {retry}", key.id());

        let delivery_id = ticket.delivery_id;
        let is_later = |other: &Waiting| other.ticket.delivery_id > delivery_id;
        let waiting = Waiting {
            ticket,
            item,
            retry_at: Some(Instant::now() + pause),
        };
        self.backlog.put_back(self.line_of(&key), waiting, is_later);
    }

    /// The line in which an item waits: that of its profile, or the one line that all share.
    fn line_of<'k>(&self, key: &'k ItemKey) -> &'k str {
        if self.plugin.observes_profiles_concurrently {
            key.profile()
        } else {
            ""
        }
    }
}

fn deferral() -> Settlement {
    Settlement::Retry(Retry::new(
        "an earlier event of its session waits for a retry",
    ))
}
