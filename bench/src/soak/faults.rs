//! Runs the broker and the sources, and injects faults into them.
//!
//! In the first half of the soak anything may be hit. In the second half the broker and the tracer
//! are left running, so that what they hold can be seen to level off. Faults come in shuffled
//! rounds, each of which has every kind once.

use std::{
    collections::BTreeMap,
    fs,
    net::SocketAddr,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use rustix::process::Signal;
use tokio::time::sleep;

use super::{
    NOTICED_WITHIN, PROFILES,
    evidence::{Evidence, Timeline},
    source::count_sent,
};
use crate::{
    broker::{self, Broker},
    process::{Process, Usage, role, signal, until},
};

/// How many sources run at a time.
const SOURCES: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    KillPlugin,
    StopPlugin,
    KillSource,
    StopSource,
    Reload,
    StopBroker,
    KillBroker,
    RestartBroker,
}

/// The faults of one half of the soak, and the plugins that they may hit.
struct Phase {
    faults: &'static [Fault],
    plugins: &'static [&'static str],
}

const FIRST_HALF: Phase = Phase {
    faults: &[
        Fault::KillPlugin,
        Fault::StopPlugin,
        Fault::KillSource,
        Fault::StopSource,
        Fault::Reload,
        Fault::StopBroker,
        Fault::KillBroker,
        Fault::RestartBroker,
    ],
    plugins: &["guard", "memory", "durable", "tracer"],
};

const SECOND_HALF: Phase = Phase {
    faults: &[
        Fault::KillPlugin,
        Fault::StopPlugin,
        Fault::KillSource,
        Fault::StopSource,
        Fault::Reload,
    ],
    plugins: &["guard", "memory", "durable"],
};

/// Runs the soak in `folder` until at least `events` events have been sent.
pub(super) async fn soak(folder: &Path, events: u64, seed: u64) -> Result<Evidence> {
    let mut soak = Soak::start(folder, seed).await?;

    // However few the events, the first half has at least one round.
    loop {
        soak.inject_next_fault(&FIRST_HALF).await?;
        if soak.round.is_empty() && count_sent(folder)? >= events / 2 {
            break;
        }
    }

    let goal = count_sent(folder)? + events / 2;
    let tracer_at_half_time = soak.broker.plugin("tracer").await?.pid;
    while count_sent(folder)? < goal || !soak.round.is_empty() {
        soak.inject_next_fault(&SECOND_HALF).await?;

        let tracer = soak.broker.plugin("tracer").await?.pid;
        let tracer = tracer
            .or(tracer_at_half_time)
            .context("the tracer has no process")?;
        soak.timeline
            .record_usage("broker", Usage::of(soak.broker.pid())?);
        soak.timeline.record_usage("tracer", Usage::of(tracer)?);
    }

    println!("Faults: {:?}", soak.fault_counts);
    soak.finish().await
}

struct RunningSource {
    number: u32,
    process: Process,
    started: Instant,
}

struct Soak<'a> {
    folder: &'a Path,
    rng: Rng,
    /// Where the tracer sends its spans.
    backend: SocketAddr,
    /// How many times the configuration has been changed.
    generation: u32,
    /// This field comes before `broker`, so that the sources stop while they still have a broker.
    sources: Vec<RunningSource>,
    last_source_number: u32,
    broker: Broker,
    timeline: Timeline,
    /// The faults that are left in the current round.
    round: Vec<Fault>,
    fault_counts: BTreeMap<Fault, u32>,
}

impl<'a> Soak<'a> {
    async fn start(folder: &'a Path, seed: u64) -> Result<Self> {
        let backend = start_tracing_backend().await?;
        Ok(Self {
            folder,
            rng: Rng::with_seed(seed),
            backend,
            generation: 0,
            sources: Vec::new(),
            last_source_number: 0,
            broker: Broker::start(folder, &config(backend, 0)).await?,
            timeline: Timeline::default(),
            round: Vec::new(),
            fault_counts: BTreeMap::new(),
        })
    }

    /// Replaces any killed source, lets the traffic run for a moment, and injects one fault.
    async fn inject_next_fault(&mut self, phase: &Phase) -> Result<()> {
        if self.round.is_empty() {
            self.round.extend(phase.faults);
            self.rng.shuffle(&mut self.round);
        }
        while self.sources.len() < SOURCES {
            self.start_source()?;
        }
        sleep(Duration::from_millis(self.rng.u64(300..1000))).await;

        let fault = self.round.pop().context("a round has faults")?;
        *self.fault_counts.entry(fault).or_default() += 1;
        self.inject(fault, phase.plugins).await
    }

