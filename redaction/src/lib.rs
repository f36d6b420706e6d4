//! Masks secrets in the JSON of events.
//!
//! Start with [`Redactor::field`]. `json_walk.rs` takes JSON apart, and six searches read each
//! string: `exact_values.rs`, `formats.rs`, `private_keys.rs`, `assignments/`, `idioms.rs` and
//! `logins.rs`. They do not find every secret, but two things are guaranteed: the time is linear in
//! the length of the text, and every value without a secret keeps its exact text.

mod assignments;
mod edits;
mod encodings;
mod escapes;
mod exact_values;
mod formats;
mod idioms;
mod json_members;
mod json_text;
mod json_walk;
mod keywords;
mod logins;
mod names;
mod own_secrets;
mod private_keys;
mod references;
mod search;
mod spelling;
mod stand_ins;

use std::{ops::Range, sync::Arc};

use regex::bytes::Regex;

use edits::{MASK_AS_JSON, mask, splice};
use escapes::Visible;
use exact_values::ExactValues;
pub use exact_values::MIN_VALUE_BYTES;
use json_text::{quote, utf8_lossy};
use names::Kind;

/// Masks what the bundled patterns and key names find, and what the operator's own find.
#[derive(Clone, Debug, Default)]
pub struct Redactor {
    /// The operator's patterns.
    patterns: Vec<Regex>,
    /// The operator's key names, normalised.
    keys: Vec<String>,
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
        self.keys.push(names::normalise(name));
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
        // Google's libraries read the path of a file from this variable.
        name != "GOOGLE_APPLICATION_CREDENTIALS" && self.kind_of_key(name).is_some()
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
        if let Some(kind) = self.kind_of_key(name)
            && (!is_json || json_members::is_secret(name, kind, text.trim()))
        {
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
        let mut found = self.find_by_look(text);
        let Some(visible) = Visible::of(text) else {
            self.find_by_context(text, &mut found);
            return mask(text, found);
        };

        // A colour may split a secret or its name, so the text is searched as a terminal shows it.
        let mut shown = self.find_by_look(&visible.text);
        self.find_by_context(&visible.text, &mut shown);
        found.extend(shown.iter().map(|range| visible.original_range(range)));

        // A link or a title may itself hold a secret.
        for sequence in &visible.hidden_texts {
            let mut hidden = Vec::new();
            self.find_by_context(&text[sequence.clone()], &mut hidden);
            let start = sequence.start;
            found.extend(
                hidden
                    .iter()
                    .map(|range| start + range.start..start + range.end),
            );
        }
        mask(text, found)
    }

    /// The ranges of the secrets that can be told by their own text. No range is empty.
    fn find_by_look(&self, text: &str) -> Vec<Range<usize>> {
        let mut found = self.find_operators(text);
        formats::find(text.as_bytes(), &mut found);
        private_keys::find(text, &mut found);
        found
    }

    /// The ranges of the exact values, and of what the operator's patterns match.
    fn find_operators(&self, text: &str) -> Vec<Range<usize>> {
        let mut found = Vec::new();
        self.values.find(text.as_bytes(), &mut found);
        for pattern in &self.patterns {
            let matches = search::matches(pattern, text.as_bytes());
            let ranges = matches.map(|groups| groups.get_match().range());
            found.extend(ranges.filter(|range| !range.is_empty()));
        }
        found
    }

    /// Adds to `found` the ranges of the secrets that the text before them announces.
    fn find_by_context(&self, text: &str, found: &mut Vec<Range<usize>>) {
        assignments::find(text, &self.keys, found);
        idioms::find(text, found);
        logins::find(text, found);
    }

    /// What a JSON key says about its value.
    fn kind_of_key(&self, name: &str) -> Option<Kind> {
        let kind_of = |name: &str| {
            if !self.keys.is_empty() && self.keys.contains(&names::normalise(name)) {
                return Some(Kind::Declared);
            }
            names::kind(name)
        };
        kind_of(name).or_else(|| kind_of(&Visible::of(name)?.text))
    }
}

fn describe_bad_pattern(error: &regex::Error) -> String {
    // The error's earlier lines quote the pattern, which may be a secret from a variable.
    let message = error.to_string();
    let last_line = message.lines().last().unwrap_or_default();
    let reason = last_line.trim_start_matches("error: ");
    format!("this is not a usable regular expression: {reason}")
}

#[cfg(test)]
mod tests;
