//! `hookwire emit`.

use std::{
    borrow::Cow,
    fs::File,
    io::{self, Read, Write},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use hookwire_proto::{
    Payload, json,
    v1::{
        DecideRequest, Decision, Event, Source, decide_response::Answer, gateway_service_client::GatewayServiceClient,
    },
    wire,
};
use hookwire_sdk::{Home, event_file};
use prost::Message;
use serde_json::value::RawValue;
use tokio::time::timeout;

use super::{
    client,
    table::{self, row},
};
use crate::launch::printable;

#[derive(clap::Args)]
#[command(after_help = r#"It exits 0 when the broker gave a verdict, whichever that is.

Example:
  hookwire emit pre_tool_call --profile default --payload '{"tool_name": "terminal", "args": {"command": "ls"}}'"#)]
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
}

#[derive(serde::Serialize)]
struct Printed<'a> {
    verdict: &'a str,
    message: Option<&'a str>,
    cause: Option<&'a str>,
    value: Option<Cow<'a, RawValue>>,
    context: Option<&'a str>,
}

pub(super) async fn run(home: &Home, args: Args) -> Result<()> {
    let payload = read_payload(&args.payload)?;
    let cwd = std::env::current_dir().map(|cwd| cwd.display().to_string()).unwrap_or_default();
    let source = Source { id: crate::new_id(), cwd, labels: [("command".to_owned(), "emit".to_owned())].into() };
    let event = Event { source: Some(source), payload, ..Event::new(args.hook, args.profile) };
    ensure!(event.encoded_len() <= wire::MAX_EVENT_BYTES, "the payload is too large: the limit is 32 MiB");

    let decision = decide(home, event).await?;
    let printed = Printed {
        verdict: decision.verdict().name().context("the broker's verdict is unknown to this command; upgrade it")?,
        message: Some(decision.message.as_str()).filter(|message| !message.is_empty()),
        cause: Some(decision.cause.as_str()).filter(|cause| !cause.is_empty()),
        value: decision.value.as_deref().map(json::embeddable),
        context: decision.context.as_deref(),
    };
    if args.json {
        return Ok(writeln!(io::stdout(), "{}", serde_json::to_string(&printed)?)?);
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
    let failed = decision.steps.iter().filter(|step| !step.failure.is_empty());
    rows.extend(failed.map(|step| row!["failed:", format!("{} ({})", step.plugin, step.failure)]));
    Ok(table::print(&rows)?)
}

fn read_payload(argument: &str) -> Result<Payload> {
    let source: Box<dyn Read> = match argument.strip_prefix('@') {
        Some(path) => Box::new(File::open(path).with_context(|| format!("cannot read {path}"))?),
        None if argument == "-" => Box::new(io::stdin()),
        None => Box::new(argument.as_bytes()),
    };
    let mut text = Vec::new();
    source.take(wire::MAX_FRAME_BYTES as u64).read_to_end(&mut text).context("cannot read the payload")?;
    ensure!(text.len() < wire::MAX_FRAME_BYTES, "the payload is too large: the limit is 32 MiB");
    event_file::read_payload(&text).map_err(|why| anyhow!("the payload {why}"))
}

async fn decide(home: &Home, event: Event) -> Result<Decision> {
    let plan = client::gateway(home, "emit").await?.plan();
    let budget = plan.and_then(|plan| Some(plan.hooks.get(&event.hook)?.budget_ms)).unwrap_or(0);
    let max_frame_bytes = wire::MAX_FRAME_BYTES as u32;
    let request = DecideRequest { event: Some(event), max_frame_bytes, standalone: true, ..DecideRequest::default() };
    let mut gateway = GatewayServiceClient::new(client::dial(home, "gateway").await?)
        .max_decoding_message_size(wire::MAX_FRAME_BYTES);
    let answered = timeout(Duration::from_millis(budget.into()) + client::PATIENCE, gateway.decide(request)).await;
    match answered.map_err(|_| client::unresponsive(home))?.map(|response| response.into_inner().answer) {
        Ok(Some(Answer::Decision(decision))) => Ok(decision),
        Ok(_) => bail!("the broker's answer is unknown to this command; upgrade it"),
        Err(status) if status.code() == tonic::Code::InvalidArgument => bail!("{}", status.message()),
        Err(status) => bail!("the broker gave no verdict ({}); see `hookwire status`", status.message()),
    }
}
