//! What is measured, and how.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use anyhow::Result;

use crate::{broker::Hookwire, relay::Raw, report::Row};

/// A way from a caller to a guard and back, with fresh processes.
pub(crate) trait VetoPath: Sized {
    async fn start(folder: &Path, args: &str) -> Result<Self>;
    async fn round_trip(&mut self) -> Result<()>;
}

pub(crate) async fn all(quick: bool) -> Result<Vec<Row>> {
    let (rounds, time) = if quick { (3, Duration::from_millis(300)) } else { (9, Duration::from_secs(1)) };
    let mut rows = Vec::new();
    for kib in [1, 168] {
        let args = format!(r#"{{"command": "{}"}}"#, "x".repeat((kib << 10) - 15));
        let mut row = Row { name: format!("veto round trip, {kib} KiB, p50"), hookwire: Vec::new(), relay: Vec::new() };
        for round in 0..rounds {
            // Who goes first alternates, so that a drift in the machine's speed favours neither.
            for is_hookwire in [round % 2 == 0, round % 2 == 1] {
                match is_hookwire {
                    true => row.hookwire.push(median_micros::<Hookwire>(&args, time).await?),
                    false => row.relay.push(median_micros::<Raw>(&args, time).await?),
                }
            }
        }
        rows.push(row);
    }
    Ok(rows)
}

/// One call at a time for `time`, after a quarter as long to warm up.
async fn median_micros<P: VetoPath>(args: &str, time: Duration) -> Result<f64> {
    let folder = tempfile::tempdir_in("/tmp")?;
    let mut path = P::start(folder.path(), args).await?;
    let mut samples = Vec::new();
    for time in [time / 4, time] {
        samples.clear();
        let phase = Instant::now();
        while phase.elapsed() < time {
            let started = Instant::now();
            path.round_trip().await?;
            samples.push(started.elapsed().as_secs_f64() * 1e6);
        }
    }
    Ok(crate::report::spread(&samples)[1])
}
