//! `hookwire replay`: does one of three things with past events.
//!
//! | File | Job |
//! |---|---|
//! | `send.rs` | sends them to the broker, as a host would |
//! | `diff.rs` | with `--diff`, shows the decisions that a configuration would change |
//! | `backfill.rs` | with `--to`, gives them to one observer |
//! | `events.rs`, `file.rs` | reads them from the history, or from a file |

mod backfill;
mod diff;
mod events;
pub(super) mod file;
mod send;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::ArgGroup;
use hookwire_home::Home;

use self::events::Origin;
use super::{
    block_on,
    past::period::{SelectionArgs, TIMES},
};

const AFTER_HELP: &str = "\
A file is checked first. If a line is bad, nothing is sent.

Examples:
  hookwire replay --diff --history --since 7d --config new.yaml
  hookwire replay ~/.hookwire/data/audit/default/events.jsonl --to tracer";

#[derive(clap::Args)]
#[command(after_help = format!("{TIMES} {AFTER_HELP}"), group = ArgGroup::new("use"))]
pub(super) struct Args {
    /// An event file, plain or gzipped; or - for standard input
    #[arg(required_unless_present = "use", conflicts_with = "history")]
    file: Option<PathBuf>,
    /// Take the events from the history, for --diff or --to
    #[arg(long, requires = "use")]
    history: bool,
    #[command(flatten)]
    selection: SelectionArgs,
    /// Only show the recorded decisions that the configuration in force would change; no observer
    /// is told
    #[arg(long, group = "use")]
    diff: bool,
    /// With --diff, try this configuration in place of the running broker's
    #[arg(long, value_name = "FILE", requires = "diff", conflicts_with = "to")]
    config: Option<PathBuf>,
    /// Only give the events, as they were recorded, to this observer
    #[arg(long, value_name = "PLUGIN", group = "use")]
    to: Option<String>,
}

pub(super) fn run(home: &Home, args: Args) -> Result<()> {
    let origin = match args.file {
        Some(path) => {
            ensure!(
                args.selection == SelectionArgs::default(),
                "--profile, --session, --since and --until choose from the history; use them with \
                 --history, and without a file"
            );
            Origin::File(path)
        }
        None => {
            ensure!(args.history, "name an event file, or give --history");
            Origin::History(args.selection.selection()?)
        }
    };
    match (args.config, args.to, &origin) {
        (Some(config), ..) => diff::with_config(home, origin, &config),
        (_, Some(plugin), _) => block_on(backfill::run(home, origin, plugin)),
        (.., Origin::File(path)) if !args.diff => block_on(send::run(home, path)),
        _ => block_on(diff::with_running_broker(home, origin)),
    }
}
