//! One profile's open turns: which of them an event belongs to, and which trace a new one joins.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use hookwire_sdk::{Event, proto::wire};
use indexmap::IndexMap;

use super::{
    facts::{Evidence, evidence, label},
    settings::Settings,
    span::{Span, SpanId, Trace, derive_id},
    turn::Turn,
};

/// Beyond these, the turn that was heard of least recently is sent as incomplete, and the oldest subagent is forgotten.
const MAX_OPEN_TURNS: usize = 1024;
const MAX_SUBAGENTS: usize = 1024;
/// The broker closes each turn, so one that is silent this long has lost its close in a gap.
const MAX_SILENCE: Duration = Duration::from_secs(6 * 3600);
/// The hooks that can only come within a turn, and so show that one has begun.
const OPENERS: [&str; 7] = [
    "pre_llm_call",
    "pre_api_request",
    "post_api_request",
    "api_request_error",
    "pre_tool_call",
    "post_tool_call",
    "post_llm_call",
];

/// Where a subagent's turn will hang.
struct Subagent {
    trace: Arc<Trace>,
    parent: SpanId,
    role: String,
    evidence: Option<Evidence>,
}

pub(super) struct Turns {
    settings: Arc<Settings>,
    /// The one that was heard of least recently comes first.
    open: Vec<Turn>,
    /// By their own session ids.
    subagents: IndexMap<String, Subagent>,
}

impl Turns {
    pub(super) fn new(settings: Arc<Settings>) -> Self {
        Self {
            settings,
            open: Vec::new(),
            subagents: IndexMap::new(),
        }
    }

    /// The spans that this event ends.
    pub(super) fn handle(&mut self, event: &Event) -> Vec<Span> {
        let mut ended = Vec::new();
        match event.hook.as_str() {
            // Its turn has been sent, and a span cannot be changed.
            _ if event.late => {}
            "subagent_start" => self.expect_subagent(event),
            "subagent_stop" => drop(
                self.subagents
                    .shift_remove(&label(event, "child_session_id")),
            ),
            "on_session_finalize" => {
                self.subagents.shift_remove(&event.session_id);
                let turns = self
                    .open
                    .extract_if(.., |turn| turn.session_id == event.session_id);
                ended.extend(
                    turns.flat_map(|turn| turn.close(event, Some("the session ended first"))),
                );
            }
            _ => self.handle_within_turn(event, &mut ended),
        }
        if self
            .open
            .first()
            .is_some_and(|turn| turn.heard.elapsed() > MAX_SILENCE)
        {
            ended.extend(self.open.remove(0).close(event, Some("its end never came")));
        }
        ended.retain(|span| self.is_sampled(&span.trace));
        ended
    }

    /// Any open turn may have lost events.
    pub(super) fn handle_gap(&mut self, reason: &str) {
        self.open
            .iter_mut()
            .for_each(|turn| turn.root.note("gap", reason));
    }

    fn handle_within_turn(&mut self, event: &Event, ended: &mut Vec<Span>) {
        let is_start = event.hook == "pre_llm_call";
        let found = self.find(&event.session_id, &event.turn_id, &label(event, "task_id"));
        let found = found
            .filter(|_| !(is_start && event.turn_id.is_empty()))
            .map(|index| self.open.remove(index));
        let can_begin = OPENERS.contains(&event.hook.as_str())
            && !event.session_id.is_empty()
            && (is_start || !event.turn_id.is_empty());
        let Some(mut turn) = found.or_else(|| can_begin.then(|| self.begin(event))) else {
            return;
        };
        turn.handle(event);
        if event.hook == "on_session_end" {
            return ended.extend(turn.close(event, None));
        }
        ended.append(&mut turn.ended);
        turn.heard = Instant::now();
        self.open.push(turn);
        if self.open.len() > MAX_OPEN_TURNS {
            ended.extend(
                self.open
                    .remove(0)
                    .close(event, Some("too many turns were open")),
            );
        }
    }

    /// By whichever ids the event has. Hooks from `execute_code` may have only a task's, and approvals only a turn's.
    fn find(&self, session_id: &str, turn_id: &str, task_id: &str) -> Option<usize> {
        self.open
            .iter()
            .rposition(|turn| match (session_id, turn_id) {
                ("", "") => turn
                    .root
                    .metadata
                    .get("task_id")
                    .is_some_and(|known| known == task_id),
                _ => {
                    ["", &turn.session_id].contains(&session_id)
                        && ["", &turn.turn_id].contains(&turn_id)
                }
            })
    }

    fn trace(&self, session_id: &str, turn_key: &str, event: &Event) -> Arc<Trace> {
        let id = derive_id(&[
            self.settings.profile.as_bytes(),
            session_id.as_bytes(),
            turn_key.as_bytes(),
        ]);
        Arc::new(Trace {
            id,
            session: wire::cut(session_id.to_owned(), 200),
            user: label(event, "sender_id"),
            platform: label(event, "platform"),
        })
    }

    fn begin(&mut self, event: &Event) -> Turn {
        let (turn_key, settings) = (
            if event.turn_id.is_empty() {
                &event.id
            } else {
                &event.turn_id
            },
            Arc::clone(&self.settings),
        );
        let Some(subagent) = self.subagents.get_mut(&event.session_id) else {
            return Turn::begin(
                event,
                turn_key,
                self.trace(&event.session_id, turn_key, event),
                None,
                settings,
            );
        };
        let mut turn = Turn::begin(
            event,
            turn_key,
            Arc::clone(&subagent.trace),
            Some(subagent.parent),
            settings,
        );
        turn.root.note("role", subagent.role.as_str());
        turn.root.evidence.extend(subagent.evidence.take());
        turn
    }

    fn expect_subagent(&mut self, event: &Event) {
        let (session_id, turn_id) = (&event.parent_session_id, label(event, "parent_turn_id"));
        let (trace, parent) = match self
            .find(session_id, &turn_id, "")
            .map(|index| &self.open[index])
        {
            Some(turn) => (
                Arc::clone(&turn.root.trace),
                turn.parent_within("delegate_task"),
            ),
            // After a restart: the parent's turn has been sent, and a subagent that runs in the background has outlived it.
            None => {
                let trace = self.subagents.get(session_id).map_or_else(
                    || self.trace(session_id, &turn_id, event),
                    |it| Arc::clone(&it.trace),
                );
                (
                    Arc::clone(&trace),
                    Turn::root_id(&trace, session_id, &turn_id),
                )
            }
        };
        let subagent = Subagent {
            trace,
            parent,
            role: label(event, "child_role"),
            evidence: evidence(event),
        };
        self.subagents
            .insert(label(event, "child_session_id"), subagent);
        self.subagents
            .drain(..self.subagents.len().saturating_sub(MAX_SUBAGENTS));
    }

    /// By the trace's id, so that a turn is sent whole or not at all, with its subagents.
    fn is_sampled(&self, trace: &Trace) -> bool {
        let [.., a, b, c, d] = trace.id;
        f64::from(u32::from_be_bytes([a, b, c, d])) < self.settings.sample_rate * 2_f64.powi(32)
    }
}
