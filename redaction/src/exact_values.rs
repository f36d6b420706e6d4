//! Finds secrets whose exact values are known, such as those in a profile's `.env` file.

use std::{fmt, ops::Range, sync::OnceLock};

use aho_corasick::{AhoCorasick, AhoCorasickKind};

use crate::encodings::{Decoded, Encoding};

/// Shorter values are not masked, because ordinary text is full of them.
pub const MIN_VALUE_BYTES: usize = 6;

/// How many encodings are undone, one inside another.
const MAX_LAYERS: usize = 3;

#[derive(Default)]
pub(crate) struct ExactValues {
    /// Sorted, and each only once.
    list: Vec<String>,
    /// Built at the first search, since most of a broker's profiles are idle.
    search: OnceLock<Search>,
}

struct Search {
    /// `None` if the values take gigabytes, which is more than an automaton can hold.
    automaton: Option<AhoCorasick>,
    /// Whether a value has a character that a URL or a string literal would spell differently.
    may_be_encoded: bool,
}

impl ExactValues {
    pub(crate) fn new(values: impl Iterator<Item = String>) -> Self {
        let mut list: Vec<String> = values
            .filter(|value| value.len() >= MIN_VALUE_BYTES)
            .collect();
        list.sort_unstable();
        list.dedup();
        Self {
            list,
            search: OnceLock::new(),
        }
    }

    pub(crate) fn list(&self) -> &[String] {
        &self.list
    }

    /// Adds to `found` the range of each value in `text`, whether it is encoded or not.
    pub(crate) fn find(&self, text: &[u8], found: &mut Vec<Range<usize>>) {
        if !self.list.is_empty() && text.len() >= MIN_VALUE_BYTES {
            let search = self.search.get_or_init(|| Search::new(&self.list));
            found.extend(search.through_encodings(text, MAX_LAYERS));
        }
    }
}

impl fmt::Debug for ExactValues {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "<{} hidden>", self.list.len())
    }
}

impl Search {
    fn new(values: &[String]) -> Self {
        let mut spellings = values.to_vec();
        // A form writes a space as a plus sign.
        let with_spaces = values.iter().filter(|value| value.contains(' '));
        spellings.extend(with_spaces.map(|value| value.replace(' ', "+")));

        // This kind of automaton is the smallest, and each profile has one.
        let automaton = AhoCorasick::builder()
            .kind(Some(AhoCorasickKind::ContiguousNFA))
            .build(spellings);
        let is_never_encoded = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        let is_plain = |value: &String| value.bytes().all(is_never_encoded);
        Self {
            automaton: automaton.ok(),
            may_be_encoded: !values.iter().all(is_plain),
        }
    }

    fn through_encodings(&self, text: &[u8], layers: usize) -> Vec<Range<usize>> {
        let mut found = self.as_written(text);
        if layers == 0 || !self.may_be_encoded {
            return found;
        }
        for encoding in [Encoding::Percent, Encoding::Backslash] {
            if let Some(decoded) = Decoded::of(text, encoding) {
                let inside = self.through_encodings(&decoded.bytes, layers - 1);
                found.extend(inside.iter().map(|range| decoded.original_range(range)));
            }
        }
        found
    }

    fn as_written(&self, text: &[u8]) -> Vec<Range<usize>> {
        let mut found: Vec<Range<usize>> = Vec::new();
        let Some(automaton) = &self.automaton else {
            // Masking everything is better than letting a secret through.
            found.push(0..text.len());
            return found;
        };
        for value in automaton.find_overlapping_iter(text) {
            // Joining at once keeps the list short when a value overlaps itself, as `aaaaaa` does.
            match found.last_mut() {
                Some(last) if value.start() <= last.end => {
                    *last = last.start.min(value.start())..value.end();
                }
                _ => found.push(value.range()),
            }
        }
        found
    }
}
