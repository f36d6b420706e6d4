//! NATS as a peer: one server on loopback with its default settings, and the official Rust client.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use async_nats::{
    Client,
    jetstream::{self, consumer::pull, stream},
};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};

use super::method::{EventPath, Notifications, Parties, Pids, VetoPath, arguments, notify};
use crate::process::{Process, role, until};

const SUBJECT: &str = "events";
/// How many publications may await JetStream's acknowledgement, and how many messages a consumer
/// asks for at once.
const WINDOW: usize = 1024;

/// Finds `nats-server`.
pub(super) fn program() -> Option<PathBuf> {
    let mut folders: Vec<PathBuf> = env::split_paths(&env::var_os("PATH")?).collect();
    // Debian installs the server in a folder that is only on root's PATH.
    folders.push("/usr/sbin".into());
    folders
        .iter()
        .map(|folder| folder.join("nats-server"))
        .find(|path| path.exists())
}

pub(super) struct Server {
    pub(super) process: Process,
    pub(super) url: String,
}

/// Starts a server with JetStream on a free port, and waits until it listens.
pub(super) async fn serve(folder: &Path) -> Result<Server> {
    let mut command = Command::new(program().context("nats-server is not installed")?);
    command
        .args(["--addr", "127.0.0.1", "--port", "-1"])
        .args(["--jetstream", "--store_dir", "."])
        .args(["--ports_file_dir", "."])
        .current_dir(folder)
        .stderr(Stdio::null());
    let process = Process::start(&mut command)?;

    let ports_file = folder.join(format!("nats-server_{}.ports", process.pid()));
    let url = until("NATS listens", async || read_url(&ports_file)).await?;
    Ok(Server { process, url })
}

/// Reads the server's URL from its ports file, unless that is not yet complete.
fn read_url(ports_file: &Path) -> Option<String> {
    let ports: serde_json::Value = fs::read_to_string(ports_file).ok()?.parse().ok()?;
    Some(ports["nats"][0].as_str()?.to_owned())
}

/// What a client process does with the messages on [`SUBJECT`].
#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum ClientRole {
    /// Answers each request with `allow`.
    Guard,
    /// Receives messages without acknowledging them.
    Subscriber,
    /// Pulls messages from a JetStream work queue, and acknowledges each.
    Consumer,
}

/// Runs a client, which notifies `socket` when it is ready and after each `every` messages.
pub(crate) async fn run_client(
    role: ClientRole,
    address: &str,
    socket: &Path,
    every: u64,
) -> Result<()> {
    let client = async_nats::connect(address).await?;
    let mut messages = match role {
        ClientRole::Guard | ClientRole::Subscriber => {
            client.subscribe(SUBJECT).await?.map(Ok).boxed()
        }
        ClientRole::Consumer => {
            let messages = consume_work_queue(&client).await?;
            messages.map_ok(|message| message.message).boxed()
        }
    };
    let answer = match role {
        ClientRole::Guard => "allow",
        // An empty reply is JetStream's acknowledgement.
        ClientRole::Subscriber | ClientRole::Consumer => "",
    };

    // Nobody answers this request, but after its round trip the server has the subscription.
    let _ = client.request("nobody", Bytes::new()).await;
    notify(socket)?;

    let mut count = 0;
    while let Some(message) = messages.try_next().await? {
        if let Some(reply_subject) = message.reply {
            client.publish(reply_subject, answer.into()).await?;
        }
        count += 1;
        if count % every == 0 {
            notify(socket)?;
        }
    }
    Ok(())
}

