//! Closes each new connection for which the broker has no descriptor to spare, and counts the
//! others for as long as they are open.

use std::{
    future::ready,
    io::{self, IoSlice},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::{Duration, Instant},
};

use futures::{Stream, StreamExt};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::{TcpStream, UnixStream},
};
use tonic::transport::server::Connected;

use crate::{
    clock,
    descriptors::{Descriptors, Peer, Permit, Purpose},
};

/// The log tells of a listener's refusals at most this often.
const WARN_EVERY: Duration = Duration::from_secs(10);

/// The rule by which one listener takes connections.
pub(crate) struct Admission {
    descriptors: Arc<Descriptors>,
    purpose: Purpose,
    warned_at: Option<Instant>,
}

impl Admission {
    pub(crate) fn new(descriptors: &Arc<Descriptors>, purpose: Purpose) -> Self {
        Self {
            descriptors: Arc::clone(descriptors),
            purpose,
            warned_at: None,
        }
    }

    /// Passes on only the connections that are admitted.
    pub(crate) fn filter<Io: HasPeer>(
        mut self,
        connections: impl Stream<Item = Io>,
    ) -> impl Stream<Item = Admitted<Io>> {
        connections.filter_map(move |io| ready(self.admit(io)))
    }

    fn admit<Io: HasPeer>(&mut self, io: Io) -> Option<Admitted<Io>> {
        let peer = io.peer();
        if let Some(_permit) = self.descriptors.admit(self.purpose, peer) {
            return Some(Admitted { io, _permit });
        }
        let now = clock::now();
        if self.warned_at.is_none_or(|at| now - at >= WARN_EVERY) {
            self.warned_at = Some(now);
            tracing::warn!(
                ?peer,
                limit = self.descriptors.limit(),
                "closed a connection, because its peer has its share of the free file descriptors; \
                 look for a leak in that peer, or raise the hard limit (`ulimit -Hn`)"
            );
        }
        None
    }
}

/// A connection that can say who has opened it.
pub(crate) trait HasPeer {
    fn peer(&self) -> Peer;
}

impl HasPeer for UnixStream {
    fn peer(&self) -> Peer {
        Peer::Process(self.peer_cred().ok().and_then(|peer| peer.pid()))
    }
}

impl HasPeer for TcpStream {
    fn peer(&self) -> Peer {
        Peer::Host(self.peer_addr().ok().map(|peer| peer.ip()))
    }
}

/// A connection, with the permit for its descriptor.
pub(crate) struct Admitted<Io> {
    io: Io,
    _permit: Permit,
}

impl<Io: Connected> Connected for Admitted<Io> {
    type ConnectInfo = Io::ConnectInfo;

    fn connect_info(&self) -> Io::ConnectInfo {
        self.io.connect_info()
    }
}

impl<Io: AsyncRead + Unpin> AsyncRead for Admitted<Io> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_read(context, buffer)
    }
}

impl<Io: AsyncWrite + Unpin> AsyncWrite for Admitted<Io> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        parts: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write_vectored(context, parts)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(context)
    }
}
