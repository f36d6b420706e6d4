//! The invocation service, through which a host runs a plugin's tools and commands, and serves the
//! plugins' callbacks.
//!
//! All of this is rare beside decisions, and may be large, so it runs in the pool.

use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use hookwire_core::access::OUT_OF_SCOPE;
use hookwire_proto::v1::{
    InvokeRequest, InvokeResponse, ServeCallbacksRequest, invocation_service_server::SERVICE_NAME,
};
use prost::Message;
use tonic::{Request, Status, body::Body};

use super::caller::Caller;
use crate::{
    control::Control,
    framing::{self, Budgeted, Messages, Methods, response_body},
    invocation,
    pool::{Owner, Placement, Share},
};

#[derive(Clone)]
pub(super) struct Invocations(pub(super) Arc<Control>);

impl Methods for Invocations {
    const NAME: &'static str = SERVICE_NAME;

    async fn call(self, method: &str, request: Request<Messages>) -> Result<Body, Status> {
        let caller = Caller::of(&request)?;
        let share = self.0.lifecycle.pool.share(Owner::Invocations);
        match method {
            "Invoke" => {
                let message = framing::only_message(request.into_inner()).await?;
                let response = share.drive(self.invoke(caller, message)).await?;
                Ok(response_body(stream::iter([Ok(response)])))
            }
            "ServeCallbacks" => Ok(self.serve_callbacks(caller, request.into_inner(), share)),
            _ => Err(framing::no_such_method()),
        }
    }
}

impl Invocations {
    async fn invoke(self, caller: Caller, message: Bytes) -> Result<Bytes, Status> {
        let request: InvokeRequest = framing::decode(message)?;
        let deployment = self.0.deployment();
        let profile = request.event.as_ref().map_or("", |event| &event.profile);
        if !caller.scope(&deployment.config)?.includes(profile) {
            return Err(Status::permission_denied(OUT_OF_SCOPE));
        }
        let completion = Some(invocation::invoke(deployment, request).await);
        Ok(InvokeResponse { completion }.encode_to_vec().into())
    }

    fn serve_callbacks(self, caller: Caller, messages: Messages, share: Share) -> Body {
        let stopping = self.0.stopping.clone().cancelled_owned();
        let mut requests = Budgeted(messages)
            .map(|message| framing::decode::<ServeCallbacksRequest>(message?))
            .take_until(stopping)
            .boxed();

        let opening = async move {
            let first = requests.try_next().await?.unwrap_or_default();
            if first.source_id.is_empty() {
                return Err(Status::invalid_argument("send the source's id first"));
            }
            let control = Arc::clone(&self.0);
            let may_serve = move |profile: &str| {
                let deployment = control.deployment();
                let scope = caller.scope(&deployment.config);
                scope.is_ok_and(|scope| scope.includes(profile))
            };
            let (host, callbacks) = self.0.lifecycle.hosts.add(first.source_id, may_serve);
            let reading = async move {
                while let Ok(Some(request)) = requests.try_next().await {
                    host.complete(request.callback_id, request.completion.unwrap_or_default());
                }
            };
            // This also drives the reading, and ends the response when the gateway's side ends.
            let callbacks = callbacks.take_until(reading);
            Ok(callbacks.map(|callback| Ok(Bytes::from(callback.encode_to_vec()))))
        };
        let placement = Placement::default();
        placement.start_in_pool();
        response_body(share.follow_stream(placement.into(), stream::once(opening).try_flatten()))
    }
}
