//! The steps that `cases/plugin.yaml` and `cases/sdk.yaml` may use, and what each of them does.
//!
//! In a step that checks a reply, a key that the case leaves out is not checked.

use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime},
};

use hookwire_proto::{
    catalogue::Catalogue,
    json, unix_nanos,
    v1::{Call, Event, Gap, Invocation, InvocationKind, Outcome, Reply, Source},
    wire,
};
use prost::Message;
use serde::Deserialize;
use serde_json::Value;

use super::{
    deliveries::SentCall,
    exchange::{Exchange, PROFILE, Recipient},
    frames::{Delivery, Kind, Unknown},
    streams::Traffic,
};
use crate::report::Mismatch;

/// The room that a filled event leaves for its envelope and its other fields.
const ENVELOPE_BYTES: usize = 1024;
/// How the SDKs of the first release, whose `Hello` has no `handlers`, say that they lack one.
const NO_HANDLER: &str = "it has no handler that decides";

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Step {
    /// Sends a call with every power that its hook has. A plugin that takes no calls observes the
    /// event instead.
    Call(Sample),
    /// Sends a call, and waits for any legal reply.
    Ask(Sample),
    /// Sends an invocation of the sample's `tool`, or else of its `command`.
    Invoke(Sample),
    /// Sends an observed event.
    Observe(Sample),
    /// Sends observed events in one delivery, or in as few as the plugin's `max_in_flight` allows.
    Batch(Vec<Sample>),
    /// Sends a call for each of the plugin's deciding handlers, until one gives no error.
    CallUntilHandled(Vec<Sample>),
    /// Does the same with observed events.
    ObserveUntilHandled(Vec<Sample>),
    /// Sends a gap with this label.
    Gap(String),
    /// Waits for a reply, and checks it.
    Reply(ExpectedReply),
    /// Cancels the delivery with this label.
    Cancel(String),
    /// Sends another `Welcome`, with this `config`.
    Welcome(Value),
    /// Sends another `Welcome`, which lacks the features `retry` and `batches`.
    OlderBroker,
    /// Sends a kind of frame that the protocol does not have.
    UnknownFrame,
    /// Waits for the plugin to report its health.
    Health,
    /// Tells the plugin to drain.
    Drain,
    /// Ends every stream.
    Close,
    /// Waits for the plugin to exit or to reconnect.
    ExitOrReturn,
    /// Waits for the plugin to reconnect.
    Return,
}

/// An event to deliver.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Sample {
    /// What later steps call the delivery; by default, its hook. Deliveries with the same label are
    /// repeats of one event.
    label: Option<String>,
    hook: String,
    payload: BTreeMap<String, Value>,
    /// More fields, as the exact text to send.
    raw: BTreeMap<String, String>,
    delivery_id: Option<u64>,
    /// `args.command` takes up this percentage of the plugin's stated frame limit.
    fill: Option<usize>,
    /// Whether the envelope has nothing but the hook and the profile.
    bare: bool,
    /// Whether the event carries fields that the protocol does not have.
    unknown_fields: bool,
    /// Whether the delivery is marked as the first of its session after a retry.
    resumes: bool,
    /// What an invocation names.
    tool: Option<String>,
    command: String,
    callback_depth: u32,
}

/// A reply to wait for, and what it must say.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ExpectedReply {
    /// The label of the delivery.
    to: String,
    outcome: Option<String>,
    message: Option<String>,
    /// A list of no value or one value, so that a case can ask for the value to be absent.
    value: Option<Vec<Value>>,
    /// Pieces that the value's exact text must contain.
    #[serde(default)]
    value_has: Vec<String>,
    context: Option<String>,
    retry_after_ms: Option<u32>,
}

