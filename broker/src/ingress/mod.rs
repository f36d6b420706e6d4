//! The broker's three gRPC services, and the middleware and tuning that they share.

mod admin;
mod callers;
mod deciding;
mod gateway;
mod lobby;
mod plugin;
mod sockets;

use std::{io, net::Ipv4Addr, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use futures::{Stream, StreamExt};
use hookwire_proto::{
    DESCRIPTORS,
    encoded::PluginServiceServer,
    v1::{admin_service_server::AdminServiceServer, gateway_service_server::GatewayServiceServer},
    wire,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, UnixListener},
};
use tokio_rustls::TlsAcceptor;
use tokio_stream::wrappers::UnixListenerStream;
use tokio_util::sync::CancellationToken;
use tonic::{
    service::{InterceptorLayer, LayerExt, Routes},
    transport::{
        Server,
        server::{Connected, TcpIncoming},
    },
};
use tonic_health::ServingStatus;

use crate::{
    config::{Config, Transport},
    control::Control,
    launch::Fleet,
};
use callers::Identify;
pub(crate) use lobby::{Guest, Lobby};
pub(crate) use sockets::{Claim, Inherited, check_paths};

const STREAMS_PER_CONNECTION: u32 = 8192;

/// Serves one of the three services on its Unix socket.
pub(crate) async fn serve_socket(
    service: &'static str,
    control: Arc<Control>,
    listener: UnixListener,
) -> Result<()> {
    let (server, connections) = (
        Service::new(service, &control, None),
        accepted(UnixListenerStream::new(listener)),
    );
    // Only there may a caller lack a token.
    if service == "plugin" {
        server.serve(through_lobby(connections)).await
    } else {
        server.serve(connections).await
    }
}

/// The same on TCP, with the certificate of whichever configuration is in force.
pub(crate) async fn serve_tcp(
    service: &'static str,
    control: Arc<Control>,
    listener: TcpListener,
) -> Result<()> {
    let (server, connections) = (
        Service::new(service, &control, Some(service)),
        tcp_connections(listener),
    );
    let tls = move || control.table().config.listen.door(service).tls.clone();
    if tls().is_none() {
        return server.serve(connections).await;
    }
    let handshakes = connections.map(move |guest| {
        let handshake = tls().map(|config| TlsAcceptor::from(config).accept(guest));
        async {
            handshake?
                .await
                .inspect_err(|error| tracing::debug!(%error, "a TLS handshake failed"))
                .ok()
        }
    });
    server
        .serve(
            handshakes
                .buffer_unordered(2 * lobby::MAX_WAITING)
                .filter_map(std::future::ready),
        )
        .await
}

/// Starts a plugin service on loopback, if `transport: tcp` needs one and there is none yet.
pub(crate) fn serve_loopback(fleet: &Arc<Fleet>, config: &Config) -> Result<()> {
    if fleet.loopback.get().is_none()
        && config
            .plugins()
            .any(|plugin| plugin.transport == Transport::Tcp)
    {
        let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))
            .context("cannot listen on loopback")?;
        listener.set_nonblocking(true)?;
        let (address, connections) = (
            listener.local_addr()?,
            tcp_connections(TcpListener::from_std(listener)?),
        );
        fleet.loopback.get_or_init(|| address);
        let served = Service::for_plugins(fleet, config).serve(connections);
        tokio::spawn(async {
            served
                .await
                .inspect_err(|error| tracing::error!(%error, "the loopback service ended"))
        });
    }
    Ok(())
}

pub(crate) fn tcp_connections(
    listener: TcpListener,
) -> impl Stream<Item = Guest<tokio::net::TcpStream>> {
    // Without this, small frames wait 40 ms for one another.
    through_lobby(accepted(
        TcpIncoming::from(listener).with_nodelay(Some(true)),
    ))
}

fn through_lobby<Io>(connections: impl Stream<Item = Io>) -> impl Stream<Item = Guest<Io>> {
    let mut lobby = Lobby::default();
    connections.map(move |io| lobby.enter(io))
}

