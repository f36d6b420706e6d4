//! Makes streams to a plugin, whoever dials, and passes on what they bring.

use std::{
    io,
    net::Ipv4Addr,
    path::Path,
    sync::atomic::{AtomicU64, Ordering},
};

use futures::{StreamExt, stream::BoxStream};
use hookwire_proto::{
    v1::{Hello, Lane, PluginFrame, plugin_frame},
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

use super::frames::Frame;
use crate::Mismatch;
use generated::{
    plugin_service_server::{PluginService, PluginServiceServer},
    sidecar_service_client::SidecarServiceClient,
};

#[allow(unreachable_pub, clippy::use_self)]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/hookwire.v1.PluginService.rs"));
    include!(concat!(env!("OUT_DIR"), "/hookwire.v1.SidecarService.rs"));
}

/// More frames than any case sends.
const UNSENT_FRAMES: usize = 256;

pub(super) struct Stream {
    pub(super) id: u64,
    pub(super) hello: Hello,
    /// Dropping it ends the stream.
    pub(super) outbound: mpsc::Sender<Frame>,
}

pub(super) enum News {
    Opened(Stream),
    Frame(u64, PluginFrame),
    Ended(u64, String),
    Refused(Mismatch),
}

/// Serves `PluginService` until `tasks` is dropped, and gives its address.
pub(super) fn listen(
    socket: Option<&Path>,
    token: &str,
    news: mpsc::Sender<News>,
    tasks: &mut JoinSet<()>,
) -> io::Result<String> {
    let service = PluginServiceServer::new(Door {
        bearer: format!("Bearer {token}"),
        news: news.clone(),
    });
    let server =
        Server::builder().add_service(service.max_decoding_message_size(wire::MAX_FRAME_BYTES));
    let report = async move |served: Result<(), tonic::transport::Error>| {
        drop(
            news.send(News::Refused(Mismatch::new(
                "the kit's server to run",
                format!("{served:?}"),
            )))
            .await,
        );
    };
    if let Some(path) = socket {
        let connections = UnixListenerStream::new(UnixListener::bind(path)?);
        tasks.spawn(async move { report(server.serve_with_incoming(connections).await).await });
        return Ok(format!("unix://{}", path.display()));
    }
    let connections = TcpIncoming::bind((Ipv4Addr::LOCALHOST, 0).into())?.with_nodelay(Some(true));
    let address = connections.local_addr()?;
    tasks.spawn(async move { report(server.serve_with_incoming(connections).await).await });
    Ok(address.to_string())
}

struct Door {
    bearer: String,
    news: mpsc::Sender<News>,
}

#[tonic::async_trait]
impl PluginService for Door {
    type AttachStream = BoxStream<'static, Result<Frame, Status>>;

    async fn attach(
        &self,
        request: Request<Streaming<PluginFrame>>,
    ) -> Result<Response<Self::AttachStream>, Status> {
        let given = request.metadata().get("authorization");
        if given.is_none_or(|given| *given != self.bearer) {
            let actual = if given.is_some() {
                "another value"
            } else {
                "none"
            };
            let refusal = Mismatch::new(
                "the metadata `authorization: Bearer $HOOKWIRE_TOKEN`",
                actual,
            );
            drop(self.news.send(News::Refused(refusal)).await);
            return Err(Status::unauthenticated("the token is missing or wrong"));
        }
        let (outbound, frames) = mpsc::channel(UNSENT_FRAMES);
        tokio::spawn(read(
            request.into_inner(),
            outbound,
            None,
            self.news.clone(),
        ));
        Ok(Response::new(ReceiverStream::new(frames).map(Ok).boxed()))
    }
}

/// Opens one lane to a plugin that is a server.
pub(super) async fn dial(connection: Connection, lane: Lane, news: mpsc::Sender<News>) {
    let (outbound, frames) = mpsc::channel(UNSENT_FRAMES);
    let mut request = Request::new(ReceiverStream::new(frames));
    let name = if lane == Lane::Observer {
        "observer"
    } else {
        "decisions"
    };
    request
        .metadata_mut()
        .insert(wire::LANE_METADATA, MetadataValue::from_static(name));
    let open = async {
        let client = SidecarServiceClient::new(connection.dial().await?);
        client
            .max_decoding_message_size(wire::MAX_FRAME_BYTES)
            .serve(request)
            .await
    };
    match open.await {
        Ok(inbound) => read(inbound.into_inner(), outbound, Some(lane), news).await,
        Err(status) => drop(
            news.send(News::Refused(Mismatch::new(
                "a SidecarService",
                root_cause(&status),
            )))
            .await,
        ),
    }
}

/// A failed send means that the session is over, and nobody needs the news.
async fn read(
    mut inbound: Streaming<PluginFrame>,
    outbound: mpsc::Sender<Frame>,
    lane: Option<Lane>,
    news: mpsc::Sender<News>,
) {
    static NEXT_ID: AtomicU64 = AtomicU64::new(1);
    let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
    let mut next = match inbound.message().await {
        Ok(Some(PluginFrame {
            frame: Some(plugin_frame::Frame::Hello(hello)),
        })) => News::Opened(Stream {
            id,
            hello: Hello {
                lane: lane.map_or(hello.lane, Into::into),
                ..hello
            },
            outbound,
        }),
        other => News::Refused(Mismatch::new(
            "Hello as its first frame",
            format!("{other:?}"),
        )),
    };
    loop {
        let is_last = matches!(next, News::Ended(..) | News::Refused(_));
        if news.send(next).await.is_err() || is_last {
            return;
        }
        next = match inbound.message().await {
            Ok(Some(frame)) => News::Frame(id, frame),
            Ok(None) => News::Ended(id, "it closed the stream".to_owned()),
            Err(status) => News::Ended(id, format!("its stream broke: {}", root_cause(&status))),
        };
    }
}
