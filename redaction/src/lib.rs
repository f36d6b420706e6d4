//! Masks secrets in the JSON of events.
//!
//! Start with [`Redactor::field`]. What counts as a secret is in `patterns.rs`. No list of patterns
//! finds every secret, but two things are guaranteed: the time is linear in the length of the text,
//! and every value without a secret keeps its exact text.

mod encodings;
mod escapes;
mod exact_values;
mod json_text;
mod own_secrets;
mod patterns;

use std::{borrow::Cow, collections::HashMap, ops::Range, sync::Arc};

use hookwire_proto::json;
use regex::bytes::Regex;

use escapes::Visible;
use exact_values::ExactValues;
pub use exact_values::MIN_VALUE_BYTES;
use json_text::{could_be_secret, quote, unquote, utf8_lossy};
use patterns::Secret;

/// The text that replaces a secret.
const MASK: &str = "[REDACTED]";
const MASK_AS_JSON: &str = "\"[REDACTED]\"";
/// JSON that is embedded in this many strings is searched as plain text, which bounds how often a
/// byte is read.
const MAX_EMBEDDING: usize = 6;
/// Searching this much takes about a quarter of a millisecond.
const BYTES_PER_STEP: usize = 32 << 10;

/// Masks what the bundled patterns and key names find, and what the operator's own find.
#[derive(Clone, Debug, Default)]
pub struct Redactor {
    /// The operator's patterns.
    patterns: Vec<Regex>,
    /// The operator's key names, normalised.
    keys: Vec<String>,
    /// For each of `keys`, a pattern that finds the values that plain text assigns to it.
    assignments: Vec<Regex>,
    /// Shared, so that copies build one automaton between them.
    values: Arc<ExactValues>,
}

impl Redactor {
    /// Also masks whatever this regular expression matches. An error never quotes the pattern.
    pub fn add_pattern(&mut self, pattern: &str) -> Result<(), String> {
        let compiled = Regex::new(pattern).map_err(|error| describe_bad_pattern(&error))?;
        self.patterns.push(compiled);
        Ok(())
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
        let key = patterns::normalise(name);
        if let Some(assignment) = patterns::assignment_to_key(&key) {
            self.assignments.push(assignment);
        }
        self.keys.push(key);
    }

    /// A copy that also masks these exact values, wherever they occur and however they are encoded.
    /// Values shorter than [`MIN_VALUE_BYTES`] are ignored.
    pub fn with_values(&self, values: impl IntoIterator<Item = String>) -> Self {
        let all = self.values().iter().cloned().chain(values);
        Self {
            values: Arc::new(ExactValues::new(all)),
            ..self.clone()
        }
    }

    /// The exact values that are masked, in sorted order.
    pub fn values(&self) -> &[String] {
        self.values.list()
    }

    /// Whether an environment variable of this name holds a secret.
    pub fn is_secret_variable(&self, name: &str) -> bool {
        self.is_secret_spelling(name) || (name.ends_with("_KEY") && !name.ends_with("PUBLIC_KEY"))
    }

    /// Masks the secrets in the JSON text of the payload field `name`. Returns `None` if there are
    /// none. The result is valid JSON, even if `text` was not.
    pub fn field(&self, name: &str, text: &[u8]) -> Option<String> {
        self.field_in_steps(name, text, &|| {})
    }

    /// Does what [`Self::field`] does. In a long field with many strings, this calls `pause` after
    /// every few of them. One string is always searched in one step.
    pub fn field_in_steps(&self, name: &str, text: &[u8], pause: &dyn Fn()) -> Option<String> {
        let text = utf8_lossy(text);
        let is_json = json_text::is_valid(&text);
        if self.is_secret_name(name) && (!is_json || could_be_secret(text.trim_start())) {
            return Some(MASK_AS_JSON.to_owned());
        }
        if is_json {
            splice(&text, self.json_edits(&text, 0, pause))
        } else {
            self.text(&text).map(quote)
        }
    }

