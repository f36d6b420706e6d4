//! The events that open and close sessions, which may be those of subagents.

use std::sync::Arc;

use futures::FutureExt;
use serde_json::json;

use super::{Handler, Rest};
use crate::session::{Position, Session};

impl<'a> Handler<'a> {
    pub(super) async fn session_start(&self) {
        let mut session = self.session.lock().await;
        let source = self.event.text("source");
        // After a compaction, the same session goes on.
        if source != "compact" {
            source.clone_into(&mut session.source);
            self.fire(&session.position, "on_session_start", json!({}))
                .await;
        }
    }

    /// Ends the unused session that `session` has replaced, and reports the start of `session`.
    /// Gemini CLI gives an interactive session a new id before its first prompt.
    pub(super) async fn succeed_unused_session(&self, session: &mut Session) {
        let own = &session.position;
        let is_predecessor = |start: &Position| {
            start.session_id != own.session_id && start.first_transcript == own.first_transcript
        };
        if !session.source.is_empty() || own.first_transcript.is_empty() {
            return;
        }
        let found = {
            let sessions = self.relay.sessions.borrow();
            let mut known = sessions.iter().map(|(_, entry)| entry);
            known.find(|(start, _)| is_predecessor(start)).cloned()
        };
        let Some((start, earlier)) = found else {
            return;
        };
        // A session that is at work is no predecessor.
        let Some(mut earlier) = earlier.try_lock().ok().filter(|it| it.turns_begun == 0) else {
            return;
        };
        self.relay.forget(&start.session_id);
        self.finalize(&mut earlier, "replaced").await;
        session.source.clone_from(&earlier.source);
        self.fire(&session.position, "on_session_start", json!({}))
            .await;
    }

    pub(super) async fn session_end(&self) {
        let children = self.relay.forget(self.event.text("session_id"));
        for session in children.iter().chain([&self.session]) {
            self.finalize(&mut *session.lock().await, self.event.text("reason"))
                .await;
        }
        self.linger().await;
    }

    pub(super) async fn subagent_start(&self) {
        let mut session = self.session.lock().await;
        let (child, parent) = (&session.position, self.parent_of(&session).await);
        let fields = json!({
            "parent_session_id": parent.session_id,
            "parent_turn_id": parent.turn_id,
            "child_session_id": child.session_id,
            "child_subagent_id": child.session_id,
            "child_role": self.event.text("agent_type"),
            "child_goal": "",
        });
        self.fire(&parent, "subagent_start", fields).await;
        self.fire(child, "on_session_start", json!({})).await;
        // Claude Code sends no prompt for a subagent, so its first response may be the next news.
        self.follow_transcript(&mut session).await;
    }

    pub(super) async fn subagent_stop(self) -> Rest<'a> {
        let mut session = Arc::clone(&self.session).lock_owned().await;
        let rest = async move {
            self.join_turn(&mut session).await;
            self.complete_turn(&mut session, true).await;
            self.end_subagent(&mut session, "completed").await;
        };
        Some(rest.boxed_local())
    }

    /// Ends the session of a subagent whose turn has ended.
    pub(super) async fn end_subagent(&self, session: &mut Session, status: &str) {
        let parent = self.parent_of(session).await;
        let fields = json!({
            "parent_session_id": parent.session_id,
            "parent_turn_id": parent.turn_id,
            "child_session_id": session.position.session_id,
            "child_role": self.event.text("agent_type"),
            "child_summary": self.answer(session),
            "child_status": status,
        });
        self.fire(&parent, "subagent_stop", fields).await;
        self.relay.forget(&session.position.session_id);
        self.finalize(session, status).await;
    }

    /// Returns where the parent of a subagent stands. This takes the parent's lock, so nothing may
    /// wait for a subagent's lock while it holds the parent's.
    async fn parent_of(&self, child: &Session) -> Position {
        let id = &child.position.parent_session_id;
        let known = self.relay.sessions.borrow().peek(id).cloned();
        match known {
            Some((_, parent)) if !Arc::ptr_eq(&parent, &self.session) => {
                parent.lock().await.position.clone()
            }
            _ => Position {
                session_id: id.clone(),
                ..Position::default()
            },
        }
    }

    /// Does nothing for a session that has been finalized, as a subagent's may be meanwhile.
    async fn finalize(&self, session: &mut Session, reason: &str) {
        if std::mem::replace(&mut session.is_finalized, true) {
            return;
        }
        self.count_remaining_tokens(session).await;
        self.cancel_open_calls(session).await;
        session.turn = None;
        let fields = json!({"reason": reason});
        self.fire(&session.position, "on_session_finalize", fields)
            .await;
    }
}
