//! The real thing: the release broker with its metrics on, the SDK's gateway client, and launched SDK plugins.

use std::{
    cell::Cell,
    path::{Path, PathBuf},
    process::Command,
    sync::atomic::{AtomicU64, Ordering},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use hookwire_sdk::{
    Answer, Gateway, Home, Plugin,
    proto::{
        Payload, json,
        v1::{Event, Verdict},
    },
};
use rustix::process::Signal;
use serde_json::json;

use super::method::{Bell, VetoPath, arguments, percentile, samples};
use crate::{
    broker::Broker,
    party::{PATIENCE, Party, Usage, role, signal},
};

const GUARD: &str =
    "guard: {command: ['${BENCH}', guard], shared: true, hooks: {pre_tool_call: veto}}";
const LOAD_BYTES_PER_SECOND: f64 = 50e6;
const LOAD_EVENT_BYTES: usize = 168 << 10;

/// Like the peers' guards, it receives the whole call and does not parse it. It acknowledges whatever it observes.
pub(crate) fn guard() -> Plugin {
    Plugin::new().decide("pre_tool_call", async |_| Ok(Answer::allow()))
}

/// Rings after each `every` events.
pub(crate) fn counter(bell: PathBuf, every: u64) -> Plugin {
    let count = AtomicU64::new(1);
    Plugin::new().observe("*", move |_| {
        let is_due = count.fetch_add(1, Ordering::Relaxed).is_multiple_of(every);
        std::future::ready(if is_due {
            Bell::ring(&bell).map_err(Into::into)
        } else {
            Ok(())
        })
    })
}

/// An envelope and its payload, with ids as long as Hermes's.
pub(super) fn tool_event(hook: &str, profile: &str, args: String) -> (Event, Payload) {
    let ids = [
        ("tool_name", "terminal"),
        ("session_id", "20261225_090403_9ea0ab"),
        ("tool_call_id", "call_3cbf9a7cd0cd"),
    ];
    let mut payload: Payload = ids
        .map(|(name, id)| (name.to_owned(), json::string(id)))
        .into();
    payload.insert("args".to_owned(), args.into());
    let mut envelope = Event::new(hook, profile);
    envelope.take_ids_from(&payload);
    (envelope, payload)
}

/// As a host would that can wait: it keeps the client's buffer from overflowing, and lets the connection run.
pub(super) async fn emit(
    gateway: &Gateway,
    events: impl Iterator<Item = (Event, Payload)>,
) -> Result<()> {
    for (envelope, payload) in events {
        gateway.emit(envelope, &payload);
        while gateway.is_congested() {
            gateway.flush(Duration::from_millis(1)).await;
        }
        tokio::task::consume_budget().await;
    }
    ensure!(
        gateway.flush(PATIENCE).await,
        "the broker did not take the events"
    );
    Ok(())
}

pub(super) struct Hookwire {
    gateway: Gateway,
    /// One for each profile, which take turns.
    envelopes: Vec<Event>,
    turn: Cell<usize>,
    payload: Payload,
    broker: Broker,
}

impl Hookwire {
    pub(super) async fn start(folder: &Path, kib: usize, profiles: usize) -> Result<Self> {
        let listed: String = (0..profiles)
            .map(|it| format!("p{it}: {{plugins: [guard]}}, "))
            .collect();
        Self::with(
            folder,
            kib,
            profiles,
            &format!("plugins: {{{GUARD}}}\nprofiles: {{{listed}}}"),
        )
        .await
    }

    async fn with(folder: &Path, kib: usize, profiles: usize, config: &str) -> Result<Self> {
        let (broker, (envelope, payload)) = (
            Broker::start(folder, config).await?,
            tool_event("pre_tool_call", "", arguments(kib)),
        );
        let envelopes = (0..profiles)
            .map(|it| Event {
                profile: format!("p{it}"),
                ..envelope.clone()
            })
            .collect();
        Ok(Self {
            gateway: broker.gateway().await,
            envelopes,
            turn: Cell::new(0),
            payload,
            broker,
        })
    }
}

impl VetoPath for Hookwire {
    async fn round_trip(&self) -> Result<()> {
        let envelope = &self.envelopes[self
            .turn
            .replace((self.turn.get() + 1) % self.envelopes.len())];
        let decision = self.gateway.fire(envelope.clone(), &self.payload).await;
        ensure!(
            matches!(&decision.steps[..], [step] if step.verdict() == Verdict::Allow),
            "the guard did not answer: {decision:?}"
        );
        Ok(())
    }
}

/// The definition of a [`counter`].
pub(super) fn counting(bell: &Bell, every: u64, delivery: &str) -> serde_json::Value {
    let command = json!(["${BENCH}", "counter", bell.path, every.to_string()]);
    json!({"command": command, "hooks": {"post_tool_call": "observe"}, "delivery": delivery, "queue": {"bytes": "1GiB"}})
}

/// Events a second that reach every observer.
pub(super) async fn deliver(
    folder: &Path,
    observers: usize,
    delivery: &str,
    events: u64,
) -> Result<f64> {
    let (bell, names) = (
        Bell::new(folder)?,
        (0..observers)
            .map(|it| format!("o{it}"))
            .collect::<Vec<_>>(),
    );
    let observer = counting(&bell, events, delivery);
    let plugins: serde_json::Value = names.iter().map(|name| (name, observer.clone())).collect();
    let broker = Broker::start(
        folder,
        &format!("plugins: {plugins}\nprofiles: {{p0: {{plugins: {names:?}}}}}"),
    )
    .await?;
    let (gateway, event) = (
        broker.gateway().await,
        tool_event("post_tool_call", "p0", arguments(1)),
    );
    let rate = bell
        .time(observers, events, async || {
            emit(
                &gateway,
                std::iter::repeat_n(event.clone(), events as usize),
            )
            .await
        })
        .await?;
    broker.until_delivered().await.map(|()| rate)
}

/// Publishes chat histories at a steady rate, with a secret in every tenth message. Rings when it has begun.
pub(crate) async fn load(bell: &Path) -> Result<()> {
    let message = |number: usize| {
        let secret = if number.is_multiple_of(10) {
            "DB_PASSWORD=correct-horse"
        } else {
            ""
        };
        let prose =
            "The build failed at step 4, so I read \"main.rs\" and tried again.\n".repeat(12);
        json!({"role": "tool", "tool_call_id": format!("call_{number}"), "content": prose + secret})
    };
    let history = json!({"messages": (0..LOAD_EVENT_BYTES / message(1).to_string().len()).map(message).collect::<Vec<_>>()});
    let (envelope, payload) = tool_event("post_tool_call", "p0", history.to_string());
    let gateway = Gateway::builder(Home::from_env()?).connect().await;
    let mut ticks = tokio::time::interval(Duration::from_secs_f64(
        LOAD_EVENT_BYTES as f64 / LOAD_BYTES_PER_SECOND,
    ));
    Bell::ring(bell)?;
    loop {
        ticks.tick().await;
        gateway.emit(envelope.clone(), &payload);
    }
}

/// The p99 of vetoes that come at random moments.
pub(super) async fn tail(folder: &Path, is_loaded: bool, time: Duration) -> Result<f64> {
    let observer = "command: ['${BENCH}', guard], hooks: {post_tool_call: observe}";
    let plugins =
        format!("{GUARD}, masked: {{{observer}, capture: redacted}}, frozen: {{{observer}}}");
    let config = format!(
        "plugins: {{{plugins}}}\nprofiles: {{p0: {{plugins: [guard, masked, frozen]}}}}\nlimits: {{drain: 50ms}}"
    );
    let (path, bell, mut load) = (
        Hookwire::with(folder, 1, 1, &config).await?,
        Bell::new(folder)?,
        None,
    );
    if is_loaded {
        signal(
            path.broker
                .plugin("frozen")
                .await?
                .pid
                .context("the observer has no process")?,
            Signal::STOP,
        );
        load = Some(Party::start(
            role("load")?.arg(&bell.path).env("HOOKWIRE_HOME", folder),
        )?);
        bell.hear(1).await?;
    }
    let (started, pause) = (Instant::now(), async || {
        tokio::time::sleep(Duration::from_micros(fastrand::u64(..1500))).await
    });
    let p99 = percentile(&samples(&path, time, pause).await?, 99);
    let (elapsed, masked) = (started.elapsed(), path.broker.plugin("masked").await?);
    let carried = (masked.hooks[0].observed - masked.queued - masked.dropped) as f64
        * LOAD_EVENT_BYTES as f64
        / elapsed.as_secs_f64();
    if load.is_some() && carried < 0.9 * LOAD_BYTES_PER_SECOND {
        eprintln!(
            "warning: in one round the broker carried only {:.0} MB/s",
            carried / 1e6
        );
    }
    Ok(p99)
}

/// The broker's resident memory, with a guard and an observer, and this many sessions that each have a turn open.
pub(super) async fn memory(folder: &Path, sessions: usize) -> Result<f64> {
    let observer = "audit: {command: ['${BENCH}', guard], hooks: {'*': observe}}";
    let config =
        format!("plugins: {{{GUARD}, {observer}}}\nprofiles: {{p0: {{plugins: [guard, audit]}}}}");
    let path = Hookwire::with(folder, 1, 1, &config).await?;
    let fields = [
        ("model", "claude-sonnet-4"),
        ("platform", "telegram"),
        ("user_message", "What failed in last night's build?"),
    ];
    let payload: Payload = fields
        .map(|(name, text)| (name.to_owned(), json::string(text)))
        .into();
    let opening = |number| {
        let session_id = format!("20261225_090403_{number:06x}");
        let turn_id = format!("{session_id}:6f1c2a9e-55d3-4b7a-9c41-0e8d7b2f3a64:1b2c3d4e");
        (
            Event {
                session_id,
                turn_id,
                ..Event::new("pre_llm_call", "p0")
            },
            payload.clone(),
        )
    };
    emit(&path.gateway, (0..sessions).map(opening)).await?;
    path.broker.until_delivered().await?;

    let usage = Usage::of(path.broker.pid())?;
    ensure!(
        path.broker.plugin("audit").await?.hooks[0].observed == sessions as u64,
        "not every session is open"
    );
    Ok(usage.mebibytes)
}

/// What `in_hermes.py` times.
#[derive(Clone, Copy, Debug)]
pub(super) enum Hermes {
    Veto,
    Observed,
    Unwanted,
    Shell,
}

pub(super) async fn in_hermes(
    folder: &Path,
    python: &Path,
    mode: Hermes,
    time: Duration,
) -> Result<f64> {
    let rules = r#"rules: {builtin: policy, config: {rules: [{when: 'args.command.contains("--force")', block: No.}]}}"#;
    let observer = "audit: {command: ['${BENCH}', guard], hooks: {post_tool_call: observe}}";
    let config = format!(
        "plugins: {{{rules}, {observer}}}\nprofiles: {{default: {{plugins: [rules, audit]}}}}"
    );
    let broker = Broker::start(folder, &config).await?;
    let mut command = Command::new(python);
    command.args([
        "-c",
        include_str!("in_hermes.py"),
        &format!("{mode:?}"),
        &time.as_secs_f64().to_string(),
    ]);
    let output = command
        .env("HOME", folder)
        .env("HERMES_HOME", folder.join("hermes"))
        .env("HOOKWIRE_HOME", folder)
        .output()?;
    ensure!(
        output.status.success(),
        "Hermes failed: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    let is_observed = broker.plugin("audit").await?.hooks[0].observed > 0;
    ensure!(
        is_observed == matches!(mode, Hermes::Observed),
        "the wrong events were observed"
    );
    Ok(String::from_utf8(output.stdout)?.trim().parse()?)
}
