//! `hookwire tail`: follows decisions and events as they happen.
//!
//! The broker never waits for this command. If the command falls behind, the broker skips events
//! and says how many.

use std::io::{self, Write};

use anyhow::{Result, bail};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use hookwire_home::Home;
use hookwire_proto::text::printable;
use hookwire_proto::{
    catalogue::Catalogue,
    json, names,
    v1::{Event, TailRequest, Verdict},
};
use hookwire_sdk::event_file;
use jiff::Timestamp;

use super::{
    client,
    output::{say, say_aside},
};
use crate::wording;

const AFTER_HELP: &str = "\
Each filter may be repeated. Times are in UTC.

Example:
  hookwire tail --profile work --verdict block";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub(super) struct Args {
    /// Only this profile
    #[arg(long)]
    profile: Vec<String>,
    /// Only this hook
    #[arg(long)]
    hook: Vec<String>,
    /// Only decisions in which this plugin took part
    #[arg(long)]
    plugin: Vec<String>,
    /// Only decisions with this verdict
    #[arg(long, value_parser = verdict_parser())]
    verdict: Vec<Verdict>,
    /// Show payloads and messages too; they may hold secrets
    #[arg(long)]
    payloads: bool,
    /// Print the lines of an event file
    #[arg(long)]
    json: bool,
}

fn verdict_parser() -> impl TypedValueParser<Value = Verdict> {
    PossibleValuesParser::new(["allow", "ask", "block"])
        .map(|name| Verdict::named(&name).unwrap_or_default())
}

pub(super) async fn run(home: &Home, args: Args) -> Result<()> {
    warn_of_unknown_names(home, &args).await?;
    let request = TailRequest {
        profiles: args.profile,
        hooks: args.hook,
        plugins: args.plugin,
        verdicts: args.verdict.into_iter().map(i32::from).collect(),
        payloads: args.payloads,
    };
    let mut admin = client::admin(home).await?;
    let mut responses = client::answer(client::ANSWER_TIMEOUT, admin.tail(request)).await?;
    say_aside!("Following. Only events that some plugin wants reach the broker.");

    loop {
        let response = match responses.message().await {
            Ok(Some(response)) => response,
            Ok(None) => bail!("the broker has stopped"),
            Err(status) => return Err(client::explain(&status)),
        };
        match response.event {
            Some(event) if args.json => write!(io::stdout(), "{}", event_file::event_line(&event))?,
            Some(event) => say!("{}", printable(&describe(&event)))?,
            None => say_aside!(
                "{} events were skipped, because this output was read too slowly",
                response.missed
            ),
        }
    }
}

/// Warns of filters that match nothing, because a misspelt filter would look like silence.
async fn warn_of_unknown_names(home: &Home, args: &Args) -> Result<()> {
    let status = client::status(home).await?;
    let mut profiles = Vec::new();
    let mut plugins = Vec::new();
    let mut hooks = Vec::new();
    for profile in &status.profiles {
        profiles.push(profile.name.as_str());
        for plugin in &profile.plugins {
            plugins.push(plugin.name.as_str());
            hooks.extend(plugin.hooks.iter().map(|hook| hook.hook.as_str()));
        }
    }
    hooks.extend(Catalogue::bundled().hooks.keys().map(String::as_str));

    warn_unless_known("profile", &args.profile, &profiles);
    warn_unless_known("plugin", &args.plugin, &plugins);
    warn_unless_known("hook", &args.hook, &hooks);
    Ok(())
}

fn warn_unless_known(kind: &str, wanted: &[String], known: &[&str]) {
    for name in wanted {
        if !known.contains(&name.as_str()) {
            let warning = names::unknown(kind, name, known.iter().copied());
            say_aside!("warning: {warning}");
        }
    }
}

/// Describes an event in one line.
fn describe(event: &Event) -> String {
    let time = Timestamp::from_nanosecond(event.time_unix_nano.into()).unwrap_or_default();
    let mut parts = vec![
        time.strftime("%T%.3f").to_string(),
        event.profile.clone(),
        event.hook.clone(),
        event.tool.clone(),
    ];
    if event.synthetic {
        parts.push(format!("synthetic ({})", event.close_reason));
    }

    if let Some(decision) = &event.decision {
        let would = if decision.shadow { "would " } else { "" };
        let verdict = decision.verdict().name().unwrap_or("unknown");
        parts.push(format!("{would}{verdict}"));
        if !decision.steps.is_empty() {
            parts.push(format!("[{}]", wording::steps(decision)));
        }
        parts.push(decision.message.clone());
    }

    for (name, value) in &event.payload {
        parts.push(format!("{name}={}", json::embeddable(value)));
    }
    for name in &event.omitted_fields {
        parts.push(format!("{name}=…"));
    }
    parts.retain(|part| !part.is_empty());
    parts.join("  ")
}
