//! `hookwire tail`.

use std::io::{self, Write};

use anyhow::{Result, bail};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use hookwire_proto::{
    catalogue::Catalogue,
    json, names,
    v1::{Event, TailRequest, Verdict},
};
use hookwire_sdk::{Home, event_file};

use super::client;
use crate::{launch::printable, wording};

#[derive(clap::Args)]
#[command(
    after_help = "Each filter may be repeated. Times are in UTC.\n\nExample:\n  hookwire tail --profile work --verdict block"
)]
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
    #[arg(long, value_parser = PossibleValuesParser::new(["allow", "ask", "block"]).map(|name| verdict(&name)))]
    verdict: Vec<i32>,
    /// Show payloads and messages too; they may hold secrets
    #[arg(long)]
    payloads: bool,
    /// Print the lines of an event file
    #[arg(long)]
    json: bool,
}

fn verdict(name: &str) -> i32 {
    Verdict::named(name).unwrap_or_default().into()
}

pub(super) async fn run(home: &Home, args: Args) -> Result<()> {
    warn_of_unknown_names(home, &args).await?;
    let request = TailRequest {
        profiles: args.profile,
        hooks: args.hook,
        plugins: args.plugin,
        verdicts: args.verdict,
        payloads: args.payloads,
    };
    let mut feed =
        client::answer(client::PATIENCE, client::admin(home).await?.tail(request)).await?;
    eprintln!("Following. Only events that some plugin wants reach the broker.");
    while let Some(response) = feed
        .message()
        .await
        .map_err(|status| client::refusal(&status))?
    {
        match response.event {
            Some(event) if args.json => write!(io::stdout(), "{}", event_file::event_line(&event))?,
            Some(event) => writeln!(io::stdout(), "{}", printable(&line(&event)))?,
            None => eprintln!(
                "{} events were passed over, as this was read too slowly",
                response.missed
            ),
        }
    }
    bail!("the broker has stopped")
}

/// A misspelt filter would look like silence.
async fn warn_of_unknown_names(home: &Home, args: &Args) -> Result<()> {
    let profiles = client::status(home).await?.profiles;
    let plugins = profiles.iter().flat_map(|profile| &profile.plugins);
    let hooks = plugins
        .clone()
        .flat_map(|plugin| &plugin.hooks)
        .map(|it| &it.hook)
        .chain(Catalogue::bundled().hooks.keys());
    let kinds: [(_, _, Vec<_>); 3] = [
        (
            "profile",
            &args.profile,
            profiles.iter().map(|profile| &profile.name).collect(),
        ),
        (
            "plugin",
            &args.plugin,
            plugins.map(|plugin| &plugin.name).collect(),
        ),
        ("hook", &args.hook, hooks.collect()),
    ];
    for (kind, wanted, known) in kinds {
        for name in wanted.iter().filter(|name| !known.contains(name)) {
            eprintln!(
                "warning: {}",
                names::unknown(kind, name, known.iter().map(|it| it.as_str()))
            );
        }
    }
    Ok(())
}

fn line(event: &Event) -> String {
    let time = jiff::Timestamp::from_nanosecond(event.time_unix_nano.into())
        .unwrap_or_default()
        .strftime("%T%.3f");
    let mut parts = vec![
        time.to_string(),
        event.profile.clone(),
        event.hook.clone(),
        event.tool.clone(),
    ];
    parts.extend(
        event
            .synthetic
            .then(|| format!("synthetic ({})", event.close_reason)),
    );
    if let Some(decision) = &event.decision {
        let would = if decision.shadow { "would " } else { "" };
        parts.push(format!(
            "{would}{}",
            decision.verdict().name().unwrap_or("unknown")
        ));
        parts.extend(
            (!decision.steps.is_empty()).then(|| format!("[{}]", wording::steps(decision))),
        );
        parts.push(decision.message.clone());
    }
    parts.extend(
        event
            .payload
            .iter()
            .map(|(name, text)| format!("{name}={}", json::embeddable(text))),
    );
    parts.extend(event.omitted_fields.iter().map(|name| format!("{name}=…")));
    parts.retain(|part| !part.is_empty());
    parts.join("  ")
}
