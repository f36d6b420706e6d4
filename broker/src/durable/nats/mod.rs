//! The store on NATS JetStream, which a fleet of brokers shares.
//!
//! Each partition of each queue is a *lane*, with a stream of its own. So a lane's messages are numbered without holes, what
//! retention took can be counted, and no profile's backlog displaces or holds up another's.

mod fleet;
mod outbox;
mod progress;
mod publisher;
mod reader;

use std::{collections::HashMap, sync::Arc, time::Duration};

use fleet::{Fleet, Lane};
use outbox::Outbox;
use parking_lot::Mutex;
use reader::{Reader, Share};
use tokio::{
    sync::{Notify, mpsc::Receiver, watch},
    task::JoinSet,
    time::{Instant, MissedTickBehavior, interval, sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use super::{Batch, Outlet, Outlets, QueueName, Request, Store};
use crate::{
    config::NatsSettings,
    delivery::{Item, Ledger},
    link::Stored,
};

const REPORT_EVERY: Duration = Duration::from_millis(50);
/// An event that has waited this long is noted in the ledger.
const AT_RISK_AFTER: Duration = Duration::from_secs(1);
const FLUSH_WITHIN: Duration = Duration::from_millis(1500);
const RETRY_AFTER: Duration = Duration::from_millis(250);

pub(super) struct Nats {
    pub(super) settings: NatsSettings,
    /// For the queues whose events are waiting for NATS. Not all of those have a source that would send them again.
    pub(super) ledger: Ledger,
}

impl Store for Nats {
    fn run(self, outlets: Outlets, requests: Receiver<Request>) {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .expect("the system can start a runtime");
        runtime.block_on(Keeper::new(self, outlets).run(requests));
        runtime.shutdown_background();
    }
}

/// What a queue's lanes share.
struct Queue {
    outlet: Mutex<Outlet>,
    /// By partition, why it cannot be published; and why it cannot be read.
    problems: Mutex<HashMap<(u32, bool), String>>,
}

impl Queue {
    /// Logs a queue's first problem and its recovery, not each.
    fn note(&self, lane: &Lane, is_reading: bool, outcome: &anyhow::Result<()>) {
        let (mut problems, QueueName { plugin, profile }) = (self.problems.lock(), &lane.queue);
        let was_well = problems.is_empty();
        match outcome {
            Ok(())
                if problems.remove(&(lane.partition, is_reading)).is_some()
                    && problems.is_empty() =>
            {
                tracing::info!(plugin, profile, "the queue on NATS works again");
            }
            Ok(()) => {}
            Err(error) => {
                let problem = format!(
                    "its queue on NATS cannot be {}: {error:#}",
                    if is_reading { "read" } else { "written" }
                );
                was_well.then(|| tracing::warn!(plugin, profile, "{problem}"));
                problems.insert((lane.partition, is_reading), problem);
            }
        }
    }
}

/// A queue, and the tasks that serve it here.
struct Served {
    queue: Arc<Queue>,
    /// By partition, what wakes its publisher.
    publishers: HashMap<u32, Arc<Notify>>,
    /// They end with the queue's observer, so that what it never answered is not acknowledged.
    reading: Option<(Arc<Share>, Vec<RunningReader>)>,
}

type RunningReader = (Arc<Reader>, AbortOnDropHandle<()>);

struct Keeper {
    fleet: Arc<Fleet>,
    outlets: Outlets,
    queues: HashMap<QueueName, Served>,
    outbox: Arc<Mutex<Outbox>>,
    ledger: Ledger,
    /// The queues that are in it, and since when.
    at_risk: HashMap<QueueName, Instant>,
    is_feeding: watch::Sender<bool>,
    tasks: JoinSet<()>,
}

impl Keeper {
    fn new(Nats { settings, ledger }: Nats, outlets: Outlets) -> Self {
        let (queues, outbox, at_risk, tasks) = Default::default();
        Self {
            fleet: Fleet::new(settings),
            outlets,
            queues,
            outbox,
            ledger,
            at_risk,
            is_feeding: watch::Sender::new(true),
            tasks,
        }
    }

    async fn run(mut self, mut requests: Receiver<Request>) {
        self.tasks.spawn(Arc::clone(&self.fleet).keep_connected());
        let (mut found, mut reports) = (self.fleet.found.subscribe(), interval(REPORT_EVERY));
        reports.set_missed_tick_behavior(MissedTickBehavior::Delay);
        self.serve_known();
        loop {
            tokio::select! {
                request = requests.recv() => match request {
                    Some(Request::Store(batch)) => self.store(batch),
                    Some(Request::Switch(outlets)) => self.switch(outlets),
                    Some(Request::StopFeeding) => _ = self.is_feeding.send_replace(false),
                    None => return self.close().await,
                },
                Ok(()) = found.changed() => self.serve_known(),
                now = reports.tick() => {
                    self.note_risks(now.checked_sub(AT_RISK_AFTER).unwrap_or(now));
                    self.outbox.lock().handle_tick(now);
                    self.report();
                }
            }
        }
    }

    fn serve_known(&mut self) {
        let names: Vec<_> = self
            .outlets
            .known
            .iter()
            .chain(&*self.fleet.found.borrow())
            .cloned()
            .collect();
        names.iter().for_each(|name| _ = self.serve(name));
    }

    /// Starts to read this broker's share of the queue, unless it does already or has no such observer.
    fn serve(&mut self, name: &QueueName) -> Option<&mut Served> {
        if self
            .queues
            .get(name)
            .is_none_or(|served| served.reading.is_none())
        {
            let outlet = (self.outlets.find)(name)?;
            let is_first = !self.queues.contains_key(name);
            let (queue, publishers) = match self.queues.remove(name) {
                Some(Served {
                    queue, publishers, ..
                }) => {
                    *queue.outlet.lock() = outlet;
                    (queue, publishers)
                }
                None => (
                    Arc::new(Queue {
                        outlet: outlet.into(),
                        problems: Mutex::default(),
                    }),
                    HashMap::new(),
                ),
            };
            let share = Share::new(Arc::clone(&queue), self.is_feeding.subscribe());
            let read = |partition| {
                let reader = Reader::new(
                    Lane {
                        queue: name.clone(),
                        partition,
                    },
                    Arc::clone(&self.fleet),
                    Arc::clone(&share),
                );
                (
                    Arc::clone(&reader),
                    AbortOnDropHandle::new(tokio::spawn(reader.run())),
                )
            };
            let readers = self.fleet.settings.consumed().map(read).collect();
            self.queues.insert(
                name.clone(),
                Served {
                    queue,
                    publishers,
                    reading: Some((share, readers)),
                },
            );
            if let Some(gap) = is_first
                .then(|| self.ledger.owed(&name.plugin, &name.profile))
                .flatten()
            {
                let arrivals = vec![(name.clone(), Item::Gap(gap))];
                self.store(Batch {
                    arrivals,
                    follows_all: false,
                    acknowledge: Box::new(|| {}),
                    room: None,
                });
                self.at_risk.insert(name.clone(), Instant::now());
            }
        }
        self.queues.get_mut(name)
    }

    fn switch(&mut self, outlets: Outlets) {
        for (name, served) in &mut self.queues {
            match (outlets.find)(name) {
                Some(outlet) => *served.queue.outlet.lock() = outlet,
                None => served.reading = None,
            }
        }
        self.outlets = outlets;
        self.serve_known();
    }

    /// The batch's room is given up here: were it held while NATS is away, no other observer would get anything either.
    fn store(
        &mut self,
        Batch {
            arrivals,
            follows_all,
            acknowledge,
            room: _,
        }: Batch,
    ) {
        let (ticket, partitions, now) = (
            outbox::Ticket::new(acknowledge),
            self.fleet.settings.partitions,
            Instant::now(),
        );
        for (name, item) in arrivals {
            // A gap is of no one session, so each partition gets it, under one id.
            let (concerned, gap_id) = match &item {
                Item::Event(event) => {
                    let partition = (event.session % u64::from(partitions)) as u32;
                    (partition..partition + 1, String::new())
                }
                Item::Gap(_) => (0..partitions, crate::new_id()),
            };
            for partition in concerned {
                let lane = Lane {
                    queue: name.clone(),
                    partition,
                };
                self.outbox
                    .lock()
                    .push(&lane, outbox::Content::of(&item, &gap_id), &ticket, now);
                self.wake_publisher(lane);
            }
        }
        if follows_all {
            self.outbox.lock().follow_all(&ticket);
        }
        outbox::Ticket::give_up(ticket);
    }

    fn wake_publisher(&mut self, lane: Lane) {
        self.serve(&lane.queue);
        let Some(Served {
            queue, publishers, ..
        }) = self.queues.get_mut(&lane.queue)
        else {
            return;
        };
        let start = || {
            let (woken, fleet, outbox) = (
                Arc::new(Notify::new()),
                Arc::clone(&self.fleet),
                Arc::clone(&self.outbox),
            );
            self.tasks.spawn(publisher::run(
                lane.clone(),
                fleet,
                Arc::clone(queue),
                outbox,
                Arc::clone(&woken),
            ));
            woken
        };
        publishers
            .entry(lane.partition)
            .or_insert_with(start)
            .notify_one();
    }

    /// Has the ledger name the queues that have had something waiting since then.
    fn note_risks(&mut self, since: Instant) {
        let stuck = self.outbox.lock().stuck_since(since);
        self.at_risk
            .extract_if(|name, noted| *noted <= since && !stuck.contains(name))
            .for_each(|(name, _)| self.ledger.note(&name.plugin, &name.profile, Some(0)));
        for name in stuck
            .into_iter()
            .filter(|name| self.at_risk.insert(name.clone(), since).is_none())
        {
            self.ledger.note(&name.plugin, &name.profile, None);
        }
    }

    fn report(&self) {
        let (problem, unpublished) = (
            self.fleet.problem(),
            self.outbox.lock().waiting_and_dropped(),
        );
        for (name, Served { queue, reading, .. }) in &self.queues {
            let Some((share, readers)) = reading else {
                continue;
            };
            let (waiting, dropped) = unpublished.get(name).copied().unwrap_or_default();
            let stored = Stored {
                waiting: waiting
                    + readers
                        .iter()
                        .map(|(reader, _)| reader.unread())
                        .sum::<u64>(),
                dropped: dropped.saturating_add(share.dropped()),
                problem: problem
                    .clone()
                    .or_else(|| queue.problems.lock().values().min().cloned()),
            };
            queue.outlet.lock().report(stored);
        }
    }

    async fn close(mut self) {
        let flush = async {
            while !self.outbox.lock().is_empty() && self.fleet.problem().is_none() {
                sleep(Duration::from_millis(5)).await;
            }
        };
        let readers = self
            .queues
            .values()
            .flat_map(|served| &served.reading)
            .flat_map(|(_, readers)| readers);
        let acknowledged =
            futures::future::join_all(readers.map(|(reader, _)| reader.acknowledge_last()));
        // What is left is delivered again, or becomes a gap at the next start.
        drop(timeout(FLUSH_WITHIN, futures::future::join(flush, acknowledged)).await);
        self.note_risks(Instant::now());
        for (QueueName { plugin, profile }, (events, _)) in self.outbox.lock().waiting_and_dropped()
        {
            (events > 0).then(|| tracing::warn!(plugin, profile, events, "left unpublished"));
        }
    }
}
