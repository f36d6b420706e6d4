//! The scripted test plugin, on the Rust SDK.

use std::{collections::BTreeSet, process::ExitCode, time::Duration};

use hookwire_sdk::{Answer, Event, Object, Plugin, Result, Retry};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::json;

static NOTES: Mutex<Vec<String>> = Mutex::new(Vec::new());
/// The ids of the events for which a retry has been asked.
static RETRIED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

#[derive(Default, Deserialize)]
#[serde(default)]
struct Script {
    sleep_ms: u64,
    stall_ms: u64,
    fail: bool,
    retry_once_ms: Option<u64>,
    note: Option<String>,
    #[serde(flatten)]
    answer: Option<Scripted>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Scripted {
    Block(String),
    Ask(String),
    Context(String),
    Text(String),
    Set(String),
    Tell(String),
    Dispatch(String),
}

/// Does what the event's `script` field says.
pub(crate) async fn follow(event: Event) -> Result<Answer> {
    let script: Script = event.field("script")?.unwrap_or_default();
    tokio::time::sleep(Duration::from_millis(script.sleep_ms)).await;
    std::thread::sleep(Duration::from_millis(script.stall_ms));
    assert!(!script.fail, "as scripted");
    if let Some(delay) = script.retry_once_ms
        && RETRIED.lock().insert(event.id.clone())
    {
        return Err(Retry::default().after(Duration::from_millis(delay)).into());
    }
    NOTES.lock().extend(script.note);
    Ok(match script.answer {
        None => Answer::allow(),
        Some(Scripted::Block(message)) => Answer::block(message),
        Some(Scripted::Ask(message)) => Answer::ask(message),
        Some(Scripted::Context(context)) => Answer::allow().with_context(context),
        Some(Scripted::Text(text)) => Answer::replace(&text)?,
        Some(Scripted::Dispatch(tool)) => {
            Answer::replace(&event.host().dispatch_tool(&tool, &json!({})).await?)?
        }
        Some(Scripted::Set(name)) => {
            let mut args: Object = event.field("args")?.unwrap_or_default();
            args.set(name, true)?;
            Answer::replace(&args)?
        }
        Some(Scripted::Tell(what)) if what == "notes" => {
            Answer::block(std::mem::take(&mut *NOTES.lock()).join(" "))
        }
        Some(Scripted::Tell(_)) => {
            let config: Object = event.settings().config()?;
            Answer::block(config.get::<String>("word")?.unwrap_or_default())
        }
    })
}

/// Follows the script, and returns the text that it gives.
pub(crate) async fn run_tool(event: Event) -> Result<String> {
    Ok(follow(event).await?.value()?.unwrap_or_default())
}

pub(crate) fn plugin() -> Plugin {
    with_tool(run_tool)
}

pub(crate) fn with_tool<F>(tool: impl Fn(Event) -> F + Send + Sync + 'static) -> Plugin
where
    F: Future<Output = Result<String>> + Send + 'static,
{
    Plugin::new()
        .tool(
            "scripted",
            "Follows a script.",
            json!({"type": "object"}),
            tool,
        )
        .command("scripted", "Repeats its text.", async |event| {
            Ok(event.field("text")?.unwrap_or_default())
        })
        .decide("*", follow)
        .observe("*", async |event| follow(event).await.map(drop))
        .on_gap(async |_| {
            NOTES.lock().push("gap".to_owned());
            Ok(())
        })
}

pub(crate) fn main() -> ExitCode {
    plugin().run()
}
