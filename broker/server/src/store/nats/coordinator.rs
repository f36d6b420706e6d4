//! The main task of the store on NATS. It serves the requests, and owns every other task.
//!
//! The coordinator never waits for NATS while the broker runs. An append only goes into its queue's
//! outbox, so an outage holds up neither the delivery thread nor any other observer (promise P8).

use std::{collections::HashMap, convert::Infallible, sync::Arc, time::Duration};

use futures::future::{join, join_all};
use tokio::{
    sync::mpsc::Receiver,
    task::JoinSet,
    time::{MissedTickBehavior, interval, sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    connection::Connection,
    publisher,
    queue::{Queue, Task},
    reader, saving, sizing,
};
use crate::{
    health::Health,
    store::{Append, PART, QueueName, Request, destination::Destinations},
};

/// How often `status` is brought up to date.
const REPORT_EVERY: Duration = Duration::from_millis(50);
/// How long a stopping broker waits for its last messages and cursors to reach NATS.
const FLUSH_WITHIN: Duration = Duration::from_millis(600);
const POLL_OUTBOXES_EVERY: Duration = Duration::from_millis(5);

pub(super) struct Coordinator {
    connection: Arc<Connection>,
    destinations: Destinations,
    health: Health,
    /// Each queue that has had a destination or an append since the broker started.
    queues: HashMap<QueueName, ServedQueue>,
    is_feeding: bool,
    /// The tasks that run until the store closes.
    tasks: JoinSet<Infallible>,
}

struct ServedQueue {
    queue: Arc<Queue>,
    /// The task that feeds the observer, while there is one to feed.
    reader: Option<AbortOnDropHandle<Infallible>>,
}

impl Coordinator {
    pub(super) fn new(
        connection: Arc<Connection>,
        destinations: Destinations,
        health: Health,
    ) -> Self {
        Self {
            connection,
            destinations,
            health,
            queues: HashMap::new(),
            is_feeding: true,
            tasks: JoinSet::new(),
        }
    }

    pub(super) async fn run(mut self, mut requests: Receiver<Request>) {
        self.tasks.spawn(Arc::clone(&self.connection).run());
        let mut discovered = self.connection.discovered_queues();
        let mut ticks = interval(REPORT_EVERY);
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
                for Append { queue, items, done } in appends {
                    self.serve(&queue);
                    self.served(&queue).queue.append(items, done);
                }
            }
            Request::Switch(destinations) => self.switch(destinations),
            Request::StopFeeding => self.stop_feeding(),
            Request::Scrub(scrubbed) => {
                let why = "the queues are on NATS, whose files hookwire cannot overwrite";
                drop(scrubbed.send(Err(why.to_owned())));
            }
        }
    }

    fn stop_feeding(&mut self) {
        self.is_feeding = false;
        for served in self.queues.values_mut() {
            served.reader = None;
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

    /// Leads a queue to its destination, unless that has been done or the queue has none.
    fn serve(&mut self, name: &QueueName) {
        if let Some(served) = self.queues.get(name)
            && served.queue.destination.lock().is_some()
        {
            return;
        }
        let Some(destination) = self.destinations.find(name) else {
            return;
        };
        let is_feeding = self.is_feeding;
        let served = self.served(name);
        *served.queue.destination.lock() = Some(destination);
        if is_feeding {
            served.restart_reader();
        }
    }

    /// Returns a queue, and starts its tasks if it is new.
    fn served(&mut self, name: &QueueName) -> &mut ServedQueue {
        self.queues.entry(name.clone()).or_insert_with(|| {
            let queue = Arc::new(Queue::new(name.clone(), Arc::clone(&self.connection)));
            self.tasks.spawn(run_queue(Arc::clone(&queue)));
            ServedQueue {
                queue,
                reader: None,
            }
        })
    }

    fn switch(&mut self, destinations: Destinations) {
        for (name, served) in &mut self.queues {
            let old = served.queue.destination.lock().take();
            let Some(new) = destinations.find(name) else {
                served.reader = None;
                continue;
            };
            let keeps_fed = old.is_some_and(|old| destinations.keeps_fed_records(name, &old, &new));
            *served.queue.destination.lock() = Some(new);
            if self.is_feeding && !keeps_fed {
                served.restart_reader();
            }
            if served.reader.is_some() {
                // The retention may have changed.
                served.queue.check_size.notify_one();
            }
        }
        self.destinations = destinations;
        self.serve_all_queues();
        self.report();
    }

    /// Sets what `hookwire status` says about each queue that has a destination. Without such a
    /// queue, a problem with NATS is shown as the broker's own.
    fn report(&self) {
        let mut unshown = self.connection.problem();
        for ServedQueue { queue, .. } in self.queues.values() {
            if let Some(status) = queue.status()
                && let Some(destination) = &*queue.destination.lock()
            {
                destination.report(status);
                unshown = None;
            }
        }
        self.health.report(PART, unshown);
    }

    /// Gives the last messages and cursors a moment to reach NATS. An event whose answer does not
    /// is delivered again. An append that does not is never reported as done.
    async fn close(mut self) {
        self.stop_feeding();
        let mut saves = Vec::new();
        for ServedQueue { queue, .. } in self.queues.values() {
            saves.push(saving::save_all(queue));
        }
        let flushed = timeout(FLUSH_WITHIN, join(self.until_published(), join_all(saves))).await;
        let is_flushed = match flushed {
            Ok(((), saves)) => saves.iter().all(Result::is_ok),
            Err(_) => false,
        };
        if !is_flushed {
            tracing::warn!("NATS has not confirmed the last writes, so some events may repeat");
        }
    }

    async fn until_published(&self) {
        for ServedQueue { queue, .. } in self.queues.values() {
            while !queue.outbox.lock().is_empty() {
                sleep(POLL_OUTBOXES_EVERY).await;
            }
        }
    }
}

impl ServedQueue {
    /// Starts a reader, in place of any that is running. Whatever the observer has not answered is
    /// fed again.
    fn restart_reader(&mut self) {
        if self.queue.connection.settings.share.is_none() {
            return;
        }
        self.queue.forget_readers();
        for cursor in self.queue.cursors.lock().values_mut() {
            *cursor = cursor.rewound();
        }
        let task = tokio::spawn(reader::run(Arc::clone(&self.queue)));
        self.reader = Some(AbortOnDropHandle::new(task));
    }
}

/// Runs the tasks that a queue needs with or without a destination.
async fn run_queue(queue: Arc<Queue>) -> Infallible {
    let queue = &*queue;
    let is_consuming = queue.connection.settings.share.is_some();
    tokio::select! {
        never = queue.supervise(Task::Publish, || publisher::keep_publishing(queue)) => never,
        never = queue.supervise(Task::Resize, || sizing::keep_sized(queue)) => never,
        never = queue.supervise(Task::SaveCursors, || saving::keep_saving(queue)),
            if is_consuming => never,
        never = queue.supervise(Task::WatchShare, || saving::watch_share(queue)),
            if is_consuming => never,
    }
}
