//! Cuts content down to what is worth showing. The broker has masked its secrets by now, so no cut can expose half of one.

use serde_json::{Value, json};

use super::settings::Settings;

const MAX_ITEMS: usize = 50;
const MAX_DEPTH: usize = 8;
/// In one input or output, so that a span always fits in a request.
const MAX_TOTAL_CHARS: usize = 200_000;
/// How many of a file's first and last lines are kept.
const FILE_LINES: (usize, usize) = (25, 15);

/// `value` within the limits, or null if content is not to be sent.
pub(super) fn shape(value: Value, settings: &Settings) -> Value {
    let mut chars_left = MAX_TOTAL_CHARS;
    if settings.has_content {
        cut(value, settings.max_chars, MAX_DEPTH, &mut chars_left)
    } else {
        Value::Null
    }
}

/// A tool's result, which is mostly JSON in a string. A file that was read keeps only its ends.
pub(super) fn tool_result(tool: &str, result: Value) -> Value {
    let parsed = result
        .as_str()
        .and_then(|text| serde_json::from_str(text).ok());
    let mut result = parsed
        .filter(|parsed: &Value| parsed.is_object() || parsed.is_array())
        .unwrap_or(result);
    if let ("read_file", Some(Value::String(content))) = (tool, result.get_mut("content")) {
        let lines: Vec<_> = content.lines().collect();
        if let Some(omitted @ 1..) = lines.len().checked_sub(FILE_LINES.0 + FILE_LINES.1) {
            *content = format!(
                "{}\n… {omitted} lines omitted …\n{}",
                lines[..FILE_LINES.0].join("\n"),
                lines[FILE_LINES.0 + omitted..].join("\n")
            );
        }
    }
    result
}

/// A tool call's input or output as a root lists it. The call's own span has more.
pub(super) fn brief(content: &Value) -> Value {
    cut(content.clone(), 500, MAX_DEPTH, &mut 1000)
}

/// The model's message, without the fields that only its provider can read.
pub(super) fn answer(message: &Value) -> Value {
    let call = |call: &Value| {
        let function = call.get("function").unwrap_or(call);
        json!({"id": call["id"], "type": "function", "function": {"name": function["name"], "arguments": function["arguments"]}})
    };
    let calls: Vec<_> = message["tool_calls"]
        .as_array()
        .into_iter()
        .flatten()
        .map(call)
        .collect();
    match message {
        Value::Object(_) => {
            json!({"role": "assistant", "content": message["content"], "reasoning": message["reasoning"], "tool_calls": calls})
        }
        _ => Value::Null,
    }
}

fn cut(value: Value, max_chars: usize, depth_left: usize, chars_left: &mut usize) -> Value {
    // Each value costs a little, so that many small ones end the budget too.
    *chars_left = chars_left.saturating_sub(8);
    match value {
        Value::String(text) => cut_text(&text, max_chars, chars_left).into(),
        Value::Array(_) | Value::Object(_) if depth_left == 0 || *chars_left == 0 => "…".into(),
        Value::Array(items) => {
            let more = items
                .len()
                .checked_sub(MAX_ITEMS + 1)
                .map(|more| format!("… {} more", more + 1).into());
            items
                .into_iter()
                .take(MAX_ITEMS)
                .map(|item| cut(item, max_chars, depth_left - 1, chars_left))
                .chain(more)
                .collect()
        }
        Value::Object(members) => {
            let more = members
                .len()
                .checked_sub(MAX_ITEMS + 1)
                .map(|more| ("…".to_owned(), format!("{} more", more + 1).into()));
            let member = |(name, member): (String, Value)| {
                (
                    cut_text(&name, 200, chars_left),
                    cut(member, max_chars, depth_left - 1, chars_left),
                )
            };
            members
                .into_iter()
                .take(MAX_ITEMS)
                .map(member)
                .chain(more)
                .collect()
        }
        scalar => scalar,
    }
}

fn cut_text(text: &str, max_chars: usize, chars_left: &mut usize) -> String {
    let data = text
        .strip_prefix("data:")
        .and_then(|rest| rest.split_once(";base64,"))
        .filter(|(kind, _)| kind.len() < 100);
    if let Some((kind, encoded)) = data {
        return format!("[{kind}, {} bytes omitted]", encoded.len() / 4 * 3);
    }
    // Short strings always stay whole, as they are the roles, names and ids that give the rest its shape.
    let (length, limit) = (text.chars().count(), max_chars.min(*chars_left).max(64));
    *chars_left = chars_left.saturating_sub(length.min(limit));
    match text.char_indices().nth(limit) {
        Some((end, _)) => format!("{}… [{} more characters]", &text[..end], length - limit),
        None => text.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn within(max_chars: usize, value: Value) -> Value {
        cut(value, max_chars, MAX_DEPTH, &mut { MAX_TOTAL_CHARS })
    }

    #[test]
    fn long_texts_lists_nests_and_images_are_cut_and_say_so() {
        assert_eq!(
            within(100, json!("é".repeat(130))),
            format!("{}… [30 more characters]", "é".repeat(100))
        );
        assert_eq!(within(100, json!(vec![1; 60]))[50], "… 10 more");
        assert_eq!(
            within(100, json!([[[[[[[[[1]]]]]]]]])),
            json!([[[[[[[["…"]]]]]]]])
        );
        assert_eq!(
            within(100, json!({"url": "data:image/png;base64,AAAAAAAA"}))["url"],
            "[image/png, 6 bytes omitted]"
        );
        let huge = json!(vec![vec!["x".repeat(12_000); 50]; 50]);
        assert!(within(12_000, huge).to_string().len() < MAX_TOTAL_CHARS * 11 / 10);
    }

    #[test]
    fn a_file_keeps_its_first_and_last_lines() {
        let content: Vec<_> = (1..=100).map(|line| line.to_string()).collect();
        let result = tool_result(
            "read_file",
            json!({"content": content.join("\n")}).to_string().into(),
        );
        assert!(
            result["content"]
                .as_str()
                .unwrap()
                .contains("\n25\n… 60 lines omitted …\n86\n")
        );
        assert_eq!(tool_result("terminal", json!("12")), "12");
    }
}
