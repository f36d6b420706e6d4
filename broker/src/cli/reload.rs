//! `hookwire reload`.

use std::io::{self, Write};

use anyhow::{Result, ensure};
use hookwire_proto::v1::{ReloadRequest, Source};
use hookwire_sdk::Home;

use super::client;
use crate::launch::printable;

#[derive(clap::Args)]
#[command(
    after_help = "It exits 0 once every connected gateway has the new plan.\n\nExample:\n  hookwire reload --restart scanner"
)]
pub(super) struct Args {
    /// Also launch this plugin anew, as after a change to its code; may be repeated
    #[arg(long, value_name = "PLUGIN")]
    restart: Vec<String>,
}

pub(super) async fn run(home: &Home, args: Args) -> Result<()> {
    // A reload has limits of its own, so only a broker that is frozen now is given up on.
    client::status(home).await?;
    let reloaded = client::admin(home)
        .await?
        .reload(ReloadRequest {
            restart: args.restart,
        })
        .await;
    let reloaded = reloaded
        .map_err(|status| client::refusal(&status))?
        .into_inner();
    reloaded
        .warnings
        .iter()
        .for_each(|warning| eprintln!("warning: {warning}"));
    ensure!(
        reloaded.errors.is_empty(),
        "the old configuration is still in force:\n{}",
        reloaded.errors.join("\n")
    );

    let list = |names: &[String]| {
        if names.is_empty() {
            "none".to_owned()
        } else {
            names.join(", ")
        }
    };
    let (started, stopped, canaries) = (
        list(&reloaded.started),
        list(&reloaded.stopped),
        reloaded.canaries,
    );
    writeln!(
        io::stdout(),
        "Reloaded.\nStarted: {started}\nStopped: {stopped}\nCanaries passed: {canaries}"
    )?;
    let describe = |source: &Source| {
        let labels: Vec<_> = source
            .labels
            .iter()
            .map(|(name, value)| format!("{name} {value}"))
            .collect();
        printable(&format!("{} in {}", labels.join(", "), source.cwd))
    };
    ensure!(
        reloaded.lagging.is_empty(),
        "the new configuration is in force, but these gateways have not taken its plan, and so may skip a new guard. \
         See whether they are stopped:\n  {}",
        reloaded
            .lagging
            .iter()
            .map(describe)
            .collect::<Vec<_>>()
            .join("\n  ")
    );
    Ok(())
}
