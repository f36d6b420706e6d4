//! The soak's host, which sends turns until it gets SIGTERM, or until its crowd has been sent.
//!
//! A source writes each event down before it publishes it, so the evidence has every event that can
//! have reached the broker, even if the source is killed.

mod crowd;

use std::{
    cell::Cell,
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use anyhow::{Result, ensure};
use fastrand::Rng;
use futures::future::try_join_all;
use hookwire_sdk::{
    Gateway, Home,
    proto::{
        Payload, json,
        v1::{Event, Verdict},
    },
};
use serde::{Deserialize, Serialize};
use tokio::signal::unix::{SignalKind, signal};

pub(super) use self::crowd::Crowd;
use super::{CROWD, QUIET_PROFILES};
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
    #[arg(long)]
    crowd: Option<Crowd>,
    #[arg(long)]
    quick: bool,
}

/// A call of a quiet profile that was not forbidden, and yet was not allowed.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct FalseBlock {
    pub(super) during: std::ops::Range<SystemTime>,
    pub(super) profile: u8,
    pub(super) message: String,
}

/// What an event's payload holds.
#[derive(Clone, Copy, Default)]
struct Content {
    is_forbidden: bool,
    /// How many bytes are added to the tool's arguments.
    padding: usize,
}

impl Content {
    fn random(rng: &mut Rng) -> Self {
        Self {
            is_forbidden: rng.u8(..20) == 0,
            padding: 0,
        }
    }

    fn payload(self) -> Payload {
        let Self {
            is_forbidden,
            padding,
        } = self;
        let padding = "x".repeat(padding);
        let args = format!(r#"{{"forbidden": {is_forbidden}, "padding": "{padding}"}}"#);
        let message = json::string("What failed in last night's build?");
        let mut payload = Payload::new();
        payload.insert("args".to_owned(), args.into());
        payload.insert("user_message".to_owned(), message);
        payload
    }
}

/// The file that has one byte for each event of a source: the number of the event's profile.
pub(super) fn sent_file(folder: &Path, source: u32) -> PathBuf {
    folder.join(format!("{source}.{SENT_EXTENSION}"))
}

/// The file that has one line for each forbidden call of a source: the verdict.
pub(super) fn verdicts_file(folder: &Path, source: u32) -> PathBuf {
    folder.join(format!("{source}.verdicts"))
}

/// The file that has one line for each [`FalseBlock`] of a source.
pub(super) fn false_blocks_file(folder: &Path, source: u32) -> PathBuf {
    folder.join(format!("{source}.blocks"))
}

/// Counts the events that all sources have sent so far in the quiet profiles.
pub(super) fn count_sent(folder: &Path) -> Result<u64> {
    let mut events = 0;
    for entry in fs::read_dir(folder)?.flatten() {
        if entry.path().extension() == Some(SENT_EXTENSION.as_ref()) {
            let profiles = fs::read(entry.path())?;
            events += profiles.iter().filter(|&&profile| profile != CROWD).count() as u64;
        }
    }
    Ok(events)
}

pub(crate) async fn run(args: Args) -> Result<()> {
    let Args { number, seed, .. } = args;
    let home = Home::from_env()?;
    let mut terminate = signal(SignalKind::terminate())?;
    let source = Source {
        number,
        sent: File::create(sent_file(home.path(), number))?,
        verdicts: File::create(verdicts_file(home.path(), number))?,
        false_blocks: File::create(false_blocks_file(home.path(), number))?,
        next_event: Cell::new(0),
        is_stopping: Cell::new(false),
        gateway: Gateway::builder(home).connect().await,
    };

    let sessions = (0..CONCURRENT_SESSIONS)
        .map(|index| source.run_sessions(Rng::with_seed(seed.wrapping_add(index))));
    let stop = async {
        match args.crowd {
            Some(crowd) => {
                source
                    .crowd(crowd, args.quick, Rng::with_seed(seed))
                    .await?
            }
            None => drop(terminate.recv().await),
        }
        source.is_stopping.set(true);
        Ok(())
    };
    tokio::try_join!(try_join_all(sessions), stop)?;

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
    false_blocks: File,
    /// The number that the next published event gets.
    next_event: Cell<u64>,
    is_stopping: Cell<bool>,
}

impl Source {
    /// Runs one session after another. Each has a few turns, of which a tenth are abandoned. No
    /// session is finalised.
    async fn run_sessions(&self, mut rng: Rng) -> Result<()> {
        while !self.is_stopping.get() {
            let profile = rng.u8(QUIET_PROFILES);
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
                    self.send(event, profile, Content::random(&mut rng)).await?;
                }
            }

            // This pace is fast enough to be a load, and slow enough that most events arrive.
            tokio::time::sleep(Duration::from_millis(rng.u64(..50))).await;
        }
        Ok(())
    }

    async fn send(&self, mut event: Event, profile: u8, content: Content) -> Result<()> {
        let mut payload = content.payload();
        if event.hook.ends_with("tool_call") {
            event.tool = "terminal".to_owned();
        }

        if event.hook != "pre_tool_call" {
            self.mark_and_record(&mut payload, profile)?;
            self.gateway.emit(event, &payload);
            return Ok(());
        }

        let began = SystemTime::now();
        let decision = self.gateway.decide(&mut event, &payload).await;
        if content.is_forbidden {
            let verdict = decision.verdict().name().unwrap_or("unknown");
            (&self.verdicts).write_all(format!("{verdict}\n").as_bytes())?;
        } else if profile != CROWD && decision.verdict() != Verdict::Allow {
            let block = FalseBlock {
                during: began..SystemTime::now(),
                profile,
                message: decision.message.clone(),
            };
            let line = serde_json::to_string(&block)? + "\n";
            (&self.false_blocks).write_all(line.as_bytes())?;
        }
        self.mark_and_record(&mut payload, profile)?;
        self.gateway.settle(event, &payload, decision);
        Ok(())
    }

    /// Gives an event its number, and writes it down.
    ///
    /// The caller must publish the event before its next `await`. Otherwise another session could
    /// publish in between, and the numbers would not be in the order of publication.
    fn mark_and_record(&self, payload: &mut Payload, profile: u8) -> Result<()> {
        (&self.sent).write_all(&[profile])?;

        let event_number = self.next_event.get();
        self.next_event.set(event_number + 1);
        let mark = format!("{} {event_number}", self.number);
        payload.insert("mark".to_owned(), json::string(&mark));
        Ok(())
    }
}
