//! The events of a tool call: before it runs, while the user is asked, and once it has returned.

use std::time::SystemTime;

use hookwire_core::id;
use hookwire_hosts::agents::{Call, ToolResult};
use hookwire_proto::{
    host_tools::{self, Arguments},
    v1::{Decision, Verdict},
};
use serde_json::{Value, json};

use super::{Handler, firing::Decided, turns::Outcome};
use crate::session::{Position, Session};

impl Handler<'_> {
    pub(super) async fn tool_call(&mut self) -> Value {
        let mut call = self.event.call(self.agent.tools());
        let call_id = self.call_id();
        let mut session = self.session.lock().await;
        self.join_turn(&mut session).await;
        // A limit on tokens must know of the response that has made this call. A transcript that
        // cannot be read is reported as the turn ends.
        let _ = self.count_tokens(&mut session).await;
        let request = self.unseen_request(&mut session);
        let at = session.position.clone();
        drop(session);

        // The call's result would go to the model, so the call is where that request can be stopped.
        let mut outcome = Ok(Value::Null);
        if let Some((fields, request)) = request
            && let Some(message) = self.judge_request(&at, fields, &request).await
        {
            if let Some(turn) = &mut self.session.lock().await.turn {
                turn.halt = Some(message.clone());
            }
            outcome = Err(message);
        }
        if outcome.is_ok() {
            outcome = self.judge_call(&at, &call_id, &mut call).await;
        }

        match outcome {
            Ok(answer) => {
                if let Some(turn) = &mut self.session.lock().await.turn {
                    turn.open_call(call_id, call);
                }
                answer
            }
            Err(message) => {
                self.report_blocked(&at, &call_id, &call, &message).await;
                self.agent.block(&message)
            }
        }
    }

    /// Returns the answer that lets the call go on, or else the message of its block. `call` gets
    /// the final arguments.
    async fn judge_call(
        &mut self,
        at: &Position,
        call_id: &str,
        call: &mut Call,
    ) -> Result<Value, String> {
        let mut fields = call_fields(call_id, call);
        fields["original_args"] = fields["args"].clone();
        let decided = self
            .decide(at, "tool_request", fields, call.flaw.as_deref())
            .await;
        let was_rewritten = self.take_arguments(&decided.decision, call);
        let decision = self.settle(decided);
        if decision.is_block() {
            return Err(decision.message);
        }

        let mut fields = call_fields(call_id, call);
        fields["cwd"] = self.event.text("cwd").into();
        fields["first_cwd"] = at.first_cwd.as_str().into();
        fields["agent_home"] = self.agent.user_folder().to_string_lossy().into();
        fields["sender_id"] = "".into();
        let mut decided = self
            .decide(at, "pre_tool_call", fields, call.flaw.as_deref())
            .await;
        let is_rewritten = self.take_arguments(&decided.decision, call) || was_rewritten;
        let answer = self.apply(&mut decided, call, is_rewritten);
        let decision = self.settle(decided);
        answer.ok_or(decision.message)
    }

    /// Gives `call` the arguments that `decision` has rewritten, and returns whether it has any.
    fn take_arguments(&mut self, decision: &Decision, call: &mut Call) -> bool {
        let Some(value) = &decision.value else {
            return false;
        };
        match serde_json::from_slice::<Arguments>(value) {
            Ok(args) if args == call.args => return false,
            Ok(args) => call.args = args,
            Err(error) => call.flaw = Some(format!("its rewrite cannot be read: {error}")),
        }
        self.withhold("tool_input");
        true
    }

    /// Returns the answer that lets the call go on as decided. If the host has none, the decision
    /// becomes a block.
    fn apply(&self, decided: &mut Decided, call: &Call, is_rewritten: bool) -> Option<Value> {
        if decided.decision.is_block() {
            return None;
        }
        let (agent, event) = (self.agent, &self.event);
        let mut answer = Value::Null;
        let mut new_input = None;
        if is_rewritten {
            new_input = call.rewrite(&call.args).filter(|_| call.flaw.is_none());
            let rewrite = new_input
                .clone()
                .and_then(|input| agent.rewrite(event, call, input));
            let Some(rewrite) = rewrite else {
                decided.refuse_rewrite(agent.names().product);
                return None;
            };
            answer = rewrite;
        }
        if decided.decision.verdict() != Verdict::Ask {
            return Some(answer);
        }
        let question = agent.ask(event, &decided.decision.message, new_input);
        if question.is_none() {
            decided.refuse_ask(agent.names().product);
        }
        question
    }

    /// Closes a call that has not run. Hermes reports such a call too, and these hosts do not.
    async fn report_blocked(&self, at: &Position, call_id: &str, call: &Call, message: &str) {
        let mut fields = call_fields(call_id, call);
        fields["result"] = json!({"error": message}).to_string().into();
        fields["duration_ms"] = 0.into();
        fields["status"] = "blocked".into();
        fields["error_type"] = "plugin_block".into();
        fields["error_message"] = message.into();
        self.fire(at, "post_tool_call", fields).await;
    }

    pub(super) async fn approval(&self) {
        let mut session = self.session.lock().await;
        self.close_approval(&mut session).await;
        let payload = &self.event.payload;
        let details = payload.get("tool_input").unwrap_or(&payload["details"]);
        let description = match self.event.text("tool_name") {
            "" => self.event.text("message"),
            tool => tool,
        };
        let fields = json!({
            "command": details["command"].as_str().unwrap_or(description),
            "description": description,
            "session_key": session.position.session_id,
            "surface": self.relay.target.host(),
        });
        self.fire(&session.position, "pre_approval_request", fields.clone())
            .await;
        if let Some(turn) = &mut session.turn {
            turn.approval = Some(fields);
        }
    }

    /// Reports that the host has gone on since it asked the user. No host says what was chosen.
    pub(super) async fn close_approval(&self, session: &mut Session) {
        if let Some(mut fields) = session.turn.as_mut().and_then(|turn| turn.approval.take()) {
            fields["choice"] = "unknown".into();
            self.fire(&session.position, "post_approval_response", fields)
                .await;
        }
    }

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
        let product = self.agent.names().product;
        let problem = format!("{product} cannot replace this result of `{}`", call.tool);
        match &mut self.session.lock().await.turn {
            Some(turn) if change.is_required => {
                turn.halt = Some(format!(
                    "hookwire has stopped the turn: a plugin has changed a result, and {problem}. \
                     The model would see the original with your next message; enter /rewind or \
                     /clear to prevent that."
                ));
            }
            _ => self
                .relay
                .notify(format!("has dropped a plugin's change: {problem}")),
        }
        Value::Null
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
            addition: None,
            is_required: false,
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

    /// Returns the text that replaces the one of `hook`, if the plugins have changed or withheld it.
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
        let Some(turn) = &mut session.turn else {
            return Value::Null;
        };
        let (refused, halt) = (std::mem::take(&mut turn.calls), turn.halt.take());
        for open in refused {
            let message = "The user, or a rule of the host, did not let the tool run.";
            self.report_blocked(&session.position, &open.id, &open.call, message)
                .await;
        }
        let Some(reason) = halt else {
            return Value::Null;
        };
        // The host sends no further event of a turn that a hook has stopped.
        self.end_turn(&mut session, Outcome::Failed).await;
        json!({"continue": false, "stopReason": reason})
    }

    /// The host's id of the event's call. Gemini CLI has none, so one is made.
    fn call_id(&self) -> String {
        match self.event.text("tool_use_id") {
            "" => id::random(),
            id => id.to_owned(),
        }
    }
}

/// What plugins have made of a tool's result.
struct Change {
    /// The text that the model is to get.
    text: String,
    /// The end of `text`, if the rest is the original.
    addition: Option<String>,
    /// Whether a plugin that fails closed has had a part in this, as a redactor does.
    is_required: bool,
}

fn call_fields(call_id: &str, call: &Call) -> Value {
    json!({"tool_name": call.tool, "tool_call_id": call_id, "args": call.args})
}
