//! The least that a broker on hookwire's own stack could cost: tonic streams over Unix sockets,
//! with hookwire's HTTP/2 settings, through a process that reads nothing and keeps nothing.

use std::{
    cell::Cell,
    collections::HashMap,
    path::Path,
    sync::{Arc, OnceLock},
};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use hookwire_sdk::proto::wire;
use parking_lot::Mutex;
use tokio::{
    net::UnixListener,
    sync::{mpsc, oneshot},
};
use tokio_stream::wrappers::{ReceiverStream, UnixListenerStream};
use tonic::{
    Request, Response, Status, Streaming,
    transport::{Channel, Endpoint, Server},
};

use self::generated::{relay_client::RelayClient, relay_server};
use super::method::{EventPath, Notifications, Parties, Pids, VetoPath, arguments, notify};
use crate::process::{Process, role};

#[allow(missing_docs, unreachable_pub, clippy::all)]
mod generated {
    pub use super::Frame;
    include!(concat!(env!("OUT_DIR"), "/bench.Relay.rs"));
}

/// How many frames may wait for one stream.
const QUEUED_FRAMES: usize = 1024;
const VERDICT: &[u8] = b"allow";

/// A call, an event, or the answer to either.
#[derive(Clone, prost::Message)]
#[allow(unreachable_pub)]
pub struct Frame {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(bytes = "bytes", tag = "2")]
    body: Bytes,
}

type Frames = BoxStream<'static, Result<Frame, Status>>;

fn channel() -> (mpsc::Sender<Frame>, ReceiverStream<Frame>) {
    let (sender, receiver) = mpsc::channel(QUEUED_FRAMES);
    (sender, ReceiverStream::new(receiver))
}

#[derive(Default)]
struct Relay {
    /// Where each receiver's frames go.
    receivers: Mutex<Vec<mpsc::Sender<Frame>>>,
    /// Where the answers go, if anybody asks. Otherwise the answers are acknowledgements.
    asker: Arc<OnceLock<mpsc::Sender<Frame>>>,
}

impl Relay {
    /// Passes each frame on to every receiver, in a task of its own.
    fn forward(&self, mut frames: Streaming<Frame>) {
        let receivers = self.receivers.lock().clone();
        tokio::spawn(async move {
            while let Ok(Some(frame)) = frames.message().await {
                for receiver in &receivers {
                    receiver.send(frame.clone()).await.ok()?;
                }
            }
            Some(())
        });
    }
}

#[tonic::async_trait]
impl relay_server::Relay for Relay {
    type AskStream = Frames;
    type PublishStream = Frames;
    type AttachStream = Frames;

    async fn ask(&self, calls: Request<Streaming<Frame>>) -> Result<Response<Frames>, Status> {
        let (asker, answers) = channel();
        self.asker.get_or_init(|| asker);
        self.forward(calls.into_inner());
        Ok(Response::new(answers.map(Ok).boxed()))
    }

    async fn publish(&self, events: Request<Streaming<Frame>>) -> Result<Response<Frames>, Status> {
        self.forward(events.into_inner());
        Ok(Response::new(futures::stream::pending().boxed()))
    }

    async fn attach(&self, answers: Request<Streaming<Frame>>) -> Result<Response<Frames>, Status> {
        let (receiver, frames) = channel();
        self.receivers.lock().push(receiver);
        let (mut answers, asker) = (answers.into_inner(), Arc::clone(&self.asker));
        tokio::spawn(async move {
            while let Ok(Some(answer)) = answers.message().await {
                if let Some(asker) = asker.get() {
                    asker.send(answer).await.ok()?;
                }
            }
            Some(())
        });
        Ok(Response::new(frames.map(Ok).boxed()))
    }
}

/// Serves the relay, and notifies `socket` as soon as a client can connect.
pub(crate) async fn relay(listen: &Path, socket: &Path) -> Result<()> {
    let connections = UnixListenerStream::new(UnixListener::bind(listen)?);
    notify(socket)?;
    Server::builder()
        .max_frame_size(wire::HTTP2_FRAME_BYTES)
        .initial_stream_window_size(wire::HTTP2_STREAM_WINDOW)
        .initial_connection_window_size(wire::HTTP2_CONNECTION_WINDOW)
        .add_service(relay_server::RelayServer::new(Relay::default()))
        .serve_with_incoming(connections)
        .await?;
    Ok(())
}

