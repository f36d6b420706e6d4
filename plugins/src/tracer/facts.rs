//! What the tracer takes from an event: its fields, and the hold on its acknowledgement.

use std::sync::{Arc, LazyLock};

use hookwire_sdk::{Event, Hold, proto::wire};
use serde::de::DeserializeOwned;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Open spans may hold half of what the broker leaves unacknowledged, or the events that end them could never come. Beyond
/// that an event is acknowledged at once, and its span does not survive a restart.
const ALLOWANCE_BYTES: usize = 4 << 20;
const LEAST_BYTES: usize = ALLOWANCE_BYTES / 512;

/// An event that a span was made of, and its part of that allowance while the span is open.
pub(super) type Evidence = (Hold, Option<OwnedSemaphorePermit>);

pub(super) fn evidence(event: &Event) -> Option<Evidence> {
    static ALLOWANCE: LazyLock<Arc<Semaphore>> =
        LazyLock::new(|| Arc::new(Semaphore::new(ALLOWANCE_BYTES)));
    let bytes = u32::try_from(prost::Message::encoded_len(&**event).max(LEAST_BYTES)).ok()?;
    Some((
        event.hold(),
        Some(Arc::clone(&ALLOWANCE).try_acquire_many_owned(bytes).ok()?),
    ))
}

/// A field of the wrong type is as good as absent: a trace with a hole is better than none.
pub(super) fn field<T: DeserializeOwned + Default>(event: &Event, name: &str) -> T {
    event.field(name).ok().flatten().unwrap_or_default()
}

/// A short text, such as a name or an id.
pub(super) fn label(event: &Event, name: &str) -> String {
    wire::cut(field(event, name), 200)
}

/// A field that holds Unix seconds, as nanoseconds.
pub(super) fn time(event: &Event, name: &str) -> Option<i64> {
    field::<Option<f64>>(event, name).map(|seconds| (seconds * 1e9) as i64)
}
