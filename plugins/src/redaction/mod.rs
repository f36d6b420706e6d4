//! Masks secrets in JSON, as best it can, in time linear in its length. All else keeps its exact text.

mod patterns;

use std::{borrow::Cow, ops::Range};

use hookwire_sdk::proto::json;
use regex::bytes::Regex;
use serde::de::IgnoredAny;

/// What stands where a secret was.
const MASK: &str = "[REDACTED]";
const MASK_AS_JSON: &str = "\"[REDACTED]\"";
/// JSON within this many strings is searched as plain text, which bounds how often a byte is read.
const MAX_EMBEDDING: usize = 6;

/// The bundled patterns and key names, and the operator's own.
#[derive(Clone, Debug, Default)]
pub struct Redactor {
    patterns: Vec<Regex>,
    keys: Vec<String>,
    /// Finds the values that text gives to those keys.
    assignments: Vec<Regex>,
}

impl Redactor {
    /// Also masks whatever this regular expression matches.
    pub fn add_pattern(&mut self, pattern: &str) -> Result<(), String> {
        // The error's other lines quote the pattern, which may be a secret from a variable.
        Regex::new(pattern)
            .map(|pattern| self.patterns.push(pattern))
            .map_err(|error| {
                let why = error
                    .to_string()
                    .lines()
                    .last()
                    .unwrap_or_default()
                    .trim_start_matches("error: ")
                    .to_owned();
                format!("this is not a usable regular expression: {why}")
            })
    }

    /// The patterns that were added.
    pub fn patterns(&self) -> Vec<&str> {
        self.patterns.iter().map(Regex::as_str).collect()
    }

    /// The keys that were added.
    pub fn keys(&self) -> Vec<&str> {
        self.keys.iter().map(String::as_str).collect()
    }

    /// Also masks the value of each key of this name, whatever its case and punctuation.
    pub fn add_key(&mut self, name: &str) {
        let key = patterns::squeeze(name);
        let spellings = key
            .chars()
            .map(String::from)
            .collect::<Vec<_>>()
            .join("[_.-]?");
        let assignment = patterns::assignment(&format!(r"(?-u:\b)(?u:{spellings})"));
        self.assignments.extend(
            Regex::new(&format!("(?-u){assignment}"))
                .ok()
                .filter(|_| !key.is_empty()),
        );
        self.keys.push(key);
    }

    /// A payload field's JSON text with its secrets masked, or `None` if it has none. The result is valid JSON.
    pub fn field(&self, name: &str, text: &[u8]) -> Option<String> {
        let text = String::from_utf8_lossy(text);
        if serde_json::from_str::<IgnoredAny>(&text).is_err() {
            return if self.is_secret_name(name) {
                Some(MASK_AS_JSON.to_owned())
            } else {
                self.text(&text).map(quote)
            };
        }
        if self.is_secret_name(name) && holds_something(text.trim_start()) {
            return Some(MASK_AS_JSON.to_owned());
        }
        self.json(&text, 0)
    }

    /// Plain text with its secrets masked, or `None` if it has none.
    pub fn text(&self, text: &str) -> Option<String> {
        let (bytes, mut found) = (text.as_bytes(), Vec::new());
        if patterns::BUNDLED.any.is_match(bytes) {
            patterns::BUNDLED
                .each
                .iter()
                .for_each(|pattern| patterns::find(pattern, bytes, true, &mut found));
        }
        self.patterns
            .iter()
            .for_each(|pattern| patterns::find(pattern, bytes, false, &mut found));
        self.assignments
            .iter()
            .for_each(|pattern| patterns::find(pattern, bytes, true, &mut found));
        mask(text, found)
    }

    fn is_secret_name(&self, name: &str) -> bool {
        patterns::is_secret_name(name)
            || (!self.keys.is_empty() && self.keys.contains(&patterns::squeeze(name)))
    }

