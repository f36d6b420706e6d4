//! The steps that a plugin's cases are made of.

use std::{collections::BTreeMap, time::SystemTime};

use hookwire_proto::{
    catalogue::Catalogue,
    encoded::Delivery,
    json, unix_nanos,
    v1::{Call, Event, Gap, Source},
    wire,
};
use prost::Message;
use serde::Deserialize;
use serde_json::Value;

use super::{
    frames::{Kind, Unknown},
    session::{PROFILE, Session},
};
use crate::Mismatch;

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Step {
    /// With every power that its hook has. A plugin that takes no calls observes it instead.
    Call(Sample),
    /// A call, and then its reply, whatever legal thing that says.
    Ask(Sample),
    Observe(Sample),
    /// With this label.
    Gap(String),
    Reply(Wanted),
    Cancel(String),
    /// Another one, with this `config`.
    Welcome(Value),
    UnknownFrame,
    Health,
    Drain,
    Close,
    ExitOrReturn,
    Return,
}

/// An event to deliver.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Sample {
    /// What later steps call it; by default, its hook. Deliveries with one label are repeats of one event.
    label: Option<String>,
    hook: String,
    payload: BTreeMap<String, Value>,
    /// More fields, as the very text to send.
    raw: BTreeMap<String, String>,
    delivery_id: Option<u64>,
    /// `args.command` takes up this percentage of the plugin's stated frame limit.
    fill: Option<usize>,
    /// The envelope has nothing but the hook and the profile.
    bare: bool,
    unknown_fields: bool,
}

/// A reply to wait for, and what it must say.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Wanted {
    to: String,
    outcome: Option<String>,
    message: Option<String>,
    /// A list of none or one, so that "absent" can be asked for.
    value: Option<Vec<Value>>,
    /// Pieces of the value's very text.
    #[serde(default)]
    value_has: Vec<String>,
    context: Option<String>,
}

impl Step {
    pub(super) async fn take(&self, session: &mut Session<'_>, case: &str) -> Result<(), Mismatch> {
        match self {
            Self::Call(sample) => {
                sample
                    .send(session, case, session.declares("calls"))
                    .await?
            }
            Self::Ask(sample) => {
                sample
                    .send(session, case, session.declares("calls"))
                    .await?;
                session.expect_reply(sample.label()).await?;
            }
            Self::Observe(sample) => sample.send(session, case, false).await?,
            Self::Gap(label) => {
                let (_, delivery_id) = session.make_room(false).await?;
                let (id, profile, reason) = (
                    format!("{case}/{label}"),
                    PROFILE.to_owned(),
                    "queue_full".to_owned(),
                );
                session.deliver(
                    delivery_id,
                    label,
                    None,
                    Kind::Gap(Gap {
                        delivery_id,
                        id,
                        profile,
                        reason,
                        count: Some(3),
                    }),
                );
                // Only a plugin that has said so must answer it, so for any other it holds no place.
                if !session.declares(wire::GAP_REPLIES) {
                    session.excuse(delivery_id);
                }
            }
            Self::Reply(wanted) => wanted.expect(session).await?,
            Self::Cancel(label) => session.cancel(label),
            Self::Welcome(config) => session.send(|_| true, &session.welcome(&config.to_string())),
            Self::UnknownFrame => session.send(|_| true, &Kind::Unknown(Unknown::new())),
            Self::Health => session.expect_health().await?,
            Self::Drain => session.drain(),
            Self::Close => session.close(),
            Self::ExitOrReturn => session.expect_recovery().await?,
            Self::Return => session.greet().await?,
        }
        Ok(())
    }
}

impl Sample {
    fn label(&self) -> &str {
        self.label.as_ref().unwrap_or(&self.hook)
    }

    async fn send(
        &self,
        session: &mut Session<'_>,
        case: &str,
        is_call: bool,
    ) -> Result<(), Mismatch> {
        let (max_bytes, next_id) = session.make_room(is_call).await?;
        let (id, event) = (
            self.delivery_id.unwrap_or(next_id),
            self.event(case, max_bytes),
        );
        let hook = Catalogue::bundled()
            .hooks
            .get(&self.hook)
            .cloned()
            .unwrap_or_default();
        let call = is_call.then(|| Call {
            time_left_ms: wire::millis(session.kit.patience),
            ..hook.powers(true, true)
        });
        let mut encoded = event.encode_to_vec();
        if self.unknown_fields {
            encoded.extend(Unknown::new().encode_to_vec());
        }
        let value = event.payload.get(&hook.field).cloned();
        let frame = Kind::Delivery(Delivery {
            id,
            event: encoded.into(),
            call: call.clone(),
        });
        session.deliver(
            id,
            self.label(),
            call.map(|call| (hook, call, value)),
            frame,
        );
        Ok(())
    }

    fn event(&self, case: &str, max_bytes: usize) -> Event {
        let written = self
            .payload
            .iter()
            .map(|(name, value)| (name.clone(), value.to_string().into()));
        let mut event = Event::new(&self.hook, PROFILE);
        event.payload = written
            .chain(
                self.raw
                    .iter()
                    .map(|(name, text)| (name.clone(), text.clone().into())),
            )
            .collect();
        if let Some(percent) = self.fill {
            let command = "x".repeat(max_bytes / 100 * percent - 1024);
            event.payload.insert(
                "args".to_owned(),
                format!(r#"{{"command":"{command}"}}"#).into(),
            );
        }
        if self.bare {
            return event;
        }
        for (name, id) in [("session_id", "session-1"), ("turn_id", "turn-1")] {
            event
                .payload
                .entry(name.to_owned())
                .or_insert_with(|| json::string(id));
        }
        event.take_own_ids();
        let source = Some(Source {
            id: "kit".to_owned(),
            cwd: "/".to_owned(),
            ..Source::default()
        });
        // A server outlives the kit, and must not take a second run's events for repeats.
        let id = format!("{}/{case}/{}", std::process::id(), self.label());
        Event {
            id,
            time_unix_nano: unix_nanos(SystemTime::now()),
            source,
            ..event
        }
    }
}

impl Wanted {
    async fn expect(&self, session: &mut Session<'_>) -> Result<(), Mismatch> {
        let reply = session.expect_reply(&self.to).await?;
        let outcome = reply
            .outcome()
            .as_str_name()
            .trim_start_matches("OUTCOME_")
            .to_lowercase();
        Mismatch::check("the outcome", self.outcome.as_ref(), &outcome)
            .map_err(|it| Mismatch::new(it.wanted, format!("{} {}", it.actual, reply.message)))?;
        Mismatch::check("the message", self.message.as_ref(), &reply.message)?;
        Mismatch::check("the context", self.context.as_deref(), reply.context())?;
        let text = reply.value.as_deref().map(String::from_utf8_lossy);
        let value = text
            .iter()
            .map(|text| text.parse().unwrap_or_default())
            .collect();
        Mismatch::check("the value", self.value.as_ref(), &value)?;
        let text = text.unwrap_or_default();
        let lost = self.value_has.iter().find(|piece| !text.contains(*piece));
        lost.map_or(Ok(()), |piece| {
            Err(Mismatch::new(
                format!("a value that still has {piece}"),
                &text,
            ))
        })
    }
}
