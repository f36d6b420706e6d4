//! hookwire's side of each measure: the real broker with its metrics on, the SDK's gateway client,
//! and launched SDK plugins.
//!
//! Each trial checks that the work was really done, so that a broker cannot look fast by failing.

use std::{
    cell::Cell,
    path::Path,
    process::Command,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use hookwire_sdk::{
    Gateway,
    proto::{
        Payload,
        v1::{Event, Verdict},
    },
};
use rustix::process::Signal;
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    method::{
        EventPath, Notifications, Parties, Pids, VetoPath, arguments, delivery_rate, samples,
    },
    roles::{LOAD_BYTES_PER_SECOND, LOAD_EVENT_BYTES, text_payload, tool_event},
};
use crate::{
    broker::Broker,
    process::{PATIENCE, Process, Usage, role, signal},
    statistics::percentile,
};

/// The guard's entry under `plugins:`.
pub(super) const GUARD: &str = "guard: {command: ['${BENCH}', guard], shared: true, \
    env: {LD_PRELOAD: '${PRELOAD}'}, hooks: {pre_tool_call: veto}}";

/// A gateway that calls a guard through a broker.
pub(super) struct Hookwire {
    gateway: Gateway,
    /// One envelope for each profile. The calls use them in rotation.
    envelopes: Vec<Event>,
    next_envelope: Cell<usize>,
    payload: Payload,
    broker: Broker,
}

impl Hookwire {
    /// Starts a broker whose profiles `p0`, `p1` and so on all share one guard.
    pub(super) async fn start(folder: &Path, kib: usize, profiles: usize) -> Result<Self> {
        let listed: String = (0..profiles)
            .map(|number| format!("p{number}: {{plugins: [guard]}}, "))
            .collect();
        let config = format!("plugins: {{{GUARD}}}\nprofiles: {{{listed}}}");
        Self::with_config(folder, kib, profiles, &config).await
    }

    async fn with_config(folder: &Path, kib: usize, profiles: usize, config: &str) -> Result<Self> {
        let broker = Broker::start(folder, config).await?;
        let (envelope, payload) = tool_event("pre_tool_call", "", arguments(kib));
        let envelopes = (0..profiles)
            .map(|number| Event {
                profile: format!("p{number}"),
                ..envelope.clone()
            })
            .collect();
        Ok(Self {
            gateway: broker.gateway().await,
            envelopes,
            next_envelope: Cell::new(0),
            payload,
            broker,
        })
    }
}

impl Parties for Hookwire {
    async fn pids(&self) -> Result<Pids> {
        pids_of(&self.broker).await
    }
}

async fn pids_of(broker: &Broker) -> Result<Pids> {
    let plugins = broker.plugins().await?;
    Ok(Pids {
        middle: broker.pid(),
        receivers: plugins.iter().filter_map(|plugin| plugin.pid).collect(),
    })
}

impl VetoPath for Hookwire {
    async fn round_trip(&self) -> Result<()> {
        let index = self.next_envelope.get();
        self.next_envelope.set((index + 1) % self.envelopes.len());

        let envelope = self.envelopes[index].clone();
        let decision = self.gateway.fire(envelope, &self.payload).await;
        ensure!(
            matches!(&decision.steps[..], [step] if step.verdict() == Verdict::Allow),
            "the guard did not answer: {decision:?}"
        );
        Ok(())
    }
}

/// Publishes events as a host that can wait would, and returns once the broker has taken them all.
pub(super) async fn emit(
    gateway: &Gateway,
    events: impl Iterator<Item = (Event, &Payload)>,
) -> Result<()> {
    for (envelope, payload) in events {
        gateway.emit(envelope, payload);
        // The client's buffer would drop events if it overflowed.
        while gateway.is_congested() {
            gateway.flush(Duration::from_millis(1)).await;
        }
        // The connection runs on this same thread, and needs its share of it.
        tokio::task::consume_budget().await;
    }
    ensure!(
        gateway.flush(PATIENCE).await,
        "the broker did not take the events"
    );
    Ok(())
}

/// An observer's `delivery` setting.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Delivery {
    Memory,
    Durable,
}

/// The definition of an observer that sends a notification after each `every` events.
pub(super) fn counter_definition(
    notifications: &Notifications,
    every: u64,
    delivery: Delivery,
) -> Value {
    json!({
        "command": ["${BENCH}", "counter", notifications.path, every.to_string()],
        "env": {"LD_PRELOAD": "${PRELOAD}"},
        "hooks": {"post_tool_call": "observe"},
        "delivery": delivery,
        "queue": {"bytes": "1GiB"},
    })
}

