//! The event file: JSON Lines, as the `jsonl` plugin writes them and `hookwire replay` reads them.

use std::{borrow::Cow, collections::BTreeMap};

use bytes::Bytes;
use hookwire_proto::{Payload, json, v1};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json, value::RawValue};

use crate::Object;

/// The version in each line's `format` key. A line without one is of version 1.
pub const FORMAT: u32 = 1;

/// Why a line or a payload cannot be read. It completes a sentence whose subject is the line or the payload.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unreadable(String);

#[derive(Serialize)]
struct Written<'a> {
    hook: &'a str,
    profile: &'a str,
    #[serde(flatten)]
    envelope: serde_json::Map<String, Value>,
    payload: BTreeMap<&'a str, Cow<'a, RawValue>>,
}

/// An event as one line, with its line feed.
pub fn event_line(event: &v1::Event) -> String {
    let time = Timestamp::from_nanosecond(event.time_unix_nano.into())
        .ok()
        .filter(|time| !time.is_zero());
    let envelope = known([
        ("format", FORMAT.into()),
        ("id", event.id.as_str().into()),
        ("time", time.map(|time| format!("{time:.9}")).into()),
        ("session_id", event.session_id.as_str().into()),
        ("turn_id", event.turn_id.as_str().into()),
        ("call_id", event.call_id.as_str().into()),
        ("parent_session_id", event.parent_session_id.as_str().into()),
        ("tool", event.tool.as_str().into()),
        (
            "source",
            event
                .source
                .as_ref()
                .map(|s| json!({"id": s.id, "cwd": s.cwd, "labels": s.labels}))
                .into(),
        ),
        ("synthetic", event.synthetic.into()),
        ("close_reason", event.close_reason.as_str().into()),
        ("late", event.late.into()),
        ("omitted_fields", event.omitted_fields.as_slice().into()),
        (
            "decision",
            event.decision.as_deref().map(decision_json).into(),
        ),
    ]);
    let payload = event
        .payload
        .iter()
        .map(|(name, text)| (name.as_str(), json::embeddable(text)))
        .collect();
    let line = Written {
        hook: &event.hook,
        profile: &event.profile,
        envelope,
        payload,
    };
    serde_json::to_string(&line).expect("all keys are strings") + "\n"
}

/// A gap as one line, with its line feed.
pub fn gap_line(gap: &v1::Gap) -> String {
    let gap =
        json!({"id": gap.id, "profile": gap.profile, "reason": gap.reason, "count": gap.count});
    format!("{{\"gap\":{gap},\"format\":{FORMAT}}}\n")
}

fn decision_json(decision: &v1::Decision) -> Value {
    let step = |step: &v1::Step| {
        Value::from(known([
            ("plugin", step.plugin.as_str().into()),
            ("verdict", step.verdict().name().into()),
            ("changed", step.changed.into()),
            ("failure", step.failure.as_str().into()),
            ("bypassed", step.bypassed.into()),
            ("duration_micros", step.duration_micros.into()),
        ]))
    };
    Value::from(known([
        ("verdict", decision.verdict().name().into()),
        ("message", decision.message.as_str().into()),
        ("cause", decision.cause.as_str().into()),
        ("context", decision.context.as_deref().into()),
        ("decided_by", decision.decided_by.as_str().into()),
        ("shadow", decision.shadow.into()),
        ("steps", decision.steps.iter().map(step).collect()),
    ]))
}

/// An object of the members that say something.
fn known<const N: usize>(members: [(&str, Value); N]) -> serde_json::Map<String, Value> {
    let is_blank =
        |value: &Value| value.is_null() || value == false || value == "" || *value == json!([]);
    members
        .into_iter()
        .filter(|(_, value)| !is_blank(value))
        .map(|(name, value)| (name.to_owned(), value))
        .collect()
}

#[derive(Deserialize)]
struct Read<'a> {
    format: Option<u32>,
    gap: Option<serde::de::IgnoredAny>,
    hook: Option<String>,
    profile: Option<String>,
    time: Option<Value>,
    session_id: Option<String>,
    turn_id: Option<String>,
    call_id: Option<String>,
    parent_session_id: Option<String>,
    tool: Option<String>,
    synthetic: Option<bool>,
    close_reason: Option<String>,
    omitted_fields: Option<Vec<String>>,
    #[serde(borrow)]
    payload: Option<&'a RawValue>,
}

/// The event on a line, ready to be sent anew: it has no id, source or decision. `None` for a blank line or a gap.
pub fn read_line(line: &[u8]) -> Result<Option<v1::Event>, Unreadable> {
    // Files that were joined with `cat` have a byte order mark on any line.
    let line = without_bom(line).trim_ascii();
    if line.is_empty() {
        return Ok(None);
    }
    let read: Read = object(line)?;
    if let Some(format) = read.format.filter(|&format| format > FORMAT) {
        return Err(Unreadable(format!(
            "is in format {format}, and this hookwire reads format {FORMAT}; upgrade it"
        )));
    }
    let hook = match (read.hook, read.gap) {
        (Some(hook), _) => hook,
        (None, Some(_)) => return Ok(None),
        (None, None) => return Err(Unreadable("has no \"hook\"".to_owned())),
    };
    let payload = read.payload.map_or(Ok(Payload::new()), |text| {
        read_payload(text.get().as_bytes())
    });
    let payload = payload.map_err(|why| Unreadable(format!("has a payload that {why}")))?;
    let mut event = v1::Event {
        time_unix_nano: read.time.as_ref().map_or(Ok(0), read_time)?,
        session_id: read.session_id.unwrap_or_default(),
        turn_id: read.turn_id.unwrap_or_default(),
        call_id: read.call_id.unwrap_or_default(),
        parent_session_id: read.parent_session_id.unwrap_or_default(),
        tool: read.tool.unwrap_or_default(),
        synthetic: read.synthetic.unwrap_or_default(),
        close_reason: read.close_reason.unwrap_or_default(),
        omitted_fields: read.omitted_fields.unwrap_or_default(),
        ..v1::Event::new(hook, read.profile.unwrap_or_default())
    };
    event.take_ids_from(&payload);
    Ok(Some(v1::Event { payload, ..event }))
}

