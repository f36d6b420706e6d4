//! The plugin service.

use std::{sync::Arc, time::Duration};

use futures::{
    Stream, StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use hookwire_proto::{
    encoded::{BrokerFrame, PluginService},
    v1::{PluginFrame, plugin_frame},
};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;
use tonic::{Request, Response, Status, Streaming, service::Interceptor};

use crate::{launch::Fleet, link::Sidecar};

const HELLO_WITHIN: Duration = Duration::from_secs(10);

/// Middleware that refuses a request without a live token, and otherwise attaches the sidecar that the token names.
#[derive(Clone)]
pub(super) struct Authenticate(pub(super) Arc<Fleet>);

impl Interceptor for Authenticate {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        let header = request.metadata().get("authorization").and_then(|value| value.to_str().ok()?.split_once(' '));
        let bearer = header.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        let sidecar = bearer.and_then(|(_, token)| self.0.tokens.holder(token.trim())).ok_or_else(|| {
            Status::unauthenticated("the token is missing or wrong; send `authorization: Bearer $HOOKWIRE_TOKEN`")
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
        mut request: Request<Streaming<PluginFrame>>,
    ) -> Result<Response<Self::AttachStream>, Status> {
        let sidecar = request.extensions_mut().remove().ok_or_else(|| Status::unauthenticated("no token"))?;
        // The headers go out first, as some clients wait for them before they send their hello.
        Ok(Response::new(stream::once(open(Arc::clone(&self.0), sidecar, request.into_inner())).try_flatten().boxed()))
    }
}

async fn open(
    fleet: Arc<Fleet>,
    sidecar: Arc<Sidecar>,
    mut frames: Streaming<PluginFrame>,
) -> Result<impl Stream<Item = Result<BrokerFrame, Status>>, Status> {
    let first = timeout(HELLO_WITHIN, frames.message()).await.unwrap_or(Ok(None))?;
    let Some(plugin_frame::Frame::Hello(hello)) = first.and_then(|first| first.frame) else {
        return Err(Status::invalid_argument("send Hello first, within 10 seconds"));
    };
    let (inbound, outbound) = sidecar.attach(&hello);
    if hello.registration.is_some() {
        fleet.registered.notify_one();
    }
    // A task of its own, so that replies are read even while nothing more can be written.
    let reading = AbortOnDropHandle::new(tokio::spawn(async move {
        loop {
            match frames.message().await {
                Ok(Some(frame)) => inbound.handle(frame),
                Ok(None) => return,
                Err(status) if matches!(status.code(), tonic::Code::OutOfRange | tonic::Code::Internal) => {
                    return tracing::warn!(pid = sidecar.process.lock().pid, "a plugin's frame: {}", status.message());
                }
                Err(status) => return tracing::debug!(%status, "a plugin's stream broke"),
            }
        }
    }));
    Ok(outbound.map(move |frame| {
        let _owned = &reading;
        Ok(BrokerFrame { frame: Some(frame) })
    }))
}
