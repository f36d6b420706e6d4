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
    time::{MissedTickBehavior, interval, sleep, timeout},
};

use super::{
    Partition,
    connection::Connection,
    message::Content,
    outbox::{AckHold, Outbox},
    publisher::Publisher,
    queue::Queue,
    reader::Readers,
};
use crate::{
    sidecar::StoreStatus,
    store::{Append, QueueName, Request, destination::Destinations},
};

/// How often `status` is brought up to date.
const TICK: Duration = Duration::from_millis(50);
/// How long a stopping broker waits for its last messages and acknowledgements to reach NATS.
const FLUSH_WITHIN: Duration = Duration::from_millis(700);
const POLL_OUTBOX_EVERY: Duration = Duration::from_millis(5);

pub(super) struct Coordinator {
    connection: Arc<Connection>,
    destinations: Destinations,
    /// Each queue that has had a destination since the broker started.
    queues: HashMap<QueueName, ServedQueue>,
    outbox: Arc<Mutex<Outbox>>,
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
    pub(super) fn new(settings: NatsSettings, destinations: Destinations) -> Self {
        Self {
            connection: Connection::new(settings),
            destinations,
            queues: HashMap::new(),
            outbox: Arc::default(),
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
                _ = ticks.tick() => self.report(),
            }
        }
        self.close().await;
    }

    fn handle_request(&mut self, request: Request) {
        match request {
            Request::Append(appends) => {
                for append in appends {
                    self.store(append);
                }
            }
            Request::Switch(destinations) => self.switch(destinations),
            Request::StopFeeding => {
                self.is_feeding.send_replace(false);
            }
        }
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

    fn store(&mut self, append: Append) {
        // This hold keeps the append from being done before all of it is in the outbox.
        let hold = AckHold::new(append.done);
        let partitions = self.connection.settings.partitions;

        let name = append.queue;
        for item in append.items {
            match item {
                Item::Event(event) => {
                    let index = (event.session % u64::from(partitions)) as u32;
                    let partition = Partition {
                        queue: name.clone(),
                        index,
                    };
                    self.publish(partition, Content::Event(event.encoded), &hold);
                }
                // A gap belongs to no one session, so each partition gets it, under the same id.
                Item::Gap(gap) => {
                    let content = Content::of_gap(&gap);
                    for index in 0..partitions {
                        let queue = name.clone();
                        self.publish(Partition { queue, index }, content.clone(), &hold);
                    }
                }
            }
        }
        hold.release();
    }

    /// Puts a message in the outbox, and wakes or starts its partition's publisher.
    fn publish(&mut self, partition: Partition, content: Content, hold: &AckHold) {
        self.outbox.lock().push(&partition, content, hold.clone());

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

    /// Sets what `hookwire status` says about each queue that has a destination.
    fn report(&self) {
        let connection_problem = self.connection.problem();
        for served in self.queues.values() {
            let Some(readers) = &served.readers else {
                continue;
            };
            let problem = connection_problem.clone();
            served.queue.destination().report(StoreStatus {
                waiting: readers.unread(),
                dropped: readers.expired(),
                problem: problem.or_else(|| served.queue.problem()),
                damage: None,
            });
        }
    }

    /// Gives the last messages and acknowledgements a moment to reach NATS. An event whose
    /// acknowledgement does not is delivered again. A message that does not becomes a gap at the
    /// next start.
    async fn close(self) {
        let mut acknowledgements = Vec::new();
        for served in self.queues.values() {
            if let Some(readers) = &served.readers {
                acknowledgements.push(readers.confirm_acknowledgements());
            }
        }
        let flush = join(self.until_published(), join_all(acknowledgements));
        drop(timeout(FLUSH_WITHIN, flush).await);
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