    /// Masks the secrets in plain text. Returns `None` if there are none.
    pub fn text(&self, text: &str) -> Option<String> {
        // A colour may split a secret or its name, and a link's sequence may itself hold a secret.
        // So the text is searched both with and without its escape sequences.
        let mut found = self.find(text);
        if let Some(visible) = Visible::of(text) {
            for range in self.find(&visible.text) {
                found.push(visible.original_range(&range));
            }
        }
        mask(text, found)
    }

    /// The ranges of the secrets in plain text. No range is empty.
    fn find(&self, text: &str) -> Vec<Range<usize>> {
        let bytes = text.as_bytes();
        let mut found = Vec::new();
        if patterns::BUNDLED.any.is_match(bytes) {
            for pattern in &patterns::BUNDLED.each {
                patterns::find(pattern, bytes, Secret::FirstGroup, &mut found);
            }
        }
        for pattern in &self.patterns {
            patterns::find(pattern, bytes, Secret::WholeMatch, &mut found);
        }
        self.values.find(bytes, &mut found);
        for pattern in &self.assignments {
            patterns::find(pattern, bytes, Secret::FirstGroup, &mut found);
        }
        found
    }

    fn is_secret_name(&self, name: &str) -> bool {
        self.is_secret_spelling(name)
            || Visible::of(name).is_some_and(|visible| self.is_secret_spelling(&visible.text))
    }

    fn is_secret_spelling(&self, name: &str) -> bool {
        patterns::is_secret_name(name)
            || (!self.keys.is_empty() && self.keys.contains(&patterns::normalise(name)))
    }

    /// The edits that mask the secrets in valid JSON, which is embedded in `embedding` strings.
    ///
    /// The scan goes from one string literal to the next and ignores brackets, so that deep nesting
    /// cannot overflow the stack.
    fn json_edits(&self, text: &str, embedding: usize, pause: &dyn Fn()) -> Vec<Edit> {
        let mut edits = Vec::new();
        let mut masked_keys = MaskedKeys::default();
        let (mut position, mut paused_at) = (0, 0);
        while let Some(offset) = text[position..].find('"') {
            if position - paused_at >= BYTES_PER_STEP {
                paused_at = position;
                pause();
            }
            let start = position + offset;
            self.number_edits(text, position..start, &mut edits);
            position = start + json::string_length(&text.as_bytes()[start..]);
            let content = unquote(&text[start..position]);
            // A string that a colon follows is a key.
            let after_colon = text[position..].trim_start().strip_prefix(':');
            if let Some(mut masked) = self.string(&content, embedding, pause) {
                if after_colon.is_some() {
                    masked = masked_keys.distinguish(&content, masked);
                }
                edits.push(Edit {
                    range: start..position,
                    replacement: quote(masked).into(),
                });
            }

            // A secret key's whole value is masked.
            let Some(after_colon) = after_colon else {
                continue;
            };
            let value = after_colon.trim_start();
            if could_be_secret(value) && self.is_secret_name(&content) {
                let start = text.len() - value.len();
                position = start + json_text::value_length(value);
                edits.push(Edit {
                    range: start..position,
                    replacement: MASK_AS_JSON.into(),
                });
            }
        }
        self.number_edits(text, position..text.len(), &mut edits);
        edits
    }

    /// Adds an edit for each number that holds an exact value, in a `part` of JSON without strings.
    fn number_edits(&self, text: &str, part: Range<usize>, edits: &mut Vec<Edit>) {
        if self.values().is_empty() {
            return;
        }
        for range in json_text::numbers(text, part) {
            let mut found = Vec::new();
            self.values.find(text[range.clone()].as_bytes(), &mut found);
            if !found.is_empty() {
                edits.push(Edit {
                    range,
                    replacement: MASK_AS_JSON.into(),
                });
            }
        }
    }