impl Step {
    pub(super) async fn run(
        &self,
        exchange: &mut Exchange<'_>,
        case: &str,
    ) -> Result<(), Mismatch> {
        match self {
            Self::Call(sample) => sample.call(exchange, case).await?,
            Self::Ask(sample) => {
                sample.call(exchange, case).await?;
                exchange.expect_reply(sample.label()).await?;
            }
            Self::Observe(sample) => sample.send(exchange, case, Traffic::Observed).await?,
            Self::Invoke(sample) => sample.send(exchange, case, Traffic::Invocations).await?,
            Self::Batch(samples) => send_batches(exchange, case, samples).await?,
            Self::CallUntilHandled(samples) => {
                send_until_handled(exchange, case, Traffic::Calls, samples).await?;
            }
            Self::ObserveUntilHandled(samples) => {
                send_until_handled(exchange, case, Traffic::Observed, samples).await?;
            }
            Self::Gap(label) => send_gap(exchange, case, label).await?,
            Self::Reply(wanted) => wanted.check(&exchange.expect_reply(&wanted.to).await?)?,
            Self::Cancel(label) => exchange.cancel(label),
            Self::Welcome(config) => exchange.welcome(Recipient::AllStreams, &config.to_string()),
            Self::OlderBroker => exchange.welcome_as_older_broker(),
            Self::UnknownFrame => {
                exchange.send(Recipient::AllStreams, &Kind::Unknown(Unknown::new()))
            }
            Self::Health => exchange.expect_health().await?,
            Self::Drain => exchange.drain(),
            Self::Close => exchange.close(),
            Self::ExitOrReturn => exchange.expect_recovery().await?,
            Self::Return => exchange.connect().await?,
        }
        Ok(())
    }
}

async fn send_batches(
    exchange: &mut Exchange<'_>,
    case: &str,
    mut samples: &[Sample],
) -> Result<(), Mismatch> {
    while let Some((first, others)) = samples.split_first() {
        let room = exchange.wait_for_room(Traffic::Observed).await?;
        let (following, later) = others.split_at(others.len().min(room.places - 1));
        samples = later;

        let id = room.delivery_id;
        for (id, sample) in (id + 1..).zip(following) {
            exchange.record(id, sample.label(), None);
        }
        let encode = |sample: &Sample| sample.event(case, room.max_bytes).encode_to_vec().into();
        let delivery = Delivery {
            id,
            event: encode(first),
            following: following.iter().map(encode).collect(),
            ..Delivery::default()
        };
        exchange.deliver(id, first.label(), None, Kind::Delivery(delivery));
    }
    Ok(())
}

async fn send_until_handled(
    exchange: &mut Exchange<'_>,
    case: &str,
    traffic: Traffic,
    ordinary: &[Sample],
) -> Result<(), Mismatch> {
    let hooks = exchange.handled_hooks(traffic);
    let is_handled =
        |sample: &&Sample| hooks.iter().any(|hook| hook == "*" || *hook == sample.hook);
    let mut first_error = None;
    for sample in ordinary.iter().filter(is_handled) {
        sample.send(exchange, case, traffic).await?;
        let reply = exchange.expect_reply(sample.label()).await?;
        if reply.outcome() != Outcome::Error {
            return Ok(());
        }
        if !reply.message.starts_with(NO_HANDLER) {
            first_error.get_or_insert(format!("{}: {}", sample.hook, reply.message));
        }
    }
    match first_error {
        Some(error) => Err(Mismatch::new(
            "a handler that takes an ordinary event (give the plugin's settings with --config)",
            format!("an error for each, the first on {error}"),
        )),
        None => Ok(()),
    }
}

async fn send_gap(exchange: &mut Exchange<'_>, case: &str, label: &str) -> Result<(), Mismatch> {
    let delivery_id = exchange.wait_for_room(Traffic::Observed).await?.delivery_id;
    let gap = Gap {
        resumes: false,
        delivery_id,
        id: format!("{case}/{label}"),
        profile: PROFILE.to_owned(),
        reason: "queue_full".to_owned(),
        count: Some(3),
    };
    exchange.deliver(delivery_id, label, None, Kind::Gap(gap));

    // Only a plugin that declares this feature must answer a gap. For any other plugin the gap does
    // not count as in flight.
    if !exchange.declares(wire::GAP_REPLIES) {
        exchange.excuse(delivery_id);
    }
    Ok(())
}

impl Sample {
    fn label(&self) -> &str {
        self.label.as_ref().unwrap_or(&self.hook)
    }

    async fn call(&self, exchange: &mut Exchange<'_>, case: &str) -> Result<(), Mismatch> {
        let traffic = if exchange.declares("calls") {
            Traffic::Calls
        } else {
            Traffic::Observed
        };
        self.send(exchange, case, traffic).await
    }

