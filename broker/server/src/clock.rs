//! The time that the server hands to the core.

use std::time::{Instant, SystemTime};

use hookwire_core::id;
use hookwire_proto::{canonical::EncodedEvent, unix_nanos, v1::Event};

/// Reads the runtime's clock, which a test can pause.
pub(crate) fn now() -> Instant {
    tokio::time::Instant::now().into_std()
}

/// Reads the wall clock, in nanoseconds since the Unix epoch.
pub(crate) fn unix_now() -> i64 {
    unix_nanos(SystemTime::now())
}

/// Reads the wall clock, in seconds since the Unix epoch.
pub(crate) fn unix_seconds() -> i64 {
    unix_now() / 1_000_000_000
}

/// Gives an event the id and the time that a simple gateway has left out.
pub(crate) fn stamp_encoded(event: &mut EncodedEvent) {
    if event.id().is_empty() || event.time_unix_nano() == 0 {
        event.edit(stamp);
    }
}

/// The same for an event that has yet to be encoded.
pub(crate) fn stamp(event: &mut Event) {
    if event.id.is_empty() {
        event.id = id::random();
    }
    if event.time_unix_nano == 0 {
        event.time_unix_nano = unix_now();
    }
}
