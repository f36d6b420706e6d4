//! What one operation costs each party, in processor time and in allocations.
//!
//! Beside the bare tonic relay's costs, hookwire's show how much is the stack's and how much is
//! its own. Each run is a process of its own, in which a preloaded library counts the allocations.

use std::{
    fmt, fs,
    path::{Path, PathBuf},
    process,
};

use anyhow::{Result, ensure};
use clap::ValueEnum;
use futures::future::try_join_all;
use serde::{Deserialize, Serialize};

use super::{
    catalogue::FAN_OUT,
    hookwire::{Delivery, Hookwire, Observed},
    method::{EventPath, IN_FLIGHT, Parties, VetoPath},
    nats::{self, Nats},
    tonic_relay::Tonic,
};
use crate::{
    process::{build_preload, processor_micros, role},
    statistics::median,
};

/// What is done, over and over.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Operation {
    Veto,
    LargeVeto,
    ConcurrentVeto,
    FanOut,
    /// An event that is delivered before the next is sent, so that no two share a batch.
    LoneEvent,
    Durable,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum System {
    Hookwire,
    Tonic,
    Nats,
}

impl Operation {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Veto => "costs of a veto, 1 KiB",
            Self::LargeVeto => "costs of a veto, 168 KiB",
            Self::ConcurrentVeto => "costs of a veto, 64 in flight",
            Self::FanOut => "costs of an event for four observers",
            Self::LoneEvent => "costs of a lone event for one observer",
            Self::Durable => "costs of a durable event",
        }
    }

    /// How many operations make a run of about a second.
    fn count(self) -> u64 {
        match self {
            Self::Veto | Self::LoneEvent => 8_000,
            Self::LargeVeto => 4_000,
            Self::ConcurrentVeto | Self::FanOut | Self::Durable => 64_000,
        }
    }

    fn systems(self) -> Vec<System> {
        let mut systems = System::value_variants().to_vec();
        systems.retain(|system| match system {
            System::Hookwire => true,
            System::Tonic => self != Self::Durable,
            System::Nats => nats::program().is_some(),
        });
        systems
    }
}

/// One party's cost for one operation.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Cost {
    micros: f64,
    /// `None` for `nats-server`, which has an allocator of its own.
    allocations: Option<f64>,
}

/// The costs of the sender, of the process in the middle, and of all the receivers together.
type Costs = [Cost; 3];
const PARTIES: [&str; 3] = ["sender", "middle", "receivers"];

/// The costs of one operation in each system.
pub(super) struct Table {
    operation: Operation,
    rows: Vec<(System, Costs)>,
}

impl Table {
    /// Measures the operation in each system, and keeps the median of each figure.
    pub(super) fn measure(operation: Operation, is_quick: bool) -> Result<Self> {
        let (rounds, divisor) = if is_quick { (1, 4) } else { (3, 1) };
        let mut rows = Vec::new();
        for system in operation.systems() {
            let runs = (0..rounds).map(|_| run(operation, system, operation.count() / divisor));
            let runs = runs.collect::<Result<Vec<Costs>>>()?;
            let medians = std::array::from_fn(|party| {
                let costs = runs.iter().map(|costs| costs[party]);
                let allocations: Option<Vec<_>> = costs.clone().map(|it| it.allocations).collect();
                Cost {
                    micros: median(&Vec::from_iter(costs.map(|cost| cost.micros))),
                    allocations: allocations.as_deref().map(median),
                }
            });
            rows.push((system, medians));
        }
        Ok(Self { operation, rows })
    }

    pub(super) fn json(&self) -> serde_json::Value {
        let rows = self.rows.iter().map(|(system, costs)| {
            let parties = PARTIES.into_iter().zip(costs);
            let parties = parties.map(|(party, cost)| (party, serde_json::json!(cost)));
            (name_of(system), serde_json::Value::from_iter(parties))
        });
        serde_json::json!({
            "measure": self.operation.name(),
            "systems": serde_json::Value::from_iter(rows),
        })
    }
}

impl fmt::Display for Table {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let name = self.operation.name();
        writeln!(formatter, "{name}: µs of processor time (allocations)")?;
        for (system, costs) in &self.rows {
            let mut line = format!("  {:16}", name_of(system));
            for (party, cost) in PARTIES.into_iter().zip(costs) {
                let allocations = cost.allocations.map(|count| format!(" ({count:.1})"));
                let figures = format!("{:.1}{}", cost.micros, allocations.unwrap_or_default());
                line += &format!("{party} {figures:18}");
            }
            writeln!(formatter, "{}", line.trim_end())?;
        }
        Ok(())
    }
}

/// The name by which the command line knows a value.
fn name_of(value: &impl ValueEnum) -> String {
    let value = value.to_possible_value();
    value.map_or_else(String::new, |value| value.get_name().to_owned())
}

#[derive(clap::Args)]
pub(crate) struct Args {
    folder: PathBuf,
    operation: Operation,
    system: System,
    count: u64,
}

