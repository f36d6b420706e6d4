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

use std::{path::PathBuf, time::Duration};

use tokio::{sync::mpsc::Receiver, task::yield_now, time::timeout};

use self::{queues::Queues, sqlite::Sqlite};
use super::{Request, Store, destination::Destinations};
use crate::{clock, ledger::Ledger};

/// How soon an idle thread notices that an observer has connected, or that a record has expired.
const IDLE_TICK: Duration = Duration::from_millis(10);
/// Without a bound, a steady flow of requests would put the commit off for ever.
const MAX_REQUESTS_PER_ROUND: usize = 4096;
const NANOS_PER_SECOND: i64 = 1_000_000_000;

pub(super) struct EmbeddedStore {
    pub(super) folder: PathBuf,
    pub(super) ledger: Ledger,
}

impl Store for EmbeddedStore {
    async fn run(self, destinations: Destinations, mut requests: Receiver<Request>) {
        let mut queues = Queues::new(Box::new(Sqlite::new(self.folder)), destinations);
        let mut wait = Duration::ZERO;
        loop {
            let mut round = Vec::new();
            let receiving = requests.recv_many(&mut round, MAX_REQUESTS_PER_ROUND);
            let is_last = timeout(wait, receiving).await == Ok(0);
            let now = clock::unix_now() / NANOS_PER_SECOND;

            let mut arrivals = Vec::new();
            let mut all_done = Vec::new();
            for request in round {
                match request {
                    Request::Append(appends) => {
                        for append in appends {
                            for item in append.items {
                                arrivals.push((append.queue.clone(), item));
                            }
                            all_done.push(append.done);
                        }
                    }
                    Request::Switch(destinations) => queues.switch(destinations),
                    Request::StopFeeding => queues.stop_feeding(),
                }
            }
            queues.commit(arrivals, now);
            for done in all_done {
                done.report();
            }
            if is_last {
                return;
            }

            let has_progressed = queues.feed(now);
            wait = if has_progressed {
                Duration::ZERO
            } else {
                IDLE_TICK
            };
            yield_now().await;
        }
    }
}

#[cfg(test)]
mod tests;
