//! The embedded store: one thread that commits what arrives in groups, and feeds each observer from its queue on disk.

mod backlog;
mod disk;
mod keeper;
mod sqlite;

use std::{
    path::PathBuf,
    thread::{self, Thread},
    time::{Duration, SystemTime},
};

use hookwire_proto::unix_nanos;
use keeper::Keeper;
use parking_lot::Mutex;
use sqlite::Sqlite;
use tokio::sync::mpsc::{Receiver, error::TryRecvError};

use super::{Outlets, Request, Returns, Store, WAITING_BATCHES};

/// How soon the thread notices that an observer has connected, or that a record has expired.
const IDLE_TICK: Duration = Duration::from_millis(100);

pub(super) struct Embedded {
    pub(super) folder: PathBuf,
}

impl Store for Embedded {
    fn run(self, outlets: Outlets, mut requests: Receiver<Request>) {
        let mut keeper = Keeper::new(Box::new(Sqlite::new(self.folder)), outlets.find);
        loop {
            let (mut arrivals, mut waiters, mut is_closed) = (Vec::new(), Vec::new(), false);
            // Whatever came during the last commit shares the next.
            while !is_closed && waiters.len() < WAITING_BATCHES {
                match requests.try_recv() {
                    Ok(Request::Store(batch)) => {
                        arrivals.extend(batch.arrivals);
                        waiters.push((batch.acknowledge, batch.room));
                    }
                    Ok(Request::Switch(outlets)) => keeper.switch(outlets.find),
                    Ok(Request::StopFeeding) => keeper.stop_feeding(),
                    Err(TryRecvError::Empty) => break,
                    Err(TryRecvError::Disconnected) => is_closed = true,
                }
            }
            let now = unix_nanos(SystemTime::now()) / 1_000_000_000;
            keeper.commit(arrivals, now);
            waiters
                .into_iter()
                .for_each(|(acknowledge, _room)| acknowledge());
            if is_closed {
                return;
            }
            if !keeper.feed(now) {
                thread::park_timeout(IDLE_TICK);
            }
        }
    }
}

/// The numbers of one queue's records that its observer is done with.
struct Returned {
    numbers: Mutex<Vec<u64>>,
    keeper: Thread,
}

impl Default for Returned {
    fn default() -> Self {
        Self {
            numbers: Mutex::default(),
            keeper: thread::current(),
        }
    }
}

impl Returns for Returned {
    fn handle_return(&self, number: u64) {
        self.numbers.lock().push(number);
        self.keeper.unpark();
    }
}

#[cfg(test)]
mod tests;
