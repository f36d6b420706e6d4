//! OTLP over gRPC.

use hookwire_sdk::Result;
use hyper_util::client::legacy::connect::{HttpConnector, proxy::Tunnel};
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTraceServiceRequest, trace_service_client::TraceServiceClient,
};
use tokio::time::timeout;
use tonic::{
    Code, Status,
    codec::CompressionEncoding,
    metadata::MetadataMap,
    transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity},
};
use tonic_types::StatusExt;

use super::{Failure, Outcome, Target};
use crate::http_client::{MAX_RETRY_AFTER, USER_AGENT, innermost_cause};

pub(super) type Client = TraceServiceClient<Channel>;

/// The client connects at its first request, and again whenever it has to.
pub(super) fn client(target: &Target) -> Result<Client> {
    let mut endpoint = Endpoint::from_shared(target.url.to_string())?
        .connect_timeout(target.timeout)
        .user_agent(USER_AGENT)?;
    if target.url.scheme() == "https" {
        endpoint = endpoint
            .tls_config(tls(target))
            .map_err(|error| innermost_cause(&error))?;
    }
    let channel = match target.proxy() {
        Some(proxy) => {
            let mut tunnel = Tunnel::new(proxy.uri().clone(), HttpConnector::new());
            if let Some(credentials) = proxy.basic_auth() {
                tunnel = tunnel.with_auth(credentials.clone());
            }
            endpoint.connect_with_connector_lazy(tunnel)
        }
        None => endpoint.connect_lazy(),
    };
    let client = Client::new(channel).accept_compressed(CompressionEncoding::Gzip);
    Ok(if target.is_gzipped {
        client.send_compressed(CompressionEncoding::Gzip)
    } else {
        client
    })
}

fn tls(target: &Target) -> ClientTlsConfig {
    let authorities = Certificate::from_pem(&target.tls.authorities);
    let mut tls = ClientTlsConfig::new().ca_certificate(authorities);
    if target.tls.trusts_system {
        tls = tls.with_native_roots();
    }
    if let Some(identity) = &target.tls.identity {
        tls = tls.identity(Identity::from_pem(identity, identity));
    }
    tls
}

pub(super) async fn send(
    mut client: Client,
    target: &Target,
    spans: ExportTraceServiceRequest,
) -> Outcome {
    let mut request = tonic::Request::new(spans);
    *request.metadata_mut() = MetadataMap::from_headers(target.headers.clone());
    match timeout(target.timeout, client.export(request)).await {
        Ok(Ok(response)) => Outcome::of_response(response.into_inner()),
        Ok(Err(status)) => read_failure(&status, target),
        Err(_) => Outcome::try_again(Failure::unreachable("operation timed out")),
    }
}

fn read_failure(status: &Status, target: &Target) -> Outcome {
    // A status with a cause was made on this side, and is no answer of the backend's.
    if std::error::Error::source(status).is_some() {
        let cause = format!("is unreachable over gRPC ({})", innermost_cause(status));
        let remedy =
            "check its address and port, which is often 4317, whether it has TLS, and any proxy";
        return Outcome::try_again(Failure::new(cause, remedy));
    }
    let code = status.code();
    let answers = |remedy| Failure::new(format!("answers {code:?}"), remedy);
    let failure = match code {
        // gRPC has no code of its own for a message that is too large.
        Code::ResourceExhausted | Code::OutOfRange if status.message().contains("large") => {
            return Outcome::Refused(Failure::too_large());
        }
        Code::InvalidArgument => return Outcome::Refused(answers("read its log")),
        Code::Unauthenticated | Code::PermissionDenied => Failure::new(
            format!("rejects the keys ({code:?})"),
            target.dialect.remedy_for_keys(),
        ),
        Code::Unimplemented => answers("check its address, and whether it takes gzip"),
        _ => answers("read its log, or its provider's status page"),
    };
    let pause = status
        .get_details_retry_info()
        .and_then(|info| info.retry_delay);
    Outcome::TryAgain(failure, pause.unwrap_or_default().min(MAX_RETRY_AFTER))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tonic_types::ErrorDetails;

    use super::*;
    use crate::tracer::backend::Dialect;

    #[test]
    fn only_an_answer_about_the_spans_refuses_them() {
        let target = Target::new(Dialect::GenAi, "http://collector".parse().unwrap());
        let pause = |status| match read_failure(&status, &target) {
            Outcome::TryAgain(_, pause) => Some(pause.as_secs()),
            _ => None,
        };
        let in_a_while = ErrorDetails::with_retry_info(Some(Duration::from_secs(7)));
        for (status, wanted) in [
            (Status::invalid_argument(""), None),
            (
                Status::resource_exhausted("received message larger than max"),
                None,
            ),
            (Status::resource_exhausted("over quota"), Some(0)),
            (Status::unauthenticated(""), Some(0)),
            (Status::internal(""), Some(0)),
            (
                Status::with_error_details(Code::Unavailable, "", in_a_while),
                Some(7),
            ),
        ] {
            assert_eq!(pause(status), wanted);
        }
    }
}
