//! Notices that a stream has lost its newest messages before the reader has got to them.
//!
//! A server that loses power may come back with a shorter stream, and then gives the same numbers
//! out again. The reader would find no hole, so the cursor remembers the newest message that it
//! knows of, and that message must stay the same (promise P7).

use anyhow::Result;
use async_nats::jetstream::{Context, stream::Stream};
use tokio::time::sleep;

use super::{
    cursor::{Cursor, Stamp},
    streams,
};

/// Compares the end of `stream`, which has just been looked up, with what `cursor` knew of it.
pub(super) async fn check(jetstream: &Context, stream: &Stream, cursor: &Cursor) -> Result<()> {
    if cursor.progress().stream != streams::identity(stream) {
        return Ok(());
    }
    let end = end_of(stream);
    let known = cursor.progress().newest_unread();
    if let Some(known) = known
        && known != end
        && is_lost(jetstream, stream, known).await?
    {
        cursor.progress().handle_lost_unread(end.number);
    }
    cursor.note_newest(end);
    Ok(())
}

async fn is_lost(jetstream: &Context, stream: &Stream, known: Stamp) -> Result<bool> {
    if end_of(stream).number < known.number {
        sleep(streams::CATCH_UP_WITHIN).await;
        let again = streams::find(jetstream, &stream.cached_info().config.name).await?;
        let last = again.map(|again| again.cached_info().state.last_sequence);
        if last.is_some_and(|last| last < known.number) {
            return Ok(true);
        }
    }
    // A message that has expired gets its gap from the reader.
    let Some(found) = streams::first_message(stream, ">", known.number).await? else {
        return Ok(false);
    };
    let is_same_time = found.time.unix_timestamp_nanos() == i128::from(known.unix_nanos);
    Ok(found.sequence == known.number && !is_same_time)
}

fn end_of(stream: &Stream) -> Stamp {
    let state = &stream.cached_info().state;
    // A stream that has no message reports the year 1, which is out of range.
    let unix_nanos = state.last_timestamp.unix_timestamp_nanos().try_into();
    Stamp {
        number: state.last_sequence,
        unix_nanos: unix_nanos.unwrap_or(0),
    }
}