/// Has a process that counts allocations do `count` operations.
fn run(operation: Operation, system: System, count: u64) -> Result<Costs> {
    let folder = tempfile::tempdir_in("/tmp")?;
    let code = format!(
        "#define ALLOCATIONS {:?}\n{}",
        folder.path(),
        include_str!("count.c")
    );
    let output = role("costs")?
        .arg(folder.path())
        .args([name_of(&operation), name_of(&system), count.to_string()])
        .env("LD_PRELOAD", build_preload(folder.path(), &code)?)
        .output()?;
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{errors}");
    Ok(serde_json::from_slice(&output.stdout)?)
}

/// Does the operations as their sender, and prints the costs.
pub(crate) async fn run_as_sender(args: Args) -> Result<()> {
    let folder = &args.folder;
    let costs = match args.operation {
        Operation::Veto => args.vetoes(1, 1).await?,
        Operation::LargeVeto => args.vetoes(168, 1).await?,
        Operation::ConcurrentVeto => args.vetoes(1, IN_FLIGHT).await?,
        Operation::FanOut => args.events(FAN_OUT, args.count).await?,
        Operation::LoneEvent => args.events(1, 1).await?,
        Operation::Durable if args.system == System::Nats => {
            let path = Nats::for_durable_events(folder, args.count).await?;
            args.of_events(path).await?
        }
        Operation::Durable => {
            let path = Observed::start(folder, 1, Delivery::Durable, args.count).await?;
            args.of_events(path).await?
        }
    };
    println!("{}", serde_json::to_string(&costs)?);
    Ok(())
}

impl Args {
    async fn vetoes(&self, kib: usize, callers: usize) -> Result<Costs> {
        let folder = &self.folder;
        match self.system {
            System::Hookwire => {
                self.of_vetoes(Hookwire::start(folder, kib, 1).await?, callers)
                    .await
            }
            System::Tonic => {
                self.of_vetoes(Tonic::for_vetoes(folder, kib).await?, callers)
                    .await
            }
            System::Nats => {
                self.of_vetoes(Nats::for_vetoes(folder, kib).await?, callers)
                    .await
            }
        }
    }

    async fn events(&self, observers: usize, per_run: u64) -> Result<Costs> {
        let folder = &self.folder;
        match self.system {
            System::Hookwire => {
                let path = Observed::start(folder, observers, Delivery::Memory, per_run).await?;
                self.of_events(path).await
            }
            System::Tonic => {
                self.of_events(Tonic::for_events(folder, observers, per_run).await?)
                    .await
            }
            System::Nats => {
                self.of_events(Nats::for_events(folder, observers, per_run).await?)
                    .await
            }
        }
    }

    async fn of_vetoes(&self, path: impl VetoPath + Parties, callers: usize) -> Result<Costs> {
        let caller = async || {
            for _ in 0..self.count / callers as u64 {
                path.round_trip().await?;
            }
            anyhow::Ok(())
        };
        let work = async || try_join_all((0..callers).map(|_| caller())).await.map(drop);
        self.of_work(&path, work).await
    }

    async fn of_events(&self, path: impl EventPath + Parties) -> Result<Costs> {
        let work = async || {
            let mut delivered = 0;
            while delivered < self.count {
                delivered += path.deliver().await?;
            }
            Ok(())
        };
        self.of_work(&path, work).await
    }

    /// Runs `work` once to warm up, and divides what a second run costs among its operations.
    async fn of_work(
        &self,
        path: &impl Parties,
        work: impl AsyncFn() -> Result<()>,
    ) -> Result<Costs> {
        let pids = path.pids().await?;
        let parties = [vec![process::id()], vec![pids.middle], pids.receivers];
        let read = || -> Result<Vec<Cost>> {
            let totals = parties.iter().map(|pids| total_cost(&self.folder, pids));
            totals.collect()
        };
        work().await?;
        let before = read()?;
        work().await?;
        let after = read()?;

        let each = |after: f64, before: f64| (after - before) / self.count as f64;
        let mut costs: Costs = std::array::from_fn(|party| Cost {
            micros: each(after[party].micros, before[party].micros),
            allocations: (after[party].allocations.zip(before[party].allocations))
                .map(|(after, before)| each(after, before)),
        });
        if self.system == System::Nats {
            costs[1].allocations = None;
        }
        Ok(costs)
    }
}

/// What these processes have used since they started.
fn total_cost(folder: &Path, pids: &[u32]) -> Result<Cost> {
    let mut micros = 0.0;
    let mut allocations = Some(0.0);
    for &pid in pids {
        micros += processor_micros(pid)?;
        let count = fs::read(folder.join(pid.to_string())).ok();
        let count = count.and_then(|count| Some(u64::from_ne_bytes(count.try_into().ok()?)));
        allocations = allocations
            .zip(count)
            .map(|(sum, count)| sum + count as f64);
    }
    Ok(Cost {
        micros,
        allocations,
    })
}
