//! Where a profile's spans go: to Langfuse, to an OTLP endpoint, or to both.

use std::{fs, time::Duration};

use hookwire_sdk::Result;
use reqwest::{
    Url,
    header::{HeaderMap, HeaderName, HeaderValue},
};

use super::config::{LangfuseConfig, OtlpConfig, Variables, parse_number, parse_pairs, parse_url};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
const LANGFUSE_CLOUD: &str = "https://cloud.langfuse.com";
const LANGFUSE_PATH: &str = "/api/public/otel/v1/traces";
const OTLP_PATH: &str = "/v1/traces";

/// The set of attribute names that a backend understands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Dialect {
    Langfuse,
    GenAi,
}

/// One backend's address, and how to talk to it.
pub(super) struct Target {
    pub(super) dialect: Dialect,
    pub(super) url: Url,
    pub(super) headers: HeaderMap,
    /// The user name and the password.
    pub(super) basic_auth: Option<(String, String)>,
    pub(super) is_gzipped: bool,
    pub(super) timeout: Duration,
    /// The authorities to trust, as PEM.
    pub(super) authorities: Option<Vec<u8>>,
    /// Our own key and certificate, as PEM.
    pub(super) identity: Option<Vec<u8>>,
}

impl Target {
    fn new(dialect: Dialect, url: Url) -> Self {
        Self {
            dialect,
            url,
            headers: HeaderMap::new(),
            basic_auth: None,
            is_gzipped: true,
            timeout: DEFAULT_TIMEOUT,
            authorities: None,
            identity: None,
        }
    }

    /// The Langfuse backend, or `None` if the profile has no keys for it.
    pub(super) fn langfuse(config: LangfuseConfig, variables: Variables) -> Result<Option<Self>> {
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
        Ok(Some(target))
    }

    /// The OTLP backend, or `None` if the profile has no endpoint or has switched OpenTelemetry
    /// off.
    pub(super) fn otlp(config: OtlpConfig, variables: Variables) -> Result<Option<Self>> {
        if variables.is_on("OTEL_SDK_DISABLED") {
            return Ok(None);
        }
        let Some(url) = otlp_url(config.endpoint, variables)? else {
            return Ok(None);
        };
        if variables.otlp("PROTOCOL").as_deref() == Some("grpc") {
            return Err(
                "it sends OTLP over HTTP; set OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf, \
                        and use that port, often 4318"
                    .into(),
            );
        }
        let mut target = Self::new(Dialect::GenAi, url);

        let mut headers = parse_pairs(variables.otlp("HEADERS"), "OTEL_EXPORTER_OTLP_HEADERS")?;
        headers.extend(config.headers);
        for (name, value) in &headers {
            target.add_header(name, value)?;
        }

        target.is_gzipped = variables.otlp("COMPRESSION").as_deref() != Some("none");
        let timeout_ms = parse_number(variables.otlp("TIMEOUT"), "OTEL_EXPORTER_OTLP_TIMEOUT")?;
        if let Some(timeout_ms) = timeout_ms
            && timeout_ms > 0
        {
            target.timeout = Duration::from_millis(timeout_ms);
        }

        target.authorities = read_otlp_file("CERTIFICATE", variables)?;
        let key = read_otlp_file("CLIENT_KEY", variables)?;
        let certificate = read_otlp_file("CLIENT_CERTIFICATE", variables)?;
        if let Some(key) = key
            && let Some(certificate) = certificate
        {
            target.identity = Some([key, certificate].join(&b'\n'));
        }
        Ok(Some(target))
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

fn otlp_url(endpoint: Option<String>, variables: Variables) -> Result<Option<Url>> {
    let url = if let Some(endpoint) = endpoint {
        // The `config` may give the endpoint with or without its path.
        url_with_path(endpoint.trim_end_matches(OTLP_PATH), OTLP_PATH)?
    } else if let Some(whole) = variables.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") {
        parse_url(&whole)?
    } else if let Some(base) = variables.get("OTEL_EXPORTER_OTLP_ENDPOINT") {
        url_with_path(&base, OTLP_PATH)?
    } else {
        return Ok(None);
    };
    Ok(Some(url))
}

/// Appends `path` to whatever path `base` has.
fn url_with_path(base: &str, path: &str) -> Result<Url> {
    let mut url = parse_url(base)?;
    url.set_path(&format!("{}{path}", url.path().trim_end_matches('/')));
    Ok(url)
}

/// Reads the file that an OTLP exporter's setting names, if that is set.
fn read_otlp_file(name: &str, variables: Variables) -> Result<Option<Vec<u8>>> {
    let Some(path) = variables.otlp(name) else {
        return Ok(None);
    };
    match fs::read(path) {
        Ok(content) => Ok(Some(content)),
        Err(error) => Err(format!("OTEL_EXPORTER_OTLP_{name}: {error}").into()),
    }
}
