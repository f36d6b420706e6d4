//! What a relay remembers of a session between its events.
//!
//! A subagent has a session of its own, as in Hermes, although its host gives it the parent's id.

use std::{
    collections::{BTreeSet, VecDeque},
    time::SystemTime,
};

use hookwire_core::id;
use hookwire_hosts::agents::{Call, ModelOutput};
use serde_json::Value;

use crate::transcript::Transcript;

/// A turn forgets its oldest call beyond this many that have not returned.
const MAX_OPEN_CALLS: usize = 256;
const MAX_CHANGED_PATHS: usize = 1000;

/// Where in a host's work an event stands. This is a copy, which outlasts the session's lock.
#[derive(Clone, Default)]
pub(crate) struct Position {
    pub(crate) session_id: String,
    /// This is empty unless the session is a subagent's.
    pub(crate) parent_session_id: String,
    /// The open turn, or else the last one.
    pub(crate) turn_id: String,
    pub(crate) model: String,
    /// The folder in which the session began.
    pub(crate) first_cwd: String,
    /// The transcript that the session's first event has named.
    pub(crate) first_transcript: String,
}

#[derive(Default)]
pub(crate) struct Session {
    pub(crate) position: Position,
    /// How the session has begun, in the host's word. This is empty if the relay has not seen that.
    pub(crate) source: String,
    pub(crate) is_finalized: bool,
    pub(crate) turns_begun: u32,
    pub(crate) turn: Option<Turn>,
    /// The host's id of the open turn, or else of the last one.
    host_turn_id: String,
    /// The ids of the calls that have been blocked or have returned since the model was last asked.
    pub(crate) settled_calls: VecDeque<String>,
    /// Why the turn must stop before the model is asked again, if it must.
    pub(crate) halt: Option<String>,
    /// Whether the conversation has text that had to be masked and could not be. Only the user may
    /// then begin another turn.
    pub(crate) has_unmasked_text: bool,
    /// This is `None` unless a plugin wants the counts that only the transcript has.
    pub(crate) transcript: Option<Transcript>,
    /// Whether the last turn had no counts. Nothing then waits for the transcript.
    pub(crate) has_transcript_problem: bool,
}

pub(crate) struct Turn {
    pub(crate) user_message: String,
    /// How often the guards have been asked whether the model may be.
    pub(crate) requests_judged: u32,
    pub(crate) responses: u32,
    /// What the model has said in its latest response.
    pub(crate) last_text: String,
    /// Whether a response that calls no tool has been counted since the last tool returned.
    pub(crate) has_last_response: bool,
    /// The response that is being streamed, in a host that reports each piece.
    pub(crate) streamed: ModelOutput,
    /// When the model was last asked, as far as the host's events show.
    pub(crate) asked_at: SystemTime,
    pub(crate) calls: Vec<OpenCall>,
    /// The fields of a `pre_approval_request` that has had no response.
    pub(crate) approval: Option<Value>,
    pub(crate) changed_paths: BTreeSet<String>,
    /// The message with which the last attempt to stop was blocked. The next attempt must pass.
    pub(crate) blocked_stop: Option<String>,
}

/// A tool call that was let through, and has not returned.
pub(crate) struct OpenCall {
    pub(crate) id: String,
    /// The call as it runs, after any rewrite.
    pub(crate) call: Call,
    pub(crate) started_at: SystemTime,
}

impl Session {
    /// Whether the relay has seen the session begin, with nothing in its transcript.
    pub(crate) fn is_new(&self) -> bool {
        matches!(self.source.as_str(), "startup" | "clear")
    }

    /// Whether the open turn is the one that the host calls `host_id`.
    pub(crate) fn is_in_turn(&self, host_id: &str) -> bool {
        self.turn.is_some() && !host_id.is_empty() && host_id == self.host_turn_id
    }

    /// Whether the open turn is known to be another than the one that the host calls `host_id`.
    pub(crate) fn is_in_other_turn(&self, host_id: &str) -> bool {
        self.turn.is_some() && !self.host_turn_id.is_empty() && host_id != self.host_turn_id
    }

    pub(crate) fn settle_call(&mut self, id: &str) {
        if self.settled_calls.len() == MAX_OPEN_CALLS {
            self.settled_calls.pop_front();
        }
        self.settled_calls.push_back(id.to_owned());
    }

    /// Begins a turn. `host_id` is empty if the host has no ids for turns.
    pub(crate) fn begin_turn(&mut self, host_id: &str, user_message: &str) {
        self.turns_begun += 1;
        self.position.turn_id = match host_id {
            "" => id::random(),
            // Another of the user's hooks has kept the agent working after its turn was closed.
            _ if host_id == self.host_turn_id => format!("{host_id}/{}", self.turns_begun),
            _ => host_id.to_owned(),
        };
        host_id.clone_into(&mut self.host_turn_id);
        self.turn = Some(Turn {
            user_message: user_message.to_owned(),
            requests_judged: 0,
            responses: 0,
            last_text: String::new(),
            has_last_response: false,
            streamed: ModelOutput::default(),
            asked_at: SystemTime::now(),
            calls: Vec::new(),
            approval: None,
            changed_paths: BTreeSet::new(),
            blocked_stop: None,
        });
    }
}

impl Turn {
    pub(crate) fn open_call(&mut self, id: String, call: Call) {
        if self.calls.len() == MAX_OPEN_CALLS {
            self.calls.remove(0);
        }
        let started_at = SystemTime::now();
        self.calls.push(OpenCall {
            id,
            call,
            started_at,
        });
    }

    /// Takes the call that has returned. A host with no ids gives the empty one, and the call is
    /// then the oldest with the same arguments, or else of the same tool.
    pub(crate) fn close_call(&mut self, id: &str, call: &Call) -> Option<OpenCall> {
        if let ("write_file" | "patch", Some(Value::String(path))) =
            (call.tool.as_str(), call.args.get("path"))
            && self.changed_paths.len() < MAX_CHANGED_PATHS
        {
            self.changed_paths.insert(path.clone());
        }
        self.asked_at = SystemTime::now();
        self.has_last_response = false;

        let find = |is_it: &dyn Fn(&OpenCall) -> bool| self.calls.iter().position(is_it);
        let index = match id {
            "" => find(&|open| open.call.tool == call.tool && open.call.args == call.args)
                .or_else(|| find(&|open| open.call.tool == call.tool)),
            _ => find(&|open| open.id == id),
        };
        Some(self.calls.remove(index?))
    }
}
