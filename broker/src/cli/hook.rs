//! `hookwire hook HOST`, which a coding agent runs for each event, and the relay that it starts.

use std::{env, io, process::ExitCode};

use anyhow::{Context, Result, ensure};
use hookwire_home::Home;
use hookwire_hosts::agents::{self, AGENTS};
use hookwire_proto::names;
use hookwire_relay::Target;

use super::output::say_aside;

/// Every coding agent takes this exit code, with a message, for a block.
const BLOCKING_EXIT_CODE: u8 = 2;

const AFTER_HELP: &str = "\
`hookwire HOST enable` registers this command. It reads the host's event from standard input, and \
prints what the host must do, or nothing. It exits with 2 if the input is no event.

Example:
  hookwire hook claude-code --profile work";

#[derive(clap::Args, Debug, PartialEq)]
#[command(after_help = AFTER_HELP)]
pub(super) struct Args {
    /// claude-code, codex or gemini
    host: String,
    /// The profile of the event; the host's name by default
    #[arg(long)]
    profile: Option<String>,
}

#[derive(clap::Args)]
pub(super) struct RelayArgs {
    host: String,
    profile: String,
    /// The host's process
    pid: u32,
    /// When that process started
    started: String,
}

impl Args {
    /// Reads this process's arguments if they are a hook's, in the form that `enable` writes. A
    /// host waits for each hook, and building the parser of every command takes longer than the
    /// rest of a hook's work.
    pub(super) fn recognise() -> Option<Self> {
        let words = env::args_os().skip(1).map(|word| word.into_string().ok());
        Self::from_words(&words.collect::<Option<Vec<_>>>()?)
    }

    fn from_words(words: &[String]) -> Option<Self> {
        let words: Vec<&str> = words.iter().map(String::as_str).collect();
        let (host, profile) = match words[..] {
            ["hook", host] => (host, None),
            ["hook", host, "--profile", profile] if names::is_valid(profile) => {
                (host, Some(profile))
            }
            _ => return None,
        };
        agents::named(host).map(|_| Self {
            host: host.to_owned(),
            profile: profile.map(str::to_owned),
        })
    }
}

pub(super) fn run(args: &Args) -> ExitCode {
    let profile = args.profile.as_ref().unwrap_or(&args.host);
    match target(&args.host, profile).and_then(|target| hookwire_relay::run_hook(&target)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            say_aside!("hookwire cannot handle this event: {error:#}; run `hookwire doctor`");
            ExitCode::from(BLOCKING_EXIT_CODE)
        }
    }
}

pub(super) fn run_relay(args: RelayArgs) -> Result<()> {
    tracing_subscriber::fmt()
        .with_writer(io::stderr)
        .with_ansi(false)
        .with_max_level(tracing::Level::WARN)
        .init();
    hookwire_relay::run_relay(target(&args.host, &args.profile)?, args.pid, args.started)
}

fn target(host: &str, profile: &str) -> Result<Target> {
    let known = AGENTS.map(|agent| agent.names().subcommand);
    let agent = agents::named(host).with_context(|| names::unknown("host", host, known))?;
    check_profile(profile)?;
    Ok(Target {
        home: Home::from_env()?,
        agent,
        profile: profile.to_owned(),
    })
}

pub(super) fn check_profile(profile: &str) -> Result<()> {
    ensure!(
        names::is_valid(profile),
        "`{profile}` cannot be a profile's name; {}",
        names::RULE
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    enum Cli {
        Hook(Args),
    }

    #[test]
    fn the_quick_reading_of_the_arguments_agrees_with_the_parser() {
        for (line, is_recognised) in [
            ("hook codex", true),
            ("hook claude-code --profile work", true),
            ("hook --help", false),
            ("hook codex --profile --help", false),
            ("hook codex --profile=work", false),
        ] {
            let words = shlex::split(line).unwrap();
            let quick = Args::from_words(&words);
            assert_eq!(quick.is_some(), is_recognised, "{line}");
            if let Some(quick) = quick {
                let Cli::Hook(parsed) =
                    Cli::parse_from(["hookwire".to_owned()].iter().chain(&words));
                assert_eq!(quick, parsed);
            }
        }
    }
}
