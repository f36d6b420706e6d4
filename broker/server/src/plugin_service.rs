//! The plugin service, to which launched plugins and plugins that dial in attach their streams,
//! and the callback service beside it.
//!
//! A plugin's token decides which sidecar its stream belongs to. Nothing that the plugin says can
//! change that (promise P5). The service knows the lifecycle, and no routing table, so a sidecar
//! that a reload has started can connect before its table is in force.

use std::{net::Ipv4Addr, sync::Arc};

use anyhow::{Context, Result};
use bytes::Bytes;
use futures::{FutureExt, Stream, StreamExt, TryStreamExt, future, stream};
use hookwire_config::Config;
use hookwire_core::{exchange::MAX_REPLICAS, program::Transport};
use hookwire_proto::v1::{
    CallBackRequest, CallBackResponse, callback_service_server, plugin_service_server,
};
use prost::Message;
use tokio::{net::TcpListener, sync::oneshot};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tonic::{
    Code, Request, Status,
    body::Body,
    service::{Interceptor, InterceptorLayer, LayerExt, Routes},
};
use tower::ServiceBuilder;

use crate::{
    descriptors::Purpose,
    framing::{self, Decoded, Messages, Methods, Served},
    lifecycle::{Lifecycle, Loopback},
    net::{self, Admission, AuthState, GrpcServer},
    pool::{Owner, Placement},
    sidecar::{Sidecar, read_hello},
};

const LOOPBACK_PART: &str = "loopback service";

/// Returns the plugin service within its layers.
pub(crate) fn server(lifecycle: &Arc<Lifecycle>, config: &Config) -> GrpcServer {
    let service = ServiceBuilder::new()
        .layer(InterceptorLayer::new(Authenticate(Arc::clone(lifecycle))))
        .named_layer(Served(Plugins(Arc::clone(lifecycle))));
    let callbacks = ServiceBuilder::new()
        .layer(InterceptorLayer::new(Authenticate(Arc::clone(lifecycle))))
        .named_layer(Served(Callbacks(Arc::clone(lifecycle))));
    GrpcServer {
        names: &[Plugins::NAME, Callbacks::NAME],
        routes: Routes::new(service).add_service(callbacks),
        unresponsive: config.limits.unresponsive,
        // Plugins must stay connected while the broker drains, so this service is never stopped.
        stopping: CancellationToken::new(),
    }
}

/// Starts a plugin service on loopback, if `transport: tcp` needs one and there is none yet. Call
/// this before the plugins are launched, because they are told its address.
pub(crate) fn serve_loopback_if_needed(lifecycle: &Arc<Lifecycle>, config: &Config) -> Result<()> {
    let mut plugins = config.routing.plugins();
    let is_needed = plugins.any(|plugin| plugin.transport == Transport::Tcp);
    if !is_needed || lifecycle.loopback.lock().is_some() {
        return Ok(());
    }
    let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))
        .context("cannot listen on loopback")?;
    listener.set_nonblocking(true)?;
    let address = listener.local_addr()?;
    let admission = Admission::new(&lifecycle.descriptors, Purpose::Plugin);
    let connections = net::tcp_connections(TcpListener::from_std(listener)?, admission);

    let serving = server(lifecycle, config).serve(connections);
    let health = lifecycle.health.clone();
    let serving = lifecycle.health.supervise(LOOPBACK_PART, async move {
        let why = match serving.await {
            Ok(()) => "has ended".to_owned(),
            Err(error) => format!("has ended: {error}"),
        };
        health.report_fatal(LOOPBACK_PART, format!("{why}; restart the broker"));
    });
    *lifecycle.loopback.lock() = Some(Loopback {
        address,
        _serving: AbortOnDropHandle::new(tokio::spawn(serving)),
    });
    Ok(())
}

/// Refuses a request without a valid token, and otherwise attaches the token's sidecar to it.
#[derive(Clone)]
struct Authenticate(Arc<Lifecycle>);

impl Interceptor for Authenticate {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        let token = net::bearer_token(&request).ok_or_else(unauthenticated)?;
        let tokens = &self.0.tokens;
        let Some(sidecar) = tokens.holder(token) else {
            // A plugin gives up for good when it is told that its token is wrong.
            if tokens.is_expected(token) {
                return Err(Status::unavailable(
                    "the broker does not serve this plugin at the moment; try again",
                ));
            }
            return Err(unauthenticated());
        };
        request.extensions_mut().insert(sidecar);
        Ok(request)
    }
}

fn unauthenticated() -> Status {
    Status::unauthenticated(
        "the token is missing or wrong; send `authorization: Bearer $HOOKWIRE_TOKEN`",
    )
}

