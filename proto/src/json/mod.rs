//! Looks at JSON text without building its values, so that numbers stay exact and large payloads
//! stay cheap.

mod strict;

use std::{borrow::Cow, io};

use bytes::Bytes;
use serde_json::value::RawValue;

pub use self::strict::{Flaw, check_strictly};
use crate::v1::Ends;

/// How deeply a payload field may nest. Common parsers give up at 128, so this leaves room for what
/// wraps the field.
pub const MAX_DEPTH: usize = 100;

/// Why text is not a usable JSON value. The message never quotes the text.
#[derive(Debug, thiserror::Error)]
pub enum Invalid {
    /// The value nests deeper than [`MAX_DEPTH`].
    #[error("nests more than {MAX_DEPTH} levels deep")]
    TooDeep,
    /// The text is not JSON.
    #[error("is not JSON ({0})")]
    Malformed(#[from] serde_json::Error),
}

/// Checks that `text` is one JSON value within [`MAX_DEPTH`], and returns it without the space
/// around it.
pub fn check(text: &[u8]) -> Result<&RawValue, Invalid> {
    if is_too_deep(text) {
        return Err(Invalid::TooDeep);
    }
    Ok(serde_json::from_slice(text)?)
}

/// Whether `text` nests deeper than [`MAX_DEPTH`]. The text need not be valid JSON.
pub fn is_too_deep(text: &[u8]) -> bool {
    // Counting brackets is far quicker than following strings, and settles most payloads.
    let mut opening_brackets = memchr::memchr2_iter(b'[', b'{', text);
    if opening_brackets.nth(MAX_DEPTH).is_none() {
        return false;
    }

    let mut depth = 0_usize;
    let mut position = 0;
    while let Some(byte) = text.get(position) {
        match byte {
            b'"' => {
                position += string_length(&text[position..]);
                continue;
            }
            b'[' | b'{' if depth == MAX_DEPTH => return true,
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        position += 1;
    }
    false
}

/// The length of the string literal that `text` starts with, both quotes included. A literal that
/// is never closed runs to the end of `text`.
pub fn string_length(text: &[u8]) -> usize {
    let mut position = 1;
    while let Some(rest) = text.get(position..)
        && let Some(offset) = memchr::memchr2(b'"', b'\\', rest)
    {
        if rest[offset] == b'"' {
            return position + offset + 1;
        }
        // Skip the backslash and the character that it escapes.
        position += offset + 2;
    }
    text.len()
}

/// The type of the JSON value that `text` starts with, with its article: "an object", "a string"
/// and so on.
pub fn type_of(text: &[u8]) -> &'static str {
    match text.trim_ascii_start().first() {
        Some(b'{') => "an object",
        Some(b'[') => "a list",
        Some(b'"') => "a string",
        Some(b't' | b'f') => "a boolean",
        Some(b'n') | None => "null",
        Some(_) => "a number",
    }
}

/// Encodes `text` as a JSON string.
pub fn string(text: &str) -> Bytes {
    serde_json::Value::from(text).to_string().into()
}

/// Adds to `buffer` what [`string`] returns. serde_json looks at one byte at a time, which is most
/// of what a long conversation costs its host, so here it gets only the bytes that need an escape.
#[doc(hidden)]
pub fn write_string(mut text: &str, buffer: &mut Vec<u8>) {
    buffer.reserve(text.len() + 2);
    buffer.push(b'"');
    loop {
        let (plain, rest) = text.split_at(strict::plain_length(text.as_bytes()));
        buffer.extend_from_slice(plain.as_bytes());
        let Some((special, rest)) = rest.split_at_checked(1) else {
            return buffer.push(b'"');
        };
        // The longest literal is `"\u001f"`.
        let mut literal = io::Cursor::new([0; 8]);
        serde_json::to_writer(&mut literal, special).expect("one byte's literal fits");
        buffer.extend_from_slice(&literal.get_ref()[1..literal.position() as usize - 1]);
        text = rest;
    }
}

/// Keeps only the wanted first and last items of a JSON list. Any other value is returned as it is.
pub fn ends(text: &Bytes, ends: Ends) -> Bytes {
    if ends.is_whole() {
        return text.clone();
    }
    let Ok(mut items) = serde_json::from_slice::<Vec<&RawValue>>(text) else {
        return text.clone();
    };
    let Some(middle) = ends.middle(items.len()) else {
        return text.clone();
    };

    items.drain(middle);
    let kept: Vec<&str> = items.into_iter().map(RawValue::get).collect();
    format!("[{}]", kept.join(",")).into()
}

/// Makes a payload field fit to be embedded in one line of JSON. Text that fails [`check`] is kept,
/// as a string.
pub fn embeddable(text: &[u8]) -> Cow<'_, RawValue> {
    let owned = match check(text) {
        Ok(value) if memchr::memchr2(b'\n', b'\r', value.get().as_bytes()).is_none() => {
            return Cow::Borrowed(value);
        }
        // In valid JSON a line break can only be white space.
        Ok(value) => RawValue::from_string(value.get().replace(['\n', '\r'], " ")),
        Err(_) => serde_json::value::to_raw_value(&String::from_utf8_lossy(text)),
    };
    Cow::Owned(owned.expect("both forms are valid JSON"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn nested(depth: usize) -> String {
        "[".repeat(depth) + &"]".repeat(depth)
    }

    #[test]
    fn a_string_is_written_as_serde_json_writes_it() {
        let long = "é😀 plain".repeat(20);
        for character in '\0'..='\u{100}' {
            let text = format!("{character}{long}{character}{character}a{character}");
            let mut written = Vec::new();
            write_string(&text, &mut written);
            assert_eq!(written, string(&text));
        }
    }

    #[test]
    fn depth_is_limited_exactly() {
        assert!(check(nested(MAX_DEPTH).as_bytes()).is_ok());
        assert!(matches!(
            check(nested(MAX_DEPTH + 1).as_bytes()),
            Err(Invalid::TooDeep)
        ));
        assert!(matches!(
            check("[".repeat(5_000_000).as_bytes()),
            Err(Invalid::TooDeep)
        ));
    }

    #[test]
    fn brackets_in_strings_and_siblings_are_not_depth() {
        let text = serde_json::json!([format!("\\\"{}\\", "{[".repeat(500)), vec![vec![1]; 500]])
            .to_string();
        assert!(check(text.as_bytes()).is_ok());
        assert!(is_too_deep(
            format!(r#"["\\",{}]"#, nested(MAX_DEPTH)).as_bytes()
        ));
    }

    #[test]
    fn the_ends_of_a_list_keep_their_text() {
        let list = Bytes::from(r#"[1, 1.0, 9007199254740993, {"a": "],"}]"#);
        assert_eq!(
            ends(&list, Ends { first: 0, last: 3 }),
            r#"[1.0,9007199254740993,{"a": "],"}]"#
        );
        assert_eq!(
            ends(&list, Ends { first: 1, last: 1 }),
            r#"[1,{"a": "],"}]"#
        );
        assert_eq!(ends(&list, Ends { first: 1, last: 3 }), list);
        assert_eq!(
            ends(&Bytes::from("\"text\""), Ends { first: 0, last: 1 }),
            "\"text\""
        );
    }

    #[test]
    fn any_bytes_can_be_embedded_in_one_line() {
        assert_eq!(
            embeddable(b" {\r\n\"a\": \"\\n\"}\n").get(),
            r#"{  "a": "\n"}"#
        );
        assert_eq!(
            embeddable(b"1}\n{\"hook\": \xff").get(),
            "\"1}\\n{\\\"hook\\\": \u{fffd}\""
        );
    }
}
