//! The events before a tool runs: its call, and the host's own request for permission.

use hookwire_core::id;
use hookwire_hosts::agents::Call;
use hookwire_proto::{
    host_tools::Arguments,
    v1::{Decision, Verdict},
};
use serde_json::{Value, json};

use super::{Handler, firing::Decided};
use crate::session::{Position, Session};

impl Handler<'_> {
    pub(super) async fn tool_call(&mut self) -> Value {
        let mut call = self.event.call(self.agent.tools());
        self.check_ambiguity(&mut call);
        let call_id = self.call_id();
        let mut session = self.session.lock().await;
        self.join_turn(&mut session).await;
        self.count_tokens_before(&mut session, &call_id).await;
        let request = self.unseen_request(&mut session);
        let at = session.position.clone();
        drop(session);

        // The call's result would go to the model, so the call is where that request can be
        // stopped.
        let mut outcome = Ok(Value::Null);
        if let Some((fields, request)) = request
            && let Some(message) = self.judge_request(&at, fields, &request).await
        {
            self.session.lock().await.halt = Some(message.clone());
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
                self.session.lock().await.settle_call(&call_id);
                self.report_unfinished(&at, &call_id, &call, "blocked", &message)
                    .await;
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
        self.check_ambiguity(call);
        self.withhold("tool_input");
        true
    }

    /// Marks `call` as flawed if the host would not run what its arguments say (promise P4).
    fn check_ambiguity(&self, call: &mut Call) {
        if call.flaw.is_none() {
            call.flaw = self.agent.ambiguity(&self.event, call);
        }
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

    /// Closes a call that has no result. Hermes reports such a call too, and these hosts do not.
    pub(super) async fn report_unfinished(
        &self,
        at: &Position,
        call_id: &str,
        call: &Call,
        status: &str,
        message: &str,
    ) {
        let mut fields = call_fields(call_id, call);
        fields["result"] = json!({"error": message}).to_string().into();
        fields["duration_ms"] = 0.into();
        fields["status"] = status.into();
        fields["error_type"] = status.into();
        fields["error_message"] = message.into();
        self.fire(at, "post_tool_call", fields).await;
    }

    /// Closes the calls that a turn leaves open, as when the user has refused or interrupted one.
    pub(super) async fn cancel_open_calls(&self, session: &mut Session) {
        self.close_approval(session).await;
        let calls = session
            .turn
            .as_mut()
            .map(|turn| std::mem::take(&mut turn.calls));
        for open in calls.into_iter().flatten() {
            let message = "The turn ended before the host reported a result.";
            self.report_unfinished(
                &session.position,
                &open.id,
                &open.call,
                "cancelled",
                message,
            )
            .await;
        }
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

    /// The host's id of the event's call. Gemini CLI has none, so one is made.
    pub(super) fn call_id(&self) -> String {
        match self.event.text("tool_use_id") {
            "" => id::random(),
            id => id.to_owned(),
        }
    }
}

pub(super) fn call_fields(call_id: &str, call: &Call) -> Value {
    json!({"tool_name": call.tool, "tool_call_id": call_id, "args": call.args})
}
