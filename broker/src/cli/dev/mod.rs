//! `hookwire dev`: runs one plugin against a throwaway broker, and shows all that passes between
//! the two.
//!
//! The plugin connects to `tap`, which passes each frame on and has `transcript` print it. The tap
//! also sees the plugin's `Hello` before any broker does, so `broker` can write a configuration that
//! fits the plugin's handlers. A *run* is one process of the plugin, with a fresh broker that gets
//! the events of `input`. `watch` starts the next run when a source file changes.

mod broker;
mod input;
mod process;
mod run;
mod tap;
mod transcript;
mod watch;

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Result, bail};
use serde_json::Value;
use tokio::signal::unix::{SignalKind, signal};

use self::{
    input::Input,
    run::{Ending, Finding},
    tap::Tap,
    watch::Watcher,
};
use super::{
    conformance::parse_time_limit, output::say, project::parse_settings, temporary_folder,
};

/// Stands for no deadline, so that a person can take their time in a debugger.
const SUSPENDED: Duration = Duration::from_secs(7 * 24 * 3600);

const AFTER_HELP: &str = "\
The plugin gets the hooks of ./hookwire-plugin.yaml, or else those for which it has handlers. After
the sample traffic, each line of standard input is sent as an event. When the input ends, the
command exits with 0, or with 1 if the plugin has failed.

Example:
  hookwire dev --replay events.jsonl -- python3 plugin.py";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub(super) struct Args {
    /// The program to run, and its arguments. Without one, you start the plugin, as in a debugger
    #[arg(last = true)]
    command: Vec<OsString>,
    /// Send the events in this file in place of the sample traffic, and then exit; - is standard input
    #[arg(long, value_name = "FILE")]
    replay: Option<PathBuf>,
    /// Go on after --replay, as after the sample traffic
    #[arg(long, requires = "replay")]
    watch: bool,
    /// Have the plugin decide this hook, if it does not name its own; may be repeated
    #[arg(long, default_value = "pre_tool_call")]
    hook: Vec<String>,
    /// The plugin's settings, as JSON
    #[arg(long, value_name = "JSON", value_parser = parse_settings)]
    config: Option<Value>,
    /// Show each event's whole payload
    #[arg(long)]
    payloads: bool,
    /// How long the program may take over one event
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = parse_time_limit)]
    deadline: Duration,
    /// How long the program may take to start, including any build
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = parse_time_limit)]
    start_within: Duration,
}

/// What all runs have in common.
struct Setup<'a> {
    args: Args,
    folder: &'a Path,
    /// The variables with which the plugin finds the tap.
    variables: Vec<(&'static str, String)>,
    deadline: Duration,
}

pub(super) async fn run(args: Args) -> Result<()> {
    // The plugin and the broker are in process groups of their own, so we end them at a signal.
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hang_up = signal(SignalKind::hangup())?;

    let folder = temporary_folder()?;
    let is_debugged = args.command.is_empty();
    let mut input = Input::open(args.replay.as_deref(), args.watch)?;
    let mut watcher = Watcher::new(&args.command, !is_debugged && input.goes_on()).await?;
    let mut tap = Tap::listen(folder.path())?;
    let setup = Setup {
        folder: folder.path(),
        variables: tap.variables(),
        deadline: if is_debugged {
            SUSPENDED
        } else {
            args.deadline
        },
        args,
    };
    if is_debugged {
        print_variables(&setup)?;
    }

    let mut finding = Finding::Incomplete;
    loop {
        let stop = async {
            tokio::select! {
                changed = watcher.next_change() => changed.map(Ending::Changed),
                _ = interrupt.recv() => Ok(Ending::Interrupted),
                _ = terminate.recv() => Ok(Ending::Interrupted),
                _ = hang_up.recv() => Ok(Ending::Interrupted),
            }
        };
        let ending = run::once(&setup, &mut tap, &mut input, stop, &mut finding).await?;
        match ending {
            Ending::Changed(path) => say!("\n{} has changed. Restarting.", path.display())?,
            Ending::Disconnected => say!("\nWaiting for the plugin to start again.")?,
            Ending::InputEnded | Ending::Interrupted => break,
        }
    }
    match finding {
        Finding::Passed => Ok(()),
        Finding::Failed => bail!("the plugin has failed; see above"),
        Finding::Incomplete => bail!("ended before the plugin had got all the events"),
    }
}

fn print_variables(setup: &Setup) -> Result<()> {
    say!("Start the plugin with these variables. Deadlines are suspended.\n")?;
    for (name, value) in &setup.variables {
        say!("export {name}={}", shlex::try_quote(value)?)?;
    }
    Ok(say!()?)
}
