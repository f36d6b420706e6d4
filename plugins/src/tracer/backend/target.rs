//! Where a profile's spans go: to Langfuse, to an OTLP endpoint, or to both.

use std::time::Duration;

use hookwire_sdk::Result;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use reqwest::{
    Url,
    header::{HeaderMap, HeaderName, HeaderValue},
};

use super::tls::Tls;
use crate::tracer::config::{
    LangfuseConfig, OtlpConfig, Protocol, Variables, parse_number, parse_pairs, parse_url,
};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
const LANGFUSE_CLOUD: &str = "https://cloud.langfuse.com";
const LANGFUSE_PATH: &str = "/api/public/otel/v1/traces";
const OTLP_PATH: &str = "/v1/traces";

/// The set of attribute names that a backend understands. A profile has one backend of each at
/// most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::tracer) enum Dialect {
    Langfuse,
    GenAi,
}

impl Dialect {
    /// The backend's key in `config`. Stored spans are filed under this too.
    pub(in crate::tracer) fn key(self) -> &'static str {
        match self {
            Self::Langfuse => "langfuse",
            Self::GenAi => "otlp",
        }
    }

    pub(super) fn remedy_for_keys(self) -> &'static str {
        match self {
            Self::Langfuse => {
                "check both keys, and that `base_url` is the project's region: cloud.langfuse.com \
                 for the EU, or with `us.`, `jp.` or `hipaa.` in front"
            }
            Self::GenAi => "check its headers, and that the address is the account's region",
        }
    }
}

/// When a backend's spans are sent.
#[derive(Clone, Copy)]
pub(in crate::tracer) struct Batching {
    /// The most spans in one request.
    pub(in crate::tracer) size: usize,
    /// How long a span may wait for others.
    pub(in crate::tracer) delay: Duration,
    /// How many spans may wait in memory, before events wait in the broker.
    pub(in crate::tracer) queue: usize,
}

impl Default for Batching {
    fn default() -> Self {
        Self {
            size: 128,
            delay: Duration::from_millis(500),
            queue: 256,
        }
    }
}

/// A profile's backends.
#[derive(Default)]
pub(in crate::tracer) struct Targets {
    /// Each backend that is set up, or else the mistake in its settings.
    pub(in crate::tracer) by_dialect: Vec<(Dialect, Result<Target>)>,
    /// The variables that switch a backend off.
    pub(in crate::tracer) switched_off_by: Vec<&'static str>,
}

impl Targets {
    /// Whether there is no backend, though none is switched off.
    pub(in crate::tracer) fn has_no_keys(&self) -> bool {
        self.by_dialect.is_empty() && self.switched_off_by.is_empty()
    }

    pub(in crate::tracer) fn resolve(
        langfuse: LangfuseConfig,
        otlp: OtlpConfig,
        variables: Variables,
    ) -> Self {
        let mut targets = Self::default();
        if variables.is_on("OTEL_SDK_DISABLED") {
            targets.switched_off_by.push("OTEL_SDK_DISABLED");
            return targets;
        }
        if variables.is_off("LANGFUSE_TRACING_ENABLED") {
            targets.switched_off_by.push("LANGFUSE_TRACING_ENABLED");
        } else if let Some(target) = Target::langfuse(langfuse, variables).transpose() {
            targets.by_dialect.push((Dialect::Langfuse, target));
        }
        if variables.is("OTEL_TRACES_EXPORTER", "none") {
            targets.switched_off_by.push("OTEL_TRACES_EXPORTER");
        } else if let Some(target) = Target::otlp(otlp, variables).transpose() {
            targets.by_dialect.push((Dialect::GenAi, target));
        }
        targets
    }
}

