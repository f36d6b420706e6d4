//! Limits the connections that have yet to prove who they are, in number and in time.

use std::{
    collections::VecDeque,
    io,
    pin::Pin,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering},
    },
    task::{Context, Poll},
};

use futures::{FutureExt, future::BoxFuture};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_util::sync::CancellationToken;
use tonic::transport::server::{Connected, TlsConnectInfo};

use crate::link::HELLO_WITHIN;

/// Beyond this the oldest is closed. Refusing the newest would let idle connections keep everyone out.
pub(super) const MAX_WAITING: usize = 512;

#[derive(Default)]
pub(crate) struct Lobby(VecDeque<Weak<Pass>>);

#[derive(Default)]
pub(crate) struct Pass {
    is_admitted: AtomicBool,
    expelled: CancellationToken,
}

impl Pass {
    /// That of the connection on which a request came, if it came through a lobby.
    pub(super) fn of<T>(request: &tonic::Request<T>) -> Option<Arc<Self>> {
        let within_tls = || {
            request
                .extensions()
                .get::<TlsConnectInfo<Arc<Self>>>()
                .map(TlsConnectInfo::get_ref)
        };
        request
            .extensions()
            .get::<Arc<Self>>()
            .or_else(within_tls)
            .cloned()
    }

    pub(super) fn admit(&self) {
        self.is_admitted.store(true, Ordering::Relaxed);
    }

    fn is_waiting(&self) -> bool {
        !self.is_admitted.load(Ordering::Relaxed)
    }
}

impl Lobby {
    pub(crate) fn enter<Io>(&mut self, io: Io) -> Guest<Io> {
        self.0
            .retain(|pass| pass.upgrade().is_some_and(|pass| pass.is_waiting()));
        let oldest = (self.0.len() >= MAX_WAITING).then(|| self.0.pop_front()?.upgrade());
        oldest.flatten().inspect(|pass| pass.expelled.cancel());
        let pass = Arc::new(Pass::default());
        self.0.push_back(Arc::downgrade(&pass));
        let end = tokio::time::timeout(HELLO_WITHIN, pass.expelled.clone().cancelled_owned());
        Guest {
            io,
            pass,
            end: Some(end.map(drop).boxed()),
        }
    }
}

/// A connection that fails unless its pass is admitted in time.
pub(crate) struct Guest<Io> {
    io: Io,
    pass: Arc<Pass>,
    /// `None` once it has come.
    end: Option<BoxFuture<'static, ()>>,
}

impl<Io: Unpin> Guest<Io> {
    fn io(&mut self, context: &mut Context) -> io::Result<Pin<&mut Io>> {
        if self.pass.is_waiting()
            && self
                .end
                .as_mut()
                .is_none_or(|end| end.poll_unpin(context).is_ready())
        {
            self.end = None;
            return Err(io::ErrorKind::TimedOut.into());
        }
        Ok(Pin::new(&mut self.io))
    }
}

impl<Io> Connected for Guest<Io> {
    type ConnectInfo = Arc<Pass>;

    fn connect_info(&self) -> Arc<Pass> {
        Arc::clone(&self.pass)
    }
}

impl<Io: AsyncRead + Unpin> AsyncRead for Guest<Io> {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        self.get_mut().io(context)?.poll_read(context, buffer)
    }
}

impl<Io: AsyncWrite + Unpin> AsyncWrite for Guest<Io> {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.get_mut().io(context)?.poll_write(context, bytes)
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context,
        parts: &[io::IoSlice],
    ) -> Poll<io::Result<usize>> {
        self.get_mut()
            .io(context)?
            .poll_write_vectored(context, parts)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.get_mut().io(context)?.poll_flush(context)
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.get_mut().io(context)?.poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncReadExt;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_connection_that_proves_nothing_is_closed_by_a_crowd_or_in_time() {
        let mut lobby = Lobby::default();
        let mut guests: Vec<_> = (0..MAX_WAITING)
            .map(|_| lobby.enter(tokio::io::repeat(1)))
            .collect();
        guests[0].pass.admit();
        guests.extend([(); 2].map(|()| lobby.enter(tokio::io::repeat(1))));
        assert!(guests[1].read_u8().await.is_err() && guests[2].read_u8().await.is_ok());
        tokio::time::sleep(HELLO_WITHIN).await;
        assert!(guests[0].read_u8().await.is_ok() && guests[2].read_u8().await.is_err());
    }
}
