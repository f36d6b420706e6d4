//! The benchmark and the soak. Each party is a process of its own, which is this program in one of its roles.

mod broker;
mod measure;
mod party;
mod soak;

use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;
use clap::Parser;
use measure::{hookwire, nats, relay};

#[derive(Parser)]
enum Role {
    /// Measure hookwire and its peers in interleaved rounds
    Measure(measure::Args),
    /// Run a broker through faults under traffic, and check its promises
    Soak(soak::Args),
    #[command(hide = true)]
    Guard,
    #[command(hide = true)]
    Counter { bell: PathBuf, every: u64 },
    #[command(hide = true)]
    Load { bell: PathBuf },
    #[command(hide = true)]
    Relay {
        listen: PathBuf,
        guard: PathBuf,
        bell: PathBuf,
    },
    #[command(hide = true)]
    RawGuard { listen: PathBuf, bell: PathBuf },
    #[command(hide = true)]
    Nats {
        part: nats::Part,
        address: String,
        bell: PathBuf,
        every: u64,
    },
    #[command(hide = true)]
    Source(soak::source::Args),
    #[command(hide = true)]
    Recorder,
}

fn main() -> Result<ExitCode> {
    // For the peers' clients as for ours.
    hookwire_sdk::tune_allocator();
    let runtime = || {
        tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
    };
    match Role::parse() {
        Role::Measure(args) => runtime()?.block_on(measure::run(args))?,
        Role::Soak(args) => runtime()?.block_on(soak::run(args))?,
        Role::Guard => return Ok(hookwire::guard().run()),
        Role::Counter { bell, every } => return Ok(hookwire::counter(bell, every).run()),
        Role::Load { bell } => runtime()?.block_on(hookwire::load(&bell))?,
        Role::Relay {
            listen,
            guard,
            bell,
        } => runtime()?.block_on(relay::relay(&listen, &guard, &bell))?,
        Role::RawGuard { listen, bell } => runtime()?.block_on(relay::guard(&listen, &bell))?,
        Role::Nats {
            part,
            address,
            bell,
            every,
        } => {
            // As a task, like the SDK's plugins.
            let runtime = runtime()?;
            runtime.block_on(
                runtime.spawn(async move { nats::play(part, &address, &bell, every).await }),
            )??;
        }
        Role::Source(args) => runtime()?.block_on(soak::source::run(args))?,
        Role::Recorder => return Ok(soak::recorder::plugin().run()),
    }
    Ok(ExitCode::SUCCESS)
}
