//! A host with its gateway. It runs one turn after another in each profile, until SIGTERM.
//!
//! SIGUSR1 makes the noisy profile flood the broker, and SIGUSR2 makes it flood the gateway's own
//! buffer too.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use anyhow::Result;
use hookwire_sdk::{Gateway, Home, event_file::read_payload, proto::v1::Event};
use serde_json::{Value, json};
use tokio::{
    runtime,
    signal::unix::{SignalKind, signal},
    task::{JoinSet, yield_now},
    time::sleep,
};

use super::{FORBIDDEN, NOISY, PROFILES, plugin::DISGUISED, rng};
use crate::{
    history::{EventName, Fact, record},
    os,
};

/// More events than a small queue holds, and more than a gateway's buffer does.
const SMALL_FLOOD: usize = 150;
const LARGE_FLOOD: usize = 17_000;
/// Longer than the silence after which the broker takes a source for dead.
const LONG_TOOL_CALL: Duration = Duration::from_secs(13);

pub(super) struct Host {
    pub(super) gateway: Gateway,
    last_number: AtomicU64,
}

pub(super) fn run() -> Result<()> {
    let runtime = runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let outcome = runtime.block_on(run_host());
    runtime.shutdown_background();
    outcome
}

async fn run_host() -> Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut small_flood = signal(SignalKind::user_defined1())?;
    let mut large_flood = signal(SignalKind::user_defined2())?;
    record(Fact::GatewayStarting);
    let host = Arc::new(Host {
        gateway: Gateway::builder(Home::from_env()?).connect().await,
        last_number: AtomicU64::new(0),
    });

    let mut tasks = JoinSet::new();
    for profile in PROFILES {
        tasks.spawn(Arc::clone(&host).run_turns(profile));
        tasks.spawn(Arc::clone(&host).use_tool(profile));
    }
    tasks.spawn(Arc::clone(&host).serve_callbacks());
    tasks.spawn(Arc::clone(&host).note_acknowledgements());
    loop {
        let events = tokio::select! {
            _ = terminate.recv() => break,
            _ = small_flood.recv() => SMALL_FLOOD,
            _ = large_flood.recv() => LARGE_FLOOD,
        };
        tasks.spawn(Arc::clone(&host).flood(events));
    }

    tasks.shutdown().await;
    record(Fact::GatewayClosing);
    // The observers of an unlisted profile get their gaps only once it has an event.
    for profile in PROFILES {
        host.fire("on_stream_start", profile, "", json!({})).await;
    }
    host.gateway.close(Duration::from_secs(2)).await;
    Ok(())
}

impl Host {
    async fn run_turns(self: Arc<Self>, profile: &str) {
        let mut rng = rng();
        let commands = ["ls", "ls", "make", FORBIDDEN, DISGUISED];
        loop {
            sleep(Duration::from_millis(rng.u64(..1500))).await;
            let session = self.new_id();
            let fire = |hook, payload| self.fire(hook, profile, &session, payload);
            fire("pre_llm_call", json!({})).await;

            let command = rng.choice(commands);
            fire("pre_tool_call", json!({"args": {"command": command}})).await;
            sleep(match rng.u8(..20) {
                0 => LONG_TOOL_CALL,
                _ => Duration::from_millis(rng.u64(..2000)),
            })
            .await;
            // A large event takes another way through the gateway and the broker.
            let result = "x".repeat(if rng.u8(..30) == 0 { 100_000 } else { 100 });
            let is_poison = profile == NOISY && rng.u8(..8) == 0;
            fire(
                "post_tool_call",
                json!({"result": result, "poison": is_poison}),
            )
            .await;

            fire("post_llm_call", json!({})).await;
            fire("on_session_end", json!({"completed": true})).await;
        }
    }

    async fn flood(self: Arc<Self>, events: usize) {
        let session = self.new_id();
        for number in 0..events {
            self.fire("on_stream_start", NOISY, &session, json!({}))
                .await;
            if number % 1000 == 999 {
                yield_now().await;
            }
        }
    }

    async fn note_acknowledgements(self: Arc<Self>) {
        loop {
            sleep(Duration::from_secs(1)).await;
            let until = os::now();
            if self.gateway.flush(Duration::from_secs(1)).await {
                record(Fact::Acknowledged { until });
            }
        }
    }

    async fn fire(&self, hook: &str, profile: &str, session: &str, mut payload: Value) {
        let command = payload["args"]["command"].as_str().map(str::to_owned);
        if hook.ends_with("tool_call") {
            payload["tool_name"] = "terminal".into();
        }
        let fields = read_payload(payload.to_string().as_bytes()).unwrap_or_default();
        let mut event = Event::new(hook, profile);
        event.take_ids_from(&fields);
        event.id = self.new_id();
        event.session_id = session.to_owned();
        if hook != "on_stream_start" {
            event.turn_id = format!("turn-{session}");
        }

        let id = event.id.clone();
        record(Fact::Fired {
            event: EventName {
                id: id.clone(),
                profile: profile.to_owned(),
                session: session.to_owned(),
                hook: hook.to_owned(),
            },
            command: command.clone(),
        });
        let decision = self.gateway.fire(event, &fields).await;

        let rewritten = decision.value.as_ref().and_then(|text| {
            let args: Value = serde_json::from_slice(text).ok()?;
            args["command"].as_str().map(str::to_owned)
        });
        let runs = rewritten.or(command).filter(|_| !decision.is_block());
        record(Fact::Returned { id, runs });
    }

    pub(super) fn new_id(&self) -> String {
        let number = self.last_number.fetch_add(1, Ordering::Relaxed);
        format!("{}-{number}", os::process_number())
    }
}
