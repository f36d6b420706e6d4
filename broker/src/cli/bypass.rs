//! `hookwire bypass`.

use std::{
    io::{self, Write},
    time::Duration,
};

use anyhow::Result;
use hookwire_proto::v1::BypassRequest;
use hookwire_sdk::Home;

use super::client;

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  hookwire bypass scanner --profile work --for 10m --reason 'it blocks its own repair'"
)]
pub(super) struct Args {
    /// The plugin that is not to be asked
    plugin: String,
    /// The one profile in which that holds
    #[arg(long)]
    profile: String,
    /// How long, up to a day
    #[arg(long = "for", value_name = "TIME", value_parser = humantime::parse_duration, required_unless_present = "end")]
    time: Option<Duration>,
    /// Why, for the log and for `hookwire status`
    #[arg(long, required_unless_present = "end")]
    reason: Option<String>,
    /// End the bypass now
    #[arg(long, conflicts_with = "time")]
    end: bool,
}

pub(super) async fn run(home: &Home, args: Args) -> Result<()> {
    let (whose, seconds) = (
        format!("{}/{}", args.profile, args.plugin),
        args.time.unwrap_or_default().as_secs_f64().ceil(),
    );
    let request = BypassRequest {
        plugin: args.plugin,
        profile: args.profile,
        seconds: seconds as u32,
        reason: args.reason.unwrap_or_default(),
    };
    client::answer(client::PATIENCE, client::admin(home).await?.bypass(request)).await?;
    let outcome = match args.time.filter(|time| !time.is_zero()) {
        Some(time) => format!(
            "is bypassed for {}. To end that sooner, use --end",
            humantime::format_duration(time)
        ),
        None => "is asked again".to_owned(),
    };
    Ok(writeln!(io::stdout(), "{whose} {outcome}.")?)
}
