//! Reads an event's fields leniently. A field of the wrong type counts as absent, because a trace
//! with a hole is better than none.

use hookwire_sdk::{Event, proto::wire};
use serde::de::DeserializeOwned;

use crate::numbers::{self, Huge};

const MAX_LABEL_BYTES: usize = 200;

/// Reads a field, or returns its type's default.
pub(super) fn field<T: DeserializeOwned + Default>(event: &Event, name: &str) -> T {
    match numbers::field(event, name, Huge::Quoted) {
        Ok(Some(value)) => value,
        Ok(None) | Err(_) => T::default(),
    }
}

/// Reads a short text, such as a name or an id. An absent field gives the empty string.
pub(super) fn label(event: &Event, name: &str) -> String {
    wire::cut(field(event, name), MAX_LABEL_BYTES)
}

/// Reads a short text, unless it is absent or empty.
pub(super) fn optional_label(event: &Event, name: &str) -> Option<String> {
    let text = label(event, name);
    if text.is_empty() { None } else { Some(text) }
}

/// Cuts a name or an id to the length of a label.
pub(super) fn shorten(text: &str) -> String {
    wire::cut(text.to_owned(), MAX_LABEL_BYTES)
}

/// Reads a field that holds Unix seconds, as nanoseconds.
pub(super) fn time(event: &Event, name: &str) -> Option<i64> {
    let seconds = field::<Option<f64>>(event, name)?;
    Some((seconds * 1e9) as i64)
}
