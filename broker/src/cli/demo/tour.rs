//! The demo's tour of the promises. Every figure is measured as the tour runs.

use std::{
    fs::File,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, ensure};
use hookwire_home::Home;
use hookwire_proto::v1::{Decision, Event, PluginStatus};
use hookwire_sdk::{Gateway, event_file};
use rustix::process::{Pid, Signal, kill_process};

use super::TIMEOUT;
use crate::cli::{client, output::say, recording};

pub(super) const CONFIG: &str = include_str!("tour.yaml");
const RECORDING: &[u8] = include_bytes!("../../../recordings/gateway.jsonl.gz");
const PROFILES: [&str; 2] = ["alpha", "beta"];
/// A call that the guard which hangs is asked about.
const WRITE_CALL: &[u8] = br#"{"hook": "pre_tool_call", "profile": "alpha", "payload": {"tool_name": "write_file", "args": {"path": "a.txt"}}}"#;

/// One event that has been sent, and what came of it.
struct Played {
    event: Event,
    decision: Decision,
    took: Duration,
}

pub(super) async fn show(home: &Home) -> Result<()> {
    show_sidecars(home).await?;
    let events = recorded_events()?;
    let count = events.len();
    say!("Playing {count} events that were recorded from a Hermes gateway.")?;
    let gateway = client::gateway(home, "demo").await?;

    let mut played = play(&gateway, &events).await?;
    show_block_and_rewrite(&played)?;

    let median = median_observed(&played);
    played.extend(show_frozen_observer(home, &gateway, &events, median).await?);
    played.extend(show_hung_guard(&gateway).await?);
    show_isolation(home, &played).await?;

    say!("\nTo start your own: `hookwire init`, then `hookwire serve`.")?;
    say!("To see the web interface: `hookwire demo --ui`.")?;
    Ok(())
}

async fn show_sidecars(home: &Home) -> Result<()> {
    let status = client::status_when_ready(home, TIMEOUT).await?;
    ensure!(status.ready, "a plugin did not start");
    say!(
        "Started a broker in a temporary home, and a sidecar process for each plugin in each \
         profile:"
    )?;
    for profile in &status.profiles {
        let plugins = profile.plugins.iter();
        let names: Vec<&str> = plugins.map(|plugin| plugin.name.as_str()).collect();
        say!("   {:6} {}", profile.name, names.join(", "))?;
    }
    Ok(())
}

fn show_block_and_rewrite(played: &[Played]) -> Result<()> {
    let blocked = played.iter().find(|call| call.decision.is_block());
    let blocked = blocked.context("nothing was blocked")?;
    say!("\n1. A guard blocks a call")?;
    say!("{}", describe(blocked))?;

    let rewritten = played.iter().find(|call| call.decision.value.is_some());
    let rewritten = rewritten.context("nothing was rewritten")?;
    say!("\n2. A transform rewrites the arguments")?;
    say!("{}", describe(rewritten))?;
    Ok(())
}

/// Plays `events` again while one observer is stopped.
async fn show_frozen_observer(
    home: &Home,
    gateway: &Gateway,
    events: &[Event],
    median_before: Duration,
) -> Result<Vec<Played>> {
    let pid = audit_status(home, "alpha").await?.pid;
    let observer = pid.and_then(|pid| Pid::from_raw(pid.cast_signed()));
    let observer = observer.context("the observer has no process")?;

    kill_process(observer, Signal::STOP)?;
    let played = play(gateway, events).await?;
    let median_now = median_observed(&played);
    let queued = audit_status(home, "alpha").await?.queued;
    kill_process(observer, Signal::CONT)?;

    say!("\n3. A frozen observer costs nothing")?;
    say!("   Stopped alpha's audit with SIGSTOP, and played the recording again.")?;
    say!(
        "   An observed hook held the host for {median_before:.1?} before, and {median_now:.1?} \
         now (medians)."
    )?;
    say!("   {queued} events wait for it in the broker.")?;
    Ok(played)
}

async fn show_hung_guard(gateway: &Gateway) -> Result<Vec<Played>> {
    let call = event_file::read_line(WRITE_CALL)?.context("the call is not an event")?;
    let played = play(gateway, &[call]).await?;
    say!("\n4. A hung guard is cut off at its deadline of 300ms, and the call stays blocked")?;
    say!("{}", describe(&played[0]))?;
    Ok(played)
}

