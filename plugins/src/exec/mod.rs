//! The `exec` builtin, which runs a Hermes shell hook unchanged, in one process for each event.
//!
//! `stdin.rs` encodes the event, `process.rs` runs the script, and `directive.rs` reads its answer.
//! For a hook that was imported, `dialect.rs` reads the answer, and `variables.rs` fills in its
//! command. `claude/` does all of that for a hook that was written for Claude Code.
//! Every script has a time limit, and no script inherits `HOOKWIRE_TOKEN`.

mod claude;
mod dialect;
mod directive;
#[cfg(feature = "fuzzing")]
mod fuzzing;
mod output;
mod process;
mod python_style;
mod stdin;
mod variables;

use std::{os::unix::process::ExitStatusExt, path::Path, sync::Arc, time::Duration};

use fancy_regex::Regex;
#[cfg(feature = "fuzzing")]
pub use fuzzing::read_shell_reply;
use hookwire_sdk::{Answer, Event, Plugin, Result, Retry};
use rustix::process::Signal;
use serde::{Deserialize, Deserializer, de::Error};
use serde_json::Value;
use tokio::process::Command;

use crate::{
    by_profile::ByProfile,
    config::{ConfigMistake, parse},
};
use dialect::Dialect;
use process::Finished;

/// Each call is a process, so this bounds how many there are. Further calls wait in the broker.
const CONCURRENT_SCRIPTS: u32 = 64;
/// The exit code by which an observing script asks for a retry: `EX_TEMPFAIL` of `sysexits.h`.
const RETRY_EXIT_CODE: i32 = 75;
/// The time limit of an observing script, as in Hermes.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
/// The broker cancels a call at its deadline. A script gets this much longer, so that the broker is
/// the one to report the timeout, and the script still ends if the broker cannot cancel it.
const DEADLINE_MARGIN: Duration = Duration::from_secs(1);
/// How long before the deadline the wait ends for output from a script's background process.
const TIME_TO_REPLY: Duration = Duration::from_millis(500);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Config {
    /// The program and its arguments.
    command: Vec<String>,
    /// The script's `HERMES_HOME`.
    hermes_home: Option<String>,
    /// Hermes's filter: a regular expression that must match the whole tool name.
    #[serde(default, deserialize_with = "whole_name_pattern")]
    matcher: Option<Regex>,
    /// The time limit for an observed event, which has no deadline.
    #[serde(default, with = "humantime_serde")]
    timeout: Option<Duration>,
    /// Whether the script runs in the gateway's working directory, as it would in Hermes.
    #[serde(default)]
    in_gateway_cwd: bool,
    /// The host, or the version of Hermes, that the script was written for.
    dialect: Option<Dialect>,
    /// The only one of Claude Code's events that a script of that dialect wants.
    event: Option<claude::HookEvent>,
    /// Hermes's setting of this name. Without a dialect, every script is held to it.
    #[serde(default)]
    fail_closed: bool,
}

impl Config {
    /// Whether the script wants events about `name`, which is usually a tool's.
    fn matches(&self, name: &str) -> bool {
        // If matching takes too many steps, the script is asked.
        let matcher = self.matcher.as_ref();
        matcher.is_none_or(|matcher| matcher.is_match(name).unwrap_or(true))
    }
}

fn whole_name_pattern<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<Regex>, D::Error> {
    let pattern = String::deserialize(deserializer)?;
    let anchored = Regex::new(&format!("^(?:{pattern})$")).map_err(D::Error::custom)?;
    Ok(Some(anchored))
}

pub(crate) fn check(config: &Value) -> Result<(), Vec<ConfigMistake>> {
    let config: Config = parse(config)?;
    if config.event.is_some() && config.dialect != Some(Dialect::Claude) {
        let message =
            "`event` names one of Claude Code's events; add `dialect: claude`, or remove it";
        return Err(vec![ConfigMistake::new("/event", message)]);
    }
    Ok(())
}

