//! A gateway's side of the callbacks that plugins make about its events.
//!
//! The stream has a connection of its own, which is open only once the plan grants any callback.

use std::{collections::HashMap, convert::Infallible};

use futures::{
    FutureExt, StreamExt,
    future::abortable,
    stream::{self, FuturesUnordered},
};
use hookwire_home::channel::backoff;
use hookwire_proto::{
    v1::{
        Completion, ServeCallbacksRequest, ServeCallbacksResponse,
        invocation_service_client::InvocationServiceClient,
    },
    wire,
};
use tokio::{sync::mpsc, time::sleep};
use tokio_stream::wrappers::ReceiverStream;

use super::{Gateway, link::State};
use crate::error::Result;

/// How many results may wait for the connection before the work itself waits.
const QUEUED_RESULTS: usize = 64;

impl Gateway {
    /// Has `handler` do each callback that the broker has found to be granted, for as long as this
    /// future is polled. Callbacks run concurrently, and one that is cancelled is dropped.
    ///
    /// The handler must work within the profile of the callback's event, and must give each event
    /// that the work causes a `callback_depth` of one more than that event has.
    pub async fn serve_callbacks<F: Future<Output = Completion>>(
        &self,
        handler: impl Fn(ServeCallbacksResponse) -> F,
    ) -> Infallible {
        let is_needed = |state: &State| {
            state.is_connected() && state.plan.as_ref().is_some_and(|plan| plan.callbacks)
        };
        let mut failures = 0_u32;
        loop {
            self.link.wait_until(is_needed).await;
            // A plugin whose callback finds no stream is told so, and can report it.
            let Err(error) = self.serve_stream(&handler, &mut failures).await;
            tracing::debug!(%error, "the stream for callbacks has ended");
            sleep(backoff(failures)).await;
            failures = failures.saturating_add(1);
        }
    }

    async fn serve_stream<F: Future<Output = Completion>>(
        &self,
        handler: impl Fn(ServeCallbacksResponse) -> F,
        failures: &mut u32,
    ) -> Result<Infallible> {
        let first = ServeCallbacksRequest {
            source_id: self.source.id.clone(),
            ..ServeCallbacksRequest::default()
        };
        let (results, queued) = mpsc::channel(QUEUED_RESULTS);
        let requests = stream::iter([first]).chain(ReceiverStream::new(queued));
        let mut messages = InvocationServiceClient::new(self.link.connection().dial().await?)
            .max_decoding_message_size(wire::MAX_FRAME_BYTES)
            .serve_callbacks(requests)
            .await?
            .into_inner();
        *failures = 0;

        // The broker limits how many callbacks each plugin has under way.
        let mut running = FuturesUnordered::new();
        let mut aborts = HashMap::new();
        loop {
            tokio::select! {
                message = messages.message() => {
                    let message = message?.ok_or("the broker is stopping")?;
                    let id = message.callback_id;
                    if message.callback.is_some() {
                        let (work, abort) = abortable(handler(message));
                        aborts.insert(id, abort);
                        running.push(work.map(move |completion| (id, completion.ok())));
                    } else if let Some(abort) = aborts.get(&id) {
                        abort.abort();
                    }
                }
                Some((callback_id, completion)) = running.next() => {
                    aborts.remove(&callback_id);
                    if completion.is_some() {
                        let source_id = String::new();
                        let result = ServeCallbacksRequest { source_id, callback_id, completion };
                        results.send(result).await?;
                    }
                }
            }
        }
    }
}