async fn show_isolation(home: &Home, played: &[Played]) -> Result<()> {
    say!("\n5. Each profile's observer got its own events, and no others")?;
    for profile in PROFILES {
        let of_profile = played.iter().filter(|call| call.event.profile == profile);
        let sent = of_profile.count();
        let Audited { own, foreign } = audited(home, profile).await?;
        say!("   {profile:6} {own} of its {sent} events, {foreign} of another profile")?;
        ensure!(
            own == sent && foreign == 0,
            "an observer got the wrong events"
        );
    }
    Ok(())
}

/// Returns the events of [`PROFILES`] in the bundled recording.
fn recorded_events() -> Result<Vec<Event>> {
    let mut events = Vec::new();
    for line in recording::Lines::new(RECORDING)? {
        let event = line?.event.map_err(|reason| anyhow!(reason))?;
        if PROFILES.contains(&event.profile.as_str()) {
            events.push(event);
        }
    }
    Ok(events)
}

/// Sends `events` one after another as a host would, and times each.
async fn play(gateway: &Gateway, events: &[Event]) -> Result<Vec<Played>> {
    let mut played = Vec::new();
    for event in events {
        let mut envelope = event.clone();
        let payload = std::mem::take(&mut envelope.payload);

        let started = Instant::now();
        let decision = gateway.fire(envelope, &payload).await;
        let took = started.elapsed();
        played.push(Played {
            event: event.clone(),
            decision,
            took,
        });
    }
    ensure!(
        gateway.flush(TIMEOUT).await,
        "the broker did not take the events"
    );
    Ok(played)
}

/// Describes a call that was blocked or rewritten.
fn describe(played: &Played) -> String {
    let Played {
        event,
        decision,
        took,
    } = played;
    let args = match event.payload.get("args") {
        Some(args) => String::from_utf8_lossy(args),
        None => "".into(),
    };
    let plugin = decision.steps.last().map_or("", |step| &step.plugin);

    let outcome = if let Some(value) = &decision.value {
        let value = String::from_utf8_lossy(value);
        format!("rewritten by {plugin} in {took:.1?}: {value}")
    } else {
        // Each sentence of a long message gets a line of its own.
        let message = decision.message.replace(". ", ".\n      ");
        format!("blocked by {plugin} in {took:.1?}: {message}")
    };
    let call = format!("{}: {} {args}", event.profile, event.tool);
    format!("   {call}\n   -> {outcome}")
}

/// Returns how long the caller was held by alpha's events that no plugin decides.
fn median_observed(played: &[Played]) -> Duration {
    let mut times = Vec::new();
    for call in played {
        if call.event.profile == "alpha" && call.decision.steps.is_empty() {
            times.push(call.took);
        }
    }
    times.sort();
    times.get(times.len() / 2).copied().unwrap_or_default()
}

/// Returns the status of the observer that writes the audit file of `profile`.
async fn audit_status(home: &Home, profile: &str) -> Result<PluginStatus> {
    let profiles = client::status(home).await?.profiles;
    let profile = profiles.into_iter().find(|status| status.name == profile);
    let plugins = profile.context("a profile is missing")?.plugins;
    let audit = plugins.into_iter().find(|plugin| plugin.name == "audit");
    audit.context("a plugin is missing")
}

/// How many events are in one profile's audit file.
#[derive(Default)]
struct Audited {
    own: usize,
    foreign: usize,
}

/// Counts the events in the audit file of `profile`, once its observer has caught up.
async fn audited(home: &Home, profile: &str) -> Result<Audited> {
    let started = Instant::now();
    while audit_status(home, profile).await?.queued > 0 && started.elapsed() < TIMEOUT {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }

    let folder = home.data_dir().join("audit").join(profile);
    let mut audited = Audited::default();
    for line in recording::Lines::new(File::open(folder.join("events.jsonl"))?)? {
        match line?.event {
            // The broker made this closing event itself, so the demo did not send it.
            Ok(event) if event.synthetic => {}
            Ok(event) if event.profile == profile => audited.own += 1,
            _ => audited.foreign += 1,
        }
    }
    Ok(audited)
}
