//! `hookwire reload`: has the broker read its configuration again.
//!
//! The command succeeds only once the new configuration is in force and every connected gateway has
//! the new plan.

use anyhow::{Result, ensure};
use hookwire_home::Home;
use hookwire_proto::text::printable;
use hookwire_proto::v1::{ReloadRequest, ReloadResponse, Source};

use super::{
    client,
    output::{say, say_aside},
};
use crate::wording;

const AFTER_HELP: &str = "\
The command exits with 0 once every connected gateway has the new plan.

Example:
  hookwire reload --restart scanner";

#[derive(clap::Args, Default)]
#[command(after_help = AFTER_HELP)]
pub(super) struct Args {
    /// Also restart this plugin, as after a change to its code; may be repeated
    #[arg(long, value_name = "PLUGIN")]
    restart: Vec<String>,
}

pub(super) async fn run(home: &Home, args: Args) -> Result<()> {
    report(&request(home, args.restart).await?)
}

/// Returns the broker's response if the configuration is in force, and prints its warnings.
pub(super) async fn request(home: &Home, restart: Vec<String>) -> Result<ReloadResponse> {
    // A reload may rightly take long, and the broker limits each of its steps. So the call itself
    // has no time limit, and this check finds a broker that is frozen already.
    client::status(home).await?;

    let request = ReloadRequest { restart };
    let reloaded = match client::admin(home).await?.reload(request).await {
        Ok(response) => response.into_inner(),
        Err(status) => return Err(client::explain(&status)),
    };
    for warning in &reloaded.warnings {
        say_aside!("warning: {warning}");
    }
    ensure!(
        reloaded.errors.is_empty(),
        "the old configuration is still in force:\n{}",
        reloaded.errors.join("\n")
    );
    Ok(reloaded)
}

/// Prints what a reload has done, and fails if a plugin is down or a gateway lacks the new plan.
pub(super) fn report(reloaded: &ReloadResponse) -> Result<()> {
    say!("Reloaded.")?;
    say!("Started: {}", wording::list(&reloaded.started))?;
    say!("Stopped: {}", wording::list(&reloaded.stopped))?;
    say!("Canaries passed: {}", reloaded.canaries)?;

    ensure!(
        reloaded.failed_starts.is_empty(),
        "the new configuration is in force, but these plugins have not started. Repair them, or \
         run `hookwire rollback`:\n{}",
        reloaded.failed_starts.join("\n")
    );
    let lagging: Vec<String> = reloaded.lagging.iter().map(describe_gateway).collect();
    ensure!(
        lagging.is_empty(),
        "the new configuration is in force, but these gateways have not taken its plan, and so may \
         skip a new guard. See whether they are stopped:\n  {}",
        lagging.join("\n  ")
    );
    Ok(())
}

fn describe_gateway(source: &Source) -> String {
    let mut labels = Vec::new();
    for (name, value) in &source.labels {
        labels.push(format!("{name} {value}"));
    }
    printable(&format!("{} in {}", labels.join(", "), source.cwd))
}
