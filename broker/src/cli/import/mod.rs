//! `hookwire HOST import`: prints the host's own hooks and plugins as a configuration, or with
//! `--apply` moves them behind the broker.

mod apply;

use std::{
    io::{self, Write},
    path::PathBuf,
};

use anyhow::Result;
use hookwire_home::Home;
use hookwire_hosts::{Host, Imported, MoveOutcome, Names, quote};

use super::{
    host_context::{self, HostCommand},
    output::say,
};

#[derive(clap::Args)]
#[group(id = "ImportArgs")]
pub(super) struct Args {
    /// Add them to hookwire.yaml, reload the running broker, and take them out of Hermes; if a step
    /// fails, nothing has changed
    #[arg(long)]
    apply: bool,
    /// The interpreter that loads the plugins, if it is not Hermes's own
    #[arg(long)]
    python: Option<PathBuf>,
}

pub(super) async fn run(
    home: &Home,
    host: &dyn Host,
    profiles: Vec<String>,
    args: Args,
) -> Result<()> {
    let command = HostCommand::default();
    let context = host_context::context(home, &command);
    let mut migration = host.migration(&context, &profiles, args.python.as_deref());
    if args.apply {
        return apply::run(home, host, &profiles, migration.as_mut()).await;
    }

    let mut imported = Imported::new(host.names(), &profiles, &[]);
    migration.import_all(None, &mut imported).await?;
    let Names {
        product,
        subcommand,
        settings_file,
        home_key,
        ..
    } = host.names();
    say!(
        "# Once this is in force, remove these plugins and hooks from {product}'s {settings_file}, \
         or each will run twice.\n# `hookwire {subcommand} import --apply` does both."
    )?;
    say!("version: 1")?;
    if let Some(key) = home_key {
        say!("{key}: {}", quote(&host.home().to_string_lossy()))?;
    }
    print_sections(&imported)
}

/// Prints a configuration from its `plugins` on.
pub(super) fn print_sections(imported: &Imported) -> Result<()> {
    say!("\nplugins:\n{}", imported.plugins_yaml())?;
    write!(io::stdout(), "profiles:\n{}", imported.profiles_yaml())?;
    Ok(())
}

/// Prints what stays in the host, and what will not be as it was there.
pub(super) fn print_caveats(host: &Names, imported: &Imported) -> Result<()> {
    for hook in imported.left_behind() {
        say!("Stays in {}: {hook}.", host.product)?;
    }
    if !imported.differences().is_empty() {
        say!(
            "What will differ:\n  {}",
            imported.differences().join("\n  ")
        )?;
    }
    Ok(())
}

/// Prints what has become of a hook that both the host and the broker ran.
pub(super) fn print_outcome(host: &Names, outcome: MoveOutcome) -> Result<()> {
    let Names {
        product,
        settings_file,
        ..
    } = host;
    match outcome {
        MoveOutcome::Moved { description } => say!("Moved behind the broker: {description}.")?,
        MoveOutcome::Kept {
            description,
            reason,
        } => say!(
            "warning: {description} stays in {product}, and so runs twice: {reason:#}\n    \
             fix: remove it from {product}'s {settings_file}, or from hookwire.yaml"
        )?,
    }
    Ok(())
}
