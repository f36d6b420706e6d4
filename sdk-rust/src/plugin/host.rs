//! Callbacks: what a handler asks of the host that sent its event.

use std::{
    fmt,
    panic::{RefUnwindSafe, UnwindSafe},
    sync::Arc,
};

use bytes::Bytes;
use futures::future::BoxFuture;
use hookwire_home::channel::{Connection, root_cause};
use hookwire_proto::{
    v1::{self, CallBackRequest, Callback, callback_service_client::CallbackServiceClient},
    wire,
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{Event, Handler, boxed_handler};
use crate::error::Result;

/// The way in which a plugin's callbacks travel. A plugin that brokers dial has none.
#[derive(Clone, Default)]
pub(super) struct Caller(pub(super) Option<Handler<Callback, Bytes>>);

impl Caller {
    /// Each callback gets a connection of its own, so that none holds up a lane or another.
    pub(super) fn through(connection: Connection) -> Self {
        let connection = Arc::new(connection);
        Self(Some(boxed_handler(move |callback| {
            call_back(Arc::clone(&connection), callback)
        })))
    }
}

// A `Profile` holds a caller, and was released with these traits. The handler catches its panics.
impl UnwindSafe for Caller {}
impl RefUnwindSafe for Caller {}

impl fmt::Debug for Caller {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("Caller")
    }
}

async fn call_back(connection: Arc<Connection>, callback: Callback) -> Result<Bytes> {
    let request = CallBackRequest {
        callback: Some(callback),
    };
    let response = async {
        CallbackServiceClient::new(connection.dial().await?)
            .max_decoding_message_size(wire::MAX_FRAME_BYTES)
            .call_back(request)
            .await
    };
    let response = response.await.map_err(|status| {
        let cause = root_cause(&status);
        format!("The broker did not answer the callback ({cause}). Check `hookwire status`.")
    })?;
    let completion = response.into_inner().completion.unwrap_or_default();
    Ok(completion.into_result()?)
}

/// The process that sent an event, working for that event's profile.
///
/// Each method needs its name in the plugin's `callbacks`. A callback runs at most once, within the
/// plugin's `time_limit`, and dropping its future cancels it.
#[derive(Clone, Debug)]
pub struct Host {
    event: v1::Event,
    caller: Caller,
}

impl Event {
    /// The host that sent this event, for callbacks. The result may outlive the handler.
    pub fn host(&self) -> Host {
        let mut event = self.encoded.decode();
        event.payload.clear();
        event.decision = None;
        let caller = self.settings.caller.clone();
        Host { event, caller }
    }
}

impl Host {
    /// Has the host run one of its tools, and returns what the model would read. The call passes
    /// the profile's guards, this plugin among them.
    pub async fn dispatch_tool(&self, name: &str, args: &impl Serialize) -> Result<String> {
        let arguments = json!({"name": name, "args": serde_json::to_value(args)?});
        Ok(match self.call("dispatch_tool", arguments).await? {
            Value::String(text) => text,
            other => other.to_string(),
        })
    }

    /// Asks the profile's model. `request` has `messages`, and the result has `text`.
    pub async fn llm(&self, request: Value) -> Result<Value> {
        self.call("llm", request).await
    }

    /// Puts a user's message into the conversation. Returns whether the host took it.
    pub async fn inject_message(&self, content: &str) -> Result<bool> {
        let arguments = json!({"content": content, "role": "user"});
        self.call("inject_message", arguments).await
    }

    /// Gives the event's turn a score, which the profile's observers get as `on_score`. The value
    /// is a number, a boolean or a short label. This works after the host has ended, too.
    pub async fn score(
        &self,
        name: &str,
        value: impl Into<Value>,
        comment: Option<&str>,
    ) -> Result<()> {
        let arguments = json!({"name": name, "value": value.into(), "comment": comment});
        self.call("score", arguments).await
    }

    /// Attaches a note to the event's turn. A note is a [score](Self::score) without a value, and
    /// needs the same grant.
    pub async fn note(&self, text: &str) -> Result<()> {
        self.call("score", json!({"name": "note", "comment": text}))
            .await
    }

    async fn call<T: DeserializeOwned>(&self, kind: &str, arguments: Value) -> Result<T> {
        let result = self.call_with_json(kind, arguments.to_string()).await?;
        Ok(serde_json::from_slice(&result)?)
    }

    /// Makes any kind of callback, with arguments and a result that are JSON text.
    #[doc(hidden)]
    pub fn call_with_json(
        &self,
        kind: &str,
        arguments: impl Into<Bytes>,
    ) -> BoxFuture<'static, Result<Bytes>> {
        let Some(call) = &self.caller.0 else {
            let message = "A plugin that the broker dials cannot call back. Let it dial in.";
            return Box::pin(async move { Err(message.into()) });
        };
        call(Callback {
            kind: kind.to_owned(),
            event: Some(self.event.clone()),
            arguments: arguments.into(),
        })
    }
}
