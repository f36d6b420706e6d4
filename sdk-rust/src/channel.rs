//! Connections to the broker, and how soon a lost one is tried again.

use std::time::Duration;

use hookwire_proto::wire;
use tonic::transport::{Channel, Endpoint, Error};

/// Opens a connection of its own to a gRPC target: `unix:///path` or `host:port`.
pub async fn dial(target: &str) -> Result<Channel, Error> {
    let has_scheme = target.starts_with("unix:") || target.contains("://");
    Endpoint::from_shared(if has_scheme { target.to_owned() } else { format!("http://{target}") })?
        .max_frame_size(wire::HTTP2_FRAME_BYTES)
        .initial_stream_window_size(wire::HTTP2_STREAM_WINDOW)
        .initial_connection_window_size(wire::HTTP2_CONNECTION_WINDOW)
        .connect()
        .await
}

/// The pause after this many failed attempts. The cap is low, so that a long outage does not delay the recovery.
pub(crate) fn backoff(failures: u32) -> Duration {
    Duration::from_millis(15 << failures.min(5))
}
