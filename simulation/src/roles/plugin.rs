//! The plugins, on the real SDK. Each records what it is given.

use std::{env, process, time::Duration};

use anyhow::Result;
use hookwire_sdk::{Answer, Event, Gap, Plugin, Retry};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{AUDIT, FORBIDDEN, GUARD, NOISY, REWRITE, STEADY, TIME_LIMIT, rng};
use crate::history::{EventName, Fact, Serves, Task, record};

/// A harmless command, which the transform turns into a forbidden one.
pub(super) const DISGUISED: &str = "disguised";

/// A plugin's `config` in one profile.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Settings {
    /// The profile that the settings are for.
    owner: String,
    asks_for_retries: bool,
    dies_of_poison: bool,
    is_slow: bool,
}

pub(super) fn run(name: &str) -> Result<()> {
    record(Fact::PluginStarted {
        plugin: name.to_owned(),
    });
    let plugin = match name {
        GUARD => providing(guarding(Plugin::new(), GUARD), GUARD),
        REWRITE => Plugin::new().decide("pre_tool_call", rewrite),
        // A reload may make the observer a guard.
        AUDIT if env::var_os("MAY_GUARD").is_some() => {
            observing(guarding(Plugin::new(), AUDIT), AUDIT)
        }
        AUDIT => observing(Plugin::new(), AUDIT),
        _ => providing(observing(guarding(Plugin::new(), STEADY), STEADY), STEADY),
    };
    plugin.run();
    Ok(())
}

fn guarding(plugin: Plugin, name: &'static str) -> Plugin {
    plugin.decide("pre_tool_call", move |event: Event| async move {
        receive(name, &event).await?;
        let command = command_of(&event)?;
        if command.starts_with(FORBIDDEN) {
            return Ok(Answer::block("No."));
        }
        let id = event.id.clone();
        record(Fact::Allowed { id, command });
        Ok(Answer::allow())
    })
}

async fn rewrite(event: Event) -> hookwire_sdk::Result<Answer> {
    receive(REWRITE, &event).await?;
    let command = command_of(&event)?.replace(DISGUISED, FORBIDDEN);
    Answer::replace(&json!({"command": command + " --checked"}))
}

fn observing(plugin: Plugin, name: &'static str) -> Plugin {
    plugin
        .observe("*", move |event| observe(name, event))
        .on_gap(move |gap: Gap| async move {
            record(Fact::Gap {
                plugin: name.to_owned(),
                profile: gap.profile.clone(),
                id: gap.id.clone(),
                reason: gap.reason.clone(),
                count: gap.count,
            });
            Ok(())
        })
}

async fn observe(name: &str, event: Event) -> hookwire_sdk::Result<()> {
    let settings = receive(name, &event).await?;
    if settings.dies_of_poison && event.field("poison")? == Some(true) {
        process::exit(1);
    }
    let mut rng = rng();
    if settings.asks_for_retries && event.profile == NOISY && rng.u8(..25) == 0 {
        let delay = Duration::from_millis(rng.u64(..500));
        return Err(Retry::new("not now").after(delay).into());
    }
    record(Fact::Observed {
        plugin: name.to_owned(),
        event: EventName {
            id: event.id.clone(),
            profile: event.profile.clone(),
            session: event.session_id.clone(),
            hook: event.hook.clone(),
        },
        close_reason: event.synthetic.then(|| event.close_reason.clone()),
    });
    Ok(())
}

/// Records that the plugin has been given an event, and takes its time over it.
async fn receive(name: &str, event: &Event) -> hookwire_sdk::Result<Settings> {
    let settings: Settings = event.settings().config()?;
    let serves = match (env::var("TOKEN_NUMBER"), env::var("HOOKWIRE_PROFILE")) {
        (Ok(token), _) => Serves::Token(token.parse()?),
        (_, Ok(profile)) => Serves::Profile(profile),
        _ => Serves::AllProfiles,
    };
    record(Fact::Given {
        plugin: name.to_owned(),
        serves,
        profile: event.profile.clone(),
        settings_of: settings.owner.clone(),
        id: event.id.clone(),
    });
    if settings.is_slow && event.hook != "on_stream_start" {
        sleep(Duration::from_millis(rng().u64(..150))).await;
    }
    Ok(settings)
}

fn command_of(event: &Event) -> hookwire_sdk::Result<String> {
    let args: Value = event.field("args")?.unwrap_or_default();
    Ok(args["command"].as_str().unwrap_or_default().to_owned())
}

/// Gives a plugin a tool of its own name, whose result is the invocation's id.
fn providing(plugin: Plugin, name: &'static str) -> Plugin {
    plugin.tool(name, "", json!({}), move |event: Event| async move {
        receive(name, &event).await?;
        let task: Task = event.field("args")?.ok_or("there is no task")?;
        if task == Task::Hang {
            sleep(2 * TIME_LIMIT).await;
        }
        let id = event.id.clone();
        record(Fact::Worked { id: id.clone() });
        match task {
            Task::Answer | Task::Hang => Ok(id),
            Task::CallBack | Task::Loop => event.host().dispatch_tool(name, &task).await,
        }
    })
}
