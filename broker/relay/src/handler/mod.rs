//! Turns one of a host's events into hooks, and their decisions into the host's answer.
//!
//! A host may send several events at once. A session's lock keeps its bookkeeping in order, and is
//! released while guards judge a tool call, so that one slow call holds up no other.
//!
//! `firing.rs` builds and sends a hook. Each other module handles the events of its subject.

mod calls;
mod firing;
mod model;
mod prompts;
mod results;
mod sessions;
mod tokens;
mod turns;

use std::{cell::RefCell, sync::Arc, time::Duration};

use futures::future::LocalBoxFuture;
use hashlink::LruCache;
use hookwire_hosts::agents::{AGENTS, Agent, HOOK_TIMEOUT, HostEvent, Kind, PROBE_TOOL};
use hookwire_proto::v1::Event;
use hookwire_sdk::Gateway;
use serde_json::{Value, json};
use tokio::{sync::Mutex, time::Instant};

use crate::{
    Target,
    session::{Position, Session},
    socket::Reply,
};

/// Beyond this many, the relay forgets the session that it heard of longest ago. The broker closes
/// that one when it has been idle for long enough.
const MAX_SESSIONS: usize = 1024;
/// How long before the host would give up on a hook the failure policy decides.
const TIMEOUT_MARGIN: Duration = Duration::from_secs(20);

/// Work that follows an answer, so that the host need not wait for it.
type Rest<'a> = Option<LocalBoxFuture<'a, ()>>;
type SharedSession = Arc<Mutex<Session>>;

/// The gateway of one of a host's processes.
pub(crate) struct Relay {
    target: Target,
    pub(crate) gateway: Gateway,
    /// The open sessions, each with the position at which it began. That needs no lock.
    sessions: RefCell<LruCache<String, (Position, SharedSession)>>,
    /// What the user is to be told, with the next answer that the host would show.
    notice: RefCell<Option<String>>,
}

/// The work on one event.
struct Handler<'a> {
    relay: &'a Relay,
    agent: &'static dyn Agent,
    event: HostEvent,
    session: SharedSession,
    deadline: Instant,
}

impl Relay {
    pub(crate) fn new(target: Target, gateway: Gateway) -> Self {
        Self {
            target,
            gateway,
            sessions: RefCell::new(LruCache::new(MAX_SESSIONS)),
            notice: RefCell::default(),
        }
    }

    pub(crate) fn has_session(&self) -> bool {
        !self.sessions.borrow().is_empty()
    }

    /// Tells the user of a problem, in words that can follow "hookwire".
    pub(crate) fn notify(&self, problem: String) {
        tracing::warn!(host = self.target.host(), "{problem}");
        self.notice.replace(Some(format!("hookwire {problem}")));
    }

    /// Handles a hook's input.
    pub(crate) async fn handle(&self, input: &[u8]) -> (Reply, Rest<'_>) {
        let agent = self.target.agent;
        let event = match HostEvent::parse(input) {
            Ok(event) => event,
            Err(error) => return (Reply::Unreadable(format!("{error:#}")), None),
        };
        let Some(kind) = agent.kind_of(&event) else {
            // A hook that names the wrong host must not let each of its tools run in silence.
            if AGENTS
                .iter()
                .any(|other| other.kind_of(&event) == Some(Kind::ToolCall))
            {
                let (product, name) = (agent.names().product, event.name());
                let why = format!("{product} has no `{name}`, so the hook names the wrong host");
                return (Reply::Unreadable(why), None);
            }
            return (Reply::Answer(Value::Null), None);
        };

        let is_probe = kind == Kind::ToolCall && event.text("tool_name") == PROBE_TOOL;
        let (mut answer, rest) = if is_probe {
            let call_id = event.payload["tool_input"]["call_id"].as_str();
            (
                agent.block(&self.probe(call_id.unwrap_or_default()).await),
                None,
            )
        } else {
            self.dispatch(kind, event).await
        };
        if (is_probe || matches!(kind, Kind::Prompt | Kind::Stop))
            && let Some(notice) = self.notice.take()
        {
            answer["systemMessage"] = notice.into();
        }
        (Reply::Answer(answer), rest)
    }

    /// Returns the message with which the broker blocks a probe, or else why it has not.
    pub(crate) async fn probe(&self, call_id: &str) -> String {
        let event = Event {
            call_id: call_id.to_owned(),
            ..Event::new("pre_tool_call", &self.target.profile)
        };
        match self.gateway.probe(&event).await {
            Ok(decision) => decision.message,
            Err(error) => error.to_string(),
        }
    }

