//! Opens gRPC streams to a plugin, whichever side dials, and reports what arrives on them.
//!
//! Each stream reports [`StreamEvent::Opened`] first and [`StreamEvent::Ended`] last. One that
//! never opens reports only its end, or [`StreamEvent::Failed`]. A failure to send a report is
//! ignored, because it means that the exchange is over.

use std::{
    error::Error,
    io,
    net::Ipv4Addr,
    path::Path,
    sync::atomic::{AtomicU64, Ordering},
};

use futures::{StreamExt, stream::BoxStream};
use hookwire_proto::{
    v1::{Hello, Lane, PluginFrame, callback_service_server::CallbackServiceServer, plugin_frame},
    wire,
};
use hookwire_sdk::{Connection, channel::root_cause};
use tokio::{net::UnixListener, sync::mpsc, task::JoinSet};
use tokio_stream::wrappers::{ReceiverStream, UnixListenerStream};
use tonic::{
    Request, Response, Status, Streaming,
    metadata::MetadataValue,
    transport::{Server, server::TcpIncoming},
};

use super::{callbacks::Callbacks, frames::Frame};
use crate::report::Mismatch;
use generated::{
    plugin_service_server::{PluginService, PluginServiceServer},
    sidecar_service_client::SidecarServiceClient,
};

#[allow(unreachable_pub, clippy::use_self)]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/hookwire.v1.PluginService.rs"));
    include!(concat!(env!("OUT_DIR"), "/hookwire.v1.SidecarService.rs"));
}

/// The capacity of a stream's outgoing queue, which is more frames than any case sends.
const UNSENT_FRAMES: usize = 256;

/// What a lane carries.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Traffic {
    Calls,
    /// Observed events and gaps.
    Observed,
    Invocations,
}

/// An open stream on which the plugin has said hello.
pub(super) struct Stream {
    /// The stream's id, which is never 0 and never used again.
    pub(super) id: u64,
    pub(super) hello: Hello,
    /// Dropping this sender ends the stream.
    pub(super) outbound: mpsc::Sender<Frame>,
}

impl Stream {
    pub(super) fn carries(&self, traffic: Traffic) -> bool {
        match self.hello.lane() {
            Lane::Unspecified => traffic != Traffic::Invocations,
            Lane::Invocations => traffic == Traffic::Invocations,
            Lane::Decisions => traffic == Traffic::Calls,
            Lane::Observer => traffic == Traffic::Observed,
        }
    }

    pub(super) fn has_feature(&self, feature: &str) -> bool {
        self.hello.features.iter().any(|named| named == feature)
    }

    /// Whether the plugin has declared anything that can be invoked.
    pub(super) fn has_invocables(&self) -> bool {
        let mut labels = self.hello.provisions.iter().flat_map(|all| all.labels());
        self.has_feature(wire::INVOCATIONS) && labels.any(|label| !label.starts_with("skill "))
    }

    /// The lane's name in the trace.
    pub(super) fn lane_name(&self) -> &'static str {
        match self.hello.lane() {
            Lane::Unspecified => "[both]",
            Lane::Decisions => "[decisions]",
            Lane::Observer => "[observer]",
            Lane::Invocations => "[invocations]",
        }
    }
}

pub(super) enum StreamEvent {
    Opened(Stream),
    Frame {
        stream_id: u64,
        frame: PluginFrame,
    },
    Ended {
        stream_id: u64,
        reason: String,
    },
    /// A stream could not be opened, or did not start as the protocol asks.
    Failed(Mismatch),
}

/// Serves the plugin's two services until `tasks` is dropped, and returns their address.
/// Without a `socket` they listen on a loopback port.
pub(super) fn listen(
    socket: Option<&Path>,
    token: &str,
    events: mpsc::Sender<StreamEvent>,
    tasks: &mut JoinSet<()>,
) -> io::Result<String> {
    let authorization = format!("Bearer {token}");
    let service = PluginServiceServer::new(Service {
        authorization: authorization.clone(),
        events: events.clone(),
    });
    let server = Server::builder()
        .add_service(service.max_decoding_message_size(wire::MAX_FRAME_BYTES))
        .add_service(CallbackServiceServer::new(Callbacks { authorization }));

    if let Some(path) = socket {
        let connections = UnixListenerStream::new(UnixListener::bind(path)?);
        tasks.spawn(report_end(server.serve_with_incoming(connections), events));
        return Ok(format!("unix://{}", path.display()));
    }

    let connections = TcpIncoming::bind((Ipv4Addr::LOCALHOST, 0).into())?.with_nodelay(Some(true));
    let address = connections.local_addr()?;
    tasks.spawn(report_end(server.serve_with_incoming(connections), events));
    Ok(address.to_string())
}

/// Runs the server, which should never end by itself, and reports a failure if it does.
async fn report_end(
    server: impl Future<Output = Result<(), tonic::transport::Error>>,
    events: mpsc::Sender<StreamEvent>,
) {
    let result = server.await;
    report_failure(&events, "the kit's server to run", format!("{result:?}")).await;
}

async fn report_failure(events: &mpsc::Sender<StreamEvent>, wanted: &str, actual: String) {
    let failure = StreamEvent::Failed(Mismatch::new(wanted, actual));
    let _ = events.send(failure).await;
}

