//! `hookwire conformance`.

use std::{
    ffi::OsString,
    io::{self, Write},
    path::PathBuf,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use hookwire_conformance::{Kit, Outcome, Subject, Suite, junit};
use hookwire_sdk::{Connection, channel::Tls};
use tokio::signal::unix::{SignalKind, signal};

#[derive(clap::Args)]
#[command(
    after_help = "It exits 1 if a case fails.\n\nExample:\n  hookwire conformance -- node plugin.mjs"
)]
pub(super) struct Args {
    /// The program to launch, and its arguments
    #[arg(last = true, required_unless_present = "address")]
    command: Vec<OsString>,
    /// Dial a plugin that is a server instead, with any HOOKWIRE_TOKEN and HOOKWIRE_TLS_* variables
    #[arg(long, conflicts_with = "command")]
    address: Option<String>,
    /// What the program is: any plugin, an SDK's scripted test plugin, or a scripted gateway
    #[arg(long, default_value = "plugin", value_parser = PossibleValuesParser::new(["plugin", "sdk", "gateway"]).map(|name| suite(&name)))]
    suite: Suite,
    /// Only the cases whose names start with this; may be repeated
    #[arg(long, value_name = "NAME")]
    only: Vec<String>,
    /// The plugin's `config`, as JSON
    #[arg(long, value_name = "JSON", default_value = "{}", value_parser = |text: &str| text.parse::<serde_json::Value>().map(|_| text.to_owned()))]
    config: String,
    /// Give it a loopback address, as `transport: tcp` does
    #[arg(long)]
    tcp: bool,
    /// Show the frames of each case
    #[arg(long)]
    trace: bool,
    /// Also write the results to this file, as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// How long it may take to start
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = limit)]
    start_within: Duration,
    /// How long it may take over anything else
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = limit)]
    patience: Duration,
}

fn suite(name: &str) -> Suite {
    match name {
        "sdk" => Suite::Sdk,
        "gateway" => Suite::Gateway,
        _ => Suite::Plugin,
    }
}

fn limit(text: &str) -> Result<Duration> {
    Some(humantime::parse_duration(text)?)
        .filter(|time| time.as_secs() <= 3600)
        .context("the most is 1h")
}

pub(super) async fn run(args: Args) -> Result<()> {
    let token = std::env::var("HOOKWIRE_TOKEN").unwrap_or_default();
    let subject = match args.address {
        Some(address) => Subject::Server(Connection::new(address, token).tls(Tls::from_env()?)),
        None => Subject::Command(args.command),
    };
    let mut kit = Kit::new(subject, args.suite);
    (kit.only, kit.config, kit.tcp) = (args.only, args.config, args.tcp);
    (kit.start_within, kit.patience) = (args.start_within, args.patience);

    let (mut printed, mut has_failed, mut terminate) =
        (Ok(()), false, signal(SignalKind::terminate())?);
    let cases = kit.run(|result| {
        // A program that does not start has all but one case skipped, which would bury the cause.
        if printed.is_ok() && !(has_failed && matches!(result.outcome, Outcome::Skipped(_))) {
            printed = if args.trace {
                writeln!(io::stdout(), "{result:#}")
            } else {
                writeln!(io::stdout(), "{result}")
            };
        }
        has_failed |= result.is_failure();
    });
    // The program is in a process group of its own, and ends only if the kit is dropped.
    let results = tokio::select! {
        results = cases => results?,
        _ = tokio::signal::ctrl_c() => bail!("interrupted"),
        _ = terminate.recv() => bail!("terminated"),
    };
    if let Some(path) = &args.junit {
        std::fs::write(path, junit(&results))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    printed?;
    let passed = results
        .iter()
        .filter(|it| matches!(it.outcome, Outcome::Passed))
        .count();
    let failed = results.iter().filter(|it| it.is_failure()).count();
    writeln!(
        io::stdout(),
        "\n{passed} passed, {failed} failed, {} skipped.",
        results.len() - passed - failed
    )?;
    ensure!(
        failed == 0,
        "it does not conform; to see a case's frames, add `--trace --only NAME`"
    );
    Ok(())
}
