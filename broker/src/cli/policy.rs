//! `hookwire policy show`: prints the presets' rules, as YAML that could stand under `rules`.

use anyhow::{Context, Result};
use hookwire_plugins::{PRESETS, Preset};
use hookwire_proto::names;

use super::output::say;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Print the rules of the presets
    #[command(after_help = "Example:\n  hookwire policy show git")]
    Show {
        /// The presets to print, if not all
        presets: Vec<String>,
    },
}

pub(super) fn run(Command::Show { presets: names }: Command) -> Result<()> {
    let mut presets: Vec<&Preset> = names.iter().map(|name| find(name)).collect::<Result<_>>()?;
    if presets.is_empty() {
        presets.extend(PRESETS);
    }
    let texts: Vec<&str> = presets
        .iter()
        .map(|preset| preset.rules.trim_end())
        .collect();
    say!("{}", texts.join("\n\n"))?;
    Ok(())
}

fn find(name: &str) -> Result<&'static Preset> {
    let found = PRESETS.iter().find(|preset| preset.name == name);
    found.with_context(|| names::unknown("preset", name, PRESETS.iter().map(|it| it.name)))
}
