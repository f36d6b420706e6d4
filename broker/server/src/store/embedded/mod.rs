//! The embedded store, which keeps all queues in one database in the home folder.
//!
//! One thread does everything, in rounds. A round takes the waiting requests, writes their arrivals
//! in one commit, acknowledges them, and then feeds the observers from the disk. A batch is
//! acknowledged even if its commit fails, because its events have then become a gap.
//!
//! | File | Job |
//! |---|---|
//! | `queues.rs` | the steps of a round over all queues, and recovery from a failing disk |
//! | `backlog/` | one queue: its limits, its expiry and its gaps |
//! | `disk.rs` | what the store needs of a database |
//! | `sqlite/` | that database, and its format |

mod backlog;
mod disk;
mod queues;
mod sqlite;

use std::{path::PathBuf, thread, time::Duration};

use tokio::sync::mpsc::{Receiver, error::TryRecvError};

use self::{queues::Queues, sqlite::Sqlite};
use super::{Batch, MAX_WAITING_REQUESTS, Request, Store, destination::Destinations};
use crate::clock;

/// How soon an idle thread notices that an observer has connected, or that a record has expired.
const IDLE_TICK: Duration = Duration::from_millis(100);
const NANOS_PER_SECOND: i64 = 1_000_000_000;

pub(super) struct EmbeddedStore {
    pub(super) folder: PathBuf,
}

impl Store for EmbeddedStore {
    fn run(self, destinations: Destinations, mut requests: Receiver<Request>) {
        let mut queues = Queues::new(Box::new(Sqlite::new(self.folder)), destinations);
        loop {
            let mut round = take_requests(&mut requests, &mut queues);
            let now = clock::unix_now() / NANOS_PER_SECOND;

            let mut arrivals = Vec::new();
            for batch in &mut round.batches {
                arrivals.append(&mut batch.arrivals);
            }
            queues.commit(arrivals, now);
            // Batches are committed in order, so each acknowledgement follows all earlier batches.
            for batch in round.batches {
                (batch.acknowledge)();
                drop(batch.room);
            }
            if round.is_last {
                return;
            }

            let has_progressed = queues.feed(now);
            if !has_progressed {
                thread::park_timeout(IDLE_TICK);
            }
        }
    }
}

/// The batches that share one commit.
#[derive(Default)]
struct Round {
    batches: Vec<Batch>,
    /// Whether the channel of requests has closed.
    is_last: bool,
}

/// Collects the batches that came during the last commit, and carries out the other requests.
fn take_requests(requests: &mut Receiver<Request>, queues: &mut Queues) -> Round {
    let mut round = Round::default();
    // Without this bound, a steady flow of batches would put the commit off for ever.
    while round.batches.len() < MAX_WAITING_REQUESTS {
        match requests.try_recv() {
            Ok(Request::Store(batch)) => round.batches.push(batch),
            Ok(Request::Switch(destinations)) => queues.switch(destinations),
            Ok(Request::StopFeeding) => queues.stop_feeding(),
            Err(TryRecvError::Empty) => break,
            Err(TryRecvError::Disconnected) => {
                round.is_last = true;
                break;
            }
        }
    }
    round
}

#[cfg(test)]
mod tests;
