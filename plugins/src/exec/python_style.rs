//! JSON as Python's `json.dumps` spells it.
//!
//! Shell hooks often match their input as text, as in `grep '"tool_name": "terminal"'`. Any other spacing or escaping
//! would switch such a guard off.

/// Valid JSON again, with a space after each `,` and `:`, no other, and strings escaped no more than they must be.
pub(super) fn respace(json: &str) -> String {
    let mut styled = String::with_capacity(json.len() + json.len() / 8);
    let mut rest = json;
    while let Some(next) = rest.chars().next() {
        let (token, after) = rest.split_at(if next == '"' { string_length(rest) } else { next.len_utf8() });
        match next {
            '"' if token.contains("\\u") || token.contains("\\/") => match serde_json::from_str::<String>(token) {
                Ok(text) => styled.push_str(&serde_json::Value::from(text).to_string()),
                // A lone surrogate has no other spelling.
                Err(_) => styled.push_str(token),
            },
            ',' | ':' => styled.extend([next, ' ']),
            ' ' | '\t' | '\n' | '\r' => {}
            _ => styled.push_str(token),
        }
        rest = after;
    }
    styled
}

/// The length of the string literal that `text` starts with, both quotes included.
fn string_length(text: &str) -> usize {
    let mut escaped = false;
    let is_end = |byte: u8| {
        let ends = byte == b'"' && !escaped;
        escaped = byte == b'\\' && !escaped;
        ends
    };
    text.bytes().skip(1).position(is_end).map_or(text.len(), |at| at + 2)
}
