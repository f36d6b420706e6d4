//! Turns a plugin's callback `score` into the event `on_score`, which the profile's observers get.

use hookwire_proto::v1::{Callback, Event};
use serde::Deserialize;
use serde_json::Value;

use crate::id;

const MAX_LABEL_BYTES: usize = 200;
const MAX_COMMENT_BYTES: usize = 16 << 10;

/// The callback's arguments. A score without a value is a note.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Score {
    name: String,
    #[serde(default)]
    value: Value,
    comment: Option<String>,
}

impl Score {
    fn check(&self) -> Result<(), String> {
        let is_label = |text: &str| (1..=MAX_LABEL_BYTES).contains(&text.len());
        let comment = self.comment.as_deref().unwrap_or_default();
        let has_valid_value = match &self.value {
            Value::Null => !comment.is_empty(),
            Value::Bool(_) | Value::Number(_) => true,
            Value::String(label) => is_label(label),
            Value::Array(_) | Value::Object(_) => false,
        };
        if !is_label(&self.name) {
            Err(format!("A score's name has 1 to {MAX_LABEL_BYTES} bytes."))
        } else if !has_valid_value {
            Err(format!(
                "A score's value is a finite number, a boolean, or a label of 1 to \
                 {MAX_LABEL_BYTES} bytes. A note needs a text in its place."
            ))
        } else if comment.len() > MAX_COMMENT_BYTES {
            Err(format!(
                "A comment or a note has at most {MAX_COMMENT_BYTES} bytes."
            ))
        } else {
            Ok(())
        }
    }
}

/// Returns the event for the score that `plugin` gives at `now`, or else says what is wrong.
pub fn to_event(callback: Callback, plugin: &str, now: i64) -> Result<Event, String> {
    // The parser's own message could quote the comment.
    let score: Score = serde_json::from_slice(&callback.arguments).map_err(
        |_| "A score is an object with a `name`, and with a `value`, a `comment` or both.",
    )?;
    score.check()?;
    let scored = callback.event.unwrap_or_default();
    if scored.session_id.is_empty() {
        return Err("The event has no session, so there is no turn to score.".to_owned());
    }

    // An observer that gets its event again gives the same score again, which must count once.
    let arguments = String::from_utf8_lossy(&callback.arguments);
    let (session_id, turn_id, call_id) = (&scored.session_id, &scored.turn_id, &scored.call_id);
    let id = id::derived(&[&scored.id, session_id, turn_id, call_id, plugin, &arguments]);
    let fields = [
        ("plugin", Value::from(plugin)),
        ("name", score.name.into()),
        ("value", score.value),
        ("comment", score.comment.into()),
    ];
    let payload = fields.map(|(name, value)| (name.to_owned(), value.to_string().into()));
    Ok(Event {
        id,
        time_unix_nano: now,
        payload: payload.into(),
        session_id: scored.session_id,
        turn_id: scored.turn_id,
        parent_session_id: scored.parent_session_id,
        source: scored.source,
        callback_depth: scored.callback_depth.saturating_add(1),
        ..Event::new("on_score", scored.profile)
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn score(session_id: &str, arguments: &Value) -> Result<Event, String> {
        let event = Event {
            session_id: session_id.to_owned(),
            ..Event::new("post_llm_call", "work")
        };
        let callback = Callback {
            kind: "score".to_owned(),
            event: Some(event),
            arguments: arguments.to_string().into(),
        };
        to_event(callback, "judge", 0)
    }

    #[test]
    fn only_the_same_score_has_the_same_id() {
        let id = |session, value| {
            score(session, &json!({"name": "a", "value": value}))
                .unwrap()
                .id
        };
        assert_eq!(id("s", 1), id("s", 1));
        assert_ne!(id("s", 1), id("s", 2));
        assert_ne!(id("s", 1), id("t", 1));
    }

    #[test]
    fn a_wrong_score_is_refused_with_its_cause() {
        for (session, arguments, words) in [
            ("s", json!({"name": "a", "valeu": 1}), "is an object"),
            ("s", json!({"name": "", "value": 1}), "name has 1 to"),
            ("s", json!({"name": "a", "value": [1]}), "value is a"),
            ("s", json!({"name": "a", "value": null}), "value is a"),
            (
                "s",
                json!({"name": "a", "comment": "x".repeat(20_000)}),
                "at most",
            ),
            ("", json!({"name": "a", "value": 1}), "no session"),
        ] {
            assert!(score(session, &arguments).unwrap_err().contains(words));
        }
    }
}