/// Answers each frame. Notifies `socket` when it is attached, and after each `every` frames.
pub(crate) async fn receiver(relay: &Path, socket: &Path, every: u64) -> Result<()> {
    let (answers, outbound) = channel();
    let mut frames = connect(relay).await?.attach(outbound).await?.into_inner();
    notify(socket)?;

    let mut count = 0;
    // The stream breaks when the relay is stopped.
    while let Ok(Some(Frame { id, .. })) = frames.message().await {
        let body = Bytes::from_static(VERDICT);
        answers.send(Frame { id, body }).await?;
        count += 1;
        if count % every == 0 {
            notify(socket)?;
        }
    }
    Ok(())
}

async fn connect(relay: &Path) -> Result<RelayClient<Channel>> {
    let endpoint = Endpoint::from_shared(format!("unix://{}", relay.display()))?
        .max_frame_size(wire::HTTP2_FRAME_BYTES)
        .initial_stream_window_size(wire::HTTP2_STREAM_WINDOW)
        .initial_connection_window_size(wire::HTTP2_CONNECTION_WINDOW);
    Ok(RelayClient::new(endpoint.connect().await?))
}

/// The relay and its receivers, and a client's stream to them.
pub(super) struct Tonic {
    frames: mpsc::Sender<Frame>,
    body: Bytes,
    last_id: Cell<u64>,
    callers: Arc<Mutex<HashMap<u64, oneshot::Sender<Bytes>>>>,
    notifications: Notifications,
    events: u64,
    receivers: Vec<Process>,
    relay: Process,
}

impl Tonic {
    /// Starts the relay with one guard.
    pub(super) async fn for_vetoes(folder: &Path, kib: usize) -> Result<Self> {
        let (tonic, mut client, calls) = Self::start(folder, kib, 1, u64::MAX).await?;
        tonic.read(client.ask(calls).await?.into_inner());
        Ok(tonic)
    }

    /// Starts the relay with `observers`, to which each run sends `events`.
    pub(super) async fn for_events(folder: &Path, observers: usize, events: u64) -> Result<Self> {
        let (tonic, mut client, frames) = Self::start(folder, 1, observers, events).await?;
        tonic.read(client.publish(frames).await?.into_inner());
        Ok(tonic)
    }

    async fn start(
        folder: &Path,
        kib: usize,
        count: usize,
        events: u64,
    ) -> Result<(Self, RelayClient<Channel>, ReceiverStream<Frame>)> {
        let socket = folder.join("relay.sock");
        let notifications = Notifications::bind(folder)?;
        let paths = [&socket, &notifications.path];
        let relay = Process::start(role("tonic-relay")?.args(paths))?;
        notifications.wait_for(1).await?;

        let mut receivers = Vec::new();
        for _ in 0..count {
            let mut command = role("tonic-receiver")?;
            receivers.push(Process::start(command.args(paths).arg(events.to_string()))?);
        }
        notifications.wait_for(count).await?;

        let (frames, outbound) = channel();
        let tonic = Self {
            frames,
            body: arguments(kib).into(),
            last_id: Cell::new(0),
            callers: Arc::default(),
            notifications,
            events,
            receivers,
            relay,
        };
        Ok((tonic, connect(&socket).await?, outbound))
    }

    /// Hands each answer to its caller, in a task that ends with the relay.
    fn read(&self, answers: Streaming<Frame>) {
        let callers = Arc::clone(&self.callers);
        tokio::spawn(answers.try_for_each(move |Frame { id, body }| {
            if let Some(caller) = callers.lock().remove(&id) {
                drop(caller.send(body));
            }
            std::future::ready(Ok(()))
        }));
    }

    fn next_frame(&self) -> Frame {
        self.last_id.set(self.last_id.get() + 1);
        Frame {
            id: self.last_id.get(),
            body: self.body.clone(),
        }
    }
}

impl Parties for Tonic {
    async fn pids(&self) -> Result<Pids> {
        Ok(Pids::of(&self.relay, &self.receivers))
    }
}

impl VetoPath for Tonic {
    async fn round_trip(&self) -> Result<()> {
        let frame = self.next_frame();
        let (caller, answer) = oneshot::channel();
        self.callers.lock().insert(frame.id, caller);
        self.frames.send(frame).await?;
        let verdict = answer.await.context("the relay has ended")?;
        ensure!(verdict == VERDICT, "the guard gave a wrong verdict");
        Ok(())
    }
}

impl EventPath for Tonic {
    async fn deliver(&self) -> Result<u64> {
        let send = async {
            for _ in 0..self.events {
                self.frames.send(self.next_frame()).await?;
            }
            Ok(())
        };
        tokio::try_join!(send, self.notifications.wait_for(self.receivers.len()))?;
        Ok(self.events)
    }
}
