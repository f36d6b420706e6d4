//! One profile's settings: its `config`, and then the variables that people already have.

use std::{collections::BTreeMap, fs, time::Duration};

use hookwire_sdk::Result;
use percent_encoding::percent_decode_str;
use reqwest::{
    Url,
    header::{HeaderMap, HeaderName, HeaderValue},
};
use serde::Deserialize;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Config {
    langfuse: LangfuseConfig,
    otlp: OtlpConfig,
    environment: Option<String>,
    release: Option<String>,
    project: Option<String>,
    sample_rate: Option<f64>,
    max_chars: Option<usize>,
    prices: BTreeMap<String, Prices>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct LangfuseConfig {
    public_key: Option<String>,
    secret_key: Option<String>,
    base_url: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct OtlpConfig {
    endpoint: Option<String>,
    headers: BTreeMap<String, String>,
}

/// US dollars for a million tokens. Cached tokens cost as other input does, unless they have a price.
#[derive(Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Prices {
    pub(super) input: f64,
    pub(super) output: f64,
    pub(super) cache_read: Option<f64>,
    pub(super) cache_write: Option<f64>,
}

impl Config {
    pub(super) fn check(&self) -> Result<()> {
        if self
            .sample_rate
            .is_some_and(|rate| !(0.0..=1.0).contains(&rate))
        {
            return Err("the sample rate must be from 0 to 1".into());
        }
        self.langfuse
            .base_url
            .iter()
            .chain(&self.otlp.endpoint)
            .try_for_each(|address| url(address, "").map(drop))
    }
}

pub(super) struct Settings {
    pub(super) profile: String,
    pub(super) environment: String,
    pub(super) release: Option<String>,
    pub(super) resource: BTreeMap<String, String>,
    pub(super) sample_rate: f64,
    pub(super) max_chars: usize,
    pub(super) has_content: bool,
    pub(super) is_debug: bool,
    pub(super) prices: BTreeMap<String, Prices>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Dialect {
    Langfuse,
    GenAi,
}

/// One backend.
pub(super) struct Target {
    pub(super) dialect: Dialect,
    pub(super) url: Url,
    pub(super) headers: HeaderMap,
    pub(super) basic_auth: Option<(String, String)>,
    pub(super) is_gzipped: bool,
    pub(super) timeout: Duration,
    /// As PEM: the authorities to trust, and our own key and certificate.
    pub(super) authorities: Option<Vec<u8>>,
    pub(super) identity: Option<Vec<u8>>,
}

impl Target {
    fn new(dialect: Dialect, url: Url, headers: HeaderMap) -> Self {
        Self {
            dialect,
            url,
            headers,
            basic_auth: None,
            is_gzipped: true,
            timeout: Duration::from_secs(10),
            authorities: None,
            identity: None,
        }
    }
}

/// A variable's value, unless it is unset or blank.
type Variable<'a> = &'a dyn Fn(&str) -> Option<String>;

impl Settings {
    /// An error never quotes a value, which may be a secret.
    pub(super) fn resolve(
        profile: &str,
        mut config: Config,
        variable: Variable,
    ) -> Result<(Self, Vec<Target>)> {
        let ours = |name: &str| {
            variable(&format!("HERMES_LANGFUSE_{name}"))
                .or_else(|| variable(&format!("LANGFUSE_{name}")))
        };
        let sampled = match variable("OTEL_TRACES_SAMPLER")
            .unwrap_or_default()
            .trim_start_matches("parentbased_")
        {
            "always_off" => Some(0.0),
            "traceidratio" => number(variable, "OTEL_TRACES_SAMPLER_ARG")?,
            _ => None,
        };
        config.sample_rate = config
            .sample_rate
            .or(number(variable, "HERMES_LANGFUSE_SAMPLE_RATE")?)
            .or(sampled);
        config.check()?;

        let targets: Vec<_> = [
            langfuse(config.langfuse, &ours)?,
            otlp(config.otlp, variable)?,
        ]
        .into_iter()
        .flatten()
        .collect();
        if targets.is_empty() {
            return Err(
                "it has no keys; give it HERMES_LANGFUSE_PUBLIC_KEY and _SECRET_KEY, or OTEL_EXPORTER_OTLP_ENDPOINT"
                    .into(),
            );
        }
        let mut resource = pairs(
            variable("OTEL_RESOURCE_ATTRIBUTES"),
            "OTEL_RESOURCE_ATTRIBUTES",
        )?;
        resource
            .extend(variable("OTEL_SERVICE_NAME").map(|name| ("service.name".to_owned(), name)));
        resource.extend(
            config
                .project
                .map(|name| ("openinference.project.name".to_owned(), name)),
        );
        resource
            .entry("service.name".to_owned())
            .or_insert_with(|| "hermes".to_owned());
        if !targets
            .iter()
            .any(|target| target.headers.contains_key("x-project-name"))
        {
            resource
                .entry("openinference.project.name".to_owned())
                .or_insert_with(|| profile.to_owned());
        }
        let environment = config
            .environment
            .or_else(|| ours("ENV"))
            .or_else(|| ours("TRACING_ENVIRONMENT"));
        let environment =
            environment.or_else(|| resource.get("deployment.environment.name").cloned());
        let settings = Self {
            profile: profile.to_owned(),
            environment: environment.unwrap_or_else(|| "default".to_owned()),
            release: config.release.or_else(|| ours("RELEASE")),
            sample_rate: config.sample_rate.unwrap_or(1.0),
            max_chars: config
                .max_chars
                .or(number(variable, "HERMES_LANGFUSE_MAX_CHARS")?)
                .unwrap_or(12_000),
            has_content: !variable("HERMES_LANGFUSE_CAPTURE")
                .is_some_and(|capture| capture.eq_ignore_ascii_case("metadata")),
            is_debug: is_on(variable("HERMES_LANGFUSE_DEBUG")),
            prices: config.prices,
            resource,
        };
        Ok((settings, targets))
    }
}

fn langfuse(config: LangfuseConfig, ours: Variable) -> Result<Option<Target>> {
    let keys = match (
        config.public_key.or_else(|| ours("PUBLIC_KEY")),
        config.secret_key.or_else(|| ours("SECRET_KEY")),
    ) {
        (None, None) => return Ok(None),
        (Some(public), Some(secret))
            if public.starts_with("pk-lf-") && secret.starts_with("sk-lf-") =>
        {
            (public, secret)
        }
        _ => {
            return Err(
                    "Langfuse needs a public key that starts with pk-lf- and a secret key that starts with sk-lf-"
                        .into(),
                );
        }
    };
    let base = config
        .base_url
        .or_else(|| ours("BASE_URL"))
        .or_else(|| ours("HOST"));
    let url = url(
        base.as_deref().unwrap_or("https://cloud.langfuse.com"),
        "/api/public/otel/v1/traces",
    )?;
    // Without the first, data may take ten minutes to show.
    let named = [
        ("x-langfuse-ingestion-version", "4"),
        ("x-langfuse-sdk-name", "hookwire"),
        ("x-langfuse-sdk-version", env!("CARGO_PKG_VERSION")),
    ];
    let headers = headers(
        named
            .map(|(name, value)| (name.to_owned(), value.to_owned()))
            .into(),
    )?;
    Ok(Some(Target {
        basic_auth: Some(keys),
        ..Target::new(Dialect::Langfuse, url, headers)
    }))
}

fn otlp(config: OtlpConfig, variable: Variable) -> Result<Option<Target>> {
    let (for_traces, for_all) = ("OTEL_EXPORTER_OTLP_TRACES_", "OTEL_EXPORTER_OTLP_");
    let setting = |name: &str| {
        variable(&format!("{for_traces}{name}")).or_else(|| variable(&format!("{for_all}{name}")))
    };
    let url = match (
        config.endpoint,
        variable(&format!("{for_traces}ENDPOINT")),
        setting("ENDPOINT"),
    ) {
        _ if is_on(variable("OTEL_SDK_DISABLED")) => return Ok(None),
        (Some(endpoint), ..) => url(endpoint.trim_end_matches("/v1/traces"), "/v1/traces")?,
        (None, Some(whole), _) => url(&whole, "")?,
        (None, None, Some(base)) => url(&base, "/v1/traces")?,
        (None, None, None) => return Ok(None),
    };
    if setting("PROTOCOL").is_some_and(|protocol| protocol == "grpc") {
        return Err(
            "it sends OTLP over HTTP; set OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf, and use that port, often 4318"
                .into(),
        );
    }
    let file = |name: &str| {
        setting(name)
            .map(|path| fs::read(path).map_err(|error| format!("{for_all}{name}: {error}")))
            .transpose()
    };
    let mut named = pairs(setting("HEADERS"), "OTEL_EXPORTER_OTLP_HEADERS")?;
    named.extend(config.headers);
    let target = Target::new(Dialect::GenAi, url, headers(named)?);
    Ok(Some(Target {
        is_gzipped: setting("COMPRESSION").is_none_or(|compression| compression != "none"),
        timeout: number(&|_| setting("TIMEOUT"), "OTEL_EXPORTER_OTLP_TIMEOUT")?
            .filter(|&it| it > 0)
            .map_or(target.timeout, Duration::from_millis),
        authorities: file("CERTIFICATE")?,
        identity: file("CLIENT_KEY")?
            .zip(file("CLIENT_CERTIFICATE")?)
            .map(|(key, certificate)| [key, certificate].join(&b'\n')),
        ..target
    }))
}

fn url(base: &str, path: &str) -> Result<Url> {
    let url = Url::parse(base)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"));
    let mut url =
        url.ok_or("a backend's address must be a URL that starts with https:// or http://")?;
    if !path.is_empty() {
        url.set_path(&format!("{}{path}", url.path().trim_end_matches('/')));
    }
    Ok(url)
}

/// `a=b,c=d`, with its values percent-decoded.
fn pairs(text: Option<String>, variable: &str) -> Result<BTreeMap<String, String>> {
    let pair = |pair: &str| {
        let (name, value) = pair
            .split_once('=')
            .ok_or_else(|| format!("{variable} must be like `a=b,c=d`"))?;
        Ok((
            name.trim().to_owned(),
            percent_decode_str(value.trim())
                .decode_utf8_lossy()
                .into_owned(),
        ))
    };
    text.unwrap_or_default()
        .split(',')
        .filter(|pair| !pair.trim().is_empty())
        .map(pair)
        .collect()
}

fn headers(named: BTreeMap<String, String>) -> Result<HeaderMap> {
    let header = |(name, value): (String, String)| {
        Some((
            HeaderName::try_from(name).ok()?,
            HeaderValue::try_from(value).ok()?,
        ))
    };
    named
        .into_iter()
        .map(header)
        .collect::<Option<_>>()
        .ok_or_else(|| "a header's name or value has a character that HTTP forbids".into())
}

fn number<T: std::str::FromStr>(variable: Variable, name: &str) -> Result<Option<T>> {
    variable(name)
        .map(|text| {
            text.parse()
                .map_err(|_| format!("{name} must be a number").into())
        })
        .transpose()
}

fn is_on(value: Option<String>) -> bool {
    value.is_some_and(|value| matches!(value.to_lowercase().as_str(), "1" | "true" | "yes" | "on"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn resolve(config: serde_json::Value, variables: &str) -> Result<(Settings, Vec<Target>)> {
        let variable = |name: &str| {
            variables
                .split(' ')
                .find_map(|it| Some(it.strip_prefix(name)?.strip_prefix('=')?.to_owned()))
        };
        Settings::resolve("work", serde_json::from_value(config).unwrap(), &variable)
    }

    #[test]
    fn config_outranks_hermess_variables_and_those_outrank_the_general_ones() {
        let variables = "HERMES_LANGFUSE_PUBLIC_KEY=pk-lf-1 LANGFUSE_PUBLIC_KEY=pk-lf-2 LANGFUSE_SECRET_KEY=sk-lf-3 LANGFUSE_ENV=a \
                         HERMES_LANGFUSE_SAMPLE_RATE=0.5 OTEL_EXPORTER_OTLP_ENDPOINT=http://c/base/ OTEL_EXPORTER_OTLP_HEADERS=a=x%20y,b=c=d";
        let (settings, targets) = resolve(json!({"environment": "b"}), variables).unwrap();
        assert_eq!(
            (settings.environment.as_str(), settings.sample_rate),
            ("b", 0.5)
        );
        assert_eq!(
            targets[0].basic_auth,
            Some(("pk-lf-1".into(), "sk-lf-3".into()))
        );
        assert_eq!(
            targets[0].url.as_str(),
            "https://cloud.langfuse.com/api/public/otel/v1/traces"
        );
        assert_eq!(targets[1].url.as_str(), "http://c/base/v1/traces");
        assert_eq!(
            [&targets[1].headers["a"], &targets[1].headers["b"]],
            ["x y", "c=d"]
        );

        let whole = resolve(
            json!({}),
            &format!("{variables} OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=http://c/mine/"),
        )
        .unwrap();
        assert_eq!(whole.1[1].url.as_str(), "http://c/mine/");
    }

    #[test]
    fn a_mistake_is_named_and_its_value_is_not() {
        for (variables, words) in [
            ("", "no keys"),
            (
                "OTEL_EXPORTER_OTLP_ENDPOINT=http://c OTEL_SDK_DISABLED=true",
                "no keys",
            ),
            (
                "LANGFUSE_PUBLIC_KEY=pk-lf-1 LANGFUSE_SECRET_KEY=hush",
                "starts with sk-lf-",
            ),
            ("OTEL_EXPORTER_OTLP_ENDPOINT=hush:4318", "must be a URL"),
            (
                "OTEL_EXPORTER_OTLP_ENDPOINT=http://c OTEL_EXPORTER_OTLP_HEADERS=hush",
                "`a=b,c=d`",
            ),
            (
                "OTEL_EXPORTER_OTLP_ENDPOINT=http://c OTEL_EXPORTER_OTLP_HEADERS=a=hush%0d%0aX:y",
                "HTTP forbids",
            ),
            (
                "OTEL_EXPORTER_OTLP_ENDPOINT=http://c OTEL_EXPORTER_OTLP_PROTOCOL=grpc",
                "over HTTP",
            ),
            ("HERMES_LANGFUSE_SAMPLE_RATE=2", "from 0 to 1"),
        ] {
            let error = resolve(json!({}), variables).err().unwrap().to_string();
            assert!(error.contains(words) && !error.contains("hush"), "{error}");
        }
    }
}
