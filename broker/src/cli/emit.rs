//! `hookwire emit`: sends one event to the broker, and prints the decision.
//!
//! The event takes the same path as a host's, so real guards judge it and real observers get it.

use std::{
    borrow::Cow,
    fs::File,
    io::{self, Read},
};

use anyhow::{Context, Result, anyhow, ensure};
use hookwire_home::Home;
use hookwire_proto::text::printable;
use hookwire_proto::{
    Payload, json,
    v1::{Consideration, DecideRequest, Decision, Event},
    wire,
};
use hookwire_sdk::event_file;
use prost::Message;
use serde_json::value::RawValue;

use super::{
    client::DecisionClient,
    output::{print_json, say, say_aside},
    table::{self, Row, row},
};
use crate::wording;

const TOO_LARGE: &str = "the payload is too large: the limit is 32 MiB";

const AFTER_HELP: &str = r#"The command exits with 0 if the broker gives any verdict, even a block.

Example:
  hookwire emit pre_tool_call --profile default --payload '{"tool_name": "terminal", "args": {"command": "ls"}}'"#;

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub(super) struct Args {
    /// The hook, such as pre_tool_call
    hook: String,
    /// The profile that the event belongs to
    #[arg(long)]
    profile: String,
    /// A JSON object; or @FILE to read one; or - for standard input
    #[arg(long, default_value = "{}")]
    payload: String,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Show every plugin that was considered, why it was or was not called, what it said, how
    /// long it took, and the facts that its rules saw
    #[arg(long)]
    explain: bool,
}

/// The output of `--json`. Scripts depend on the names of the fields.
#[derive(serde::Serialize)]
struct Summary<'a> {
    verdict: &'a str,
    message: Option<&'a str>,
    cause: Option<&'a str>,
    value: Option<Cow<'a, RawValue>>,
    context: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    rule: Option<&'a str>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    shadow_rules: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    bypassed: Vec<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    explanation: Option<&'a [Consideration]>,
}

impl<'a> Summary<'a> {
    fn of(decision: &'a Decision) -> Self {
        let bypassed = decision.steps.iter().filter(|step| step.bypassed);
        Self {
            verdict: decision.verdict().name().unwrap_or_default(),
            message: non_empty(&decision.message),
            cause: non_empty(&decision.cause),
            value: decision.value.as_deref().map(json::embeddable),
            context: decision.context.as_deref(),
            rule: non_empty(&decision.rule),
            shadow_rules: decision.describe_shadow_rules(),
            bypassed: bypassed.map(|step| step.plugin.as_str()).collect(),
            explanation: None,
        }
    }
}

pub(super) async fn run(home: &Home, args: Args) -> Result<()> {
    let event = Event {
        payload: read_payload(&args.payload)?,
        ..Event::new(args.hook, args.profile)
    };
    ensure!(event.encoded_len() <= wire::MAX_EVENT_BYTES, TOO_LARGE);
    // Guards allow such a call, which must not pass for their verdict on a command in it.
    if event.hook == "pre_tool_call" && !event.payload.contains_key("tool_name") {
        say_aside!(
            r#"warning: the payload names no tool; a host sends {{"tool_name": "terminal", "args": {{"command": "ls"}}}}"#
        );
    }

    let options = DecideRequest {
        explain: args.explain,
        ..DecideRequest::default()
    };
    let mut broker = DecisionClient::connect(home, "emit").await?;
    let decided = broker.decide(event, options).await?;

    let mut summary = Summary::of(&decided.decision);
    if args.explain {
        summary.explanation = Some(&decided.explanation);
    }
    if args.json {
        print_json(&summary)?;
        return Ok(());
    }
    print_decision(&decided.decision, &summary)?;
    if let Some(explanation) = summary.explanation {
        print_explanation(explanation)?;
    }
    Ok(())
}

/// Reads the payload from where the value of `--payload` says.
fn read_payload(argument: &str) -> Result<Payload> {
    let source: Box<dyn Read> = if let Some(path) = argument.strip_prefix('@') {
        Box::new(File::open(path).with_context(|| format!("cannot read {path}"))?)
    } else if argument == "-" {
        Box::new(io::stdin())
    } else {
        Box::new(argument.as_bytes())
    };

    let mut text = Vec::new();
    source
        .take(wire::MAX_FRAME_BYTES as u64)
        .read_to_end(&mut text)
        .context("cannot read the payload")?;
    ensure!(text.len() < wire::MAX_FRAME_BYTES, TOO_LARGE);
    event_file::read_payload(&text).map_err(|reason| anyhow!("the payload {reason}"))
}

fn print_decision(decision: &Decision, summary: &Summary) -> io::Result<()> {
    let mut rows = vec![row!["verdict:", summary.verdict]];
    let details = [
        ("plugin:", non_empty(&decision.decided_by)),
        ("rule:", summary.rule),
        ("cause:", summary.cause),
        ("message:", summary.message),
        ("value:", summary.value.as_deref().map(RawValue::get)),
        ("context:", summary.context),
    ];
    for (label, text) in details {
        if let Some(text) = text {
            rows.push(row![label, printable(text)]);
        }
    }

    for step in &decision.steps {
        if !step.failure.is_empty() {
            let failure = format!("{} ({})", step.plugin, step.failure);
            rows.push(row!["failed:", failure]);
        }
    }
    for rule in &summary.shadow_rules {
        rows.push(row!["shadow:", printable(rule)]);
    }
    for plugin in &summary.bypassed {
        rows.push(row!["bypassed:", plugin]);
    }
    table::print(&rows)
}

fn print_explanation(explanation: &[Consideration]) -> io::Result<()> {
    say!()?;
    if explanation.is_empty() {
        return say!("No plugin is configured for this profile, or for any other.");
    }

    let mut rows = vec![row!["PLUGIN", "ROLE", "OUTCOME", "TOOK", "WHY"]];
    for considered in explanation {
        rows.push(row![
            considered.plugin,
            table::roles(&considered.roles, considered.shadow),
            considered.outcome.replace('_', " "),
            table::or_dash(considered.duration_micros.map(wording::micros)),
            printable(&considered.detail)
        ]);
    }
    table::print(&rows)?;

    for considered in explanation.iter().filter(|it| !it.facts.is_empty()) {
        say!("\nWhat {} saw:", considered.plugin)?;
        table::print(&fact_rows(considered))?;
    }
    Ok(())
}

/// Returns a row for each fact. A list of objects, such as commands, gets a row for each object.
fn fact_rows(considered: &Consideration) -> Vec<Row> {
    let mut rows = Vec::new();
    for (name, text) in &considered.facts {
        let name = format!("  {}", printable(name));
        let items = serde_json::from_str::<Vec<&RawValue>>(text).unwrap_or_default();
        if items
            .first()
            .is_some_and(|item| item.get().starts_with('{'))
        {
            rows.extend(items.iter().map(|item| row![name, printable(item.get())]));
        } else {
            rows.push(row![name, printable(text)]);
        }
    }
    rows
}

fn non_empty(text: &str) -> Option<&str> {
    if text.is_empty() { None } else { Some(text) }
}
