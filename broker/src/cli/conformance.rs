//! `hookwire conformance`: runs the conformance kit against a program, and prints each result.
//!
//! The cases and their runner are in the `hookwire-conformance` crate.

use std::{ffi::OsString, io, path::PathBuf, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use hookwire_conformance::{CaseResult, Kit, Outcome, Subject, Suite, junit};
use hookwire_home::channel::{Connection, Tls};
use tokio::signal::unix::{SignalKind, signal};

use super::output::say;

const AFTER_HELP: &str = "\
The command exits with 1 if a case fails.

Example:
  hookwire conformance -- node plugin.mjs";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub(super) struct Args {
    /// The program to launch, and its arguments
    #[arg(last = true, required_unless_present = "address")]
    command: Vec<OsString>,
    /// Dial a plugin that is a server instead, with any HOOKWIRE_TOKEN and HOOKWIRE_TLS_* variables
    #[arg(long, conflicts_with = "command")]
    address: Option<String>,
    /// What the program is: any plugin, an SDK's scripted test plugin, or a scripted gateway
    #[arg(long, default_value = "plugin", value_parser = suite_parser())]
    suite: Suite,
    /// Only the cases whose names start with this; may be repeated
    #[arg(long, value_name = "NAME")]
    only: Vec<String>,
    /// The plugin's `config`, as JSON
    #[arg(long, value_name = "JSON", default_value = "{}", value_parser = check_json)]
    config: String,
    /// Give the program a loopback address, as `transport: tcp` does
    #[arg(long)]
    tcp: bool,
    /// Show the frames of each case
    #[arg(long)]
    trace: bool,
    /// Also write the results to this file, as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// How long the program may take to start
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = parse_time_limit)]
    start_within: Duration,
    /// How long the program may take over anything else
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = parse_time_limit)]
    patience: Duration,
}

fn suite_parser() -> impl TypedValueParser<Value = Suite> {
    PossibleValuesParser::new(["plugin", "sdk", "gateway"]).map(|name| match name.as_str() {
        "sdk" => Suite::Sdk,
        "gateway" => Suite::Gateway,
        _ => Suite::Plugin,
    })
}

/// Returns `text` unchanged, provided that it is JSON.
fn check_json(text: &str) -> serde_json::Result<String> {
    text.parse::<serde_json::Value>()?;
    Ok(text.to_owned())
}

pub(super) fn parse_time_limit(text: &str) -> Result<Duration> {
    let limit = humantime::parse_duration(text)?;
    ensure!(limit.as_secs() <= 3600, "the limit is 1h");
    Ok(limit)
}

pub(super) async fn run(args: Args) -> Result<()> {
    let subject = match args.address {
        Some(address) => {
            let token = std::env::var("HOOKWIRE_TOKEN").unwrap_or_default();
            Subject::Server(Connection::new(address, token).tls(Tls::from_env()?))
        }
        None => Subject::Command(args.command),
    };
    let mut kit = Kit::new(subject, args.suite);
    kit.only = args.only;
    kit.config = args.config;
    kit.tcp = args.tcp;
    kit.start_within = args.start_within;
    kit.patience = args.patience;

    let mut printer = Printer {
        shows_frames: args.trace,
        has_seen_failure: false,
        printed: Ok(()),
    };
    // The program is in a process group of its own, which a signal to us does not reach. Catching
    // the signal drops the kit's future, and that ends the program.
    let mut terminate = signal(SignalKind::terminate())?;
    let results = tokio::select! {
        results = kit.run(|result| printer.print(result)) => results?,
        _ = tokio::signal::ctrl_c() => bail!("interrupted"),
        _ = terminate.recv() => bail!("terminated"),
    };

    // The file is written even if printing has failed.
    if let Some(path) = &args.junit {
        std::fs::write(path, junit(&results))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    printer.printed?;
    summarise(&results)
}

/// Prints each result as it arrives.
struct Printer {
    shows_frames: bool,
    has_seen_failure: bool,
    /// The first error in printing. The cases go on after it, but nothing more is printed.
    printed: io::Result<()>,
}

impl Printer {
    fn print(&mut self, result: &CaseResult) {
        // If a program does not start, all later cases are skipped, and would bury the cause.
        let is_noise = self.has_seen_failure && matches!(result.outcome, Outcome::Skipped(_));
        self.has_seen_failure |= result.is_failure();
        if is_noise || self.printed.is_err() {
            return;
        }
        self.printed = if self.shows_frames {
            say!("{result:#}")
        } else {
            say!("{result}")
        };
    }
}

/// Prints the totals, and fails if any case has failed.
fn summarise(results: &[CaseResult]) -> Result<()> {
    let passed = results
        .iter()
        .filter(|result| matches!(result.outcome, Outcome::Passed))
        .count();
    let failed = results.iter().filter(|result| result.is_failure()).count();
    let skipped = results.len() - passed - failed;
    say!("\n{passed} passed, {failed} failed, {skipped} skipped.")?;
    ensure!(
        failed == 0,
        "it does not conform; to see a case's frames, add `--trace --only NAME`"
    );
    Ok(())
}
