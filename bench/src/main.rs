//! The benchmark and the soak.
//!
//! Start reading at `measure::run` for the benchmark, and at `soak::run` for the soak. Both run the
//! real broker through `broker`. Their guards, observers and sources are processes of their own,
//! each of which is this program in one of the hidden roles below.

mod broker;
mod measure;
mod process;
mod soak;
mod statistics;

use std::{io, path::PathBuf, process::ExitCode};

use anyhow::Result;
use clap::Parser;
use measure::{costs, nats, relay, roles, tonic_relay};
use tokio::runtime::{Builder, Runtime};

#[derive(Parser)]
enum Role {
    /// Measure hookwire and its peers in interleaved rounds
    Measure(measure::Args),
    /// Run a broker through faults under traffic, and check its promises
    Soak(soak::Args),
    #[command(hide = true)]
    SoakIn {
        folder: PathBuf,
        #[command(flatten)]
        args: soak::Args,
    },
    #[command(hide = true)]
    Guard,
    #[command(hide = true)]
    Counter { notify: PathBuf, every: u64 },
    #[command(hide = true)]
    Load { notify: PathBuf },
    #[command(hide = true)]
    Relay {
        listen: PathBuf,
        guard: PathBuf,
        notify: PathBuf,
    },
    #[command(hide = true)]
    RawGuard { listen: PathBuf, notify: PathBuf },
    #[command(hide = true)]
    TonicRelay { listen: PathBuf, notify: PathBuf },
    #[command(hide = true)]
    TonicReceiver {
        relay: PathBuf,
        notify: PathBuf,
        every: u64,
    },
    #[command(hide = true)]
    Costs(costs::Args),
    #[command(hide = true)]
    Nats {
        role: nats::ClientRole,
        address: String,
        notify: PathBuf,
        every: u64,
    },
    #[command(hide = true)]
    Source(soak::source::Args),
    #[command(hide = true)]
    Recorder { observer: String },
}

fn main() -> Result<ExitCode> {
    // Every role tunes the allocator, so that the peers' clients gain from it as much as ours.
    hookwire_sdk::tune_allocator();

    match Role::parse() {
        Role::Measure(args) => runtime()?.block_on(measure::run(args))?,
        Role::Soak(args) => soak::run(&args)?,
        Role::SoakIn { folder, args } => runtime()?.block_on(soak::run_in(&folder, &args))?,
        Role::Guard => return Ok(roles::guard().run()),
        Role::Counter { notify, every } => return Ok(roles::counter(notify, every).run()),
        Role::Load { notify } => runtime()?.block_on(roles::load(&notify))?,
        Role::Relay {
            listen,
            guard,
            notify,
        } => runtime()?.block_on(relay::relay(&listen, &guard, &notify))?,
        Role::RawGuard { listen, notify } => runtime()?.block_on(relay::guard(&listen, &notify))?,
        Role::Nats {
            role,
            address,
            notify,
            every,
        } => run_as_task(async move { nats::run_client(role, &address, &notify, every).await })?,
        Role::TonicRelay { listen, notify } => {
            runtime()?.block_on(tonic_relay::relay(&listen, &notify))?
        }
        Role::TonicReceiver {
            relay,
            notify,
            every,
        } => {
            run_as_task(async move { tonic_relay::receiver(&relay, &notify, every).await })?;
        }
        Role::Costs(args) => runtime()?.block_on(costs::run_as_sender(args))?,
        Role::Source(args) => runtime()?.block_on(soak::source::run(args))?,
        Role::Recorder { observer } => return Ok(soak::recorder::plugin(&observer).run()),
    }
    Ok(ExitCode::SUCCESS)
}

/// Runs a peer's client as a spawned task, because the SDK's plugins run that way.
fn run_as_task(client: impl Future<Output = Result<()>> + Send + 'static) -> Result<()> {
    let runtime = runtime()?;
    runtime.block_on(runtime.spawn(client))?
}

fn runtime() -> io::Result<Runtime> {
    Builder::new_current_thread().enable_all().build()
}
