//! The plugin service.

use std::sync::Arc;

use futures::{
    Stream, StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use hookwire_proto::{
    encoded::{BrokerFrame, PluginService},
    v1::PluginFrame,
};
use tokio_util::task::AbortOnDropHandle;
use tonic::{Code, Request, Response, Status, Streaming, service::Interceptor};

use super::{callers::bearer, lobby::Pass};
use crate::{
    launch::Fleet,
    link::{Sidecar, read_hello},
};

/// Middleware that refuses a request without a live token, and otherwise attaches the sidecar that the token names.
#[derive(Clone)]
pub(super) struct Authenticate(pub(super) Arc<Fleet>);

impl Interceptor for Authenticate {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        let sidecar = bearer(&request)
            .ok()
            .and_then(|token| self.0.tokens.holder(token))
            .ok_or_else(|| {
                Status::unauthenticated(
                    "the token is missing or wrong; send `authorization: Bearer $HOOKWIRE_TOKEN`",
                )
            })?;
        request.extensions_mut().insert(sidecar);
        Ok(request)
    }
}

pub(super) struct Plugins(pub(super) Arc<Fleet>);

#[tonic::async_trait]
impl PluginService for Plugins {
    type AttachStream = BoxStream<'static, Result<BrokerFrame, Status>>;

    async fn attach(
        &self,
        request: Request<Streaming<PluginFrame>>,
    ) -> Result<Response<Self::AttachStream>, Status> {
        // The headers go out first, as some clients wait for them before they send their hello.
        Ok(Response::new(
            stream::once(open(Arc::clone(&self.0), request))
                .try_flatten()
                .boxed(),
        ))
    }
}

async fn open(
    fleet: Arc<Fleet>,
    mut request: Request<Streaming<PluginFrame>>,
) -> Result<impl Stream<Item = Result<BrokerFrame, Status>>, Status> {
    let sidecar: Arc<Sidecar> = request
        .extensions_mut()
        .remove()
        .ok_or_else(|| Status::unauthenticated("no token"))?;
    let (pass, mut frames) = (Pass::of(&request), request.into_inner());
    let hello = read_hello(&mut frames).await?;
    if !sidecar.exchange().has_room_for(&hello) {
        return Err(Status::resource_exhausted(
            "this plugin has 64 replicas already, which is the limit",
        ));
    }
    pass.inspect(|pass| pass.admit());
    let (inbound, outbound) = sidecar.attach(&hello);
    if hello.registration.is_some() {
        fleet.registered.notify_one();
    }
    // A task of its own, so that replies are read even while nothing more can be written.
    let reading = AbortOnDropHandle::new(tokio::spawn(async move {
        match inbound.read(frames).await {
            Err(status) if matches!(status.code(), Code::OutOfRange | Code::Internal) => {
                tracing::warn!(
                    pid = sidecar.process.lock().pid,
                    "a plugin's frame: {}",
                    status.message()
                );
            }
            Err(status) => tracing::debug!(%status, "a plugin's stream broke"),
            Ok(()) => {}
        }
    }));
    Ok(outbound.map(move |frame| {
        let _owned = &reading;
        Ok(BrokerFrame { frame: Some(frame) })
    }))
}