    async fn send(
        &self,
        exchange: &mut Exchange<'_>,
        case: &str,
        traffic: Traffic,
    ) -> Result<(), Mismatch> {
        let room = exchange.wait_for_room(traffic).await?;
        let id = self.delivery_id.unwrap_or(room.delivery_id);
        let event = self.event(case, room.max_bytes);

        let mut encoded = event.encode_to_vec();
        if self.unknown_fields {
            encoded.extend(Unknown::new().encode_to_vec());
        }

        let call = match traffic {
            Traffic::Calls => Some(call_for(&event, exchange.kit.patience)),
            Traffic::Invocations => {
                let mut call = call_for(&event, exchange.kit.patience);
                call.powers.invocation = Some(Box::new(self.invocation()));
                Some(call)
            }
            Traffic::Observed => None,
        };
        let delivery = Delivery {
            id,
            event: encoded.into(),
            call: call.as_ref().map(|call| call.powers.clone()),
            resumes: self.resumes,
            following: Vec::new(),
        };
        exchange.deliver(id, self.label(), call, Kind::Delivery(delivery));
        Ok(())
    }

    fn invocation(&self) -> Invocation {
        let (kind, name) = match &self.tool {
            Some(tool) => (InvocationKind::Tool, tool),
            None => (InvocationKind::Command, &self.command),
        };
        Invocation {
            kind: kind.into(),
            name: name.clone(),
        }
    }

    fn event(&self, case: &str, max_bytes: usize) -> Event {
        let mut event = Event::new(&self.hook, PROFILE);
        for (name, value) in &self.payload {
            event.payload.insert(name.clone(), value.to_string().into());
        }
        for (name, text) in &self.raw {
            event.payload.insert(name.clone(), text.clone().into());
        }
        if let Some(percent) = self.fill {
            let command = "x".repeat(max_bytes / 100 * percent - ENVELOPE_BYTES);
            let args = format!(r#"{{"command":"{command}"}}"#);
            event.payload.insert("args".to_owned(), args.into());
        }
        if self.bare {
            return event;
        }

        for (name, id) in [("session_id", "session-1"), ("turn_id", "turn-1")] {
            let field = event.payload.entry(name.to_owned());
            field.or_insert_with(|| json::string(id));
        }
        event.take_own_ids();
        event.callback_depth = self.callback_depth;

        // A server outlives the kit. The process id keeps it from taking the events of a second run
        // for repeats.
        event.id = format!("{}/{case}/{}", std::process::id(), self.label());
        event.time_unix_nano = unix_nanos(SystemTime::now());
        event.source = Some(Source {
            id: "kit".to_owned(),
            cwd: "/".to_owned(),
            ..Source::default()
        });
        event
    }
}

/// Makes a call that has every power of the event's hook.
fn call_for(event: &Event, time_left: Duration) -> SentCall {
    let known_hook = Catalogue::bundled().hooks.get(&event.hook);
    let hook = known_hook.cloned().unwrap_or_default();
    SentCall {
        powers: Call {
            time_left_ms: wire::millis(time_left),
            ..hook.powers(true, true)
        },
        value: event.payload.get(&hook.field).cloned(),
        hook,
    }
}

impl ExpectedReply {
    fn check(&self, reply: &Reply) -> Result<(), Mismatch> {
        let outcome = reply.outcome().as_str_name();
        let outcome = outcome.trim_start_matches("OUTCOME_").to_lowercase();
        if let Some(wanted) = &self.outcome
            && *wanted != outcome
        {
            // The plugin's message usually says why the outcome differs.
            let actual = format!("{outcome:?} {}", reply.message);
            return Err(Mismatch::new(format!("the outcome {wanted:?}"), actual));
        }
        Mismatch::check_if_given("the message", self.message.as_ref(), &reply.message)?;
        Mismatch::check_if_given("the context", self.context.as_deref(), reply.context())?;
        let delay = self.retry_after_ms.as_ref();
        Mismatch::check_if_given("the delay", delay, &reply.retry_after_ms)?;

        let text = reply.value.as_deref().map(String::from_utf8_lossy);
        let value: Vec<Value> = match &text {
            Some(text) => vec![text.parse().unwrap_or_default()],
            None => Vec::new(),
        };
        Mismatch::check_if_given("the value", self.value.as_ref(), &value)?;

        let text = text.unwrap_or_default();
        for piece in &self.value_has {
            if !text.contains(piece) {
                return Err(Mismatch::new(
                    format!("a value that still has {piece}"),
                    &text,
                ));
            }
        }
        Ok(())
    }
}