#[derive(Clone)]
struct Plugins(Arc<Lifecycle>);

impl Methods for Plugins {
    const NAME: &'static str = plugin_service_server::SERVICE_NAME;

    async fn call(self, method: &str, mut request: Request<Messages>) -> Result<Body, Status> {
        if method != "Attach" {
            return Err(framing::no_such_method());
        }
        let sidecar = request.extensions_mut().remove::<Arc<Sidecar>>();
        let sidecar = sidecar.ok_or_else(unauthenticated)?;
        let share = sidecar.share(&self.0.pool);
        let placement = Arc::new(Placement::default());

        // The response starts before the `Hello` is read, because some clients wait for its headers
        // before they send anything.
        let opening = open_stream(self.0, sidecar, Arc::clone(&placement), request).boxed();
        let opening = async move { share.follow(&placement, opening).await };
        Ok(framing::response_body(stream::once(opening).try_flatten()))
    }
}

#[derive(Clone)]
struct Callbacks(Arc<Lifecycle>);

impl Methods for Callbacks {
    const NAME: &'static str = callback_service_server::SERVICE_NAME;

    async fn call(self, method: &str, mut request: Request<Messages>) -> Result<Body, Status> {
        if method != "CallBack" {
            return Err(framing::no_such_method());
        }
        let sidecar = request.extensions_mut().remove::<Arc<Sidecar>>();
        let sidecar = sidecar.ok_or_else(unauthenticated)?;
        let connection = AuthState::of(&request);
        let message = framing::only_message(request.into_inner()).await?;
        if let Some(connection) = connection {
            connection.set_authenticated();
        }

        // A callback and its result may be large, and neither is in a hurry.
        let share = self.0.pool.share(Owner::Invocations);
        let answering = share.drive(async move {
            let CallBackRequest { callback } = framing::decode(message)?;
            let hosts = &self.0.hosts;
            let completion = Some(hosts.call(&sidecar, callback.unwrap_or_default()).await);
            Ok(Bytes::from(CallBackResponse { completion }.encode_to_vec()))
        });
        Ok(framing::response_body(stream::iter([answering.await])))
    }
}

/// Reads the plugin's `Hello`, and returns the frames for the plugin.
async fn open_stream(
    lifecycle: Arc<Lifecycle>,
    sidecar: Arc<Sidecar>,
    placement: Arc<Placement>,
    request: Request<Messages>,
) -> Result<impl Stream<Item = Result<framing::ToPlugin, Status>>, Status> {
    let connection = AuthState::of(&request);
    let mut frames = Decoded::new(request.into_inner(), Arc::clone(&placement));

    let hello = read_hello(&mut frames).await?;
    if !sidecar.exchange().has_room_for(&hello) {
        return Err(Status::resource_exhausted(format!(
            "this plugin has {MAX_REPLICAS} replicas already, which is the limit"
        )));
    }
    // A token alone does not lift the limits, so a broken plugin cannot pile up idle connections.
    if let Some(connection) = connection {
        connection.set_authenticated();
    }
    let (inbound, outbound) = sidecar.attach(&hello);
    let outbound = outbound.trimmed(&lifecycle.pool);

    // Reading has a task of its own, so that replies are read even while nothing can be written.
    let (refuse, refusal) = oneshot::channel();
    let share = sidecar.share(&lifecycle.pool);
    let reading = async move {
        // Dropping `inbound` ends the frames for the plugin, so the refusal is sent before that.
        if let Err(status) = inbound.read(frames).await {
            if matches!(status.code(), Code::OutOfRange | Code::Internal) {
                log_bad_frame(&sidecar, &status);
                drop(refuse.send(status));
            } else {
                tracing::debug!(%status, "a plugin's stream broke");
            }
        }
    };
    let reading = AbortOnDropHandle::new(tokio::spawn(async move {
        share.follow(&placement, reading.boxed()).await;
    }));
    let refusal = stream::iter([refusal]).filter_map(move |mut refusal| {
        // The response owns the task, which therefore ends with it.
        let _owned = &reading;
        future::ready(refusal.try_recv().ok().map(Err))
    });
    Ok(outbound.map(Ok).chain(refusal))
}

/// Tells the operator of a frame that was too large, or could not be decoded.
fn log_bad_frame(sidecar: &Sidecar, status: &Status) {
    let plugin = sidecar.exchange().plugin().to_owned();
    let pid = sidecar.process.lock().pid;
    tracing::warn!(plugin, pid, "a plugin's frame: {}", status.message());
}
