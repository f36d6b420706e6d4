//! A plugin as a gRPC server, which brokers dial.
//!
//! Off loopback, the plugin refuses to start unless it uses TLS and can tell who its brokers are.

use std::{io, pin::pin, time::Duration};

use futures::{StreamExt, stream};
use hookwire_home::{
    channel::{Tls, root_cause, token_in},
    framing::{Messages, Methods, Served, response_body},
};
use hookwire_proto::{
    v1::{self, sidecar_service_server::SERVICE_NAME},
    wire,
};
use subtle::ConstantTimeEq;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tonic::{
    Request, Status,
    body::Body,
    metadata::MetadataMap,
    service::{Interceptor, interceptor::InterceptedService},
    transport::{self, Certificate, Identity, Server, ServerTlsConfig, server::TcpIncoming},
};

use super::{
    Plugin, ServeError, event::Reports, lane::Lane, leave::leave, log::log, outbound::Outbound,
    repeats::Repeats, runtime::on_own_thread,
};

const KEEPALIVE: Duration = Duration::from_secs(10);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

impl Plugin {
    /// Listens at `address`, with the token and the certificates that the environment names.
    pub(super) async fn listen_from_env(
        self,
        address: &str,
        stop: impl Future<Output = ()>,
    ) -> Result<(), ServeError> {
        let listener = TcpListener::bind(address)
            .await
            .map_err(|error| io::Error::other(format!("HOOKWIRE_LISTEN={address}: {error}")))?;
        log!("listening on {}", listener.local_addr()?);

        let token = token_in("HOOKWIRE")?;
        self.listen(listener, &token, Tls::from_env()?, stop).await
    }

    /// Serves each broker that dials `listener`, until `stop`. Off loopback, the plugin needs a
    /// certificate, and either a `token` or an authority that signs the brokers' certificates.
    pub async fn listen(
        mut self,
        listener: TcpListener,
        token: &str,
        tls: Tls,
        stop: impl Future<Output = ()>,
    ) -> Result<(), ServeError> {
        let authenticates_brokers = !token.is_empty() || tls.ca.is_some();
        let is_secure = tls.identity.is_some() && authenticates_brokers;
        if !is_secure && !listener.local_addr()?.ip().is_loopback() {
            return Err(ServeError::Io(io::Error::other(
                "off loopback a plugin must know its brokers; set HOOKWIRE_TLS_CERT and \
                 HOOKWIRE_TLS_KEY, and HOOKWIRE_TOKEN or HOOKWIRE_TLS_CA",
            )));
        }

        if tls.ca.is_some() && tls.identity.is_none() {
            log!(
                "HOOKWIRE_TLS_CA has no effect in clear text; set HOOKWIRE_TLS_CERT and \
                 HOOKWIRE_TLS_KEY"
            );
        }

        self.leaving = CancellationToken::new();
        let leaving = self.leaving.clone();
        let sidecar = Sidecar {
            plugin: self,
            reports: Reports::default(),
            repeats: Repeats::default(),
        };
        let service = InterceptedService::new(Served(sidecar), TokenCheck::new(token));
        let incoming = TcpIncoming::from(listener).with_nodelay(Some(true));
        let served = server(tls)
            .map_err(serve_error)?
            .add_service(service)
            // From then on the server takes no new stream, and ends with the last one.
            .serve_with_incoming_shutdown(incoming, leaving.cancelled());
        let mut served = pin!(served);
        tokio::select! {
            served = &mut served => served.map_err(serve_error),
            () = stop => leave(&leaving, served).await.unwrap_or(Ok(())).map_err(serve_error),
        }
    }
}

fn server(tls: Tls) -> Result<Server, transport::Error> {
    let server = Server::builder()
        .max_frame_size(wire::HTTP2_FRAME_BYTES)
        .initial_stream_window_size(wire::HTTP2_STREAM_WINDOW)
        .initial_connection_window_size(wire::HTTP2_CONNECTION_WINDOW)
        .http2_keepalive_interval(Some(KEEPALIVE));
    let Some((certificate, key)) = tls.identity else {
        return Ok(server);
    };

    let mut config = ServerTlsConfig::new()
        .identity(Identity::from_pem(certificate, key))
        .timeout(HANDSHAKE_TIMEOUT);
    if let Some(ca) = tls.ca {
        config = config.client_ca_root(Certificate::from_pem(ca));
    }
    server.tls_config(config)
}

fn serve_error(error: transport::Error) -> ServeError {
    ServeError::Io(io::Error::other(root_cause(&error)))
}

/// The value of a request's metadata, which is empty if the request lacks it.
fn metadata_value<'a>(metadata: &'a MetadataMap, name: &str) -> &'a [u8] {
    match metadata.get(name) {
        Some(value) => value.as_bytes(),
        None => &[],
    }
}

/// Refuses each request that lacks the plugin's token, if the plugin has one.
#[derive(Clone)]
struct TokenCheck {
    /// The `authorization` that a broker must send.
    expected: Option<String>,
}

impl TokenCheck {
    fn new(token: &str) -> Self {
        let expected = (!token.is_empty()).then(|| format!("Bearer {token}"));
        Self { expected }
    }
}

impl Interceptor for TokenCheck {
    fn call(&mut self, request: Request<()>) -> Result<Request<()>, Status> {
        let Some(expected) = &self.expected else {
            return Ok(request);
        };
        // The comparison takes constant time, so that its duration does not reveal the token.
        let given = metadata_value(request.metadata(), "authorization");
        if expected.as_bytes().ct_eq(given).into() {
            return Ok(request);
        }
        Err(Status::unauthenticated(
            "the plugin's token is missing or wrong; correct its `token`",
        ))
    }
}

/// The service that brokers call. All its streams share the reports and the repeats.
#[derive(Clone)]
struct Sidecar {
    plugin: Plugin,
    reports: Reports,
    repeats: Repeats,
}

impl Sidecar {
    async fn run_lane(
        self,
        lane: v1::Lane,
        mut inbound: Messages,
        outbound: Outbound,
    ) -> Result<(), ServeError> {
        let served = async move {
            let lane = Lane::new(&self.plugin, &self.reports, &self.repeats, lane);
            Ok(lane.run(&mut inbound, outbound).await?)
        };
        match lane {
            v1::Lane::Observer => on_own_thread("observer", served).await,
            v1::Lane::Invocations => on_own_thread("invocations", served).await,
            v1::Lane::Decisions | v1::Lane::Unspecified => served.await,
        }
    }
}

impl Methods for Sidecar {
    const NAME: &'static str = SERVICE_NAME;

    async fn call(self, method: &str, request: Request<Messages>) -> Result<Body, Status> {
        if method != "Serve" {
            return Err(Status::unimplemented("this plugin has no such method"));
        }
        let lane = match metadata_value(request.metadata(), wire::LANE_METADATA) {
            b"decisions" => v1::Lane::Decisions,
            b"observer" => v1::Lane::Observer,
            b"invocations" => v1::Lane::Invocations,
            _ => v1::Lane::Unspecified,
        };
        let (outbound, frames) = Outbound::open(&self.plugin, lane);
        let served = self.run_lane(lane, request.into_inner(), outbound);

        // The lane is polled as a part of the response that yields no frames, so that the lane ends
        // with the stream. Its result is ignored, since an error only means that the broker hung
        // up.
        let driver = stream::once(served).filter_map(|_| async { None });
        Ok(response_body(stream::select(frames.map(Ok), driver)))
    }
}
