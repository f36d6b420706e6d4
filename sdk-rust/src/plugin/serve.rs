//! Runs a plugin: its lanes, their reconnects, and its exit.

use std::{io, process::ExitCode, sync::LazyLock, time::Duration};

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
use tonic::{Code, Status, Streaming};

use super::{Plugin, event::Problems, lane::Lane, repeats::Repeats};
use crate::{
    Connection,
    channel::{backoff, root_cause, variable},
};

/// A launched plugin's token dies with its broker, so there is no use in waiting long for another.
const GIVE_UP_AFTER: Duration = Duration::from_secs(10);
const OBSERVED_IN_FLIGHT: u32 = 1024;
const DEFAULT_CONCURRENT_CALLS: u32 = 1024;

/// Why a plugin stopped serving.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ServeError {
    /// Its variables do not say how it meets a broker.
    #[error(
        "HOOKWIRE_ADDRESS is not set; list the plugin in hookwire.yaml, and `hookwire serve` starts it"
    )]
    NotLaunched,
    /// The broker refused the plugin, or stayed away.
    #[error("cannot attach to the broker: {}", .0.message())]
    Broker(#[from] Status),
    /// A thread or a signal handler could not be set up.
    #[error("cannot start: {0}")]
    Io(#[from] io::Error),
}

async fn attach(
    connection: &Connection,
    hello: &v1::Hello,
) -> Result<(Streaming<v1::BrokerFrame>, mpsc::Sender<PluginFrame>), Status> {
    let (outbound, frames) = greeting(hello.clone());
    let mut client = PluginServiceClient::new(connection.dial().await?)
        .max_decoding_message_size(wire::MAX_FRAME_BYTES);
    Ok((client.attach(frames).await?.into_inner(), outbound))
}

/// A stream's frames for the broker, which begin with `hello`, and where to put the rest.
pub(super) fn greeting(
    hello: v1::Hello,
) -> (
    mpsc::Sender<PluginFrame>,
    impl futures::Stream<Item = PluginFrame>,
) {
    let (outbound, frames) = mpsc::channel(256);
    let hello = PluginFrame {
        frame: Some(plugin_frame::Frame::Hello(hello)),
    };
    (
        outbound,
        futures::stream::iter([hello]).chain(ReceiverStream::new(frames)),
    )
}

impl Plugin {
    /// Serves as its variables say, until a signal comes. Return it from `main`.
    ///
    /// - With `HOOKWIRE_LISTEN` it is a server, for brokers that dial it.
    /// - Otherwise it dials `HOOKWIRE_ADDRESS`. If that broker launched it, it ends with the broker. If not, it keeps
    ///   dialling unless its token is refused.
    pub fn run(self) -> ExitCode {
        crate::tune_allocator();
        let served = block_on(async {
            let (mut terminate, mut interrupt) = (
                signal(SignalKind::terminate())?,
                signal(SignalKind::interrupt())?,
            );
            let signalled = async {
                tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
            };
            self.serve(signalled).await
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
    pub async fn serve(self, stop: impl Future<Output = ()>) -> Result<(), ServeError> {
        if let Some(address) = variable("HOOKWIRE_LISTEN") {
            return self.listen_from_env(&address, stop).await;
        }
        let connection = Connection::from_variables("HOOKWIRE")?.ok_or(ServeError::NotLaunched)?;
        self.dial(connection, variable("HOOKWIRE_DATA_DIR").is_some(), stop)
            .await
    }

    pub(super) fn hello(&self, lane: v1::Lane) -> v1::Hello {
        // Not the process id, which is the same in every container.
        static INSTANCE: LazyLock<String> =
            LazyLock::new(|| uuid::Uuid::new_v4().simple().to_string());
        let has_calls = lane != v1::Lane::Observer && !self.deciders.is_empty();
        let calls = self
            .max_concurrent_calls
            .unwrap_or(DEFAULT_CONCURRENT_CALLS);
        v1::Hello {
            instance: INSTANCE.clone(),
            max_in_flight: if has_calls { calls } else { OBSERVED_IN_FLIGHT },
            max_frame_bytes: wire::MAX_FRAME_BYTES as u32,
            lane: lane.into(),
            features: vec![wire::GAP_REPLIES.to_owned(), wire::HEALTH.to_owned()],
            registration: self.registration.clone(),
        }
    }

    async fn dial(
        self,
        connection: Connection,
        is_launched: bool,
        stop: impl Future<Output = ()>,
    ) -> Result<(), ServeError> {
        let (stopping, problems) = (CancellationToken::new(), Problems::default());
        let _stop_on_drop = stopping.clone().drop_guard();
        let lane = |lane| {
            self.clone().keep_lane(
                connection.clone(),
                is_launched,
                lane,
                problems.clone(),
                stopping.clone(),
            )
        };
        let lanes = async {
            if self.deciders.is_empty() || self.observers.is_empty() {
                return lane(v1::Lane::Unspecified).await;
            }
            // A thread and a connection for each, so that a stalled observer cannot hold up a decision.
            tokio::try_join!(
                lane(v1::Lane::Decisions),
                on_own_thread(lane(v1::Lane::Observer))
            )
            .map(drop)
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
        is_launched: bool,
        lane: v1::Lane,
        problems: Problems,
        stopping: CancellationToken,
    ) -> Result<(), ServeError> {
        let attempts = async {
            let (hello, repeats) = (self.hello(lane), Repeats::default());
            let (mut failures, mut last_attached) = (0_u32, Instant::now());
            loop {
                match attach(&connection, &hello).await {
                    Ok((mut inbound, outbound)) => {
                        let served = Lane::new(&self, &problems, &repeats, lane)
                            .run(&mut inbound, outbound)
                            .await;
                        // After a drain, the broker ends its side once it has read our last replies.
                        while served.is_ok()
                            && let Some(Ok(_)) = inbound.next().await
                        {}
                        match served {
                            Ok(()) if is_launched => return Ok(()),
                            Err(status) if is_refusal(&status) => return Err(status.into()),
                            Err(status) if status.code() == Code::ResourceExhausted => {
                                eprintln!("{}", status.message())
                            }
                            _ => failures = 0,
                        }
                        last_attached = Instant::now();
                    }
                    Err(status)
                        if is_refusal(&status)
                            || (is_launched && last_attached.elapsed() > GIVE_UP_AFTER) =>
                    {
                        return Err(status.into());
                    }
                    Err(status) if failures == 1 => {
                        eprintln!("waiting for the broker: {}", root_cause(&status))
                    }
                    Err(_) => {}
                }
                sleep(backoff(failures)).await;
                failures = failures.saturating_add(1);
            }
        };
        stopping
            .run_until_cancelled(attempts)
            .await
            .unwrap_or(Ok(()))
    }
}

fn is_refusal(status: &Status) -> bool {
    matches!(status.code(), Code::Unauthenticated | Code::InvalidArgument)
}

/// One thread is faster than a pool here, as most of the work is passing frames on.
fn block_on(
    task: impl Future<Output = Result<(), ServeError>> + Send + 'static,
) -> Result<(), ServeError> {
    let runtime = runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    // As a task it takes turns with the connection directly. The main future would cost a system call each time.
    let result = runtime
        .block_on(runtime.spawn(task))
        .map_err(io::Error::other)?;
    runtime.shutdown_background();
    result
}

pub(super) async fn on_own_thread(
    task: impl Future<Output = Result<(), ServeError>> + Send + 'static,
) -> Result<(), ServeError> {
    let (done, result) = oneshot::channel();
    std::thread::Builder::new()
        .name("observer".to_owned())
        .spawn(move || done.send(block_on(task)).is_ok())?;
    result.await.map_err(io::Error::other)?
}
