//! Starts and stops the broker and the sources that the faults are injected into.

use std::{
    fs,
    net::SocketAddr,
    path::Path,
    process::Command,
    time::{Duration, Instant},
};

use anyhow::Result;
use fastrand::Rng;
use rustix::process::Signal;
use tokio::time::sleep;

use super::config::config;
use crate::{
    broker::Broker,
    process::{Process, role, signal, until},
    soak::{
        Args, CROWD, NOTICED_WITHIN,
        disk::Disk,
        evidence::{Evidence, Timeline},
        recorder,
    },
};

/// How many sources run at a time, beside one that crowds.
const SOURCES: usize = 3;

pub(super) struct RunningSource {
    pub(super) number: u32,
    pub(super) process: Process,
    pub(super) started: Instant,
}

pub(super) struct Rig<'a> {
    pub(super) folder: &'a Path,
    pub(super) disk: &'a Disk,
    pub(super) is_quick: bool,
    pub(super) rng: Rng,
    /// Makes the choices within disk faults, which so do not depend on what else has happened.
    pub(super) disk_rng: Rng,
    /// Where the tracer sends its spans.
    backend: SocketAddr,
    /// How many times the configuration has been changed.
    pub(super) generation: u32,
    /// This field comes before `broker`, so that the sources stop while they still have a broker.
    pub(super) sources: Vec<RunningSource>,
    pub(super) last_source_number: u32,
    pub(super) broker: Broker,
    /// When the last broker was told to end, until the next one is ready.
    outage_started: Option<Instant>,
    pub(super) timeline: Timeline,
}

impl<'a> Rig<'a> {
    pub(super) async fn start(folder: &'a Path, disk: &'a Disk, args: &Args) -> Result<Self> {
        fs::create_dir(folder.join(recorder::FOLDER))?;
        let backend = start_tracing_backend().await?;
        let mut rng = Rng::with_seed(args.seed);
        Ok(Self {
            folder,
            disk,
            is_quick: args.quick,
            disk_rng: rng.fork(),
            rng,
            backend,
            generation: 0,
            sources: Vec::new(),
            last_source_number: 0,
            broker: Broker::start(folder, &config(backend, 0, args.quick)).await?,
            outage_started: None,
            timeline: Timeline::default(),
        })
    }

    pub(super) fn config(&self) -> String {
        config(self.backend, self.generation, self.is_quick)
    }

    /// Lets the traffic run for a moment.
    pub(super) async fn pause(&mut self) {
        let millis = if self.is_quick { 150..350 } else { 300..1000 };
        sleep(Duration::from_millis(self.rng.u64(millis))).await;
    }

    pub(super) fn replace_killed_sources(&mut self) -> Result<()> {
        while self.sources.len() < SOURCES {
            let process = Process::start(&mut self.next_source_command()?)?;
            self.sources.push(RunningSource {
                number: self.last_source_number,
                process,
                started: Instant::now(),
            });
        }
        Ok(())
    }

    pub(super) fn next_source_command(&mut self) -> Result<Command> {
        self.last_source_number += 1;
        let mut command = role("source")?;
        command
            .arg(self.last_source_number.to_string())
            .arg(self.rng.u64(..).to_string())
            .env("HOOKWIRE_HOME", self.folder);
        Ok(command)
    }

    pub(super) async fn end_broker(&mut self, stop_with: Signal) -> Result<()> {
        self.outage_started = Some(Instant::now());
        signal(self.broker.pid(), stop_with);
        until("the broker ends", async || {
            self.broker.process.has_ended().then_some(())
        })
        .await
    }

    pub(super) fn launch_broker(&mut self) -> Result<()> {
        self.broker = Broker::launch(self.folder, &self.config())?;
        Ok(())
    }

    /// Waits until the broker is ready, which ends any outage.
    pub(super) async fn until_ready(&mut self) -> Result<()> {
        self.broker.until_ready().await?;
        if let Some(started) = self.outage_started.take() {
            self.timeline.outages.push(started..Instant::now());
        }
        Ok(())
    }

    /// Waits until no earlier fault keeps the broker from being ready, or a breaker open.
    pub(super) async fn until_calm(&self) -> Result<()> {
        until("the broker has got over the last fault", async || {
            let status = self.broker.status().await.ok()?;
            // Only a call closes a breaker, and the crowd's profile makes none between its floods.
            let crowd = format!("p{CROWD}");
            let quiet = status
                .profiles
                .iter()
                .filter(|profile| profile.name != crowd);
            let plugins = quiet.flat_map(|profile| &profile.plugins);
            let is_tripped = plugins
                .flat_map(|plugin| &plugin.hooks)
                .any(|hook| hook.breaker_open);
            (status.ready && !is_tripped).then_some(())
        })
        .await
    }

    /// Stops everything in good order, and collects the evidence.
    pub(super) async fn finish(mut self) -> Result<Evidence> {
        self.sources.clear();

        // The turns of a killed source are closed only once the broker has noticed its death.
        if let Some(last_kill) = self.timeline.sources_killed.values().max() {
            sleep(NOTICED_WITHIN.saturating_sub(last_kill.elapsed())).await;
        }
        self.broker.until_delivered().await?;

        drop(self.broker);
        self.timeline.survivors = processes_in(self.folder)?;
        Evidence::read(self.folder, self.timeline)
    }
}

/// Starts an HTTP server that accepts and discards whatever the tracer sends.
async fn start_tracing_backend() -> Result<SocketAddr> {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    let accept_all = axum::Router::new().fallback(async |_: bytes::Bytes| ());
    tokio::spawn(axum::serve(listener, accept_all).into_future());
    Ok(address)
}

/// Lists the processes whose working directory is `folder`. Every broker, reaper and plugin of the
/// soak was started there.
fn processes_in(folder: &Path) -> Result<Vec<String>> {
    let folder = folder.canonicalize()?;
    let mut found = Vec::new();
    for entry in fs::read_dir("/proc")?.flatten() {
        let process = entry.path();
        if fs::read_link(process.join("cwd")).is_ok_and(|cwd| cwd == folder) {
            let words = fs::read_to_string(process.join("cmdline")).unwrap_or_default();
            let command = words.replace('\0', " ");
            found.push(format!("{} `{}`", process.display(), command.trim_end()));
        }
    }
    Ok(found)
}
