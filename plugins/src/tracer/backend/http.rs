//! OTLP over HTTP, and Langfuse's route for scores.

use std::io::Write;

use flate2::{Compression, write::GzEncoder};
use hookwire_sdk::Result;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceResponse;
use prost::Message;
use reqwest::{
    Certificate, Client, Identity, RequestBuilder, Response, StatusCode, header, redirect,
};

use super::{Failure, Outcome, Request, Target};
use crate::http_client::{USER_AGENT, innermost_cause, requested_pause};

const MAX_RESPONSE_BYTES: usize = 64 << 10;
/// Langfuse's route for scores, relative to its route for spans.
const SCORES_PATH: &str = "../../scores";
const CHECK_ADDRESS: &str = "check its address";

/// The client takes its proxies from the environment.
pub(super) fn client(target: &Target) -> Result<Client> {
    let mut builder = Client::builder()
        .timeout(target.timeout)
        // A redirect would take the keys elsewhere.
        .redirect(redirect::Policy::none())
        .default_headers(target.headers.clone())
        .user_agent(USER_AGENT);
    let authorities = Certificate::from_pem_bundle(&target.tls.authorities)?;
    builder = if target.tls.trusts_system {
        builder.tls_certs_merge(authorities)
    } else {
        builder.tls_certs_only(authorities)
    };
    if let Some(identity) = &target.tls.identity {
        builder = builder.identity(Identity::from_pem(identity)?);
    }
    builder
        .build()
        .map_err(|error| innermost_cause(&error).into())
}

pub(super) async fn send(client: &Client, target: &Target, request: Request) -> Outcome {
    let is_score = matches!(request, Request::Score(_));
    let (outcome, status) = post(client, target, request).await;
    // A proxy may pass only the route for spans. A score must not hold those up for ever.
    if is_score
        && let Some(
            status @ (StatusCode::FORBIDDEN
            | StatusCode::NOT_FOUND
            | StatusCode::METHOD_NOT_ALLOWED),
        ) = status
        && let (Outcome::Accepted { .. }, _) = post(client, target, Request::probe()).await
    {
        let cause = format!("takes spans, but answers {status} to a score");
        return Outcome::Refused(Failure::new(cause, "let /api/public/scores through"));
    }
    outcome
}

/// Also returns the status of the response, if there was one.
async fn post(client: &Client, target: &Target, request: Request) -> (Outcome, Option<StatusCode>) {
    let unreachable = |cause: &str| (Outcome::try_again(Failure::unreachable(cause)), None);
    let mut request = match build(client, target, request) {
        Ok(request) => request,
        Err(error) => return unreachable(&error.to_string()),
    };
    if let Some((user, password)) = &target.basic_auth {
        request = request.basic_auth(user, Some(password));
    }
    match request.send().await {
        Ok(response) => {
            let status = response.status();
            (read_outcome(response, target).await, Some(status))
        }
        Err(error) => unreachable(&innermost_cause(&error)),
    }
}

fn build(client: &Client, target: &Target, request: Request) -> Result<RequestBuilder> {
    let spans = match request {
        Request::Spans(spans) => spans,
        Request::Score(score) => {
            let request = client.post(target.url.join(SCORES_PATH)?);
            return Ok(request
                .header(header::CONTENT_TYPE, "application/json")
                .body(score));
        }
    };
    let mut request = client
        .post(target.url.clone())
        .header(header::CONTENT_TYPE, "application/x-protobuf");
    let mut body = spans.encode_to_vec();
    if target.is_gzipped {
        let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
        gzip.write_all(&body)?;
        body = gzip.finish()?;
        request = request.header(header::CONTENT_ENCODING, "gzip");
    }
    Ok(request.body(body))
}

async fn read_outcome(mut response: Response, target: &Target) -> Outcome {
    let mut body = Vec::new();
    while body.len() < MAX_RESPONSE_BYTES
        && let Ok(Some(chunk)) = response.chunk().await
    {
        body.extend(chunk);
    }
    let status = response.status();
    // A page for signing in answers any request with success. A server that wants TLS answers any
    // request with 400, and says why. Neither has looked at the spans.
    let text = String::from_utf8_lossy(&body);
    if status == StatusCode::BAD_REQUEST && text.contains("HTTPS") {
        return Outcome::try_again(Failure::new(
            "wants HTTPS",
            "begin its address with https://",
        ));
    }
    let would_settle = status.is_success() || status == StatusCode::BAD_REQUEST;
    if would_settle && text.trim_start().starts_with('<') {
        return Outcome::try_again(Failure::new("answers with a web page", CHECK_ADDRESS));
    }
    if !status.is_success() {
        return read_failure(&response, target);
    }
    // Langfuse answers in JSON, which does not decode, and has nothing more to say.
    Outcome::of_response(ExportTraceServiceResponse::decode(body.as_slice()).unwrap_or_default())
}

fn read_failure(response: &Response, target: &Target) -> Outcome {
    let status = response.status();
    let answers = |remedy| Failure::new(format!("answers {status}"), remedy);
    let failure = match status {
        StatusCode::PAYLOAD_TOO_LARGE => return Outcome::Refused(Failure::too_large()),
        StatusCode::BAD_REQUEST | StatusCode::UNPROCESSABLE_ENTITY => {
            return Outcome::Refused(answers("check its address, and read its log"));
        }
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Failure::new(
            format!("rejects the keys ({status})"),
            target.dialect.remedy_for_keys(),
        ),
        StatusCode::PROXY_AUTHENTICATION_REQUIRED => answers("check the proxy's password"),
        StatusCode::TOO_MANY_REQUESTS => answers("raise its limit, or lower `sample_rate`"),
        _ if status.is_server_error() => answers("read its log, or its provider's status page"),
        _ if target.url.path() == "/" => answers("add `/v1/traces` to its address"),
        _ => answers(CHECK_ADDRESS),
    };
    Outcome::TryAgain(failure, requested_pause(response).unwrap_or_default())
}
