//! Chooses the faults, and the order in which they come.
//!
//! In the first half of the soak anything may be hit. In the second half the broker, its disk and
//! the tracer are left alone, so that what they hold can be seen to level off. Faults come in
//! shuffled rounds, each of which has every kind once.

mod config;
mod crowding;
mod processes;
mod rig;
mod storage;

use std::{collections::BTreeMap, path::Path, time::Instant};

use anyhow::{Context, Result};

use self::{
    processes::{ALL_PLUGINS, ProcessFault},
    rig::Rig,
};
use super::{
    Args,
    disk::Disk,
    evidence::Evidence,
    source::{Crowd, count_sent},
};
use crate::process::Usage;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    Process(ProcessFault),
    Crowd(Crowd),
    FillDisk,
    StallDisk,
    DeleteFiles,
    DamageQueues,
}

const DISK_AND_CROWD_FAULTS: [Fault; 7] = [
    Fault::FillDisk,
    Fault::StallDisk,
    Fault::DeleteFiles,
    Fault::DamageQueues,
    Fault::Crowd(Crowd::EventFlood),
    Fault::Crowd(Crowd::LargeMessages),
    Fault::Crowd(Crowd::CallFlood),
];

const SECOND_HALF_FAULTS: [ProcessFault; 5] = [
    ProcessFault::KillPlugin,
    ProcessFault::StopPlugin,
    ProcessFault::KillSource,
    ProcessFault::StopSource,
    ProcessFault::Reload,
];
const SECOND_HALF_PLUGINS: &[&str] = &["guard", "memory", "durable"];

/// Runs the soak in `folder` until enough events have been sent. The crowd's events do not count.
pub(super) async fn soak(folder: &Path, disk: &Disk, args: &Args) -> Result<Evidence> {
    let mut soak = Soak {
        rig: Rig::start(folder, disk, args).await?,
        started: Instant::now(),
        fault_counts: BTreeMap::new(),
    };
    soak.run_first_half(args.events / 2).await?;
    if soak.rig.timeline.has_always_recovered() {
        soak.run_second_half(args.events / 2).await?;
    }

    println!("Faults: {:?}", soak.fault_counts);
    soak.rig.finish().await
}

struct Soak<'a> {
    rig: Rig<'a>,
    started: Instant,
    fault_counts: BTreeMap<Fault, u32>,
}

impl Soak<'_> {
    /// However few the events, this half has at least one round. It ends early if the broker does
    /// not recover from a fault.
    async fn run_first_half(&mut self, events: u64) -> Result<()> {
        loop {
            let mut round = ProcessFault::ALL.map(Fault::Process).to_vec();
            round.extend(DISK_AND_CROWD_FAULTS);
            self.rig.rng.shuffle(&mut round);
            for fault in round {
                self.inject(fault, ALL_PLUGINS).await?;
                if !self.rig.timeline.has_always_recovered() {
                    return Ok(());
                }
            }
            if self.rig.is_quick || count_sent(self.rig.folder)? >= events {
                return Ok(());
            }
        }
    }

    async fn run_second_half(&mut self, events: u64) -> Result<()> {
        let goal = count_sent(self.rig.folder)? + events;
        let tracer_at_half_time = self.rig.broker.plugin("tracer").await?.pid;
        loop {
            let mut round = SECOND_HALF_FAULTS.map(Fault::Process);
            self.rig.rng.shuffle(&mut round);
            for fault in round {
                self.inject(fault, SECOND_HALF_PLUGINS).await?;

                let (broker, timeline) = (&self.rig.broker, &mut self.rig.timeline);
                let tracer = broker.plugin("tracer").await?.pid;
                let tracer = tracer
                    .or(tracer_at_half_time)
                    .context("the tracer has no process")?;
                timeline.record_usage("broker", Usage::of(broker.pid())?);
                timeline.record_usage("tracer", Usage::of(tracer)?);
            }
            if count_sent(self.rig.folder)? >= goal {
                return Ok(());
            }
        }
    }

    /// Replaces any killed source, lets the traffic run for a moment, and injects one fault.
    async fn inject(&mut self, fault: Fault, plugins: &[&str]) -> Result<()> {
        let rig = &mut self.rig;
        rig.replace_killed_sources()?;
        rig.pause().await;

        println!("{:.1} s: {fault:?}", self.started.elapsed().as_secs_f64());
        *self.fault_counts.entry(fault).or_default() += 1;
        match fault {
            Fault::Process(fault) => {
                rig.inject(fault, plugins).await?;
                if fault.ends_the_broker() {
                    rig.until_ready().await?;
                }
                Ok(())
            }
            Fault::Crowd(crowd) => rig.crowd(crowd).await,
            Fault::FillDisk => rig.fill_disk().await,
            Fault::StallDisk => rig.stall_disk().await,
            Fault::DeleteFiles => rig.delete_files().await,
            Fault::DamageQueues => rig.damage_queues().await,
        }
    }
}
