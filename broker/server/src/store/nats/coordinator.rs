//! The main task of the store on NATS. It serves the requests, and owns every other task.
//!
//! The coordinator never waits for NATS while the broker runs. An arrival only goes into the
//! outbox, so an outage holds up neither the delivery thread nor any other observer (promise P8).

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::future::{join, join_all};
use hookwire_config::NatsSettings;
use hookwire_core::item::Item;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, mpsc::Receiver, watch},
    task::JoinSet,
    time::{Instant, MissedTickBehavior, interval, sleep, timeout},
};

use super::{
    Partition,
    at_risk::QueuesAtRisk,
    connection::Connection,
    message::Content,
    outbox::{AckHold, Outbox},
    publisher::Publisher,
    queue::Queue,
    reader::Readers,
};
use crate::{
    ledger::Ledger,
    sidecar::StoreStatus,
    store::{Batch, QueueName, Request, destination::Destinations},
};

/// How often the ledger and `status` are brought up to date.
const TICK: Duration = Duration::from_millis(50);
/// A queue is marked in the ledger when one of its messages has waited this long.
const AT_RISK_AFTER: Duration = Duration::from_secs(1);
/// How long a stopping broker waits for its last messages and acknowledgements to reach NATS.
const FLUSH_WITHIN: Duration = Duration::from_millis(1500);
const POLL_OUTBOX_EVERY: Duration = Duration::from_millis(5);

pub(super) struct Coordinator {
    connection: Arc<Connection>,
    destinations: Destinations,
    /// Each queue that has had a destination since the broker started.
    queues: HashMap<QueueName, ServedQueue>,
    outbox: Arc<Mutex<Outbox>>,
    at_risk: QueuesAtRisk,
    is_feeding: watch::Sender<bool>,
    /// The connection's task and the publishers, which all run until the store closes.
    tasks: JoinSet<()>,
}

/// A queue, with the tasks that serve it in this broker.
struct ServedQueue {
    queue: Arc<Queue>,
    /// What wakes each publisher that has been started, by the index of its partition.
    publishers: HashMap<u32, Arc<Notify>>,
    /// `None` while the queue has no destination.
    readers: Option<Readers>,
}

impl Coordinator {
    pub(super) fn new(settings: NatsSettings, ledger: Ledger, destinations: Destinations) -> Self {
        Self {
            connection: Connection::new(settings),
            destinations,
            queues: HashMap::new(),
            outbox: Arc::default(),
            at_risk: QueuesAtRisk::new(ledger),
            is_feeding: watch::Sender::new(true),
            tasks: JoinSet::new(),
        }
    }

    pub(super) async fn run(mut self, mut requests: Receiver<Request>) {
        self.tasks.spawn(Arc::clone(&self.connection).run());
        let mut discovered = self.connection.discovered_queues();
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);

