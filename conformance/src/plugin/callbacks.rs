//! The kit's `CallbackService`, which stands in for a broker and a host.
//!
//! A callback's result says what the kit has received, so a case can check that through the reply
//! in which the plugin passes the result on.

use hookwire_proto::{
    NOT_GRANTED,
    v1::{CallBackRequest, CallBackResponse, Completion, callback_service_server::CallbackService},
};
use serde_json::Value;
use tonic::{Request, Response, Status};

pub(super) struct Callbacks {
    /// The `authorization` metadata that the plugin must send.
    pub(super) authorization: String,
}

#[tonic::async_trait]
impl CallbackService for Callbacks {
    async fn call_back(
        &self,
        request: Request<CallBackRequest>,
    ) -> Result<Response<CallBackResponse>, Status> {
        let given = request.metadata().get("authorization");
        if given.is_none_or(|given| *given != self.authorization) {
            return Err(Status::unauthenticated("the token is missing or wrong"));
        }
        let callback = request.into_inner().callback.unwrap_or_default();
        let arguments: Value = serde_json::from_slice(&callback.arguments).unwrap_or_default();
        let event = callback.event.unwrap_or_default();

        let completion = match arguments["name"].as_str().unwrap_or_default() {
            "hanging" => std::future::pending().await,
            "refused" => Completion::failed(NOT_GRANTED, "as scripted"),
            tool => {
                let source = event.source.unwrap_or_default().id;
                let (kind, profile, depth) = (callback.kind, event.profile, event.callback_depth);
                let session = event.session_id;
                let received = format!("{kind} {tool} {profile} {source} {session} {depth}");
                Completion::of(Value::from(received).to_string())
            }
        };
        let completion = Some(completion);
        Ok(Response::new(CallBackResponse { completion }))
    }
}
