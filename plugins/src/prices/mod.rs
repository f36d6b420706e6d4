//! What a model request costs. The tracer, `limits` and the history price requests alike.
//!
//! The operator's own `prices` go first. Any other model is looked up in the `published` ones.

mod published;
mod unpriced;

use std::{collections::BTreeMap, time::SystemTime};

use serde::Deserialize;

use crate::{config::ConfigMistake, usage::Usage};
pub(crate) use published::{is_proprietary, load};
pub(crate) use unpriced::Unpriced;

/// An answered request to a model. A text that is not known is empty.
#[derive(Clone, Copy)]
pub(crate) struct Request<'a> {
    /// The host's name for the provider.
    pub(crate) provider: &'a str,
    pub(crate) base_url: &'a str,
    pub(crate) model: &'a str,
    pub(crate) response_model: &'a str,
    pub(crate) usage: Usage,
    /// Prices change, and some depend on the time of day.
    pub(crate) time: SystemTime,
}

impl<'a> Request<'a> {
    /// The names to look up. The model that answered goes before the model that was asked.
    fn models(self) -> impl Iterator<Item = &'a str> {
        let models = [self.response_model, self.model].into_iter();
        models.filter(|model| !model.is_empty())
    }
}

/// The cost of a request, in US dollars.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Cost {
    pub(crate) input: f64,
    pub(crate) cache_read: f64,
    pub(crate) cache_write: f64,
    pub(crate) output: f64,
    /// What a provider charges for the request itself.
    pub(crate) fee: f64,
}

impl Cost {
    pub(crate) fn total(&self) -> f64 {
        self.input + self.cache_read + self.cache_write + self.output + self.fee
    }
}

/// The key `prices`: the operator's prices, by the model's name.
#[derive(Default, Deserialize)]
#[serde(transparent)]
pub(crate) struct PriceList(BTreeMap<String, Prices>);

impl PriceList {
    pub(crate) fn has(&self, model: &str) -> bool {
        self.0.contains_key(model)
    }

    /// Returns `None` if the request's model has no price.
    pub(crate) fn cost(&self, request: Request) -> Option<Cost> {
        match request.models().find_map(|model| self.0.get(model)) {
            Some(prices) => Some(prices.cost(request.usage)),
            None => published::cost(request),
        }
    }

    /// Returns `None` unless the operator has given `model` a price.
    pub(crate) fn own_cost(&self, model: &str, usage: Usage) -> Option<Cost> {
        Some(self.0.get(model)?.cost(usage))
    }

    pub(crate) fn mistakes(&self) -> impl Iterator<Item = ConfigMistake> {
        let wrong = self.0.iter().filter(|(_, prices)| !prices.are_valid());
        wrong.map(|(model, _)| {
            let message = format!("a price of `{model}` is below 0");
            ConfigMistake::new(format!("/prices/{model}"), message)
        })
    }
}

/// A model's prices, in US dollars for a million tokens. Cached tokens without a price of their own
/// cost as much as other input.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Prices {
    input: f64,
    output: f64,
    cache_read: Option<f64>,
    cache_write: Option<f64>,
    #[serde(default)]
    tiers: Vec<Tier>,
}

/// The prices of a whole request whose prompt has more than `above` tokens.
#[derive(Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields)]
struct Tier {
    above: u64,
    input: f64,
    output: f64,
    cache_read: Option<f64>,
    cache_write: Option<f64>,
}

impl Prices {
    fn base(&self) -> Tier {
        Tier {
            above: 0,
            input: self.input,
            output: self.output,
            cache_read: self.cache_read,
            cache_write: self.cache_write,
        }
    }

    fn are_valid(&self) -> bool {
        self.tiers.iter().chain([&self.base()]).all(|tier| {
            let cached = tier.cache_read.into_iter().chain(tier.cache_write);
            cached
                .chain([tier.input, tier.output])
                .all(|price| price >= 0.0)
        })
    }

    fn cost(&self, usage: Usage) -> Cost {
        let reached = self
            .tiers
            .iter()
            .filter(|tier| usage.all_input() > tier.above);
        let tier = reached
            .max_by_key(|tier| tier.above)
            .copied()
            .unwrap_or(self.base());
        let dollars =
            |tokens: u32, price_per_million: f64| f64::from(tokens) * price_per_million / 1e6;
        Cost {
            input: dollars(usage.input_tokens, tier.input),
            cache_read: dollars(
                usage.cache_read_tokens,
                tier.cache_read.unwrap_or(tier.input),
            ),
            cache_write: dollars(
                usage.cache_write_tokens,
                tier.cache_write.unwrap_or(tier.input),
            ),
            output: dollars(usage.output_tokens, tier.output),
            fee: 0.0,
        }
    }
}

#[cfg(test)]
mod tests;