    /// Reports what the open turns have used, as the relay ends. Returns whether there are any.
    pub(crate) async fn count_last_tokens(&self) -> bool {
        let sessions: Vec<_> = self.sessions.borrow_mut().drain().collect();
        let mut has_open_turn = false;
        for (_, (_, session)) in sessions {
            let no_event = HostEvent {
                payload: json!({}),
                flaw: None,
            };
            let handler = self.handler(no_event, Arc::clone(&session));
            let mut session = session.lock().await;
            has_open_turn |= session.turn.is_some();
            handler.count_remaining_tokens(&mut session).await;
        }
        has_open_turn
    }

    async fn dispatch(&self, kind: Kind, event: HostEvent) -> (Value, Rest<'_>) {
        // Claude Code reports the end of helpers whose start it has not reported, and Gemini CLI
        // reports the end of a session several times.
        let is_known = |id| self.sessions.borrow().contains_key(event.text(id));
        if (kind == Kind::SubagentStop && !is_known("agent_id"))
            || (kind == Kind::SessionEnd && !is_known("session_id"))
        {
            return (Value::Null, None);
        }
        let session = self.session_of(&event);
        let mut handler = self.handler(event, session);
        if let Some(model) = handler.event.payload["model"].as_str() {
            handler.session.lock().await.position.model = model.to_owned();
        }
        match kind {
            Kind::Prompt => return (handler.prompt().await, None),
            Kind::ModelRequest => return (handler.model_request().await, None),
            Kind::ToolCall => return (handler.tool_call().await, None),
            Kind::ToolResult => return (handler.tool_result().await, None),
            Kind::ToolsDone => return (handler.tools_done().await, None),
            Kind::Stop => return handler.stop().await,
            Kind::SubagentStop => return (Value::Null, handler.subagent_stop().await),
            Kind::SessionStart => handler.session_start().await,
            Kind::SubagentStart => handler.subagent_start().await,
            Kind::ModelOutput => handler.model_output().await,
            Kind::Approval => handler.approval().await,
            Kind::Failure => handler.failure().await,
            Kind::Interrupt => handler.interrupt().await,
            Kind::SessionEnd => handler.session_end().await,
        }
        (Value::Null, None)
    }

    fn handler(&self, event: HostEvent, session: SharedSession) -> Handler<'_> {
        Handler {
            relay: self,
            agent: self.target.agent,
            event,
            session,
            deadline: Instant::now() + HOOK_TIMEOUT - TIMEOUT_MARGIN,
        }
    }

    /// Returns the session of `event`, which is its subagent's if it has one.
    fn session_of(&self, event: &HostEvent) -> SharedSession {
        let (start, main) = self.session(Position {
            session_id: event.text("session_id").to_owned(),
            first_cwd: event.text("cwd").to_owned(),
            first_transcript: event.text("transcript_path").to_owned(),
            ..Position::default()
        });
        if event.text("agent_id").is_empty() {
            return main;
        }
        let (_, subagent) = self.session(Position {
            session_id: event.text("agent_id").to_owned(),
            parent_session_id: start.session_id,
            first_cwd: start.first_cwd,
            ..Position::default()
        });
        subagent
    }

    /// Returns a session with its start. One that is new has begun at `start`.
    fn session(&self, start: Position) -> (Position, SharedSession) {
        let id = start.session_id.clone();
        let mut sessions = self.sessions.borrow_mut();
        if let Some(known) = sessions.get(&id) {
            return known.clone();
        }
        let mut session = Session::default();
        session.position = start.clone();
        let entry = (start, Arc::new(Mutex::new(session)));
        sessions.insert(id, entry.clone());
        entry
    }

    /// Forgets the session `id` and those of its subagents, and returns the latter.
    fn forget(&self, id: &str) -> Vec<SharedSession> {
        let mut sessions = self.sessions.borrow_mut();
        sessions.remove(id);
        let children = sessions
            .iter()
            .filter(|(_, (start, _))| start.parent_session_id == id);
        let children: Vec<String> = children.map(|(child, _)| child.clone()).collect();
        let removed = children.iter().filter_map(|child| sessions.remove(child));
        removed.map(|(_, session)| session).collect()
    }
}
