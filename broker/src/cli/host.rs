//! `hookwire HOST enable`, `disable` and `import`, for any host.

use std::{
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::{Result, bail};
use hookwire_config::Config;
use hookwire_home::Home;
use hookwire_hosts::{Host, Imported, Names, quote};
use hookwire_proto::names;

use super::{
    enable::{self, Selection},
    host_context::{self, HostCommand},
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
    /// Print a configuration that runs Hermes's shell hooks and hook plugins as sidecars; nothing
    /// is changed
    #[command(after_help = "Example:\n  hookwire hermes import > imported.yaml")]
    Import {
        /// The interpreter that loads the plugins, if it is not Hermes's own
        #[arg(long)]
        python: Option<PathBuf>,
    },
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
            Ok(say!("\n{conclusion}")?)
        }
        Command::Disable(profiles) => enable::disable(host, &profiles.select(host, all)?),
        Command::Import { python } => import(home, host, &all, python.as_deref()).await,
    }
}

/// Prints a whole `hookwire.yaml` with the host's own hooks as sidecars.
async fn import(
    home: &Home,
    host: &dyn Host,
    profiles: &[String],
    interpreter: Option<&Path>,
) -> Result<()> {
    let command = HostCommand::default();
    let context = host_context::context(home, &command);
    let mut imported = Imported::new(host.names(), profiles, &[]);
    host.import(&context, interpreter, &mut imported).await?;

    let Names {
        product,
        settings_file,
        home_key,
        ..
    } = host.names();
    say!(
        "# Once this is in force, remove these plugins and hooks from {product}'s {settings_file}, \
         or each will run twice."
    )?;
    say!(
        "# A guard that hangs or crashes now blocks the call. \
         Each gets only the variables in its `env` and `env_from`."
    )?;
    say!("version: 1")?;
    say!("{home_key}: {}", quote(&host.home().to_string_lossy()))?;
    say!("\nplugins:\n{}", imported.plugins_yaml())?;
    write!(io::stdout(), "profiles:\n{}", imported.profiles_yaml())?;
    Ok(())
}
