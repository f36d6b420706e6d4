//! The events that close turns, and the opening of a turn.
//!
//! Whatever a host leaves open as its session ends, the broker closes. The relay closes a turn only
//! where the session goes on.

use std::sync::Arc;

use futures::FutureExt;
use hookwire_hosts::agents::Kind;
use hookwire_proto::{CAUSE_FAILURE, v1::Decision};
use serde_json::{Value, json};

use super::{Handler, Rest};
use crate::session::Session;

/// How a turn has ended.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Outcome {
    Completed,
    Interrupted,
    Failed,
}

impl<'a> Handler<'a> {
    pub(super) async fn stop(self) -> (Value, Rest<'a>) {
        let mut session = Arc::clone(&self.session).lock_owned().await;
        self.join_turn(&mut session).await;
        // A transcript that cannot be read is reported with this answer.
        let is_readable = self.count_tokens_or_report(&mut session).await;
        if let Some(message) = self.verify(&mut session).await {
            return (self.agent.block(&message), None);
        }
        let rest = async move { self.complete_turn(&mut session, is_readable).await };
        (Value::Null, Some(rest.boxed_local()))
    }

    /// Returns why the agent must go on working, if a guard says so. A guard is asked once in a
    /// turn, and one that fails is ignored, since either could keep the agent working for ever.
    async fn verify(&self, session: &mut Session) -> Option<String> {
        let answer = self.answer(session);
        let turn = session.turn.as_mut()?;
        if turn.blocked_stop.is_some() || self.event.payload["stop_hook_active"] == true {
            return None;
        }
        let fields = json!({
            "final_response": answer,
            "changed_paths": turn.changed_paths,
            "coding": true,
            "attempt": 0,
        });
        let mut decided = self
            .decide(&session.position, "pre_verify", fields, None)
            .await;
        if decided.decision.cause == CAUSE_FAILURE {
            let steps = std::mem::take(&mut decided.decision.steps);
            decided.decision = Decision::allow();
            decided.decision.steps = steps;
        }
        let decision = self.settle(decided);
        turn.has_last_response &= !decision.is_block();
        turn.blocked_stop = decision.is_block().then_some(decision.message);
        turn.blocked_stop.clone()
    }

    pub(super) async fn failure(&self) {
        let mut session = self.session.lock().await;
        self.join_turn(&mut session).await;
        self.count_remaining_tokens(&mut session).await;
        let kind = self.event.text("error");
        let mut fields = self.request_fields(&session);
        fields["error"] = json!({"type": kind, "message": self.answer(&session)});
        fields["reason"] = kind.into();
        fields["retryable"] = false.into();
        self.fire(&session.position, "api_request_error", fields)
            .await;
        self.end_turn(&mut session, Outcome::Failed).await;
        self.linger().await;
    }

    pub(super) async fn interrupt(&self) {
        let mut session = self.session.lock().await;
        self.end_turn(&mut session, Outcome::Interrupted).await;
        self.linger().await;
    }

    /// Makes sure that a turn is open. A host may work with no prompt, or the relay may be new.
    pub(super) async fn join_turn(&self, session: &mut Session) {
        // A subagent in the background has the id of whichever turn its parent is in.
        let host_id = self.agent.turn_id(&self.event);
        let is_subagent = !session.position.parent_session_id.is_empty();
        if !host_id.is_empty() && !is_subagent && session.is_in_other_turn(host_id) {
            self.end_turn(session, Outcome::Interrupted).await;
        }
        if session.turn.is_none() {
            self.begin_turn(session, "").await;
        }
    }

    pub(super) async fn begin_turn(&self, session: &mut Session, user_message: &str) {
        if !self.agent.sends(Kind::ModelOutput) {
            self.follow_transcript(session).await;
        }
        session.begin_turn(self.agent.turn_id(&self.event), user_message);
    }

    pub(super) async fn complete_turn(&self, session: &mut Session, is_transcript_readable: bool) {
        if is_transcript_readable {
            self.await_last_response(session).await;
        }
        let fields = json!({
            "user_message": session.turn.as_ref().map(|turn| &turn.user_message),
            "assistant_response": self.answer(session),
            "conversation_history": [],
        });
        self.fire(&session.position, "post_llm_call", fields).await;
        self.end_turn(session, Outcome::Completed).await;
    }

    /// Ends the open turn, if there is one. The broker makes the answer of a turn that has none.
    pub(super) async fn end_turn(&self, session: &mut Session, outcome: Outcome) {
        if session.turn.is_none() {
            return;
        }
        self.count_remaining_tokens(session).await;
        self.cancel_open_calls(session).await;
        session.turn = None;
        session.halt = None;
        let fields = json!({
            "completed": outcome == Outcome::Completed,
            "interrupted": outcome == Outcome::Interrupted,
            "failed": outcome == Outcome::Failed,
        });
        self.fire(&session.position, "on_session_end", fields).await;
    }

    /// The host may exit at once, and take the relay with it if both are in one container.
    pub(super) async fn linger(&self) {
        self.relay.gateway.linger().await;
    }

    /// What the agent has said last. Gemini CLI's own `prompt_response` repeats pieces of a
    /// streamed answer, so that comes last.
    pub(super) fn answer(&self, session: &Session) -> String {
        let counted = session.turn.as_ref().map_or("", |turn| &turn.last_text);
        let event = &self.event;
        let sources = [
            event.text("last_assistant_message"),
            counted,
            event.text("prompt_response"),
        ];
        let given = sources.into_iter().find(|text| !text.is_empty());
        given.unwrap_or_default().to_owned()
    }
}
