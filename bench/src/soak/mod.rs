//! The soak: sources send turns through a real broker while its parts are killed, stopped,
//! restarted and reloaded. Afterwards the soak checks that no promise was broken.
//!
//! `faults` runs the processes and injects the faults. `source` and `recorder` write down what was
//! sent and what arrived, `evidence` reads those files, and `checker` compares them. Finally
//! `planting` shows that the checker is able to fail.

mod checker;
mod evidence;
mod faults;
mod planting;
pub(crate) mod recorder;
pub(crate) mod source;

use std::{
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};

/// How many profiles the broker has. They are named `p0`, `p1` and so on.
const PROFILES: usize = 20;
/// How long the broker may take to notice a dead source. The broker takes a source for dead after
/// 10 s, and looks once a second.
const NOTICED_WITHIN: Duration = Duration::from_secs(13);
const MAX_SHOWN_BREACHES: usize = 20;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// How many events to send
    #[arg(long, default_value_t = 1_500_000)]
    events: u64,
    /// Chooses the faults and the traffic; the moments at which they meet still vary
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Fail if it takes longer than this
    #[arg(long, default_value = "15m", value_parser = humantime::parse_duration)]
    limit: Duration,
}

pub(crate) async fn run(args: Args) -> Result<()> {
    let mut folder = tempfile::tempdir_in("/tmp")?;
    let result = soak_and_check(folder.path(), &args).await;

    folder.disable_cleanup(result.is_err());
    result.with_context(|| {
        format!(
            "the soak failed with seed {}; its files are in {}",
            args.seed,
            folder.path().display()
        )
    })
}

async fn soak_and_check(folder: &Path, args: &Args) -> Result<()> {
    let started = Instant::now();
    let soak = faults::soak(folder, args.events, args.seed);
    let evidence = tokio::time::timeout(args.limit, soak)
        .await
        .context("it took longer than its limit")??;
    println!("{} in {:.0?}.", evidence.summary(), started.elapsed());

    let breaches = checker::breaches(&evidence);
    let shown = &breaches[..breaches.len().min(MAX_SHOWN_BREACHES)];
    ensure!(
        breaches.is_empty(),
        "{} breaches:\n{}",
        breaches.len(),
        shown.join("\n")
    );
    println!("No promise was broken.");

    planting::check_the_checker(&evidence)
}
