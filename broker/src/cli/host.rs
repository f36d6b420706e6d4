//! `hookwire HOST enable`, `disable` and `import`, for a host with profiles of its own, which is
//! Hermes. `agent.rs` has the commands of the coding agents.

use anyhow::{Result, bail};
use hookwire_config::Config;
use hookwire_home::Home;
use hookwire_hosts::Host;
use hookwire_proto::names;

use super::{
    enable::{self, Selection},
    host_context::{self, HostCommand},
    import,
    output::say,
};
use crate::config;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Put the bridge in a Hermes profile, and prove that Hermes asks the broker, which must be
    /// running
    #[command(after_help = "Example:\n  hookwire hermes enable --all --require")]
    Enable {
        #[command(flatten)]
        profiles: ProfileArgs,
        #[command(flatten)]
        options: enable::Args,
    },
    /// Take back what `enable` and `setup` changed in a Hermes profile
    #[command(after_help = "Example:\n  hookwire hermes disable --profile work")]
    Disable(ProfileArgs),
    /// Print a configuration that runs Hermes's shell hooks and plugins as sidecars, or with
    /// --apply put it in force
    #[command(after_help = "Example:\n  hookwire hermes import --apply")]
    Import(import::Args),
}

#[derive(clap::Args)]
pub(super) struct ProfileArgs {
    /// Every profile
    #[arg(long, conflicts_with = "profile")]
    all: bool,
    /// This profile, instead of the one at HERMES_HOME
    #[arg(long)]
    profile: Option<String>,
}

impl ProfileArgs {
    fn select(self, host: &dyn Host, all: Vec<String>) -> Result<Selection> {
        if self.all {
            return Ok(Selection::every(all));
        }
        let profile = self.profile.unwrap_or_else(|| host.current_profile());
        if !all.contains(&profile) {
            let kind = format!("{} profile", host.names().product);
            let known = all.iter().map(String::as_str);
            bail!(names::unknown(&kind, &profile, known));
        }
        Ok(Selection {
            all,
            chosen: vec![profile],
        })
    }
}

/// Runs `command` on the host that `find_host` returns.
pub(super) async fn run(
    home: &Home,
    find_host: fn(Option<&Config>) -> Box<dyn Host>,
    command: Command,
) -> Result<()> {
    // A broken configuration must not keep anyone from disabling hookwire.
    let config = config::load(home).ok();
    let host = find_host(config.as_ref());
    let host = host.as_ref();
    let all = host_context::existing_profiles(host)?;

    match command {
        Command::Enable { profiles, options } => {
            let selection = profiles.select(host, all)?;
            let conclusion =
                enable::enable(home, config.as_ref(), host, &selection, &options).await?;
            if let Some(config) = &config {
                warn_of_duplicates(home, host, config, &selection.chosen)?;
            }
            Ok(say!("\n{conclusion}")?)
        }
        Command::Disable(profiles) => enable::disable(host, &profiles.select(host, all)?),
        Command::Import(args) => import::run(home, host, all, args).await,
    }
}

/// Names what both the host and the broker now run, as they do after `disable` and `enable`.
fn warn_of_duplicates(
    home: &Home,
    host: &dyn Host,
    config: &Config,
    profiles: &[String],
) -> Result<()> {
    let command = HostCommand::default();
    let context = host_context::context(home, &command);
    let names = host.names();
    for duplicate in host
        .migration(&context, profiles, None)
        .duplicates(config)?
    {
        say!(
            "warning: {} runs both in {} and as a sidecar\n    fix: run `hookwire {} import --apply`",
            duplicate.description,
            names.product,
            names.subcommand
        )?;
    }
    Ok(())
}