/// A gateway whose events a broker delivers to observers.
pub(super) struct Observed {
    gateway: Gateway,
    event: (Event, Payload),
    /// How many events each run sends.
    events: u64,
    observers: usize,
    notifications: Notifications,
    broker: Broker,
}

impl Observed {
    pub(super) async fn start(
        folder: &Path,
        observers: usize,
        delivery: Delivery,
        events: u64,
    ) -> Result<Self> {
        let notifications = Notifications::bind(folder)?;
        let observer = counter_definition(&notifications, events, delivery);
        let names: Vec<_> = (0..observers).map(|number| format!("o{number}")).collect();
        let plugins: Value = names.iter().map(|name| (name, observer.clone())).collect();
        let config = format!("plugins: {plugins}\nprofiles: {{p0: {{plugins: {names:?}}}}}");
        let broker = Broker::start(folder, &config).await?;
        Ok(Self {
            gateway: broker.gateway().await,
            event: tool_event("post_tool_call", "p0", arguments(1)),
            events,
            observers,
            notifications,
            broker,
        })
    }

    /// Measures how many events a second reach every observer, and checks that each is
    /// acknowledged.
    pub(super) async fn rate(&self) -> Result<f64> {
        let rate = delivery_rate(self).await?;
        self.broker.until_delivered().await?;
        Ok(rate)
    }
}

impl Parties for Observed {
    async fn pids(&self) -> Result<Pids> {
        pids_of(&self.broker).await
    }
}

impl EventPath for Observed {
    async fn deliver(&self) -> Result<u64> {
        let (envelope, payload) = &self.event;
        let copies = (0..self.events).map(|_| (envelope.clone(), payload));
        let received = self.notifications.wait_for(self.observers);
        tokio::try_join!(emit(&self.gateway, copies), received)?;
        Ok(self.events)
    }
}

/// What else the broker does while [`tail_latency`] times vetoes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Load {
    Idle,
    /// Another gateway publishes large events to a redacted observer and to a frozen one.
    Heavy,
}

/// Measures the p99 of vetoes that come at random moments, in microseconds.
pub(super) async fn tail_latency(folder: &Path, load: Load, duration: Duration) -> Result<f64> {
    let observer = "command: ['${BENCH}', guard], hooks: {post_tool_call: observe}";
    let config = format!(
        "plugins: {{{GUARD}, masked: {{{observer}, capture: redacted}}, frozen: {{{observer}}}}}\n\
         profiles: {{p0: {{plugins: [guard, masked, frozen]}}}}\n\
         limits: {{drain: 50ms}}"
    );
    let path = Hookwire::with_config(folder, 1, 1, &config).await?;
    let notifications = Notifications::bind(folder)?;
    let _publisher = match load {
        Load::Heavy => Some(start_load(&path.broker, folder, &notifications).await?),
        Load::Idle => None,
    };

    let started = Instant::now();
    let pause = async || tokio::time::sleep(Duration::from_micros(fastrand::u64(..1500))).await;
    let p99 = percentile(&samples(&path, duration, pause).await?, 99);
    let elapsed = started.elapsed();

    // The figure means little if the broker did not keep up with the load.
    let masked = path.broker.plugin("masked").await?;
    let delivered = masked.hooks[0].observed - masked.queued - masked.dropped;
    let bytes_per_second = delivered as f64 * LOAD_EVENT_BYTES as f64 / elapsed.as_secs_f64();
    if load == Load::Heavy && bytes_per_second < 0.9 * LOAD_BYTES_PER_SECOND {
        eprintln!(
            "warning: in one round the broker carried only {:.0} MB/s",
            bytes_per_second / 1e6
        );
    }
    Ok(p99)
}

/// How closely one veto follows another.
#[derive(Clone, Copy)]
pub(super) enum Pace {
    /// At random moments, about 200 times a second. That is many times what a busy gateway does.
    Spaced,
    BackToBack,
}

/// Measures the median veto in microseconds, with a history that stores each one, or with none.
pub(super) async fn beside_history(
    folder: &Path,
    is_on: bool,
    pace: Pace,
    duration: Duration,
) -> Result<f64> {
    let config =
        format!("history: {is_on}\nplugins: {{{GUARD}}}\nprofiles: {{p0: {{plugins: [guard]}}}}");
    let path = Hookwire::with_config(folder, 1, 1, &config).await?;
    let pause = async || {
        if let Pace::Spaced = pace {
            tokio::time::sleep(Duration::from_micros(fastrand::u64(..8000))).await;
        }
    };
    let times = samples(&path, duration, pause).await?;
    if is_on {
        path.gateway.flush(PATIENCE).await;
        path.broker.until_delivered().await?;
        let history = path.broker.plugin("history").await?;
        let stored: u64 = history.hooks.iter().map(|hook| hook.observed).sum();
        ensure!(
            stored >= times.len() as u64 && history.dropped == 0,
            "not every veto was stored"
        );
    }
    Ok(percentile(&times, 50))
}

