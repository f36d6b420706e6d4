//! `exec`: runs a Hermes shell hook unchanged, one process for each event.

mod directive;
mod process;
mod python_style;

use std::{borrow::Cow, collections::BTreeMap, path::Path, sync::Arc, time::Duration};

#[cfg(feature = "fuzzing")]
pub use directive::read_shell_reply;
use hookwire_sdk::{Answer, Event, Plugin, Result, proto::json};
use regex::Regex;
use serde::{Deserialize, Deserializer, Serialize, de::Error};
use serde_json::value::RawValue;
use tokio::process::Command;

use crate::by_profile::ByProfile;
use process::Finished;

/// Each call is a process, so this bounds how many there are. Further calls wait in the broker.
const CONCURRENT_SCRIPTS: u32 = 64;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Config {
    command: Vec<String>,
    hermes_home: Option<String>,
    /// Hermes's filter: a regular expression over the whole tool name.
    #[serde(default, deserialize_with = "whole_name")]
    matcher: Option<Regex>,
    /// For an observed event, which has no deadline. By default Hermes's own 60 seconds.
    #[serde(default, with = "humantime_serde")]
    timeout: Option<Duration>,
    /// Whether the script runs in the gateway's working directory, as it would in Hermes.
    #[serde(default)]
    in_gateway_cwd: bool,
}

fn whole_name<'de, D: Deserializer<'de>>(pattern: D) -> Result<Option<Regex>, D::Error> {
    Regex::new(&format!("^(?:{})$", String::deserialize(pattern)?))
        .map(Some)
        .map_err(D::Error::custom)
}

pub(crate) fn plugin() -> Plugin {
    let configs = ByProfile::new(crate::parse::<Config>);
    let handle = Arc::new(move |event: Event| {
        let config = configs.get(event.settings());
        async move {
            let config = config?;
            if config
                .matcher
                .as_ref()
                .is_some_and(|matcher| !event.tool.is_empty() && !matcher.is_match(&event.tool))
            {
                return Ok(Answer::allow());
            }
            match run(&event, &config).await? {
                finished if event.call().is_some() => directive::answer(&event, &finished),
                finished if finished.status.success() => Ok(Answer::allow()),
                // The error is logged, and what the script printed may hold the payload.
                finished => Err(format!("the script ended with {}", finished.status).into()),
            }
        }
    });
    let decide = Arc::clone(&handle);
    Plugin::new()
        .max_concurrent_calls(CONCURRENT_SCRIPTS)
        .decide("*", move |event| decide(event))
        .observe("*", move |event| {
            let handled = handle(event);
            async { handled.await.map(drop) }
        })
}

async fn run(event: &Event, config: &Config) -> Result<Finished> {
    // The broker cancels a call at its deadline. The extra second leaves it to say so, and covers a broker that cannot.
    let limit = match event.call() {
        Some(call) => Duration::from_millis(call.time_left_ms.into()) + Duration::from_secs(1),
        None => config.timeout.unwrap_or(Duration::from_secs(60)),
    };
    let (program, arguments) = config
        .command
        .split_first()
        .ok_or("its `command` is empty")?;
    let mut script = Command::new(program);
    // Set for each script, because a shared sidecar serves several profiles.
    script
        .args(arguments)
        .env("HOOKWIRE_PROFILE", &event.profile)
        .env("HOOKWIRE_DATA_DIR", event.settings().data_dir());
    script
        .envs(
            config
                .hermes_home
                .as_ref()
                .map(|home| ("HERMES_HOME", home)),
        )
        .env_remove("HOOKWIRE_TOKEN");
    if let Some(source) = event
        .source
        .as_ref()
        .filter(|it| config.in_gateway_cwd && !it.cwd.is_empty())
    {
        if !Path::new(&source.cwd).is_dir() {
            return Err(format!(
                "the gateway's working directory, {}, does not exist here",
                source.cwd
            )
            .into());
        }
        script.current_dir(&source.cwd);
    }
    let finished = tokio::time::timeout(limit, process::run(script, &stdin(event)?)).await;
    finished.map_err(|_| format!("the script was killed after {limit:?}"))?
}

/// What Hermes writes to a shell hook, in its order.
#[derive(Serialize)]
struct Stdin<'a> {
    hook_event_name: &'a str,
    tool_name: Option<&'a str>,
    tool_input: Option<Cow<'a, RawValue>>,
    session_id: &'a str,
    cwd: &'a str,
    profile: &'a str,
    extra: BTreeMap<&'a str, Cow<'a, RawValue>>,
}

fn stdin(event: &Event) -> Result<Vec<u8>> {
    const NOT_EXTRA: [&str; 3] = ["tool_name", "session_id", "parent_session_id"];
    let args = event
        .payload
        .get("args")
        .filter(|args| args.trim_ascii_start().starts_with(b"{"));
    let tool_input = args
        .map(|args| json::check(args).map_err(|invalid| format!("`args` {invalid}")))
        .transpose()?;
    // Arguments that are not an object stay in `extra`, so that nothing is hidden from a guard.
    let is_extra =
        |name: &str| !NOT_EXTRA.contains(&name) && (name != "args" || tool_input.is_none());
    let extra = event.payload.iter().filter(|(name, _)| is_extra(name));
    let stdin = Stdin {
        hook_event_name: &event.hook,
        tool_name: Some(event.tool.as_str()).filter(|tool| !tool.is_empty()),
        tool_input: tool_input.map(Cow::Borrowed),
        session_id: if event.session_id.is_empty() {
            &event.parent_session_id
        } else {
            &event.session_id
        },
        cwd: event.source.as_ref().map_or("", |source| &source.cwd),
        profile: &event.profile,
        extra: extra
            .map(|(name, text)| (name.as_str(), json::embeddable(text)))
            .collect(),
    };
    Ok(python_style::respace(&serde_json::to_string(&stdin)?).into_bytes())
}

#[cfg(test)]
mod tests;
