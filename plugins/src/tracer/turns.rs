//! One profile's open turns: which of them an event belongs to, and which trace a new turn joins.
//!
//! The number of open turns is bounded. A turn that has to make room is sent as incomplete, and is
//! never dropped in silence.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use hashlink::LinkedHashMap;
use hookwire_sdk::Event;

use super::{
    fields::{label, shorten},
    holds::HeldEvents,
    score::{self, Place},
    settings::Settings,
    span::{Span, SpanId, Trace, derive_id},
    traceparent::Traceparent,
    turn::{Ending, Turn},
};

/// Beyond this many open turns, the one that has been silent longest is closed.
const MAX_OPEN_TURNS: usize = 1024;
/// Beyond this many subagents, the oldest is forgotten.
const MAX_SUBAGENTS: usize = 1024;
/// How many of the latest turns are remembered for their scores, which may come after their end.
const MAX_PLACES: usize = 1024;
/// The broker closes every turn, so a turn that is silent this long has lost its close in a gap.
const MAX_SILENCE: Duration = Duration::from_secs(6 * 3600);
/// The hooks that can only come within a turn, and so show that one has begun.
const HOOKS_WITHIN_TURN: [&str; 7] = [
    "pre_llm_call",
    "pre_api_request",
    "post_api_request",
    "api_request_error",
    "pre_tool_call",
    "post_tool_call",
    "post_llm_call",
];

/// A subagent that has started, and the place in its parent's trace where its turns go.
struct Subagent {
    trace: Arc<Trace>,
    parent: SpanId,
    role: String,
    /// The `subagent_start` event, until the subagent's first turn takes it over.
    events: HeldEvents,
}

pub(super) struct Turns {
    settings: Arc<Settings>,
    /// The open turns, with the one that has been silent longest first. This is not a map, because
    /// an event may name its turn by any of three ids.
    open: Vec<Turn>,
    /// The subagents by their own session ids, oldest first.
    subagents: LinkedHashMap<String, Subagent>,
    /// The places of the latest turns, by their session's id and their own, oldest first.
    places: LinkedHashMap<(String, String), Place>,
    /// When an event was last given back. No turn is silent while its events may be waiting.
    waited_at: Instant,
}

impl Turns {
    pub(super) fn new(settings: Arc<Settings>) -> Self {
        Self {
            settings,
            open: Vec::new(),
            subagents: LinkedHashMap::new(),
            places: LinkedHashMap::new(),
            waited_at: Instant::now(),
        }
    }

    /// Applies new settings. A turn that is open goes on cutting its content by the old ones.
    pub(super) fn set_settings(&mut self, settings: Arc<Settings>) {
        self.settings = settings;
    }

    pub(super) fn note_wait(&mut self) {
        self.waited_at = Instant::now();
    }

    /// Handles an event, and returns the spans that are now ready for export.
    pub(super) fn handle(&mut self, event: &Event) -> Vec<Span> {
        let mut ended = Vec::new();
        match event.hook.as_str() {
            "on_score" => {
                let place = self.place_of(&event.session_id, &event.turn_id, event);
                ended.extend(score::span(event, place, &self.settings));
            }
            // A late event's turn has been sent, and a span cannot be changed afterwards.
            _ if event.late => {}
            "subagent_start" => self.add_subagent(event),
            "subagent_stop" => {
                self.subagents.remove(&label(event, "child_session_id"));
            }
            "on_session_finalize" => self.close_session(event, &mut ended),
            _ => self.handle_within_turn(event, &mut ended),
        }

        if let Some(turn) = self.open.first()
            && turn.last_event_at.max(self.waited_at).elapsed() > MAX_SILENCE
        {
            ended.extend(self.close_longest_silent(event, "its end never came"));
        }
        ended.retain(|span| self.is_sampled(&span.trace));
        ended
    }

    /// Marks every open turn, since any of them may have lost events.
    pub(super) fn handle_gap(&mut self, reason: &str) {
        for turn in &mut self.open {
            turn.root.note("gap", reason);
        }
    }

    fn handle_within_turn(&mut self, event: &Event, ended: &mut Vec<Span>) {
        let Some(mut turn) = self.take_or_begin(event) else {
            return;
        };
        turn.handle(event);
        if event.hook == "on_session_end" {
            ended.extend(turn.close(event, Ending::Regular));
            return;
        }

        ended.append(&mut turn.ended);
        turn.last_event_at = Instant::now();
        self.open.push(turn);
        if self.open.len() > MAX_OPEN_TURNS {
            ended.extend(self.close_longest_silent(event, "too many turns were open"));
        }
    }

    /// Takes the event's turn out of `open`, or begins a turn if the event shows that one has
    /// begun.
    fn take_or_begin(&mut self, event: &Event) -> Option<Turn> {
        let is_start = event.hook == "pre_llm_call";
        let has_turn_id = !event.turn_id.is_empty();

        // A start without a turn id is always a new turn, although it would match any turn of its
        // session.
        let may_be_open = has_turn_id || !is_start;
        if may_be_open
            && let Some(index) =
                self.find(&event.session_id, &event.turn_id, &label(event, "task_id"))
        {
            return Some(self.open.remove(index));
        }

        let can_begin = HOOKS_WITHIN_TURN.contains(&event.hook.as_str())
            && !event.session_id.is_empty()
            && (is_start || has_turn_id);
        if !can_begin {
            return None;
        }
        let turn = self.begin(event);
        let place = Place {
            trace: Arc::clone(&turn.root.trace),
            root: Some(turn.root.id),
            has_parent: turn.root.parent.is_some(),
        };
        self.places
            .insert((shorten(&turn.session_id), shorten(&turn.turn_id)), place);
        if self.places.len() > MAX_PLACES {
            self.places.pop_front();
        }
        Some(turn)
    }

