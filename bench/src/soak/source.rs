//! The soak's host, which sends turns until it gets SIGTERM.
//!
//! A source writes each event down before it publishes it, so the evidence has every event that can
//! have reached the broker, even if the source is killed.

use std::{
    cell::Cell,
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Result, ensure};
use fastrand::Rng;
use futures::future::try_join_all;
use hookwire_sdk::{
    Gateway, Home,
    proto::{Payload, json, v1::Event},
};
use tokio::signal::unix::{SignalKind, signal};

use super::PROFILES;
use crate::process::PATIENCE;

const SENT_EXTENSION: &str = "sent";
/// How many sessions a source runs at a time.
const CONCURRENT_SESSIONS: u64 = 8;
const WHOLE_TURN: &[&str] = &[
    "pre_llm_call",
    "pre_tool_call",
    "post_tool_call",
    "post_llm_call",
    "on_session_end",
];
/// A turn that the broker has to close.
const ABANDONED_TURN: &[&str] = &["pre_llm_call", "pre_tool_call", "post_tool_call"];

#[derive(clap::Args)]
pub(crate) struct Args {
    number: u32,
    seed: u64,
}

/// The file that has one byte for each event of a source: the number of the event's profile.
pub(super) fn sent_file(folder: &Path, source: u32) -> PathBuf {
    folder.join(format!("{source}.{SENT_EXTENSION}"))
}

/// The file that has one line for each forbidden call of a source: the verdict.
pub(super) fn verdicts_file(folder: &Path, source: u32) -> PathBuf {
    folder.join(format!("{source}.verdicts"))
}

/// Counts the events that all sources have sent so far.
pub(super) fn count_sent(folder: &Path) -> Result<u64> {
    let mut events = 0;
    for entry in fs::read_dir(folder)?.flatten() {
        if entry.path().extension() == Some(SENT_EXTENSION.as_ref())
            && let Ok(metadata) = entry.metadata()
        {
            events += metadata.len();
        }
    }
    Ok(events)
}

pub(crate) async fn run(Args { number, seed }: Args) -> Result<()> {
    let home = Home::from_env()?;
    let mut terminate = signal(SignalKind::terminate())?;
    let source = Source {
        number,
        sent: File::create(sent_file(home.path(), number))?,
        verdicts: File::create(verdicts_file(home.path(), number))?,
        next_event: Cell::new(0),
        is_stopping: Cell::new(false),
        gateway: Gateway::builder(home).connect().await,
    };

    let sessions = (0..CONCURRENT_SESSIONS)
        .map(|index| source.run_sessions(Rng::with_seed(seed.wrapping_add(index))));
    let stop_on_signal = async {
        terminate.recv().await;
        source.is_stopping.set(true);
        Ok(())
    };
    tokio::try_join!(try_join_all(sessions), stop_on_signal)?;

    ensure!(
        source.gateway.close(PATIENCE).await,
        "the broker did not take the last events"
    );
    Ok(())
}

struct Source {
    number: u32,
    gateway: Gateway,
    sent: File,
    verdicts: File,
    /// The number that the next published event gets.
    next_event: Cell<u64>,
    is_stopping: Cell<bool>,
}

impl Source {
    /// Runs one session after another. Each has a few turns, of which a tenth are abandoned. No
    /// session is finalised.
    async fn run_sessions(&self, mut rng: Rng) -> Result<()> {
        while !self.is_stopping.get() {
            let profile = rng.usize(..PROFILES);
            let session_id = format!("s{}-{:x}", self.number, rng.u64(..));

            for turn in 0..rng.u8(1..5) {
                let is_abandoned = rng.u8(..10) == 0;
                let hooks = if is_abandoned {
                    ABANDONED_TURN
                } else {
                    WHOLE_TURN
                };
                for &hook in hooks {
                    let event = Event {
                        session_id: session_id.clone(),
                        turn_id: format!("{session_id}:{turn}"),
                        ..Event::new(hook, format!("p{profile}"))
                    };
                    let is_forbidden = rng.u8(..20) == 0;
                    self.send(event, profile, is_forbidden).await?;
                }
            }

            // This pace is fast enough to be a load, and slow enough that most events arrive.
            tokio::time::sleep(Duration::from_millis(rng.u64(..50))).await;
        }
        Ok(())
    }

    async fn send(&self, mut event: Event, profile: usize, is_forbidden: bool) -> Result<()> {
        let args = format!(r#"{{"forbidden": {is_forbidden}}}"#);
        let message = json::string("What failed in last night's build?");
        let mut payload = Payload::new();
        payload.insert("args".to_owned(), args.into());
        payload.insert("user_message".to_owned(), message);
        if event.hook.ends_with("tool_call") {
            event.tool = "terminal".to_owned();
        }

        if event.hook != "pre_tool_call" {
            self.mark_and_record(&mut payload, profile)?;
            self.gateway.emit(event, &payload);
            return Ok(());
        }

        let decision = self.gateway.decide(&mut event, &payload).await;
        if is_forbidden {
            let verdict = decision.verdict().name().unwrap_or("unknown");
            (&self.verdicts).write_all(format!("{verdict}\n").as_bytes())?;
        }
        self.mark_and_record(&mut payload, profile)?;
        self.gateway.settle(event, &payload, decision);
        Ok(())
    }

    /// Gives an event its number, and writes it down.
    ///
    /// The caller must publish the event before its next `await`. Otherwise another session could
    /// publish in between, and the numbers would not be in the order of publication.
    fn mark_and_record(&self, payload: &mut Payload, profile: usize) -> Result<()> {
        (&self.sent).write_all(&[profile as u8])?;

        let event_number = self.next_event.get();
        self.next_event.set(event_number + 1);
        let mark = format!("{} {event_number}", self.number);
        payload.insert("mark".to_owned(), json::string(&mark));
        Ok(())
    }
}
