//! `hookwire hermes`.

use std::{
    ffi::OsString,
    io::{self, Write},
    os::unix::process::CommandExt,
    path::PathBuf,
};

use anyhow::{Context, Result, ensure};
use hookwire_proto::names;
use hookwire_sdk::Home;

use super::{
    enable::{self, Options},
    import,
};
use crate::{
    Config,
    hermes::{Hermes, Runtime},
};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Put the bridge in a Hermes profile, and prove that Hermes asks the broker, which must be running
    #[command(after_help = "Example:\n  hookwire hermes enable --all --require")]
    Enable {
        #[command(flatten)]
        which: Which,
        #[command(flatten)]
        options: Options,
    },
    /// Take back what `enable` and `setup` changed in a Hermes profile
    #[command(after_help = "Example:\n  hookwire hermes disable --profile work")]
    Disable(Which),
    /// Print a configuration that runs Hermes's shell hooks and hook plugins as sidecars; nothing is changed
    #[command(after_help = "Example:\n  hookwire hermes import > imported.yaml")]
    Import(import::Args),
}

#[derive(clap::Args)]
pub(super) struct Which {
    /// Every profile
    #[arg(long, conflicts_with = "profile")]
    all: bool,
    /// This profile, instead of the one at HERMES_HOME
    #[arg(long)]
    profile: Option<String>,
}

impl Which {
    fn choose(&self, hermes: &Hermes, all: &[String]) -> Result<Vec<String>> {
        if self.all {
            return Ok(all.to_vec());
        }
        let named = Hermes::of_variable(&crate::config::environment());
        let named = named.filter(|it| it.has_same_root(hermes) && it.current != "default");
        let profile = self
            .profile
            .as_ref()
            .unwrap_or(&named.as_ref().unwrap_or(hermes).current);
        ensure!(
            all.contains(profile),
            names::unknown("Hermes profile", profile, all.iter().map(String::as_str))
        );
        Ok(vec![profile.clone()])
    }
}

/// Hermes, and its profiles, of which there is at least one. `config` is optional because a broken or missing
/// hookwire.yaml must not stand in the way of switching the bridge off.
pub(super) fn find(config: Option<&Config>) -> Result<(Hermes, Vec<String>)> {
    let hermes = config.map_or_else(
        || Hermes::find(None, &crate::config::environment()),
        |it| it.hermes.clone(),
    );
    let profiles = hermes.profiles().context("cannot list Hermes's profiles")?;
    let root = hermes.root.display();
    ensure!(
        !profiles.is_empty(),
        "there is no Hermes home at {root}; run Hermes once, or set HERMES_HOME"
    );
    Ok((hermes, profiles))
}

pub(super) async fn run(home: &Home, command: Command) -> Result<()> {
    let config = Config::load(&home.config_file()).ok();
    let (hermes, all) = find(config.as_ref())?;
    match command {
        Command::Enable { which, options } => {
            let chosen = which.choose(&hermes, &all)?;
            let conclusion =
                enable::enable(home, config.as_ref(), &hermes, &all, &chosen, &options).await?;
            Ok(writeln!(io::stdout(), "\n{conclusion}")?)
        }
        Command::Disable(which) => enable::disable(&hermes, &all, &which.choose(&hermes, &all)?),
        Command::Import(args) => import::run(&hermes, &all, &args).await,
    }
}

/// The arguments of the hidden command through which the broker starts a hosted plugin.
#[derive(clap::Args)]
pub(super) struct PythonArgs {
    /// The `hermes` command
    hermes: PathBuf,
    /// A script and its arguments
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

/// Becomes Hermes's Python, so that the plugin keeps this process's id.
pub(super) async fn become_python(args: PythonArgs) -> Result<()> {
    let runtime = Runtime::of(&args.hermes).await;
    let mut python = runtime
        .context("cannot find Hermes's Python; name an interpreter in `python`")?
        .command();
    let error = python.args(args.arguments).exec();
    Err(error).with_context(|| {
        format!(
            "cannot run Hermes's Python, {}",
            python.get_program().display()
        )
    })
}
