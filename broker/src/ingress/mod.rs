//! The broker's three gRPC services, and the middleware and tuning that they share.

mod admin;
mod deciding;
mod gateway;
mod plugin;
mod sockets;

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use futures::{Stream, StreamExt};
use hookwire_proto::{
    DESCRIPTORS,
    encoded::PluginServiceServer,
    v1::{admin_service_server::AdminServiceServer, gateway_service_server::GatewayServiceServer},
    wire,
};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::sync::CancellationToken;
use tonic::{
    service::{InterceptorLayer, LayerExt, Routes},
    transport::{Server, server::Connected},
};
use tonic_health::ServingStatus;

use crate::{delivery::Dispatcher, launch::Fleet, routing::Router};
pub(crate) use sockets::{Claim, check_paths};

const STREAMS_PER_CONNECTION: u32 = 8192;

/// A gRPC service, by its full name.
pub(crate) struct Service(&'static str, Routes);

pub(crate) fn gateway(router: Router, dispatcher: Arc<Dispatcher>, stopping: CancellationToken) -> Service {
    let service = GatewayServiceServer::new(gateway::Gateway { router, dispatcher, stopping });
    Service("hookwire.v1.GatewayService", Routes::new(service.max_decoding_message_size(wire::MAX_FRAME_BYTES)))
}

pub(crate) fn plugin(fleet: Arc<Fleet>) -> Service {
    let service =
        PluginServiceServer::new(plugin::Plugins(Arc::clone(&fleet))).max_decoding_message_size(wire::MAX_FRAME_BYTES);
    Service(
        "hookwire.v1.PluginService",
        Routes::new(InterceptorLayer::new(plugin::Authenticate(fleet)).named_layer(service)),
    )
}

pub(crate) fn admin(router: Router) -> Service {
    Service("hookwire.v1.AdminService", Routes::new(AdminServiceServer::new(admin::Admin(router))))
}

impl Service {
    /// Serves it with gRPC health and reflection. After `stopping` it takes no new requests, and ends with the last old one.
    /// A peer that answers no ping for `unresponsive` is disconnected.
    pub(crate) async fn serve<Io>(
        self,
        connections: impl Stream<Item = std::io::Result<Io>>,
        unresponsive: Duration,
        stopping: CancellationToken,
    ) -> Result<()>
    where
        Io: AsyncRead + AsyncWrite + Connected + Unpin + Send + 'static,
    {
        let Self(name, routes) = self;
        let (health, health_service) = tonic_health::server::health_reporter();
        health.set_service_status(name, ServingStatus::Serving).await;
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
                .with_service_name(name)
                .with_service_name("grpc.health.v1.Health")
        };
        let routes = routes.add_service(health_service);
        let routes = routes.add_service(reflection().build_v1()?).add_service(reflection().build_v1alpha()?);

        // Out of descriptors, `accept` fails again at once. A pause keeps that from spinning.
        let connections = connections.filter_map(|accepted| async move {
            if let Err(error) = &accepted {
                tracing::warn!(%error, service = name, "cannot accept a connection");
                tokio::time::sleep(Duration::from_millis(250)).await;
            }
            accepted.ok().map(Ok::<_, std::io::Error>)
        });
        let stopped = async {
            stopping.cancelled().await;
            health.set_service_status("", ServingStatus::NotServing).await;
            health.set_service_status(name, ServingStatus::NotServing).await;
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
            .layer(tower::limit::ConcurrencyLimitLayer::new(STREAMS_PER_CONNECTION as usize))
            .add_routes(routes)
            .serve_with_incoming_shutdown(connections, stopped)
            .await?;
        Ok(())
    }
}
