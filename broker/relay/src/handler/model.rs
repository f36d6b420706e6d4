//! Requests to the model: judging them, and reporting their tokens.
//!
//! Gemini CLI has events for both. The other hosts have neither, so there the guards judge a
//! request at the last event before it, and `tokens.rs` finds the responses.

use std::time::{SystemTime, UNIX_EPOCH};

use hookwire_hosts::agents::{Kind, ModelOutput, Usage};
use hookwire_proto::v1::Verdict;
use serde_json::{Value, json};

use super::Handler;
use crate::session::{Position, Session};

impl Handler<'_> {
    pub(super) async fn model_request(&self) -> Value {
        let request = &self.event.payload["llm_request"];
        let mut session = self.session.lock().await;
        self.join_turn(&mut session).await;
        if let Some(model) = request["model"].as_str() {
            model.clone_into(&mut session.position.model);
        }
        let mut fields = self.request_fields(&session);
        let at = session.position.clone();
        drop(session);

        if let Some(message) = self.judge_request(&at, fields.clone(), request).await {
            return self.agent.block(&message);
        }
        if let Some(turn) = &mut self.session.lock().await.turn {
            turn.asked_at = SystemTime::now();
            turn.streamed = ModelOutput::default();
            fields["started_at"] = seconds(turn.asked_at).into();
        }
        fields["request_messages"] = request["messages"].clone();
        self.fire(&at, "pre_api_request", fields).await;
        Value::Null
    }

    pub(super) async fn model_output(&self) {
        let mut session = self.session.lock().await;
        let piece = self.agent.model_output(&self.event.payload);
        let (Some(turn), Some(piece)) = (&mut session.turn, piece) else {
            return;
        };
        turn.streamed.absorb(piece);
        if turn.streamed.is_complete {
            let response = std::mem::take(&mut turn.streamed);
            self.report_response(&mut session, response).await;
        }
    }

    /// Returns the fields of the next request and all that is known of it, unless the host will
    /// send an event for that request.
    pub(super) fn unseen_request(&self, session: &mut Session) -> Option<(Value, Value)> {
        if self.agent.sends(Kind::ModelRequest) {
            return None;
        }
        let mut fields = self.request_fields(session);
        let turn = session.turn.as_mut()?;
        turn.requests_judged += 1;
        fields["api_call_count"] = turn.requests_judged.into();
        let messages = [json!({"role": "user", "content": turn.user_message})];
        Some((
            fields,
            json!({"model": session.position.model, "messages": messages}),
        ))
    }

    /// Returns the message of the block, if the request must not be made.
    pub(super) async fn judge_request(
        &self,
        at: &Position,
        mut fields: Value,
        request: &Value,
    ) -> Option<String> {
        if !self.is_wanted("llm_request") {
            return None;
        }
        fields["request"] = request.clone();
        let mut decided = self.decide(at, "llm_request", fields, None).await;
        let product = self.agent.names().product;
        match decided.decision.verdict() {
            Verdict::Ask => decided.refuse_ask(product),
            Verdict::Allow if decided.decision.value.is_some() => decided.refuse_rewrite(product),
            _ => {}
        }
        let decision = self.settle(decided);
        decision.is_block().then_some(decision.message)
    }

    /// The fields of every hook about the turn's next response.
    pub(super) fn request_fields(&self, session: &Session) -> Value {
        let number = session.turn.as_ref().map_or(0, |turn| turn.responses) + 1;
        json!({
            "api_request_id": format!("{}:api:{number}", session.position.turn_id),
            "api_call_count": number,
            "provider": self.agent.provider(),
            "base_url": "",
        })
    }

    pub(super) async fn report_response(&self, session: &mut Session, response: ModelOutput) {
        let mut fields = self.request_fields(session);
        let Some(turn) = &mut session.turn else {
            return;
        };
        let ended_at = response.time.unwrap_or_else(SystemTime::now);
        let started_at = turn.asked_at.min(ended_at);
        turn.asked_at = turn.asked_at.max(ended_at);
        turn.responses += 1;
        turn.last_text.clone_from(&response.text);
        turn.has_last_response = response.call_ids.is_empty();

        // The response knows its model best, since a subagent or a retry may use another.
        let mut at = session.position.clone();
        if !response.model.is_empty() {
            at.model.clone_from(&response.model);
        }
        fields["started_at"] = seconds(started_at).into();
        if !self.agent.sends(Kind::ModelRequest) {
            self.fire(&at, "pre_api_request", fields.clone()).await;
            let reason = if response.call_ids.is_empty() {
                "stop"
            } else {
                "tool_calls"
            };
            fields["finish_reason"] = reason.into();
        }
        fields["ended_at"] = seconds(ended_at).into();
        fields["api_duration"] = (seconds(ended_at) - seconds(started_at)).into();
        fields["response_model"] = response.model.into();
        fields["assistant_message"] = json!({"content": response.text, "tool_calls": []});
        fields["usage"] = response.usage.map(usage_field).into();
        self.fire(&at, "post_api_request", fields).await;
    }
}

fn usage_field(usage: Usage) -> Value {
    let prompt = [usage.input, usage.cache_read, usage.cache_write];
    let prompt: u64 = prompt.into_iter().map(u64::from).sum();
    json!({
        "input_tokens": usage.input,
        "output_tokens": usage.output,
        "cache_read_tokens": usage.cache_read,
        "cache_write_tokens": usage.cache_write,
        "reasoning_tokens": usage.reasoning,
        "request_count": 1,
        "prompt_tokens": prompt,
        "total_tokens": prompt + u64::from(usage.output),
    })
}

fn seconds(time: SystemTime) -> f64 {
    let elapsed = time.duration_since(UNIX_EPOCH).unwrap_or_default();
    elapsed.as_secs_f64()
}