    fn start_source(&mut self) -> Result<()> {
        self.last_source_number += 1;
        let number = self.last_source_number;
        let seed = self.rng.u64(..);

        let mut command = role("source")?;
        command
            .args([number.to_string(), seed.to_string()])
            .env("HOOKWIRE_HOME", self.folder);
        self.sources.push(RunningSource {
            number,
            process: Process::start(&mut command)?,
            started: Instant::now(),
        });
        Ok(())
    }

    async fn inject(&mut self, fault: Fault, plugins: &[&str]) -> Result<()> {
        let source_index = self.rng.usize(..SOURCES);
        let plugin_pid = self.choose_plugin_process(plugins).await?;

        match fault {
            Fault::KillPlugin => {
                if let Some(pid) = plugin_pid {
                    signal(pid, Signal::KILL);
                }
            }
            Fault::StopPlugin => self.freeze(plugin_pid).await,
            Fault::KillSource => self.kill_source(source_index).await,
            Fault::StopSource => {
                let pid = self.sources[source_index].process.pid();
                self.freeze(Some(pid)).await;
            }
            Fault::Reload => self.reload().await?,
            Fault::StopBroker => self.freeze(Some(self.broker.pid())).await,
            Fault::KillBroker => self.restart_broker(Signal::KILL).await?,
            Fault::RestartBroker => self.restart_broker(Signal::TERM).await?,
        }
        Ok(())
    }

    /// Chooses one of `names`, and then one of that plugin's processes, if any is running.
    async fn choose_plugin_process(&mut self, names: &[&str]) -> Result<Option<u32>> {
        let name = names[self.rng.usize(..names.len())];
        let plugins = self.broker.plugins().await?;
        let pids: Vec<u32> = plugins
            .iter()
            .filter(|plugin| plugin.name == name)
            .filter_map(|plugin| plugin.pid)
            .collect();
        Ok(self.rng.choice(pids))
    }

    /// Stops a process for a random time. Without a process, the time passes all the same.
    async fn freeze(&mut self, pid: Option<u32>) {
        if let Some(pid) = pid {
            signal(pid, Signal::STOP);
        }
        sleep(Duration::from_millis(self.rng.u64(100..1500))).await;
        if let Some(pid) = pid {
            signal(pid, Signal::CONT);
        }
    }

    async fn kill_source(&mut self, index: usize) {
        let source = self.sources.remove(index);
        // The broker can report a lost source only in the profiles in which it has heard from that
        // source. So each source gets a second in which to reach them all.
        sleep(Duration::from_secs(1).saturating_sub(source.started.elapsed())).await;
        signal(source.process.pid(), Signal::KILL);
        self.timeline
            .sources_killed
            .insert(source.number, Instant::now());
    }

    async fn reload(&mut self) -> Result<()> {
        self.generation += 1;
        broker::configure(&self.broker.home, &config(self.backend, self.generation))?;

        let mut command = tokio::process::Command::from(broker::command(&self.broker.home)?);
        let output = command.arg("reload").output().await?;
        ensure!(
            output.status.success(),
            "a reload failed: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        Ok(())
    }

    async fn restart_broker(&mut self, stop_with: Signal) -> Result<()> {
        let outage_started = Instant::now();
        signal(self.broker.pid(), stop_with);
        until("the broker ends", async || {
            self.broker.process.has_ended().then_some(())
        })
        .await?;

        self.broker = Broker::start(self.folder, &config(self.backend, self.generation)).await?;
        self.timeline.outages.push(outage_started..Instant::now());
        Ok(())
    }

    /// Stops everything in good order, and collects the evidence.
    async fn finish(mut self) -> Result<Evidence> {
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

/// The broker's configuration. A new `generation` changes the guard's settings and the environment
/// of one observer, so that a reload has work to do.
fn config(backend: SocketAddr, generation: u32) -> String {
    let profiles: String = (0..PROFILES)
        .map(|number| format!("p{number}: {{plugins: [guard, memory, durable, tracer]}}, "))
        .collect();
    format!(
        r#"plugins:
  guard:
    builtin: policy
    config: {{rules: [{{when: args.forbidden, block: No {generation}.}}]}}
  memory:
    command: ['${{BENCH}}', recorder]
    hooks: {{'*': observe}}
    env: {{GENERATION: '{generation}'}}
  durable:
    command: ['${{BENCH}}', recorder]
    hooks: {{'*': observe}}
    delivery: durable
    shared: true
  tracer:
    builtin: tracer
    shared: true
    config: {{otlp: {{endpoint: 'http://{backend}'}}}}
profiles: {{{profiles}}}
closing: {{idle_turn: 3s, idle_session: 3s}}
"#
    )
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
            found.push(process.display().to_string());
        }
    }
    Ok(found)
}
