//! How a side is timed. All sides share this code, so that none is timed more kindly than another.

use std::{
    io,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use futures::future::try_join_all;
use tokio::{net::UnixDatagram, time::timeout};

use crate::{
    process::{PATIENCE, Process},
    statistics::median,
};

pub(super) const IN_FLIGHT: usize = 64;

/// A way from a caller to a guard and back.
pub(super) trait VetoPath {
    /// Makes one call. The call fails unless the guard itself has answered.
    async fn round_trip(&self) -> Result<()>;
}

/// A way from a publisher to its observers.
pub(super) trait EventPath {
    /// Publishes one run of events, waits until every observer has them all, and returns their
    /// number.
    async fn deliver(&self) -> Result<u64>;
}

/// A way that leads through other processes. This process is the sender.
pub(super) trait Parties {
    async fn pids(&self) -> Result<Pids>;
}

pub(super) struct Pids {
    /// The broker, or the relay.
    pub(super) middle: u32,
    /// The guard, or the observers.
    pub(super) receivers: Vec<u32>,
}

impl Pids {
    pub(super) fn of(middle: &Process, receivers: &[Process]) -> Self {
        Self {
            middle: middle.pid(),
            receivers: receivers.iter().map(Process::pid).collect(),
        }
    }
}

/// A tool's arguments, as a JSON object of exactly `kib` KiB.
pub(super) fn arguments(kib: usize) -> String {
    let padding = "x".repeat((kib << 10) - r#"{"command": ""}"#.len());
    format!(r#"{{"command": "{padding}"}}"#)
}

/// Makes one call after another for `duration`, and returns the microseconds that each took.
///
/// `pause` runs before each call, and is not timed. A quarter of `duration` is first spent on
/// warming up.
pub(super) async fn samples(
    path: &impl VetoPath,
    duration: Duration,
    pause: impl AsyncFn(),
) -> Result<Vec<f64>> {
    let warm_up = duration / 4;
    let mut samples = Vec::new();
    for phase in [warm_up, duration] {
        samples.clear();
        let phase_started = Instant::now();
        while phase_started.elapsed() < phase {
            pause().await;
            let call_started = Instant::now();
            path.round_trip().await?;
            samples.push(call_started.elapsed().as_secs_f64() * 1e6);
        }
    }
    Ok(samples)
}

async fn no_pause() {}

/// The median round trip of a single caller, in microseconds.
pub(super) async fn latency(path: &impl VetoPath, duration: Duration) -> Result<f64> {
    Ok(median(&samples(path, duration, no_pause).await?))
}

/// The round trips a second of [`IN_FLIGHT`] concurrent callers.
pub(super) async fn rate(path: &impl VetoPath, duration: Duration) -> Result<f64> {
    let callers = (0..IN_FLIGHT).map(|_| samples(path, duration, no_pause));
    let samples_by_caller = try_join_all(callers).await?;
    let round_trips: usize = samples_by_caller.iter().map(Vec::len).sum();
    Ok(round_trips as f64 / duration.as_secs_f64())
}

/// The events a second that reach every observer. A first run only warms up.
pub(super) async fn delivery_rate(path: &impl EventPath) -> Result<f64> {
    path.deliver().await?;
    let started = Instant::now();
    let events = path.deliver().await?;
    Ok(events as f64 / started.elapsed().as_secs_f64())
}

/// Sends one notification to the [`Notifications`] at `path`.
pub(super) fn notify(path: &Path) -> io::Result<()> {
    std::os::unix::net::UnixDatagram::unbound()?.send_to(b"!", path)?;
    Ok(())
}

/// The socket on which other processes say that they are ready, or have received every event.
pub(super) struct Notifications {
    pub(super) path: PathBuf,
    socket: UnixDatagram,
}

impl Notifications {
    pub(super) fn bind(folder: &Path) -> io::Result<Self> {
        let path = folder.join("notify.sock");
        let socket = UnixDatagram::bind(&path)?;
        Ok(Self { path, socket })
    }

    pub(super) async fn wait_for(&self, count: usize) -> Result<()> {
        for _ in 0..count {
            timeout(PATIENCE, self.socket.recv(&mut [0]))
                .await
                .context("a process lost events, or has failed")??;
        }
        Ok(())
    }
}
