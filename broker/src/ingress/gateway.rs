//! The gateway service.

use std::sync::Arc;

use futures::{
    FutureExt, Stream, StreamExt, TryFutureExt, TryStreamExt, future::ready, stream::BoxStream,
};
use hookwire_proto::v1::{
    DecideRequest, DecideResponse, DecideStreamRequest, DecideStreamResponse, PublishRequest,
    PublishResponse, Source, WatchPlanRequest, WatchPlanResponse, entry::Entry,
    gateway_service_server::GatewayService,
};
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status, Streaming};

use super::{callers::Caller, deciding};
use crate::{config::Scope, control::Control, delivery::Batch};

/// Several times what one profile may have under way, so that a flooding profile is refused before it holds up the rest.
const CALLS_PER_STREAM: usize = 16_384;
/// More than a source's buffer and hours of heartbeats, so that a store that is away does not stop a source being heard.
const UNACKNOWLEDGED_BATCHES: usize = 32_768;

type Reply<T> = Result<Response<T>, Status>;
type Answers<T> = BoxStream<'static, Result<T, Status>>;

pub(super) struct Gateway(pub(super) Arc<Control>);

impl Gateway {
    /// A stream's requests until the broker stops. What was not read by then, the client sends again to the next broker.
    fn until_stopping<T>(
        &self,
        request: Request<Streaming<T>>,
    ) -> impl Stream<Item = Result<T, Status>> + use<T> {
        request
            .into_inner()
            .take_until(self.0.stopping.clone().cancelled_owned())
    }
}

#[tonic::async_trait]
impl GatewayService for Gateway {
    async fn decide(&self, request: Request<DecideRequest>) -> Reply<DecideResponse> {
        // A task of its own, so that the observers get the event even if the caller gives up.
        let decided = tokio::spawn(deciding::unary(
            Arc::clone(&self.0),
            Caller::of(&request)?,
            request.into_inner(),
        ));
        decided
            .await
            .map_err(|error| Status::internal(error.to_string()))?
            .map(Response::new)
    }

    type DecideStreamStream = Answers<DecideStreamResponse>;

    async fn decide_stream(
        &self,
        request: Request<Streaming<DecideStreamRequest>>,
    ) -> Reply<Self::DecideStreamStream> {
        let (control, caller) = (Arc::clone(&self.0), Caller::of(&request)?);
        let answers =
            self.until_stopping(request)
                .map_ok(move |DecideStreamRequest { call_id, request }| {
                    let response = deciding::streamed(
                        control.table(),
                        caller,
                        Box::new(request.unwrap_or_default()),
                    )
                    .boxed();
                    response.map_ok(move |response| DecideStreamResponse {
                        call_id,
                        response: Some(response),
                    })
                });
        Ok(Response::new(
            answers.try_buffer_unordered(CALLS_PER_STREAM).boxed(),
        ))
    }

    type PublishStream = Answers<PublishResponse>;

    async fn publish(
        &self,
        request: Request<Streaming<PublishRequest>>,
    ) -> Reply<Self::PublishStream> {
        let (control, caller, mut source) = (Arc::clone(&self.0), Caller::of(&request)?, None);
        let stopping = control.stopping.clone();
        let hung_up = scopeguard::guard(CancellationToken::new(), move |hung_up| {
            if !stopping.is_cancelled() {
                hung_up.cancel();
                tracing::debug!("a source has hung up");
            }
        });
        let batches = self.until_stopping(request).map(move |request| {
            let (mut request, table) = (request?, control.table());
            let (scope, is_first) = (caller.scope(&table)?, source.is_none());
            source = source
                .take()
                .or_else(|| Some(Arc::new(within(scope, request.source.take()?)?)));
            let source = source.clone().ok_or_else(|| {
                Status::invalid_argument("the first batch needs a source with an id")
            })?;
            let refused = refuse_foreign(scope, &mut request);
            Ok((
                Arc::clone(&control),
                Batch {
                    source,
                    is_first,
                    hung_up: CancellationToken::clone(&hung_up),
                    request,
                },
                refused,
            ))
        });
        let stopped = || Status::unavailable("the broker is stopping");
        let handed_over = batches.and_then(move |(control, batch, refused)| async move {
            let sequence = batch
                .request
                .first_sequence
                .saturating_add(batch.request.entries.len() as u64)
                .saturating_sub(1);
            let accepted = control
                .dispatcher
                .publish(batch)
                .await
                .ok_or_else(stopped)?;
            Ok(accepted.map(move |news| {
                news.map(|news| PublishResponse {
                    sequence,
                    news,
                    refused,
                })
                .map_err(|_| stopped())
            }))
        });
        Ok(Response::new(
            handed_over.try_buffered(UNACKNOWLEDGED_BATCHES).boxed(),
        ))
    }

    type WatchPlanStream = Answers<WatchPlanResponse>;

    async fn watch_plan(
        &self,
        request: Request<Streaming<WatchPlanRequest>>,
    ) -> Reply<Self::WatchPlanStream> {
        let (caller, follower, mut last) = (Caller::of(&request)?, self.0.gateways.join(), None);
        let client_is_done = self.until_stopping(request).try_for_each(move |report| {
            follower.report(report);
            ready(Ok(()))
        });
        let plans = self
            .0
            .tables()
            .map(move |table| Ok(table.plan_for(caller.scope(&table)?)));
        let changed =
            plans.try_filter(move |plan| ready(last.replace(plan.clone()).as_ref() != Some(plan)));
        Ok(Response::new(
            changed
                .map_ok(|plan| WatchPlanResponse { plan: Some(plan) })
                .take_until(client_is_done)
                .boxed(),
        ))
    }
}

/// Gives each scope its own ids, so that no caller can end or pass for a source of other profiles.
fn within(scope: &Scope, source: Source) -> Option<Source> {
    match scope {
        _ if source.id.is_empty() => None,
        Scope::All => Some(source),
        Scope::Only(profiles) => {
            let id = format!(
                "{}:{}",
                crate::digest_id(&profiles.iter().collect::<Vec<_>>()),
                source.id
            );
            Some(Source { id, ..source })
        }
    }
}

/// Blanks the entries of other profiles, and counts them. An error would only have the source send them again for ever.
fn refuse_foreign(scope: &Scope, request: &mut PublishRequest) -> u32 {
    request
        .restated
        .retain(|session| scope.has(&session.profile));
    let is_foreign = |entry: &mut Entry| match entry {
        Entry::Event(event) => !scope.has(&event.profile),
        Entry::Loss(loss) => !scope.has(&loss.profile),
        Entry::Goodbye(_) => false,
    };
    request
        .entries
        .iter_mut()
        .filter_map(|entry| entry.entry.take_if(is_foreign))
        .count() as u32
}
