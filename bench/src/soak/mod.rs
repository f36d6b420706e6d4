//! The soak: sources send turns through a real broker while everything is killed, stopped, restarted and reloaded.
//!
//! In the first half anything may be hit. In the second the broker and the tracer are left to run, so that what they hold
//! can be seen to level off.

mod checker;
mod evidence;
mod planting;
pub(crate) mod recorder;
pub(crate) mod source;

use std::{
    collections::BTreeMap,
    fs,
    net::SocketAddr,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use evidence::{Evidence, Timeline};
use fastrand::Rng;
use rustix::process::Signal;
use tokio::time::sleep;

use crate::{
    broker::{self, Broker},
    party::{Party, Usage, role, signal, until},
};

const PROFILES: usize = 20;
const SOURCES: usize = 3;
/// The broker takes a source for dead after 10 s, and looks once a second.
const NOTICED_WITHIN: Duration = Duration::from_secs(13);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// How many events to send
    #[arg(long, default_value_t = 1_500_000)]
    events: u64,
    /// Chooses the faults and the traffic; the moments at which they meet still vary
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Fail if it takes longer than this
    #[arg(long, default_value = "15m", value_parser = humantime::parse_duration)]
    limit: Duration,
}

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

const FAULTS: [Fault; 8] = {
    use Fault::*;
    [
        KillPlugin,
        StopPlugin,
        KillSource,
        StopSource,
        Reload,
        StopBroker,
        KillBroker,
        RestartBroker,
    ]
};

/// A new `generation` gives a reload something to change.
fn config(backend: SocketAddr, generation: u32) -> String {
    let profiles: String = (0..PROFILES)
        .map(|it| format!("p{it}: {{plugins: [guard, memory, durable, tracer]}}, "))
        .collect();
    format!(
        r#"plugins:
  guard: {{builtin: policy, config: {{rules: [{{when: args.forbidden, block: No {generation}.}}]}}}}
  memory: {{command: ['${{BENCH}}', recorder], hooks: {{'*': observe}}, env: {{GENERATION: '{generation}'}}}}
  durable: {{command: ['${{BENCH}}', recorder], hooks: {{'*': observe}}, delivery: durable, shared: true}}
  tracer: {{builtin: tracer, shared: true, config: {{otlp: {{endpoint: 'http://{backend}'}}}}}}
profiles: {{{profiles}}}
closing: {{idle_turn: 3s, idle_session: 3s}}
"#
    )
}

struct Soak<'a> {
    folder: &'a Path,
    rng: Rng,
    backend: SocketAddr,
    generation: u32,
    sources: Vec<(u32, Party, Instant)>,
    next_source: u32,
    broker: Broker,
    timeline: Timeline,
    faults: BTreeMap<Fault, u32>,
}

pub(crate) async fn run(args: Args) -> Result<()> {
    let (mut folder, started) = (tempfile::tempdir_in("/tmp")?, Instant::now());
    let soaked = tokio::time::timeout(args.limit, soak(folder.path(), &args)).await;
    let checked = soaked
        .context("it took longer than its limit")
        .flatten()
        .and_then(|evidence| {
            println!("{} in {:.0?}.", evidence.summary(), started.elapsed());
            let breaches = checker::breaches(&evidence);
            ensure!(
                breaches.is_empty(),
                "{} breaches:\n{}",
                breaches.len(),
                breaches[..breaches.len().min(20)].join("\n")
            );
            println!("No promise was broken.");
            planting::check_the_checker(evidence)
        });
    folder.disable_cleanup(checked.is_err());
    checked.with_context(|| {
        format!(
            "the soak failed with seed {}; its files are in {}",
            args.seed,
            folder.path().display()
        )
    })
}

async fn soak(folder: &Path, args: &Args) -> Result<Evidence> {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let (backend, accept_all) = (
        listener.local_addr()?,
        axum::Router::new().fallback(async |_: bytes::Bytes| ()),
    );
    tokio::spawn(axum::serve(listener, accept_all).into_future());
    let broker = Broker::start(folder, &config(backend, 0)).await?;
    let (sources, timeline, faults) = Default::default();
    let mut soak = Soak {
        folder,
        rng: Rng::with_seed(args.seed),
        backend,
        generation: 0,
        sources,
        next_source: 0,
        broker,
        timeline,
        faults,
    };

    // Each kind comes once in each round, and the first half has at least one round.
    let mut round = Vec::new();
    while source::count_sent(folder)? < args.events / 2
        || !round.is_empty()
        || soak.faults.is_empty()
    {
        soak.next(
            &mut round,
            &FAULTS,
            &["guard", "memory", "durable", "tracer"],
        )
        .await?;
    }
    let (half, tracer) = (
        source::count_sent(folder)?,
        soak.broker.plugin("tracer").await?.pid,
    );
    while source::count_sent(folder)? < half + args.events / 2 || !round.is_empty() {
        soak.next(&mut round, &FAULTS[..5], &["guard", "memory", "durable"])
            .await?;
        let tracer = soak
            .broker
            .plugin("tracer")
            .await?
            .pid
            .or(tracer)
            .context("the tracer has no process")?;
        for (name, pid) in [("broker", soak.broker.pid()), ("tracer", tracer)] {
            soak.timeline
                .usage
                .entry(name)
                .or_default()
                .push(Usage::of(pid)?);
        }
    }
    println!("Faults: {:?}", soak.faults);
    soak.finish().await
}

