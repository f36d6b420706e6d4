//! The gateway service.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use hookwire_proto::v1::{
    DecideRequest, DecideResponse, DecideStreamRequest, DecideStreamResponse, Decision, PublishRequest,
    PublishResponse, WatchPlanRequest, WatchPlanResponse, decide_response::Answer,
    gateway_service_server::GatewayService,
};
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status, Streaming};

use super::deciding::{Undecided, decide};
use crate::{
    delivery::{Batch, Dispatcher},
    routing::{Router, Table},
};

/// Several times what one profile may have under way, so that a flooding profile is refused before it holds up the rest.
const CALLS_PER_STREAM: usize = 16_384;
const UNACKNOWLEDGED_BATCHES: usize = 64;

type Reply<T> = Result<Response<T>, Status>;
type Answers<T> = BoxStream<'static, Result<T, Status>>;

pub(super) struct Gateway {
    pub(super) router: Router,
    pub(super) dispatcher: Arc<Dispatcher>,
    pub(super) stopping: CancellationToken,
}

impl Gateway {
    /// A stream's requests until the broker stops. What was not read by then, the client sends again to the next broker.
    fn until_stopping<T>(
        &self,
        request: Request<Streaming<T>>,
    ) -> impl futures::Stream<Item = Result<T, Status>> + use<T> {
        request.into_inner().take_until(self.stopping.clone().cancelled_owned())
    }
}

#[tonic::async_trait]
impl GatewayService for Gateway {
    async fn decide(&self, request: Request<DecideRequest>) -> Reply<DecideResponse> {
        // A task of its own, so that the observers get the event even if the caller gives up.
        let decided =
            tokio::spawn(decide_and_publish(self.router.table(), Arc::clone(&self.dispatcher), request.into_inner()));
        let answer = decided.await.map_err(|error| Status::internal(error.to_string()))??;
        Ok(Response::new(DecideResponse { answer: Some(answer) }))
    }

    type DecideStreamStream = Answers<DecideStreamResponse>;

    async fn decide_stream(&self, request: Request<Streaming<DecideStreamRequest>>) -> Reply<Self::DecideStreamStream> {
        let router = self.router.clone();
        let answers = self.until_stopping(request).map_ok(move |call| {
            let table = router.table();
            async move {
                let answer = match decide(&table, call.request.unwrap_or_default()).await {
                    Ok((_, decision)) => Answer::Decision(decision),
                    Err(Undecided::Stale(stale)) => Answer::StalePlan(stale),
                    // An error would end every session's calls. No guard can be configured for a hook that we lack.
                    Err(Undecided::UnknownHook(_)) => Answer::Decision(Decision::allow()),
                };
                Ok(DecideStreamResponse {
                    call_id: call.call_id,
                    response: Some(DecideResponse { answer: Some(answer) }),
                })
            }
        });
        Ok(Response::new(answers.try_buffer_unordered(CALLS_PER_STREAM).boxed()))
    }

    type PublishStream = Answers<PublishResponse>;

    async fn publish(&self, request: Request<Streaming<PublishRequest>>) -> Reply<Self::PublishStream> {
        let (dispatcher, mut source) = (Arc::clone(&self.dispatcher), None);
        let stopped = || Status::unavailable("the broker is stopping");
        let (hung_up, stopping) = (CancellationToken::new(), self.stopping.clone());
        let ending = scopeguard::guard(hung_up, move |hung_up| {
            if !stopping.is_cancelled() {
                hung_up.cancel();
                tracing::debug!("a source has hung up");
            }
        });
        let handed_over = self.until_stopping(request).and_then(move |mut batch| {
            let is_first = source.is_none();
            source = source.take().or(batch.source.take().filter(|source| !source.id.is_empty()).map(Arc::new));
            let (dispatcher, source, hung_up) =
                (Arc::clone(&dispatcher), source.clone(), CancellationToken::clone(&ending));
            async move {
                let source =
                    source.ok_or_else(|| Status::invalid_argument("the first batch needs a source with an id"))?;
                let sequence = batch.first_sequence.saturating_add(batch.entries.len() as u64).saturating_sub(1);
                let accepted = dispatcher
                    .publish(Batch { source, is_first, hung_up, request: batch })
                    .await
                    .ok_or_else(stopped)?;
                Ok(async move { accepted.await.map(|news| PublishResponse { sequence, news }).map_err(|_| stopped()) })
            }
        });
        Ok(Response::new(handed_over.try_buffered(UNACKNOWLEDGED_BATCHES).boxed()))
    }

    type WatchPlanStream = Answers<WatchPlanResponse>;

    async fn watch_plan(&self, request: Request<Streaming<WatchPlanRequest>>) -> Reply<Self::WatchPlanStream> {
        let client_is_done = self.until_stopping(request).try_for_each(|_| async { Ok(()) });
        let plans = self.router.tables().map(|table| Ok(WatchPlanResponse { plan: Some(table.plan.clone()) }));
        Ok(Response::new(plans.take_until(client_is_done).boxed()))
    }
}

async fn decide_and_publish(
    table: Arc<Table>,
    dispatcher: Arc<Dispatcher>,
    mut request: DecideRequest,
) -> Result<Answer, Status> {
    if let Some(event) = &mut request.event {
        event.take_own_ids();
    }
    let is_standalone = request.standalone;
    let (mut event, decision) = match decide(&table, request).await {
        Err(Undecided::UnknownHook(message)) => return Err(Status::invalid_argument(message)),
        Err(Undecided::Stale(stale)) => return Ok(Answer::StalePlan(stale)),
        Ok(decided) => decided,
    };
    if table.plan.hook(&event.profile, &event.hook).is_some_and(|planned| !planned.observers.is_empty()) {
        let (hook, is_decided) =
            (&table.config.catalogue.hooks[&event.hook], decision.is_block() || !decision.steps.is_empty());
        if is_decided {
            event.settle(&hook.field, decision.clone());
        }
        // Here the answer is only an acknowledgement, so it may wait for the disk. A decision never does.
        let is_awaited = !is_decided && table.is_durable(&event);
        if let Some(accepted) = dispatcher.publish_now(event, is_standalone).filter(|_| is_awaited) {
            drop(tokio::time::timeout(Duration::from_millis(hook.budget_ms.into()) / 2, accepted).await);
        }
    }
    Ok(Answer::Decision(decision))
}
