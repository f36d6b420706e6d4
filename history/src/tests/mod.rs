//! The rig and the events that the tests share.

mod attribution;
mod forgetting;
mod search;
mod storage;
mod usage;

use std::{fs, path::PathBuf, time::Duration};

use hookwire_proto::v1::{
    Decision, Event, EventFilter, ForgetRequest, Gap, LogOrder, LogRequest, Selection,
    SessionsRequest, Step, UsageRequest, UsageRow, Verdict,
};
use serde_json::{Value, json};

use crate::*;

const SECOND: i64 = 1_000_000_000;
const DAY: i64 = 86_400 * SECOND;
/// Noon in UTC.
const NOW: i64 = 20_000 * DAY + DAY / 2;

/// A dollar for each output token of the models whose names begin with this.
struct Prices(&'static str);

impl Pricing for Prices {
    fn cost(&self, event: &Event, tokens: Tokens) -> Option<f64> {
        self.later_cost(&text_field(event, "model"), tokens)
    }

    fn later_cost(&self, model: &str, tokens: Tokens) -> Option<f64> {
        model.starts_with(self.0).then_some(tokens.output.into())
    }
}

struct Rig {
    writer: Writer,
    path: PathBuf,
    folder: tempfile::TempDir,
}

impl Rig {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("history.sqlite");
        let writer = Writer::open(&path).unwrap();
        Self {
            writer,
            path,
            folder,
        }
    }

    fn write(&mut self, events: &[Event]) {
        let items = events.iter().cloned().map(Box::new).map(Item::Event);
        let prices = Prices("priced");
        self.writer.write(items.collect(), &prices, NOW).unwrap();
    }

    fn history(&self) -> History {
        History::open(&self.path).unwrap()
    }

    /// Reads every page, and returns the events' ids.
    fn ids(&self, mut request: LogRequest) -> Vec<String> {
        let mut ids = Vec::new();
        loop {
            let page = self.history().log(&request).unwrap();
            ids.extend(page.entries.into_iter().map(|it| it.event.unwrap().id));
            request.cursor = page.next;
            if page.next.is_none() {
                return ids;
            }
        }
    }

    fn selected(&self, selection: Selection) -> Vec<String> {
        self.ids(LogRequest {
            selection: Some(selection),
            order: LogOrder::OldestFirst.into(),
            ..LogRequest::default()
        })
    }

    fn usage(&self, key: &str) -> Vec<UsageRow> {
        let request = UsageRequest {
            keys: vec![key.to_owned()],
            ..UsageRequest::default()
        };
        self.history().usage(&request).unwrap().rows
    }

    fn files(&self) -> Vec<u8> {
        let entries = fs::read_dir(&self.folder).unwrap();
        let paths = entries.map(|entry| entry.unwrap().path());
        // Closing a descriptor of the shared memory would release this process's locks on it.
        let kept = paths.filter(|path| !path.to_string_lossy().ends_with("-shm"));
        kept.flat_map(|path| fs::read(path).unwrap()).collect()
    }
}

fn event(id: impl ToString, hook: &str, profile: &str, payload: Value) -> Event {
    let fields = payload.as_object().unwrap().iter();
    let mut event = Event {
        id: id.to_string(),
        time_unix_nano: NOW - SECOND,
        payload: fields
            .map(|(name, value)| (name.clone(), value.to_string().into()))
            .collect(),
        ..Event::new(hook, profile)
    };
    event.take_own_ids();
    event
}

fn call(id: impl ToString, profile: &str, session: &str, command: &str) -> Event {
    let payload = json!({"session_id": session, "args": {"command": command}});
    event(id, "pre_tool_call", profile, payload)
}

fn of_session(session: &str, with_related: bool) -> Selection {
    Selection {
        session_id: session.to_owned(),
        with_related,
        ..Selection::default()
    }
}

fn of_profile(profile: &str) -> Selection {
    Selection {
        profiles: vec![profile.to_owned()],
        ..Selection::default()
    }
}

fn has(bytes: &[u8], text: &str) -> bool {
    bytes.windows(text.len()).any(|it| it == text.as_bytes())
}

fn request(id: &str, session: &str, model: &str, started_at: f64) -> Event {
    let usage = json!({"input_tokens": 10, "output_tokens": 2, "cache_read_tokens": null});
    let payload = json!({
        "session_id": session, "model": model, "usage": usage, "started_at": started_at
    });
    event(id, "post_api_request", "a", payload)
}

fn turn(id: &str, session: &str, sender: &str, message: &str) -> Event {
    let payload = json!({"session_id": session, "sender_id": sender, "user_message": message});
    event(id, "pre_llm_call", "a", payload)
}

fn subagent(id: &str, parent: &str, child: &str) -> Event {
    let payload = json!({"parent_session_id": parent, "child_session_id": child});
    event(id, "subagent_start", "a", payload)
}

fn message(id: &str, sender: &str, text: &str) -> Event {
    let payload = json!({"text": text, "event": {"source": {"user_id": sender}}});
    event(id, "pre_gateway_dispatch", "a", payload)
}
