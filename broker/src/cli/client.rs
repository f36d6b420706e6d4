//! How commands reach a running broker.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use hookwire_proto::{
    v1::{StatusRequest, StatusResponse, admin_service_client::AdminServiceClient},
    wire,
};
use hookwire_sdk::{Gateway, Home};
use tokio::time::{Instant, sleep, timeout};
use tonic::transport::Channel;

/// How long a broker may take over something that needs no plugin.
pub(super) const PATIENCE: Duration = Duration::from_secs(3);

pub(super) async fn dial(home: &Home, service: &str) -> Result<Channel> {
    crate::ingress::check_paths(home)?;
    let socket = home.socket(service);
    // A connection of our own gives the system's plain reason.
    if let Err(error) = tokio::net::UnixStream::connect(&socket).await {
        let remedy = "start one with `hookwire serve`, or set HOOKWIRE_HOME to its home";
        bail!("no broker answers at {} ({}); {remedy}", socket.display(), error.kind());
    }
    Ok(hookwire_sdk::dial(&home.target(service)).await?)
}

pub(super) fn unresponsive(home: &Home) -> anyhow::Error {
    anyhow!("the broker for {} is not responding; see whether it is stopped, and restart it", home.path().display())
}

/// A gateway with the live plan. One that publishes must be closed.
pub(super) async fn gateway(home: &Home, command: &str) -> Result<Gateway> {
    dial(home, "gateway").await?;
    let (started, gateway) = (Instant::now(), Gateway::builder(home.clone()).label("command", command).connect().await);
    while !gateway.is_live() {
        if started.elapsed() > PATIENCE {
            return Err(unresponsive(home));
        }
        sleep(Duration::from_millis(20)).await;
    }
    Ok(gateway)
}

pub(super) async fn status(home: &Home) -> Result<StatusResponse> {
    let ask = async {
        let mut client =
            AdminServiceClient::new(dial(home, "admin").await?).max_decoding_message_size(wire::MAX_FRAME_BYTES);
        Ok(client.status(StatusRequest {}).await?.into_inner())
    };
    timeout(PATIENCE, ask).await.map_err(|_| unresponsive(home))?
}

/// The status once every plugin is ready, or else the last one within `limit`.
pub(super) async fn status_when_ready(home: &Home, limit: Duration) -> Result<StatusResponse> {
    crate::ingress::check_paths(home)?;
    let started = Instant::now();
    loop {
        let status = status(home).await;
        if status.as_ref().is_ok_and(|status| status.ready) || started.elapsed() >= limit {
            return status;
        }
        sleep(Duration::from_millis(20)).await;
    }
}