/// The service that a launched plugin attaches to.
struct Service {
    /// The `authorization` metadata that the plugin must send.
    authorization: String,
    events: mpsc::Sender<StreamEvent>,
}

#[tonic::async_trait]
impl PluginService for Service {
    type AttachStream = BoxStream<'static, Result<Frame, Status>>;

    async fn attach(
        &self,
        request: Request<Streaming<PluginFrame>>,
    ) -> Result<Response<Self::AttachStream>, Status> {
        let given = request.metadata().get("authorization");
        if given.is_none_or(|given| *given != self.authorization) {
            let wanted = "the metadata `authorization: Bearer $HOOKWIRE_TOKEN`";
            let actual = match given {
                Some(_) => "another value",
                None => "none",
            };
            report_failure(&self.events, wanted, actual.to_owned()).await;
            return Err(Status::unauthenticated("the token is missing or wrong"));
        }

        let (outbound, frames) = mpsc::channel(UNSENT_FRAMES);
        let inbound = request.into_inner();
        tokio::spawn(read_stream(inbound, outbound, None, self.events.clone()));
        Ok(Response::new(ReceiverStream::new(frames).map(Ok).boxed()))
    }
}

/// Opens one lane to a plugin that is a server, and reads it until it ends.
pub(super) async fn dial(connection: Connection, lane: Lane, events: mpsc::Sender<StreamEvent>) {
    let (outbound, frames) = mpsc::channel(UNSENT_FRAMES);
    let mut request = Request::new(ReceiverStream::new(frames));
    let lane_name = match lane {
        Lane::Observer => "observer",
        Lane::Invocations => "invocations",
        Lane::Decisions | Lane::Unspecified => "decisions",
    };
    request
        .metadata_mut()
        .insert(wire::LANE_METADATA, MetadataValue::from_static(lane_name));

    let open = async {
        SidecarServiceClient::new(connection.dial().await?)
            .max_decoding_message_size(wire::MAX_FRAME_BYTES)
            .serve(request)
            .await
    };
    match open.await {
        Ok(inbound) => read_stream(inbound.into_inner(), outbound, Some(lane), events).await,
        Err(status) => report_failure(&events, "a SidecarService", root_cause(&status)).await,
    }
}

/// Reports all that arrives on one stream. If the kit has dialled the stream, `dialled_lane` takes
/// the place of the lane that the plugin's `Hello` names.
async fn read_stream(
    mut inbound: Streaming<PluginFrame>,
    outbound: mpsc::Sender<Frame>,
    dialled_lane: Option<Lane>,
    events: mpsc::Sender<StreamEvent>,
) {
    static NEXT_ID: AtomicU64 = AtomicU64::new(1);
    let stream_id = NEXT_ID.fetch_add(1, Ordering::Relaxed);

    let mut hello = match inbound.message().await {
        Ok(Some(PluginFrame {
            frame: Some(plugin_frame::Frame::Hello(hello)),
        })) => hello,
        // A plugin may exit while one of its lanes is reconnecting, which breaches nothing. Only an
        // error of the connection has a source.
        Err(status) if dialled_lane.is_none() && status.source().is_some() => {
            let reason = format!("its stream broke: {}", root_cause(&status));
            let _ = events.send(StreamEvent::Ended { stream_id, reason }).await;
            return;
        }
        other => {
            report_failure(&events, "Hello as its first frame", format!("{other:?}")).await;
            return;
        }
    };
    if let Some(lane) = dialled_lane {
        hello.set_lane(lane);
    }
    let stream = Stream {
        id: stream_id,
        hello,
        outbound,
    };
    if events.send(StreamEvent::Opened(stream)).await.is_err() {
        return;
    }

    let reason = loop {
        let frame = match inbound.message().await {
            Ok(Some(frame)) => frame,
            Ok(None) => break "it closed the stream".to_owned(),
            Err(status) => break format!("its stream broke: {}", root_cause(&status)),
        };
        if events
            .send(StreamEvent::Frame { stream_id, frame })
            .await
            .is_err()
        {
            return;
        }
    };
    let _ = events.send(StreamEvent::Ended { stream_id, reason }).await;
}

#[cfg(test)]
mod tests {
    use hookwire_proto::v1::plugin_service_client::PluginServiceClient;
    use tokio::runtime::Builder;

    use super::*;

    #[tokio::test]
    async fn a_plugin_that_exits_before_its_hello_has_breached_nothing() {
        let (sender, mut events) = mpsc::channel(1);
        let mut tasks = JoinSet::new();
        let address = listen(None, "token", sender, &mut tasks).unwrap();

        // Dropping the plugin's runtime closes its socket with no goodbye, as an exit does.
        let plugin = move || {
            let runtime = Builder::new_current_thread().enable_all().build().unwrap();
            let stream = runtime.block_on(async {
                let channel = Connection::new(address, "token").dial().await.unwrap();
                let mut client = PluginServiceClient::new(channel);
                client.attach(futures::stream::pending()).await.unwrap()
            });
            drop(runtime);
            drop(stream);
        };
        tokio::task::spawn_blocking(plugin).await.unwrap();

        match events.recv().await.unwrap() {
            StreamEvent::Ended { reason, .. } => assert!(reason.starts_with("its stream broke")),
            StreamEvent::Failed(mismatch) => panic!("{mismatch:?}"),
            _ => panic!("the stream had no frame"),
        }
    }
}