    /// Goes from string to string of valid JSON, with no recursion into its structure.
    fn json(&self, text: &str, embedding: usize) -> Option<String> {
        let (mut at, mut edits) = (0, Vec::new());
        while let Some(start) = text[at..].find('"').map(|offset| at + offset) {
            at = start + json::string_length(&text.as_bytes()[start..]);
            let content = unquote(&text[start..at]);
            edits.extend(
                self.string(&content, embedding)
                    .map(|masked| (start..at, quote(masked).into())),
            );

            let value = text[at..]
                .trim_start()
                .strip_prefix(':')
                .map(str::trim_start);
            if let Some(value) =
                value.filter(|value| holds_something(value) && self.is_secret_name(&content))
            {
                let start = text.len() - value.len();
                at = start + value_length(value);
                edits.push((start..at, MASK_AS_JSON.into()));
            }
        }
        splice(text, edits)
    }

    fn string(&self, content: &str, embedding: usize) -> Option<String> {
        let may_be_json =
            embedding < MAX_EMBEDDING && content.trim_start().starts_with(['{', '[', '"']);
        match may_be_json && serde_json::from_str::<IgnoredAny>(content).is_ok() {
            true => {
                // The operator's patterns may span members, or match a number.
                let masked = self.json(content, embedding + 1);
                let text = masked.as_deref().unwrap_or(content);
                let mut found = Vec::new();
                self.patterns.iter().for_each(|pattern| {
                    patterns::find(pattern, text.as_bytes(), false, &mut found)
                });
                mask(text, found).or(masked)
            }
            false => self.text(content),
        }
    }
}

/// Where matches overlap, all of each is masked.
fn mask(text: &str, mut found: Vec<Range<usize>>) -> Option<String> {
    found.sort_by_key(|range| range.start);
    found.dedup_by(|next, kept| {
        let overlaps = next.start <= kept.end;
        kept.end = if overlaps {
            kept.end.max(next.end)
        } else {
            kept.end
        };
        overlaps
    });
    splice(
        text,
        found
            .into_iter()
            .map(|range| (range, MASK.into()))
            .collect(),
    )
}

/// Null, a boolean and the empty string give nothing away.
fn holds_something(value: &str) -> bool {
    !value.starts_with(['n', 't', 'f']) && !value.starts_with("\"\"")
}

/// The length of the JSON value that `text` starts with.
fn value_length(text: &str) -> usize {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    values
        .next()
        .and_then(Result::ok)
        .map_or(text.len(), |_| values.byte_offset())
}

/// A string literal's content. A lone surrogate becomes U+FFFD.
fn unquote(literal: &str) -> Cow<'_, str> {
    struct Lossy;
    impl serde::de::Visitor<'_> for Lossy {
        type Value = String;

        fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
            formatter.write_str("a string")
        }

        fn visit_bytes<E>(self, bytes: &[u8]) -> Result<String, E> {
            Ok(String::from_utf8_lossy(bytes).into_owned())
        }
    }
    let inside = literal.get(1..literal.len() - 1).unwrap_or_default();
    if !inside.contains('\\') {
        return inside.into();
    }
    serde::Deserializer::deserialize_bytes(&mut serde_json::Deserializer::from_str(literal), Lossy)
        .map_or(inside.into(), Cow::Owned)
}

fn quote(text: String) -> String {
    serde_json::Value::from(text).to_string()
}

/// `text` with these ranges, which are in order, replaced. `None` if there are none.
fn splice(text: &str, edits: Vec<(Range<usize>, Cow<'_, str>)>) -> Option<String> {
    if edits.is_empty() {
        return None;
    }
    let (mut spliced, mut kept_from) = (Vec::with_capacity(text.len()), 0);
    for (range, new) in edits {
        spliced.extend([&text.as_bytes()[kept_from..range.start], new.as_bytes()].concat());
        kept_from = range.end;
    }
    spliced.extend(&text.as_bytes()[kept_from..]);
    // An operator's pattern may have matched a part of a character.
    Some(
        String::from_utf8(spliced)
            .unwrap_or_else(|broken| String::from_utf8_lossy(broken.as_bytes()).into_owned()),
    )
}

#[cfg(test)]
mod tests;
