//! The least that any broker could cost: length-prefixed frames over Unix sockets, through a
//! process that only copies bytes.

use std::path::Path;

use anyhow::{Result, ensure};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{UnixListener, UnixStream},
    sync::Mutex,
};

use super::method::{Notifications, VetoPath, arguments, notify};
use crate::process::{Process, role};

const BUFFER_BYTES: usize = 256 << 10;
const VERDICT: &[u8; 5] = b"allow";

/// Accepts one connection, and notifies `socket` as soon as a client can connect. The file at
/// `listen` is no sign of that, because it exists before the socket listens.
async fn accept_one(listen: &Path, socket: &Path) -> Result<UnixStream> {
    let listener = UnixListener::bind(listen)?;
    notify(socket)?;
    let (stream, _) = listener.accept().await?;
    Ok(stream)
}

/// Copies bytes between one client and the guard.
pub(crate) async fn relay(listen: &Path, guard: &Path, socket: &Path) -> Result<()> {
    let mut guard = UnixStream::connect(guard).await?;
    let mut client = accept_one(listen, socket).await?;
    tokio::io::copy_bidirectional_with_sizes(&mut client, &mut guard, BUFFER_BYTES, BUFFER_BYTES)
        .await?;
    Ok(())
}

/// Reads each frame whole, and allows it.
pub(crate) async fn guard(listen: &Path, socket: &Path) -> Result<()> {
    let mut stream = BufReader::with_capacity(BUFFER_BYTES, accept_one(listen, socket).await?);
    let mut request = Vec::new();
    while !stream.fill_buf().await?.is_empty() {
        request.resize(stream.read_u32().await? as usize, 0);
        stream.read_exact(&mut request).await?;
        stream.write_all(VERDICT).await?;
    }
    Ok(())
}

/// A caller, the relay and the raw guard.
pub(super) struct Raw {
    stream: Mutex<UnixStream>,
    frame: Vec<u8>,
    _relay: Process,
    _guard: Process,
}

impl Raw {
    pub(super) async fn start(folder: &Path, kib: usize) -> Result<Self> {
        let relay_socket = folder.join("relay.sock");
        let guard_socket = folder.join("guard.sock");
        let notifications = Notifications::bind(folder)?;

        // The relay connects to the guard as it starts, so the guard must listen first.
        let guard = Process::start(role("raw-guard")?.args([&guard_socket, &notifications.path]))?;
        notifications.wait_for(1).await?;
        let relay_args = [&relay_socket, &guard_socket, &notifications.path];
        let relay = Process::start(role("relay")?.args(relay_args))?;
        notifications.wait_for(1).await?;

        let args = arguments(kib);
        let length = u32::try_from(args.len())?.to_be_bytes();
        Ok(Self {
            stream: Mutex::new(UnixStream::connect(relay_socket).await?),
            frame: [&length, args.as_bytes()].concat(),
            _relay: relay,
            _guard: guard,
        })
    }
}

impl VetoPath for Raw {
    async fn round_trip(&self) -> Result<()> {
        let mut stream = self.stream.lock().await;
        let mut verdict = [0; VERDICT.len()];
        stream.write_all(&self.frame).await?;
        stream.read_exact(&mut verdict).await?;
        ensure!(verdict == *VERDICT, "the raw guard gave a wrong verdict");
        Ok(())
    }
}
