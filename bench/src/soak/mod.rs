//! The soak: sources send turns through a real broker while its parts are killed, stopped,
//! restarted and reloaded, its disk fails, and one profile crowds the others. Afterwards the soak
//! checks that no promise was broken.
//!
//! `faults` runs the processes and injects the faults, some of them through `disk`. `source` and
//! `recorder` write down what was sent and what arrived, `evidence` reads those files, and
//! `checker` compares them. Finally `planting` shows that the checker is able to fail.

mod checker;
mod disk;
mod evidence;
mod faults;
mod planting;
pub(crate) mod recorder;
pub(crate) mod source;

use std::{
    env,
    ops::Range,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};

/// How many profiles the broker has. They are named `p0`, `p1` and so on.
const PROFILES: u8 = 20;
/// The profile that crowds the others, and sends nothing else.
const CROWD: u8 = 0;
const QUIET_PROFILES: Range<u8> = CROWD + 1..PROFILES;
/// How long `status` may go on saying ready on a full or stalled disk. The broker takes 3 s to show
/// a stalled store, and 5 s to show a stalled ledger.
const ADMITTED_WITHIN: Duration = Duration::from_secs(8);
/// How long the broker may take to notice a dead source. The broker takes a source for dead after
/// 10 s, and looks once a second.
const NOTICED_WITHIN: Duration = Duration::from_secs(13);
const MAX_SHOWN_BREACHES: usize = 20;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// How many events to send, besides those of the profile that crowds the others
    #[arg(long, default_value_t = 1_500_000)]
    events: u64,
    /// Chooses the faults and the traffic; the moments at which they meet still vary
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Fail if it takes longer than this
    #[arg(long, default_value = "30m", value_parser = humantime::parse_duration)]
    limit: Duration,
    /// Inject each disk fault and crowding fault only once, and as briefly as possible
    #[arg(long)]
    quick: bool,
}

/// Runs this program again with the same options, in a namespace in which it can mount a disk.
pub(crate) fn run(args: &Args) -> Result<()> {
    let mut folder = tempfile::tempdir_in("/tmp")?;
    let status = disk::in_namespace(folder.path())?
        .arg("soak-in")
        .arg(folder.path())
        .args(env::args_os().skip(2))
        .status()
        .context("cannot start `unshare`, which is part of util-linux")?;

    folder.disable_cleanup(!status.success());
    ensure!(
        status.success(),
        "the soak failed with seed {}; its files are in {}",
        args.seed,
        folder.path().display()
    );
    Ok(())
}

/// Runs the soak inside its namespace.
pub(crate) async fn run_in(folder: &Path, args: &Args) -> Result<()> {
    let disk = disk::Disk::mount(folder)?;
    let result = soak_and_check(folder, &disk, args).await;
    if result.is_err()
        && let Err(error) = disk.copy_to(&folder.join("data-at-the-end"))
    {
        eprintln!("cannot keep the broker's data: {error:#}");
    }
    result
}

async fn soak_and_check(folder: &Path, disk: &disk::Disk, args: &Args) -> Result<()> {
    let started = Instant::now();
    let soak = faults::soak(folder, disk, args);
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
