//! The gateway service: the four methods through which a host's events come in, and its plan goes
//! out.

use std::{future::ready, sync::Arc};

use futures::{FutureExt, Stream, StreamExt, TryStreamExt, stream::BoxStream};
use hookwire_proto::v1::{
    DecideRequest, DecideResponse, DecideStreamRequest, DecideStreamResponse, PublishRequest,
    PublishResponse, WatchPlanRequest, WatchPlanResponse, gateway_service_server::GatewayService,
};
use hookwire_proto::wire;
use tonic::{Request, Response, Status, Streaming};

use super::{acknowledging::Receipts, caller::Caller, deciding, publishing};
use crate::control::Control;

/// How many calls one stream may have under way. This is several times what one profile may have,
/// so a flooding profile is refused before it holds up the others (promise P8).
const MAX_CALLS_PER_STREAM: usize = 16_384;

type Responses<T> = BoxStream<'static, Result<T, Status>>;

pub(super) struct Gateway(pub(super) Arc<Control>);

impl Gateway {
    /// Returns a stream's requests until the broker stops. The gateway sends whatever was not read
    /// by then to the next broker.
    fn until_stopping<T>(
        &self,
        request: Request<Streaming<T>>,
    ) -> impl Stream<Item = Result<T, Status>> + use<T> {
        let stopping = self.0.stopping.clone().cancelled_owned();
        request.into_inner().take_until(stopping)
    }
}

#[tonic::async_trait]
impl GatewayService for Gateway {
    async fn decide(
        &self,
        request: Request<DecideRequest>,
    ) -> Result<Response<DecideResponse>, Status> {
        let caller = Caller::of(&request)?;
        let deciding = deciding::unary(Arc::clone(&self.0), caller, request.into_inner());
        // In a task of its own, the event reaches its observers even if the caller gives up.
        match tokio::spawn(deciding).await {
            Ok(response) => response.map(Response::new),
            Err(error) => Err(Status::internal(error.to_string())),
        }
    }

    type DecideStreamStream = Responses<DecideStreamResponse>;

    async fn decide_stream(
        &self,
        request: Request<Streaming<DecideStreamRequest>>,
    ) -> Result<Response<Self::DecideStreamStream>, Status> {
        let caller = Caller::of(&request)?;
        let control = Arc::clone(&self.0);
        // The future is large, and the box keeps it from being copied on its way into the buffer.
        let calls = self.until_stopping(request).map_ok(move |call| {
            deciding::streamed(control.deployment(), caller, Box::new(call)).boxed()
        });
        // Each answer goes out as soon as it is there, so a slow call holds up no other.
        let responses = calls.try_buffer_unordered(MAX_CALLS_PER_STREAM);
        Ok(Response::new(responses.boxed()))
    }

    type PublishStream = Responses<PublishResponse>;

    async fn publish(
        &self,
        request: Request<Streaming<PublishRequest>>,
    ) -> Result<Response<Self::PublishStream>, Status> {
        let caller = Caller::of(&request)?;
        let receipts = match request.metadata().contains_key(wire::RECEIPTS_METADATA) {
            true => Receipts::Wanted,
            false => Receipts::Unwanted,
        };
        let batches = self.until_stopping(request);
        let control = Arc::clone(&self.0);
        let responses = publishing::acknowledgements(control, caller, receipts, batches);
        Ok(Response::new(responses.boxed()))
    }

    type WatchPlanStream = Responses<WatchPlanResponse>;

    async fn watch_plan(
        &self,
        request: Request<Streaming<WatchPlanRequest>>,
    ) -> Result<Response<Self::WatchPlanStream>, Status> {
        let caller = Caller::of(&request)?;
        let watcher = self.0.gateways.register();
        let reading_reports = self.until_stopping(request).try_for_each(move |report| {
            watcher.report(report);
            ready(Ok(()))
        });

        let plans = self.0.deployments().map(move |deployment| {
            let scope = caller.scope(&deployment.config)?;
            Ok(deployment.table.plan_for(scope))
        });
        // Many a new deployment has the same plan as the one before.
        let mut last_sent = None;
        let changed = plans.try_filter(move |plan| {
            let previous = last_sent.replace(plan.clone());
            ready(previous.as_ref() != Some(plan))
        });
        let responses = changed.map_ok(|plan| WatchPlanResponse { plan: Some(plan) });
        // This also drives the reading, and ends the response when the gateway's side ends.
        Ok(Response::new(responses.take_until(reading_reports).boxed()))
    }
}
