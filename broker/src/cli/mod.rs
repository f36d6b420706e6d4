//! The `hookwire` command line.
//!
//! Each subcommand has a module with its arguments and a `run` function. A failure is printed as
//! one message that names the cause and the remedy, and the process then exits with 1.
//!
//! The subcommands share a few modules: `client` reaches the broker, `host_context` prepares a call
//! to a host, `output` and `table` print, `past` reads the history, `project` knows a plugin's
//! files, `prompt` asks the user, `recording` reads event files, and `trial_broker` tries a
//! configuration.

mod agent;
mod bypass;
mod check;
mod client;
mod conformance;
mod demo;
mod dev;
mod doctor;
mod emit;
mod enable;
mod history;
mod hook;
mod host;
mod host_context;
mod import;
mod init;
mod log;
mod new;
mod output;
mod past;
mod policy;
mod project;
mod prompt;
mod recording;
mod reload;
mod replay;
mod rollback;
mod serve;
mod setup;
mod sharing;
mod status;
mod table;
mod tail;
mod test;
mod trial_broker;
mod ui;
mod usage;

use std::{
    ffi::OsString,
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};

use anyhow::{Result, bail};
use clap::{CommandFactory, Parser, Subcommand};
use clap_complete::Shell;
use hookwire_home::Home;
use hookwire_hosts::agents::{CODEX, GEMINI};
use hookwire_plugins::BUILTINS;
use hookwire_proto::names;

use crate::hosts;

/// Runs an AI agent's lifecycle-hook plugins as gRPC sidecars.
///
/// Every command finds the broker through HOOKWIRE_HOME, which is ~/.hookwire by default.
#[derive(Parser)]
#[command(name = "hookwire", version)]
#[command(mut_subcommands(agent::with_examples))]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Show what hookwire does, in a few seconds and with no set-up
    Demo(demo::Args),
    /// Guard every host that is installed: write a configuration, start the broker, enable each
    /// host, and prove a block
    Setup(setup::Args),
    /// Write a first hookwire.yaml
    #[command(after_help = "Example:\n  hookwire init")]
    Init,
    /// Print the JSON Schema of hookwire.yaml, for an editor
    #[command(after_help = "Example:\n  hookwire schema > ~/.hookwire/hookwire.schema.json")]
    Schema,
    /// Report every mistake in the configuration
    Check(check::Args),
    /// Check that the guards give each case in a file its verdict, with no broker running
    Test(test::Args),
    /// Look at the presets of the bundled policy
    #[command(subcommand, after_help = "Example:\n  hookwire policy show git")]
    Policy(policy::Command),
    /// Run the broker and its plugins in the foreground, until SIGTERM or Ctrl-C
    Serve(serve::Args),
    /// Put a changed configuration in force, unless anything fails
    Reload(reload::Args),
    /// Put the previous configuration back, and reload
    Rollback(rollback::Args),
    /// Show each profile, plugin and hook
    Status(status::Args),
    /// Send one event to the running broker, and print the decision
    Emit(emit::Args),
    /// Send past events to the running broker, or see how a configuration would decide them
    Replay(replay::Args),
    /// Follow decisions and events as they happen
    Tail(tail::Args),
    /// Search the history, or read the story of one session
    Log(log::Args),
    /// Sum the requests, tokens and cost of the models
    Usage(usage::Args),
    /// Delete a part of the history
    #[command(
        subcommand,
        after_help = "Example:\n  hookwire history forget --profile home"
    )]
    History(history::Command),
    /// Serve a web interface on this machine, and print the link to it
    Ui(ui::Args),
    /// Prove that each host asks the guards, and find what keeps hooks from firing
    Doctor(doctor::Args),
    /// Stop asking a plugin for a while, when it blocks its own repair
    Bypass(bypass::Args),
    /// Switch the bridge on or off in Hermes's profiles, or take over their hooks
    #[command(subcommand, after_help = "Example:\n  hookwire hermes enable --all")]
    Hermes(host::Command),
    /// Switch hookwire on or off in Claude Code, or take over its hooks
    #[command(subcommand)]
    ClaudeCode(agent::ClaudeCodeCommand),
    /// Switch hookwire on or off in Codex
    #[command(subcommand)]
    Codex(agent::Command),
    /// Switch hookwire on or off in Gemini CLI
    #[command(subcommand)]
    Gemini(agent::Command),
    /// Handle one event of Claude Code, Codex or Gemini CLI; the host does this itself
    Hook(hook::Args),
    /// Be the gateway of one process of a coding agent; `hookwire hook` starts this itself
    #[command(hide = true)]
    Relay(hook::RelayArgs),
    /// Write a plugin's project, with a manifest and tests
    New(new::Args),
    /// Write this hookwire's SDK into the project in the current folder
    Sdk(new::sdk::Args),
    /// Run one plugin against a throwaway broker, and show each event and answer
    Dev(dev::Args),
    /// Install a plugin from a folder or a git URL, and list it in hookwire.yaml
    Add(sharing::add::Args),
    /// Take out a plugin that `add` has put in
    Remove(sharing::remove::Args),
    /// Test a plugin, an SDK or a gateway client against the protocol
    Conformance(conformance::Args),
    /// Print a shell's completions
    #[command(after_help = "Example:\n  source <(hookwire completions bash)")]
    Completions {
        /// The shell that will load them
        shell: Shell,
    },
    /// Run a bundled plugin; the broker does this itself
    #[command(after_help = "Example:\n  hookwire conformance -- hookwire plugin jsonl")]
    Plugin {
        /// The name of the bundled plugin
        name: String,
        /// Probe the backends of the tracer's `config` on standard input; `doctor` does this itself
        #[arg(long, hide = true)]
        probe: bool,
    },
    /// End the broker's plugins if the broker dies; the broker starts this itself
    // A broker of an earlier release may still be running after an upgrade, and uses the old name.
    #[command(hide = true, alias = "warden")]
    Reaper,
    /// Run a script in Hermes's Python; the broker starts hosted plugins this way
    #[command(hide = true)]
    HermesPython {
        /// The `hermes` command
        hermes: PathBuf,
        /// A script and its arguments
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    if let Some(args) = hook::Args::recognise() {
        return hook::run(&args);
    }
    hookwire_sdk::tune_allocator();
    match run(Cli::parse().command) {
        Ok(code) => code,
        Err(error) => {
            // A reader that closes the pipe, such as `head`, has seen enough and wants no message.
            if !is_broken_pipe(&error) {
                output::say_aside!("error: {error:#}");
            }
            ExitCode::FAILURE
        }
    }
}

