//! The embedded store, which keeps all queues in one database in the home folder.
//!
//! One task does everything, in rounds. A round takes the waiting requests, writes their items in
//! one commit, reports them as done, and then feeds the observers from the disk. An append is done
//! even if its commit fails, because its events have then become a gap that is in the ledger.
//!
//! | File | Job |
//! |---|---|
//! | `queues/` | the steps of a round, and recovery from a failing disk |
//! | `backlog/` | one queue: its limits, its expiry and its gaps |
//! | `sharing.rs` | how the queues share the disk and the memory |
//! | `acks.rs` | carries acknowledgements to the task |
//! | `disk.rs` | what the store needs of a database |
//! | `sqlite/` | that database, its format and its salvage |

mod acks;
mod backlog;
pub(crate) mod disk;
mod queues;
mod sharing;
mod sqlite;

use std::{path::PathBuf, time::Duration};

use tokio::{
    sync::mpsc::Receiver,
    task::yield_now,
    time::{MissedTickBehavior, interval},
};

use self::{disk::Disk, queues::Queues, sqlite::Sqlite};
use super::{PART, QueueName, Request, Store, destination::Destinations};
use crate::{clock, health::Health, ledger::Ledger};

/// How soon an idle store notices that an observer has connected, or that a record has expired.
const TICK: Duration = Duration::from_millis(100);
/// Without a bound, a steady flow of requests would put the commit off for ever.
const MAX_REQUESTS_PER_ROUND: usize = 4096;

pub(super) struct EmbeddedStore {
    pub(super) disk: Box<dyn Disk>,
    pub(super) earlier: Vec<QueueName>,
    pub(super) ledger: Ledger,
    pub(super) health: Health,
}

impl EmbeddedStore {
    /// Returns the store on the SQLite database in `folder`. The previous broker may have left
    /// records in the `earlier` queues, so those get gaps if the database is gone.
    pub(super) fn new(
        folder: PathBuf,
        earlier: Vec<QueueName>,
        ledger: Ledger,
        health: Health,
    ) -> Self {
        let disk = Box::new(Sqlite::new(folder));
        Self {
            disk,
            earlier,
            ledger,
            health,
        }
    }
}

impl Store for EmbeddedStore {
    async fn run(self, destinations: Destinations, mut requests: Receiver<Request>) {
        let Self {
            disk,
            earlier,
            ledger,
            health,
        } = self;
        let note_unwritten = Box::new(move |queue: &_, gap| ledger.note_unwritten(queue, gap));
        let mut queues = Queues::new(disk, earlier, destinations, note_unwritten);
        let inbox = queues.inbox();
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);

        let mut has_more_to_do = false;
        loop {
            let mut round = Vec::new();
            tokio::select! {
                biased;
                _ = ticks.tick() => queues.tick(),
                count = requests.recv_many(&mut round, MAX_REQUESTS_PER_ROUND) => {
                    if count == 0 {
                        return queues.close(clock::unix_seconds());
                    }
                }
                () = inbox.arrived.notified() => {}
                () = async {}, if has_more_to_do => {}
            }
            serve(&mut queues, round);
            has_more_to_do = queues.feed(clock::unix_seconds());
            health.report(PART, queues.unshown_failure().map(str::to_owned));
            yield_now().await;
        }
    }
}

/// Carries out the requests of one round, with one commit for all of their appends.
fn serve(queues: &mut Queues, requests: Vec<Request>) {
    let mut arrivals = Vec::new();
    let mut all_done = Vec::new();
    let mut scrubs = Vec::new();
    for request in requests {
        match request {
            Request::Append(appends) => {
                for append in appends {
                    arrivals.push((append.queue, append.items));
                    all_done.push(append.done);
                }
            }
            Request::Switch(destinations) => queues.switch(destinations),
            Request::StopFeeding => queues.stop_feeding(),
            Request::Scrub(scrubbed) => scrubs.push(scrubbed),
        }
    }
    queues.commit(arrivals, clock::unix_seconds());
    for done in all_done {
        done.report();
    }
    // This follows the commit, which has removed whatever was acknowledged by now.
    for scrubbed in scrubs {
        drop(scrubbed.send(queues.scrub().map_err(|error| format!("{error:#}"))));
    }
}

#[cfg(test)]
mod tests;
