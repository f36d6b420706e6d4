//! The tracer's `config` as the operator writes it, and parsers for the environment variables that
//! stand in for its keys.
//!
//! An error from those parsers never quotes a value, which may be a secret.

use std::{collections::BTreeMap, num::NonZeroUsize, str::FromStr, time::Duration};

use hookwire_sdk::Result;
use percent_encoding::percent_decode_str;
use reqwest::Url;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::prices::PriceList;

/// The keys of a trace's metadata that the tracer sets itself.
const OWN_METADATA: [&str; 2] = ["profile", "platform"];
/// Any longer time counts as this, so that adding it to the clock cannot overflow.
const MAX_TIME: Duration = Duration::from_secs(3600);

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Config {
    pub(super) langfuse: LangfuseConfig,
    pub(super) otlp: OtlpConfig,
    pub(super) environment: Option<String>,
    pub(super) release: Option<String>,
    pub(super) project: Option<String>,
    pub(super) sample_rate: Option<f64>,
    pub(super) max_chars: Option<usize>,
    pub(super) prices: PriceList,
    pub(super) tags: Vec<String>,
    pub(super) metadata: Map<String, Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct LangfuseConfig {
    pub(super) public_key: Option<String>,
    pub(super) secret_key: Option<String>,
    pub(super) base_url: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct OtlpConfig {
    pub(super) endpoint: Option<String>,
    pub(super) protocol: Option<Protocol>,
    pub(super) headers: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Deserialize, PartialEq, Eq)]
pub(super) enum Protocol {
    #[serde(rename = "grpc")]
    Grpc,
    #[serde(rename = "http/protobuf", alias = "http")]
    Http,
}

impl Config {
    pub(super) fn check(&self) -> Result<()> {
        if let Some(rate) = self.sample_rate
            && !(0.0..=1.0).contains(&rate)
        {
            return Err("the sample rate must be from 0 to 1".into());
        }
        if let Some(address) = &self.langfuse.base_url {
            parse_url(address)?;
        }
        if let Some(address) = &self.otlp.endpoint {
            parse_url(address)?;
        }
        if let Some(key) = OWN_METADATA
            .iter()
            .find(|key| self.metadata.contains_key(**key))
        {
            return Err(format!("the tracer sets the metadata `{key}`; use another key").into());
        }
        Ok(())
    }
}

/// The environment, as a function that returns a variable's value unless it is unset or blank.
#[derive(Clone, Copy)]
pub(super) struct Variables<'a>(pub(super) &'a dyn Fn(&str) -> Option<String>);

impl Variables<'_> {
    pub(super) fn get(self, name: &str) -> Option<String> {
        (self.0)(name)
    }

    /// A Langfuse setting. The name that Hermes's own plugin reads goes before the general one.
    pub(super) fn langfuse(self, name: &str) -> Option<String> {
        self.get(&format!("HERMES_LANGFUSE_{name}"))
            .or_else(|| self.get(&format!("LANGFUSE_{name}")))
    }

    /// An OTLP exporter's setting. The name for traces goes before the one for all signals.
    pub(super) fn otlp(self, name: &str) -> Option<String> {
        self.get(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}"))
            .or_else(|| self.get(&format!("OTEL_EXPORTER_OTLP_{name}")))
    }

    pub(super) fn number<T: FromStr>(self, name: &str) -> Result<Option<T>> {
        parse_number(self.get(name), name)
    }

    pub(super) fn count(self, name: &str) -> Result<Option<usize>> {
        let count = self.number::<NonZeroUsize>(name);
        let count = count.map_err(|_| format!("{name} must be a whole number above 0"))?;
        Ok(count.map(NonZeroUsize::get))
    }

    pub(super) fn seconds(self, name: &str) -> Result<Option<Duration>> {
        let Some(seconds) = self.number(name)? else {
            return Ok(None);
        };
        let time = Duration::try_from_secs_f64(seconds);
        Ok(Some(
            time.map_err(|_| format!("{name} must be a number of seconds"))?
                .min(MAX_TIME),
        ))
    }

    pub(super) fn millis(self, name: &str) -> Result<Option<Duration>> {
        Ok(self
            .number(name)?
            .map(|millis| Duration::from_millis(millis).min(MAX_TIME)))
    }

    /// Whether the variable has this value, in any case.
    pub(super) fn is(self, name: &str, value: &str) -> bool {
        self.get(name)
            .is_some_and(|actual| actual.eq_ignore_ascii_case(value))
    }

    pub(super) fn is_on(self, name: &str) -> bool {
        ["1", "true", "yes", "on"]
            .iter()
            .any(|value| self.is(name, value))
    }

    pub(super) fn is_off(self, name: &str) -> bool {
        ["0", "false", "no", "off"]
            .iter()
            .any(|value| self.is(name, value))
    }
}

/// The trimmed value of one of this process's variables, unless it is unset or blank.
pub(super) fn read_variable(name: &str) -> Option<String> {
    let value = std::env::var(name).ok()?;
    let value = value.trim();
    (!value.is_empty()).then(|| value.to_owned())
}

pub(super) fn parse_url(address: &str) -> Result<Url> {
    match Url::parse(address) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
        _ => Err("a backend's address must be a URL that starts with https:// or http://".into()),
    }
}

/// Parses the value of the variable `name`, if there is one.
pub(super) fn parse_number<T: FromStr>(value: Option<String>, name: &str) -> Result<Option<T>> {
    let Some(value) = value else {
        return Ok(None);
    };
    match value.parse() {
        Ok(number) => Ok(Some(number)),
        Err(_) => Err(format!("{name} must be a number").into()),
    }
}

/// Parses the value of the variable `name`, which has the form `a=b,c=d` with percent-encoded
/// values.
pub(super) fn parse_pairs(value: Option<String>, name: &str) -> Result<BTreeMap<String, String>> {
    let mut pairs = BTreeMap::new();
    for pair in value.unwrap_or_default().split(',') {
        if pair.trim().is_empty() {
            continue;
        }
        let Some((key, encoded)) = pair.split_once('=') else {
            return Err(format!("{name} must be like `a=b,c=d`").into());
        };
        let decoded = percent_decode_str(encoded.trim()).decode_utf8_lossy();
        pairs.insert(key.trim().to_owned(), decoded.into_owned());
    }
    Ok(pairs)
}
