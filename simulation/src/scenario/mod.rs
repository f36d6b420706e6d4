//! One run: starts a broker with its hosts and plugins, injects faults, takes them all away again,
//! and waits until everything has been delivered.
//!
//! A run uses only some kinds of fault. A run that had all of them would nearly always have a
//! crash, and the gap for that crash would excuse every other loss.

mod config;
mod faults;
mod world;

use std::{path::Path, time::Duration};

use anyhow::{Result, bail};
use fastrand::Rng;
use futures::future::try_join_all;
use tokio::{
    runtime,
    time::{sleep, timeout},
};

use self::{
    config::TOKENS,
    faults::{KINDS, PLENTY_OF_ROOM},
    world::{World, until_ended},
};
use crate::{
    history::{self, Fact, record},
    os,
};

/// The faults begin within this time.
const FAULTS_WITHIN: Duration = Duration::from_secs(6);
const STATUS_INTERVAL: Duration = Duration::from_millis(700);
/// How long a broker takes to find that a source is dead.
const DEATH_NOTICED_WITHIN: Duration = Duration::from_secs(12);
/// How long the broker may take to recover by itself, and to deliver what is left.
const SETTLES_WITHIN: Duration = Duration::from_secs(600);

/// Runs the scenario that the seed chooses, and returns its history.
pub(crate) fn run(seed: u64, home: &Path, outside: &Path) -> Result<history::Reader> {
    os::resize_tmpfs(home, PLENTY_OF_ROOM)?;
    let world = World::new(Rng::with_seed(!seed), home, outside)?;
    let runtime = runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let outcome = runtime.block_on(async {
        tokio::select! {
            biased;
            outcome = live_through_faults(&world) => outcome,
            outcome = keep_replicas_running(&world) => outcome,
            () = watch_status(&world) => Ok(()),
        }
    });
    if let Err(error) = outcome {
        record(Fact::Breach(format!("{error:#}")));
    }
    os::kill_all();
    Ok(world.history.take())
}

async fn live_through_faults(world: &World) -> Result<()> {
    *world.broker.lock().await = world.start_broker().await?;
    for host in &world.hosts {
        *host.lock().await = world.start_host().await?;
    }

    let rng = &mut world.rng();
    let kinds: Vec<_> = (0..rng.usize(1..=5))
        .map(|_| KINDS[rng.usize(..KINDS.len())])
        .collect();
    let mut faults = Vec::new();
    let mut start = Duration::ZERO;
    for _ in 0..rng.usize(2..=8) {
        // Some faults follow each other closely, so that one meets the broker in mid-step.
        start = match rng.u8(..3) {
            0 => start + Duration::from_millis(rng.u64(..30)),
            _ => FAULTS_WITHIN.mul_f64(rng.f64()),
        };
        let kind = kinds[rng.usize(..kinds.len())];
        faults.push(async move {
            sleep(Duration::from_millis(100) + start).await;
            faults::inject(world, kind).await
        });
    }
    try_join_all(faults).await?;

    if timeout(SETTLES_WITHIN, settle(world)).await.is_err() {
        bail!("the broker has not recovered, or has not delivered everything");
    }
    world.stop_broker(*world.broker.lock().await).await;
    Ok(())
}

/// Ends the hosts, and waits until the observers have had everything.
async fn settle(world: &World) -> Result<()> {
    sleep(Duration::from_millis(1500)).await;
    if world.config.borrow_mut().restore_observer() || world.may_lack_configuration() {
        while !faults::reload(world).await? {
            sleep(STATUS_INTERVAL).await;
        }
    }
    for host in &world.hosts {
        let pid = *host.lock().await;
        os::signal(pid, libc::SIGTERM);
        until_ended(pid).await;
    }
    if world.has_lost_host.get() {
        sleep(DEATH_NOTICED_WITHIN).await;
    }

    // A note that a host has just left takes a second to become a gap.
    let mut quiet_checks = 0;
    while quiet_checks < 3 {
        sleep(STATUS_INTERVAL).await;
        let status = world.status().await.unwrap_or_default();
        let mut plugins = status.profiles.iter().flat_map(|profile| &profile.plugins);
        let is_quiet = status.ready && plugins.all(|plugin| plugin.queued == 0);
        quiet_checks = if is_quiet { quiet_checks + 1 } else { 0 };
    }
    Ok(())
}

/// Restarts each replica that dials in whenever it ends, as a service manager would.
async fn keep_replicas_running(world: &World) -> Result<()> {
    let replicas = world.config.borrow().traits.replicas;
    let keepers = (0..replicas * TOKENS.len()).map(async |replica| -> Result<()> {
        let token = replica % TOKENS.len();
        let mut pid = 0;
        loop {
            let starts_left = &world.replica_starts_left[token];
            if !world::is_running(pid) && starts_left.get() > 0 {
                starts_left.update(|left| left - 1);
                pid = world.start_replica(token)?;
            }
            sleep(Duration::from_millis(500)).await;
        }
    });
    try_join_all(keepers).await?;
    std::future::pending().await
}

async fn watch_status(world: &World) {
    loop {
        sleep(STATUS_INTERVAL).await;
        world.status().await;
    }
}
