//! The error with which a plugin stops serving.

use std::io;

use tonic::Status;

/// Why a plugin stopped serving.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ServeError {
    /// The environment does not say how the plugin meets a broker.
    #[error(
        "HOOKWIRE_ADDRESS is not set; list the plugin in hookwire.yaml, and `hookwire serve` \
         starts it"
    )]
    NotLaunched,
    /// The broker refused the plugin, or stayed away.
    #[error("cannot attach to the broker: {}", .0.message())]
    Broker(#[from] Status),
    /// A thread or a signal handler could not be set up.
    #[error("cannot start: {0}")]
    Io(#[from] io::Error),
}
