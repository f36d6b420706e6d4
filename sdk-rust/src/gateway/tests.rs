//! Tests what a gateway waits for, against a broker that stores nothing and reads only small calls.

use std::pin::pin;

use futures::{FutureExt, StreamExt, TryStreamExt, stream::BoxStream};
use hookwire_proto::{
    Payload,
    v1::{
        DecideRequest, DecideResponse, DecideStreamRequest, DecideStreamResponse, HookPlan,
        HookTraits, Interest, ProfilePlan, PublishRequest, PublishResponse, WatchPlanRequest,
        WatchPlanResponse,
        decide_response::Answer,
        gateway_service_server::{GatewayService, GatewayServiceServer},
    },
    wire,
};
use tokio::{net::UnixListener, sync::Notify};
use tokio_stream::wrappers::UnixListenerStream;
use tonic::{Request, Response, Status, Streaming};

use super::*;

const PATIENCE: Duration = Duration::from_secs(60);

type Responses<T> = Result<Response<BoxStream<'static, Result<T, Status>>>, Status>;

/// Sends receipts and no acknowledgements. A stream of decisions stalls at a call of `noisy`.
struct StalledBroker {
    has_stalled: Arc<Notify>,
}

#[tonic::async_trait]
impl GatewayService for StalledBroker {
    type DecideStreamStream = BoxStream<'static, Result<DecideStreamResponse, Status>>;
    type PublishStream = BoxStream<'static, Result<PublishResponse, Status>>;
    type WatchPlanStream = BoxStream<'static, Result<WatchPlanResponse, Status>>;

    async fn decide(&self, _: Request<DecideRequest>) -> Result<Response<DecideResponse>, Status> {
        Err(Status::unimplemented("a gateway uses the stream"))
    }

    async fn decide_stream(
        &self,
        calls: Request<Streaming<DecideStreamRequest>>,
    ) -> Responses<DecideStreamResponse> {
        let has_stalled = Arc::clone(&self.has_stalled);
        let answers = calls.into_inner().and_then(move |call| {
            let has_stalled = Arc::clone(&has_stalled);
            async move {
                if call.request.unwrap().event.unwrap().profile == "noisy" {
                    has_stalled.notify_one();
                    std::future::pending::<()>().await;
                }
                let response = DecideResponse {
                    answer: Some(Answer::Decision(Decision::allow())),
                    ..DecideResponse::default()
                };
                Ok(DecideStreamResponse {
                    call_id: call.call_id,
                    response: Some(response),
                })
            }
        });
        Ok(Response::new(answers.boxed()))
    }

    async fn publish(
        &self,
        batches: Request<Streaming<PublishRequest>>,
    ) -> Responses<PublishResponse> {
        assert!(batches.metadata().contains_key(wire::RECEIPTS_METADATA));
        let receipts = batches.into_inner().map_ok(|batch| PublishResponse {
            received: batch.first_sequence + batch.entries.len() as u64 - 1,
            ..PublishResponse::default()
        });
        Ok(Response::new(receipts.boxed()))
    }

    async fn watch_plan(
        &self,
        reports: Request<Streaming<WatchPlanRequest>>,
    ) -> Responses<WatchPlanResponse> {
        let anyone = vec![Interest {
            fail_closed: true,
            ..Interest::default()
        }];
        let guarded = HookPlan {
            deciders: anyone.clone(),
            ..HookPlan::default()
        };
        let observed = HookPlan {
            observers: anyone,
            ..HookPlan::default()
        };
        let traits = HookTraits {
            budget_ms: wire::millis(PATIENCE),
            ..HookTraits::default()
        };
        let hooks = [("pre_tool_call", guarded), ("on_session_end", observed)];
        let plan = Plan {
            hooks: [("pre_tool_call".to_owned(), traits)].into(),
            unlisted_profile: Some(ProfilePlan {
                hooks: hooks.map(|(hook, plan)| (hook.to_owned(), plan)).into(),
                ..ProfilePlan::default()
            }),
            ..Plan::default()
        };
        let plans = reports.into_inner().map_ok(move |_| WatchPlanResponse {
            plan: Some(plan.clone()),
        });
        Ok(Response::new(plans.boxed()))
    }
}

async fn connect(folder: &tempfile::TempDir, has_stalled: Arc<Notify>) -> Gateway {
    let home = Home::at(folder).unwrap();
    Home::create_private(&home.run_dir()).unwrap();
    let connections = UnixListenerStream::new(UnixListener::bind(home.socket("gateway")).unwrap());
    let service = GatewayServiceServer::new(StalledBroker { has_stalled });
    tokio::spawn(tonic::transport::Server::builder().serve_with_incoming(service, connections));

    let gateway = Gateway::builder(home).connect().await;
    gateway.link.wait_until(link::State::is_connected).await;
    gateway
}

#[tokio::test]
async fn a_turn_waits_for_no_store_but_a_flush_does() {
    let folder = tempfile::tempdir_in("/tmp").unwrap();
    let gateway = connect(&folder, Arc::default()).await;
    gateway.emit(Event::new("on_session_end", "work"), &Payload::new());

    let receipt = gateway.publisher.linger(Some("work"), 2 * PATIENCE);
    assert_eq!(timeout(PATIENCE, receipt).await, Ok(true));
    assert!(gateway.linger_for("work").now_or_never().is_some());
    assert!(!gateway.flush(Duration::from_millis(10)).await);
}

#[tokio::test]
async fn a_call_does_not_wait_behind_another_profiles_large_call() {
    let folder = tempfile::tempdir_in("/tmp").unwrap();
    let has_stalled = Arc::<Notify>::default();
    let gateway = connect(&folder, Arc::clone(&has_stalled)).await;

    let large = Payload::from([("args".to_owned(), vec![b'1'; 3 << 20].into())]);
    let noisy = pin!(gateway.fire(Event::new("pre_tool_call", "noisy"), &large));
    let quiet = async {
        has_stalled.notified().await;
        let event = Event::new("pre_tool_call", "quiet");
        gateway.fire(event, &Payload::new()).await
    };
    tokio::select! {
        _ = noisy => panic!("the small call was held up"),
        decision = quiet => assert!(!decision.is_block()),
    }
}

#[tokio::test]
async fn a_gateway_that_ends_without_a_broker_leaves_a_note_that_the_first_releases_api_collects() {
    for (is_orderly, count) in [(true, Some(1)), (false, None)] {
        let folder = tempfile::tempdir().unwrap();
        let home = Home::at(&folder).unwrap();
        let gateway = Gateway::builder(home.clone()).connect().await;
        gateway.emit(Event::new("post_tool_call", "work"), &Payload::new());
        if is_orderly {
            assert!(!gateway.close(Duration::ZERO).await);
        }
        drop(gateway);

        let mut losses = Vec::new();
        let collecting = async {
            while losses.is_empty() {
                loss_note::collect(&home, |noted| losses = noted.unwrap()).unwrap();
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        };
        timeout(PATIENCE, collecting).await.unwrap();
        assert_eq!(
            (losses[0].profile.as_str(), losses[0].count),
            ("work", count)
        );
    }
}
