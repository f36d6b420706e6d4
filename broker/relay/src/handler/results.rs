//! The events after a tool has run: its result, and the end of all the tools of one response.

use std::{mem, time::SystemTime};

use hookwire_hosts::agents::{Call, ToolResult};
use hookwire_proto::host_tools;
use serde_json::{Value, json};

use super::{Handler, calls::call_fields, turns::Outcome};
use crate::session::{Position, Session};

impl Handler<'_> {
    pub(super) async fn tool_result(&mut self) -> Value {
        let call = self.event.call(self.agent.tools());
        let mut session = self.session.lock().await;
        let _ = self.count_tokens(&mut session).await;
        self.close_approval(&mut session).await;
        let host_id = self.event.text("tool_use_id");
        let open = session
            .turn
            .as_mut()
            .and_then(|turn| turn.close_call(host_id, &call));
        session.settle_call(host_id);
        let at = session.position.clone();
        drop(session);

        let result = self.agent.tool_result(&self.event, &call);
        let elapsed = open
            .as_ref()
            .and_then(|it| SystemTime::now().duration_since(it.started_at).ok());
        let duration_ms = self.event.payload["duration_ms"].as_u64();
        let duration_ms = duration_ms.unwrap_or(elapsed.unwrap_or_default().as_millis() as u64);
        let call_id = open.map_or_else(|| self.call_id(), |open| open.id);
        let mut fields = call_fields(&call_id, &call);
        fields["duration_ms"] = duration_ms.into();

        let original = self.event.clone();
        let Some(change) = self.transform_result(&at, &call, &result, fields).await else {
            return Value::Null;
        };
        // Text that was only added to is something that every host can show beside the result.
        if let Some(addition) = &change.addition {
            return self.agent.add_context(&original, addition.trim_start());
        }
        if let Some(answer) = self.agent.replace_result(&original, &call, &change.text) {
            return answer;
        }
        if change.is_required {
            self.halt_over(&mut *self.session.lock().await, &call.tool);
        } else {
            let (product, tool) = (self.agent.names().product, &call.tool);
            let why = format!("{product} cannot replace this result of `{tool}`");
            self.relay
                .notify(format!("has dropped a plugin's change, since {why}"));
        }
        Value::Null
    }

    /// Has the turn stopped before the model gets a result of `tool` that could not be masked.
    fn halt_over(&self, session: &mut Session, tool: &str) {
        session.has_unmasked_text = true;
        session.halt = Some(format!(
            "hookwire has stopped the turn: a plugin has changed a result of `{tool}`, which {} \
             cannot replace. The model would see the original with your next message; enter \
             /rewind or /clear to prevent that.",
            self.agent.names().product
        ));
    }

    /// Whether a transform that fails closed changes `text`, which is output that no hook can
    /// replace.
    pub(super) async fn must_mask(&self, at: &Position, text: &str) -> bool {
        let mut change = Change::default();
        let output = json!({"command": "", "output": text});
        self.transform(at, "transform_terminal_output", output, &mut change)
            .await;
        let result = json!({"tool_name": "", "args": {}, "result": text});
        self.transform(at, "transform_tool_result", result, &mut change)
            .await;
        change.is_required
    }

    /// Sends the three hooks of a result, in Hermes's order. Returns what they have changed.
    async fn transform_result(
        &mut self,
        at: &Position,
        call: &Call,
        result: &ToolResult,
        mut fields: Value,
    ) -> Option<Change> {
        let mut change = Change {
            text: result.text.clone(),
            ..Change::default()
        };
        if call.tool == "terminal" {
            let hook = "transform_terminal_output";
            let output = json!({
                "command": call.args.get("command"),
                "output": result.text,
                "returncode": result.exit_code,
                "env_type": "local",
            });
            if let Some(text) = self.transform(at, hook, output, &mut change).await {
                change.text = text;
                self.withhold("tool_response");
            }
        }

        let as_in_hermes = host_tools::result_of(&call.tool, &change.text, result.exit_code);
        fields["result"] = as_in_hermes.as_str().into();
        fields["status"] = if result.is_error { "error" } else { "ok" }.into();
        fields["error_type"] = result.is_error.then_some("tool_error").into();
        fields["error_message"] = result.is_error.then_some(change.text.as_str()).into();
        self.fire(at, "post_tool_call", fields.clone()).await;

        // The message would carry the result past the transforms, to whoever observes those.
        fields["error_message"] = Value::Null;
        if let Some(new) = self
            .transform(at, "transform_tool_result", fields, &mut change)
            .await
        {
            change.text = match new.strip_prefix(&as_in_hermes) {
                Some(addition) => change.text + addition,
                None => host_tools::text_of_result(&call.tool, new),
            };
        }
        change.addition = change.text.strip_prefix(&result.text).map(str::to_owned);
        (change.text != result.text).then_some(change)
    }

    /// Returns the text that replaces the one of `hook`, if the plugins have changed or withheld
    /// it.
    async fn transform(
        &self,
        at: &Position,
        hook: &str,
        fields: Value,
        change: &mut Change,
    ) -> Option<String> {
        // A result that could not be read must not reach the model unmasked.
        let decided = self
            .decide(at, hook, fields, self.event.flaw.as_deref())
            .await;
        let decision = self.settle(decided);
        let value = decision.value.as_ref()?;

        let plan = self.relay.gateway.plan();
        let planned = plan
            .as_ref()
            .and_then(|it| it.hook(&self.relay.target.profile, hook));
        let mut required = planned
            .iter()
            .flat_map(|it| &it.deciders)
            .filter(|it| it.fail_closed);
        let has_changed = |name: &str| {
            decision
                .steps
                .iter()
                .any(|it| it.changed && it.plugin == name)
        };
        change.is_required |= decision.is_block() || required.any(|it| has_changed(&it.plugin));
        let lossy = || String::from_utf8_lossy(value).into_owned();
        Some(serde_json::from_slice(value).unwrap_or_else(|_| lossy()))
    }

    pub(super) async fn tools_done(&self) -> Value {
        let mut session = self.session.lock().await;
        self.close_approval(&mut session).await;
        let refused = session.turn.as_mut().map(|turn| mem::take(&mut turn.calls));
        for open in refused.into_iter().flatten() {
            let message = "The user, or a rule of the host, did not let the tool run.";
            self.report_unfinished(&session.position, &open.id, &open.call, "blocked", message)
                .await;
            session.settle_call(&open.id);
        }

        // Another process has handled any other call, and cannot say whether it had to halt.
        let settled = mem::take(&mut session.settled_calls);
        for call in self.event.payload["tool_calls"]
            .as_array()
            .into_iter()
            .flatten()
        {
            let (response, tool) = (&call["tool_response"], call["tool_name"].as_str());
            let text = response
                .as_str()
                .map_or_else(|| response.to_string(), str::to_owned);
            let is_settled = settled.iter().any(|id| call["tool_use_id"] == *id);
            if !is_settled && self.must_mask(&session.position, &text).await {
                self.halt_over(&mut session, tool.unwrap_or_default());
            }
        }

        let Some(reason) = session.halt.take() else {
            return Value::Null;
        };
        // The host sends no further event of a turn or a subagent that a hook has stopped.
        self.end_turn(&mut session, Outcome::Failed).await;
        if !session.position.parent_session_id.is_empty() {
            self.end_subagent(&mut session, "failed").await;
        }
        json!({"continue": false, "stopReason": reason})
    }
}

/// What plugins have made of a tool's result.
#[derive(Default)]
struct Change {
    /// The text that the model is to get.
    text: String,
    /// The end of `text`, if the rest is the original.
    addition: Option<String>,
    /// Whether a plugin that fails closed has had a part in this, as a redactor does.
    is_required: bool,
}
