//! A message for the model. Most begin a turn, but a host also passes messages on within a turn,
//! and Claude Code sends the output of its background tasks in the same way.

use serde_json::{Value, json};

use super::{Handler, turns::Outcome};
use crate::session::Session;

const AWAITING_USER: &str =
    "hookwire has stopped this session's last turn, and only the user may begin the next.";
const UNMASKABLE: &str = "hookwire has dropped this notification: a plugin has changed its text, \
                          which a hook cannot replace.";

impl Handler<'_> {
    pub(super) async fn prompt(&self) -> Value {
        let mut session = self.session.lock().await;
        let prompt = self.event.text("prompt");
        let is_notification = self.agent.is_notification(prompt);
        if !is_notification {
            session.has_unmasked_text = false;
        } else if session.has_unmasked_text {
            return self.agent.block(AWAITING_USER);
        } else if self.must_mask(&session.position, prompt).await {
            return self.agent.block(UNMASKABLE);
        }

        // Gemini CLI passes a guard's demand for more work on as a prompt.
        let demand = session
            .turn
            .as_ref()
            .and_then(|turn| turn.blocked_stop.as_deref());
        if demand.is_some_and(|demand| prompt.contains(demand)) {
            return Value::Null;
        }
        if !session.is_in_turn(self.agent.turn_id(&self.event)) {
            return self.first_prompt(&mut session, prompt).await;
        }
        if is_notification {
            return Value::Null;
        }
        let refusal = self.judge_prompt(&mut session, prompt).await;
        refusal.map_or(Value::Null, |message| self.agent.block(&message))
    }

    /// Handles the prompt that begins a turn.
    async fn first_prompt(&self, session: &mut Session, prompt: &str) -> Value {
        let is_first_turn = session.turns_begun == 0;
        if is_first_turn {
            self.succeed_unused_session(session).await;
        }
        // Claude Code does not report that the user has interrupted a turn.
        self.end_turn(session, Outcome::Interrupted).await;
        self.begin_turn(session, prompt).await;

        let fields = json!({
            "user_message": prompt,
            "conversation_history": [],
            "is_first_turn": is_first_turn,
            "session_source": session.source,
            "sender_id": "",
        });
        let decided = self
            .decide(&session.position, "pre_llm_call", fields, None)
            .await;
        let decision = self.settle(decided);
        let refusal = if decision.is_block() {
            Some(decision.message)
        } else {
            self.judge_prompt(session, prompt).await
        };
        match (refusal, decision.context) {
            (Some(message), _) => {
                self.end_turn(session, Outcome::Failed).await;
                self.agent.block(&message)
            }
            (None, Some(context)) => self.agent.add_context(&self.event, &context),
            (None, None) => Value::Null,
        }
    }

    /// Judges the first request with `prompt`, unless the host will send an event for that. Returns
    /// the block's message.
    async fn judge_prompt(&self, session: &mut Session, prompt: &str) -> Option<String> {
        let (mut fields, mut request) = self.unseen_request(session)?;
        fields["api_call_count"] = 1.into();
        request["messages"][0]["content"] = prompt.into();
        self.judge_request(&session.position, fields, &request)
            .await
    }
}
