//! A host that sends turns until SIGTERM, and writes down each event before it sends it.

use std::{
    fs::{self, File},
    io::Write,
    path::Path,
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
use crate::party::PATIENCE;

/// Its notes: a byte for each event that it sent, which is the profile's number; and a line for each forbidden call.
pub(super) const SENT: &str = "sent";
pub(super) const VERDICTS: &str = "verdicts";
const CONVERSATIONS: u64 = 8;
const TURN: [&str; 5] = [
    "pre_llm_call",
    "pre_tool_call",
    "post_tool_call",
    "post_llm_call",
    "on_session_end",
];

#[derive(clap::Args)]
pub(crate) struct Args {
    number: u32,
    seed: u64,
}

struct Source {
    number: u32,
    gateway: Gateway,
    sent: File,
    verdicts: File,
    next: std::cell::Cell<u64>,
    is_stopping: std::cell::Cell<bool>,
}

pub(super) fn count_sent(folder: &Path) -> Result<u64> {
    let notes = fs::read_dir(folder)?
        .flatten()
        .filter(|entry| entry.path().extension().is_some_and(|it| it == SENT));
    Ok(notes
        .filter_map(|entry| entry.metadata().ok())
        .map(|it| it.len())
        .sum())
}

pub(crate) async fn run(Args { number, seed }: Args) -> Result<()> {
    let (home, mut terminate) = (Home::from_env()?, signal(SignalKind::terminate())?);
    let note = |kind| File::create(home.path().join(format!("{number}.{kind}")));
    let (sent, verdicts, (next, is_stopping)) = (note(SENT)?, note(VERDICTS)?, Default::default());
    let source = Source {
        number,
        sent,
        verdicts,
        next,
        is_stopping,
        gateway: Gateway::builder(home).connect().await,
    };
    let conversations = try_join_all(
        (0..CONVERSATIONS).map(|it| source.converse(Rng::with_seed(seed.wrapping_add(it)))),
    );
    tokio::try_join!(conversations, async {
        terminate.recv().await;
        source.is_stopping.set(true);
        Ok(())
    })?;
    ensure!(
        source.gateway.close(PATIENCE).await,
        "the broker did not take the last events"
    );
    Ok(())
}

impl Source {
    /// Each session has a few turns, of which a tenth are never closed. No session is finalised.
    async fn converse(&self, mut rng: Rng) -> Result<()> {
        while !self.is_stopping.get() {
            let (profile, session_id) = (
                rng.usize(..PROFILES),
                format!("s{}-{:x}", self.number, rng.u64(..)),
            );
            for turn in 0..rng.u8(1..5) {
                for hook in &TURN[..if rng.u8(..10) == 0 { 3 } else { TURN.len() }] {
                    let (session_id, turn_id) =
                        (session_id.clone(), format!("{session_id}:{turn}"));
                    let event = Event {
                        session_id,
                        turn_id,
                        ..Event::new(*hook, format!("p{profile}"))
                    };
                    self.send(event, profile, rng.u8(..20) == 0).await?;
                }
            }
            // Fast enough to be a load, and slow enough that most events arrive.
            tokio::time::sleep(Duration::from_millis(rng.u64(..50))).await;
        }
        Ok(())
    }

    async fn send(&self, mut event: Event, profile: usize, is_forbidden: bool) -> Result<()> {
        let mut payload: Payload = [(
            "args".to_owned(),
            format!(r#"{{"forbidden": {is_forbidden}}}"#).into(),
        )]
        .into();
        payload.insert(
            "user_message".to_owned(),
            json::string("What failed in last night's build?"),
        );
        event.tool = if event.hook.ends_with("tool_call") {
            "terminal".to_owned()
        } else {
            String::new()
        };
        let decision = if event.hook == "pre_tool_call" {
            Some(self.gateway.decide(&mut event, &payload).await)
        } else {
            None
        };
        if let Some(decision) = decision.as_ref().filter(|_| is_forbidden) {
            (&self.verdicts).write_all(
                format!("{}\n", decision.verdict().name().unwrap_or("unknown")).as_bytes(),
            )?;
        }
        // Numbered only now, as the order that counts is that in which they are published.
        (&self.sent).write_all(&[profile as u8])?;
        let mark = format!("{} {}", self.number, self.next.replace(self.next.get() + 1));
        payload.insert("mark".to_owned(), json::string(&mark));
        match decision {
            Some(decision) => self.gateway.settle(event, &payload, decision),
            None => self.gateway.emit(event, &payload),
        }
        Ok(())
    }
}