/// One backend's address, and how to talk to it.
pub(in crate::tracer) struct Target {
    pub(super) dialect: Dialect,
    pub(in crate::tracer) url: Url,
    pub(in crate::tracer) is_grpc: bool,
    pub(in crate::tracer) headers: HeaderMap,
    /// The user name and the password.
    pub(in crate::tracer) basic_auth: Option<(String, String)>,
    pub(super) is_gzipped: bool,
    pub(in crate::tracer) timeout: Duration,
    pub(in crate::tracer) batching: Batching,
    pub(super) tls: Tls,
}

impl Target {
    pub(super) fn new(dialect: Dialect, url: Url) -> Self {
        Self {
            dialect,
            url,
            is_grpc: false,
            headers: HeaderMap::new(),
            basic_auth: None,
            is_gzipped: true,
            timeout: DEFAULT_TIMEOUT,
            batching: Batching::default(),
            tls: Tls::default(),
        }
    }

    /// The proxy that the environment names for this backend.
    pub(super) fn proxy(&self) -> Option<Intercept> {
        let find = |url: &str| Matcher::from_env().intercept(&url.parse().ok()?);
        // gRPC always goes through a tunnel, as HTTPS does, so its libraries prefer `https_proxy`.
        let tunnelled = self.url.as_str().replacen("http://", "https://", 1);
        let for_grpc = self.is_grpc.then(|| find(&tunnelled)).flatten();
        for_grpc.or_else(|| find(self.url.as_str()))
    }

    /// The Langfuse backend, or `None` if the profile has no keys for it.
    fn langfuse(config: LangfuseConfig, variables: Variables) -> Result<Option<Self>> {
        let public_key = config
            .public_key
            .or_else(|| variables.langfuse("PUBLIC_KEY"));
        let secret_key = config
            .secret_key
            .or_else(|| variables.langfuse("SECRET_KEY"));
        if public_key.is_none() && secret_key.is_none() {
            return Ok(None);
        }
        let public_key = public_key.unwrap_or_default();
        let secret_key = secret_key.unwrap_or_default();
        if !public_key.starts_with("pk-lf-") || !secret_key.starts_with("sk-lf-") {
            return Err(
                "Langfuse needs a public key that starts with pk-lf- and a secret key \
                        that starts with sk-lf-"
                    .into(),
            );
        }

        let base = config
            .base_url
            .or_else(|| variables.langfuse("BASE_URL"))
            .or_else(|| variables.langfuse("HOST"));
        let url = url_with_path(base.as_deref().unwrap_or(LANGFUSE_CLOUD), LANGFUSE_PATH)?;

        let mut target = Self::new(Dialect::Langfuse, url);
        target.basic_auth = Some((public_key, secret_key));
        // Without this header, data may take ten minutes to show.
        target.add_header("x-langfuse-ingestion-version", "4")?;
        target.add_header("x-langfuse-sdk-name", "hookwire")?;
        target.add_header("x-langfuse-sdk-version", env!("CARGO_PKG_VERSION"))?;
        if target.url.scheme() == "https" {
            target.tls = Tls::general(variables)?;
        }

        target.read_batching(variables)?;
        let batching = &mut target.batching;
        batching.size = variables
            .count("LANGFUSE_FLUSH_AT")?
            .unwrap_or(batching.size);
        batching.delay = variables
            .seconds("LANGFUSE_FLUSH_INTERVAL")?
            .unwrap_or(batching.delay);
        target.set_timeout(variables.seconds("LANGFUSE_TIMEOUT")?);
        Ok(Some(target))
    }

