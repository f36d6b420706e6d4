//! Builds events, and trims them to a size. A trimmed event names every field that it lost.

use std::{
    cmp::Reverse,
    collections::BTreeMap,
    time::{SystemTime, UNIX_EPOCH},
};

use bytes::Bytes;
use prost::Message;

use crate::v1::{Decision, Event};

/// A hook's arguments: the name and the JSON text of each top-level field.
pub type Payload = BTreeMap<String, Bytes>;

/// The hooks that end a turn or a session.
pub const CLOSING_HOOKS: [&str; 3] = ["post_llm_call", "on_session_end", "on_session_finalize"];

/// The label by which a source says that it is one of hookwire's own commands.
pub const COMMAND_LABEL: &str = "command";

/// Converts a time to the wire's nanoseconds since the Unix epoch, clamped to what they can hold.
pub fn unix_nanos(time: SystemTime) -> i64 {
    match time.duration_since(UNIX_EPOCH) {
        Ok(elapsed) => i64::try_from(elapsed.as_nanos()).unwrap_or(i64::MAX),
        Err(_) => 0,
    }
}

impl Event {
    /// An event with nothing but its hook and profile.
    pub fn new(hook: impl Into<String>, profile: impl Into<String>) -> Self {
        Self {
            hook: hook.into(),
            profile: profile.into(),
            ..Self::default()
        }
    }

    /// Whether the event ends a turn or a session. Such events are the last to be dropped.
    pub fn is_closing(&self) -> bool {
        CLOSING_HOOKS.contains(&self.hook.as_str())
    }

    /// Whether one of hookwire's own commands sent the event, rather than a host.
    pub fn is_trial(&self) -> bool {
        self.source
            .as_ref()
            .is_some_and(|source| source.labels.contains_key(COMMAND_LABEL))
    }

    /// Fills the envelope's empty ids from the payload fields in which the host sends them.
    pub fn take_ids_from(&mut self, payload: &Payload) {
        for (id, field) in [
            (&mut self.session_id, "session_id"),
            (&mut self.turn_id, "turn_id"),
            (&mut self.call_id, "tool_call_id"),
            (&mut self.parent_session_id, "parent_session_id"),
            (&mut self.tool, "tool_name"),
        ] {
            if id.is_empty()
                && let Some(text) = payload.get(field)
            {
                // A value that is not a string, such as null, leaves the id empty.
                *id = serde_json::from_slice(text).unwrap_or_default();
            }
        }
    }

    /// Fills the envelope's empty ids from the event's own payload.
    pub fn take_own_ids(&mut self) {
        let payload = std::mem::take(&mut self.payload);
        self.take_ids_from(&payload);
        self.payload = payload;
    }

    /// Turns the event into the settled event that observers get: `field` takes the final value,
    /// and the decision is attached.
    pub fn settle(&mut self, field: &str, mut decision: Decision) {
        if let Some(value) = decision.value.take() {
            self.payload.insert(field.to_owned(), value);
        }
        self.decision = Some(Box::new(decision));
    }

    /// Omits the event's largest fields until the event fits in `bytes`. Returns false if even that
    /// is not enough.
    #[must_use]
    pub fn trim_to(&mut self, bytes: usize) -> bool {
        if self.encoded_len() <= bytes {
            return true;
        }
        // What ran matters more than what a transform has replaced.
        if let Some(decision) = &mut self.decision {
            decision.original = None;
        }
        let mut excess = self.encoded_len().saturating_sub(bytes);
        let mut fields: Vec<_> = std::mem::take(&mut self.payload).into_iter().collect();
        fields.sort_by_key(|(_, text)| Reverse(text.len()));
        for (name, text) in fields {
            if excess == 0 {
                self.payload.insert(name, text);
            } else {
                excess = excess.saturating_sub(text.len());
                self.omitted_fields.push(name);
            }
        }
        self.encoded_len() <= bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn trimming_omits_only_the_largest_fields() {
        let sized = |name: &str, bytes| (name.to_owned(), Bytes::from(vec![b'1'; bytes]));
        let payload = [
            sized("a", 10),
            sized("b", 3000),
            sized("c", 2000),
            sized("d", 500),
        ]
        .into();
        let mut event = Event {
            payload,
            ..Event::new("post_tool_call", "work")
        };
        assert!(event.trim_to(1000));
        assert_eq!(event.omitted_fields, ["b", "c"]);
        assert_eq!(event.payload.keys().collect::<Vec<_>>(), ["a", "d"]);
        assert!(!event.trim_to(5));
    }
}
