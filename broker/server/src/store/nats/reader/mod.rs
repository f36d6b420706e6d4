//! Reads this broker's share of a queue from JetStream, and feeds it to the observer.
//!
//! The reader passes every message of the queue's stream in order, and feeds those of its share.
//! The numbers that it sees therefore have no holes, except where messages have been removed.
//!
//! | File | Job |
//! |---|---|
//! | `stream.rs` | reads one stream |
//! | `attach.rs` | finds the place from which to read |
//! | `consumer.rs` | fetches the messages |
//! | `feed.rs` | hands messages and gaps to the observer |
//! | `old_streams.rs` | reads the streams of format 1, and moves their queue to format 2 |
//! | `old_consumers.rs` | takes over the place at which the first release has stopped |

mod attach;
mod consumer;
mod feed;
mod old_consumers;
mod old_streams;
mod stream;

use std::{convert::Infallible, sync::Arc};

use anyhow::Result;

use self::{feed::Feed, old_streams::OldStreams, stream::StreamReader};
use super::{
    names::Scope,
    queue::{Queue, Task},
};

/// Reads the queue until this future is dropped.
pub(super) async fn run(queue: Arc<Queue>) -> Infallible {
    let feed = Arc::new(Feed::new(Arc::clone(&queue)));
    let old_streams = OldStreams::new(Arc::clone(&feed));
    let attempt = || keep_reading(&feed, &old_streams);
    queue.supervise(Task::Read(Scope::Queue), attempt).await
}

async fn keep_reading(feed: &Feed, old_streams: &OldStreams) -> Result<Infallible> {
    loop {
        // This also creates the queue's stream, if that is new or has been deleted.
        old_streams.feed_all().await?;
        let mut reader = StreamReader::new(feed, Scope::Queue);
        while reader.read_to_end().await?.is_some() {}
    }
}
