//! A Unix socket that wakes its thread only when there is something to do.
//!
//! tokio's own socket always asks to hear of room for writing, and Linux reports that each time the
//! peer has read something. In a round trip through the broker, half of all wake-ups would be those.
//! This socket asks for room only while its writes keep finding none.

use std::{
    io::{self, IoSlice, Write},
    os::unix::net,
    pin::Pin,
    task::{Context, Poll, ready},
};

use socket2::SockRef;
use tokio::{
    io::{AsyncRead, AsyncWrite, Interest, ReadBuf, unix::AsyncFd},
    net::UnixStream,
};
use tonic::transport::server::Connected;

/// After this many writes in a row that have found room, the socket stops asking for it.
const WRITES_AFTER_WAIT: u32 = 16;

/// A connected Unix socket, which one task both reads and writes.
pub struct Socket {
    /// This is `None` only after a change of interest has failed.
    socket: Option<AsyncFd<net::UnixStream>>,
    /// For how many more writes the socket asks to hear of room.
    watched_writes: u32,
    /// The process at the other end, if the system tells.
    pub peer_pid: Option<i32>,
}

impl Socket {
    /// Takes a connection over from tokio.
    pub fn new(stream: UnixStream) -> io::Result<Self> {
        let peer_pid = stream.peer_cred().ok().and_then(|peer| peer.pid());
        let socket = register(stream.into_std()?, Interest::READABLE)?;
        Ok(Self {
            socket: Some(socket),
            watched_writes: 0,
            peer_pid,
        })
    }

    fn socket(&self) -> io::Result<&AsyncFd<net::UnixStream>> {
        self.socket
            .as_ref()
            .ok_or(io::ErrorKind::NotConnected.into())
    }

    fn set_interest(&mut self, interest: Interest, context: &Context<'_>) -> io::Result<()> {
        if let Some(socket) = self.socket.take() {
            self.socket = Some(register(socket.into_inner(), interest)?);
        }
        // The task may have been waiting to read, and that wait has gone with the old interest.
        context.waker().wake_by_ref();
        Ok(())
    }
}

#[allow(unsafe_code)]
fn register(socket: net::UnixStream, interest: Interest) -> io::Result<AsyncFd<net::UnixStream>> {
    // SAFETY: the socket owns its descriptor, and nothing here replaces the socket.
    Ok(unsafe { AsyncFd::register_with_interest(socket, interest) }?)
}

impl AsyncRead for Socket {
    #[allow(unsafe_code)]
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        loop {
            let mut ready = ready!(self.socket()?.poll_read_ready(context))?;
            // SAFETY: `recv` only writes to the room, and so leaves no byte uninitialised.
            let room = unsafe { buffer.unfilled_mut() };
            let Ok(read) = ready.try_io(|socket| SockRef::from(socket).recv(room)) else {
                continue;
            };
            let read = read?;
            // A short read has emptied the socket, so there is no need to try again.
            if 0 < read && read < room.len() {
                ready.clear_ready();
            }
            // SAFETY: `recv` has filled this many bytes.
            unsafe { buffer.assume_init(read) };
            buffer.advance(read);
            return Poll::Ready(Ok(()));
        }
    }
}

impl AsyncWrite for Socket {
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
        let write = |socket: &AsyncFd<net::UnixStream>| socket.get_ref().write_vectored(slices);
        if self.watched_writes == 0 {
            match write(self.socket()?) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                written => return Poll::Ready(written),
            }
            self.watched_writes = WRITES_AFTER_WAIT;
            self.set_interest(Interest::READABLE | Interest::WRITABLE, context)?;
        }
        let written = loop {
            let outcome = ready!(self.socket()?.poll_write_ready(context))?.try_io(write);
            match outcome {
                Ok(written) => break written?,
                Err(_would_block) => self.watched_writes = WRITES_AFTER_WAIT,
            }
        };
        self.watched_writes -= 1;
        if self.watched_writes == 0 {
            self.set_interest(Interest::READABLE, context)?;
        }
        Poll::Ready(Ok(written))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        let socket = self.socket()?.get_ref();
        Poll::Ready(socket.shutdown(std::net::Shutdown::Write))
    }
}

impl Connected for Socket {
    type ConnectInfo = ();

    fn connect_info(&self) {}
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::test]
    async fn nothing_is_lost_as_the_interest_changes_while_a_read_waits() {
        let (ours, mut theirs) = UnixStream::pair().unwrap();
        let (mut reading, mut writing) = tokio::io::split(Socket::new(ours).unwrap());
        tokio::spawn(async move {
            let (mut from, mut to) = theirs.split();
            tokio::io::copy(&mut from, &mut to).await
        });

        // Each large write must wait for room, and the small ones then end the interest in it.
        let sizes = [4 << 20].into_iter().chain([1; 40]).cycle().take(100);
        for size in sizes {
            let sent: Vec<u8> = (0..size).map(|index| (index % 251) as u8).collect();
            let mut echoed = vec![0; size];
            tokio::try_join!(biased; reading.read_exact(&mut echoed), writing.write_all(&sent))
                .unwrap();
            assert!(echoed == sent);
        }
        assert_eq!(reading.unsplit(writing).watched_writes, 0);
    }
}
