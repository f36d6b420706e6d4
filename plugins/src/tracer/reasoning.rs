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

/// Returns the reasoning in `message`, if it has any. Text that stands in several places counts once.
pub(super) fn of(message: &Value) -> Option<String> {
    let mut texts = Vec::new();
    // Hermes keeps what is particular to a provider under `provider_data`.
    for holder in [message, &message["provider_data"]] {
        for field in FIELDS {
            collect(&holder[field], &mut texts);
        }
        let blocks = MIXED_FIELDS
            .iter()
            .filter_map(|&field| holder[field].as_array());
        for block in blocks.flatten().filter(|block| is_reasoning(block)) {
            collect(block, &mut texts);
        }
    }
    if let Some(content) = message["content"].as_str() {
        texts.extend(tagged(content));
    }

    let mut reasoning = String::new();
    for text in texts.into_iter().map(str::trim) {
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

fn collect<'a>(value: &'a Value, texts: &mut Vec<&'a str>) {
    /// A stream may leave a block for each token, and each text is compared with all before it.
    const MAX_TEXTS: usize = 1000;

    match value {
        Value::String(text) if texts.len() < MAX_TEXTS => texts.push(text),
        Value::Array(blocks) => blocks.iter().for_each(|block| collect(block, texts)),
        Value::Object(_) => TEXT_KEYS
            .iter()
            .for_each(|&key| collect(&value[key], texts)),
        _ => {}
    }
}

/// The text within each kind of tag. A tag that is never closed was cut off with the answer.
fn tagged(content: &str) -> Vec<&str> {
    let lowercase = content.to_ascii_lowercase();
    let within = |tag| {
        let opening = format!("<{tag}>");
        let at = lowercase.find(&opening)?;
        let start = at + opening.len();
        let is_leading = content[..at].trim().is_empty();
        let length = lowercase[start..].find(&format!("</{tag}>"));
        let length = length.or(is_leading.then_some(content.len() - start))?;
        Some(&content[start..start + length])
    };
    TAGS.iter().filter_map(within).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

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
