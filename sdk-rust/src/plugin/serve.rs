//! Runs a plugin: its lanes, their reconnects, and its exit.

use std::{env, io, process::ExitCode, time::Duration};

use futures::StreamExt;
use hookwire_proto::{
    v1::{self, PluginFrame, plugin_frame, plugin_service_client::PluginServiceClient},
    wire,
};
use tokio::{
    runtime,
    signal::unix::{SignalKind, signal},
    sync::{mpsc, oneshot},
    time::{Instant, sleep, timeout},
};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::CancellationToken;
use tonic::{Code, Request, Status, Streaming};

use super::{Plugin, event::Problems, lane::Lane, repeats::Repeats};
use crate::channel::{backoff, dial};

/// A launched plugin's token dies with its broker, so there is no use in waiting long for another.
const GIVE_UP_AFTER: Duration = Duration::from_secs(10);
const OBSERVED_IN_FLIGHT: u32 = 1024;
const DEFAULT_CONCURRENT_CALLS: u32 = 1024;

/// Why a plugin stopped serving.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ServeError {
    /// The process was not started by a broker.
    #[error("{0} is not set; a plugin is started by the broker, so list it in hookwire.yaml and run `hookwire serve`")]
    NotLaunched(&'static str),
    /// The broker refused the plugin, or stayed away.
    #[error("cannot attach to the broker: {}", .0.message())]
    Broker(#[from] Status),
    /// A thread or a signal handler could not be set up.
    #[error("cannot start: {0}")]
    Io(#[from] io::Error),
}

/// Where a plugin finds its broker.
#[derive(Clone)]
pub struct Connection {
    address: String,
    token: String,
}

impl Connection {
    /// A broker at a gRPC target, which knows this plugin by `token`.
    pub fn new(address: impl Into<String>, token: impl Into<String>) -> Self {
        Self { address: address.into(), token: token.into() }
    }

    /// The broker that launched this process.
    pub fn from_env() -> Result<Self, ServeError> {
        let var = |name| env::var(name).map_err(|_| ServeError::NotLaunched(name));
        Ok(Self::new(var("HOOKWIRE_ADDRESS")?, var("HOOKWIRE_TOKEN")?))
    }

    async fn attach(
        &self,
        hello: &v1::Hello,
    ) -> Result<(Streaming<v1::BrokerFrame>, mpsc::Sender<PluginFrame>), Status> {
        let channel = dial(&self.address).await;
        let channel = channel.map_err(|_| Status::unavailable(format!("nothing answers at {}", self.address)))?;
        let (outbound, frames) = mpsc::channel(256);
        let hello = PluginFrame { frame: Some(plugin_frame::Frame::Hello(hello.clone())) };
        let mut request = Request::new(futures::stream::iter([hello]).chain(ReceiverStream::new(frames)));
        let bearer = format!("Bearer {}", self.token).parse();
        request
            .metadata_mut()
            .insert("authorization", bearer.map_err(|_| Status::unauthenticated("a malformed token"))?);
        let mut client = PluginServiceClient::new(channel).max_decoding_message_size(wire::MAX_FRAME_BYTES);
        Ok((client.attach(request).await?.into_inner(), outbound))
    }
}

impl Plugin {
    /// Serves the broker that launched this process, until it drains the plugin or a signal comes. Return it from `main`.
    pub fn run(self) -> ExitCode {
        crate::tune_allocator();
        let served = block_on(async {
            let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
            let signalled = async {
                tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
            };
            self.serve(Connection::from_env()?, signalled).await
        });
        served.map_or_else(
            |error| {
                eprintln!("{error}");
                ExitCode::FAILURE
            },
            |()| ExitCode::SUCCESS,
        )
    }

    /// [`run`](Self::run) for a program that has its own runtime and signals. At `stop`, running handlers are dropped.
    pub async fn serve(self, connection: Connection, stop: impl Future<Output = ()>) -> Result<(), ServeError> {
        let hello = |lane: v1::Lane, max_in_flight| v1::Hello {
            instance: std::process::id().to_string(),
            max_in_flight,
            max_frame_bytes: wire::MAX_FRAME_BYTES as u32,
            lane: lane.into(),
            features: vec![wire::GAP_REPLIES.to_owned()],
            registration: self.registration.clone(),
        };
        let calls = self.max_concurrent_calls.unwrap_or(DEFAULT_CONCURRENT_CALLS);
        let (stopping, problems) = (CancellationToken::new(), Problems::default());
        let _stop_on_drop = stopping.clone().drop_guard();
        let lane = |hello| self.clone().keep_lane(connection.clone(), hello, problems.clone(), stopping.clone());

        let lanes = async {
            match (self.deciders.is_empty(), self.observers.is_empty()) {
                (true, _) => lane(hello(v1::Lane::Unspecified, OBSERVED_IN_FLIGHT)).await,
                (_, true) => lane(hello(v1::Lane::Unspecified, calls)).await,
                // A thread and a connection for each, so that a stalled observer cannot hold up a decision.
                _ => {
                    let observer = on_own_thread(lane(hello(v1::Lane::Observer, OBSERVED_IN_FLIGHT)));
                    tokio::try_join!(lane(hello(v1::Lane::Decisions, calls)), observer).map(drop)
                }
            }
        };
        tokio::pin!(lanes);
        tokio::select! {
            served = &mut lanes => served,
            () = stop => {
                stopping.cancel();
                // A handler that blocks its thread cannot be dropped, and must not keep the process alive.
                timeout(Duration::from_millis(250), lanes).await.unwrap_or(Ok(()))
            }
        }
    }

    /// Keeps one stream open, until it is drained, refused or stopped.
    async fn keep_lane(
        self,
        connection: Connection,
        hello: v1::Hello,
        problems: Problems,
        stopping: CancellationToken,
    ) -> Result<(), ServeError> {
        let attempts = async {
            let (mut repeats, mut failures, mut last_attached) = (Repeats::default(), 0, Instant::now());
            loop {
                let status = match connection.attach(&hello).await {
                    Ok((mut inbound, outbound)) => {
                        let Err(status) =
                            Lane::new(&self, &problems, &mut repeats, hello.lane()).run(&mut inbound, outbound).await
                        else {
                            // The broker ends its side once it has read our last replies.
                            while let Some(Ok(_)) = inbound.next().await {}
                            return Ok(());
                        };
                        (failures, last_attached) = (0, Instant::now());
                        status
                    }
                    Err(status) => status,
                };
                let refused = matches!(status.code(), Code::Unauthenticated | Code::InvalidArgument | Code::Aborted);
                if refused || last_attached.elapsed() > GIVE_UP_AFTER {
                    return Err(status.into());
                }
                sleep(backoff(failures)).await;
                failures += 1;
            }
        };
        stopping.run_until_cancelled(attempts).await.unwrap_or(Ok(()))
    }
}

/// One thread is faster than a pool here, as most of the work is passing frames on.
fn block_on(task: impl Future<Output = Result<(), ServeError>>) -> Result<(), ServeError> {
    let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(task);
    runtime.shutdown_background();
    result
}

async fn on_own_thread(task: impl Future<Output = Result<(), ServeError>> + Send + 'static) -> Result<(), ServeError> {
    let (done, result) = oneshot::channel();
    std::thread::Builder::new().name("observer".to_owned()).spawn(move || done.send(block_on(task)).is_ok())?;
    result.await.map_err(io::Error::other)?
}
