//! Limits the connections that have yet to authenticate, in number and in time.
//!
//! Anyone who can reach a port can open connections. Without these limits, idle ones could use up
//! the broker's descriptors. The limits sit below tower's layers, which never see a connection that
//! sends no request.

use std::{
    any::Any,
    collections::VecDeque,
    io::{self, IoSlice},
    pin::Pin,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering},
    },
    task::{Context, Poll},
    time::Duration,
};

use futures::{FutureExt, Stream, StreamExt, future::BoxFuture};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    time::timeout,
};
use tokio_util::sync::CancellationToken;
use tonic::{
    Request,
    transport::server::{Connected, TlsConnectInfo},
};

/// How many connections of one listener may be unauthenticated. Beyond this the oldest is closed.
/// Refusing the newest instead would let idle connections keep everyone else out.
pub(super) const MAX_UNAUTHENTICATED: usize = 512;
const AUTHENTICATED_WITHIN: Duration = Duration::from_secs(10);

/// Applies the limits to each connection of a listener.
pub(crate) fn limit_unauthenticated<Io>(
    connections: impl Stream<Item = Io>,
) -> impl Stream<Item = LimitedConnection<Io>> {
    let mut unauthenticated = Unauthenticated::default();
    connections.map(move |io| unauthenticated.add(io))
}

/// Whether one connection has authenticated. Each request on the connection carries this.
#[derive(Default)]
pub(crate) struct AuthState {
    is_authenticated: AtomicBool,
    /// Cancelled if the connection has to make room for a newer one.
    evicted: CancellationToken,
}

impl AuthState {
    /// Returns the state of the connection that a request came on, if that connection is limited.
    pub(crate) fn of<T>(request: &Request<T>) -> Option<Arc<Self>> {
        request.extensions().get::<Option<Arc<Self>>>()?.clone()
    }

    /// Finds the state in what a connection tells tonic of itself, if that connection is limited.
    pub(super) fn in_connect_info(info: &dyn Any) -> Option<Arc<Self>> {
        match info.downcast_ref::<TlsConnectInfo<Arc<Self>>>() {
            Some(tls) => Some(Arc::clone(tls.get_ref())),
            None => info.downcast_ref().cloned(),
        }
    }

    /// Lifts the limits from the connection.
    pub(crate) fn set_authenticated(&self) {
        self.is_authenticated.store(true, Ordering::Relaxed);
    }

    fn is_authenticated(&self) -> bool {
        self.is_authenticated.load(Ordering::Relaxed)
    }
}

/// One listener's unauthenticated connections, oldest first.
#[derive(Default)]
struct Unauthenticated(VecDeque<Weak<AuthState>>);

impl Unauthenticated {
    fn add<Io>(&mut self, io: Io) -> LimitedConnection<Io> {
        // Forget the connections that have closed or authenticated since the last time.
        self.0.retain(|state| {
            state
                .upgrade()
                .is_some_and(|state| !state.is_authenticated())
        });
        if self.0.len() >= MAX_UNAUTHENTICATED
            && let Some(oldest) = self.0.pop_front()
            && let Some(oldest) = oldest.upgrade()
        {
            oldest.evicted.cancel();
        }

        let state = Arc::new(AuthState::default());
        self.0.push_back(Arc::downgrade(&state));
        let evicted = state.evicted.clone().cancelled_owned();
        let expiry = timeout(AUTHENTICATED_WITHIN, evicted).map(drop);
        LimitedConnection {
            io,
            state,
            expiry: Some(expiry.boxed()),
        }
    }
}

/// A connection whose reads and writes fail unless it authenticates in time.
pub(crate) struct LimitedConnection<Io> {
    io: Io,
    state: Arc<AuthState>,
    /// Completes at the time limit or at an eviction. This is `None` once it has.
    expiry: Option<BoxFuture<'static, ()>>,
}

impl<Io: Unpin> LimitedConnection<Io> {
    /// Returns the connection, unless it has expired. Polling the expiry here also has an idle
    /// connection's task woken when the time comes.
    fn checked(&mut self, context: &mut Context) -> io::Result<Pin<&mut Io>> {
        if !self.state.is_authenticated() {
            let has_expired = match &mut self.expiry {
                Some(expiry) => expiry.poll_unpin(context).is_ready(),
                None => true,
            };
            if has_expired {
                self.expiry = None;
                return Err(io::ErrorKind::TimedOut.into());
            }
        }
        Ok(Pin::new(&mut self.io))
    }
}

impl<Io> Connected for LimitedConnection<Io> {
    type ConnectInfo = Arc<AuthState>;

    fn connect_info(&self) -> Arc<AuthState> {
        Arc::clone(&self.state)
    }
}

impl<Io: AsyncRead + Unpin> AsyncRead for LimitedConnection<Io> {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        self.get_mut().checked(context)?.poll_read(context, buffer)
    }
}

impl<Io: AsyncWrite + Unpin> AsyncWrite for LimitedConnection<Io> {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.get_mut().checked(context)?.poll_write(context, bytes)
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context,
        parts: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        self.get_mut()
            .checked(context)?
            .poll_write_vectored(context, parts)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.get_mut().checked(context)?.poll_flush(context)
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.get_mut().checked(context)?.poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, repeat};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_connection_that_proves_nothing_is_closed_by_a_crowd_or_in_time() {
        let mut unauthenticated = Unauthenticated::default();
        let mut connections: Vec<_> = (0..MAX_UNAUTHENTICATED)
            .map(|_| unauthenticated.add(repeat(1)))
            .collect();
        connections[0].state.set_authenticated();
        for _ in 0..2 {
            connections.push(unauthenticated.add(repeat(1)));
        }
        assert!(connections[1].read_u8().await.is_err());
        assert!(connections[2].read_u8().await.is_ok());

        tokio::time::sleep(AUTHENTICATED_WITHIN).await;
        assert!(connections[0].read_u8().await.is_ok());
        assert!(connections[2].read_u8().await.is_err());
    }
}
