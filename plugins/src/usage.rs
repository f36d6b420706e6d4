//! A model request's tokens, and what they cost. The tracer and `limits` price them alike.

use std::collections::BTreeMap;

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

/// The cost of a generation, in US dollars.
pub(crate) struct Cost {
    pub(crate) input: f64,
    pub(crate) cache_read: f64,
    pub(crate) cache_write: f64,
    pub(crate) output: f64,
}

impl Cost {
    pub(crate) fn total(&self) -> f64 {
        self.input + self.cache_read + self.cache_write + self.output
    }
}

/// A model's prices, in US dollars for a million tokens. Cached tokens without a price of their own
/// cost as much as other input.
#[derive(Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Prices {
    pub(crate) input: f64,
    pub(crate) output: f64,
    pub(crate) cache_read: Option<f64>,
    pub(crate) cache_write: Option<f64>,
}

impl Prices {
    /// Finds a request's prices. Those of the model that answered go before those of the model that
    /// was asked.
    pub(crate) fn find(
        by_model: &BTreeMap<String, Self>,
        asked: &str,
        answered: Option<&str>,
    ) -> Option<Self> {
        let of_answering = answered.and_then(|model| by_model.get(model));
        of_answering.or_else(|| by_model.get(asked)).copied()
    }

    pub(crate) fn are_valid(self) -> bool {
        let cached = self.cache_read.into_iter().chain(self.cache_write);
        cached
            .chain([self.input, self.output])
            .all(|price| price >= 0.0)
    }

    pub(crate) fn cost(self, usage: Usage) -> Cost {
        let dollars =
            |tokens: u32, price_per_million: f64| f64::from(tokens) * price_per_million / 1e6;
        Cost {
            input: dollars(usage.input_tokens, self.input),
            cache_read: dollars(
                usage.cache_read_tokens,
                self.cache_read.unwrap_or(self.input),
            ),
            cache_write: dollars(
                usage.cache_write_tokens,
                self.cache_write.unwrap_or(self.input),
            ),
            output: dollars(usage.output_tokens, self.output),
        }
    }
}
