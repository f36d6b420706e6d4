//! Shows a rewrite as a diff.

use std::time::Duration;

use serde::Serialize;
use serde_json::Value;
use similar::{ChangeTag, TextDiff};

const CONTEXT_LINES: usize = 4;
/// After this long the diff is coarser, and still right.
const TIME_LIMIT: Duration = Duration::from_millis(100);

#[derive(Serialize)]
pub(super) struct Line {
    /// "same", "removed", "added", or "skipped" for the unchanged lines between two changes.
    change: &'static str,
    /// The line's text in pieces, each with whether it is what has changed within the line.
    pieces: Vec<(bool, String)>,
}

/// Returns a string as it is, and any other value as indented JSON.
pub(super) fn readable(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        other => format!("{other:#}"),
    }
}

/// Compares the JSON text of an original with the value that took its place.
pub(super) fn diff(original: &[u8], rewritten: &Value) -> Vec<Line> {
    let [before, after] = [&hookwire_history::parse(original), rewritten].map(for_comparison);
    let diff = TextDiff::configure()
        .timeout(TIME_LIMIT)
        .diff_lines(&before, &after);
    let mut lines = Vec::new();
    for group in diff.grouped_ops(CONTEXT_LINES) {
        if !lines.is_empty() {
            lines.push(Line {
                change: "skipped",
                pieces: Vec::new(),
            });
        }
        for change in group.iter().flat_map(|it| diff.iter_inline_changes(it)) {
            let pieces = change.iter_strings_lossy();
            lines.push(Line {
                change: match change.tag() {
                    ChangeTag::Equal => "same",
                    ChangeTag::Delete => "removed",
                    ChangeTag::Insert => "added",
                },
                pieces: pieces
                    .map(|(is_changed, text)| (is_changed, text.trim_end_matches('\n').to_owned()))
                    .collect(),
            });
        }
    }
    lines
}

/// An object gets a line for each member, with no comma that would change when another is added.
fn for_comparison(value: &Value) -> String {
    match value {
        Value::Object(members) => {
            let lines = members.iter();
            lines
                .map(|(name, member)| format!("{name}: {member:#}\n"))
                .collect()
        }
        other => readable(other),
    }
}