/// Out of descriptors, `accept` fails again at once. A pause keeps that from spinning.
fn accepted<Io>(attempts: impl Stream<Item = io::Result<Io>>) -> impl Stream<Item = Io> {
    attempts.filter_map(|accepted| async move {
        if let Err(error) = &accepted {
            tracing::warn!(%error, "cannot accept a connection");
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
        accepted.ok()
    })
}

struct Service {
    full_name: &'static str,
    routes: Routes,
    /// A peer that answers no ping for this long is disconnected.
    unresponsive: Duration,
    /// After this it takes no new requests, and ends with the last old one.
    stopping: CancellationToken,
}

impl Service {
    fn new(service: &str, control: &Arc<Control>, tokens_of: Option<&'static str>) -> Self {
        let identify = InterceptorLayer::new(Identify {
            control: Arc::clone(control),
            tokens_of,
        });
        let (table, control) = (control.table(), Arc::clone(control));
        let (full_name, stopping, routes) = match service {
            "gateway" => {
                let stopping = control.stopping.clone();
                let server = GatewayServiceServer::new(gateway::Gateway(control));
                let server =
                    identify.named_layer(server.max_decoding_message_size(wire::MAX_FRAME_BYTES));
                ("hookwire.v1.GatewayService", stopping, Routes::new(server))
            }
            "admin" => {
                let server = identify.named_layer(AdminServiceServer::new(admin::Admin(control)));
                (
                    "hookwire.v1.AdminService",
                    CancellationToken::new(),
                    Routes::new(server),
                )
            }
            _ => return Self::for_plugins(&table.fleet, &table.config),
        };
        Self {
            full_name,
            routes,
            unresponsive: table.config.limits.unresponsive,
            stopping,
        }
    }

    fn for_plugins(fleet: &Arc<Fleet>, config: &Config) -> Self {
        let server = PluginServiceServer::new(plugin::Plugins(Arc::clone(fleet)));
        let authenticate = InterceptorLayer::new(plugin::Authenticate(Arc::clone(fleet)));
        Self {
            full_name: "hookwire.v1.PluginService",
            routes: Routes::new(
                authenticate.named_layer(server.max_decoding_message_size(wire::MAX_FRAME_BYTES)),
            ),
            unresponsive: config.limits.unresponsive,
            stopping: CancellationToken::new(),
        }
    }

    /// Serves it with gRPC health and reflection.
    async fn serve<Io>(self, connections: impl Stream<Item = Io>) -> Result<()>
    where
        Io: AsyncRead + AsyncWrite + Connected + Unpin + Send + 'static,
    {
        let Self {
            full_name: name,
            routes,
            unresponsive,
            stopping,
        } = self;
        let (health, health_service) = tonic_health::server::health_reporter();
        health
            .set_service_status(name, ServingStatus::Serving)
            .await;
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
                .with_service_name(name)
                .with_service_name("grpc.health.v1.Health")
        };
        let routes = routes.add_service(health_service);
        let routes = routes
            .add_service(reflection().build_v1()?)
            .add_service(reflection().build_v1alpha()?);

        let connections = connections.map(Ok::<_, io::Error>);
        let stopped = async {
            stopping.cancelled().await;
            health
                .set_service_status("", ServingStatus::NotServing)
                .await;
            health
                .set_service_status(name, ServingStatus::NotServing)
                .await;
        };
        Server::builder()
            .max_frame_size(wire::HTTP2_FRAME_BYTES)
            .initial_stream_window_size(wire::HTTP2_STREAM_WINDOW)
            .initial_connection_window_size(wire::HTTP2_CONNECTION_WINDOW)
            .http2_keepalive_interval(Some(unresponsive / 3))
            .http2_keepalive_timeout(Some(unresponsive * 2 / 3))
            .max_concurrent_streams(STREAMS_PER_CONNECTION)
            // A unary caller that gives up resets its stream. Many doing so must not cost the others their connection.
            .http2_max_pending_accept_reset_streams(Some(STREAMS_PER_CONNECTION as usize))
            .trace_fn(|request| tracing::debug_span!("grpc", method = ?request.uri().path()))
            .layer(tower::limit::ConcurrencyLimitLayer::new(
                STREAMS_PER_CONNECTION as usize,
            ))
            .add_routes(routes)
            .serve_with_incoming_shutdown(connections, stopped)
            .await?;
        Ok(())
    }
}
