//! Replaces ranges of a text, and leaves the rest exactly as it is.

use std::{borrow::Cow, ops::Range};

/// The text that replaces a secret.
pub(crate) const MASK: &str = "[REDACTED]";
pub(crate) const MASK_AS_JSON: &str = "\"[REDACTED]\"";

/// A replacement for a range of bytes.
pub(crate) struct Edit {
    pub(crate) range: Range<usize>,
    pub(crate) replacement: Cow<'static, str>,
}

/// Masks the `found` ranges of `text`. Ranges that overlap or touch share one mask.
pub(crate) fn mask(text: &str, mut found: Vec<Range<usize>>) -> Option<String> {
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
pub(crate) fn splice(text: &str, edits: Vec<Edit>) -> Option<String> {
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