        self.serve_all_queues();
        loop {
            tokio::select! {
                request = requests.recv() => match request {
                    Some(request) => self.handle_request(request),
                    None => break,
                },
                Ok(()) = discovered.changed() => self.serve_all_queues(),
                now = ticks.tick() => self.handle_tick(now),
            }
        }
        self.close().await;
    }

    fn handle_request(&mut self, request: Request) {
        match request {
            Request::Store(batch) => self.store(batch),
            Request::Switch(destinations) => self.switch(destinations),
            Request::StopFeeding => {
                self.is_feeding.send_replace(false);
            }
        }
    }

    fn handle_tick(&mut self, now: Instant) {
        // The ledger comes first, so that a queue is marked before its events are acknowledged.
        self.update_ledger(now.checked_sub(AT_RISK_AFTER).unwrap_or(now));
        self.outbox.lock().handle_tick(now);
        self.report();
    }

    /// Serves the queues that the deployment names, and those that have streams on NATS.
    fn serve_all_queues(&mut self) {
        let mut names = self.destinations.known.clone();
        let discovered = self.connection.discovered_queues();
        names.extend(discovered.borrow().iter().cloned());
        for name in &names {
            self.serve(name);
        }
    }

    /// Starts to read this broker's share of a queue, unless the queue is being read already or has
    /// no destination.
    fn serve(&mut self, name: &QueueName) {
        if matches!(self.queues.get(name), Some(served) if served.readers.is_some()) {
            return;
        }
        let Some(destination) = self.destinations.find(name) else {
            return;
        };

        if let Some(served) = self.queues.get_mut(name) {
            *served.queue.destination() = destination;
            served.start_readers(name, &self.connection, &self.is_feeding);
            return;
        }
        let mut served = ServedQueue {
            queue: Arc::new(Queue::new(destination)),
            publishers: HashMap::new(),
            readers: None,
        };
        served.start_readers(name, &self.connection, &self.is_feeding);
        self.queues.insert(name.clone(), served);
        self.publish_owed_gap(name);
    }

    /// Publishes a gap if the previous broker ended while events of this queue were stuck.
    fn publish_owed_gap(&mut self, name: &QueueName) {
        let Some(gap) = self.at_risk.owed(name) else {
            return;
        };
        self.store(Batch {
            arrivals: vec![(name.clone(), Item::Gap(gap))],
            follows_all: false,
            acknowledge: Box::new(|| {}),
            room: None,
        });
        self.at_risk.adopt_mark(name, Instant::now());
    }

    fn switch(&mut self, destinations: Destinations) {
        // Stopping a queue's readers forgets what they have fed. New readers begin at the first
        // message that JetStream has no acknowledgement for.
        for (name, served) in &mut self.queues {
            let Some(new) = destinations.find(name) else {
                served.readers = None;
                continue;
            };
            let keeps_fed = destinations.keeps_fed_records(name, &served.queue.destination(), &new);
            *served.queue.destination() = new;
            if !keeps_fed {
                served.start_readers(name, &self.connection, &self.is_feeding);
            }
        }
        self.destinations = destinations;
        self.serve_all_queues();
    }

    fn store(&mut self, batch: Batch) {
        // This hold keeps the batch from being acknowledged before all of it is in the outbox.
        let hold = AckHold::new(batch.acknowledge);
        let partitions = self.connection.settings.partitions;
        let now = Instant::now();

        for (name, item) in batch.arrivals {
            match item {
                Item::Event(event) => {
                    let index = (event.session % u64::from(partitions)) as u32;
                    let partition = Partition { queue: name, index };
                    self.publish(partition, Content::Event(event.encoded), &hold, now);
                }
                // A gap belongs to no one session, so each partition gets it, under the same id.
                Item::Gap(gap) => {
                    let content = Content::of_gap(&gap);
                    for index in 0..partitions {
                        let queue = name.clone();
                        self.publish(Partition { queue, index }, content.clone(), &hold, now);
                    }
                }
            }
        }
        if batch.follows_all {
            self.outbox.lock().hold_until_all_published(&hold);
        }
        hold.release();
        // If the room were held through an outage, no other observer would get anything either.
        drop(batch.room);
    }

    /// Puts a message in the outbox, and wakes or starts its partition's publisher.
    fn publish(&mut self, partition: Partition, content: Content, hold: &AckHold, now: Instant) {
        self.outbox
            .lock()
            .push(&partition, content, hold.clone(), now);

        self.serve(&partition.queue);
        let Some(served) = self.queues.get_mut(&partition.queue) else {
            return;
        };
        let wake = served.publishers.entry(partition.index).or_insert_with(|| {
            let wake = Arc::new(Notify::new());
            let publisher = Publisher {
                partition,
                connection: Arc::clone(&self.connection),
                queue: Arc::clone(&served.queue),
                outbox: Arc::clone(&self.outbox),
                wake: Arc::clone(&wake),
            };
            self.tasks.spawn(publisher.run());
            wake
        });
        wake.notify_one();
    }

    /// Has the ledger name the queues that have had a message waiting since `since`.
    fn update_ledger(&mut self, since: Instant) {
        let stuck = self.outbox.lock().stuck_since(since);
        self.at_risk.update(stuck, since);
    }

    /// Sets what `hookwire status` says about each queue that has a destination.
    fn report(&self) {
        let connection_problem = self.connection.problem();
        let outbox = self.outbox.lock().status_by_queue();
        for (name, served) in &self.queues {
            let Some(readers) = &served.readers else {
                continue;
            };
            let unpublished = outbox.get(name).copied().unwrap_or_default();
            let problem = connection_problem.clone();
            served.queue.destination().report(StoreStatus {
                waiting: unpublished.waiting + readers.unread(),
                dropped: unpublished.dropped.saturating_add(readers.expired()),
                problem: problem.or_else(|| served.queue.problem()),
                damage: None,
            });
        }
    }

    /// Gives the last messages and acknowledgements a moment to reach NATS. An event whose
    /// acknowledgement does not is delivered again. A message that does not becomes a gap at the
    /// next start.
    async fn close(mut self) {
        let mut acknowledgements = Vec::new();
        for served in self.queues.values() {
            if let Some(readers) = &served.readers {
                acknowledgements.push(readers.confirm_acknowledgements());
            }
        }
        let flush = join(self.until_published(), join_all(acknowledgements));
        drop(timeout(FLUSH_WITHIN, flush).await);

        self.update_ledger(Instant::now());
        for (name, status) in self.outbox.lock().status_by_queue() {
            if status.waiting > 0 {
                let QueueName { plugin, profile } = name;
                tracing::warn!(plugin, profile, events = status.waiting, "left unpublished");
            }
        }
    }

    /// Waits until the outbox is empty, or until NATS is known to be out of reach.
    async fn until_published(&self) {
        while !self.outbox.lock().is_empty() && self.connection.problem().is_none() {
            sleep(POLL_OUTBOX_EVERY).await;
        }
    }
}

impl ServedQueue {
    /// Starts new readers, in place of any that are running.
    fn start_readers(
        &mut self,
        name: &QueueName,
        connection: &Arc<Connection>,
        is_feeding: &watch::Sender<bool>,
    ) {
        let readers = Readers::start(name, &self.queue, connection, is_feeding.subscribe());
        self.readers = Some(readers);
    }
}