pub(crate) fn plugin() -> Plugin {
    let configs = ByProfile::new(parse::<Config>);
    let observer_configs = Arc::clone(&configs);
    let for_removals = Arc::clone(&configs);
    Plugin::new()
        .on_profile_removed(move |profile| for_removals.remove(profile))
        .max_concurrent_calls(CONCURRENT_SCRIPTS)
        .observe_profiles_concurrently()
        .decide("*", move |event| handle(Arc::clone(&configs), event))
        .observe("*", move |event| {
            observe(Arc::clone(&observer_configs), event)
        })
}

async fn observe(configs: Arc<ByProfile<Config>>, event: Event) -> Result<()> {
    let _answer = handle(configs, event).await?;
    Ok(())
}

async fn handle(configs: Arc<ByProfile<Config>>, event: Event) -> Result<Answer> {
    let config = Arc::clone(&configs.get(event.settings())?.compiled);
    if config.dialect == Some(Dialect::Claude) {
        return claude::handle(&event, &config).await;
    }
    // An event that names no tool passes every matcher.
    if !event.tool.is_empty() && !config.matches(&event.tool) {
        return Ok(Answer::allow());
    }

    let (command, input) = (command(&event, &config)?, stdin::encode(&event)?);
    let finished = run(&event, &config, command, &input).await?;
    if event.call().is_some() {
        return match config.dialect {
            Some(dialect) => dialect.answer(&event, &finished, config.fail_closed),
            None => directive::answer(&event, &finished),
        };
    }
    let has_failed = match config.dialect {
        Some(_) => dialect::has_crashed(&finished),
        None => !finished.status.success(),
    };
    check_observer(&finished, has_failed)?;
    Ok(Answer::allow())
}

/// Returns the error of a script that has observed an event, if it has failed or wants a retry.
fn check_observer(finished: &Finished, has_failed: bool) -> Result<()> {
    if finished.status.code() == Some(RETRY_EXIT_CODE) {
        return Err(Retry::new(format!("the script exited with {RETRY_EXIT_CODE}")).into());
    }
    // A service manager may send this to every process as the broker stops.
    if finished.status.signal() == Some(Signal::TERM.as_raw()) {
        return Err(Retry::new("the script was ended by SIGTERM").into());
    }
    if has_failed {
        // This error is logged, so it leaves out what the script printed, which may hold the
        // payload.
        return Err(format!("the script ended with {}", finished.status).into());
    }
    Ok(())
}

async fn run(event: &Event, config: &Config, command: Command, input: &[u8]) -> Result<Finished> {
    let limit = match event.call() {
        Some(call) => Duration::from_millis(call.time_left_ms.into()) + DEADLINE_MARGIN,
        None => config.timeout.unwrap_or(DEFAULT_TIMEOUT),
    };
    // Nobody reads an observing script's output.
    let time_left = event.call().map_or(0, |call| call.time_left_ms);
    let time_left = Duration::from_millis(time_left.into());
    let answer_within = time_left - TIME_TO_REPLY.min(time_left / 2);
    match tokio::time::timeout(limit, process::run(command, input, answer_within)).await {
        Ok(finished) => finished,
        Err(_) => Err(format!("the script was killed after {limit:?}").into()),
    }
}

fn command(event: &Event, config: &Config) -> Result<Command> {
    let mut words = config.command.clone();
    if config.dialect.is_some() {
        words = variables::fill_in(&words, &variables::of(event, config));
    }
    let mut command = command_of(&words, event, config)?;
    if config.in_gateway_cwd
        && let Some(source) = &event.source
        && !source.cwd.is_empty()
    {
        let cwd = &source.cwd;
        if !Path::new(cwd).is_dir() {
            let message = format!("the gateway's working directory, {cwd}, does not exist here");
            return Err(message.into());
        }
        command.current_dir(cwd);
    }
    Ok(command)
}

fn command_of(words: &[String], event: &Event, config: &Config) -> Result<Command> {
    let Some((program, arguments)) = words.split_first() else {
        return Err("its `command` is empty".into());
    };
    let mut command = Command::new(program);
    // The variables are set for each script, because a shared sidecar serves several profiles.
    command
        .args(arguments)
        .env_remove("HOOKWIRE_TOKEN")
        .envs(variables::of(event, config));
    Ok(command)
}

#[cfg(test)]
mod tests;
