//! Reads the lines of an event file. People write such files too, so only `hook` is required, and
//! unknown members are ignored.

use std::fmt;

use bytes::Bytes;
use hookwire_proto::{Payload, json, v1};
use jiff::Timestamp;
use serde::{
    Deserialize, Deserializer,
    de::{self, IgnoredAny, MapAccess, Visitor},
};
use serde_json::{Value, value::RawValue};

use super::FORMAT;

/// Why a line or a payload cannot be read. The message completes a sentence whose subject is the
/// line or the payload.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unreadable(String);

/// The members of a line that are needed to send its event again.
#[derive(Deserialize)]
struct Line<'a> {
    format: Option<u32>,
    gap: Option<IgnoredAny>,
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

/// Reads the event on a line, ready to be sent again: the event has no id, source or decision.
/// Returns `None` for a blank line or a gap.
pub fn read_line(line: &[u8]) -> Result<Option<v1::Event>, Unreadable> {
    // Files that were joined with `cat` can have a byte order mark on any line.
    let text = without_bom(line).trim_ascii();
    if text.is_empty() {
        return Ok(None);
    }

    let line: Line = parse_object(text)?;
    if let Some(format) = line.format
        && format > FORMAT
    {
        return Err(Unreadable(format!(
            "is in format {format}, and this hookwire reads format {FORMAT}; upgrade it"
        )));
    }
    let hook = match line.hook {
        Some(hook) => hook,
        None if line.gap.is_some() => return Ok(None),
        None => return Err(Unreadable("has no \"hook\"".to_owned())),
    };
    let payload = match line.payload {
        Some(text) => read_payload(text.get().as_bytes())
            .map_err(|why| Unreadable(format!("has a payload that {why}")))?,
        None => Payload::new(),
    };
    let time_unix_nano = match &line.time {
        Some(time) => read_time(time)?,
        None => 0,
    };

    let mut event = v1::Event {
        time_unix_nano,
        session_id: line.session_id.unwrap_or_default(),
        turn_id: line.turn_id.unwrap_or_default(),
        call_id: line.call_id.unwrap_or_default(),
        parent_session_id: line.parent_session_id.unwrap_or_default(),
        tool: line.tool.unwrap_or_default(),
        synthetic: line.synthetic.unwrap_or_default(),
        close_reason: line.close_reason.unwrap_or_default(),
        omitted_fields: line.omitted_fields.unwrap_or_default(),
        payload,
        ..v1::Event::new(hook, line.profile.unwrap_or_default())
    };
    event.take_own_ids();
    Ok(Some(event))
}

/// Reads the verdict of the decision on a line, if the line has one.
pub fn read_verdict(line: &[u8]) -> Option<v1::Verdict> {
    #[derive(Deserialize)]
    struct Decided {
        decision: Value,
    }

    let Decided { decision } = serde_json::from_slice(without_bom(line)).ok()?;
    v1::Verdict::named(decision["verdict"].as_str()?)
}

/// Splits a JSON object into a payload, keeping each field's exact text. Two fields of the same
/// name are an error, because a payload could hold only one of them.
pub fn read_payload(text: &[u8]) -> Result<Payload, Unreadable> {
    let Fields(payload) = parse_object(without_bom(text))?;
    for (name, text) in &payload {
        if json::is_too_deep(text) {
            let problem = json::Invalid::TooDeep;
            let name = name.escape_debug();
            return Err(Unreadable(format!("{problem} in `{name}`; flatten it")));
        }
    }
    Ok(payload)
}

/// The members of an object in which no key occurs twice.
#[derive(Default)]
struct Fields(Payload);

impl<'de> Deserialize<'de> for Fields {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Fields {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut members: A) -> Result<Self, A::Error> {
        while let Some((name, text)) = members.next_entry::<String, &RawValue>()? {
            if self.0.contains_key(&name) {
                let name = name.escape_debug();
                return Err(de::Error::custom(format_args!("duplicate field `{name}`")));
            }
            let text = Bytes::copy_from_slice(text.get().as_bytes());
            self.0.insert(name, text);
        }
        Ok(self)
    }
}

/// Converts an RFC 3339 string, or a number of Unix seconds, to Unix nanoseconds.
pub(super) fn read_time(time: &Value) -> Result<i64, Unreadable> {
    let nanos = match time {
        Value::String(text) => text.parse().ok().map(Timestamp::as_nanosecond),
        seconds => seconds.as_f64().map(|seconds| (seconds * 1e9) as i128),
    };
    if let Some(nanos) = nanos
        && let Ok(nanos) = i64::try_from(nanos)
    {
        return Ok(nanos);
    }
    Err(Unreadable(
        "has a \"time\" that is neither like 2026-01-31T09:30:00Z nor Unix seconds".to_owned(),
    ))
}

pub(super) fn parse_object<'a, T: Deserialize<'a>>(text: &'a [u8]) -> Result<T, Unreadable> {
    if text.starts_with(b"\xff\xfe") || text.starts_with(b"\xfe\xff") {
        return Err(Unreadable("is UTF-16; save the file as UTF-8".to_owned()));
    }
    if !text.trim_ascii_start().starts_with(b"{") {
        return Err(Unreadable(
            "is not a JSON object, which starts with `{`".to_owned(),
        ));
    }
    serde_json::from_slice(text).map_err(|error| {
        // The caller names the line in the file, and "line 1" beside that would mislead. serde_json
        // has no way to print an error without its position.
        let reason = error.to_string().replace(" at line 1 column", " at column");
        Unreadable(format!("cannot be read as JSON: {reason}"))
    })
}

pub(super) fn without_bom(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}
