//! The server to which the plugin connects, and which passes its frames on to the broker.
//!
//! The tap sends no pings, so a plugin that stands at a breakpoint keeps its connection.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result};
use futures::{StreamExt, stream::FuturesUnordered};
use hookwire_home::Home;
use hookwire_proto::{
    v1::{
        BrokerFrame, CallBackRequest, CallBackResponse, Hello, PluginFrame, broker_frame,
        callback_service_client::CallbackServiceClient,
        callback_service_server::{CallbackService, CallbackServiceServer},
        plugin_frame,
        plugin_service_client::PluginServiceClient,
        plugin_service_server::{PluginService, PluginServiceServer},
    },
    wire,
};
use hookwire_sdk::Connection;
use tokio::{
    net::UnixListener,
    sync::{mpsc, watch},
};
use tokio_stream::wrappers::{ReceiverStream, UnixListenerStream};
use tokio_util::task::AbortOnDropHandle;
use tonic::{Request, Response, Status, Streaming, transport::Server};

use super::transcript::Transcript;
use crate::cli::output::say_aside;

/// The sockets are in a private folder, so the token need not be a secret.
pub(super) const TOKEN: &str = "hookwire-dev-hookwire-dev-hookwire-dev";
/// The profile of the sample traffic.
pub(super) const PROFILE: &str = "default";
const QUEUED_FRAMES: usize = 64;

/// A stream on which the plugin has said `Hello`.
pub(super) struct Attached {
    pub(super) hello: Hello,
    from_plugin: Streaming<PluginFrame>,
    to_plugin: mpsc::Sender<Result<BrokerFrame, Status>>,
}

pub(super) struct Tap {
    folder: PathBuf,
    streams: mpsc::Receiver<Attached>,
    /// The broker of the latest run.
    broker: watch::Sender<Option<Connection>>,
    _server: AbortOnDropHandle<Result<(), tonic::transport::Error>>,
}

impl Tap {
    pub(super) fn listen(folder: &Path) -> Result<Self> {
        let listener = UnixListener::bind(folder.join("plugin.sock"))?;
        let (sender, streams) = mpsc::channel(1);
        let broker = watch::Sender::new(None);
        let service = Arc::new(Service {
            streams: sender,
            broker: broker.subscribe(),
        });
        let plugins = PluginServiceServer::from_arc(Arc::clone(&service));
        let callbacks = CallbackServiceServer::from_arc(service);
        let server = Server::builder()
            .add_service(plugins.max_decoding_message_size(wire::MAX_FRAME_BYTES))
            .add_service(callbacks.max_decoding_message_size(wire::MAX_FRAME_BYTES))
            .serve_with_incoming(UnixListenerStream::new(listener));
        let tap = Self {
            folder: folder.to_owned(),
            streams,
            broker,
            _server: AbortOnDropHandle::new(tokio::spawn(server)),
        };
        fs::create_dir_all(tap.data_dir(PROFILE))?;
        Ok(tap)
    }

    /// Returns the variables that a broker gives to a plugin that it launches.
    pub(super) fn variables(&self) -> Vec<(&'static str, String)> {
        vec![
            (
                "HOOKWIRE_ADDRESS",
                format!("unix://{}/plugin.sock", self.folder.display()),
            ),
            ("HOOKWIRE_TOKEN", TOKEN.to_owned()),
            ("HOOKWIRE_PROFILE", PROFILE.to_owned()),
            (
                "HOOKWIRE_DATA_DIR",
                self.data_dir(PROFILE).display().to_string(),
            ),
        ]
    }

    /// The plugin's data outlasts each run, as it would outlast a restart.
    fn data_dir(&self, profile: &str) -> PathBuf {
        self.folder.join("data").join(profile)
    }

    /// Drops the streams that an earlier process has opened, and that no run has taken.
    pub(super) fn forget_waiting(&mut self) {
        while self.streams.try_recv().is_ok() {}
    }

    pub(super) async fn next_stream(&mut self) -> Result<Attached> {
        self.streams
            .recv()
            .await
            .context("the plugin's socket has failed")
    }