    /// The OTLP backend, or `None` if the profile has no endpoint.
    fn otlp(config: OtlpConfig, variables: Variables) -> Result<Option<Self>> {
        let is_grpc = match config.protocol {
            Some(protocol) => protocol == Protocol::Grpc,
            None => variables
                .otlp("PROTOCOL")
                .is_some_and(|it| it.eq_ignore_ascii_case("grpc")),
        };
        let Some(url) = otlp_url(config.endpoint, is_grpc, variables)? else {
            return Ok(None);
        };
        let mut target = Self::new(Dialect::GenAi, url);
        target.is_grpc = is_grpc;

        let mut headers = parse_pairs(variables.otlp("HEADERS"), "OTEL_EXPORTER_OTLP_HEADERS")?;
        headers.extend(config.headers);
        for (name, value) in &headers {
            target.add_header(name, value)?;
        }
        target.is_gzipped = variables.otlp("COMPRESSION").as_deref() != Some("none");
        if target.url.scheme() == "https" {
            target.tls = Tls::otlp(variables)?;
        }

        target.read_batching(variables)?;
        let timeout_ms = parse_number(variables.otlp("TIMEOUT"), "OTEL_EXPORTER_OTLP_TIMEOUT")?;
        target.set_timeout(timeout_ms.map(Duration::from_millis));
        Ok(Some(target))
    }

    /// Obeys the variables of OpenTelemetry's batch span processor, as Langfuse's SDKs do too.
    fn read_batching(&mut self, variables: Variables) -> Result<()> {
        let Batching { size, delay, queue } = self.batching;
        self.batching = Batching {
            size: variables
                .count("OTEL_BSP_MAX_EXPORT_BATCH_SIZE")?
                .unwrap_or(size),
            delay: variables
                .millis("OTEL_BSP_SCHEDULE_DELAY")?
                .unwrap_or(delay),
            queue: variables.count("OTEL_BSP_MAX_QUEUE_SIZE")?.unwrap_or(queue),
        };
        self.set_timeout(variables.millis("OTEL_BSP_EXPORT_TIMEOUT")?);
        Ok(())
    }

    fn set_timeout(&mut self, timeout: Option<Duration>) {
        self.timeout = timeout
            .filter(|timeout| !timeout.is_zero())
            .unwrap_or(self.timeout);
    }

    fn add_header(&mut self, name: &str, value: &str) -> Result<()> {
        let (Ok(name), Ok(value)) = (HeaderName::try_from(name), HeaderValue::try_from(value))
        else {
            return Err("a header's name or value has a character that HTTP forbids".into());
        };
        self.headers.append(name, value);
        Ok(())
    }
}

fn otlp_url(endpoint: Option<String>, is_grpc: bool, variables: Variables) -> Result<Option<Url>> {
    let is_whole = endpoint.is_none()
        && variables
            .get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
            .is_some();
    let standard = variables
        .is("OTEL_TRACES_EXPORTER", "otlp")
        .then(|| format!("http://localhost:{}", if is_grpc { 4317 } else { 4318 }));
    let Some(address) = endpoint.or_else(|| variables.otlp("ENDPOINT")).or(standard) else {
        return Ok(None);
    };
    let url = if is_grpc {
        grpc_url(&address, variables)?
    } else if is_whole {
        parse_url(&address)?
    } else {
        url_with_path(&address, OTLP_PATH)?
    };
    Ok(Some(url))
}

/// An address for gRPC needs no scheme, and has no path.
fn grpc_url(address: &str, variables: Variables) -> Result<Url> {
    let is_insecure = variables
        .otlp("INSECURE")
        .is_some_and(|it| it.eq_ignore_ascii_case("true"));
    let mut url = match (address.contains("://"), is_insecure) {
        (true, _) => parse_url(address)?,
        (false, true) => parse_url(&format!("http://{address}"))?,
        (false, false) => parse_url(&format!("https://{address}"))?,
    };
    url.set_path("");
    Ok(url)
}

/// Appends `path` to the path of `base`. People often write a part of `path` themselves, as other
/// exporters need that. Two or more of its segments at the end of `base` count as such a part.
fn url_with_path(base: &str, path: &str) -> Result<Url> {
    let mut url = parse_url(base)?;
    let written = url.path().trim_end_matches('/');
    let ends = path
        .match_indices('/')
        .map(|(at, _)| at)
        .chain([path.len()]);
    let prefix = ends
        .skip(2)
        .find_map(|end| written.strip_suffix(&path[..end]));
    url.set_path(&format!("{}{path}", prefix.unwrap_or(written)));
    Ok(url)
}
