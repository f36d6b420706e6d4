//! `hookwire emit`.

use std::{
    borrow::Cow,
    fs::File,
    io::{self, Read, Write},
};

use anyhow::{Context, Result, anyhow, ensure};
use hookwire_proto::{
    Payload, json,
    v1::{Consideration, DecideRequest, Event},
    wire,
};
use hookwire_sdk::{Home, event_file};
use prost::Message;
use serde_json::value::RawValue;

use super::{
    client,
    table::{self, row},
};
use crate::{launch::printable, wording};

#[derive(clap::Args)]
#[command(
    after_help = r#"It exits 0 when the broker gave a verdict, whichever that is.

Example:
  hookwire emit pre_tool_call --profile default --payload '{"tool_name": "terminal", "args": {"command": "ls"}}'"#
)]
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
    /// Show every plugin that was considered, why it was or was not called, what it said and how long it took
    #[arg(long)]
    explain: bool,
}

#[derive(serde::Serialize)]
struct Printed<'a> {
    verdict: &'a str,
    message: Option<&'a str>,
    cause: Option<&'a str>,
    value: Option<Cow<'a, RawValue>>,
    context: Option<&'a str>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    bypassed: Vec<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    explanation: Option<&'a [Consideration]>,
}

pub(super) async fn run(home: &Home, args: Args) -> Result<()> {
    let payload = read_payload(&args.payload)?;
    let event = Event {
        payload,
        ..Event::new(args.hook, args.profile)
    };
    ensure!(
        event.encoded_len() <= wire::MAX_EVENT_BYTES,
        "the payload is too large: the limit is 32 MiB"
    );

    let options = DecideRequest {
        explain: args.explain,
        ..DecideRequest::default()
    };
    let (decision, explanation) = client::Trials::new(home, "emit")
        .await?
        .decide(event, options)
        .await?;
    let printed = Printed {
        verdict: decision.verdict().name().unwrap_or_default(),
        message: Some(decision.message.as_str()).filter(|message| !message.is_empty()),
        cause: Some(decision.cause.as_str()).filter(|cause| !cause.is_empty()),
        value: decision.value.as_deref().map(json::embeddable),
        context: decision.context.as_deref(),
        bypassed: decision
            .steps
            .iter()
            .filter(|step| step.bypassed)
            .map(|step| step.plugin.as_str())
            .collect(),
        explanation: args.explain.then_some(&explanation),
    };
    if args.json {
        return Ok(writeln!(
            io::stdout(),
            "{}",
            serde_json::to_string(&printed)?
        )?);
    }
    let mut rows = vec![row!["verdict:", printed.verdict]];
    let decided_by = Some(decision.decided_by.as_str()).filter(|plugin| !plugin.is_empty());
    let value = printed.value.as_deref().map(RawValue::get);
    for (name, text) in [
        ("plugin:", decided_by),
        ("cause:", printed.cause),
        ("message:", printed.message),
        ("value:", value),
        ("context:", printed.context),
    ] {
        rows.extend(text.map(|text| row![name, printable(text)]));
    }
    let failed = decision
        .steps
        .iter()
        .filter(|step| !step.failure.is_empty());
    rows.extend(failed.map(|step| row!["failed:", format!("{} ({})", step.plugin, step.failure)]));
    rows.extend(
        printed
            .bypassed
            .iter()
            .map(|plugin| row!["bypassed:", plugin]),
    );
    table::print(&rows)?;
    Ok(printed.explanation.map_or(Ok(()), print_explanation)?)
}

fn read_payload(argument: &str) -> Result<Payload> {
    let source: Box<dyn Read> = match argument.strip_prefix('@') {
        Some(path) => Box::new(File::open(path).with_context(|| format!("cannot read {path}"))?),
        None if argument == "-" => Box::new(io::stdin()),
        None => Box::new(argument.as_bytes()),
    };
    let mut text = Vec::new();
    source
        .take(wire::MAX_FRAME_BYTES as u64)
        .read_to_end(&mut text)
        .context("cannot read the payload")?;
    ensure!(
        text.len() < wire::MAX_FRAME_BYTES,
        "the payload is too large: the limit is 32 MiB"
    );
    event_file::read_payload(&text).map_err(|why| anyhow!("the payload {why}"))
}

fn print_explanation(explanation: &[Consideration]) -> io::Result<()> {
    let mut rows = vec![row![], row!["PLUGIN", "ROLE", "OUTCOME", "TOOK", "WHY"]];
    for it in explanation {
        let took = it.duration_micros.map_or("-".to_owned(), wording::micros);
        rows.push(row![
            it.plugin,
            table::roles(&it.roles, it.shadow),
            it.outcome.replace('_', " "),
            took,
            printable(&it.detail)
        ]);
    }
    if explanation.is_empty() {
        rows = vec![
            row![],
            row!["No plugin is configured for this profile, or for any other."],
        ];
    }
    table::print(&rows)
}
