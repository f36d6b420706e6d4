//! The durable consumers in which the first release keeps its place in a stream of format 1.
//!
//! A broker takes such a consumer's position into its cursor, saves the cursor, and only then
//! deletes the consumer. A consumer that is still there therefore shows that its partition has not
//! been taken over, and that a broker of the first release may be reading it.

use anyhow::Result;
use async_nats::jetstream::{
    consumer::{self, DeliverPolicy},
    stream::Stream,
};
use futures::TryStreamExt;
use hookwire_core::item::GapReason;

use crate::store::nats::{cursor::Cursor, streams, without_sources};

/// The consumers' names begin with this. Any other consumer of a stream is left alone.
const NAME_PREFIX: &str = "hookwire-";

/// Where an observer is to go on in a stream.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Position {
    /// The number of the first message that has not been acknowledged.
    next: u64,
    /// Whether the observer is known to have had every message before that one.
    is_certain: bool,
}

impl Position {
    /// `first_kept` is the number of the oldest message that the stream still has.
    fn of(consumer: &consumer::Info, first_kept: u64) -> Self {
        let start = match consumer.config.deliver_policy {
            DeliverPolicy::ByStartSequence { start_sequence } => start_sequence,
            _ => 1,
        };
        let floor = &consumer.ack_floor;

        if floor.consumer_sequence == 0 {
            // Nothing has been acknowledged through this consumer.
            Self {
                next: start,
                is_certain: true,
            }
        } else if floor.stream_sequence >= first_kept {
            Self {
                next: floor.stream_sequence + 1,
                is_certain: true,
            }
        } else {
            // JetStream moves the floor past whatever retention takes. A floor whose message is
            // gone therefore does not show how far the observer had got.
            Self {
                next: first_kept.max(start),
                is_certain: false,
            }
        }
    }
}

/// Returns the names of a stream's old consumers. A list with their states would leave out any
/// consumer that has no leader at the moment.
pub(super) async fn names(stream: &Stream) -> Result<Vec<String>> {
    let listed = stream.consumer_names().try_collect().await;
    let mut names: Vec<String> = listed.map_err(without_sources)?;
    names.retain(|name| name.starts_with(NAME_PREFIX));
    Ok(names)
}

/// Moves `cursor` to the furthest of the stream's old consumers, and returns their names.
pub(super) async fn take_position(stream: &Stream, cursor: &Cursor) -> Result<Vec<String>> {
    let names = names(stream).await?;
    let first_kept = stream.cached_info().state.first_sequence;
    let mut furthest = None;
    for name in &names {
        let info = stream.consumer_info(name).await.map_err(without_sources)?;
        streams::ensure_leader(info.cluster.as_ref())?;
        furthest = furthest.max(Some(Position::of(&info, first_kept)));
    }

    let mut progress = cursor.progress();
    if let Some(position) = furthest
        && position.next > progress.next()
    {
        progress.settle_before(position.next);
        if !position.is_certain {
            progress.owe_gap(GapReason::Expired);
        }
    }
    Ok(names)
}

pub(super) async fn delete(stream: &Stream, names: &[String]) -> Result<()> {
    for name in names {
        let deleted = stream.delete_consumer(name).await;
        deleted.map_err(without_sources)?;
    }
    Ok(())
}
