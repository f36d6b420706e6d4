//! JSON as Python's `json.dumps` spells it.
//!
//! Shell hooks often match their input as text, as in `grep '"tool_name": "terminal"'`. Any other
//! spacing or escaping would switch such a guard off.

use hookwire_sdk::proto::json::string_length;

/// Rewrites valid JSON with one space after each `,` and `:`, no other white space, and strings
/// that are escaped no more than they must be.
pub(super) fn respace(json: &str) -> String {
    let mut styled = String::with_capacity(json.len() + json.len() / 8);
    let mut rest = json;
    while let Some(next) = rest.chars().next() {
        let length = match next {
            '"' => string_length(rest.as_bytes()),
            _ => next.len_utf8(),
        };
        let (token, after) = rest.split_at(length);
        match next {
            '"' => push_string(&mut styled, token),
            ',' | ':' => styled.extend([next, ' ']),
            ' ' | '\t' | '\n' | '\r' => {}
            _ => styled.push_str(token),
        }
        rest = after;
    }
    styled
}

fn push_string(styled: &mut String, literal: &str) {
    // A literal with a lone surrogate cannot be decoded, and has no other spelling anyway.
    let may_have_needless_escapes = literal.contains("\\u") || literal.contains("\\/");
    if may_have_needless_escapes && let Ok(text) = serde_json::from_str::<String>(literal) {
        styled.push_str(&serde_json::Value::from(text).to_string());
    } else {
        styled.push_str(literal);
    }
}
