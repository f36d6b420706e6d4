//! Reads payloads that hold numbers beyond the range of a double. JSON allows such a number, and
//! Python writes one for a large integer, but serde_json refuses the whole value that contains it.

use hookwire_sdk::{Event, Result, proto::json::string_length};
use serde::de::{DeserializeOwned, IgnoredAny};

/// What is read in place of a number that no double can hold.
#[derive(Clone, Copy)]
pub(crate) enum Huge {
    /// The number ±1e308, which compares with every ordinary number as the original does.
    Clamped,
    /// A string with the number's own digits.
    Quoted,
}

/// Reads a payload field like [`Event::field`], whatever the size of its numbers.
pub(crate) fn field<T: DeserializeOwned>(
    event: &Event,
    name: &str,
    huge: Huge,
) -> Result<Option<T>> {
    let error = match event.field(name) {
        Ok(value) => return Ok(value),
        Err(error) => error,
    };
    let text = event.payload.get(name).map_or(&[][..], |text| text);
    // The SDK's error is the one to return, because it quotes nothing from the payload.
    serde_json::from_slice(&replace_huge(text, huge)).map_err(|_| error)
}

fn replace_huge(text: &[u8], huge: Huge) -> Vec<u8> {
    let is_in_number = |byte: &&u8| matches!(byte, b'0'..=b'9' | b'-' | b'+' | b'.' | b'e' | b'E');
    let mut replaced = Vec::with_capacity(text.len());
    let mut rest = text;
    while let Some(first) = rest.first() {
        let length = match first {
            b'"' => string_length(rest),
            b'-' | b'0'..=b'9' => rest.iter().take_while(is_in_number).count(),
            _ => 1,
        };
        let (token, after) = rest.split_at(length);
        match huge {
            _ if !is_huge(token) => replaced.extend(token),
            Huge::Clamped if token.starts_with(b"-") => replaced.extend(b"-1e308"),
            Huge::Clamped => replaced.extend(b"1e308"),
            Huge::Quoted => replaced.extend([b"\"", token, b"\""].concat()),
        }
        rest = after;
    }
    replaced
}

fn is_huge(token: &[u8]) -> bool {
    matches!(token.first(), Some(b'-' | b'0'..=b'9'))
        && serde_json::from_slice::<f64>(token).is_err()
        && serde_json::from_slice::<IgnoredAny>(token).is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_numbers_that_no_double_holds_are_replaced() {
        let text = br#"{"1e999": [-1e999, 1.5E+400, 1e-999, 7, true, "\"1e999", 1e999e]}"#;
        let replaced = |huge| String::from_utf8(replace_huge(text, huge)).unwrap();
        assert_eq!(
            replaced(Huge::Clamped),
            r#"{"1e999": [-1e308, 1e308, 1e-999, 7, true, "\"1e999", 1e999e]}"#
        );
        assert_eq!(
            replaced(Huge::Quoted),
            r#"{"1e999": ["-1e999", "1.5E+400", 1e-999, 7, true, "\"1e999", 1e999e]}"#
        );
    }
}
