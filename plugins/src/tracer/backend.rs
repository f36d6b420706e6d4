//! One request to a backend: OTLP over HTTP, and what the specification makes of each response.
//!
//! No message from here quotes a URL or a header, since either may hold credentials.

use std::{
    error::Error,
    io::Write,
    time::{Duration, SystemTime},
};

use flate2::{Compression, write::GzEncoder};
use hookwire_sdk::{Result, proto::wire};
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTraceServiceRequest, ExportTraceServiceResponse,
};
use prost::Message;
use reqwest::{
    Certificate, Client, Identity, RequestBuilder, Response, StatusCode, header, redirect,
};

use super::target::{Dialect, Target};

const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);
const MAX_RESPONSE_BYTES: usize = 64 << 10;
const MAX_WARNING_BYTES: usize = 200;

/// How a request ended. Each text completes a sentence whose subject is the backend.
pub(super) enum Outcome {
    /// The backend took the request. A warning says that it rejected some of the spans.
    Accepted { warning: Option<String> },
    /// The same request may succeed later, but not before `retry_after` has passed.
    TryAgain {
        reason: String,
        retry_after: Duration,
    },
    /// A request with fewer spans may succeed.
    TooLarge,
    /// Trying again would not help.
    Refused { reason: String },
}

/// An HTTP client for one backend.
pub(super) struct Backend {
    target: Target,
    client: Client,
}

impl Backend {
    pub(super) fn new(target: Target) -> Result<Self> {
        let client = client(&target)?;
        Ok(Self { target, client })
    }

    pub(super) fn dialect(&self) -> Dialect {
        self.target.dialect
    }

    /// The backend's scheme, host and port, which name it in messages.
    pub(super) fn origin(&self) -> String {
        self.target.url.origin().ascii_serialization()
    }

    pub(super) async fn post(&self, spans: ExportTraceServiceRequest) -> Outcome {
        let request = match self.request(spans) {
            Ok(request) => request,
            Err(error) => {
                return Outcome::Refused {
                    reason: error.to_string(),
                };
            }
        };
        match request.send().await {
            Ok(response) => read_outcome(response).await,
            Err(error) => Outcome::TryAgain {
                reason: format!("is unreachable ({})", innermost_cause(&error)),
                retry_after: Duration::ZERO,
            },
        }
    }

    fn request(&self, spans: ExportTraceServiceRequest) -> Result<RequestBuilder> {
        let mut request = self
            .client
            .post(self.target.url.clone())
            .header(header::CONTENT_TYPE, "application/x-protobuf");
        if let Some((user, password)) = &self.target.basic_auth {
            request = request.basic_auth(user, Some(password));
        }

        let mut body = spans.encode_to_vec();
        if self.target.is_gzipped {
            let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
            gzip.write_all(&body)?;
            body = gzip.finish()?;
            request = request.header(header::CONTENT_ENCODING, "gzip");
        }
        Ok(request.body(body))
    }
}

#[allow(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but the alternative builds minutes longer"
)]
fn client(target: &Target) -> Result<Client> {
    // Installing the provider fails only if that has been done already.
    let _ = rustls::crypto::ring::default_provider().install_default();

    let mut builder = Client::builder()
        .timeout(target.timeout)
        // A redirect would take the keys elsewhere.
        .redirect(redirect::Policy::none())
        .default_headers(target.headers.clone())
        .user_agent(concat!("hookwire/", env!("CARGO_PKG_VERSION")));
    // Plain HTTP gets an empty list of authorities, so that it does not need the system's.
    if target.authorities.is_some() || target.url.scheme() == "http" {
        let bundle = target.authorities.as_deref().unwrap_or_default();
        builder = builder.tls_certs_only(Certificate::from_pem_bundle(bundle)?);
    }
    if let Some(identity) = &target.identity {
        builder = builder.identity(Identity::from_pem(identity)?);
    }
    builder
        .build()
        .map_err(|error| innermost_cause(&error).into())
}

/// The message of the innermost cause. The outer errors quote the URL.
fn innermost_cause(error: &reqwest::Error) -> String {
    let Some(mut cause) = error.source() else {
        return "the request failed".to_owned();
    };
    while let Some(source) = cause.source() {
        cause = source;
    }
    cause.to_string()
}

async fn read_outcome(response: Response) -> Outcome {
    let status = response.status();
    if status.is_success() {
        return Outcome::Accepted {
            warning: read_warning(response).await,
        };
    }
    match status {
        StatusCode::TOO_MANY_REQUESTS
        | StatusCode::BAD_GATEWAY
        | StatusCode::SERVICE_UNAVAILABLE
        | StatusCode::GATEWAY_TIMEOUT => Outcome::TryAgain {
            reason: format!("answers {status}"),
            retry_after: requested_pause(&response).unwrap_or_default(),
        },
        StatusCode::PAYLOAD_TOO_LARGE => Outcome::TooLarge,
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Outcome::Refused {
            reason: format!("rejects the keys ({status}), so check them and the region"),
        },
        _ => Outcome::Refused {
            reason: format!("answers {status}"),
        },
    }
}

/// Reads the report of a partial success, if the response has one.
async fn read_warning(mut response: Response) -> Option<String> {
    let mut body = Vec::new();
    while body.len() < MAX_RESPONSE_BYTES
        && let Ok(Some(chunk)) = response.chunk().await
    {
        body.extend(chunk);
    }

    // Langfuse answers in JSON, which does not decode, and has nothing more to say.
    let decoded = ExportTraceServiceResponse::decode(body.as_slice()).ok()?;
    let partial = decoded.partial_success?;
    if partial.rejected_spans <= 0 && partial.error_message.is_empty() {
        return None;
    }
    let message = wire::cut(partial.error_message, MAX_WARNING_BYTES);
    Some(format!(
        "rejected {} spans: {message}",
        partial.rejected_spans
    ))
}

fn requested_pause(response: &Response) -> Option<Duration> {
    let header = response.headers().get(header::RETRY_AFTER)?;
    parse_retry_after(header.to_str().ok()?, SystemTime::now())
}

/// Parses a `Retry-After` header, which holds seconds or a date.
fn parse_retry_after(header: &str, now: SystemTime) -> Option<Duration> {
    let pause = match header.trim().parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(_) => {
            let date = httpdate::parse_http_date(header).ok()?;
            date.duration_since(now).ok()?
        }
    };
    Some(pause.min(MAX_RETRY_AFTER))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date_and_is_bounded() {
        let waits = ["7", "Thu, 01 Jan 1970 00:01:00 GMT", "99999999999", "soon"]
            .map(|header| parse_retry_after(header, SystemTime::UNIX_EPOCH));
        assert_eq!(
            waits,
            [Some(7), Some(60), Some(3600), None].map(|seconds| seconds.map(Duration::from_secs))
        );
    }
}
