//! Requests to the model: judging them, and reporting their tokens.
//!
//! Gemini CLI has events for both. The other hosts have neither, so there the guards judge a
//! request at the last event before it, and the tokens come from the transcript.

use std::{
    fs, io,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use hookwire_hosts::agents::{Kind, ModelOutput, Usage, transcript_problem_file};
use hookwire_proto::v1::Verdict;
use serde_json::{Value, json};
use tokio::{
    task::spawn_blocking,
    time::{Instant, sleep},
};

use super::Handler;
use crate::{
    session::{Position, Session},
    transcript::Transcript,
};

/// A host writes its transcript a little after it has sent the event that ends a turn.
const TRANSCRIPT_LAG: Duration = Duration::from_millis(700);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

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

    /// Judges the next request, in a host that has no event for it. Returns the block's message.
    pub(super) async fn judge_unseen_request(&self, session: &mut Session) -> Option<String> {
        let (fields, request) = self.unseen_request(session)?;
        self.judge_request(&session.position, fields, &request)
            .await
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
        if !self.is_wanted("llm_request", "") {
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

    /// Starts or stops following the session's transcript, as the plugins now want.
    pub(super) async fn follow_transcript(&self, session: &mut Session) {
        let path = self.agent.transcript(&self.event);
        if !self.is_wanted("post_api_request", "") {
            session.transcript = None;
        } else if session.is_new && session.turns_begun == 0 {
            session.transcript = Some(Transcript::whole(path));
        } else if session.transcript.is_none() {
            session.transcript = Some(Transcript::from_now(path).await);
        }
    }

    /// Reports each response that the transcript has gained.
    pub(super) async fn count_tokens(&self, session: &mut Session) -> anyhow::Result<()> {
        let (Some(transcript), Some(_)) = (&mut session.transcript, &session.turn) else {
            return Ok(());
        };
        for response in transcript.read(self.agent).await? {
            self.report_response(session, response).await;
        }
        Ok(())
    }

    /// The same, and returns whether the transcript could be read. If not, the user is told.
    pub(super) async fn count_tokens_or_report(&self, session: &mut Session) -> bool {
        let Err(error) = self.count_tokens(session).await else {
            return true;
        };
        self.note_transcript_problem(session, Some(format!("{error:#}")));
        false
    }

    /// Reports what is left in the transcript as a turn ends, even half a response. A turn that is
    /// cut short may have no transcript yet, so a failure is no problem here.
    pub(super) async fn count_remaining_tokens(&self, session: &mut Session) {
        let _ = self.count_tokens(session).await;
        if let Some(response) = session
            .transcript
            .as_mut()
            .and_then(Transcript::take_pending)
        {
            self.report_response(session, response).await;
        }
    }

    /// Waits for the transcript to have the response that has ended the turn.
    pub(super) async fn await_last_response(&self, session: &mut Session) {
        let Some(path) = session.transcript.as_ref().map(|it| it.path.clone()) else {
            return;
        };
        let limit = Instant::now() + TRANSCRIPT_LAG;
        let is_awaited = |session: &Session| session.turn.iter().any(|it| !it.has_last_response);
        while is_awaited(session) && Instant::now() < limit {
            sleep(POLL_INTERVAL).await;
            let _ = self.count_tokens(session).await;
        }
        self.count_remaining_tokens(session).await;

        let has_none = session.turn.iter().any(|turn| turn.responses == 0);
        let problem = has_none.then(|| format!("found no counts in {}", path.display()));
        self.note_transcript_problem(session, problem);
    }

    /// Tells the user of a problem once in a session, and keeps the latest state for `doctor`.
    fn note_transcript_problem(&self, session: &mut Session, problem: Option<String>) {
        if let Some(problem) = &problem
            && !std::mem::replace(&mut session.has_told_of_transcript, true)
        {
            self.relay.notify(format!(
                "cannot count tokens, so traces, `usage` and `limits` lack them: {problem}"
            ));
        }
        let target = &self.relay.target;
        let file = transcript_problem_file(&target.home, &target.profile);
        spawn_blocking(move || {
            let outcome = match problem {
                Some(problem) => fs::write(&file, problem),
                None => fs::remove_file(&file),
            };
            if let Some(error) = outcome
                .err()
                .filter(|it| it.kind() != io::ErrorKind::NotFound)
            {
                tracing::warn!(%error, "cannot update {}", file.display());
            }
        });
    }

    async fn report_response(&self, session: &mut Session, response: ModelOutput) {
        let mut fields = self.request_fields(session);
        let Some(turn) = &mut session.turn else {
            return;
        };
        let ended_at = response.time.unwrap_or_else(SystemTime::now);
        let started_at = turn.asked_at.min(ended_at);
        turn.asked_at = turn.asked_at.max(ended_at);
        turn.responses += 1;
        turn.last_text.clone_from(&response.text);
        turn.has_last_response = !response.calls_tools;

        // The response knows its model best, since a subagent or a retry may use another.
        let mut at = session.position.clone();
        if !response.model.is_empty() {
            at.model.clone_from(&response.model);
        }
        fields["started_at"] = seconds(started_at).into();
        if !self.agent.sends(Kind::ModelRequest) {
            self.fire(&at, "pre_api_request", fields.clone()).await;
            let reason = if response.calls_tools {
                "tool_calls"
            } else {
                "stop"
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
