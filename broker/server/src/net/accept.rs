//! Turns a listener into a stream of connections. The stream never ends, whatever `accept` does.

use std::{future::ready, io, sync::Arc, time::Duration};

use futures::{Stream, StreamExt};
use tokio::{
    net::{TcpListener, TcpStream, UnixStream},
    time::sleep,
};
use tokio_rustls::{TlsAcceptor, rustls::ServerConfig, server::TlsStream};
use tonic::transport::server::TcpIncoming;

use super::{
    admission::{Admission, Admitted},
    sockets::SocketListener,
    unauthenticated::{LimitedConnection, MAX_UNAUTHENTICATED, limit_unauthenticated},
};
use crate::pool::Share;

/// When the process is out of descriptors, `accept` fails again at once. The pause keeps that from
/// spinning.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(250);

/// Accepts the connections of a Unix socket, whose permissions say who may connect.
pub(crate) fn unix_connections(
    listener: impl Into<SocketListener>,
) -> impl Stream<Item = UnixStream> {
    without_failures(listener.into())
}

/// Accepts TCP connections, each of which must authenticate in time.
pub(crate) fn tcp_connections(
    listener: TcpListener,
    admission: Admission,
) -> impl Stream<Item = LimitedConnection<Admitted<TcpStream>>> {
    // With Nagle's algorithm, small frames would wait 40 ms for one another.
    let attempts = TcpIncoming::from(listener).with_nodelay(Some(true));
    limit_unauthenticated(admission.filter(without_failures(attempts)))
}

/// Accepts TLS connections. `certificate` is called for each, so that a reload can replace it. The
/// handshakes run in the pool, as each takes far longer than a decision.
pub(crate) fn tls_connections(
    listener: TcpListener,
    admission: Admission,
    certificate: impl Fn() -> Option<Arc<ServerConfig>>,
    share: Share,
) -> impl Stream<Item = TlsStream<LimitedConnection<Admitted<TcpStream>>>> {
    let handshakes = tcp_connections(listener, admission).map(move |connection| {
        let certificate = certificate();
        let share = share.clone();
        async move {
            let handshake = TlsAcceptor::from(certificate?).accept(connection);
            match share.drive(handshake).await {
                Ok(connection) => Some(connection),
                Err(error) => {
                    tracing::debug!(%error, "a TLS handshake failed");
                    None
                }
            }
        }
    });
    // More handshakes may run than connections may wait, so stalled ones never stop the accepting.
    handshakes
        .buffer_unordered(2 * MAX_UNAUTHENTICATED)
        .filter_map(ready)
}

fn without_failures<Io>(attempts: impl Stream<Item = io::Result<Io>>) -> impl Stream<Item = Io> {
    attempts.filter_map(|attempt| async move {
        if let Err(error) = &attempt {
            tracing::warn!(%error, "cannot accept a connection");
            sleep(PAUSE_AFTER_FAILURE).await;
        }
        attempt.ok()
    })
}
