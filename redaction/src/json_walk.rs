//! Masks the secrets in the strings, keys and numbers of JSON, and in JSON that a string holds.

use std::{collections::HashMap, ops::Range};

use hookwire_proto::json;

use crate::{
    Redactor,
    edits::{Edit, MASK_AS_JSON, mask, splice},
    escapes::Visible,
    json_members,
    json_text::{self, quote, unquote},
};

/// JSON that is embedded in this many strings is searched as plain text, which bounds how often a
/// byte is read.
const MAX_EMBEDDING: usize = 6;
/// Searching this much takes about a quarter of a millisecond.
const BYTES_PER_STEP: usize = 32 << 10;

impl Redactor {
    /// The edits that mask the secrets in valid JSON, which is embedded in `embedding` strings.
    ///
    /// The scan goes from one string literal to the next and ignores brackets, so that deep nesting
    /// cannot overflow the stack.
    pub(crate) fn json_edits(&self, text: &str, embedding: usize, pause: &dyn Fn()) -> Vec<Edit> {
        let mut edits = Vec::new();
        let mut masked_keys = MaskedKeys::default();
        let (mut position, mut paused_at) = (0, 0);
        // The end of the last object or list that has a secret's name but holds no secret.
        let mut cleared_to = 0;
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
            let start = text.len() - value.len();
            // Reading again what is nested in a cleared value would be quadratic.
            let is_cleared = start < cleared_to && value.starts_with(['{', '[']);
            let Some(kind) = self.kind_of_key(&content).filter(|_| !is_cleared) else {
                continue;
            };
            let end = start + json_text::value_length(value);
            if json_members::is_secret(&content, kind, &text[start..end]) {
                position = end;
                edits.push(Edit {
                    range: start..end,
                    replacement: MASK_AS_JSON.into(),
                });
            } else {
                cleared_to = cleared_to.max(end);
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
        mask(text, self.find_operators(text)).or(masked)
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
