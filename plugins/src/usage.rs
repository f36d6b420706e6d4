//! A model request's tokens.

use serde::Deserialize;

/// Tokens as Hermes counts them: input leaves out cached tokens, and output includes reasoning.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq)]
#[serde(default)]
pub(crate) struct Usage {
    pub(crate) input_tokens: u32,
    pub(crate) output_tokens: u32,
    pub(crate) cache_read_tokens: u32,
    pub(crate) cache_write_tokens: u32,
    pub(crate) reasoning_tokens: u32,
}

impl Usage {
    /// The input tokens, including the cached ones.
    pub(crate) fn all_input(self) -> u64 {
        u64::from(self.input_tokens)
            + u64::from(self.cache_read_tokens)
            + u64::from(self.cache_write_tokens)
    }
}
