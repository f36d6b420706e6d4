//! Creates a queue's streams, and keeps the limits of its stream of format 2 up to date.
//!
//! A consuming broker applies its queue's retention. Any broker may grow a stream, so that a queue
//! reaches its full size while the consuming brokers are away.

use std::{convert::Infallible, time::Duration};

use anyhow::Result;
use async_nats::jetstream::{
    Context,
    stream::{Config, DiscardPolicy},
};
use tokio::time::{sleep, timeout};

use super::{
    limits::{self, Usage},
    names::Scope,
    queue::{Queue, Task},
    stream_end, streams,
};

/// A reader or a publisher asks for a check each time that it has passed this many bytes.
pub(super) const CHECK_EVERY_BYTES: u64 = limits::FIRST_BYTES / 8;
/// How often a stream is checked while its reader is behind, and so may see nothing that is new.
const CHECK_BACKLOG_EVERY: Duration = Duration::from_secs(1);
/// How long a broker that only publishes leaves a stream alone after a failure.
const PUBLISHER_PAUSE: Duration = Duration::from_secs(60);

/// Creates the stream of a scope, unless it exists.
pub(super) async fn create(queue: &Queue, jetstream: &Context, scope: Scope) -> Result<()> {
    let _permit = queue.connection.setup_permit().await?;
    let settings = &queue.connection.settings;
    let config = streams::events_config(settings, jetstream, &queue.names, scope);
    let retention = queue.retention().unwrap_or_default();
    let usage = usage(jetstream, 0);
    let config = match scope {
        Scope::Queue => limits::for_queue(config, retention, usage),
        Scope::Partition(_) => limits::for_part(config, retention, settings.partitions, usage),
    };
    streams::find_or_create(jetstream, config).await?;
    Ok(())
}

/// Checks the queue's stream whenever that is asked for, and while the queue has a backlog.
pub(super) async fn keep_sized(queue: &Queue) -> Result<Infallible> {
    let is_consuming = queue.connection.settings.share.is_some();
    if !is_consuming {
        until_check_is_due(queue).await;
    }
    loop {
        match resize(queue).await {
            Ok(()) => queue.note_success(Task::Resize),
            Err(error) if is_consuming => return Err(error),
            // A publishing broker need not have the permission. If the stream does fill up, the
            // publisher reports that.
            Err(error) => {
                tracing::debug!("cannot grow a stream: {error:#}");
                sleep(PUBLISHER_PAUSE).await;
            }
        }
        until_check_is_due(queue).await;
    }
}

async fn until_check_is_due(queue: &Queue) {
    loop {
        let asked = timeout(CHECK_BACKLOG_EVERY, queue.check_size.notified()).await;
        if asked.is_ok() || queue.unread() > 0 {
            return;
        }
    }
}

/// Gives the queue's stream the limits that it should have now.
pub(super) async fn resize(queue: &Queue) -> Result<()> {
    let jetstream = queue.connection.jetstream().await;
    let Some(stream) = streams::find(&jetstream, &queue.names.stream(Scope::Queue)).await? else {
        return Ok(());
    };
    let info = stream.cached_info();
    if let Some(cursor) = queue.cursor(Scope::Queue) {
        stream_end::check(&jetstream, &stream, &cursor).await?;
    }

    let present = &info.config;
    let usage = usage(&jetstream, info.state.bytes);
    let wanted = match (queue.connection.settings.share, queue.retention()) {
        (Some(_), Some(retention)) => limits::for_queue(present.clone(), retention, usage),
        _ if limits::is_growing(present) => limits::grown(present.clone(), usage),
        _ => return Ok(()),
    };
    if wanted == *present {
        return Ok(());
    }
    let Err(error) = jetstream.update_stream(&wanted).await else {
        return Ok(());
    };

    // Delivered events stay in a stream. One that cannot grow must therefore remove its oldest
    // messages, or it would refuse every new one until those expire. That is left to a consuming
    // broker: while none is there, the oldest messages are those that have not been delivered.
    let at_present_size = Config {
        max_bytes: present.max_bytes,
        discard: DiscardPolicy::Old,
        ..wanted
    };
    let is_consuming = queue.connection.settings.share.is_some();
    if is_consuming && streams::lacks_room(&error) && at_present_size != *present {
        let updated = jetstream.update_stream(at_present_size).await;
        updated.map_err(streams::with_remedy)?;
    }
    Err(streams::with_remedy(error))
}

fn usage(jetstream: &Context, stored_bytes: u64) -> Usage {
    Usage {
        stored_bytes,
        max_payload: jetstream.client().max_payload() as u64,
    }
}
