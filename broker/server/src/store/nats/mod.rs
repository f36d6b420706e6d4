//! The store on NATS JetStream, which the brokers of a fleet share.
//!
//! Each queue is split into *partitions* by session, and each partition has a JetStream stream of
//! its own. A partition's messages are therefore numbered without holes, so what retention has
//! taken can be counted. And no profile's backlog displaces or holds up another's (promise P8).
//!
//! A broker publishes to every partition, and reads only those in its share (`store.nats.consume`).
//!
//! ```text
//! batch -> outbox -> publisher -> stream on NATS -> reader (in any broker) -> sidecar
//! ```
//!
//! | File | Job |
//! |---|---|
//! | `coordinator.rs` | serves the requests, and starts and stops the publishers and readers |
//! | `connection.rs` | connects to NATS, and joins the fleet |
//! | `streams.rs` | the names and settings of the streams |
//! | `message.rs` | the format of a message |
//! | `outbox.rs` | what has yet to be published |
//! | `publisher.rs` | publishes one partition |
//! | `reader/` | reads one partition, and feeds the observer |
//! | `queue.rs` | what the publishers and readers of one queue share |

mod connection;
mod coordinator;
mod message;
mod outbox;
mod publisher;
mod queue;
mod reader;
mod streams;

use std::fmt::Display;

use hookwire_config::NatsSettings;
use tokio::sync::mpsc::Receiver;

use self::coordinator::Coordinator;
use super::{QueueName, Request, Store, destination::Destinations};

pub(super) struct NatsStore {
    pub(super) settings: NatsSettings,
}

impl Store for NatsStore {
    async fn run(self, destinations: Destinations, requests: Receiver<Request>) {
        // All tasks share this one thread, so none runs while another is between two awaits.
        let coordinator = Coordinator::new(self.settings, destinations);
        coordinator.run(requests).await;
    }
}

/// One partition of one queue.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Partition {
    queue: QueueName,
    index: u32,
}

/// Keeps only the message of one of the client's errors. That message already quotes the error's
/// causes, which a chain of sources would repeat.
fn without_sources(error: impl Display) -> anyhow::Error {
    anyhow::anyhow!("{error}")
}

#[cfg(test)]
mod tests;
