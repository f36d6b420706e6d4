//! What is said of an event or of a summary, whatever the format.

use std::time::Duration;

use chrono::{DateTime, SecondsFormat};
use hookwire_history::{subject, text_field};
use hookwire_sdk::{
    Result, event_file,
    proto::{
        text::{abridged, printable},
        v1::{Event, Verdict},
    },
};
use serde_json::{json, value::RawValue};
use sha2::{Digest, Sha256};

use super::summary::Summary;

/// A larger event is sent without its largest fields, which it then names.
const MAX_EVENT_BYTES: usize = 64 << 10;
const MAX_KIND_BYTES: usize = 120;
const MAX_LINE_BYTES: usize = 400;

pub(super) struct Message {
    /// The same at each attempt, so that the receiver can drop repeats.
    pub(super) id: String,
    /// The event's hook, or "summary".
    pub(super) kind: String,
    pub(super) timestamp: String,
    /// For a person. Each line is plain text, with nothing that could hide or reorder its words.
    pub(super) lines: Vec<String>,
    /// For a program.
    pub(super) data: Box<RawValue>,
}

impl Message {
    pub(super) fn of_event(event: &Event) -> Result<Self> {
        let mut lines = vec![format!("{} in profile {}", kind_of(event), event.profile)];
        lines.extend(details(event));
        if !event.session_id.is_empty() {
            lines.push(format!("Session {}", event.session_id));
        }
        let mut event = event.clone();
        // An event that is too large even without its payload is sent as it is.
        let _ = event.trim_to(MAX_EVENT_BYTES);
        Ok(Self {
            id: id(&[&event.profile, &event.id]),
            timestamp: timestamp(event.time_unix_nano),
            lines: plain(lines),
            data: RawValue::from_string(event_file::event_line(&event))?,
            kind: event.hook,
        })
    }

    pub(super) fn of_summary(summary: &Summary, profile: &str) -> Result<Self> {
        let count = summary.count();
        let [first, last] = [summary.first_unix_nano, summary.last_unix_nano].map(timestamp);
        let mut lines = vec![
            format!("{count} more in profile {profile}, too many to send one by one"),
            format!("From {first} to {last}"),
        ];
        let kinds = &summary.kinds;
        lines.extend(
            kinds
                .iter()
                .map(|(kind, count)| format!("{count} × {kind}")),
        );
        let data = json!({
            "profile": profile, "count": count, "first": first, "last": last, "kinds": kinds
        });
        Ok(Self {
            id: id(&[profile, &summary.first_id, &count.to_string()]),
            kind: "summary".to_owned(),
            timestamp: last,
            lines: plain(lines),
            data: serde_json::value::to_raw_value(&data)?,
        })
    }
}

/// Says in a few words what has happened. Events of one kind are counted together in a summary.
pub(super) fn kind_of(event: &Event) -> String {
    let plugin = text_field(event, "plugin");
    let what = if event.tool.is_empty() {
        &event.hook
    } else {
        &event.tool
    };
    let kind = match (event.hook.as_str(), event.decision.as_deref()) {
        ("on_plugin_down", _) => format!("Plugin {plugin} is down"),
        ("on_plugin_up", _) => format!("Plugin {plugin} works again"),
        ("on_plugin_gap", _) => format!("Plugin {plugin} has missed events"),
        ("on_plugin_bypass", _) if text_field(event, "seconds") == "0" => {
            format!("The bypass of plugin {plugin} was ended")
        }
        ("on_plugin_bypass", _) => format!("Plugin {plugin} is bypassed"),
        (_, Some(decision)) => {
            let verb = match decision.verdict() {
                Verdict::Block => "Blocked",
                Verdict::Ask => "Asked about",
                _ => "Allowed",
            };
            let causes = [&decision.rule, &decision.decided_by];
            match causes.into_iter().find(|cause| !cause.is_empty()) {
                Some(cause) => format!("{verb} {what} ({cause})"),
                None => format!("{verb} {what}"),
            }
        }
        (hook, None) => format!("{hook} {}", event.tool).trim_end().to_owned(),
    };
    abridged(&kind, MAX_KIND_BYTES)
}

fn details(event: &Event) -> Vec<String> {
    let text = |name| text_field(event, name);
    let number = |name| text(name).parse().unwrap_or(0_u64);
    match event.hook.as_str() {
        "on_plugin_down" | "on_plugin_up" => vec![text("detail")],
        "on_plugin_gap" => vec![format!(
            "Events dropped: {}. Gaps of unknown size: {}.",
            number("dropped"),
            number("uncounted_gaps")
        )],
        "on_plugin_bypass" if number("seconds") == 0 => Vec::new(),
        "on_plugin_bypass" => {
            let length = humantime::format_duration(Duration::from_secs(number("seconds")));
            vec![format!("For {length}: {}", text("reason"))]
        }
        _ => {
            let message = event.decision.as_ref().map(|it| it.message.clone());
            let error = text("error") + &text("error_message");
            vec![subject(event), message.unwrap_or_default(), error]
        }
    }
}

fn plain(lines: Vec<String>) -> Vec<String> {
    let lines = lines.into_iter().filter(|line| !line.is_empty());
    lines
        .map(|line| abridged(&printable(&line), MAX_LINE_BYTES))
        .collect()
}

/// An id must have no dot, because dots separate the parts of what is signed.
fn id(parts: &[&str]) -> String {
    let digest = Sha256::digest(parts.join("\n"));
    let digits: String = digest[..16].iter().map(|it| format!("{it:02x}")).collect();
    format!("msg_{digits}")
}

fn timestamp(unix_nano: i64) -> String {
    DateTime::from_timestamp_nanos(unix_nano).to_rfc3339_opts(SecondsFormat::Millis, true)
}
