//! Durable delivery: one thread that commits what arrives in groups, and feeds each observer from its queue on disk.

mod backlog;
mod keeper;
mod sqlite;
mod store;

use std::{
    path::PathBuf,
    sync::{Arc, mpsc},
    thread::{self, JoinHandle, Thread},
    time::{Duration, SystemTime},
};

use hookwire_proto::unix_nanos;
use hookwire_sdk::Home;
use parking_lot::Mutex;

use crate::{
    config::Delivery,
    delivery::{Item, QueueLimits},
    routing::Table,
};
use backlog::Outlet;
use keeper::Keeper;
use sqlite::Sqlite;
pub(crate) use store::QueueName;

/// Beyond this the delivery thread waits, though the room that it admits runs out first.
const WAITING_BATCHES: usize = 4096;
/// How soon the thread notices that an observer has connected, or that a record has expired.
const IDLE_TICK: Duration = Duration::from_millis(100);

/// The limits of one observer's durable queue in one profile.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Retention {
    pub(crate) limits: QueueLimits,
    pub(crate) age: Duration,
}

impl Default for Retention {
    fn default() -> Self {
        Self { limits: QueueLimits { bytes: 1 << 30, ..QueueLimits::NONE }, age: Duration::from_secs(7 * 24 * 3600) }
    }
}

/// An event or a gap for a durable queue.
pub(crate) type Arrival = (QueueName, Item);

/// A stored record's place with its observer. Dropping it says that the observer is done with the record.
#[derive(Debug)]
pub(crate) struct Receipt {
    number: u64,
    returns: Arc<Returns>,
}

/// Where one queue's receipts come back.
#[derive(Debug)]
struct Returns {
    numbers: Mutex<Vec<u64>>,
    keeper: Thread,
}

impl Default for Returns {
    fn default() -> Self {
        Self { numbers: Mutex::default(), keeper: thread::current() }
    }
}

impl Drop for Receipt {
    fn drop(&mut self) {
        self.returns.numbers.lock().push(self.number);
        self.returns.keeper.unpark();
    }
}

enum Request {
    Store(Vec<Arrival>, Box<dyn FnOnce() + Send>),
    Switch(Arc<Table>),
    StopFeeding,
}

/// The way to the store's thread. There is none unless an observer is durable, or once was.
pub(crate) struct Durable {
    folder: PathBuf,
    thread: Option<(mpsc::SyncSender<Request>, JoinHandle<()>)>,
}

impl Durable {
    pub(crate) fn new(table: Arc<Table>, home: &Home) -> Self {
        let mut durable = Self { folder: home.data_dir().join("queues.d"), thread: None };
        durable.switch(table);
        durable
    }

    /// Has the queues lead to this table's observers.
    pub(crate) fn switch(&mut self, table: Arc<Table>) {
        if self.thread.is_some() {
            return self.send(Request::Switch(table));
        }
        if self.folder.exists() || table.config.plugins().any(|plugin| matches!(plugin.delivery, Delivery::Durable(_)))
        {
            let ((requests, waiting), store) = (mpsc::sync_channel(WAITING_BATCHES), Sqlite::new(self.folder.clone()));
            let keep = move || run(&mut Keeper::new(Box::new(store), outlets(table)), &waiting);
            let thread = thread::Builder::new().name("store".to_owned()).spawn(keep);
            self.thread = Some((requests, thread.expect("the system can start a thread")));
        }
    }

    /// Calls `then` once these arrivals and all earlier ones are on disk, or have become a gap.
    pub(crate) fn store(&self, arrivals: Vec<Arrival>, then: impl FnOnce() + Send + 'static) {
        if self.thread.is_none() { then() } else { self.send(Request::Store(arrivals, Box::new(then))) }
    }

    /// What is on disk can wait for the next broker.
    pub(crate) fn stop_feeding(&self) {
        self.send(Request::StopFeeding);
    }

    /// Removes what has been acknowledged, and ends the thread. Receipts that are dropped later remove nothing.
    pub(crate) fn close(&mut self) {
        let Some((requests, thread)) = self.thread.take() else { return };
        drop(requests);
        thread.thread().unpark();
        if thread.join().is_err() {
            tracing::error!("the store's thread had failed");
        }
    }

    fn send(&self, request: Request) {
        // If the thread is gone, nothing is acknowledged, and the sources keep their events.
        if let Some((requests, thread)) = &self.thread
            && requests.send(request).is_ok()
        {
            thread.thread().unpark();
        }
    }
}

fn run(keeper: &mut Keeper, requests: &mpsc::Receiver<Request>) {
    loop {
        let (mut arrivals, mut waiters, mut is_closed) = (Vec::new(), Vec::new(), false);
        // Whatever came during the last commit shares the next.
        while !is_closed && waiters.len() < WAITING_BATCHES {
            match requests.try_recv() {
                Ok(Request::Store(more, then)) => {
                    arrivals.extend(more);
                    waiters.push(then);
                }
                Ok(Request::Switch(table)) => keeper.switch(outlets(table)),
                Ok(Request::StopFeeding) => keeper.stop_feeding(),
                Err(mpsc::TryRecvError::Empty) => break,
                Err(mpsc::TryRecvError::Disconnected) => is_closed = true,
            }
        }
        let now = unix_nanos(SystemTime::now()) / 1_000_000_000;
        keeper.commit(arrivals, now);
        waiters.into_iter().for_each(|then| then());
        if is_closed {
            return;
        }
        if !keeper.feed(now) {
            thread::park_timeout(IDLE_TICK);
        }
    }
}

fn outlets(table: Arc<Table>) -> keeper::FindOutlet {
    Box::new(move |name| outlet(&table, name))
}

/// The observer of a queue, if the configuration still has it. A backlog so starts an unlisted profile's plugins.
fn outlet(table: &Table, name: &QueueName) -> Option<Outlet> {
    let profile = table.profile(&name.profile)?;
    let member = profile.member(&name.plugin)?;
    let retention = match member.plugin.delivery {
        Delivery::Durable(retention) => retention,
        // It was durable once, and still gets what was kept for it.
        Delivery::Memory(_) => Retention::default(),
    };
    let counts = member.subscribers.iter().map(|it| (it.subscription().hook.clone(), Arc::clone(&it.counts))).collect();
    Some(Outlet { sidecar: Arc::clone(&member.sidecar), seat: member.seat, retention, counts })
}

#[cfg(test)]
mod tests;