fn is_broken_pipe(error: &anyhow::Error) -> bool {
    let io_error = error.downcast_ref::<io::Error>();
    io_error.is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

fn run(command: Command) -> Result<ExitCode> {
    match command {
        Command::Demo(args) => block_on(demo::run(args))?,
        Command::Setup(args) => block_on(setup::run(&Home::from_env()?, args))?,
        Command::Init => init::run(&Home::from_env()?)?,
        Command::Schema => io::stdout().write_all(init::schema().as_bytes())?,
        Command::Check(args) => block_on(check::run(&Home::from_env()?, args))?,
        Command::Test(args) => return test::run(&Home::from_env()?, args),
        Command::Policy(command) => policy::run(command)?,
        Command::Serve(args) => serve::run(&Home::from_env()?, args)?,
        Command::Reload(args) => block_on(reload::run(&Home::from_env()?, args))?,
        Command::Rollback(args) => block_on(rollback::run(&Home::from_env()?, args))?,
        Command::Status(args) => block_on(status::run(&Home::from_env()?, args))?,
        Command::Emit(args) => block_on(emit::run(&Home::from_env()?, args))?,
        Command::Replay(args) => replay::run(&Home::from_env()?, args)?,
        Command::Tail(args) => block_on(tail::run(&Home::from_env()?, args))?,
        Command::Log(args) => block_on(log::run(&Home::from_env()?, args))?,
        Command::Usage(args) => block_on(usage::run(&Home::from_env()?, args))?,
        Command::History(command) => block_on(history::run(&Home::from_env()?, command))?,
        Command::Ui(args) => block_on(ui::run(&Home::from_env()?, args))?,
        Command::Doctor(args) => block_on(doctor::run(&Home::from_env()?, args))?,
        Command::Bypass(args) => block_on(bypass::run(&Home::from_env()?, args))?,
        Command::Hermes(command) => block_on(host::run(&Home::from_env()?, hosts::find, command))?,
        Command::ClaudeCode(command) => {
            block_on(agent::run_claude_code(&Home::from_env()?, command))?
        }
        Command::Codex(command) => block_on(agent::run(&Home::from_env()?, CODEX, command))?,
        Command::Gemini(command) => block_on(agent::run(&Home::from_env()?, GEMINI, command))?,
        Command::Hook(args) => return Ok(hook::run(&args)),
        Command::Relay(args) => hook::run_relay(args)?,
        Command::New(args) => new::run(args)?,
        Command::Sdk(args) => new::sdk::run(args)?,
        Command::Dev(args) => block_on(dev::run(args))?,
        Command::Add(args) => block_on(sharing::add::run(&Home::from_env()?, args))?,
        Command::Remove(args) => block_on(sharing::remove::run(&Home::from_env()?, args))?,
        Command::Conformance(args) => block_on(conformance::run(args))?,
        Command::Completions { shell } => print_completions(shell)?,
        Command::Plugin { probe: true, .. } => block_on(doctor::backends::run_probe())?,
        Command::Plugin { name, .. } => return run_builtin(&name),
        Command::Reaper => hookwire_server::run_reaper(),
        Command::HermesPython { hermes, arguments } => {
            block_on(hosts::exec_python(&hermes, &arguments))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Makes a folder for a throwaway home. The user's own temporary folder comes second, because its
/// path may be too long for a socket.
fn temporary_folder() -> io::Result<tempfile::TempDir> {
    tempfile::tempdir_in("/tmp").or_else(|_| tempfile::tempdir())
}

/// Runs a command on this thread. The broker and the bundled plugins build their own runtimes.
fn block_on(command: impl Future<Output = Result<()>>) -> Result<()> {
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?
        .block_on(command)
}

fn print_completions(shell: Shell) -> io::Result<()> {
    // The generator panics if it cannot write, so it writes to memory first.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "hookwire", &mut script);
    io::stdout().write_all(&script)
}

fn run_builtin(name: &str) -> Result<ExitCode> {
    let Some(builtin) = hookwire_plugins::builtin(name) else {
        let known = BUILTINS.iter().map(|builtin| builtin.name);
        bail!(names::unknown("plugin", name, known));
    };
    let plugin = (builtin.plugin)();
    Ok(plugin.run())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the command line of the example in a command's help, without any redirection.
    fn example_of(command: &clap::Command) -> Option<String> {
        let help = command.get_after_help()?.to_string();
        let (_, example) = help.split_once("Example")?;
        let (_, arguments) = example.split_once("hookwire ")?;
        let arguments = arguments.lines().next()?.split(" >").next()?;
        Some(format!("hookwire {}", arguments.trim_end_matches(')')))
    }

    #[test]
    fn every_command_has_an_example_that_parses() {
        let mut commands: Vec<_> = Cli::command()
            .get_subcommands()
            .filter(|command| !command.is_hide_set())
            .cloned()
            .collect();
        while let Some(command) = commands.pop() {
            let Some(example) = example_of(&command) else {
                panic!("`{}` has no example", command.get_name());
            };
            let parsed = Cli::try_parse_from(shlex::split(&example).unwrap());
            assert!(parsed.is_ok(), "{example}");
            commands.extend(command.get_subcommands().cloned());
        }
    }

    #[test]
    fn the_reaper_also_starts_under_its_released_name() {
        for name in ["reaper", "warden"] {
            let parsed = Cli::try_parse_from(["hookwire", name]).unwrap();
            assert!(matches!(parsed.command, Command::Reaper));
        }
    }
}
