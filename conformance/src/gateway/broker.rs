//! A broker that does nothing by itself. The broker hands each request to the running case,
//! together with the means to answer it, so the case decides what is answered and when.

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

/// The capacity of each channel, which is more than any case sends.
const CHANNEL_CAPACITY: usize = 64;

type Reply<T> = Result<Response<T>, Status>;
type Answers<T> = BoxStream<'static, Result<T, Status>>;

/// A call that has arrived on `DecideStream`.
pub(super) struct Asked {
    pub(super) request: DecideStreamRequest,
    pub(super) responses: mpsc::Sender<DecideStreamResponse>,
}

/// An entry that has arrived on `Publish`.
pub(super) struct Published {
    pub(super) source_id: String,
    pub(super) sequence: u64,
    pub(super) entry: Entry,
    pub(super) acknowledgements: mpsc::Sender<PublishResponse>,
}

/// A running server. Dropping this value cuts every connection, as killing a real broker would.
pub(super) struct Broker {
    pub(super) asked: mpsc::Receiver<Asked>,
    pub(super) published: mpsc::Receiver<Published>,
    /// Whether a client has put the plan to use.
    pub(super) is_applied: watch::Receiver<bool>,
    /// A second handle to each connection. tonic serves a connection in a task of its own, which
    /// would outlive the server's task.
    connections: Arc<Mutex<Vec<std::os::unix::net::UnixStream>>>,
    _server: JoinSet<Result<(), tonic::transport::Error>>,
}

impl Broker {
    /// Serves `plan` on the gateway socket of `home`.
    pub(super) fn start(home: &Home, plan: Plan) -> io::Result<Self> {
        let listener = bind(home)?;
        let connections = Arc::<Mutex<Vec<_>>>::default();
        let kept = Arc::clone(&connections);
        let accepted = UnixListenerStream::new(listener).map(move |connection| {
            let connection = connection?.into_std()?;
            kept.lock().push(connection.try_clone()?);
            UnixStream::from_std(connection)
        });

        let (asked_sender, asked) = mpsc::channel(CHANNEL_CAPACITY);
        let (published_sender, published) = mpsc::channel(CHANNEL_CAPACITY);
        let (applied_sender, is_applied) = watch::channel(false);
        let service = GatewayServiceServer::new(Service {
            plan,
            asked: asked_sender,
            published: published_sender,
            applied: applied_sender,
        });

        let mut server = JoinSet::new();
        server.spawn(
            Server::builder()
                .add_service(service.max_decoding_message_size(wire::MAX_FRAME_BYTES))
                .serve_with_incoming(accepted),
        );
        Ok(Self {
            asked,
            published,
            is_applied,
            connections,
            _server: server,
        })
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        for connection in self.connections.lock().iter() {
            // This fails only for a connection that the client has closed.
            let _ = connection.shutdown(std::net::Shutdown::Both);
        }
    }
}

fn bind(home: &Home) -> io::Result<UnixListener> {
    Home::create_private(&home.run_dir())?;
    let socket = home.socket("gateway");
    // An earlier broker of the same case leaves its socket file behind.
    if socket.exists() {
        std::fs::remove_file(&socket)?;
    }
    UnixListener::bind(socket)
}

/// The gRPC service. The service ignores a failed send, which means that the case is over or that
/// the client has gone.
struct Service {
    plan: Plan,
    asked: mpsc::Sender<Asked>,
    published: mpsc::Sender<Published>,
    applied: watch::Sender<bool>,
}

/// Makes a streaming response, and the sender that feeds it.
fn response_stream<T: Send + 'static>() -> (mpsc::Sender<T>, Response<Answers<T>>) {
    let (sender, receiver) = mpsc::channel(CHANNEL_CAPACITY);
    let stream = ReceiverStream::new(receiver).map(Ok).boxed();
    (sender, Response::new(stream))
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
        let mut requests = request.into_inner();
        let asked = self.asked.clone();
        let (responses, response) = response_stream();

        tokio::spawn(async move {
            while let Some(Ok(request)) = requests.next().await {
                let responses = responses.clone();
                let _ = asked.send(Asked { request, responses }).await;
            }
        });
        Ok(response)
    }

    type PublishStream = Answers<PublishResponse>;

    async fn publish(
        &self,
        request: Request<Streaming<PublishRequest>>,
    ) -> Reply<Self::PublishStream> {
        let mut batches = request.into_inner();
        let published = self.published.clone();
        let (acknowledgements, response) = response_stream();

        tokio::spawn(async move {
            let mut first_source = None;
            while let Some(Ok(batch)) = batches.next().await {
                // Only the first batch of a stream has to name the source.
                let source = first_source.get_or_insert(batch.source.unwrap_or_default());
                let mut sequence = batch.first_sequence;
                for entry in batch.entries {
                    let arrival = Published {
                        source_id: source.id.clone(),
                        sequence,
                        entry,
                        acknowledgements: acknowledgements.clone(),
                    };
                    let _ = published.send(arrival).await;
                    sequence = sequence.saturating_add(1);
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
        let mut reports = request.into_inner();
        let plan = self.plan.clone();
        let applied = self.applied.clone();
        let (plans, response) = response_stream();

        tokio::spawn(async move {
            let first = WatchPlanResponse {
                plan: Some(plan.clone()),
            };
            let _ = plans.send(first).await;
            while let Some(Ok(report)) = reports.next().await {
                applied.send_replace(report.applied_plan_id == plan.id);
            }
        });
        Ok(response)
    }
}
