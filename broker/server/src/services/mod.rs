//! The gateway service and the admin service, and the serving of all three services on their
//! listeners.
//!
//! On a Unix socket, the socket's permissions say who may call. On TCP a caller needs a token, and
//! may speak only for that token's profiles (promise P5).

mod acknowledging;
mod admin;
mod backfill;
mod call;
mod caller;
mod deciding;
mod gateway;
mod history;
mod invoking;
mod outline;
mod plans;
mod pooled;
mod publishing;
mod request;
mod trial;

use std::sync::Arc;

use anyhow::Result;
use hookwire_config::Service;
use hookwire_proto::{
    v1::{
        admin_service_server::AdminServiceServer, history_service_server::HistoryServiceServer,
        trial_service_server::TrialServiceServer,
    },
    wire,
};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tonic::service::{InterceptorLayer, LayerExt, Routes};
use tower::ServiceBuilder;

use self::{
    admin::Admin, caller::Authenticate, gateway::Gateway, invoking::Invocations,
    pooled::PooledLayer,
};
use crate::{
    control::Control,
    descriptors::Purpose,
    framing::{Methods, Served},
    net::{self, Admission, GrpcServer, SocketListener},
    plugin_service,
    pool::Owner,
};

const MAX_ADMIN_MESSAGE_BYTES: usize = 4 << 20;

/// Serves a service on its Unix socket.
pub(crate) async fn serve_socket(
    service: Service,
    control: Arc<Control>,
    listener: SocketListener,
) -> Result<()> {
    let server = server(service, &control, Authenticate::BySocket);
    let purpose = match service {
        Service::Admin => Purpose::LocalAdmin,
        Service::Plugin => Purpose::Plugin,
        Service::Gateway => Purpose::Other,
    };
    let admission = Admission::new(&control.lifecycle.descriptors, purpose);
    let connections = admission.filter(net::unix_connections(listener));
    match service {
        // Plugins need their tokens even here, so a connection can be unauthenticated.
        Service::Plugin => server.serve(net::limit_unauthenticated(connections)).await,
        Service::Gateway | Service::Admin => server.serve(connections).await,
    }
}

/// Serves a service on TCP, with the tokens and certificate of whichever configuration is in force.
pub(crate) async fn serve_tcp(
    service: Service,
    control: Arc<Control>,
    listener: TcpListener,
) -> Result<()> {
    let authenticate = Authenticate::ByToken(service, Arc::clone(&control));
    let server = server(service, &control, authenticate);
    let handshakes = control.lifecycle.pool.share(Owner::Handshakes);
    let purpose = match service {
        Service::Plugin => Purpose::Plugin,
        Service::Gateway | Service::Admin => Purpose::Other,
    };
    let admission = Admission::new(&control.lifecycle.descriptors, purpose);
    let certificate = move || {
        let config = Arc::clone(&control.deployment().config);
        config.listen.endpoint(service).tls.clone()
    };
    // A reload can replace a certificate, but it cannot switch TLS on or off.
    if certificate().is_some() {
        server
            .serve(net::tls_connections(
                listener,
                admission,
                certificate,
                handshakes,
            ))
            .await
    } else {
        server
            .serve(net::tcp_connections(listener, admission))
            .await
    }
}

/// Returns a service within its layers.
fn server(service: Service, control: &Arc<Control>, authenticate: Authenticate) -> GrpcServer {
    let config = Arc::clone(&control.deployment().config);
    let authenticated = ServiceBuilder::new().layer(InterceptorLayer::new(authenticate));
    match service {
        Service::Gateway => {
            let gateway = authenticated.named_layer(Served(Gateway::new(Arc::clone(control))));
            let invocations = authenticated.named_layer(Served(Invocations(Arc::clone(control))));
            GrpcServer {
                names: &[Gateway::NAME, Invocations::NAME],
                routes: Routes::new(gateway).add_service(invocations),
                unresponsive: config.limits.unresponsive,
                stopping: control.stopping.clone(),
            }
        }
        Service::Admin => {
            // A status grows with the number of profiles, and a `tail` with their events.
            let share = control.lifecycle.pool.share(Owner::Admin);
            let layers = authenticated.layer(PooledLayer(share));
            let admin = Arc::new(Admin(Arc::clone(control)));
            let history = HistoryServiceServer::from_arc(Arc::clone(&admin))
                .max_decoding_message_size(wire::MAX_FRAME_BYTES);
            let trial = TrialServiceServer::from_arc(Arc::clone(&admin))
                .max_decoding_message_size(MAX_ADMIN_MESSAGE_BYTES);
            let admin = AdminServiceServer::from_arc(admin)
                .max_decoding_message_size(MAX_ADMIN_MESSAGE_BYTES);
            GrpcServer {
                names: &[
                    "hookwire.v1.AdminService",
                    "hookwire.v1.HistoryService",
                    "hookwire.v1.TrialService",
                ],
                routes: Routes::new(layers.named_layer(admin))
                    .add_service(layers.named_layer(history))
                    .add_service(layers.named_layer(trial)),
                unresponsive: config.limits.unresponsive,
                // An operator can ask for the status while the broker drains.
                stopping: CancellationToken::new(),
            }
        }
        // A plugin's token is not one of those under `listen`, so this service has its own check.
        Service::Plugin => plugin_service::server(&control.lifecycle, &config),
    }
}
