//! The floor: length-prefixed frames over Unix sockets, through a process that only copies bytes.

use std::{env, path::Path, process::Command};

use anyhow::{Result, ensure};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, BufWriter},
    net::{UnixListener, UnixStream},
};

use crate::{measure::VetoPath, party::Party};

const BUFFER_BYTES: usize = 256 << 10;
const VERDICT: &[u8; 5] = b"allow";

pub(crate) async fn relay(listen: &Path, guard: &Path) -> Result<()> {
    let mut guard = UnixStream::connect(guard).await?;
    let (mut client, _) = UnixListener::bind(listen)?.accept().await?;
    tokio::io::copy_bidirectional_with_sizes(&mut client, &mut guard, BUFFER_BYTES, BUFFER_BYTES).await?;
    Ok(())
}

pub(crate) async fn guard(listen: &Path) -> Result<()> {
    let (reader, writer) = UnixListener::bind(listen)?.accept().await?.0.into_split();
    let (mut reader, mut writer) = (BufReader::with_capacity(BUFFER_BYTES, reader), BufWriter::new(writer));
    let mut request = Vec::new();
    while !reader.fill_buf().await?.is_empty() {
        request.resize(reader.read_u32().await? as usize, 0);
        reader.read_exact(&mut request).await?;
        writer.write_all(VERDICT).await?;
        if reader.buffer().is_empty() {
            writer.flush().await?;
        }
    }
    Ok(())
}

pub(crate) struct Raw {
    stream: UnixStream,
    frame: Vec<u8>,
    _parties: [Party; 2],
}

impl VetoPath for Raw {
    async fn start(folder: &Path, args: &str) -> Result<Self> {
        let (me, relay, guard) = (env::current_exe()?, folder.join("relay.sock"), folder.join("guard.sock"));
        let guard_party = Party::listening(Command::new(&me).arg("raw-guard").arg(&guard), &guard).await?;
        let relay_party = Party::listening(Command::new(&me).arg("relay").args([&relay, &guard]), &relay).await?;
        let frame = [&u32::try_from(args.len())?.to_be_bytes(), args.as_bytes()].concat();
        Ok(Self { stream: UnixStream::connect(relay).await?, frame, _parties: [relay_party, guard_party] })
    }

    async fn round_trip(&mut self) -> Result<()> {
        let mut verdict = [0; VERDICT.len()];
        self.stream.write_all(&self.frame).await?;
        self.stream.read_exact(&mut verdict).await?;
        ensure!(verdict == *VERDICT, "the raw guard gave a wrong verdict");
        Ok(())
    }
}
