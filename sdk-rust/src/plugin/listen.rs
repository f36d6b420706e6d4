//! A plugin as a gRPC server, which brokers dial.

use std::io;

use futures::{StreamExt, stream::BoxStream};
use hookwire_proto::{
    v1::{
        self, BrokerFrame, PluginFrame,
        sidecar_service_server::{SidecarService, SidecarServiceServer},
    },
    wire,
};
use subtle::ConstantTimeEq;
use tokio::net::TcpListener;
use tonic::{
    Request, Response, Status, Streaming,
    transport::{Certificate, Identity, Server, ServerTlsConfig, server::TcpIncoming},
};

use super::{
    Plugin, ServeError,
    event::Problems,
    lane::Lane,
    repeats::Repeats,
    serve::{greeting, on_own_thread},
};
use crate::channel::{Tls, root_cause, token_in};

#[derive(Clone)]
struct Sidecar {
    plugin: Plugin,
    /// The `authorization` that a broker must send, if any.
    bearer: Option<String>,
    problems: Problems,
    repeats: Repeats,
}

impl Plugin {
    pub(super) async fn listen_from_env(
        self,
        address: &str,
        stop: impl Future<Output = ()>,
    ) -> Result<(), ServeError> {
        let listener = TcpListener::bind(address).await;
        let listener = listener
            .map_err(|error| io::Error::other(format!("HOOKWIRE_LISTEN={address}: {error}")))?;
        eprintln!("listening on {}", listener.local_addr()?);
        self.listen(listener, &token_in("HOOKWIRE")?, Tls::from_env()?, stop)
            .await
    }

    /// Serves each broker that dials `listener`, until `stop`. Off loopback it needs a certificate, and either a `token`
    /// or an authority that signs the brokers' certificates.
    pub async fn listen(
        self,
        listener: TcpListener,
        token: &str,
        tls: Tls,
        stop: impl Future<Output = ()>,
    ) -> Result<(), ServeError> {
        let failed = |error: tonic::transport::Error| io::Error::other(root_cause(&error));
        let mut server = Server::builder()
            .max_frame_size(wire::HTTP2_FRAME_BYTES)
            .initial_stream_window_size(wire::HTTP2_STREAM_WINDOW)
            .initial_connection_window_size(wire::HTTP2_CONNECTION_WINDOW)
            .http2_keepalive_interval(Some(std::time::Duration::from_secs(10)));
        let is_guarded = tls.identity.is_some() && (!token.is_empty() || tls.ca.is_some());
        if !is_guarded && !listener.local_addr()?.ip().is_loopback() {
            let remedy =
                "set HOOKWIRE_TLS_CERT and HOOKWIRE_TLS_KEY, and HOOKWIRE_TOKEN or HOOKWIRE_TLS_CA";
            return Err(io::Error::other(format!(
                "off loopback a plugin must know its brokers; {remedy}"
            ))
            .into());
        }
        if let Some((cert, key)) = tls.identity {
            let config = ServerTlsConfig::new().identity(Identity::from_pem(cert, key));
            let config = tls
                .ca
                .iter()
                .map(Certificate::from_pem)
                .fold(config, ServerTlsConfig::client_ca_root);
            server = server
                .tls_config(config.timeout(std::time::Duration::from_secs(10)))
                .map_err(failed)?;
        }
        let bearer = (!token.is_empty()).then(|| format!("Bearer {token}"));
        let sidecar = Sidecar {
            plugin: self,
            bearer,
            problems: Problems::default(),
            repeats: Repeats::default(),
        };
        let service =
            SidecarServiceServer::new(sidecar).max_decoding_message_size(wire::MAX_FRAME_BYTES);
        let served = server
            .add_service(service)
            .serve_with_incoming(TcpIncoming::from(listener).with_nodelay(Some(true)));
        tokio::select! { served = served => Ok(served.map_err(failed)?), () = stop => Ok(()) }
    }
}

#[tonic::async_trait]
impl SidecarService for Sidecar {
    type ServeStream = BoxStream<'static, Result<PluginFrame, Status>>;

    async fn serve(
        &self,
        request: Request<Streaming<BrokerFrame>>,
    ) -> Result<Response<Self::ServeStream>, Status> {
        let metadata = |name| {
            request
                .metadata()
                .get(name)
                .map_or(&[][..], |value| value.as_bytes())
        };
        if self
            .bearer
            .as_ref()
            .is_some_and(|bearer| bearer.as_bytes().ct_ne(metadata("authorization")).into())
        {
            return Err(Status::unauthenticated(
                "the plugin's token is missing or wrong; correct its `token`",
            ));
        }
        let lane = match metadata(wire::LANE_METADATA) {
            b"decisions" => v1::Lane::Decisions,
            b"observer" => v1::Lane::Observer,
            _ => v1::Lane::Unspecified,
        };
        let ((outbound, frames), this) = (greeting(self.plugin.hello(lane)), self.clone());
        let conversation = async move {
            let lane = Lane::new(&this.plugin, &this.problems, &this.repeats, lane);
            Ok(lane.run(&mut request.into_inner(), outbound).await?)
        };
        let conversation = async move {
            if lane == v1::Lane::Observer {
                on_own_thread(conversation).await
            } else {
                conversation.await
            }
        };
        // The response drives it, so that it ends with the stream. An error is the broker's hanging up.
        let driver = futures::stream::once(conversation).filter_map(|_| async { None });
        Ok(Response::new(
            futures::stream::select(frames.map(Ok), driver).boxed(),
        ))
    }
}
