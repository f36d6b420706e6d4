//! The floor: length-prefixed frames over Unix sockets, through a process that only copies bytes.

use std::path::Path;

use anyhow::{Result, ensure};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{UnixListener, UnixStream},
    sync::Mutex,
};

use super::method::{Bell, VetoPath, arguments};
use crate::party::{Party, role};

const BUFFER_BYTES: usize = 256 << 10;
const VERDICT: &[u8; 5] = b"allow";

/// Rings once clients can connect. The socket's file is no sign of that, because it exists before the socket listens.
async fn accept_one(listen: &Path, bell: &Path) -> Result<UnixStream> {
    let listener = UnixListener::bind(listen)?;
    Bell::ring(bell)?;
    Ok(listener.accept().await?.0)
}

pub(crate) async fn relay(listen: &Path, guard: &Path, bell: &Path) -> Result<()> {
    let mut guard = UnixStream::connect(guard).await?;
    let mut client = accept_one(listen, bell).await?;
    tokio::io::copy_bidirectional_with_sizes(&mut client, &mut guard, BUFFER_BYTES, BUFFER_BYTES)
        .await?;
    Ok(())
}

pub(crate) async fn guard(listen: &Path, bell: &Path) -> Result<()> {
    let mut stream = BufReader::with_capacity(BUFFER_BYTES, accept_one(listen, bell).await?);
    let mut request = Vec::new();
    while !stream.fill_buf().await?.is_empty() {
        request.resize(stream.read_u32().await? as usize, 0);
        stream.read_exact(&mut request).await?;
        stream.write_all(VERDICT).await?;
    }
    Ok(())
}

pub(super) struct Raw {
    stream: Mutex<UnixStream>,
    frame: Vec<u8>,
    _parties: [Party; 2],
}

impl Raw {
    pub(super) async fn start(folder: &Path, kib: usize) -> Result<Self> {
        let (relay, guard, args) = (
            folder.join("relay.sock"),
            folder.join("guard.sock"),
            arguments(kib),
        );
        let bell = Bell::new(folder)?;
        let guard_party = Party::start(role("raw-guard")?.args([&guard, &bell.path]))?;
        bell.hear(1).await?;
        let relay_party = Party::start(role("relay")?.args([&relay, &guard, &bell.path]))?;
        bell.hear(1).await?;
        let frame = [&u32::try_from(args.len())?.to_be_bytes(), args.as_bytes()].concat();
        Ok(Self {
            stream: UnixStream::connect(relay).await?.into(),
            frame,
            _parties: [relay_party, guard_party],
        })
    }
}

impl VetoPath for Raw {
    async fn round_trip(&self) -> Result<()> {
        let (mut stream, mut verdict) = (self.stream.lock().await, [0; VERDICT.len()]);
        stream.write_all(&self.frame).await?;
        stream.read_exact(&mut verdict).await?;
        ensure!(verdict == *VERDICT, "the raw guard gave a wrong verdict");
        Ok(())
    }
}
