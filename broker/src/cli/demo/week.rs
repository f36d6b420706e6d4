//! `hookwire demo --ui`: fills a history with a week of work, and serves the web interface on it.
//!
//! The recording is of a real Hermes with a scripted model, and lasts two minutes. It is played
//! again and again with earlier times, and the demo's guards decide each call anew.

use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, anyhow, ensure};
use hookwire_history::text_field;
use hookwire_home::Home;
use hookwire_proto::{json, unix_nanos, v1::Event};
use hookwire_sdk::Gateway;
use tokio::{net::TcpListener, time::sleep};

use super::TIMEOUT;
use crate::cli::{client, output::say, recording::Lines, ui};

pub(super) const CONFIG: &str = include_str!("week.yaml");
const RECORDING: &[u8] = include_bytes!("everyday.jsonl.gz");
const POLL_INTERVAL: Duration = Duration::from_millis(50);
const NANOS_PER_MINUTE: i64 = 60_000_000_000;
/// How many minutes ago each profile's sessions are to have begun.
const RUNS: [(&str, &[i64]); 3] = [
    (
        "work",
        &[8700, 7300, 7100, 5900, 2950, 2800, 2700, 1500, 1350, 12],
    ),
    ("research", &[8500, 7200, 5700, 4300, 2900, 1400, 1300, 8]),
    ("support", &[8600, 5800, 4400, 4200, 2850, 1450, 95, 4]),
];

pub(super) async fn show(home: &Home, listener: TcpListener) -> Result<()> {
    let status = client::status_when_ready(home, TIMEOUT).await?;
    ensure!(status.ready, "a plugin did not start");
    say!(
        "Playing sessions that were recorded from Hermes, as a week of work in a temporary home."
    )?;

    let mut events = Vec::new();
    for line in Lines::new(RECORDING)? {
        events.push(line?.event.map_err(|reason| anyhow!(reason))?);
    }
    let recorded_at = events.first().map_or(0, |first| first.time_unix_nano);
    let now = unix_nanos(SystemTime::now());
    // This gateway stands in for Hermes, and so is not labelled as a command.
    let gateway = Gateway::builder(home.clone()).label("host", "hermes");
    let gateway = gateway.connect().await;
    for (profile, runs) in RUNS {
        for (run, minutes_ago) in runs.iter().enumerate() {
            let shift = now - minutes_ago * NANOS_PER_MINUTE - recorded_at;
            for event in events.iter().filter(|event| event.profile == profile) {
                let mut event = moved(event.clone(), run, shift);
                let payload = std::mem::take(&mut event.payload);
                gateway.fire(event, &payload).await;
            }
        }
    }
    ensure!(
        gateway.flush(TIMEOUT).await,
        "the broker did not take the events"
    );
    until_stored(home).await?;
    ui::serve(home, listener).await
}

/// The first page should show the whole week.
async fn until_stored(home: &Home) -> Result<()> {
    let started = Instant::now();
    loop {
        let profiles = client::status(home).await?.profiles;
        let mut plugins = profiles.iter().flat_map(|profile| &profile.plugins);
        if plugins.all(|plugin| plugin.queued == 0) || started.elapsed() > TIMEOUT {
            return Ok(());
        }
        sleep(POLL_INTERVAL).await;
    }
}

/// Returns the event at another time, in sessions of its own.
fn moved(mut event: Event, run: usize, shift: i64) -> Event {
    let rename = |session: &str| match session {
        "" => String::new(),
        _ => format!("{session}-{run}"),
    };
    event.time_unix_nano += shift;
    event.session_id = rename(&event.session_id);
    event.parent_session_id = rename(&event.parent_session_id);
    for name in ["session_id", "parent_session_id", "child_session_id"] {
        let renamed = rename(&text_field(&event, name));
        if !renamed.is_empty() {
            event
                .payload
                .insert(name.to_owned(), json::string(&renamed));
        }
    }
    event
}
