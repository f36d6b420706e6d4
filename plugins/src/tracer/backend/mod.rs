//! One request to a backend, over `http` or `grpc`, and what to make of the answer.
//!
//! Only an answer that is about the spans themselves refuses them. Any other may change, even a
//! 500 or a wrong key, so the spans wait. That is more patient than the OTLP specification asks.
//!
//! No message from here quotes a whole URL or a header, since either may hold credentials.

mod grpc;
mod http;
mod target;
mod tls;

use std::time::Duration;

use hookwire_sdk::{Result, proto::wire};
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTraceServiceRequest, ExportTraceServiceResponse,
};

use crate::http_client::install_cryptography;
pub(super) use target::{Batching, Dialect, Target, Targets};

pub(super) const NO_KEYS: &str = "has no keys; give it HERMES_LANGFUSE_PUBLIC_KEY and _SECRET_KEY, \
                                  or OTEL_EXPORTER_OTLP_ENDPOINT";

const MAX_WARNING_BYTES: usize = 200;

/// What is sent in one go.
pub(super) enum Request {
    Spans(ExportTraceServiceRequest),
    /// A Langfuse score, as JSON text.
    Score(String),
}

impl Request {
    /// A request with no spans, which shows whether the backend would take any.
    pub(super) fn probe() -> Self {
        Self::Spans(ExportTraceServiceRequest::default())
    }
}

/// Why a request has failed. The cause completes a sentence whose subject is the backend.
pub(super) struct Failure {
    pub(super) cause: String,
    pub(super) remedy: &'static str,
}

impl Failure {
    fn new(cause: impl Into<String>, remedy: &'static str) -> Self {
        let cause = cause.into();
        Self { cause, remedy }
    }

    fn unreachable(cause: &str) -> Self {
        let remedy = "check its scheme and port (4317 needs `protocol: grpc`), the proxy and the certificate authorities";
        Self::new(format!("is unreachable ({cause})"), remedy)
    }

    fn too_large() -> Self {
        Self::new("finds a single span too large", "lower `max_chars`")
    }
}

/// How a request ended.
pub(super) enum Outcome {
    /// The backend took the request, apart from the spans that it says it has rejected.
    Accepted { rejected: u64, message: String },
    /// The same request may succeed later, but not before this time has passed.
    TryAgain(Failure, Duration),
    /// The backend will never take this request, though it may take a part of it.
    Refused(Failure),
}

impl Outcome {
    fn try_again(failure: Failure) -> Self {
        Self::TryAgain(failure, Duration::ZERO)
    }

    fn of_response(response: ExportTraceServiceResponse) -> Self {
        let partial = response.partial_success.unwrap_or_default();
        Self::Accepted {
            rejected: partial.rejected_spans.try_into().unwrap_or(0),
            message: wire::cut(partial.error_message, MAX_WARNING_BYTES),
        }
    }
}

/// A client for one backend.
pub(super) struct Backend {
    pub(super) target: Target,
    client: Client,
}

enum Client {
    Http(reqwest::Client),
    Grpc(grpc::Client),
}

impl Backend {
    pub(super) fn new(target: Target) -> Result<Self> {
        install_cryptography();
        let client = if target.is_grpc {
            Client::Grpc(grpc::client(&target)?)
        } else {
            Client::Http(http::client(&target)?)
        };
        Ok(Self { target, client })
    }

    /// The backend's scheme, host and port, with its proxy's, which name it in messages.
    pub(super) fn name(&self) -> String {
        let origin = self.target.url.origin().ascii_serialization();
        match self
            .target
            .proxy()
            .as_ref()
            .and_then(|proxy| proxy.uri().host())
        {
            Some(proxy) => format!("{origin} (through the proxy {proxy})"),
            None => origin,
        }
    }

    pub(super) async fn send(&self, request: Request) -> Outcome {
        match (&self.client, request) {
            (Client::Http(client), request) => http::send(client, &self.target, request).await,
            (Client::Grpc(client), Request::Spans(spans)) => {
                grpc::send(client.clone(), &self.target, spans).await
            }
            (Client::Grpc(_), Request::Score(_)) => {
                Outcome::Refused(Failure::new("takes no scores", "use Langfuse for those"))
            }
        }
    }
}
