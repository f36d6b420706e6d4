//! OTLP over HTTP: batches by size, and retries as the specification has them.

use std::{
    collections::BTreeMap,
    error::Error,
    io::Write,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::{Duration, SystemTime},
};

use flate2::{Compression, write::GzEncoder};
use hookwire_sdk::{Hold, Profile, Result, proto::wire};
use opentelemetry_proto::tonic::{
    collector::trace::v1::{ExportTraceServiceRequest, ExportTraceServiceResponse},
    common::v1::InstrumentationScope,
    resource::v1::Resource,
    trace::v1::{self as otlp, ResourceSpans, ScopeSpans},
};
use parking_lot::Mutex;
use prost::Message;
use reqwest::{Certificate, Client, Identity, StatusCode, header, redirect};
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, sleep, timeout_at},
};

use super::{
    settings::{Dialect, Settings, Target},
    span::{Attributes, Span},
};

/// A batch is sent at either of these, or after the delay. With one more span it is still under Langfuse's 5 MB.
const BATCH_BYTES: usize = 1 << 20;
/// This counts for all of a process's batches together. Their events are unacknowledged, and if they filled the broker's
/// window, nothing would move until the delay had passed.
const BATCH_SPANS: usize = 128;
const BATCH_DELAY: Duration = Duration::from_millis(500);
const MAX_BACKOFF: Duration = Duration::from_secs(15);
const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);
const MAX_RESPONSE_BYTES: usize = 64 << 10;

/// What is wrong with each of a profile's backends, as one line for `status`.
#[derive(Clone)]
pub(super) struct Problems(Arc<Profile>, Arc<Mutex<BTreeMap<Dialect, String>>>);

impl Problems {
    pub(super) fn new(profile: &Arc<Profile>) -> Self {
        Self(Arc::clone(profile), Arc::default())
    }

    fn set(&self, backend: Dialect, problem: Option<String>) {
        let mut problems = self.1.lock();
        if problems.get(&backend) != problem.as_ref() {
            eprintln!(
                "{}: {}",
                self.0.name(),
                problem
                    .as_deref()
                    .unwrap_or("the backend takes spans again")
            );
            problems.remove(&backend);
            problems.extend(problem.map(|problem| (backend, problem)));
            self.0.report_problem(Some(
                &problems.values().cloned().collect::<Vec<_>>().join("; "),
            ));
        }
    }
}

/// A span, and the events that stay unacknowledged until it has been sent.
type Outgoing = (otlp::Span, Vec<Hold>);

enum Order {
    Send(Box<Outgoing>),
    Flush(oneshot::Sender<()>),
}

/// The way to one backend.
#[derive(Clone)]
pub(super) struct Exporter {
    dialect: Dialect,
    settings: Arc<Settings>,
    orders: mpsc::Sender<Order>,
}

impl Exporter {
    pub(super) fn start(
        target: Target,
        settings: Arc<Settings>,
        problems: Problems,
    ) -> Result<Self> {
        let ((orders, waiting), dialect) = (mpsc::channel(BATCH_SPANS), target.dialect);
        tokio::spawn(
            Backend {
                client: client(&target)?,
                target,
                settings: Arc::clone(&settings),
                problems,
            }
            .run(waiting),
        );
        Ok(Self {
            dialect,
            settings,
            orders,
        })
    }

    /// Waits while a batch is being tried and another is ready.
    pub(super) async fn send(&self, spans: &[Span]) -> Result<()> {
        for span in spans {
            let holds = span.evidence.iter().map(|(hold, _)| hold.clone()).collect();
            self.orders
                .send(Order::Send(Box::new((
                    span.to_otlp(self.dialect, &self.settings),
                    holds,
                ))))
                .await?;
        }
        Ok(())
    }

    pub(super) async fn flush(&self) -> Result<()> {
        let (flushed, done) = oneshot::channel();
        self.orders.send(Order::Flush(flushed)).await?;
        Ok(done.await?)
    }
}

