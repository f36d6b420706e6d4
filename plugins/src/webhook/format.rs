//! The body of a request, as each kind of receiver wants it.
//!
//! A message quotes what an agent wrote. In a chat, none of that may become a mention, a link with
//! other words on it, or formatting.

use hookwire_sdk::{Result, proto::wire};
use serde::{Deserialize, Serialize};
use serde_json::{json, value::RawValue};

use super::message::Message;

/// Discord refuses more than 2,000 characters.
const MAX_DISCORD_BYTES: usize = 1950;
const DISCORD_SUPPRESS_EMBEDS: u32 = 1 << 2;

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Format {
    #[default]
    Json,
    Slack,
    Discord,
}

/// The form that Standard Webhooks recommends, with `text` added.
#[derive(Serialize)]
struct Standard<'a> {
    r#type: &'a str,
    timestamp: &'a str,
    text: &'a str,
    data: &'a RawValue,
}

impl Format {
    pub(super) fn body(self, message: &Message) -> Result<String> {
        let text = message.lines.join("\n");
        Ok(match self {
            Self::Json => serde_json::to_string(&Standard {
                r#type: &message.kind,
                timestamp: &message.timestamp,
                text: &text,
                data: &message.data,
            })?,
            Self::Slack => slack(&text),
            Self::Discord => discord(&text),
        })
    }
}

/// Slack's mentions and labelled links are in angle brackets. It finds bare names only if asked to.
fn slack(text: &str) -> String {
    let escaped = text
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;");
    let body = json!({
        "text": escaped, "mrkdwn": false, "link_names": false, "parse": "none",
        "unfurl_links": false, "unfurl_media": false
    });
    body.to_string()
}

/// Discord formats nothing in a code block, and has no escape for the backticks that would end one.
fn discord(text: &str) -> String {
    let text = wire::cut(text.replace('`', "`\u{200b}"), MAX_DISCORD_BYTES);
    let body = json!({
        "content": format!("```\n{text}\n```"),
        "allowed_mentions": {"parse": []},
        "flags": DISCORD_SUPPRESS_EMBEDS
    });
    body.to_string()
}
