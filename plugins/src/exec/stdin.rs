//! The JSON that a shell hook reads, which has the members and the order that Hermes gives it.

use std::{borrow::Cow, collections::BTreeMap};

use hookwire_sdk::{Event, Result, proto::json};
use serde::Serialize;
use serde_json::value::RawValue;

use super::python_style;

/// The payload fields that have a place of their own, and so are left out of `extra`.
const NOT_EXTRA: [&str; 3] = ["tool_name", "session_id", "parent_session_id"];

/// The payload fields that the bridge adds to Hermes's own, each with its hook.
const ADDED: [(&str, &str); 8] = [
    ("pre_llm_call", "traceparent"),
    ("pre_tool_call", "cwd"),
    ("pre_tool_call", "first_cwd"),
    ("pre_tool_call", "platform"),
    ("pre_tool_call", "sender_id"),
    ("llm_request", "sender_id"),
    ("post_api_request", "sender_id"),
    ("post_auxiliary_call", "sender_id"),
];

#[derive(Serialize)]
struct Stdin<'a> {
    hook_event_name: &'a str,
    tool_name: Option<&'a str>,
    tool_input: Option<&'a RawValue>,
    session_id: &'a str,
    cwd: &'a str,
    profile: &'a str,
    extra: BTreeMap<&'a str, Cow<'a, RawValue>>,
}

/// Encodes an event for a script's standard input.
pub(super) fn encode(event: &Event) -> Result<Vec<u8>> {
    let mut tool_input = None;
    let mut extra = BTreeMap::new();
    for (name, text) in &event.payload {
        // Arguments that are not an object go to `extra`, so that nothing is hidden from a guard.
        if name == "args" && text.trim_ascii_start().starts_with(b"{") {
            let args = json::check(text).map_err(|invalid| format!("`args` {invalid}"))?;
            tool_input = Some(args);
        } else if !NOT_EXTRA.contains(&name.as_str()) && !ADDED.contains(&(&event.hook, name)) {
            extra.insert(name.as_str(), json::embeddable(text));
        }
    }

    let session_id = if event.session_id.is_empty() {
        &event.parent_session_id
    } else {
        &event.session_id
    };
    let stdin = Stdin {
        hook_event_name: &event.hook,
        tool_name: (!event.tool.is_empty()).then_some(&event.tool),
        tool_input,
        session_id,
        cwd: event.source.as_ref().map_or("", |source| &source.cwd),
        profile: &event.profile,
        extra,
    };
    let compact = serde_json::to_string(&stdin)?;
    Ok(python_style::respace(&compact).into_bytes())
}
