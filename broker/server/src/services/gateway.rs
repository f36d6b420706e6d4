//! The gateway service: the four methods through which a host's events come in, and its plan goes
//! out.

use std::{future::ready, pin::Pin, sync::Arc, task::Poll};

use bytes::Bytes;
use futures::{
    FutureExt, Stream, StreamExt, TryStreamExt,
    stream::{self, FuturesUnordered},
};
use hookwire_proto::{
    v1::{WatchPlanRequest, gateway_service_server::SERVICE_NAME},
    wire,
};
use prost::Message;
use tonic::{Request, Status, body::Body};

use super::{
    acknowledging::Receipts, call, caller::Caller, outline::Method, plans::Plans, publishing,
};
use crate::{
    control::Control,
    framing::{self, Budgeted, Decoded, Messages, Methods, response_body},
    pool::{LARGE_BYTES, Owner, Placement},
};

/// No plan has an id as long as this.
const MAX_ID_CHARS: usize = 200;

#[derive(Clone)]
pub(super) struct Gateway {
    control: Arc<Control>,
    plans: Arc<Plans>,
}

impl Methods for Gateway {
    const NAME: &'static str = SERVICE_NAME;

    async fn call(self, method: &str, request: Request<Messages>) -> Result<Body, Status> {
        let caller = Caller::of(&request)?;
        match method {
            "Decide" => self.decide(caller, request).await,
            "DecideStream" => Ok(self.decide_stream(caller, request)),
            "Publish" => Ok(self.publish(caller, request)),
            "WatchPlan" => Ok(self.watch_plan(caller, request)),
            _ => Err(framing::no_such_method()),
        }
    }
}

impl Gateway {
    pub(super) fn new(control: Arc<Control>) -> Self {
        Self {
            control,
            plans: Arc::default(),
        }
    }

    async fn decide(self, caller: Caller, request: Request<Messages>) -> Result<Body, Status> {
        let message = framing::only_message(request.into_inner()).await?;
        // In a task of its own, the event reaches its observers even if the caller gives up.
        match tokio::spawn(call::answer(self.control, caller, Method::Unary, message)).await {
            Ok(response) => Ok(response_body(stream::iter([Ok(response?)]))),
            Err(error) => Err(Status::internal(error.to_string())),
        }
    }

    fn decide_stream(self, caller: Caller, request: Request<Messages>) -> Body {
        let messages = self.until_stopping(Budgeted(request.into_inner()));
        let calls = messages.map_ok(move |message| {
            call::answer(Arc::clone(&self.control), caller, Method::Stream, message)
        });
        response_body(answers_first(Box::pin(calls)))
    }

    fn publish(self, caller: Caller, request: Request<Messages>) -> Body {
        let receipts = match request.metadata().contains_key(wire::RECEIPTS_METADATA) {
            true => Receipts::Wanted,
            false => Receipts::Unwanted,
        };
        let placement = Arc::new(Placement::default());
        let batches = Decoded::by(
            publishing::read_batch,
            request.into_inner(),
            Arc::clone(&placement),
        );
        let batches = self.until_stopping(batches);
        let share = self.control.lifecycle.pool.share(Owner::Batches);
        let responses = publishing::acknowledgements(self.control, caller, receipts, batches);
        let encoded = responses.map_ok(|response| Bytes::from(response.encode_to_vec()));
        response_body(share.follow_stream(placement, encoded))
    }

    fn watch_plan(self, caller: Caller, request: Request<Messages>) -> Body {
        let placement = Arc::new(Placement::default());
        let reports =
            self.until_stopping(Decoded::new(request.into_inner(), Arc::clone(&placement)));
        let watcher = self.control.gateways.register();
        let reading = reports.try_for_each(move |mut report: WatchPlanRequest| {
            // A report is kept until this thread drops it, so a large one loses its details.
            if report.encoded_len() > LARGE_BYTES {
                report.source = None;
                report.applied_plan_id =
                    report.applied_plan_id.chars().take(MAX_ID_CHARS).collect();
            }
            watcher.report(report);
            ready(Ok(()))
        });
        let share = self.control.lifecycle.pool.share(Owner::Plans);
        let reading = async move { share.follow(&placement, reading.boxed()).await };

        let plans = self.plans.changes(caller, self.control.deployments());
        // This also drives the reading, and ends the response when the gateway's side ends.
        response_body(plans.take_until(reading))
    }

    /// Returns a stream's requests until the broker stops. The gateway sends whatever was not read
    /// by then to the next broker.
    fn until_stopping<S: Stream>(&self, requests: S) -> impl Stream<Item = S::Item> + use<S> {
        requests.take_until(self.control.stopping.clone().cancelled_owned())
    }
}

/// Runs a stream's calls side by side. Each answer goes out as soon as it is there, and before
/// another call is read, so neither a slow call nor a flood holds up an answer.
///
/// Only each profile's own limits bound the calls that are under way. A limit for the stream would
/// let busy profiles keep another's calls from being read (promise P8).
fn answers_first<S, F>(calls: Pin<Box<S>>) -> impl Stream<Item = Result<Bytes, Status>>
where
    S: Stream<Item = Result<F, Status>>,
    F: Future<Output = Result<Bytes, Status>>,
{
    let mut calls = calls.fuse();
    let mut under_way = FuturesUnordered::new();
    stream::poll_fn(move |context| {
        loop {
            if let Poll::Ready(Some(answer)) = under_way.poll_next_unpin(context) {
                return Poll::Ready(Some(answer));
            }
            match calls.poll_next_unpin(context)? {
                Poll::Ready(Some(call)) => under_way.push(call),
                Poll::Ready(None) if under_way.is_empty() => return Poll::Ready(None),
                Poll::Ready(None) | Poll::Pending => return Poll::Pending,
            }
        }
    })
}

#[cfg(test)]
mod tests {
    use std::{
        future::pending,
        sync::atomic::{AtomicUsize, Ordering::Relaxed},
    };

    use super::*;

    #[tokio::test]
    async fn a_call_behind_any_number_of_waiting_ones_is_answered_before_more_are_read() {
        const WAITING: usize = 20_000;
        let read = AtomicUsize::new(0);
        let calls = stream::iter(0..2 * WAITING).map(|number| {
            read.fetch_add(1, Relaxed);
            Ok(async move {
                if number != WAITING {
                    pending::<()>().await;
                }
                Ok(Bytes::new())
            })
        });
        assert!(answers_first(Box::pin(calls)).next().await.is_some());
        assert_eq!(read.load(Relaxed), WAITING + 1);
    }
}