/// The verdict of the decision on a line, if it has one.
pub fn read_verdict(line: &[u8]) -> Option<v1::Verdict> {
    #[derive(Deserialize)]
    struct Decided {
        decision: Value,
    }
    let Decided { decision } = serde_json::from_slice(without_bom(line)).ok()?;
    v1::Verdict::named(decision["verdict"].as_str()?)
}

fn read_time(time: &Value) -> Result<i64, Unreadable> {
    let nanos = match time {
        Value::String(text) => text.parse::<Timestamp>().ok().map(Timestamp::as_nanosecond),
        seconds => seconds.as_f64().map(|seconds| (seconds * 1e9) as i128),
    };
    let unreadable = || {
        Unreadable(
            "has a \"time\" that is neither like 2026-01-31T09:30:00Z nor Unix seconds".to_owned(),
        )
    };
    nanos
        .and_then(|nanos| i64::try_from(nanos).ok())
        .ok_or_else(unreadable)
}

/// Splits a JSON object into a payload, keeping each field's text.
pub fn read_payload(text: &[u8]) -> Result<Payload, Unreadable> {
    let field = |(name, text): (&str, &str)| match json::is_too_deep(text.as_bytes()) {
        true => Err(Unreadable(format!(
            "{} in `{}`; flatten it",
            json::Invalid::TooDeep,
            name.escape_debug()
        ))),
        false => Ok((name.to_owned(), Bytes::copy_from_slice(text.as_bytes()))),
    };
    object::<Object>(without_bom(text))?
        .iter()
        .map(field)
        .collect()
}

fn object<'a, T: Deserialize<'a>>(text: &'a [u8]) -> Result<T, Unreadable> {
    if text.starts_with(b"\xff\xfe") || text.starts_with(b"\xfe\xff") {
        return Err(Unreadable("is UTF-16; save the file as UTF-8".to_owned()));
    }
    if !text.trim_ascii_start().starts_with(b"{") {
        return Err(Unreadable(
            "is not a JSON object, which starts with `{`".to_owned(),
        ));
    }
    serde_json::from_slice(text).map_err(|error| {
        // The caller names the line in the file, and "line 1" beside it would mislead.
        Unreadable(format!(
            "cannot be read as JSON: {}",
            error.to_string().replace(" at line 1 column", " at column")
        ))
    })
}

fn without_bom(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn complaint(line: &str) -> String {
        read_line(line.as_bytes()).unwrap_err().to_string()
    }

    #[test]
    fn what_is_written_is_read_back_exactly() {
        let event = v1::Event {
            time_unix_nano: 1_798_189_445_924_858_601,
            session_id: "s\n1".into(),
            tool: "terminal".into(),
            synthetic: true,
            close_reason: "idle".into(),
            omitted_fields: vec!["result".into()],
            payload: [(
                "args".into(),
                r#"{"b": 1.0, "a": 9007199254740993, "c": "\ud800"}"#.into(),
            )]
            .into(),
            ..v1::Event::new("post_tool_call", "work")
        };
        let line = event_line(&event);
        assert_eq!(line.lines().count(), 1);
        assert_eq!(read_line(line.as_bytes()).unwrap(), Some(event));
    }

    #[test]
    fn absent_ids_come_from_the_payload() {
        let line = "\u{feff}{\"hook\": \"h\", \"turn_id\": \"mine\", \"new\": 1, \"payload\": {\"session_id\": \"s\", \
                    \"turn_id\": \"theirs\", \"tool_call_id\": null, \"tool_name\": \"t\"}}\r\n";
        let event = read_line(line.as_bytes()).unwrap().unwrap();
        assert_eq!(
            [event.session_id, event.turn_id, event.call_id, event.tool],
            ["s", "mine", "", "t"]
        );
    }

    #[test]
    fn a_time_may_have_an_offset_or_be_in_seconds() {
        for time in [json!("1970-01-01T02:00:07+02:00"), json!(7)] {
            assert_eq!(read_time(&time).unwrap(), 7_000_000_000);
        }
        assert!(complaint(r#"{"hook": "h", "time": "yesterday"}"#).contains("\"time\""));
    }

    #[test]
    fn gaps_and_blank_lines_are_skipped() {
        assert_eq!(
            read_line(gap_line(&v1::Gap::default()).as_bytes()).unwrap(),
            None
        );
        assert_eq!(read_line(b" \r\n").unwrap(), None);
    }

    #[test]
    fn a_bad_line_says_what_is_wrong() {
        assert!(complaint("[1]").contains("not a JSON object"));
        assert!(complaint("{}").contains("no \"hook\""));
        assert!(complaint(r#"{"hook": "h", "format": 2}"#).contains("upgrade"));
        assert!(
            complaint(r#"{"hook": "h", "payload": 3}"#)
                .contains("payload that is not a JSON object")
        );
        assert!(complaint(r#"{"hook": "h""#).contains("at column 12"));
        let deep = "[".repeat(100_000) + &"]".repeat(100_000);
        assert!(
            complaint(&format!(r#"{{"hook": "h", "payload": {{"a": {deep}}}}}"#))
                .contains("100 levels")
        );
    }
}
