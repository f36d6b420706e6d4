//! The fields of each hook, for [`Event::parse`](crate::Event::parse).
//!
//! A field that is null, that the host did not send, or that the subscription did not select, has
//! its type's default. For other hooks and fields, parse into a type of your own or use
//! [`Event::field`](crate::Event::field).
#![allow(
    missing_docs,
    reason = "each field is the host's argument of the same name"
)]

mod generated;
mod released;

use serde::{Deserialize, Deserializer};

pub use generated::*;
#[allow(deprecated, reason = "released programs still use these")]
pub use released::{LlmOutput, TerminalOutput, ToolCall, ToolResult, Turn, TurnEnd};

fn null_as_default<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}
