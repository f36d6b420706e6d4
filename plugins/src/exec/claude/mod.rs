//! `dialect: claude`: runs a hook that was written for Claude Code, on the events of any host.
//!
//! `input.rs` words an event as Claude Code would, and `calls.rs` does so for its tool call.
//! `output.rs` reads the script's answer. One event may need several runs, as for a patch to
//! several files, and the strictest answer then stands.

mod calls;
mod input;
mod output;

use std::path::Path;

use hookwire_sdk::{
    Answer, Event, Result,
    proto::{host_tools::CLAUDE_CODE_ALIASES, v1::Verdict},
};
use tokio::process::Command;

pub(super) use self::input::HookEvent;
use self::input::Run;
use super::{Config, check_observer, command_of, run};

pub(super) async fn handle(event: &Event, config: &Config) -> Result<Answer> {
    let runs = input::runs(event, config.event)?;
    let is_whole_call = runs.len() == 1;
    let mut strictest = Answer::allow();
    for one in runs {
        if one
            .subject
            .as_ref()
            .is_some_and(|it| !is_matched(config, it))
        {
            continue;
        }
        let stdin = one.input.to_string();
        let finished = run(
            event,
            config,
            command(event, config, &one)?,
            stdin.as_bytes(),
        )
        .await?;
        if event.call().is_none() {
            check_observer(&finished, output::has_failed(&finished))?;
            continue;
        }
        let reading = output::Reading {
            event,
            run: &one,
            is_whole_call,
            fail_closed: config.fail_closed,
        };
        let answer = reading.answer(&finished)?;
        match answer.verdict() {
            Verdict::Block => return Ok(answer),
            _ if strictest == Answer::allow() => strictest = answer,
            _ => {}
        }
    }
    Ok(strictest)
}

fn is_matched(config: &Config, subject: &str) -> bool {
    let mut aliases = CLAUDE_CODE_ALIASES.iter();
    config.matches(subject)
        || aliases.any(|(name, former)| *name == subject && config.matches(former))
}

/// Claude Code runs a hook in the session's folder, and names the project in a variable.
fn command(event: &Event, config: &Config, one: &Run) -> Result<Command> {
    let mut words = config.command.clone();
    // A file that is named relative to hookwire.yaml must not be looked for in the agent's project.
    if !config.in_gateway_cwd {
        let is_file_here =
            |word: &&mut String| word.contains(['/', '.']) && Path::new(word).is_file();
        for word in words.iter_mut().filter(is_file_here) {
            *word = std::path::absolute(&word)?.to_string_lossy().into_owned();
        }
    }
    let mut command = command_of(&words, event, config)?;
    command.env("CLAUDE_PROJECT_DIR", &one.project);
    // The folder may have been deleted, or be on the machine of a remote host.
    if let Some(folder) = [&one.cwd, &one.project]
        .into_iter()
        .find(|it| Path::new(it).is_dir())
    {
        command.current_dir(folder);
    }
    Ok(command)
}

#[cfg(test)]
mod tests;
