//! `hookwire bypass`: has the broker stop asking one plugin in one profile, for a limited time.

use std::time::Duration;

use anyhow::Result;
use hookwire_home::Home;
use hookwire_proto::v1::BypassRequest;

use super::{client, output::say};

const AFTER_HELP: &str = "\
Example:
  hookwire bypass scanner --profile work --for 10m --reason 'it blocks its own repair'";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub(super) struct Args {
    /// The plugin that is not to be asked
    plugin: String,
    /// The one profile in which the plugin is bypassed
    #[arg(long)]
    profile: String,
    /// How long the bypass lasts, up to a day
    #[arg(
        long = "for",
        value_name = "TIME",
        value_parser = humantime::parse_duration,
        required_unless_present = "end"
    )]
    time: Option<Duration>,
    /// The reason, for the log and for `hookwire status`
    #[arg(long, required_unless_present = "end")]
    reason: Option<String>,
    /// End the bypass now
    #[arg(long, conflicts_with = "time")]
    end: bool,
}

pub(super) async fn run(home: &Home, args: Args) -> Result<()> {
    let sidecar = format!("{}/{}", args.profile, args.plugin);
    // A time of zero ends a bypass, so a fraction of a second is rounded up.
    let time = args.time.unwrap_or(Duration::ZERO);
    let request = BypassRequest {
        plugin: args.plugin,
        profile: args.profile,
        seconds: time.as_secs_f64().ceil() as u32,
        reason: args.reason.unwrap_or_default(),
    };
    let mut admin = client::admin(home).await?;
    client::answer(client::ANSWER_TIMEOUT, admin.bypass(request)).await?;

    if time.is_zero() {
        say!("{sidecar} is asked again.")?;
    } else {
        let time = humantime::format_duration(time);
        say!("{sidecar} is bypassed for {time}. To end that sooner, use --end.")?;
    }
    Ok(())
}
