//! Passes a plugin's callback to the host that sent the event, and the result back. A score is
//! published instead, since it often comes when the host has ended.
//!
//! A callback needs a grant in the event's profile, and reaches only a gateway whose token covers
//! that profile (promise P5). It is sent at most once, and ends within the plugin's `time_limit`.

use std::{
    collections::HashMap,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use futures::future::BoxFuture;
use hookwire_core::{grants::Grants, score};
use hookwire_proto::{
    Cause, NOT_GRANTED,
    v1::{Callback, Completion, Event, ServeCallbacksResponse},
};
use parking_lot::Mutex;
use scopeguard::ScopeGuard;
use tokio::{
    sync::{mpsc, oneshot, watch},
    time::timeout,
};
use tokio_stream::wrappers::ReceiverStream;

use crate::{
    clock,
    sidecar::{Sidecar, grant::MAX_CALLBACKS},
};

/// A gateway opens its stream for callbacks when it gets the plan, so its first event may come
/// this much earlier.
const STREAM_WITHIN: Duration = Duration::from_secs(2);
/// How many messages may wait for one gateway. Further callbacks wait for their turn.
const QUEUED_MESSAGES: usize = 256;

/// Publishes an event of the broker's own, and returns whether the broker has taken it.
type Publisher = Box<dyn Fn(Event) -> BoxFuture<'static, bool> + Send + Sync>;

/// The gateways that serve callbacks.
#[derive(Default)]
pub(crate) struct Hosts {
    /// A gateway may claim any source's id, so one id can have several.
    streams: watch::Sender<Vec<Arc<Host>>>,
    last_callback_id: AtomicU64,
    /// This is set once the broker can deliver events.
    pub(crate) publisher: OnceLock<Publisher>,
}

struct Host {
    source_id: String,
    /// Whether the gateway's token covers a profile now.
    may_serve: Box<dyn Fn(&str) -> bool + Send + Sync>,
    outbound: mpsc::Sender<ServeCallbacksResponse>,
    /// Who waits for each callback under way. This is `None` once the stream has ended.
    callers: Mutex<Option<HashMap<u64, oneshot::Sender<Completion>>>>,
}

/// One gateway's stream. Dropping this fails the callbacks that the gateway has not completed.
pub(crate) struct HostStream {
    streams: watch::Sender<Vec<Arc<Host>>>,
    host: Arc<Host>,
}

impl HostStream {
    pub(crate) fn complete(&self, callback_id: u64, completion: Completion) {
        if let Some(caller) = self.host.take_caller(callback_id) {
            // The caller may have left this very moment.
            drop(caller.send(completion));
        }
    }
}

impl Drop for HostStream {
    fn drop(&mut self) {
        self.streams
            .send_modify(|streams| streams.retain(|host| !Arc::ptr_eq(host, &self.host)));
        *self.host.callers.lock() = None;
    }
}

impl Hosts {
    /// Adds a gateway's stream, and returns it with the messages for the gateway.
    pub(crate) fn add(
        &self,
        source_id: String,
        may_serve: impl Fn(&str) -> bool + Send + Sync + 'static,
    ) -> (HostStream, ReceiverStream<ServeCallbacksResponse>) {
        let (outbound, messages) = mpsc::channel(QUEUED_MESSAGES);
        let host = Arc::new(Host {
            source_id,
            may_serve: Box::new(may_serve),
            outbound,
            callers: Mutex::new(Some(HashMap::new())),
        });
        self.streams
            .send_modify(|streams| streams.push(Arc::clone(&host)));
        let streams = self.streams.clone();
        (HostStream { streams, host }, ReceiverStream::new(messages))
    }

    /// Makes a callback for the plugin that runs as `sidecar`. Dropping the future cancels it.
    pub(crate) async fn call(&self, sidecar: &Sidecar, mut callback: Callback) -> Completion {
        let event = callback.event.get_or_insert_default();
        event.payload.clear();
        let Some(grant) = sidecar.callback_grant(&event.profile) else {
            let message = "The plugin does not serve the profile of that event.";
            return Completion::failed(NOT_GRANTED, message);
        };
        let plugin = &grant.plugin;
        let depth = event.callback_depth;
        if let Some(refusal) = plugin.grants.refuse_callback(&callback.kind, depth) {
            if refusal.failure == NOT_GRANTED {
                note_refusal(sidecar, &event.profile, &callback.kind);
            }
            return refusal;
        }
        let Ok(_permit) = grant.permits.try_acquire() else {
            let message =
                format!("The plugin has {MAX_CALLBACKS} callbacks under way, which is the limit.");
            return Completion::failed(Cause::Overloaded.code(), message);
        };

        if callback.kind == Grants::SCORE {
            return self.publish_score(callback, &plugin.name).await;
        }

        let source_id = event.source.as_ref().map_or("", |source| &source.id);
        let Some(host) = self.find(source_id, &event.profile).await else {
            let message = "The process that sent the event has ended, or serves no callbacks \
                           through this broker. Nothing was run.";
            return Completion::failed(Cause::Unavailable.code(), message);
        };
        let message = ServeCallbacksResponse {
            callback_id: self.last_callback_id.fetch_add(1, Ordering::Relaxed) + 1,
            callback: Some(callback),
            plugin: plugin.name.clone(),
            host_id: sidecar.host_id(plugin),
        };
        let limit = plugin.grants.time_limit;
        let (cause, why) = match timeout(limit, host.call(message)).await {
            Ok(Some(completion)) => return completion,
            Ok(None) => (
                Cause::Disconnected,
                "The host's connection has ended".into(),
            ),
            Err(_) => (
                Cause::Timeout,
                format!("The host took longer than the plugin's `time_limit` of {limit:?}"),
            ),
        };
        let message = format!("{why}. The work may have been done, and is not tried again.");
        Completion::failed(cause.code(), message)
    }

    async fn publish_score(&self, callback: Callback, plugin: &str) -> Completion {
        let event = match score::to_event(callback, plugin, clock::unix_now()) {
            Ok(event) => event,
            Err(why) => return Completion::failed(Cause::Malformed.code(), why),
        };
        if let Some(publish) = self.publisher.get()
            && publish(event).await
        {
            return Completion::of("null");
        }
        let message = "The broker cannot take the score now. Give it again later.";
        Completion::failed(Cause::Overloaded.code(), message)
    }

    async fn find(&self, source_id: &str, profile: &str) -> Option<Arc<Host>> {
        let is_it = |host: &&Arc<Host>| host.source_id == source_id && (host.may_serve)(profile);
        let mut streams = self.streams.subscribe();
        let waiting = streams.wait_for(|streams| streams.iter().any(|host| is_it(&host)));
        let streams = timeout(STREAM_WITHIN, waiting).await.ok()?.ok()?;
        // After a reconnect, the broker may have yet to notice that the older stream is dead.
        streams.iter().rfind(is_it).cloned()
    }
}

impl Host {
    /// Returns `None` if the stream ends first.
    async fn call(&self, message: ServeCallbacksResponse) -> Option<Completion> {
        let callback_id = message.callback_id;
        let room = self.outbound.reserve().await.ok()?;
        let (caller, completion) = oneshot::channel();
        self.callers.lock().as_mut()?.insert(callback_id, caller);
        room.send(message);

        let cancel_on_drop = scopeguard::guard((), |()| {
            self.take_caller(callback_id);
            // If the gateway is too far behind to be told, it does work that nobody waits for.
            drop(self.outbound.try_send(ServeCallbacksResponse {
                callback_id,
                ..ServeCallbacksResponse::default()
            }));
        });
        let completion = completion.await.ok();
        ScopeGuard::into_inner(cancel_on_drop);
        completion
    }

    fn take_caller(&self, callback_id: u64) -> Option<oneshot::Sender<Completion>> {
        self.callers.lock().as_mut()?.remove(&callback_id)
    }
}

/// Has `status` show a refusal, since a plugin may well swallow the error (promise P10).
fn note_refusal(sidecar: &Sidecar, profile: &str, kind: &str) {
    let known = Grants::CALLBACKS.into_iter().find(|known| *known == kind);
    if let (Some(grant), Some(kind)) = (sidecar.callbacks.lock().get_mut(profile), known) {
        grant.refused.insert(kind);
    }
}
