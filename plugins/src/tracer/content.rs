//! Cuts content down to what is worth showing, and marks each cut. The broker has masked the
//! secrets by now, so no cut can expose half of one.

use serde_json::{Map, Value, json};

use super::{reasoning, settings::Settings};

/// The most items of a list, or members of an object, that are kept.
const MAX_ITEMS: usize = 50;
const MAX_DEPTH: usize = 8;
/// The most characters in one input or output, so that a span always fits in a request.
const MAX_TOTAL_CHARS: usize = 200_000;
const MAX_KEY_CHARS: usize = 200;
/// Strings up to this length always stay whole, as they are the roles, names and ids that give the
/// rest its shape.
const ALWAYS_KEPT_CHARS: usize = 64;
/// What each value costs besides its text, so that many small values use up the total too.
const CHARS_PER_VALUE: usize = 8;
const FIRST_FILE_LINES: usize = 25;
const LAST_FILE_LINES: usize = 15;

/// Cuts `value` to the limits. Returns null if the profile sends no content.
pub(super) fn shape(value: Value, settings: &Settings) -> Value {
    if !settings.has_content {
        return Value::Null;
    }
    let mut cutter = Cutter {
        max_chars: settings.max_chars,
        chars_left: MAX_TOTAL_CHARS,
    };
    cutter.cut(value, MAX_DEPTH)
}

/// Cuts a tool call's input or output for the list in a root span. The call's own span has more.
pub(super) fn brief(content: &Value) -> Value {
    let mut cutter = Cutter {
        max_chars: 500,
        chars_left: 1000,
    };
    cutter.cut(content.clone(), MAX_DEPTH)
}

/// Unpacks a tool's result, which is mostly JSON in a string. A file that was read keeps only its
/// first and last lines.
pub(super) fn tool_result(tool: &str, mut result: Value) -> Value {
    if let Some(text) = result.as_str()
        && let Ok(parsed @ (Value::Object(_) | Value::Array(_))) = serde_json::from_str(text)
    {
        result = parsed;
    }
    if tool == "read_file"
        && let Some(Value::String(content)) = result.get_mut("content")
    {
        omit_middle_lines(content);
    }
    result
}

fn omit_middle_lines(content: &mut String) {
    let lines: Vec<&str> = content.lines().collect();
    let omitted = lines
        .len()
        .saturating_sub(FIRST_FILE_LINES + LAST_FILE_LINES);
    if omitted == 0 {
        return;
    }
    let first = lines[..FIRST_FILE_LINES].join("\n");
    let last = lines[FIRST_FILE_LINES + omitted..].join("\n");
    *content = format!("{first}\n… {omitted} lines omitted …\n{last}");
}

/// The model's message, without the fields that only its provider can read.
pub(super) fn answer(message: &Value) -> Value {
    if !message.is_object() {
        return Value::Null;
    }
    let mut tool_calls = Vec::new();
    if let Some(calls) = message["tool_calls"].as_array() {
        for call in calls {
            let function = call.get("function").unwrap_or(call);
            tool_calls.push(json!({
                "id": call["id"],
                "type": "function",
                "function": {"name": function["name"], "arguments": function["arguments"]},
            }));
        }
    }
    json!({
        "role": "assistant",
        "content": message["content"],
        "reasoning": reasoning::of(message),
        "tool_calls": tool_calls,
    })
}

/// Cuts one value, and counts the characters that it keeps.
struct Cutter {
    /// The limit for each string.
    max_chars: usize,
    /// What remains of the limit for the whole value.
    chars_left: usize,
}

impl Cutter {
    fn cut(&mut self, value: Value, depth_left: usize) -> Value {
        self.chars_left = self.chars_left.saturating_sub(CHARS_PER_VALUE);
        let is_exhausted = depth_left == 0 || self.chars_left == 0;
        match value {
            Value::String(text) => self.cut_text(&text, self.max_chars).into(),
            Value::Array(_) | Value::Object(_) if is_exhausted => "…".into(),
            Value::Array(items) => self.cut_list(items, depth_left - 1),
            Value::Object(members) => self.cut_object(members, depth_left - 1),
            scalar => scalar,
        }
    }

    fn cut_list(&mut self, items: Vec<Value>, depth_left: usize) -> Value {
        let omitted = items.len().saturating_sub(MAX_ITEMS);
        let mut kept = Vec::new();
        for item in items.into_iter().take(MAX_ITEMS) {
            kept.push(self.cut(item, depth_left));
        }
        if omitted > 0 {
            kept.push(format!("… {omitted} more").into());
        }
        Value::Array(kept)
    }

    fn cut_object(&mut self, members: Map<String, Value>, depth_left: usize) -> Value {
        let omitted = members.len().saturating_sub(MAX_ITEMS);
        let mut kept = Map::new();
        for (name, member) in members.into_iter().take(MAX_ITEMS) {
            let name = self.cut_text(&name, MAX_KEY_CHARS);
            kept.insert(name, self.cut(member, depth_left));
        }
        if omitted > 0 {
            kept.insert("…".to_owned(), format!("{omitted} more").into());
        }
        Value::Object(kept)
    }

    fn cut_text(&mut self, text: &str, max_chars: usize) -> String {
        if let Some(summary) = summarise_data_url(text) {
            return summary;
        }
        let length = text.chars().count();
        let limit = max_chars.min(self.chars_left).max(ALWAYS_KEPT_CHARS);
        self.chars_left = self.chars_left.saturating_sub(length.min(limit));
        match text.char_indices().nth(limit) {
            Some((end, _)) => format!("{}… [{} more characters]", &text[..end], length - limit),
            None => text.to_owned(),
        }
    }
}

/// Describes inline data, such as an image, by its type and size. Returns `None` for other text.
fn summarise_data_url(text: &str) -> Option<String> {
    let (media_type, encoded) = text.strip_prefix("data:")?.split_once(";base64,")?;
    if media_type.len() >= 100 {
        return None;
    }
    let bytes = encoded.len() / 4 * 3;
    Some(format!("[{media_type}, {bytes} bytes omitted]"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn within(max_chars: usize, value: Value) -> Value {
        let mut cutter = Cutter {
            max_chars,
            chars_left: MAX_TOTAL_CHARS,
        };
        cutter.cut(value, MAX_DEPTH)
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
