//! How each side is timed. All sides share this code.

use std::{
    io,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use futures::future::try_join_all;
use tokio::{net::UnixDatagram, time::timeout};

use crate::party::PATIENCE;

const IN_FLIGHT: usize = 64;

/// A way from a caller to a guard and back. It fails unless the guard itself has answered.
pub(super) trait VetoPath {
    async fn round_trip(&self) -> Result<()>;
}

/// A JSON object of this size.
pub(super) fn arguments(kib: usize) -> String {
    format!(r#"{{"command": "{}"}}"#, "x".repeat((kib << 10) - 15))
}

pub(crate) fn percentile(samples: &[f64], percent: usize) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    // Between two samples, so that the median of an even number is fair.
    let place = sorted.len().saturating_sub(1) * percent;
    sorted
        .get(place / 100)
        .zip(sorted.get(place.div_ceil(100)))
        .map_or(f64::NAN, |(low, high)| low.midpoint(*high))
}

/// The microseconds of each call in `time`, one at a time with `pause` between, after a quarter as long to warm up.
pub(super) async fn samples(
    path: &impl VetoPath,
    time: Duration,
    pause: impl AsyncFn(),
) -> Result<Vec<f64>> {
    let mut samples = Vec::new();
    for time in [time / 4, time] {
        samples.clear();
        let phase = Instant::now();
        while phase.elapsed() < time {
            pause().await;
            let started = Instant::now();
            path.round_trip().await?;
            samples.push(started.elapsed().as_secs_f64() * 1e6);
        }
    }
    Ok(samples)
}

pub(super) async fn latency(path: &impl VetoPath, time: Duration) -> Result<f64> {
    Ok(percentile(&samples(path, time, async || {}).await?, 50))
}

/// Round trips a second.
pub(super) async fn rate(path: &impl VetoPath, time: Duration) -> Result<f64> {
    let callers = try_join_all((0..IN_FLIGHT).map(|_| samples(path, time, async || {}))).await?;
    Ok(callers.iter().map(Vec::len).sum::<usize>() as f64 / time.as_secs_f64())
}

/// How other processes say that they are ready, or have got every event.
pub(super) struct Bell {
    pub(super) path: PathBuf,
    socket: UnixDatagram,
}

impl Bell {
    pub(super) fn new(folder: &Path) -> io::Result<Self> {
        let path = folder.join("bell.sock");
        Ok(Self {
            socket: UnixDatagram::bind(&path)?,
            path,
        })
    }

    pub(super) fn ring(path: &Path) -> io::Result<()> {
        std::os::unix::net::UnixDatagram::unbound()?
            .send_to(b"!", path)
            .map(drop)
    }

    pub(super) async fn hear(&self, times: usize) -> Result<()> {
        for _ in 0..times {
            timeout(PATIENCE, self.socket.recv(&mut [0]))
                .await
                .context("a party lost events, or has failed")??;
        }
        Ok(())
    }

    /// Events a second, from the first that `send` sends until all `receivers` have rung. The first of two runs warms up.
    pub(super) async fn time(
        &self,
        receivers: usize,
        events: u64,
        send: impl AsyncFn() -> Result<()>,
    ) -> Result<f64> {
        let mut started = Instant::now();
        for _ in 0..2 {
            started = Instant::now();
            tokio::try_join!(send(), self.hear(receivers))?;
        }
        Ok(events as f64 / started.elapsed().as_secs_f64())
    }
}
