//! A broker that does nothing by itself: it hands each request to the case, with the means to answer it.

use std::{io, sync::Arc};

use futures::{StreamExt, stream::BoxStream};
use hookwire_proto::{
    v1::{
        DecideRequest, DecideResponse, DecideStreamRequest, DecideStreamResponse, Entry, Plan,
        PublishRequest, PublishResponse, WatchPlanRequest, WatchPlanResponse,
        gateway_service_server::{GatewayService, GatewayServiceServer},
    },
    wire,
};
use hookwire_sdk::Home;
use parking_lot::Mutex;
use tokio::{
    net::{UnixListener, UnixStream},
    sync::{mpsc, watch},
    task::JoinSet,
};
use tokio_stream::wrappers::{ReceiverStream, UnixListenerStream};
use tonic::{Request, Response, Status, Streaming, transport::Server};

const WAITING: usize = 64;

type Reply<T> = Result<Response<T>, Status>;
type Answers<T> = BoxStream<'static, Result<T, Status>>;

pub(super) type Asked = (DecideStreamRequest, mpsc::Sender<DecideStreamResponse>);

pub(super) struct Published {
    pub(super) source_id: String,
    pub(super) sequence: u64,
    pub(super) entry: Entry,
    pub(super) acknowledgements: mpsc::Sender<PublishResponse>,
}

/// Dropping it is like killing a broker.
pub(super) struct Broker {
    pub(super) asked: mpsc::Receiver<Asked>,
    pub(super) published: mpsc::Receiver<Published>,
    /// Whether a client has put the plan to use.
    pub(super) is_applied: watch::Receiver<bool>,
    /// Each connection once more, to cut it by.
    connections: Arc<Mutex<Vec<std::os::unix::net::UnixStream>>>,
    _server: JoinSet<Result<(), tonic::transport::Error>>,
}

impl Broker {
    pub(super) fn start(home: &Home, plan: Plan) -> io::Result<Self> {
        let socket = home.socket("gateway");
        Home::create_private(&home.run_dir())?;
        socket
            .exists()
            .then(|| std::fs::remove_file(&socket))
            .transpose()?;
        let connections = Arc::<Mutex<Vec<_>>>::default();
        let kept = Arc::clone(&connections);
        let accepted =
            UnixListenerStream::new(UnixListener::bind(socket)?).map(move |connection| {
                let connection = connection?.into_std()?;
                kept.lock().push(connection.try_clone()?);
                UnixStream::from_std(connection)
            });
        let (asked, published, applied) = (
            mpsc::channel(WAITING),
            mpsc::channel(WAITING),
            watch::channel(false),
        );
        let service = GatewayServiceServer::new(Service {
            plan,
            asked: asked.0,
            published: published.0,
            applied: applied.0,
        });
        let (service, mut server) = (
            service.max_decoding_message_size(wire::MAX_FRAME_BYTES),
            JoinSet::new(),
        );
        server.spawn(
            Server::builder()
                .add_service(service)
                .serve_with_incoming(accepted),
        );
        Ok(Self {
            asked: asked.1,
            published: published.1,
            is_applied: applied.1,
            connections,
            _server: server,
        })
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        // This fails only for one that the client has closed.
        self.connections
            .lock()
            .iter()
            .for_each(|connection| drop(connection.shutdown(std::net::Shutdown::Both)));
    }
}

/// A failed send means that the case is over, or that the client has gone.
struct Service {
    plan: Plan,
    asked: mpsc::Sender<Asked>,
    published: mpsc::Sender<Published>,
    applied: watch::Sender<bool>,
}

fn answers<T: Send + 'static>() -> (mpsc::Sender<T>, Response<Answers<T>>) {
    let (sender, receiver) = mpsc::channel(WAITING);
    (
        sender,
        Response::new(ReceiverStream::new(receiver).map(Ok).boxed()),
    )
}

#[tonic::async_trait]
impl GatewayService for Service {
    async fn decide(&self, _: Request<DecideRequest>) -> Reply<DecideResponse> {
        Err(Status::unimplemented(
            "these cases are for a client that uses DecideStream",
        ))
    }

    type DecideStreamStream = Answers<DecideStreamResponse>;

    async fn decide_stream(
        &self,
        request: Request<Streaming<DecideStreamRequest>>,
    ) -> Reply<Self::DecideStreamStream> {
        let (mut requests, asked, (answerer, response)) =
            (request.into_inner(), self.asked.clone(), answers());
        tokio::spawn(async move {
            while let Some(Ok(request)) = requests.next().await {
                drop(asked.send((request, answerer.clone())).await);
            }
        });
        Ok(response)
    }

    type PublishStream = Answers<PublishResponse>;

    async fn publish(
        &self,
        request: Request<Streaming<PublishRequest>>,
    ) -> Reply<Self::PublishStream> {
        let (mut batches, published, (answerer, response)) =
            (request.into_inner(), self.published.clone(), answers());
        tokio::spawn(async move {
            let mut source = None;
            while let Some(Ok(batch)) = batches.next().await {
                let source_id = &source.get_or_insert(batch.source.unwrap_or_default()).id;
                for (offset, entry) in (0..).zip(batch.entries) {
                    let (source_id, sequence) = (
                        source_id.clone(),
                        batch.first_sequence.saturating_add(offset),
                    );
                    drop(
                        published
                            .send(Published {
                                source_id,
                                sequence,
                                entry,
                                acknowledgements: answerer.clone(),
                            })
                            .await,
                    );
                }
            }
        });
        Ok(response)
    }

    type WatchPlanStream = Answers<WatchPlanResponse>;

    async fn watch_plan(
        &self,
        request: Request<Streaming<WatchPlanRequest>>,
    ) -> Reply<Self::WatchPlanStream> {
        let (mut reports, (answerer, response)) = (request.into_inner(), answers());
        let (plan, applied) = (self.plan.clone(), self.applied.clone());
        tokio::spawn(async move {
            drop(
                answerer
                    .send(WatchPlanResponse {
                        plan: Some(plan.clone()),
                    })
                    .await,
            );
            while let Some(Ok(report)) = reports.next().await {
                applied.send_replace(report.applied_plan_id == plan.id);
            }
        });
        Ok(response)
    }
}
