//! `hookwire demo`: a real broker and real sidecars in a temporary home. Every figure is measured as it runs.

use std::{
    fs::{self, File},
    io::{self, Write},
    process::{Child, Command},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use hookwire_proto::v1::{Decision, Event, PluginStatus};
use hookwire_sdk::{Gateway, Home, event_file};
use rustix::process::{Pid, Signal, kill_process};

use super::{client, recording};

const CONFIG: &str = include_str!("demo.yaml");
const RECORDING: &[u8] = include_bytes!("../../recordings/gateway.jsonl.gz");
const PROFILES: [&str; 2] = ["alpha", "beta"];
const PATIENCE: Duration = Duration::from_secs(20);

macro_rules! say {
    ($($words:tt)*) => { writeln!(io::stdout(), $($words)*)? };
}

pub(super) async fn run() -> Result<()> {
    // Not the user's temporary folder, whose path may be too long for a socket.
    let folder = tempfile::tempdir_in("/tmp").or_else(|_| tempfile::tempdir())?;
    let home = Home::at(folder.path())?;
    fs::write(home.config_file(), CONFIG)?;
    let log = home.path().join("broker.log");
    let mut serve = Command::new(std::env::current_exe()?);
    let _broker = Broker(
        serve
            .arg("serve")
            .env("HOOKWIRE_HOME", home.path())
            .stderr(File::create(&log)?)
            .spawn()?,
    );
    tokio::select! {
        shown = show(&home) => shown.with_context(|| format!("the demo failed. The broker's log:\n{}", fs::read_to_string(log).unwrap_or_default())),
        interrupted = tokio::signal::ctrl_c() => Ok(interrupted?),
    }
}

struct Broker(Child);

impl Drop for Broker {
    fn drop(&mut self) {
        let stopped = kill_process(Pid::from_child(&self.0), Signal::TERM).map_err(io::Error::from);
        if let Err(error) = stopped.and_then(|()| self.0.wait()) {
            eprintln!("cannot stop the demo's broker: {error}");
        }
    }
}

/// One event as it was played.
struct Played {
    event: Event,
    decision: Decision,
    took: Duration,
}

async fn show(home: &Home) -> Result<()> {
    let status = client::status_when_ready(home, PATIENCE).await?;
    ensure!(status.ready, "a plugin did not start");
    say!(
        "Started a broker in a temporary home, and a sidecar process for each plugin in each profile:"
    );
    for profile in &status.profiles {
        let names: Vec<_> = profile
            .plugins
            .iter()
            .map(|plugin| plugin.name.as_str())
            .collect();
        say!("   {:6} {}", profile.name, names.join(", "));
    }

    let mut events = Vec::new();
    for line in recording::lines(RECORDING)? {
        events.extend(
            Some(line?.1.map_err(anyhow::Error::msg)?)
                .filter(|event| PROFILES.contains(&event.profile.as_str())),
        );
    }
    say!(
        "Playing {} events that were recorded from a Hermes gateway.",
        events.len()
    );
    let gateway = client::gateway(home, "demo").await?;
    let mut played = play(&gateway, &events).await?;

    let blocked = played
        .iter()
        .find(|played| played.decision.is_block())
        .context("nothing was blocked")?;
    say!("\n1. A guard blocks a call\n{}", describe(blocked));
    let rewritten = played
        .iter()
        .find(|played| played.decision.value.is_some())
        .context("nothing was rewritten")?;
    say!(
        "\n2. A transform rewrites the arguments\n{}",
        describe(rewritten)
    );

    let running = median_observed(&played);
    let observer = plugin(home, "alpha", "audit")
        .await?
        .pid
        .and_then(|pid| Pid::from_raw(pid.cast_signed()));
    let observer = observer.context("the observer has no process")?;
    kill_process(observer, Signal::STOP)?;
    let again = play(&gateway, &events).await?;
    say!("\n3. A frozen observer costs nothing");
    say!("   Stopped alpha's audit with SIGSTOP, and played the recording again.");
    say!(
        "   An observed hook held the host for {running:.1?} before, and {:.1?} now (medians).",
        median_observed(&again)
    );
    say!(
        "   {} events wait for it in the broker.",
        plugin(home, "alpha", "audit").await?.queued
    );
    kill_process(observer, Signal::CONT)?;
    played.extend(again);

    let write = br#"{"hook": "pre_tool_call", "profile": "alpha", "payload": {"tool_name": "write_file", "args": {"path": "a.txt"}}}"#;
    let hung = play(&gateway, event_file::read_line(write)?.as_slice()).await?;
    say!(
        "\n4. A hung guard is cut off at its deadline of 300ms, and the call stays blocked\n{}",
        describe(&hung[0])
    );
    played.extend(hung);

    say!("\n5. Each profile's observer got its own events, and no others");
    for profile in PROFILES {
        let sent = played
            .iter()
            .filter(|played| played.event.profile == profile)
            .count();
        let (own, foreign) = audited(home, profile).await?;
        say!("   {profile:6} {own} of its {sent} events, {foreign} of another profile");
        ensure!(
            (own, foreign) == (sent, 0),
            "an observer got the wrong events"
        );
    }
    say!("\nTo start your own: `hookwire init`, then `hookwire serve`.");
    Ok(())
}

async fn play(gateway: &Gateway, events: &[Event]) -> Result<Vec<Played>> {
    let mut played = Vec::new();
    for event in events.iter().cloned() {
        let envelope = Event {
            payload: Default::default(),
            ..event.clone()
        };
        let started = Instant::now();
        let decision = gateway.fire(envelope, &event.payload).await;
        played.push(Played {
            took: started.elapsed(),
            event,
            decision,
        });
    }
    ensure!(
        gateway.flush(PATIENCE).await,
        "the broker did not take the events"
    );
    Ok(played)
}

fn describe(
    Played {
        event,
        decision,
        took,
    }: &Played,
) -> String {
    let args = event
        .payload
        .get("args")
        .map(|args| String::from_utf8_lossy(args))
        .unwrap_or_default();
    let plugin = decision.steps.last().map_or("", |step| &step.plugin);
    let outcome = match &decision.value {
        Some(value) => format!(
            "rewritten by {plugin} in {took:.1?}: {}",
            String::from_utf8_lossy(value)
        ),
        None => format!(
            "blocked by {plugin} in {took:.1?}: {}",
            decision.message.replace(". ", ".\n      ")
        ),
    };
    format!(
        "   {}: {} {args}\n   -> {outcome}",
        event.profile, event.tool
    )
}

/// How long alpha's events that nobody decides held their caller.
fn median_observed(played: &[Played]) -> Duration {
    let observed = played
        .iter()
        .filter(|played| played.event.profile == "alpha" && played.decision.steps.is_empty());
    let mut times: Vec<_> = observed.map(|played| played.took).collect();
    times.sort();
    times.get(times.len() / 2).copied().unwrap_or_default()
}

async fn plugin(home: &Home, profile: &str, plugin: &str) -> Result<PluginStatus> {
    let profile = client::status(home)
        .await?
        .profiles
        .into_iter()
        .find(|it| it.name == profile);
    profile
        .and_then(|profile| profile.plugins.into_iter().find(|it| it.name == plugin))
        .context("a plugin is missing")
}

/// How many events of its own profile, and of others, are in a profile's audit file once its queue is empty.
async fn audited(home: &Home, profile: &str) -> Result<(usize, usize)> {
    let started = Instant::now();
    while plugin(home, profile, "audit").await?.queued > 0 && started.elapsed() < PATIENCE {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    let file = File::open(
        home.data_dir()
            .join("audit")
            .join(profile)
            .join("events.jsonl"),
    )?;
    let lines = recording::lines(file)?.collect::<io::Result<Vec<_>>>()?;
    let lines: Vec<_> = lines
        .into_iter()
        .filter(|(_, event)| !event.as_ref().is_ok_and(|it| it.synthetic))
        .collect();
    let own = lines
        .iter()
        .filter(|(_, event)| event.as_ref().is_ok_and(|event| event.profile == profile))
        .count();
    Ok((own, lines.len() - own))
}
