//! `hookwire check`.

use std::{io::Write, path::PathBuf};

use anyhow::Result;
use hookwire_sdk::Home;

use super::table::{self, row};
use crate::Config;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  hookwire check ./staging/hookwire.yaml")]
pub(super) struct Args {
    /// The file, if it is not the home's hookwire.yaml
    file: Option<PathBuf>,
}

pub(super) fn run(home: &Home, args: Args) -> Result<()> {
    let path = std::path::absolute(args.file.unwrap_or_else(|| home.config_file()))?;
    let config = Config::load(&path)?;
    crate::ingress::check_paths(home)?;
    config.warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));

    let mut rows = vec![row!["PROFILE", "PLUGIN", "HOOK", "ROLE", "DEADLINE", "ON FAILURE", "TOOLS"]];
    let every_profile = config.every_profile.iter().map(|plugins| ("*", plugins));
    for (profile, plugins) in
        every_profile.chain(config.profiles.iter().map(|(name, plugins)| (name.as_str(), plugins)))
    {
        rows.extend(plugins.is_empty().then(|| row![profile, "(none)"]));
        for it in plugins.iter().flat_map(|plugin| &plugin.subscriptions) {
            let (deadline, on_failure) = match it.roles.decides() {
                true => (format!("{:?}", it.deadline), if it.interest.fail_closed { "block" } else { "skip" }),
                false => ("-".to_owned(), "-"),
            };
            let (roles, tools) = (it.roles.names().join(","), it.interest.tools.join(","));
            rows.push(row![profile, it.interest.plugin, it.hook, roles, deadline, on_failure, tools]);
        }
    }
    table::print(&rows)?;
    Ok(writeln!(std::io::stdout(), "\n{} is valid.", path.display())?)
}
