//! Sockets, connections and the gRPC server that the three services share. Nothing here knows what
//! a service does.

mod accept;
mod grpc;
mod paced;
mod sockets;
mod unauthenticated;

pub use self::sockets::InheritedSockets;
pub(crate) use self::{
    accept::{tcp_connections, tls_connections, unix_connections},
    grpc::{GrpcServer, bearer_token},
    sockets::HomeLock,
    unauthenticated::{AuthState, LimitedConnection, limit_unauthenticated},
};
