//! NATS as a peer: one server on loopback with its defaults, and the official Rust client.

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

use super::method::{Bell, VetoPath, arguments};
use crate::party::{Party, role, until};

const SUBJECT: &str = "events";
/// Publications that await JetStream's acknowledgement, and messages that a consumer asks for at once.
const WINDOW: usize = 1024;

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Part {
    Guard,
    Subscriber,
    Consumer,
}

/// Debian puts it where only root's PATH looks.
pub(super) fn program() -> Option<PathBuf> {
    let folders = env::split_paths(&env::var_os("PATH")?)
        .chain(["/usr/sbin".into()])
        .collect::<Vec<_>>();
    folders
        .iter()
        .map(|folder| folder.join("nats-server"))
        .find(|path| path.exists())
}

/// A server, and its address.
pub(super) async fn serve(folder: &Path) -> Result<(Party, String)> {
    let mut command = Command::new(program().context("nats-server is not installed")?);
    command.args([
        "--addr",
        "127.0.0.1",
        "--port",
        "-1",
        "--jetstream",
        "--store_dir",
        ".",
        "--ports_file_dir",
        ".",
    ]);
    let server = Party::start(command.current_dir(folder).stderr(Stdio::null()))?;
    let ports = folder.join(format!("nats-server_{}.ports", server.0.id()));
    let address = until("NATS listens", async || {
        Some(
            fs::read_to_string(&ports)
                .ok()?
                .parse::<serde_json::Value>()
                .ok()?["nats"][0]
                .as_str()?
                .to_owned(),
        )
    });
    Ok((server, address.await?))
}

/// Rings when it is ready, and after each `every` messages.
pub(crate) async fn play(part: Part, address: &str, bell: &Path, every: u64) -> Result<()> {
    let client = async_nats::connect(address).await?;
    let mut messages = match part {
        Part::Guard | Part::Subscriber => client.subscribe(SUBJECT).await?.map(Ok).boxed(),
        Part::Consumer => {
            let retention = stream::RetentionPolicy::WorkQueue;
            let config = stream::Config {
                name: SUBJECT.to_owned(),
                retention,
                ..Default::default()
            };
            let stream = jetstream::new(client.clone()).create_stream(config).await?;
            let config = pull::Config {
                durable_name: Some("audit".into()),
                max_ack_pending: 4 * WINDOW as i64,
                ..Default::default()
            };
            let messages = stream
                .create_consumer(config)
                .await?
                .stream()
                .max_messages_per_batch(WINDOW)
                .messages()
                .await?;
            messages.map_ok(|message| message.message).boxed()
        }
    };
    // A round trip, after which the server is sure to have the subscription.
    drop(client.request("nobody", Bytes::new()).await);
    Bell::ring(bell)?;
    let mut count = 0;
    while let Some(message) = messages.try_next().await? {
        // An empty reply is JetStream's acknowledgement.
        if let Some(reply) = message.reply {
            client
                .publish(
                    reply,
                    if matches!(part, Part::Guard) {
                        "allow"
                    } else {
                        ""
                    }
                    .into(),
                )
                .await?;
        }
        count += 1;
        if count % every == 0 {
            Bell::ring(bell)?;
        }
    }
    Ok(())
}

pub(super) struct Nats {
    client: Client,
    payload: Bytes,
    bell: Bell,
    _parties: Vec<Party>,
}

impl Nats {
    pub(super) async fn start(folder: &Path, kib: usize) -> Result<Self> {
        Self::with(folder, kib, &["guard"], u64::MAX).await
    }

    async fn with(folder: &Path, kib: usize, parts: &[&str], every: u64) -> Result<Self> {
        let ((server, address), bell, mut parties) =
            (serve(folder).await?, Bell::new(folder)?, Vec::new());
        for part in parts {
            parties.push(Party::start(
                role("nats")?
                    .args([part, &*address])
                    .arg(&bell.path)
                    .arg(every.to_string()),
            )?);
        }
        parties.push(server);
        bell.hear(parts.len()).await?;
        Ok(Self {
            client: async_nats::connect(address).await?,
            payload: arguments(kib).into(),
            bell,
            _parties: parties,
        })
    }
}

impl VetoPath for Nats {
    async fn round_trip(&self) -> Result<()> {
        ensure!(
            self.client
                .request(SUBJECT, self.payload.clone())
                .await?
                .payload
                == "allow",
            "the guard gave a wrong verdict"
        );
        Ok(())
    }
}

pub(super) async fn fan_out(folder: &Path, subscribers: usize, events: u64) -> Result<f64> {
    let nats = Nats::with(folder, 1, &vec!["subscriber"; subscribers], events).await?;
    let send = async || {
        for _ in 0..events {
            nats.client.publish(SUBJECT, nats.payload.clone()).await?;
        }
        Ok(nats.client.flush().await?)
    };
    nats.bell.time(subscribers, events, send).await
}

pub(super) async fn durable(folder: &Path, events: u64) -> Result<f64> {
    let nats = Nats::with(folder, 1, &["consumer"], events).await?;
    let context = jetstream::new(nats.client.clone());
    let send = async || {
        let published = futures::stream::iter(0..events)
            .then(|_| context.publish(SUBJECT, nats.payload.clone()));
        Ok(published
            .map_ok(IntoFuture::into_future)
            .try_buffered(WINDOW)
            .try_for_each(async |_| Ok(()))
            .await?)
    };
    nats.bell.time(1, events, send).await
}