#[allow(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but the alternative takes minutes longer to build"
)]
fn client(target: &Target) -> Result<Client> {
    // This fails only if it has been done already.
    drop(rustls::crypto::ring::default_provider().install_default());
    // A redirect would take the keys elsewhere.
    let mut client = Client::builder()
        .timeout(target.timeout)
        .redirect(redirect::Policy::none())
        .default_headers(target.headers.clone());
    if target.authorities.is_some() || target.url.scheme() == "http" {
        client = client.tls_certs_only(Certificate::from_pem_bundle(
            target.authorities.as_deref().unwrap_or_default(),
        )?);
    }
    if let Some(identity) = &target.identity {
        client = client.identity(Identity::from_pem(identity)?);
    }
    client
        .user_agent(concat!("hookwire/", env!("CARGO_PKG_VERSION")))
        .build()
        .map_err(|error| cause(&error).into())
}

/// The innermost cause. The outer ones quote the URL, which may hold credentials.
fn cause(error: &reqwest::Error) -> String {
    std::iter::successors(error.source(), |&error| error.source())
        .last()
        .map_or("the request failed".to_owned(), ToString::to_string)
}

enum Outcome {
    /// With a warning, if some spans were rejected.
    Accepted(Option<String>),
    TryAgain(String, Option<Duration>),
    TooLarge,
    Refused(String),
}

struct Backend {
    target: Target,
    client: Client,
    settings: Arc<Settings>,
    problems: Problems,
}

impl Backend {
    async fn run(self, mut orders: mpsc::Receiver<Order>) {
        static GATHERED: AtomicUsize = AtomicUsize::new(0);
        while let Some(first) = orders.recv().await {
            let (mut batch, mut bytes, mut next, due) =
                (Vec::new(), 0, Some(first), Instant::now() + BATCH_DELAY);
            while let Some(Order::Send(outgoing)) =
                next.take_if(|order| matches!(order, Order::Send(_)))
            {
                bytes += outgoing.0.encoded_len();
                batch.push(*outgoing);
                if GATHERED.fetch_add(1, Ordering::Relaxed) + 1 < BATCH_SPANS && bytes < BATCH_BYTES
                {
                    next = timeout_at(due, orders.recv()).await.ok().flatten();
                }
            }
            GATHERED.fetch_sub(batch.len(), Ordering::Relaxed);
            self.deliver(batch).await;
            if let Some(Order::Flush(flushed)) = next {
                flushed.send(()).unwrap_or_default();
            }
        }
    }

    /// Returns when each span has been accepted or refused for good, however long that takes.
    async fn deliver(&self, batch: Vec<Outgoing>) {
        let (mut parts, mut backoff) = (vec![batch], Duration::from_millis(500));
        let backend = self.target.url.origin().ascii_serialization();
        while let Some(mut part) = parts.pop().filter(|part| !part.is_empty()) {
            let outcome = self
                .post(&part)
                .await
                .unwrap_or_else(|error| Outcome::Refused(error.to_string()));
            let report = |problem: Option<String>| {
                self.problems.set(
                    self.target.dialect,
                    problem.map(|it| format!("{backend} {it}")),
                )
            };
            let refusal = match outcome {
                Outcome::Accepted(warning) => {
                    if self.settings.is_debug {
                        eprintln!("sent {} spans to {backend}", part.len());
                    }
                    report(warning);
                    continue;
                }
                Outcome::TryAgain(why, after) => {
                    report(Some(format!(
                        "{why}; trying again, while the backlog waits in the broker"
                    )));
                    sleep(
                        after
                            .unwrap_or_default()
                            .max(backoff.mul_f64(0.5 + fastrand::f64() / 2.0)),
                    )
                    .await;
                    backoff = (backoff * 2).min(MAX_BACKOFF);
                    parts.push(part);
                    continue;
                }
                Outcome::TooLarge if part.len() > 1 => {
                    parts.extend([part.split_off(part.len() / 2), part]);
                    continue;
                }
                Outcome::TooLarge => "finds a single span too large; lower `max_chars`".to_owned(),
                Outcome::Refused(why) => why,
            };
            report(Some(format!("{refusal}; those spans are lost")));
            part.iter()
                .flat_map(|(_, holds)| holds)
                .for_each(Hold::fail);
        }
    }

