//! The processes that surround the broker in a trial: a guard, an observer, and a busy gateway.
//! Each uses the public SDK, as a user's program would.

use std::{
    path::{Path, PathBuf},
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use anyhow::Result;
use hookwire_sdk::{
    Answer, Gateway, Home, Plugin,
    proto::{Payload, json, v1::Event},
};
use serde_json::{Value, json};

use super::method::notify;

pub(super) const LOAD_BYTES_PER_SECOND: f64 = 50e6;
pub(super) const LOAD_EVENT_BYTES: usize = 168 << 10;

/// A guard that allows every call. Like the peers' guards, it receives the whole call and does not
/// parse it. As an observer it only acknowledges.
pub(crate) fn guard() -> Plugin {
    Plugin::new().decide("pre_tool_call", async |_| Ok(Answer::allow()))
}

/// An observer that sends a notification to `socket` after each `every` events.
pub(crate) fn counter(socket: PathBuf, every: u64) -> Plugin {
    let next_number = AtomicU64::new(1);
    let count_event = move || -> hookwire_sdk::Result<()> {
        let number = next_number.fetch_add(1, Ordering::Relaxed);
        if number.is_multiple_of(every) {
            notify(&socket)?;
        }
        Ok(())
    };
    Plugin::new().observe("*", move |_| std::future::ready(count_event()))
}

/// Publishes chat histories at a steady rate for ever, and notifies `socket` when it begins.
pub(crate) async fn load(socket: &Path) -> Result<()> {
    let message_count = LOAD_EVENT_BYTES / chat_message(1).to_string().len();
    let messages: Vec<Value> = (0..message_count).map(chat_message).collect();
    let history = json!({"messages": messages});
    let (envelope, payload) = tool_event("post_tool_call", "p0", history.to_string());

    let gateway = Gateway::builder(Home::from_env()?).connect().await;
    let period = Duration::from_secs_f64(LOAD_EVENT_BYTES as f64 / LOAD_BYTES_PER_SECOND);
    let mut ticks = tokio::time::interval(period);
    notify(socket)?;
    loop {
        ticks.tick().await;
        gateway.emit(envelope.clone(), &payload);
    }
}

/// One message of a chat history. Every tenth holds a secret, so that redaction has work to do.
fn chat_message(number: usize) -> Value {
    let mut content =
        "The build failed at step 4, so I read \"main.rs\" and tried again.\n".repeat(12);
    if number.is_multiple_of(10) {
        content += "DB_PASSWORD=correct-horse";
    }
    json!({"role": "tool", "tool_call_id": format!("call_{number}"), "content": content})
}

/// The envelope and the payload of a tool call, with ids as long as Hermes's.
pub(super) fn tool_event(hook: &str, profile: &str, args: String) -> (Event, Payload) {
    let mut payload = text_payload(&[
        ("tool_name", "terminal"),
        ("session_id", "20261225_090403_9ea0ab"),
        ("tool_call_id", "call_3cbf9a7cd0cd"),
    ]);
    payload.insert("args".to_owned(), args.into());

    let mut envelope = Event::new(hook, profile);
    envelope.take_ids_from(&payload);
    (envelope, payload)
}

/// A payload whose fields are all strings.
pub(super) fn text_payload(fields: &[(&str, &str)]) -> Payload {
    fields
        .iter()
        .map(|&(name, text)| (name.to_owned(), json::string(text)))
        .collect()
}
