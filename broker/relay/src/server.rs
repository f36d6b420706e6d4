//! The relay's process: it answers hooks until its lease ends.
//!
//! The lease ends with the host's process, or sooner once the host has no session open. A host that
//! ends within a turn was killed, and may have taken a hook with it. The relay then leaves without
//! a goodbye, so that the broker reports a gap as it closes the turn (promises P6 and P7).

use std::{
    fs, io,
    os::{fd::AsFd, unix::net},
    pin::pin,
    time::Duration,
};

use anyhow::{Context, Result};
use futures::{StreamExt, stream::FuturesUnordered};
use hookwire_home::FileId;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, BufReader},
    net::{UnixListener, UnixStream},
    time::{interval, sleep, timeout},
};

use crate::{Target, block_on, handler::Relay, host_process::HostProcess, socket};

const CHECK_INTERVAL: Duration = Duration::from_millis(250);
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
/// How long a hook may take to send its input, or to read its answer.
const TRANSFER_LIMIT: Duration = Duration::from_secs(30);
/// How long a relay that is ending waits for the broker to take its last events.
const FLUSH_LIMIT: Duration = Duration::from_secs(5);
/// Further hooks wait in the socket's queue, and after a while do without the relay.
const MAX_CONCURRENT_HOOKS: usize = 256;

/// Why a relay stops listening.
#[derive(PartialEq)]
enum Ending {
    NoSession,
    HostEnded,
    /// The next hook will start another relay, which takes over the open sessions.
    SocketRemoved,
}

/// Serves the listener that is this process's standard input, for the host's process `pid`.
pub fn run_relay(target: Target, pid: u32, started: String) -> Result<()> {
    // Ctrl-C, or a signal to the host's group, must leave the relay to report the host's end.
    rustix::process::setsid().context("cannot leave the host's session")?;
    let listener = net::UnixListener::from(io::stdin().as_fd().try_clone_to_owned()?);
    listener.set_nonblocking(true)?;
    block_on(serve(target, HostProcess { pid, started }, listener))?
}

async fn serve(target: Target, host: HostProcess, listener: net::UnixListener) -> Result<()> {
    let path = socket::path(&target, &host);
    let socket = FileId::at(&path);
    let listener = UnixListener::from_std(listener)?;
    let gateway = target.connect(host.pid).await;
    let relay = Relay::new(target, gateway);

    let mut hooks = FuturesUnordered::new();
    let mut checks = interval(CHECK_INTERVAL);
    let ending = loop {
        tokio::select! {
            accepted = listener.accept(), if hooks.len() < MAX_CONCURRENT_HOOKS => {
                hooks.push(answer(&relay, accepted?.0));
            }
            Some(()) = hooks.next() => if hooks.is_empty() && !relay.has_session() {
                break Ending::NoSession;
            },
            _ = checks.tick() => if FileId::at(&path) != socket {
                break Ending::SocketRemoved;
            } else if !host.is_alive() {
                break Ending::HostEnded;
            },
        }
    };

    // No hook can connect once the socket has no name. Those that have connected are answered.
    if ending != Ending::SocketRemoved
        && let Err(error) = fs::remove_file(&path)
    {
        tracing::warn!(%error, "cannot remove {}", path.display());
    }
    let listener = listener.into_std()?;
    while let Ok((stream, _)) = listener.accept() {
        stream.set_nonblocking(true)?;
        hooks.push(answer(&relay, UnixStream::from_std(stream)?));
    }
    hooks.collect::<()>().await;

    let has_open_turn = relay.count_last_tokens().await;
    if has_open_turn || ending == Ending::SocketRemoved {
        // A home that has been deleted has no broker to wait for, and must not be made again.
        if ending != Ending::SocketRemoved || relay.gateway.is_live() {
            relay.gateway.flush(FLUSH_LIMIT).await;
            relay.gateway.linger().await;
        }
        std::process::exit(0);
    }
    relay.gateway.close(FLUSH_LIMIT).await;
    Ok(())
}

/// Answers one hook. A hook that has gone, as when the user interrupts the host, is no error, and
/// its event is handled all the same.
async fn answer(relay: &Relay, mut stream: UnixStream) {
    let Ok(Ok(input)) = timeout(TRANSFER_LIMIT, read_input(&mut stream)).await else {
        return;
    };
    let mut handling = pin!(relay.handle(&input));
    let (reply, rest) = loop {
        tokio::select! {
            biased;
            handled = &mut handling => break handled,
            () = sleep(HEARTBEAT_INTERVAL) => drop(stream.try_write(b" ")),
        }
    };
    if let Ok(mut reply) = serde_json::to_vec(&reply) {
        reply.push(b'\n');
        let _ = timeout(TRANSFER_LIMIT, stream.write_all(&reply)).await;
    }
    drop(stream);
    if let Some(rest) = rest {
        rest.await;
    }
}

async fn read_input(stream: &mut UnixStream) -> io::Result<Vec<u8>> {
    let mut reader = BufReader::new(stream);
    let length = reader.read_u64().await?;
    let mut input = Vec::new();
    if reader.take(length).read_to_end(&mut input).await? as u64 != length {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok(input)
}
