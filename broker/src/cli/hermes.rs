//! `hookwire hermes`.

use std::{
    fs,
    io::{self, Write},
    os::unix::fs::MetadataExt,
    path::Path,
};

use anyhow::{Context, Result, ensure};
use hookwire_proto::{names, v1::Plan};
use hookwire_sdk::{Home, gateway::saved_plan};

use super::{
    client, import,
    table::{self, row},
};
use crate::{
    Config,
    hermes::{Hermes, plugin_list},
};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Add the bridge to a Hermes profile's plugins; the broker must be running
    #[command(after_help = "Example:\n  hookwire hermes enable --all")]
    Enable(Which),
    /// Remove the bridge from a Hermes profile's plugins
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

pub(super) async fn run(home: &Home, command: Command) -> Result<()> {
    // A broken or missing hookwire.yaml must not stand in the way of switching the bridge off.
    let hermes = Config::load(&home.config_file())
        .map_or_else(|_| Hermes::find(None, &crate::config::environment()), |it| it.hermes);

    let all = hermes.profiles().context("cannot list Hermes's profiles")?;
    ensure!(
        !all.is_empty(),
        "there is no Hermes home at {}; run Hermes once, or set HERMES_HOME",
        hermes.root.display()
    );
    let which = match &command {
        Command::Enable(which) | Command::Disable(which) => which,
        Command::Import(args) => return import::run(&hermes, &all, args).await,
    };
    let chosen = if which.all { all.clone() } else { vec![which.profile.clone().unwrap_or(hermes.current.clone())] };
    ensure!(all.contains(&chosen[0]), names::unknown("Hermes profile", &chosen[0], all.iter().map(String::as_str)));

    let plan = match command {
        Command::Enable(_) => {
            Some(save_plan(home).await.context("nothing was changed, as Hermes's tools would be blocked")?)
        }
        _ => None,
    };
    let (mut rows, mut failures) = (Vec::new(), 0);
    for profile in &all {
        let outcome = match chosen
            .contains(profile)
            .then(|| edit(&hermes.profile_home(profile).join("config.yaml"), plan.is_some()))
        {
            None => "left as it is; --all includes it".to_owned(),
            Some(Ok(())) => {
                plan.as_ref().map_or("disabled".to_owned(), |plan| format!("enabled{}", caveat(plan, profile)))
            }
            Some(Err(error)) => {
                failures += 1;
                format!("failed: {error:#}")
            }
        };
        rows.push(row![profile, outcome]);
    }
    table::print(&rows)?;
    ensure!(failures == 0, "{failures} of the profiles could not be changed");
    let needs = match plan {
        Some(_) => {
            format!(" It needs the Python package hookwire, and must find this broker at {}.", home.path().display())
        }
        None => String::new(),
    };
    Ok(writeln!(io::stdout(), "\nRestart Hermes's gateway for this to take effect.{needs}")?)
}

/// So that even Hermes's first process knows what must block, should the broker then be away.
async fn save_plan(home: &Home) -> Result<Plan> {
    let plan = client::gateway(home, "hermes").await?.plan().context("the broker sent no plan")?;
    saved_plan::save(home, &plan).context("cannot save the plan")?;
    Ok(Plan::clone(&plan))
}

fn caveat(plan: &Plan, profile: &str) -> &'static str {
    let is_refused = plan.unlisted_profile.iter().flat_map(|it| it.hooks.values()).any(|hook| !hook.refusal.is_empty());
    match (plan.profiles.contains_key(profile), is_refused) {
        (true, _) => "",
        (false, true) => ", but not listed in hookwire.yaml, so its guarded hooks will be blocked",
        (false, false) => ", but not listed in hookwire.yaml",
    }
}

fn edit(path: &Path, enable: bool) -> Result<()> {
    let source = match fs::read_to_string(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
        read => read.with_context(|| format!("cannot read {}", path.display()))?,
    };
    let mut edited = plugin_list::set(&source, "enabled", enable);
    if enable {
        edited = edited.and_then(|edited| plugin_list::set(&edited, "disabled", false));
    }
    let edited = edited.with_context(|| path.display().to_string())?;
    if edited != source {
        replace(path, &edited).with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

/// Replaces a file in one step, through any link, and keeps its owner and permissions.
fn replace(path: &Path, text: &str) -> io::Result<()> {
    let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let folder = path.parent().ok_or(io::ErrorKind::NotFound)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(text.as_bytes())?;
    let (old, new) = (path.metadata().ok(), file.as_file().metadata()?);
    let owner = old.clone().map_or_else(|| folder.metadata(), Ok)?;
    if new.uid() != owner.uid() || old.as_ref().is_some_and(|old| old.gid() != new.gid()) {
        std::os::unix::fs::fchown(&file, Some(owner.uid()), Some(owner.gid()))?;
    }
    old.map_or(Ok(()), |old| file.as_file().set_permissions(old.permissions()))?;
    file.as_file().sync_all()?;
    file.persist(path).map(drop).map_err(|failed| failed.error)
}
