//! Sockets, connections and the gRPC server that the three services share. Nothing here knows what
//! a service does.

mod accept;
mod admission;
mod connection;
mod grpc;
mod home_lock;
mod inherited;
mod reflection;
mod sockets;
mod unauthenticated;

pub use self::inherited::InheritedSockets;
pub(crate) use self::{
    accept::{tcp_connections, tls_connections, unix_connections},
    admission::{Admission, Admitted},
    grpc::{GrpcServer, bearer_token},
    home_lock::{HeldLock, HomeLock},
    sockets::SocketListener,
    unauthenticated::{AuthState, LimitedConnection, limit_unauthenticated},
};