    async fn post(&self, spans: &[Outgoing]) -> Result<Outcome> {
        let mut request = self
            .client
            .post(self.target.url.clone())
            .header(header::CONTENT_TYPE, "application/x-protobuf");
        if let Some((user, password)) = &self.target.basic_auth {
            request = request.basic_auth(user, Some(password));
        }
        let mut body = self.encode(spans);
        if self.target.is_gzipped {
            let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
            gzip.write_all(&body)?;
            (body, request) = (
                gzip.finish()?,
                request.header(header::CONTENT_ENCODING, "gzip"),
            );
        }
        let mut response = match request.body(body).send().await {
            Ok(response) => response,
            Err(error) => {
                return Ok(Outcome::TryAgain(
                    format!("is unreachable ({})", cause(&error)),
                    None,
                ));
            }
        };
        let (status, after) = (
            response.status(),
            response.headers().get(header::RETRY_AFTER),
        );
        let after = after.and_then(|after| retry_after(after.to_str().ok()?, SystemTime::now()));
        Ok(match status.as_u16() {
            200..300 => {
                let mut body = Vec::new();
                while let Ok(Some(chunk)) = if body.len() < MAX_RESPONSE_BYTES {
                    response.chunk().await
                } else {
                    Ok(None)
                } {
                    body.extend(chunk);
                }
                // Langfuse answers in JSON, which says nothing more.
                let partial = ExportTraceServiceResponse::decode(body.as_slice())
                    .ok()
                    .and_then(|it| it.partial_success);
                let partial = partial.filter(|partial| {
                    partial.rejected_spans > 0 || !partial.error_message.is_empty()
                });
                Outcome::Accepted(partial.map(|it| {
                    format!(
                        "rejected {} spans: {}",
                        it.rejected_spans,
                        wire::cut(it.error_message, 200)
                    )
                }))
            }
            429 | 502..=504 => Outcome::TryAgain(format!("answers {status}"), after),
            _ if status == StatusCode::PAYLOAD_TOO_LARGE => Outcome::TooLarge,
            401 | 403 => Outcome::Refused(format!(
                "rejects the keys ({status}), so check them and the region"
            )),
            _ => Outcome::Refused(format!("answers {status}")),
        })
    }

    fn encode(&self, spans: &[Outgoing]) -> Vec<u8> {
        let mut attributes = Attributes::default();
        self.settings
            .resource
            .iter()
            .for_each(|(key, value)| attributes.set(key, value.as_str()));
        let scope = InstrumentationScope {
            name: "hookwire".to_owned(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            ..Default::default()
        };
        let spans = ScopeSpans {
            scope: Some(scope),
            spans: spans.iter().map(|(span, _)| span.clone()).collect(),
            ..Default::default()
        };
        let resource = Some(Resource {
            attributes: attributes.0,
            ..Resource::default()
        });
        ExportTraceServiceRequest {
            resource_spans: vec![ResourceSpans {
                resource,
                scope_spans: vec![spans],
                ..Default::default()
            }],
        }
        .encode_to_vec()
    }
}

/// The header holds seconds or a date.
fn retry_after(header: &str, now: SystemTime) -> Option<Duration> {
    let until_date = || {
        httpdate::parse_http_date(header)
            .ok()?
            .duration_since(now)
            .ok()
    };
    header
        .trim()
        .parse()
        .ok()
        .map(Duration::from_secs)
        .or_else(until_date)
        .map(|wait| wait.min(MAX_RETRY_AFTER))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date_and_is_bounded() {
        let waits = ["7", "Thu, 01 Jan 1970 00:01:00 GMT", "99999999999", "soon"]
            .map(|it| retry_after(it, SystemTime::UNIX_EPOCH));
        assert_eq!(
            waits,
            [Some(7), Some(60), Some(3600), None].map(|seconds| seconds.map(Duration::from_secs))
        );
    }
}
