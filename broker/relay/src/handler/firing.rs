//! Builds one hook's event, with the fields that every event of a coding agent has, and sends it.

use hookwire_proto::{
    Payload,
    catalogue::PAYLOAD_SCHEMA,
    v1::{Decision, Event, Verdict},
};
use serde_json::{Value, json};
use tokio::time::timeout_at;

use super::Handler;
use crate::session::Position;

/// The field that holds the host's event as it came.
const HOST_PAYLOAD: &str = "host_payload";

/// An event whose decision the host has yet to apply.
pub(super) struct Decided {
    event: Event,
    payload: Payload,
    /// The handler changes this to what it really applies.
    pub(super) decision: Decision,
    was_asked: bool,
}

impl Handler<'_> {
    /// Whether any plugin decides or observes `hook`, whose events name no tool.
    pub(super) fn is_wanted(&self, hook: &str) -> bool {
        let wanted = self
            .relay
            .gateway
            .wants(&self.relay.target.profile, hook, "");
        wanted.decided || wanted.observed
    }

    /// Sends a hook whose decision, if it has one, changes nothing. `fields` is an object.
    pub(super) async fn fire(&self, at: &Position, hook: &str, fields: Value) {
        let decided = self.decide(at, hook, fields, None).await;
        self.settle(decided);
    }

    /// Asks the deciders of `hook`. With a `flaw` they cannot be asked, and each counts as failed.
    pub(super) async fn decide(
        &self,
        at: &Position,
        hook: &str,
        fields: Value,
        flaw: Option<&str>,
    ) -> Decided {
        let (gateway, profile) = (&self.relay.gateway, &self.relay.target.profile);
        let mut event = Event::new(hook, profile);
        fields["tool_name"]
            .as_str()
            .unwrap_or_default()
            .clone_into(&mut event.tool);
        let wanted = gateway.wants(profile, hook, &event.tool);
        let mut payload = Payload::new();
        if wanted.decided || wanted.observed {
            payload = self.payload(at, hook, &fields);
            event.take_ids_from(&payload);
        }

        let decision = match flaw {
            _ if !wanted.decided => Decision::allow(),
            Some(flaw) => gateway.undecided(&event, flaw),
            None => match timeout_at(self.deadline, gateway.decide(&mut event, &payload)).await {
                Ok(decision) => decision,
                Err(_) => gateway.undecided(&event, "its budget is more than the host waits"),
            },
        };
        Decided {
            event,
            payload,
            decision,
            was_asked: wanted.decided,
        }
    }

    /// Publishes a hook with the decision that was applied, and returns that decision.
    pub(super) fn settle(&self, decided: Decided) -> Decision {
        let Decided {
            event,
            mut payload,
            decision,
            was_asked,
        } = decided;
        if !was_asked {
            if !payload.is_empty() {
                self.relay.gateway.emit(event, &payload);
            }
            return decision;
        }
        // A transform may have taken a secret out of the value, which observers must not get back.
        if decision.value.is_some() {
            let host_payload = self.host_payload(&["tool_input", "tool_response", "llm_request"]);
            payload.insert(HOST_PAYLOAD.to_owned(), host_payload.into());
        }
        self.relay.gateway.settle(event, &payload, decision.clone());
        decision
    }

    fn payload(&self, at: &Position, hook: &str, fields: &Value) -> Payload {
        let mut common = json!({
            "session_id": at.session_id,
            "model": at.model,
            "platform": self.relay.target.host(),
            "telemetry_schema_version": PAYLOAD_SCHEMA,
            "host_event": self.event.name(),
        });
        if !matches!(hook, "on_session_start" | "on_session_finalize") {
            common["turn_id"] = at.turn_id.as_str().into();
            common["task_id"] = at.session_id.as_str().into();
        }
        if !at.parent_session_id.is_empty() {
            common["parent_session_id"] = at.parent_session_id.as_str().into();
        }
        if fields.get("tool_name").is_some() {
            common["host_tool_name"] = self.event.payload["tool_name"].clone();
        }

        let mut payload = Payload::new();
        for (name, value) in [&common, fields]
            .into_iter()
            .filter_map(Value::as_object)
            .flatten()
        {
            payload.insert(name.clone(), value.to_string().into());
        }
        // Each transform of a result must see only what the one before has left of it.
        let left_out: &[&str] = match hook {
            "post_tool_call" => &["tool_calls"],
            _ => &["tool_calls", "tool_response"],
        };
        payload.insert(HOST_PAYLOAD.to_owned(), self.host_payload(left_out).into());
        payload
    }

    /// Returns the host's event as JSON, without the members that are `left_out`.
    fn host_payload(&self, left_out: &[&str]) -> String {
        let members = self.event.payload.as_object().into_iter().flatten();
        let kept = members.filter(|(name, _)| !left_out.contains(&name.as_str()));
        let kept = kept.map(|(name, value)| (name.clone(), value.clone()));
        Value::Object(kept.collect()).to_string()
    }

    /// Keeps a member of the host's event out of the hooks that follow.
    pub(super) fn withhold(&mut self, member: &str) {
        if let Some(members) = self.event.payload.as_object_mut() {
            members.remove(member);
        }
    }
}

impl Decided {
    /// Turns an ask that the host cannot put to a human into a block (promise P4).
    pub(super) fn refuse_ask(&mut self, product: &str) {
        let question = &self.decision.message;
        self.decision.message = format!(
            "Blocked by hookwire because this needs the user's approval, which a hook cannot ask \
             for here in {product}: {question}"
        );
        self.decision.set_verdict(Verdict::Block);
    }

    /// Turns a rewrite that the host cannot carry out into a block (promise P4).
    pub(super) fn refuse_rewrite(&mut self, product: &str) {
        let reason = format!(
            "a plugin has rewritten this in a way that {product} cannot carry out. \
             `hookwire log` shows which plugin."
        );
        self.decision.refuse(&reason, false);
    }
}
