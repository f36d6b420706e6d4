//! Finds a model's reasoning in its message, where each provider has its own place for it.

use serde_json::Value;

/// The fields that hold reasoning and nothing else, as a text or as a list of blocks.
const FIELDS: [&str; 5] = [
    "reasoning",
    "reasoning_content",
    "reasoning_details",
    "codex_reasoning_items",
    "thinking",
];
/// The fields that hold blocks of any type.
const MIXED_FIELDS: [&str; 3] = [
    "content",
    "anthropic_content_blocks",
    "bedrock_content_blocks",
];
/// The keys under which a block has its text. Signatures and encrypted reasoning have other keys.
const TEXT_KEYS: [&str; 6] = [
    "summary",
    "thinking",
    "text",
    "content",
    "reasoningContent",
    "reasoningText",
];
/// The tags within which open models write their reasoning into the answer itself.
const TAGS: [&str; 5] = [
    "think",
    "thinking",
    "thought",
    "reasoning",
    "reasoning_scratchpad",
];

/// Returns the reasoning in `message`, if it has any. Text that stands in several places counts
/// once.
pub(super) fn of(message: &Value) -> Option<String> {
    let mut texts = Vec::new();
    // Hermes keeps what is particular to a provider under `provider_data`.
    for holder in [message, &message["provider_data"]] {
        texts.extend(FIELDS.map(|field| text_of(&holder[field])));
        for blocks in MIXED_FIELDS
            .iter()
            .filter_map(|&field| holder[field].as_array())
        {
            texts.push(join(blocks.iter().filter(|block| is_reasoning(block))));
        }
    }
    if let Some(content) = message["content"].as_str() {
        let lowercase = content.to_ascii_lowercase();
        texts.extend(TAGS.map(|tag| tagged(content, &lowercase, tag).join("\n\n")));
    }

    let mut reasoning = String::new();
    for text in texts.iter().map(|text| text.trim()) {
        if !reasoning.contains(text) {
            reasoning += if reasoning.is_empty() { "" } else { "\n\n" };
            reasoning += text;
        }
    }
    (!reasoning.is_empty()).then_some(reasoning)
}

fn is_reasoning(block: &Value) -> bool {
    matches!(block["type"].as_str(), Some("thinking" | "reasoning"))
        || block["thought"] == true
        || block.get("reasoningContent").is_some()
}

fn text_of(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(blocks) => join(blocks.iter()),
        Value::Object(_) => {
            let mut texts = TEXT_KEYS.iter().map(|&key| text_of(&value[key]));
            texts.find(|text| !text.is_empty()).unwrap_or_default()
        }
        _ => String::new(),
    }
}

/// Makes a paragraph of each block, except that OpenRouter streams one text in many pieces.
fn join<'a>(blocks: impl Iterator<Item = &'a Value>) -> String {
    let mut joined = String::new();
    for block in blocks {
        let text = text_of(block);
        if !joined.is_empty() && !text.is_empty() && block["type"] != "reasoning.text" {
            joined += "\n\n";
        }
        joined += &text;
    }
    joined
}

/// The texts within `tag`. An answer that begins with the tag and never closes it was cut off.
fn tagged<'a>(content: &'a str, lowercase: &str, tag: &str) -> Vec<&'a str> {
    let (opening, closing) = (format!("<{tag}>"), format!("</{tag}>"));
    let mut texts = Vec::new();
    let mut from = 0;
    while let Some(offset) = lowercase[from..].find(&opening) {
        let start = from + offset + opening.len();
        let Some(length) = lowercase[start..].find(&closing) else {
            let is_leading = content[..from + offset].trim().is_empty();
            texts.extend(is_leading.then(|| &content[start..]));
            break;
        };
        from = start + length;
        texts.push(content[start..from].trim());
    }
    texts
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn pieces_are_joined_as_they_were_written() {
        let pieces = ["a ", "cat", " ", "a ", "cat"]
            .map(|text| json!({"type": "reasoning.text", "text": text}));
        assert_eq!(
            of(&json!({"reasoning_details": pieces})).unwrap(),
            "a cat a cat"
        );
        let twice = json!({"content": "<think>a</think>x<think>b</think>"});
        assert_eq!(of(&twice).unwrap(), "a\n\nb");
    }

    #[test]
    fn each_providers_form_gives_the_text_once() {
        let signed = json!([{"type": "thinking", "thinking": "hm", "signature": "x"}]);
        for message in [
            json!({"reasoning": "hm"}),
            json!({"reasoning_content": "hm"}),
            json!({"reasoning": null, "provider_data": {"reasoning_content": "hm"}}),
            json!({"reasoning": "hm", "provider_data": {"reasoning_details": signed}}),
            json!({"reasoning_details": [{"type": "reasoning.summary", "summary": "hm"}]}),
            json!({"reasoning_details": [{"type": "reasoning.text", "text": "hm"}, {"data": "x"}]}),
            json!({"provider_data": {"anthropic_content_blocks": signed}}),
            json!({"provider_data": {"codex_reasoning_items":
                [{"encrypted_content": "x", "summary": [{"type": "summary_text", "text": "hm"}]}]}}),
            json!({"provider_data": {"bedrock_content_blocks":
                [{"reasoningContent": {"reasoningText": {"text": "hm"}}}, {"text": "x"}]}}),
            json!({"content": [{"type": "thinking", "thinking": [{"text": "hm"}]}, {"text": "x"}]}),
            json!({"content": [{"thought": true, "text": "hm"}]}),
            json!({"content": "<think>\nhm\n</think>é"}),
            json!({"content": "é <REASONING_SCRATCHPAD>hm</REASONING_SCRATCHPAD>"}),
            json!({"content": "<thinking>hm"}),
        ] {
            assert_eq!(of(&message).as_deref(), Some("hm"), "{message}");
        }
        for message in [
            json!({"content": "Use <think> for that.", "reasoning": " "}),
            json!(7),
        ] {
            assert_eq!(of(&message), None, "{message}");
        }
    }
}