    /// Masks the secrets in the content of a JSON string, which is often JSON itself.
    fn string(&self, content: &str, embedding: usize, pause: &dyn Fn()) -> Option<String> {
        if embedding >= MAX_EMBEDDING {
            return self.text(content);
        }
        if !is_embedded_json(content) {
            let masked = self.coloured_json(content, embedding + 1);
            return self.text(masked.as_deref().unwrap_or(content)).or(masked);
        }
        let masked = splice(content, self.json_edits(content, embedding + 1, pause));

        // The operator's patterns may span members or match a number, so they see the whole text.
        let text = masked.as_deref().unwrap_or(content);
        let mut found = Vec::new();
        for pattern in &self.patterns {
            patterns::find(pattern, text.as_bytes(), Secret::WholeMatch, &mut found);
        }
        self.values.find(text.as_bytes(), &mut found);
        mask(text, found).or(masked)
    }

    /// Masks the secrets in text that is JSON once its colours are taken out, as `jq` prints it.
    fn coloured_json(&self, text: &str, embedding: usize) -> Option<String> {
        // Coloured JSON starts with a bracket or with a colour, so most text needs no search.
        let may_start_json = |first: char| matches!(first, '{' | '[') || first.is_control();
        if !text.trim_start().starts_with(may_start_json) {
            return None;
        }
        let visible = Visible::of(text)?;
        if !is_embedded_json(&visible.text) {
            return None;
        }
        let mut edits = self.json_edits(&visible.text, embedding, &|| {});
        for edit in &mut edits {
            edit.range = visible.original_range(&edit.range);
        }
        splice(text, edits)
    }
}

/// The keys of one text that have been masked, each with its number, by their masked form.
#[derive(Default)]
struct MaskedKeys(HashMap<String, HashMap<String, usize>>);

impl MaskedKeys {
    /// Numbers the keys that would otherwise look the same, since an object with a duplicate key is
    /// refused by the broker, and loses a value in other readers.
    fn distinguish(&mut self, key: &str, masked: String) -> String {
        let numbers = self.0.entry(masked.clone()).or_default();
        let next = numbers.len() + 1;
        match *numbers.entry(key.to_owned()).or_insert(next) {
            1 => masked,
            number => format!("{masked} ({number})"),
        }
    }
}

fn is_embedded_json(text: &str) -> bool {
    text.trim_start().starts_with(['{', '[', '"']) && json_text::is_valid(text)
}

fn describe_bad_pattern(error: &regex::Error) -> String {
    // The error's earlier lines quote the pattern, which may be a secret from a variable.
    let message = error.to_string();
    let last_line = message.lines().last().unwrap_or_default();
    let reason = last_line.trim_start_matches("error: ");
    format!("this is not a usable regular expression: {reason}")
}

/// A replacement for a range of bytes.
struct Edit {
    range: Range<usize>,
    replacement: Cow<'static, str>,
}

/// Masks the `found` ranges of `text`. Ranges that overlap or touch share one mask.
fn mask(text: &str, mut found: Vec<Range<usize>>) -> Option<String> {
    found.sort_by_key(|range| range.start);
    let mut edits: Vec<Edit> = Vec::new();
    for range in found {
        match edits.last_mut() {
            Some(last) if range.start <= last.range.end => {
                last.range.end = last.range.end.max(range.end);
            }
            _ => edits.push(Edit {
                range,
                replacement: MASK.into(),
            }),
        }
    }
    splice(text, edits)
}

/// Applies `edits`, which are in order and do not overlap. Returns `None` if there are none.
fn splice(text: &str, edits: Vec<Edit>) -> Option<String> {
    if edits.is_empty() {
        return None;
    }
    let bytes = text.as_bytes();
    let mut spliced = Vec::with_capacity(bytes.len());
    let mut kept_from = 0;
    for edit in edits {
        spliced.extend_from_slice(&bytes[kept_from..edit.range.start]);
        spliced.extend_from_slice(edit.replacement.as_bytes());
        kept_from = edit.range.end;
    }
    spliced.extend_from_slice(&bytes[kept_from..]);

    match String::from_utf8(spliced) {
        Ok(spliced) => Some(spliced),
        // An operator's pattern may have matched only part of a character.
        Err(broken) => Some(String::from_utf8_lossy(broken.as_bytes()).into_owned()),
    }
}

#[cfg(test)]
mod tests;
