//! The `hookwire` command line.

mod bypass;
mod check;
mod client;
mod conformance;
mod demo;
mod diff;
mod doctor;
mod emit;
mod enable;
mod findings;
mod hermes;
mod import;
mod init;
mod new;
mod original;
mod proof;
mod recording;
mod reload;
mod replay;
mod serve;
mod setup;
mod status;
mod table;
mod tail;
mod twins;

use std::{io, process::ExitCode};

use anyhow::{Result, anyhow};
use clap::{CommandFactory, Parser, Subcommand};
use hookwire_plugins::BUILTINS;
use hookwire_proto::names;
use hookwire_sdk::Home;

/// Runs an AI agent's lifecycle-hook plugins as gRPC sidecars.
///
/// Every command finds the broker through HOOKWIRE_HOME, which is ~/.hookwire by default.
#[derive(Parser)]
#[command(name = "hookwire", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Show the whole job in a few seconds, with no set-up
    #[command(after_help = "Example:\n  hookwire demo")]
    Demo,
    /// Guard every Hermes profile: write a configuration, start the broker, enable the bridge, and prove a block
    Setup(setup::Args),
    /// Write a first hookwire.yaml
    #[command(after_help = "Example:\n  hookwire init")]
    Init,
    /// Report every mistake in the configuration
    Check(check::Args),
    /// Run the broker and its plugins in the foreground, until SIGTERM or Ctrl-C
    Serve(serve::Args),
    /// Put a changed configuration in force, unless anything fails
    Reload(reload::Args),
    /// Show each profile, plugin and hook
    Status(status::Args),
    /// Send one event down the real path, and print the decision
    Emit(emit::Args),
    /// Send an event file down the real path
    Replay(replay::Args),
    /// Follow decisions and events as they happen
    Tail(tail::Args),
    /// Prove that Hermes asks the guards, and find what keeps hooks from firing
    Doctor(doctor::Args),
    /// Stop asking a plugin for a while, when it blocks its own repair
    Bypass(bypass::Args),
    /// Switch the bridge on or off in Hermes's profiles, or take over their hooks
    #[command(subcommand, after_help = "Example:\n  hookwire hermes enable --all")]
    Hermes(hermes::Command),
    /// Write a plugin's project, with a test
    New(new::Args),
    /// Test a plugin, an SDK or a gateway client against the protocol
    Conformance(conformance::Args),
    /// Print a shell's completions
    #[command(after_help = "Example:\n  source <(hookwire completions bash)")]
    Completions {
        /// Which shell
        shell: clap_complete::Shell,
    },
    /// Run a bundled plugin; the broker does this itself
    #[command(after_help = "Example:\n  hookwire conformance -- hookwire plugin jsonl")]
    Plugin {
        /// Its name
        name: String,
    },
    #[command(hide = true)]
    Warden,
    #[command(hide = true)]
    HermesPython(hermes::PythonArgs),
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    hookwire_sdk::tune_allocator();
    match run(Cli::parse().command) {
        Ok(code) => code,
        // Whoever was reading, such as `head`, has seen enough.
        Err(error)
            if error
                .downcast_ref::<io::Error>()
                .is_some_and(|it| it.kind() == io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::FAILURE
        }
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command) -> Result<ExitCode> {
    match command {
        Command::Demo => block_on(demo::run())?,
        Command::Setup(args) => block_on(setup::run(&Home::from_env()?, args))?,
        Command::Init => init::run(&Home::from_env()?)?,
        Command::Check(args) => block_on(check::run(&Home::from_env()?, args))?,
        Command::Serve(args) => serve::run(&Home::from_env()?, args)?,
        Command::Reload(args) => block_on(reload::run(&Home::from_env()?, args))?,
        Command::Tail(args) => block_on(tail::run(&Home::from_env()?, args))?,
        Command::Doctor(args) => block_on(doctor::run(&Home::from_env()?, args))?,
        Command::Bypass(args) => block_on(bypass::run(&Home::from_env()?, args))?,
        Command::Status(args) => block_on(status::run(&Home::from_env()?, args))?,
        Command::Emit(args) => block_on(emit::run(&Home::from_env()?, args))?,
        Command::Replay(args) => block_on(replay::run(&Home::from_env()?, args))?,
        Command::Hermes(command) => block_on(hermes::run(&Home::from_env()?, command))?,
        Command::New(args) => new::run(args)?,
        Command::Conformance(args) => block_on(conformance::run(args))?,
        Command::Completions { shell } => {
            // The generator panics if it cannot write.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "hookwire", &mut script);
            io::Write::write_all(&mut io::stdout(), &script)?;
        }
        Command::Plugin { name } => {
            let unknown = || {
                anyhow!(names::unknown(
                    "plugin",
                    &name,
                    BUILTINS.iter().map(|builtin| builtin.name)
                ))
            };
            return Ok((hookwire_plugins::builtin(&name).ok_or_else(unknown)?.plugin)().run());
        }
        Command::Warden => crate::launch::warden::run(),
        Command::HermesPython(args) => block_on(hermes::become_python(args))?,
    }
    Ok(ExitCode::SUCCESS)
}

fn block_on(command: impl Future<Output = Result<()>>) -> Result<()> {
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?
        .block_on(command)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_has_an_example_that_parses() {
        let mut commands: Vec<_> = Cli::command()
            .get_subcommands()
            .filter(|it| !it.is_hide_set())
            .cloned()
            .collect();
        while let Some(command) = commands.pop() {
            let help = command
                .get_after_help()
                .map(ToString::to_string)
                .unwrap_or_default();
            let example = help
                .split_once("Example")
                .and_then(|(_, rest)| rest.split_once("hookwire ")?.1.lines().next());
            let example =
                example.unwrap_or_else(|| panic!("`{}` has no example", command.get_name()));
            let words =
                shlex::split(example.split(" >").next().unwrap().trim_end_matches(')')).unwrap();
            let parsed = Cli::try_parse_from(["hookwire".to_owned()].into_iter().chain(words));
            assert!(parsed.is_ok(), "hookwire {example}");
            commands.extend(command.get_subcommands().cloned());
        }
    }
}
