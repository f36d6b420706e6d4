//! Who asked for the turn that an event belongs to, and through which platform.
//!
//! The bridge for Hermes says so in each event that a guard gets. Hermes itself says it only when
//! the turn begins, and so do gateways that pass its hooks on unchanged. A plugin that needs the
//! origin therefore also tracks `pre_llm_call`.

use hashlink::LruCache;
use hookwire_sdk::Event;
use parking_lot::Mutex;
use serde_json::Value;

/// The hook that begins a turn.
pub(crate) const TURN_START: &str = "pre_llm_call";
/// The payload fields that [`Origins`] reads.
pub(crate) const FIELDS: [&str; 3] = ["sender_id", "platform", "event"];
const REMEMBERED_SESSIONS: usize = 20_000;

/// Each part is empty if it is unknown.
#[derive(Clone, Default)]
pub(crate) struct Origin {
    pub(crate) sender: String,
    pub(crate) platform: String,
}

/// The origin of each session's latest turn, by profile and session.
pub(crate) struct Origins(Mutex<LruCache<(String, String), Origin>>);

impl Origins {
    pub(crate) fn new() -> Self {
        Self(Mutex::new(LruCache::new(REMEMBERED_SESSIONS)))
    }

    pub(crate) fn remember(&self, turn_start: &Event) {
        if turn_start.call().is_some_and(|call| call.dry_run) {
            return;
        }
        let origin = self.find(turn_start, &turn_start.parent_session_id);
        let key = (turn_start.profile.clone(), turn_start.session_id.clone());
        self.0.lock().insert(key, origin);
    }

    pub(crate) fn of(&self, event: &Event) -> Origin {
        // A chat message comes before its turn, and names its sender in its own way.
        let message = field(event, "event");
        if event.hook == "pre_gateway_dispatch" && message["source"].is_object() {
            return Origin {
                sender: text(&message["source"]["user_id"]),
                platform: text(&message["source"]["platform"]),
            };
        }
        self.find(event, &event.session_id)
    }

    /// Returns what the event says, completed by what is remembered of `session`. A subagent's turn
    /// has no sender of its own, and so gets its parent's origin.
    fn find(&self, event: &Event, session: &str) -> Origin {
        let mut origin = Origin {
            sender: text(&field(event, "sender_id")),
            platform: text(&field(event, "platform")),
        };
        let lacks_platform = origin.platform.is_empty() || origin.platform == "subagent";
        if (origin.sender.is_empty() || lacks_platform)
            && !session.is_empty()
            && let Some(known) = self.0.lock().get(&(event.profile.clone(), session.into()))
        {
            if origin.sender.is_empty() {
                origin.sender.clone_from(&known.sender);
            }
            if lacks_platform {
                origin.platform.clone_from(&known.platform);
            }
        }
        origin
    }
}

/// Returns a field as text, or the empty string if the field is no string and no number.
pub(crate) fn text_field(event: &Event, name: &str) -> String {
    text(&field(event, name))
}

fn field(event: &Event, name: &str) -> Value {
    event.field(name).ok().flatten().unwrap_or_default()
}

/// Some platforms number their users.
fn text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Number(number) => number.to_string(),
        _ => String::new(),
    }
}
