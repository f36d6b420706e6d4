//! JSON as Python's `json.dumps` spells it.
//!
//! Shell hooks often match their input as text, as in `grep '"tool_name": "terminal"'`. Any other spacing or escaping
//! would switch such a guard off.

use hookwire_sdk::proto::json::string_length;

/// Valid JSON again, with a space after each `,` and `:`, no other, and strings escaped no more than they must be.
pub(super) fn respace(json: &str) -> String {
    let mut styled = String::with_capacity(json.len() + json.len() / 8);
    let mut rest = json;
    while let Some(next) = rest.chars().next() {
        let (token, after) = rest.split_at(if next == '"' {
            string_length(rest.as_bytes())
        } else {
            next.len_utf8()
        });
        match next {
            '"' if token.contains("\\u") || token.contains("\\/") => {
                match serde_json::from_str::<String>(token) {
                    Ok(text) => styled.push_str(&serde_json::Value::from(text).to_string()),
                    // A lone surrogate has no other spelling.
                    Err(_) => styled.push_str(token),
                }
            }
            ',' | ':' => styled.extend([next, ' ']),
            ' ' | '\t' | '\n' | '\r' => {}
            _ => styled.push_str(token),
        }
        rest = after;
    }
    styled
}
