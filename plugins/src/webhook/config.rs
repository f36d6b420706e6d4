//! The webhook's settings. No mistake quotes the URL or the secret, since both are credentials.

use std::{num::NonZeroU32, time::Duration};

use serde::Deserialize;
use serde_json::Value;
use url::Url;

use super::{flood::Allowance, format::Format, signature::Secret};
use crate::{
    config::{ConfigMistake, parse},
    policy::Filter,
    review::Review,
};

const DEFAULT_WHEN: &str =
    r#"verdict == "block" || hook in ["on_plugin_down", "on_plugin_up", "on_plugin_bypass"]"#;
const DEFAULT_MAX: u32 = 20;
const DEFAULT_WITHIN: Duration = Duration::from_secs(60);
const MAX_WITHIN: Duration = Duration::from_secs(24 * 3600);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Config {
    url: String,
    /// YAML reads a bare `true` as a boolean.
    when: Option<Value>,
    #[serde(default)]
    format: Format,
    secret: Option<String>,
    max: Option<NonZeroU32>,
    #[serde(default, with = "humantime_serde")]
    within: Option<Duration>,
}

/// A `config`, compiled.
pub(super) struct Webhook {
    pub(super) url: Url,
    pub(super) filter: Filter,
    pub(super) format: Format,
    /// Without this, each profile gets a secret of its own.
    pub(super) secret: Option<Secret>,
    pub(super) allowance: Allowance,
}

impl Webhook {
    pub(super) fn compile(config: &Value) -> Result<Self, Vec<ConfigMistake>> {
        let config: Config = parse(config)?;
        let url = Url::parse(&config.url).ok();
        let url = url.filter(|url| ["http", "https"].contains(&url.scheme()));
        let url =
            url.ok_or_else(|| "it must be an address that begins with https:// or http://".into());
        let filter = Filter::compile(&match config.when {
            None => DEFAULT_WHEN.to_owned(),
            Some(Value::String(source)) => source,
            Some(other) => other.to_string(),
        });
        let secret = config.secret.as_deref().map(Secret::parse).transpose();
        let within = match config.within.unwrap_or(DEFAULT_WITHIN) {
            within if within.is_zero() || within > MAX_WITHIN => {
                Err("it must be above zero, and at most 24h".to_owned())
            }
            within => Ok(within),
        };

        match (url, filter, secret, within) {
            (Ok(url), Ok(filter), Ok(secret), Ok(within)) => Ok(Self {
                url,
                filter,
                format: config.format,
                secret,
                allowance: Allowance {
                    max: config.max.map_or(DEFAULT_MAX, NonZeroU32::get),
                    within,
                },
            }),
            (url, filter, secret, within) => {
                let errors = [
                    ("url", url.err()),
                    ("when", filter.err()),
                    ("secret", secret.err()),
                    ("within", within.err()),
                ];
                let mistakes = errors.into_iter();
                Err(mistakes
                    .filter_map(|(key, why)| Some(mistake(key, &why?)))
                    .collect())
            }
        }
    }
}

fn mistake(key: &str, why: &str) -> ConfigMistake {
    ConfigMistake::new(format!("/{key}"), format!("in its `{key}`: {why}"))
}

pub(crate) fn review(config: &Value) -> Result<Review, Vec<ConfigMistake>> {
    let warnings = Webhook::compile(config)?.filter.warnings();
    Ok(Review {
        warnings: warnings.iter().map(|why| mistake("when", why)).collect(),
        ..Review::default()
    })
}
