//! The faults. Each is a future that does its harm, waits, and then takes the cause away.

use std::{fs, os::unix::fs::FileExt, path::PathBuf, time::Duration};

use anyhow::Result;
use fastrand::Rng;
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::world::{World, until_ended};
use crate::{
    history::{Fact, Fault, Files, record},
    os::{self, Stall},
    roles::{CALM, STEADY},
};

/// The room on a disk that is not full. The store's reserves grow with this, and take time to fill.
pub(super) const PLENTY_OF_ROOM: u64 = 32 << 20;
/// A reload that takes longer has hung. Several may wait for each other, and for a stalled disk.
const RELOADS_WITHIN: Duration = Duration::from_secs(90);

#[derive(Clone, Copy)]
pub(super) enum Kind {
    StopBroker,
    KillBroker,
    TearBrokersWrite,
    FreezeBroker,
    StopHost,
    KillHost,
    FreezeHost,
    PartitionHost,
    KillPlugin,
    FreezePlugin,
    PartitionPlugin,
    FillDisk,
    StallDisk,
    DeleteFiles,
    DamageFiles,
    Reload,
    RefusedReload,
    Flood,
}

/// A kind that is here twice is injected twice as often.
pub(super) const KINDS: [Kind; 22] = {
    use Kind::*;
    [
        StopBroker,
        StopBroker,
        KillBroker,
        TearBrokersWrite,
        FreezeBroker,
        StopHost,
        KillHost,
        FreezeHost,
        PartitionHost,
        KillPlugin,
        FreezePlugin,
        PartitionPlugin,
        FillDisk,
        FillDisk,
        StallDisk,
        DeleteFiles,
        DamageFiles,
        Reload,
        Reload,
        Reload,
        RefusedReload,
        Flood,
    ]
};

pub(super) async fn inject(world: &World, kind: Kind) -> Result<()> {
    let rng = &mut world.rng();
    let host = &world.hosts[rng.usize(..world.hosts.len())];
    match kind {
        Kind::StopBroker | Kind::KillBroker | Kind::TearBrokersWrite | Kind::DamageFiles => {
            restart_broker(world, kind, rng).await?;
        }
        Kind::FreezeBroker => freeze(*world.broker.lock().await, Fault::BrokerFrozen, rng).await,
        Kind::StopHost | Kind::KillHost => {
            let mut pid = host.lock().await;
            if matches!(kind, Kind::StopHost) {
                record(Fact::Began(Fault::HostStopped));
                os::signal(*pid, libc::SIGTERM);
                until_ended(*pid).await;
                record(Fact::Ended(Fault::HostStopped));
            } else {
                kill(*pid);
            }
            world.has_lost_host.set(true);
            sleep(Duration::from_millis(rng.u64(..1000))).await;
            *pid = world.start_host().await?;
        }
        Kind::FreezeHost => hinder(*host.lock().await, Fault::Frozen, rng).await,
        Kind::PartitionHost => hinder(*host.lock().await, Fault::Partitioned, rng).await,
        Kind::KillPlugin => kill(some_plugin(world, rng)?),
        Kind::FreezePlugin => hinder(some_plugin(world, rng)?, Fault::Frozen, rng).await,
        Kind::PartitionPlugin => hinder(some_plugin(world, rng)?, Fault::Partitioned, rng).await,
        Kind::FillDisk => {
            let _held = world.disk_space.lock().await;
            os::resize_tmpfs(world.home.path(), [0, 0, 4096, 100_000][rng.usize(..4)])?;
            last(Fault::DiskFull, rng).await;
            os::resize_tmpfs(world.home.path(), PLENTY_OF_ROOM)?;
        }
        Kind::StallDisk => {
            let _held = world.disk_speed.lock().await;
            let stall = [Stall::Syncs, Stall::Syncs, Stall::WritesAndSyncs][rng.usize(..3)];
            os::stall_disk(Some(stall));
            last(Fault::DiskStalled(stall), rng).await;
            os::stall_disk(None);
        }
        Kind::DeleteFiles => delete(world, rng),
        Kind::Reload => {
            for _ in 0..rng.usize(1..=2) {
                world.config.borrow_mut().change(rng);
            }
            reload(world).await?;
        }
        Kind::RefusedReload => refused_reload(world, rng).await?,
        Kind::Flood => {
            moment(Fault::Flood);
            let signal = if rng.u8(..200) == 0 {
                libc::SIGUSR2
            } else {
                libc::SIGUSR1
            };
            os::signal(*host.lock().await, signal);
        }
    }
    Ok(())
}

/// Returns whether the configuration is now in force.
pub(super) async fn reload(world: &World) -> Result<bool> {
    let configured_at = world.configure()?;
    let Ok(response) = timeout(RELOADS_WITHIN, world.reload()).await else {
        record(Fact::Breach("a reload has not ended".into()));
        return Ok(false);
    };
    let is_in_force = response.is_some_and(|response| response.errors.is_empty());
    if is_in_force {
        world.in_force_since.set(configured_at);
        record(Fact::InForce { configured_at });
    }
    Ok(is_in_force)
}