    /// Joins `first` and each later stream to the broker of `home`, until all have ended.
    pub(super) async fn forward(&mut self, first: Attached, home: &Home, transcript: &Transcript) {
        let broker = Connection::new(home.target("plugin"), TOKEN);
        self.broker.send_replace(Some(broker.clone()));
        let data = self.data_dir("");
        let join = async |number, stream| {
            if let Err(status) = join(stream, number, &broker, &data, transcript).await {
                transcript.note_broken_stream(&status);
            }
        };
        let mut opened = 0;
        let mut open = FuturesUnordered::from_iter([join(opened, first)]);
        while !open.is_empty() {
            tokio::select! {
                _ = open.next() => {}
                Some(stream) = self.streams.recv() => {
                    opened += 1;
                    open.push(join(opened, stream));
                }
            }
        }
    }
}

/// Passes the frames of one stream on, in both directions, until either side ends it.
async fn join(
    Attached {
        hello,
        mut from_plugin,
        to_plugin,
    }: Attached,
    number: usize,
    broker: &Connection,
    data: &Path,
    transcript: &Transcript,
) -> Result<(), Status> {
    let (to_broker, frames) = mpsc::channel(QUEUED_FRAMES);
    let hello = PluginFrame {
        frame: Some(plugin_frame::Frame::Hello(hello)),
    };
    let frames = futures::stream::iter([hello]).chain(ReceiverStream::new(frames));
    let client = PluginServiceClient::new(broker.dial().await?);
    let mut client = client.max_decoding_message_size(wire::MAX_FRAME_BYTES);
    let mut from_broker = client.attach(frames).await?.into_inner();

    let upwards = async {
        // A plugin that ends abruptly is reported with its exit status.
        while let Ok(Some(frame)) = from_plugin.message().await {
            transcript.note_from_plugin(number, &frame);
            if to_broker.send(frame).await.is_err() {
                break;
            }
        }
        Ok(())
    };
    let downwards = async {
        while let Some(mut frame) = from_broker.message().await? {
            if let Some(broker_frame::Frame::Welcome(welcome)) = &mut frame.frame {
                // The broker gives no folder to a plugin that it has not launched.
                for (profile, settings) in &mut welcome.profiles {
                    fs::create_dir_all(data.join(profile))?;
                    settings.data_dir = data.join(profile).display().to_string();
                }
            }
            transcript.note_from_broker(number, &frame);
            if to_plugin.send(Ok(frame)).await.is_err() {
                break;
            }
        }
        Ok(())
    };
    tokio::select! {
        ended = upwards => ended,
        ended = downwards => ended,
    }
}

struct Service {
    streams: mpsc::Sender<Attached>,
    broker: watch::Receiver<Option<Connection>>,
}

#[tonic::async_trait]
impl PluginService for Service {
    type AttachStream = ReceiverStream<Result<BrokerFrame, Status>>;

    async fn attach(
        &self,
        request: Request<Streaming<PluginFrame>>,
    ) -> Result<Response<Self::AttachStream>, Status> {
        let mut from_plugin = request.into_inner();
        let (to_plugin, frames) = mpsc::channel(QUEUED_FRAMES);
        let streams = self.streams.clone();
        // Some libraries send nothing until they have the response's headers.
        tokio::spawn(async move {
            let first = from_plugin.message().await.ok().flatten();
            if let Some(plugin_frame::Frame::Hello(hello)) = first.and_then(|first| first.frame) {
                drop(
                    streams
                        .send(Attached {
                            hello,
                            from_plugin,
                            to_plugin,
                        })
                        .await,
                );
            } else {
                let refusal = Status::invalid_argument("a plugin must send Hello first");
                drop(to_plugin.send(Err(refusal)).await);
            }
        });
        Ok(Response::new(ReceiverStream::new(frames)))
    }
}

#[tonic::async_trait]
impl CallbackService for Service {
    async fn call_back(
        &self,
        request: Request<CallBackRequest>,
    ) -> Result<Response<CallBackResponse>, Status> {
        let broker = self.broker.borrow().clone();
        let broker = broker.ok_or_else(|| Status::unavailable("no event has come yet"))?;
        let request = request.into_inner();
        let kind = request
            .callback
            .as_ref()
            .map(|it| it.kind.clone())
            .unwrap_or_default();
        let response = CallbackServiceClient::new(broker.dial().await?)
            .call_back(request)
            .await?;
        match &response.get_ref().completion {
            Some(it) if !it.failure.is_empty() => {
                say_aside!("The callback `{kind}` failed: {}", it.message)
            }
            _ => say_aside!("The callback `{kind}` succeeded."),
        }
        Ok(response)
    }
}
