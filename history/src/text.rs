//! The text of an event, as a search sees it.
//!
//! The index of trigrams only names the events that may have a text. Each of those is then read,
//! to see whether it does.

use std::collections::BTreeSet;

use hookwire_proto::v1::Event;
use serde_json::Value;

/// Fields that repeat the envelope or never change. They would be most of the index.
const UNSEARCHED_FIELDS: [&str; 8] = [
    "session_id",
    "task_id",
    "turn_id",
    "api_request_id",
    "started_at",
    "ended_at",
    "telemetry_schema_version",
    "middleware_schema_version",
];
/// More trigrams than this would narrow a search no further.
const MAX_QUERY_TRIGRAMS: usize = 24;

/// Returns a field of the payload, which is null if the event lacks it.
///
/// A field that cannot be parsed, as one with half of a surrogate pair, is given as a string with
/// its JSON text. Such a character must not hide a command from the operator.
pub fn field(event: &Event, name: &str) -> Value {
    event
        .payload
        .get(name)
        .map_or(Value::Null, |text| parse(text))
}

/// Returns a field as text: a string as it is, nothing for null, and any other value as JSON.
pub fn text_field(event: &Event, name: &str) -> String {
    match field(event, name) {
        Value::String(text) => text,
        Value::Null => String::new(),
        other => other.to_string(),
    }
}

/// Returns what an event is about, for a line that names it: a command, a path, or else all of a
/// call's arguments; a chat message; or a model.
pub fn subject(event: &Event) -> String {
    let args = field(event, "args");
    let keys = ["command", "code", "query", "pattern", "url", "path", "goal"];
    if let Some(main) = keys.iter().find_map(|key| args[key].as_str()) {
        return main.to_owned();
    }
    let fields = ["args", "command", "text", "plugin", "model"].iter();
    let mut texts = fields.map(|name| text_field(event, name));
    texts.find(|text| !text.is_empty()).unwrap_or_default()
}

/// Parses JSON text in the way that [`field`] does.
pub fn parse(json: &[u8]) -> Value {
    serde_json::from_slice(json).unwrap_or_else(|_| String::from_utf8_lossy(json).into())
}

/// Returns all that a search of `event` looks at, in the form that [`normalized`] gives.
pub(crate) fn searchable(event: &Event) -> String {
    let mut text = String::new();
    add_line(&mut text, &event.tool);
    for (name, json) in &event.payload {
        if !UNSEARCHED_FIELDS.contains(&name.as_str()) {
            add_values(&mut text, &parse(json));
        }
    }
    if let Some(decision) = &event.decision {
        add_line(&mut text, &decision.message);
        add_line(&mut text, &decision.rule);
        add_line(&mut text, decision.context());
        if let Some(original) = &decision.original {
            add_values(&mut text, &parse(original));
        }
    }
    text
}

fn add_values(text: &mut String, value: &Value) {
    match value {
        Value::String(string) => add_line(text, string),
        Value::Number(number) => add_line(text, &number.to_string()),
        Value::Array(items) => {
            for item in items {
                add_values(text, item);
            }
        }
        Value::Object(members) => {
            for member in members.values() {
                add_values(text, member);
            }
        }
        Value::Null | Value::Bool(_) => {}
    }
}

fn add_line(text: &mut String, line: &str) {
    if !line.is_empty() {
        text.extend(normalized(line));
        text.push('\n');
    }
}

/// Returns the characters of `text` in lower case. SQLite would take a NUL for the text's end.
fn normalized(text: &str) -> impl Iterator<Item = char> {
    let without_nul = text.chars().map(|it| if it == '\0' { ' ' } else { it });
    without_nul.flat_map(char::to_lowercase)
}

/// A text that is searched for.
pub(crate) struct Needle(String);

impl Needle {
    pub(crate) fn new(text: &str) -> Self {
        Self(normalized(text).collect())
    }

    pub(crate) fn is_in(&self, event: &Event) -> bool {
        self.0.is_empty() || searchable(event).contains(&self.0)
    }

    /// Returns the query for the index, or `None` if the text is too short to have a trigram.
    pub(crate) fn query(&self) -> Option<String> {
        let characters: Vec<char> = self.0.chars().collect();
        let step = characters.len().div_ceil(MAX_QUERY_TRIGRAMS).max(1);
        let mut terms = BTreeSet::new();
        // The end of a name or an id is what usually sets it apart, so the last trigram is kept.
        for trigram in characters.windows(3).rev().step_by(step) {
            let trigram = String::from_iter(trigram);
            terms.insert(format!("\"{}\"", trigram.replace('"', "\"\"")));
        }
        (!terms.is_empty()).then(|| Vec::from_iter(terms).join(" "))
    }
}