    /// Finds the most recently active turn that matches whichever ids an event has. Hooks from
    /// `execute_code` may have only a task's id, and approvals only a turn's.
    fn find(&self, session_id: &str, turn_id: &str, task_id: &str) -> Option<usize> {
        self.open.iter().rposition(|turn| {
            if session_id.is_empty() && turn_id.is_empty() {
                let known_task = turn.root.metadata.get("task_id");
                return known_task.is_some_and(|known| known == task_id);
            }
            let session_matches = session_id.is_empty() || session_id == turn.session_id;
            let turn_matches = turn_id.is_empty() || turn_id == turn.turn_id;
            session_matches && turn_matches
        })
    }

    fn begin(&mut self, event: &Event) -> Turn {
        let settings = Arc::clone(&self.settings);
        let turn_key = if event.turn_id.is_empty() {
            &event.id
        } else {
            &event.turn_id
        };
        let Some(subagent) = self.subagents.get_mut(&event.session_id) else {
            let trace = self.new_trace(&event.session_id, turn_key, event);
            return Turn::begin(event, turn_key, trace, None, settings);
        };

        let trace = Arc::clone(&subagent.trace);
        let mut turn = Turn::begin(event, turn_key, trace, Some(subagent.parent), settings);
        turn.root.note("role", subagent.role.as_str());
        turn.root.events.append(&mut subagent.events);
        turn
    }

    fn new_trace(&self, session_id: &str, turn_key: &str, event: &Event) -> Arc<Trace> {
        let profile = &self.settings.profile;
        let own_id = derive_id(&[profile, session_id, turn_key].map(str::as_bytes));
        let remote_parent = Traceparent::of(event);
        Arc::new(Trace {
            id: remote_parent.map_or(own_id, |parent| parent.trace_id),
            remote_parent,
            session: shorten(session_id),
            user: label(event, "sender_id"),
            platform: label(event, "platform"),
        })
    }

    fn close_session(&mut self, event: &Event, ended: &mut Vec<Span>) {
        self.subagents.remove(&event.session_id);
        for turn in self
            .open
            .extract_if(.., |turn| turn.session_id == event.session_id)
        {
            ended.extend(turn.close(event, Ending::CutShort("the session ended first")));
        }
    }

    fn close_longest_silent(&mut self, event: &Event, reason: &'static str) -> Vec<Span> {
        self.open.remove(0).close(event, Ending::CutShort(reason))
    }

    fn add_subagent(&mut self, event: &Event) {
        let (trace, parent) = self.place_of_subagent(event);
        let mut subagent = Subagent {
            trace,
            parent,
            role: label(event, "child_role"),
            events: HeldEvents::default(),
        };
        subagent.events.hold_if_room(event);

        self.subagents
            .replace(label(event, "child_session_id"), subagent);
        if self.subagents.len() > MAX_SUBAGENTS {
            self.subagents.pop_front();
        }
    }

    /// The trace and the parent span for the subagent that `event` starts.
    fn place_of_subagent(&self, event: &Event) -> (Arc<Trace>, SpanId) {
        let session_id = &event.parent_session_id;
        let turn_id = label(event, "parent_turn_id");
        if let Some(index) = self.find(session_id, &turn_id, "") {
            let turn = &self.open[index];
            let parent = turn.newest_call_or_root("delegate_task");
            return (Arc::clone(&turn.root.trace), parent);
        }

        // The parent's turn has been sent, and a subagent in the background has outlived it.
        let Place { trace, root, .. } = self.place_of(session_id, &turn_id, event);
        let parent = root.unwrap_or_else(|| Turn::root_id(&trace, session_id, &turn_id));
        (trace, parent)
    }

    /// Finds a turn that may have been sent. An empty `turn_id` stands for the session's latest.
    fn place_of(&self, session_id: &str, turn_id: &str, event: &Event) -> Place {
        let wanted = (shorten(session_id), shorten(turn_id));
        let remembered = self.places.iter().rev().find(|((session, turn), _)| {
            *session == wanted.0 && (*turn == wanted.1 || turn_id.is_empty())
        });
        if let Some((_, place)) = remembered {
            return place.clone();
        }

        // The tracer has restarted since, so the ids are derived again.
        let subagent = self.subagents.get(session_id);
        let trace = match subagent {
            Some(subagent) => Arc::clone(&subagent.trace),
            None => self.new_trace(session_id, turn_id, event),
        };
        Place {
            root: (!turn_id.is_empty()).then(|| Turn::root_id(&trace, session_id, turn_id)),
            has_parent: subagent.is_some() || trace.remote_parent.is_some(),
            trace,
        }
    }

    /// Samples by the trace's id, so that a turn and its subagents are sent whole or not at all.
    fn is_sampled(&self, trace: &Trace) -> bool {
        if let Some(parent) = trace.remote_parent
            && self.settings.follows_parent
        {
            return parent.is_sampled;
        }
        let low_bits = u128::from_be_bytes(trace.id) as u32;
        f64::from(low_bits) < self.settings.sample_rate * 2_f64.powi(32)
    }
}
