//! The plugin that the end-to-end tests launch. A call's `args.script` says what the plugin does
//! with that call, and otherwise its `config` does.
//!
//! The plugin writes each call to `calls.jsonl`, and each observed event and gap to `events.jsonl`.

use std::{collections::BTreeMap, fs::File, io::Write, process::ExitCode, time::Duration};

use hookwire_sdk::{Answer, Event, Object, Plugin, Profile, Result, event_file};
use serde::Deserialize;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Script {
    sleep_ms: u64,
    /// Stops the thread that serves decisions, as a busy loop would.
    wedge: bool,
    crash: bool,
    panic: bool,
    block: Option<String>,
    /// Merges these keys into the call's arguments.
    set: Option<Object>,
    /// Blocks, with a message that holds all that this process knows.
    tell: bool,
}

async fn decide(event: Event) -> Result<Answer> {
    let mut args: Object = event.field("args")?.unwrap_or_default();
    let script: Script = match args.get("script")? {
        Some(script) => script,
        None => event.settings().config()?,
    };
    let line = event_file::event_line(&event);
    record(event.settings(), "calls.jsonl", &line)?;

    tokio::time::sleep(Duration::from_millis(script.sleep_ms)).await;
    assert!(!script.panic, "as scripted");
    if script.crash {
        std::process::exit(7);
    }
    if script.wedge {
        std::thread::sleep(Duration::from_secs(600));
    }
    if script.tell {
        let known = serde_json::json!({
            "env": std::env::vars().collect::<BTreeMap<_, _>>(),
            "config": event.settings().config::<Object>()?,
            "pid": std::process::id(),
            "cwd": std::env::current_dir()?,
        });
        return Ok(Answer::block(known.to_string()));
    }
    if let Some(changes) = script.set {
        args.merge(changes);
        return Answer::replace(&args);
    }
    match script.block {
        Some(message) => Ok(Answer::block(message)),
        None => Ok(Answer::allow()),
    }
}

/// Records the event, unless its payload tells the process to crash or to hang.
async fn observe(event: Event) -> Result<()> {
    if event.payload.contains_key("poison") {
        std::process::exit(8);
    }
    if event.payload.contains_key("wedge") {
        std::thread::sleep(Duration::from_secs(600));
    }
    record(
        event.settings(),
        "events.jsonl",
        &event_file::event_line(&event),
    )
}

fn record(profile: &Profile, file: &str, line: &str) -> Result<()> {
    // A plugin that the broker did not launch has no data folder, and writes where it runs.
    let path = profile.data_dir().join(file);
    let mut file = File::options().append(true).create(true).open(path)?;
    file.write_all(line.as_bytes())?;
    Ok(())
}

fn main() -> ExitCode {
    let calls = std::env::var("CONCURRENCY")
        .ok()
        .and_then(|calls| calls.parse().ok())
        .unwrap_or(1024);
    Plugin::new()
        .max_concurrent_calls(calls)
        .decide("*", decide)
        .observe("*", observe)
        .on_gap(|gap| async move {
            let line = event_file::gap_line(&gap);
            record(gap.settings(), "events.jsonl", &line)
        })
        .run()
}