/// Stops the observer `frozen`, and starts the process that publishes the load.
async fn start_load(
    broker: &Broker,
    folder: &Path,
    notifications: &Notifications,
) -> Result<Process> {
    let frozen = broker.plugin("frozen").await?;
    signal(
        frozen.pid.context("the observer has no process")?,
        Signal::STOP,
    );

    let mut command = role("load")?;
    command
        .arg(&notifications.path)
        .env("HOOKWIRE_HOME", folder);
    let publisher = Process::start(&mut command)?;
    notifications.wait_for(1).await?;
    Ok(publisher)
}

/// Measures the broker's memory, with a guard, an observer, and this many sessions that each have
/// a turn open.
pub(super) async fn memory(folder: &Path, sessions: usize) -> Result<Usage> {
    let observer = "audit: {command: ['${BENCH}', guard], hooks: {'*': observe}}";
    let config =
        format!("plugins: {{{GUARD}, {observer}}}\nprofiles: {{p0: {{plugins: [guard, audit]}}}}");
    let path = Hookwire::with_config(folder, 1, 1, &config).await?;

    let payload = text_payload(&[
        ("model", "claude-sonnet-4"),
        ("platform", "telegram"),
        ("user_message", "What failed in last night's build?"),
    ]);
    let events = (0..sessions).map(|number| (turn_opening(number), &payload));
    emit(&path.gateway, events).await?;
    path.broker.until_delivered().await?;

    let usage = Usage::of(path.broker.pid())?;
    let observed = path.broker.plugin("audit").await?.hooks[0].observed;
    ensure!(observed == sessions as u64, "not every session is open");
    Ok(usage)
}

/// The event that opens a turn in the session `number`, with ids as long as Hermes's.
fn turn_opening(number: usize) -> Event {
    let session_id = format!("20261225_090403_{number:06x}");
    let turn_id = format!("{session_id}:6f1c2a9e-55d3-4b7a-9c41-0e8d7b2f3a64:1b2c3d4e");
    Event {
        session_id,
        turn_id,
        ..Event::new("pre_llm_call", "p0")
    }
}

/// What `in_hermes.py` times. The script is given the variant's name.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum HermesHook {
    /// A hook that the bundled policy plugin decides.
    Veto,
    /// The same with every preset, about an everyday command.
    Presets,
    /// A hook that has an observer.
    Observed,
    /// A hook that no plugin subscribes to.
    Unwanted,
    /// A shell hook of Hermes's own.
    Shell,
}

/// Measures the microseconds that a hook takes inside a real Hermes.
pub(super) async fn in_hermes(
    folder: &Path,
    python: &Path,
    hook: HermesHook,
    duration: Duration,
) -> Result<f64> {
    let policy = match hook {
        HermesHook::Presets => {
            "presets: [git, filesystem, secrets, self, cloud, containers, databases]"
        }
        _ => r#"rules: [{when: 'args.command.contains("--force")', block: No forced pushes.}]"#,
    };
    let rules = format!("rules: {{builtin: policy, config: {{{policy}}}}}");
    let observer = "audit: {command: ['${BENCH}', guard], hooks: {post_tool_call: observe}}";
    let config = format!(
        "plugins: {{{rules}, {observer}}}\nprofiles: {{default: {{plugins: [rules, audit]}}}}"
    );
    let broker = Broker::start(folder, &config).await?;

    let output = Command::new(python)
        .args(["-c", include_str!("in_hermes.py")])
        .arg(format!("{hook:?}"))
        .arg(duration.as_secs_f64().to_string())
        .env("HOME", folder)
        .env("HERMES_HOME", folder.join("hermes"))
        .env("HOOKWIRE_HOME", folder)
        .output()?;
    ensure!(
        output.status.success(),
        "Hermes failed: {}",
        String::from_utf8_lossy(&output.stderr)
    );

    let was_observed = broker.plugin("audit").await?.hooks[0].observed > 0;
    ensure!(
        was_observed == (hook == HermesHook::Observed),
        "the wrong events were observed"
    );
    Ok(String::from_utf8(output.stdout)?.trim().parse()?)
}