/// Creates a JetStream work queue with a durable consumer, and starts pulling from it.
async fn consume_work_queue(client: &Client) -> Result<pull::Stream> {
    let stream_config = stream::Config {
        name: SUBJECT.to_owned(),
        retention: stream::RetentionPolicy::WorkQueue,
        ..Default::default()
    };
    let stream = jetstream::new(client.clone())
        .create_stream(stream_config)
        .await?;

    let consumer_config = pull::Config {
        durable_name: Some("audit".into()),
        max_ack_pending: 4 * WINDOW as i64,
        ..Default::default()
    };
    let consumer = stream.create_consumer(consumer_config).await?;
    let batches = consumer.stream().max_messages_per_batch(WINDOW);
    Ok(batches.messages().await?)
}

/// A publisher, a server, and the client processes that receive.
pub(super) struct Nats {
    client: Client,
    payload: Bytes,
    notifications: Notifications,
    /// How many events each run sends.
    events: u64,
    /// `None` unless the events go through JetStream.
    jetstream: Option<jetstream::Context>,
    receivers: Vec<Process>,
    /// The server comes last, so that it is stopped after its clients.
    server: Process,
}

impl Nats {
    /// Starts a server and a guard.
    pub(super) async fn for_vetoes(folder: &Path, kib: usize) -> Result<Self> {
        Self::with_clients(folder, kib, &["guard"], u64::MAX).await
    }

    /// Starts a server and `subscribers`, to which each run sends `events`.
    pub(super) async fn for_events(folder: &Path, subscribers: usize, events: u64) -> Result<Self> {
        Self::with_clients(folder, 1, &vec!["subscriber"; subscribers], events).await
    }

    /// Starts a server and a consumer, to which each run sends `events` through JetStream.
    pub(super) async fn for_durable_events(folder: &Path, events: u64) -> Result<Self> {
        let mut nats = Self::with_clients(folder, 1, &["consumer"], events).await?;
        nats.jetstream = Some(jetstream::new(nats.client.clone()));
        Ok(nats)
    }

    /// Starts a server, and a process for each of `roles`, which are names of [`ClientRole`]s.
    async fn with_clients(folder: &Path, kib: usize, roles: &[&str], events: u64) -> Result<Self> {
        let server = serve(folder).await?;
        let notifications = Notifications::bind(folder)?;

        let mut receivers = Vec::new();
        for client_role in roles {
            let mut command = role("nats")?;
            command
                .arg(client_role)
                .arg(&server.url)
                .arg(&notifications.path)
                .arg(events.to_string());
            receivers.push(Process::start(&mut command)?);
        }
        notifications.wait_for(roles.len()).await?;

        Ok(Self {
            client: async_nats::connect(server.url).await?,
            payload: arguments(kib).into(),
            notifications,
            events,
            jetstream: None,
            receivers,
            server: server.process,
        })
    }

    async fn publish(&self) -> Result<()> {
        let Some(jetstream) = &self.jetstream else {
            for _ in 0..self.events {
                self.client.publish(SUBJECT, self.payload.clone()).await?;
            }
            return Ok(self.client.flush().await?);
        };
        // Each publication gives a future for its acknowledgement, and WINDOW of those may wait.
        let acknowledgements = futures::stream::iter(0..self.events)
            .then(|_| jetstream.publish(SUBJECT, self.payload.clone()))
            .map_ok(IntoFuture::into_future)
            .try_buffered(WINDOW);
        let mut acknowledgements = std::pin::pin!(acknowledgements);
        while acknowledgements.try_next().await?.is_some() {}
        Ok(())
    }
}

impl Parties for Nats {
    async fn pids(&self) -> Result<Pids> {
        Ok(Pids::of(&self.server, &self.receivers))
    }
}

impl VetoPath for Nats {
    async fn round_trip(&self) -> Result<()> {
        let reply = self.client.request(SUBJECT, self.payload.clone()).await?;
        ensure!(reply.payload == "allow", "the guard gave a wrong verdict");
        Ok(())
    }
}

impl EventPath for Nats {
    async fn deliver(&self) -> Result<u64> {
        let received = self.notifications.wait_for(self.receivers.len());
        tokio::try_join!(self.publish(), received)?;
        Ok(self.events)
    }
}
