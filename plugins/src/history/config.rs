//! The history's settings: how much it keeps, and what requests cost.

use std::time::{Duration, UNIX_EPOCH};

use bytesize::ByteSize;
use hookwire_history::{Pricing, Retention, Tokens, text_field};
use hookwire_sdk::proto::v1::Event;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    config::{ConfigMistake, parse},
    prices::{PriceList, Request},
    usage::Usage,
};

const MIN_BYTES: ByteSize = ByteSize::mib(1);
const MIN_AGE: Duration = Duration::from_secs(1);

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Config {
    #[serde(with = "humantime_serde")]
    keep: Duration,
    bytes: ByteSize,
    prices: PriceList,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            keep: Duration::from_secs(30 * 24 * 3600),
            bytes: ByteSize::gib(1),
            prices: PriceList::default(),
        }
    }
}

impl Config {
    pub(super) fn retention(&self) -> Retention {
        Retention {
            age: self.keep,
            bytes: self.bytes.as_u64(),
        }
    }
}

pub(crate) fn check(config: &Value) -> Result<(), Vec<ConfigMistake>> {
    let config: Config = parse(config)?;
    let mut mistakes = Vec::from_iter(config.prices.mistakes());
    if config.bytes < MIN_BYTES {
        let message = "`bytes` must be at least 1MiB; give it a unit, as in `500MiB`";
        mistakes.push(ConfigMistake::new("/bytes", message));
    }
    if config.keep < MIN_AGE {
        let message = "`keep` must be at least 1s; to keep nothing, remove `history`";
        mistakes.push(ConfigMistake::new("/keep", message));
    }
    if mistakes.is_empty() {
        Ok(())
    } else {
        Err(mistakes)
    }
}

impl Pricing for Config {
    fn cost(&self, event: &Event, tokens: Tokens) -> Option<f64> {
        let nanos = event.time_unix_nano.try_into().unwrap_or_default();
        let cost = self.prices.cost(Request {
            provider: &text_field(event, "provider"),
            base_url: &text_field(event, "base_url"),
            model: &text_field(event, "model"),
            response_model: &text_field(event, "response_model"),
            usage: usage(tokens),
            time: UNIX_EPOCH + Duration::from_nanos(nanos),
        });
        cost.map(|cost| cost.total())
    }

    fn later_cost(&self, model: &str, tokens: Tokens) -> Option<f64> {
        Some(self.prices.own_cost(model, usage(tokens))?.total())
    }
}

fn usage(tokens: Tokens) -> Usage {
    Usage {
        input_tokens: tokens.input,
        output_tokens: tokens.output,
        cache_read_tokens: tokens.cache_read,
        cache_write_tokens: tokens.cache_write,
        ..Usage::default()
    }
}
