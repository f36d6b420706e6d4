//! A connection of any kind, which takes turns with the others.
//!
//! HTTP/2 reads and writes for as long as its socket lets it, which for a large message can be many
//! megabytes. All connections share the thread that decides, so each must yield far sooner.
//!
//! The kind of socket is hidden from tonic. The program then has one copy of the HTTP/2 server, and
//! a decision passes through the same code on its way in and on its way to the guard.

use std::{
    io::{self, IoSlice},
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll, ready},
};

use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    task::yield_now,
};
use tonic::transport::server::Connected;

use super::unauthenticated::AuthState;

/// A connection that has read or written this much without waiting lets the others run.
const BYTES_PER_TURN: usize = 256 << 10;

trait Socket: AsyncRead + AsyncWrite + Unpin + Send {}

impl<Io: AsyncRead + AsyncWrite + Unpin + Send> Socket for Io {}

pub(super) struct Connection {
    io: Box<dyn Socket>,
    /// `None` if the connection need not authenticate.
    auth_state: Option<Arc<AuthState>>,
    reading: Turn,
    writing: Turn,
}

impl Connection {
    pub(super) fn new(
        io: impl AsyncRead + AsyncWrite + Connected + Unpin + Send + 'static,
    ) -> Self {
        Self {
            auth_state: AuthState::in_connect_info(&io.connect_info()),
            io: Box::new(io),
            reading: Turn::default(),
            writing: Turn::default(),
        }
    }
}

/// How many bytes have passed in one direction since the last yield.
#[derive(Default)]
struct Turn(usize);

impl Turn {
    fn poll_proceed(&mut self, context: &mut Context<'_>) -> Poll<()> {
        if self.0 < BYTES_PER_TURN {
            return Poll::Ready(());
        }
        self.0 = 0;
        // Unlike a plain wake-up, this has the runtime look at the other sockets first.
        pin!(yield_now()).poll(context)
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        ready!(self.reading.poll_proceed(context));
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.io).poll_read(context, buffer))?;
        self.reading.0 += buffer.filled().len() - before;
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Connection {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        ready!(self.writing.poll_proceed(context));
        let written = ready!(Pin::new(&mut self.io).poll_write_vectored(context, slices))?;
        self.writing.0 += written;
        Poll::Ready(Ok(written))
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(context)
    }
}

impl Connected for Connection {
    type ConnectInfo = Option<Arc<AuthState>>;

    fn connect_info(&self) -> Self::ConnectInfo {
        self.auth_state.clone()
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::test]
    async fn a_connection_that_never_waits_still_yields() {
        let (ours, mut theirs) = tokio::io::duplex(4 * BYTES_PER_TURN);
        theirs
            .write_all(&vec![0; 4 * BYTES_PER_TURN])
            .await
            .unwrap();
        let mut connection = Connection::new(ours);
        let mut chunk = vec![0; BYTES_PER_TURN / 2];
        let (mut reads, mut writes) = (Vec::new(), Vec::new());
        for _ in 0..4 {
            reads.push(connection.read(&mut chunk).now_or_never().is_some());
            writes.push(connection.write(&chunk).now_or_never().is_some());
        }
        assert_eq!(reads, [true, true, false, true]);
        assert_eq!(writes, reads);
    }
}
