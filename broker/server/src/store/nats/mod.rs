//! The store on NATS JetStream, which the brokers of a fleet share.
//!
//! Each queue has a stream of its own, so no profile's backlog displaces or holds up another's
//! (promise P8). A queue is split by session into *partitions*, which are subjects of that stream.
//! A broker publishes to every partition, and delivers those in its share (`store.nats.consume`).
//!
//! The streams are all that NATS replicates. A broker keeps its own place in each stream, and saves
//! that as a message. No election and no restart of NATS can therefore make it repeat an event.
//!
//! ```text
//! append -> outbox -> publisher -> stream on NATS -> reader (in any broker) -> sidecar
//! ```
//!
//! | File | Job |
//! |---|---|
//! | `coordinator.rs` | serves the requests, and starts and stops the other tasks |
//! | `retry.rs` | starts a task again after it has failed |
//! | `connection.rs` | connects to NATS, and joins the fleet |
//! | `queue.rs` | what the tasks of one queue share, and what `status` says about it |
//! | `names.rs`, `message.rs` | the names of streams and subjects; the format of a message |
//! | `streams.rs` | finds and creates streams |
//! | `stream_end.rs` | notices that a stream has lost messages that were not read yet |
//! | `numbering.rs` | notices that a stream has lost messages that it had confirmed |
//! | `limits.rs`, `sizing.rs` | work out a stream's limits; apply them |
//! | `outbox.rs`, `publisher.rs` | hold what has yet to be published; publish it |
//! | `reader/` | reads a queue, and feeds the observer |
//! | `cursor/`, `saving.rs` | know what the observer has answered; keep that on NATS |

mod connection;
mod coordinator;
mod cursor;
mod limits;
mod message;
mod names;
mod numbering;
mod outbox;
mod publisher;
mod queue;
mod reader;
mod retry;
mod saving;
mod sizing;
mod stream_end;
mod streams;

use std::{fmt::Display, path::PathBuf};

use hookwire_config::NatsSettings;
use tokio::sync::mpsc::Receiver;

use self::{connection::Connection, coordinator::Coordinator};
use super::{Request, Store, destination::Destinations};
use crate::{health::Health, ledger::Ledger};

pub(super) struct NatsStore {
    pub(super) settings: NatsSettings,
    /// Where the broker notes which queues it has read, so that it notices if NATS loses them all.
    pub(super) folder: PathBuf,
    pub(super) ledger: Ledger,
    pub(super) health: Health,
}

impl Store for NatsStore {
    async fn run(self, destinations: Destinations, requests: Receiver<Request>) {
        // All tasks share this one thread, so none runs while another is between two awaits.
        let connection = Connection::new(self.settings, self.folder, self.ledger);
        let coordinator = Coordinator::new(connection, destinations, self.health);
        coordinator.run(requests).await;
    }
}

/// Keeps only the message of one of the client's errors. That message already quotes the error's
/// causes, which a chain of sources would repeat.
fn without_sources(error: impl Display) -> anyhow::Error {
    anyhow::anyhow!("{error}")
}

#[cfg(test)]
mod tests;
