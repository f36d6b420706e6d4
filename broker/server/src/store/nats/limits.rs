//! Works out a stream's limits from its queue's retention. This does no I/O.
//!
//! JetStream reserves a stream's whole `max_bytes` in advance, which keeps one queue from taking
//! another's room (promise P8). The default size would come to 400 GiB for 400 queues, so a stream
//! with the default limits starts small, and doubles whenever it is half full. Until such a stream
//! has its full size, it refuses a message that does not fit, and removes none to make room.

use std::time::Duration;

use async_nats::jetstream::stream::{Config, DiscardPolicy};
use hookwire_core::limits::Retention;

/// The size at which a stream with the default limits starts.
pub(super) const FIRST_BYTES: u64 = 16 << 20;
/// For this long, JetStream drops a message whose id it has seen.
const DUPLICATE_WINDOW: Duration = Duration::from_secs(120);
/// JetStream's value for a limit that is not set.
const UNLIMITED: i64 = -1;

/// What the size of a stream must allow for.
#[derive(Clone, Copy)]
pub(super) struct Usage {
    pub(super) stored_bytes: u64,
    /// The size of the largest message that the server accepts.
    pub(super) max_payload: u64,
}

/// Gives a whole queue's stream the limits of `retention`. The other settings stay as an operator
/// may have set them.
pub(super) fn for_queue(config: Config, retention: Retention, usage: Usage) -> Config {
    let present_bytes = config.max_bytes;
    let full = for_part(config, retention, 1, usage);
    if retention.limits != Retention::default().limits {
        return full;
    }
    let unchanged_size = Config {
        max_bytes: present_bytes,
        ..full
    };
    grown(unchanged_size, usage)
}

/// Gives a stream one of `parts` equal parts of the limits of `retention`.
pub(super) fn for_part(config: Config, retention: Retention, parts: u32, usage: Usage) -> Config {
    // One event may be larger than the limit, and must still pass.
    let min_bytes = 2 * usage.max_payload;
    let bytes = retention.limits.bytes;
    Config {
        max_messages: part_of(retention.limits.events, parts, 0),
        max_bytes: part_of(bytes, parts, min_bytes),
        max_age: retention.age,
        // JetStream refuses a window that is longer than the age.
        duplicate_window: DUPLICATE_WINDOW.min(retention.age),
        discard: DiscardPolicy::Old,
        ..config
    }
}

/// Whether a stream has yet to reach the default size.
pub(super) fn is_growing(config: &Config) -> bool {
    config.discard == DiscardPolicy::New
}

/// Doubles the size of a stream with the default limits, until half is free or the size is full.
pub(super) fn grown(config: Config, usage: Usage) -> Config {
    let full_bytes = Retention::default().limits.bytes;
    let needed = usage.stored_bytes.saturating_add(usage.max_payload);
    let mut bytes = u64::try_from(config.max_bytes)
        .unwrap_or(0)
        .max(FIRST_BYTES);
    while bytes < full_bytes && bytes / 2 < needed {
        bytes *= 2;
    }
    let discard = if bytes < full_bytes {
        DiscardPolicy::New
    } else {
        DiscardPolicy::Old
    };
    Config {
        max_bytes: bytes.min(full_bytes).cast_signed(),
        discard,
        ..config
    }
}

fn part_of(limit: u64, parts: u32, at_least: u64) -> i64 {
    if i64::try_from(limit).is_err() {
        return UNLIMITED;
    }
    limit.div_ceil(parts.into()).max(at_least).cast_signed()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_default_stream_grows_with_its_contents_and_discards_only_at_its_full_size() {
        let mut config = Config::default();
        for (stored_mib, size_mib, discard) in [
            (0, 16, DiscardPolicy::New),
            (7, 16, DiscardPolicy::New),
            (8, 32, DiscardPolicy::New),
            (0, 32, DiscardPolicy::New),
            (200, 512, DiscardPolicy::New),
            (500, 1024, DiscardPolicy::Old),
            (1024, 1024, DiscardPolicy::Old),
        ] {
            let usage = Usage {
                stored_bytes: stored_mib << 20,
                max_payload: 1 << 20,
            };
            config = for_queue(config, Retention::default(), usage);
            assert_eq!(
                (config.max_bytes >> 20, config.discard),
                (size_mib, discard)
            );
        }
    }
}
