//! The benchmark, which measures hookwire beside its peers.
//!
//! Every figure comes from fresh processes in a fresh folder, and the sides of a comparison take
//! turns within each round. `catalogue` lists what is measured and the targets, and `method` holds
//! the timing code that all sides share. `hookwire`, `agent_hook`, `fleet`, `profiles`, `nats`,
//! `relay` and `tonic_relay` set the sides up, `roles` has the programs around the broker, and
//! `report` prints the figures. `costs` divides the cost of an operation among the processes, and
//! `history` times the questions to a large history.

mod agent_hook;
mod catalogue;
pub(crate) mod costs;
mod fleet;
mod history;
mod hookwire;
mod method;
pub(crate) mod nats;
mod profiles;
pub(crate) mod relay;
mod report;
pub(crate) mod roles;
pub(crate) mod tonic_relay;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use catalogue::{Measure, Settings};
use clap::ValueEnum;
use costs::{Operation, Table};
use report::{Row, SideResult};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Fewer and shorter rounds, and no fleet
    #[arg(long)]
    quick: bool,
    /// Print JSON, with every round
    #[arg(long)]
    json: bool,
    /// Only the measures whose names hold this
    #[arg(long, default_value = "")]
    only: String,
    /// Also draw the ratios in this SVG file
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    /// An interpreter that has Hermes and the package hookwire
    #[arg(long, value_name = "PATH")]
    hermes_python: Option<PathBuf>,
}

pub(crate) async fn run(args: Args) -> Result<()> {
    let settings = Settings::new(args.quick, args.hermes_python.clone());
    let mut rows = Vec::new();
    for measure in catalogue::measures(&settings) {
        if !args.selects(measure.name) {
            continue;
        }
        let row = run_rounds(&measure, args.rounds(&measure), &settings).await?;
        if !args.json {
            print!("{row}");
        }
        rows.push(row);
    }
    let mut json: Vec<_> = rows.iter().map(Row::json).collect();
    if args.selects(history::NAME) {
        for row in history::measure(args.quick, if args.quick { 1 } else { 7 }).await? {
            if !args.json {
                print!("{row}");
            }
            json.push(row.json());
        }
    }
    for &operation in Operation::value_variants() {
        if args.selects(operation.name()) {
            let table = Table::measure(operation, args.quick)?;
            if !args.json {
                print!("{table}");
            }
            json.push(table.json());
        }
    }
    ensure!(!json.is_empty(), "no measure's name holds `{}`", args.only);

    if args.json {
        println!("{}", serde_json::Value::from(json));
    }
    if let Some(path) = &args.chart {
        std::fs::write(path, report::chart(&rows))?;
    }
    Ok(())
}

impl Args {
    fn selects(&self, name: &str) -> bool {
        if self.only.is_empty() {
            // A quick run measures a fleet only if it is asked to by name.
            return !(self.quick && name.starts_with("fleet"));
        }
        name.contains(&self.only)
    }

    fn rounds(&self, measure: &Measure) -> usize {
        let is_slow_to_set_up = measure.name.contains("Hermes") || measure.name.contains("memory");
        if !self.quick {
            7
        } else if is_slow_to_set_up {
            1
        } else {
            2
        }
    }
}

async fn run_rounds(measure: &Measure, rounds: usize, settings: &Settings) -> Result<Row> {
    let mut results = Vec::new();
    for side in &measure.sides {
        results.push(SideResult {
            name: side.name,
            target: side.target,
            rounds: Vec::new(),
            skipped: side.trial.reason_to_skip(settings),
        });
    }

    for round in 0..rounds {
        for position in 0..results.len() {
            // The order rotates, so that a drift in the machine's speed favours no side.
            let index = (position + round) % results.len();
            if results[index].skipped.is_some() {
                continue;
            }
            // The path of the user's temporary folder may be too long for a socket.
            let folder = tempfile::tempdir_in("/tmp")?;
            let figure = measure.sides[index]
                .trial
                .run(folder.path(), settings)
                .await?;
            results[index].rounds.push(figure);
        }
    }

    Ok(Row {
        name: measure.name,
        unit: measure.unit,
        sides: results,
    })
}
