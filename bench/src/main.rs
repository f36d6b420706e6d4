//! The benchmark. Each party is a process of its own, which is this program in one of its roles.

mod broker;
mod measure;
mod party;
mod relay;
mod report;

use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;
use clap::Parser;

#[derive(Parser)]
enum Role {
    /// Measure hookwire and its peers in interleaved rounds
    Measure {
        /// Fewer and shorter rounds
        #[arg(long)]
        quick: bool,
        /// Print JSON instead of a table
        #[arg(long)]
        json: bool,
    },
    /// The guard behind hookwire
    Guard,
    /// The raw relay
    Relay { listen: PathBuf, guard: PathBuf },
    /// The guard behind the raw relay
    RawGuard { listen: PathBuf },
}

fn main() -> Result<ExitCode> {
    hookwire_sdk::tune_allocator();
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build();
    match Role::parse() {
        Role::Measure { quick, json } => report::print(&runtime()?.block_on(measure::all(quick))?, json),
        Role::Guard => return Ok(broker::guard().run()),
        Role::Relay { listen, guard } => runtime()?.block_on(relay::relay(&listen, &guard))?,
        Role::RawGuard { listen } => runtime()?.block_on(relay::guard(&listen))?,
    }
    Ok(ExitCode::SUCCESS)
}
