//! A connection that takes turns with the others.
//!
//! HTTP/2 reads and writes for as long as its socket lets it, which for a large message can be many
//! megabytes. All connections share the thread that decides, so each must yield far sooner.

use std::{
    io::{self, IoSlice},
    pin::{Pin, pin},
    task::{Context, Poll, ready},
};

use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    task::yield_now,
};
use tonic::transport::server::Connected;

/// A connection that has read or written this much without waiting lets the others run.
const BYTES_PER_TURN: usize = 256 << 10;

pub(super) struct Paced<Io> {
    io: Io,
    reading: Turn,
    writing: Turn,
}

impl<Io> Paced<Io> {
    pub(super) fn new(io: Io) -> Self {
        Self {
            io,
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

impl<Io: AsyncRead + Unpin> AsyncRead for Paced<Io> {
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

impl<Io: AsyncWrite + Unpin> AsyncWrite for Paced<Io> {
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

impl<Io: Connected> Connected for Paced<Io> {
    type ConnectInfo = Io::ConnectInfo;

    fn connect_info(&self) -> Self::ConnectInfo {
        self.io.connect_info()
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::test]
    async fn a_connection_that_never_waits_still_yields() {
        let plenty = vec![0; 4 * BYTES_PER_TURN];
        let mut connection = Paced::new(tokio::io::join(plenty.as_slice(), Vec::new()));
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
