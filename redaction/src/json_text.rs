//! Reads and writes pieces of JSON text, without building the values around them.

use std::{borrow::Cow, fmt, ops::Range};

use serde::{
    Deserializer,
    de::{IgnoredAny, Visitor},
};

/// Does what `String::from_utf8_lossy` does, in a fraction of the time for valid text.
pub(crate) fn utf8_lossy(bytes: &[u8]) -> Cow<'_, str> {
    str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed)
}

pub(crate) fn is_valid(text: &str) -> bool {
    serde_json::from_str::<IgnoredAny>(text).is_ok()
}

/// Whether the value that `text` starts with could be a secret. Null, a boolean and the empty
/// string give nothing away.
pub(crate) fn could_be_secret(text: &str) -> bool {
    !text.starts_with(['n', 't', 'f']) && !text.starts_with("\"\"")
}

/// The length of the JSON value that `text` starts with.
pub(crate) fn value_length(text: &str) -> usize {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    match values.next() {
        Some(Ok(_)) => values.byte_offset(),
        _ => text.len(),
    }
}

/// The ranges of the numbers in a `part` of valid JSON that holds no string.
pub(crate) fn numbers(text: &str, part: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    let mut next_start = part.start;
    let is_separator = |byte: &u8| byte.is_ascii_whitespace() || b"[]{}:,".contains(byte);
    let words = text.as_bytes()[part].split(is_separator);
    words.filter_map(move |word| {
        let range = next_start..next_start + word.len();
        next_start = range.end + 1;
        matches!(word, [b'-' | b'0'..=b'9', ..]).then_some(range)
    })
}

/// Encodes `text` as a string literal.
pub(crate) fn quote(text: String) -> String {
    serde_json::Value::from(text).to_string()
}

/// Decodes a string literal. A lone surrogate becomes U+FFFD.
pub(crate) fn unquote(literal: &str) -> Cow<'_, str> {
    let inside = literal.get(1..literal.len() - 1).unwrap_or_default();
    if !inside.contains('\\') {
        return Cow::Borrowed(inside);
    }
    // serde_json refuses a lone surrogate in a string, but accepts one when asked for bytes.
    match serde_json::Deserializer::from_str(literal).deserialize_bytes(LossyString) {
        Ok(content) => Cow::Owned(content),
        Err(_) => Cow::Borrowed(inside),
    }
}

struct LossyString;

impl Visitor<'_> for LossyString {
    type Value = String;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a string")
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<String, E> {
        Ok(utf8_lossy(bytes).into_owned())
    }
}