impl Soak<'_> {
    async fn next(
        &mut self,
        round: &mut Vec<Fault>,
        faults: &[Fault],
        plugins: &[&str],
    ) -> Result<()> {
        if round.is_empty() {
            round.extend(faults);
            self.rng.shuffle(round);
        }
        while self.sources.len() < SOURCES {
            self.next_source += 1;
            let mut command = role("source")?;
            command
                .args([u64::from(self.next_source), self.rng.u64(..)].map(|it| it.to_string()))
                .env("HOOKWIRE_HOME", self.folder);
            self.sources.push((
                self.next_source,
                Party::start(&mut command)?,
                Instant::now(),
            ));
        }
        sleep(Duration::from_millis(self.rng.u64(300..1000))).await;
        let fault = round.pop().context("a round has faults")?;
        *self.faults.entry(fault).or_default() += 1;
        self.inflict(fault, plugins).await
    }

    async fn inflict(&mut self, fault: Fault, plugins: &[&str]) -> Result<()> {
        let (source, plugin) = (
            self.rng.usize(..SOURCES),
            plugins[self.rng.usize(..plugins.len())],
        );
        let pids = self
            .broker
            .plugins()
            .await?
            .into_iter()
            .filter(|it| it.name == plugin)
            .filter_map(|it| it.pid);
        let plugin = self.rng.choice(pids.collect::<Vec<_>>());
        match fault {
            Fault::KillPlugin => _ = plugin.map(|pid| signal(pid, Signal::KILL)),
            Fault::StopPlugin => self.freeze(plugin).await,
            Fault::StopSource => self.freeze(Some(self.sources[source].1.0.id())).await,
            Fault::StopBroker => self.freeze(Some(self.broker.pid())).await,
            Fault::KillSource => {
                let (number, party, started) = self.sources.remove(source);
                // The broker can miss a source only in the profiles that it has heard from it.
                sleep(Duration::from_secs(1).saturating_sub(started.elapsed())).await;
                signal(party.0.id(), Signal::KILL);
                self.timeline.sources_killed.insert(number, Instant::now());
            }
            Fault::Reload => {
                self.generation += 1;
                broker::configure(&self.broker.home, &config(self.backend, self.generation))?;
                let output = tokio::process::Command::from(broker::command(&self.broker.home)?)
                    .arg("reload")
                    .output()
                    .await?;
                ensure!(
                    output.status.success(),
                    "a reload failed: {}",
                    String::from_utf8_lossy(&output.stderr)
                );
            }
            Fault::KillBroker | Fault::RestartBroker => {
                let ended = Instant::now();
                signal(
                    self.broker.pid(),
                    if fault == Fault::KillBroker {
                        Signal::KILL
                    } else {
                        Signal::TERM
                    },
                );
                until("the broker ends", async || {
                    self.broker.party.has_ended().then_some(())
                })
                .await?;
                self.broker =
                    Broker::start(self.folder, &config(self.backend, self.generation)).await?;
                self.timeline.outages.push(ended..Instant::now());
            }
        }
        Ok(())
    }

    async fn freeze(&mut self, pid: Option<u32>) {
        pid.map(|pid| signal(pid, Signal::STOP));
        sleep(Duration::from_millis(self.rng.u64(100..1500))).await;
        pid.map(|pid| signal(pid, Signal::CONT));
    }

    async fn finish(mut self) -> Result<Evidence> {
        self.sources.clear();
        let last_kill = self.timeline.sources_killed.values().max();
        sleep(last_kill.map_or(Duration::ZERO, |killed| {
            NOTICED_WITHIN.saturating_sub(killed.elapsed())
        }))
        .await;
        self.broker.until_delivered().await?;
        drop(self.broker);
        self.timeline.survivors = processes_in(self.folder)?;
        Evidence::read(self.folder, self.timeline)
    }
}

/// Each broker, warden and plugin was started there.
fn processes_in(folder: &Path) -> Result<Vec<String>> {
    let folder = folder.canonicalize()?;
    let all = fs::read_dir("/proc")?.flatten().map(|entry| entry.path());
    Ok(all
        .filter(|it| fs::read_link(it.join("cwd")).is_ok_and(|cwd| cwd == folder))
        .map(|it| it.display().to_string())
        .collect())
}
