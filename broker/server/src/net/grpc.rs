//! A gRPC server for one listener's services, with health checks and reflection beside them.
//!
//! A request passes these tower layers, from the outside in:
//!
//! | Layer | Job | Added by |
//! |---|---|---|
//! | tracing | puts the request in a `grpc` span, if the log has the level `debug` | this file |
//! | load shedding | answers `RESOURCE_EXHAUSTED` while the next layer is full | this file |
//! | concurrency limit | counts the requests that have no response yet | this file |
//! | authentication | checks the token, and attaches the caller | each service |
//!
//! Health checks and reflection pass only the first three, so a probe needs no token.

use std::{io, time::Duration};

use anyhow::Result;
use futures::{Stream, StreamExt, stream::BoxStream};
use hookwire_core::access::TokenDigest;
use hookwire_proto::wire;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::sync::CancellationToken;
use tonic::{
    Request,
    body::Body,
    codegen::http,
    service::Routes,
    transport::{Server, server::Connected},
};
use tonic_health::ServingStatus;
use tower::ServiceBuilder;
use tower_http::trace::TraceLayer;
use tracing::Level;

use super::{connection::Connection, reflection};

const MAX_STREAMS_PER_CONNECTION: u32 = 8192;
/// How many requests one listener works on at once. A stream counts only until its response's
/// headers are sent. One profile can hold at most 12,288 of these: 4,096 decisions, and 8,192
/// events that wait for the store. So it takes several flooding profiles to have a request refused
/// here.
const MAX_REQUESTS: usize = 32_768;

pub(crate) struct GrpcServer {
    /// The services' names in the protocol, as in `hookwire.v1.AdminService`.
    pub(crate) names: &'static [&'static str],
    /// The services, within their own layers.
    pub(crate) routes: Routes,
    /// A peer that answers no ping for this long is disconnected.
    pub(crate) unresponsive: Duration,
    /// Once this is cancelled, the server takes no new request, and ends with the last old one.
    pub(crate) stopping: CancellationToken,
}

impl GrpcServer {
    pub(crate) async fn serve<Io>(
        self,
        connections: impl Stream<Item = Io> + Send + 'static,
    ) -> Result<()>
    where
        Io: AsyncRead + AsyncWrite + Connected + Unpin + Send + 'static,
    {
        let connections = connections.map(Connection::new).boxed();
        self.serve_up_to(MAX_REQUESTS, connections).await
    }

    async fn serve_up_to(
        self,
        max_requests: usize,
        connections: BoxStream<'static, Connection>,
    ) -> Result<()> {
        let (health, health_service) = tonic_health::server::health_reporter();
        for name in self.names {
            health
                .set_service_status(name, ServingStatus::Serving)
                .await;
        }
        let routes = reflection::add_to(self.routes.add_service(health_service), self.names);

        // The layer only makes the span. A refused request is the caller's to report, not the
        // log's.
        let trace = TraceLayer::new_for_grpc()
            .make_span_with(|request: &http::Request<Body>| {
                tracing::debug_span!("grpc", method = ?request.uri().path())
            })
            .on_request(())
            .on_response(())
            .on_eos(())
            .on_failure(());
        // A span has a cost for each frame of a stream, even if the log leaves the span out.
        let trace = tracing::enabled!(Level::DEBUG).then(|| {
            ServiceBuilder::new()
                .map_response(|response: http::Response<_>| response.map(Body::new))
                .layer(trace)
        });
        let layers = ServiceBuilder::new()
            .option_layer(trace)
            .load_shed()
            .concurrency_limit(max_requests);

        let stopped = async {
            self.stopping.cancelled().await;
            // The empty name stands for the whole server.
            for name in [""].iter().chain(self.names) {
                health
                    .set_service_status(name, ServingStatus::NotServing)
                    .await;
            }
        };
        let connections = connections.map(Ok::<_, io::Error>);
        Server::builder()
            .max_frame_size(wire::HTTP2_FRAME_BYTES)
            .initial_stream_window_size(wire::HTTP2_STREAM_WINDOW)
            .initial_connection_window_size(wire::HTTP2_CONNECTION_WINDOW)
            .http2_keepalive_interval(Some(self.unresponsive / 3))
            .http2_keepalive_timeout(Some(self.unresponsive * 2 / 3))
            .max_concurrent_streams(MAX_STREAMS_PER_CONNECTION)
            // A unary caller that gives up resets its stream. Many of them doing so must not cost
            // the other callers their connection.
            .http2_max_pending_accept_reset_streams(Some(MAX_STREAMS_PER_CONNECTION as usize))
            .layer(layers)
            .add_routes(routes)
            .serve_with_incoming_shutdown(connections, stopped)
            .await?;
        Ok(())
    }
}

/// Returns the digest of the token in a request's `authorization: Bearer TOKEN`.
pub(crate) fn bearer_token(request: &Request<()>) -> Option<TokenDigest> {
    let header = request.metadata().get("authorization")?.to_str().ok()?;
    let (scheme, token) = header.split_once(' ')?;
    let is_bearer = scheme.eq_ignore_ascii_case("bearer");
    is_bearer.then(|| TokenDigest::of(token.trim()))
}

#[cfg(test)]
mod tests {
    use std::{convert::Infallible, future::pending, sync::Arc};

    use hookwire_home::channel;
    use hookwire_proto::v1::{StatusRequest, admin_service_client::AdminServiceClient};
    use tokio::{net::UnixListener, sync::Semaphore};
    use tonic::Code;

    use super::*;
    use crate::net::unix_connections;

    #[tokio::test]
    async fn a_request_beyond_the_limit_is_refused_and_does_not_wait() {
        let folder = tempfile::tempdir().unwrap();
        let socket = folder.path().join("socket");
        let listener = UnixListener::bind(&socket).unwrap();
        // The service counts its requests, and answers none.
        let arrived = Arc::new(Semaphore::new(0));
        let counter = Arc::clone(&arrived);
        let hanging = tower::service_fn(move |_: http::Request<axum::body::Body>| {
            counter.add_permits(1);
            pending::<Result<http::Response<Body>, Infallible>>()
        });
        let server = GrpcServer {
            names: &["hookwire.v1.AdminService"],
            routes: axum::Router::new().fallback_service(hanging).into(),
            unresponsive: Duration::from_secs(600),
            stopping: CancellationToken::new(),
        };
        tokio::spawn(
            server.serve_up_to(3, unix_connections(listener).map(Connection::new).boxed()),
        );

        let connection = channel::Connection::new(format!("unix://{}", socket.display()), "");
        let client = AdminServiceClient::new(connection.dial().await.unwrap());
        for _ in 0..3 {
            let mut client = client.clone();
            tokio::spawn(async move { client.status(StatusRequest::default()).await });
        }
        let _all = arrived.acquire_many(3).await.unwrap();

        // The limit is the listener's, so another connection does not escape it.
        let mut other = AdminServiceClient::new(connection.dial().await.unwrap());
        let refused = other.status(StatusRequest::default()).await.unwrap_err();
        assert_eq!(refused.code(), Code::ResourceExhausted);
    }
}
