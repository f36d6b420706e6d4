//! Reads this broker's share of a queue from JetStream, and feeds it to the observer.
//!
//! Each partition is fed in order and at least once. JetStream would send an unacknowledged message
//! again only after later ones, so a reader never lets it. Instead, whenever anything goes wrong,
//! the reader replaces the partition's consumer with one that starts at the first message that the
//! observer has not answered.
//!
//! | File | Job |
//! |---|---|
//! | `partition.rs` | the task that reads one partition |
//! | `consumer.rs` | finds where the last consumer stopped, and replaces it |
//! | `cursor.rs` | a reader's place in its stream, which takes the sidecar's acknowledgements |
//! | `progress.rs` | works out what may be acknowledged to JetStream |
//! | `feed.rs` | what the readers of one queue share |

mod consumer;
mod cursor;
mod feed;
mod partition;
mod progress;

use std::sync::Arc;

use futures::future::join_all;
use tokio::{sync::watch, task::JoinSet};

use self::{feed::Feed, partition::Reader};
use super::{Partition, connection::Connection, queue::Queue};
use crate::store::QueueName;

/// The readers of one queue. Dropping this value ends their tasks, and acknowledges nothing.
pub(super) struct Readers {
    feed: Arc<Feed>,
    readers: Vec<Arc<Reader>>,
    _tasks: JoinSet<()>,
}

impl Readers {
    /// Starts a reader for each partition in this broker's share.
    pub(super) fn start(
        name: &QueueName,
        queue: &Arc<Queue>,
        connection: &Arc<Connection>,
        is_feeding: watch::Receiver<bool>,
    ) -> Self {
        let feed = Arc::new(Feed::new(Arc::clone(queue)));
        let mut readers = Vec::new();
        let mut tasks = JoinSet::new();
        for index in connection.settings.consumed() {
            let partition = Partition {
                queue: name.clone(),
                index,
            };
            let reader = Reader::new(partition, Arc::clone(connection), Arc::clone(&feed));
            tasks.spawn(Arc::clone(&reader).run(is_feeding.clone()));
            readers.push(reader);
        }
        Self {
            feed,
            readers,
            _tasks: tasks,
        }
    }

    /// How many messages are on NATS and have not been fed, as far as the readers know.
    pub(super) fn unread(&self) -> u64 {
        self.readers.iter().map(|reader| reader.unread()).sum()
    }

    /// How many events retention has taken before they were fed.
    pub(super) fn expired(&self) -> u64 {
        self.feed.expired()
    }

    /// Sends the acknowledgements that are due, and waits for JetStream to confirm them.
    pub(super) async fn confirm_acknowledgements(&self) {
        let readers = self.readers.iter();
        join_all(readers.map(|reader| reader.confirm_acknowledgement())).await;
    }
}
