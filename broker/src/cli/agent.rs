//! `hookwire claude-code`, `hookwire codex` and `hookwire gemini`.

use std::env;

use anyhow::{Context as _, Result, bail};
use hookwire_config::Config;
use hookwire_home::Home;
use hookwire_hosts::{
    EnableOptions, Findings, Host, Imported,
    agents::{self, Agent, Installation, Scope},
};
use hookwire_proto::text::printable;

use super::{
    enable, hook,
    host_context::{self, HostCommand},
    import,
    output::{print_findings, say, say_aside},
};
use crate::config;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Add hookwire's hooks to the host's settings; the broker must be running
    Enable(Args),
    /// Take hookwire's hooks out of the host's settings
    Disable(Args),
}

#[derive(clap::Subcommand)]
pub(super) enum ClaudeCodeCommand {
    #[command(flatten)]
    Common(Command),
    /// Print a configuration that runs your Claude Code hooks as sidecars
    Import(Args),
}

#[derive(clap::Args)]
pub(super) struct Args {
    /// The settings of the project in this folder, instead of your own
    #[arg(long)]
    project: bool,
    /// The profile of the host's events; the one that is enabled, or else the host's name
    #[arg(long)]
    profile: Option<String>,
}

/// Gives the command of a coding agent, and each of its subcommands, an example. Any other command
/// is returned as it is.
pub(super) fn with_examples(command: clap::Command) -> clap::Command {
    let host = command.get_name().to_owned();
    if agents::named(&host).is_none() {
        return command;
    }
    let example = |rest: &str| format!("Example:\n  hookwire {host} {rest}");
    command
        .after_help(example("enable"))
        .mut_subcommands(|subcommand| {
            let rest = format!("{} --project --profile work", subcommand.get_name());
            subcommand.after_help(example(&rest))
        })
}

impl Args {
    /// Returns the settings that are meant, and their profile.
    fn select(&self, home: &Home, agent: &'static dyn Agent) -> Result<(Installation, String)> {
        let host = if self.project {
            let here = env::current_dir().context("cannot find the current directory")?;
            Installation::new(agent, Scope::Project(&here), home)
        } else {
            Installation::new(agent, Scope::User, home)
        };
        let profile = self
            .profile
            .clone()
            .unwrap_or_else(|| host.current_profile());
        hook::check_profile(&profile)?;
        Ok((host, profile))
    }
}

pub(super) async fn run(home: &Home, agent: &'static dyn Agent, command: Command) -> Result<()> {
    match command {
        Command::Enable(args) => {
            let (host, profile) = args.select(home, agent)?;
            enable(home, config::load(home).ok().as_ref(), &host, &profile).await
        }
        Command::Disable(args) => {
            let (host, profile) = args.select(home, agent)?;
            if let [enabled] = &host.profiles()?[..]
                && *enabled != profile
            {
                let file = host.settings_file().display();
                bail!(
                    "nothing was changed, as {file} has the profile `{enabled}`; \
                     leave out --profile"
                );
            }
            disable(&host)?;
            for other in Installation::enabled(agent, home).unwrap_or_default() {
                say!("{} is still enabled.", other.settings_file().display())?;
            }
            Ok(())
        }
    }
}

pub(super) async fn run_claude_code(home: &Home, command: ClaudeCodeCommand) -> Result<()> {
    match command {
        ClaudeCodeCommand::Common(command) => run(home, agents::CLAUDE_CODE, command).await,
        ClaudeCodeCommand::Import(args) => {
            let (host, profile) = args.select(home, agents::CLAUDE_CODE)?;
            print_import(home, &host, profile).await
        }
    }
}

/// Registers the hooks, tests them, and prints how far that proves the host to be guarded.
pub(super) async fn enable(
    home: &Home,
    config: Option<&Config>,
    host: &Installation,
    profile: &str,
) -> Result<()> {
    let (product, file) = (host.names().product, host.settings_file().display());
    let plan = enable::save_plan(home, host).await?;
    let command = HostCommand::default();
    let context = host_context::context(home, &command);
    let profiles = [profile.to_owned()];
    host.enable(&context, &profiles, EnableOptions { require: false })?;
    say!(
        "{profile}  enabled in {file}{}",
        enable::caveat(&plan, profile)
    )?;

    let mut findings = Findings::default();
    let proof = host.probe(&context, config, &profiles, &mut findings).await;
    if plan
        .hook(profile, "pre_tool_call")
        .is_none_or(|it| it.deciders.is_empty())
    {
        let fix = "give the profile a guard in hookwire.yaml, and run `hookwire reload`";
        findings.warn(profile, "no plugin judges its tool calls", fix);
    }
    let is_waiting = !proof.unguarded.is_empty();
    findings.warnings.extend(proof.unguarded);
    print_findings(&findings)?;
    let Some(extent) = proof.extent else {
        bail!("the hooks are in {file}, but {product} was NOT shown to be guarded");
    };

    say!("\nProved: {}.", extent.shown)?;
    say!("Not shown: {}.", extent.not_shown)?;
    if is_waiting {
        say!("{product} is NOT guarded unless you have done what the last warning says.")?;
    }
    say!("Restart any {product} session that is open, and run `hookwire doctor`.")?;
    Ok(())
}

pub(super) fn disable(host: &Installation) -> Result<()> {
    let (product, file) = (host.names().product, host.settings_file().display());
    let was_enabled = !host.profiles()?.is_empty();
    let profile = host.current_profile();
    host.disable(&profile)?;
    if was_enabled {
        say!("{profile}  disabled in {file}. Restart any {product} session that is open.")?;
    } else {
        say!("{file} has no hooks of hookwire, so nothing was changed.")?;
    }
    Ok(())
}

async fn print_import(home: &Home, host: &Installation, profile: String) -> Result<()> {
    let command = HostCommand::default();
    let context = host_context::context(home, &command);
    let profiles = [profile];
    let mut imported = Imported::new(host.names(), &profiles, &[]);
    let migration = host.migration(&context, &profiles, None);
    migration.import_all(None, &mut imported).await?;

    let folder = printable(&host.home().to_string_lossy());
    let has_hooks = imported.additions().next().is_some() || !imported.left_behind().is_empty();
    if !has_hooks {
        say_aside!("warning: the settings in {folder} have no hooks; --project reads a project's");
    }
    say!(
        "# The hooks in {folder}.\n\
         # Copy each entry into the section of the same name in hookwire.yaml, and reload.\n\
         # Then remove those that have moved from {}'s settings, or each will run twice.\n\
         version: 1",
        host.names().product
    )?;
    import::print_sections(&imported)
}
