//! A plugin that does what its `config` says, or what a call's `args.script` says instead.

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
    set: Option<Object>,
    /// Blocks, with a message that holds all that this process knows.
    tell: bool,
}

async fn decide(event: Event) -> Result<Answer> {
    let mut args: Object = event.field("args")?.unwrap_or_default();
    let script: Script = args
        .get("script")?
        .map_or_else(|| event.settings().config(), Ok)?;
    record(
        event.settings(),
        "calls.jsonl",
        &event_file::event_line(&event),
    )?;
    tokio::time::sleep(Duration::from_millis(script.sleep_ms)).await;
    assert!(!script.panic, "as scripted");
    if script.crash {
        std::process::exit(7);
    }
    if script.wedge {
        std::thread::sleep(Duration::from_secs(600));
    }
    if script.tell {
        let (env, config): (BTreeMap<_, _>, Object) =
            (std::env::vars().collect(), event.settings().config()?);
        let known = serde_json::json!({"env": env, "config": config, "pid": std::process::id(), "cwd": std::env::current_dir()?});
        return Ok(Answer::block(known.to_string()));
    }
    if let Some(changes) = script.set {
        args.merge(changes);
        return Answer::replace(&args);
    }
    Ok(script.block.map_or_else(Answer::allow, Answer::block))
}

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
    // One that the broker did not launch has no data folder, and writes where it runs.
    Ok(File::options()
        .append(true)
        .create(true)
        .open(profile.data_dir().join(file))?
        .write_all(line.as_bytes())?)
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
        .on_gap(|gap| async move { record(gap.settings(), "events.jsonl", &event_file::gap_line(&gap)) })
        .run()
}