/// Tries a configuration that a canary refuses. The checker never hears of that configuration, so
/// any effect that it has is a breach.
async fn refused_reload(world: &World, rng: &mut Rng) -> Result<()> {
    // A broker that starts does not ask the canaries.
    let _held = world.broker.lock().await;
    let mut refused = world.config.borrow().clone();
    for _ in 0..3 {
        refused.change(rng);
    }
    let mut document = world.document(&refused);
    let payload = json!({"tool_name": "terminal", "args": {"command": "ls"}});
    document["canaries"] =
        json!([{"hook": "pre_tool_call", "profile": CALM, "payload": payload, "expect": "block"}]);
    world.write_document(&document)?;
    if timeout(RELOADS_WITHIN, world.reload()).await.is_err() {
        record(Fact::Breach("a refused reload has not ended".into()));
    }
    world.configure()?;
    Ok(())
}

async fn restart_broker(world: &World, kind: Kind, rng: &mut Rng) -> Result<()> {
    let mut pid = world.broker.lock().await;
    let is_crash = match kind {
        Kind::StopBroker => false,
        Kind::DamageFiles => rng.bool(),
        _ => true,
    };
    let away = Fault::BrokerAway { is_crash };
    record(Fact::Began(away));
    if matches!(kind, Kind::TearBrokersWrite) {
        os::tear_write(*pid, rng.u32(1..20));
        // A broker that writes too little is killed all the same.
        drop(timeout(Duration::from_secs(2), until_ended(*pid)).await);
    }
    match is_crash {
        true => os::signal(*pid, libc::SIGKILL),
        false => world.stop_broker(*pid).await,
    }
    if matches!(kind, Kind::DamageFiles) {
        damage(world, rng)?;
    }
    if rng.bool() {
        sleep(random_duration(rng)).await;
    }
    *pid = world.start_broker().await?;
    record(Fact::Ended(away));
    Ok(())
}

/// Freezes a process, or cuts it off, for a while.
async fn hinder(pid: u32, fault: fn(usize) -> Fault, rng: &mut Rng) {
    match os::number_of(pid).map(fault) {
        Some(fault @ Fault::Partitioned(_)) => {
            os::set_partitioned(pid, true);
            last(fault, rng).await;
            os::set_partitioned(pid, false);
        }
        Some(fault) => freeze(pid, fault, rng).await,
        None => {}
    }
}

async fn freeze(pid: u32, fault: Fault, rng: &mut Rng) {
    os::signal(pid, libc::SIGSTOP);
    last(fault, rng).await;
    os::signal(pid, libc::SIGCONT);
}

fn kill(pid: u32) {
    if let Some(number) = os::number_of(pid) {
        moment(Fault::Killed(number));
        os::signal(pid, libc::SIGKILL);
    }
}

/// Returns the id of a running plugin or of the reaper, but never that of the steady plugin. With
/// none running, the result is the id of no process.
fn some_plugin(world: &World, rng: &mut Rng) -> Result<u32> {
    let mut pids = Vec::new();
    for entry in world.history.borrow_mut().entries()? {
        if matches!(&entry.fact, Fact::PluginStarted { plugin } if plugin != STEADY) {
            pids.extend(os::pid_of(entry.process));
        }
    }
    Ok(rng.choice(pids).unwrap_or(0))
}

fn delete(world: &World, rng: &mut Rng) {
    let all = [
        Files::Sockets,
        Files::Plan,
        Files::Ledger,
        Files::Queues,
        Files::AllData,
    ];
    let files = all[rng.usize(..all.len())];
    moment(Fault::Deleted(files));
    let path = path_of(world, files);
    // The files may not exist.
    drop(fs::remove_dir_all(&path).or_else(|_| fs::remove_file(&path)));
}

/// Cuts one file short, or overwrites a part of it.
fn damage(world: &World, rng: &mut Rng) -> Result<()> {
    let files = [Files::Plan, Files::Ledger, Files::Queues, Files::Queues][rng.usize(..4)];
    let path = match files {
        Files::Ledger => path_of(world, files).join("broker"),
        Files::Queues if rng.bool() => path_of(world, files).join("queues.sqlite-wal"),
        Files::Queues => path_of(world, files).join("queues.sqlite"),
        _ => path_of(world, files),
    };
    let Ok(file) = fs::File::options().write(true).open(path) else {
        return Ok(());
    };
    moment(Fault::Damaged(files));
    let length = file.metadata()?.len();
    // A ledger's notes are at its start, and the rest is reserved room.
    let at = rng.u64(
        ..=if files == Files::Ledger {
            length.min(4000)
        } else {
            length
        },
    );
    let zeros = vec![0; rng.u64(..=(length - at).min(4096)) as usize];
    // Only a file with holes needs room for that, and then it stays as it is.
    drop(match rng.bool() {
        true => file.set_len(at),
        false => os::without_stall(|| file.write_all_at(&zeros, at)),
    });
    Ok(())
}

fn path_of(world: &World, files: Files) -> PathBuf {
    let data = world.home.data_dir();
    match files {
        Files::Sockets => world.home.run_dir(),
        Files::Plan => data.join("plan.pb"),
        Files::Ledger => data.join("ledger.d"),
        Files::Queues => data.join("queues.d"),
        Files::AllData => data,
    }
}

/// Records a fault that takes no time.
fn moment(fault: Fault) {
    record(Fact::Began(fault));
    record(Fact::Ended(fault));
}

/// Lets a fault last for a while.
async fn last(fault: Fault, rng: &mut Rng) {
    record(Fact::Began(fault));
    sleep(random_duration(rng)).await;
    record(Fact::Ended(fault));
}

/// Most faults are short, but some outlast each of the broker's timeouts for a live process.
fn random_duration(rng: &mut Rng) -> Duration {
    let max_millis = [300, 2000, 5000, 14_000][rng.usize(..4)];
    Duration::from_millis(rng.u64(..max_millis))
}
