//! What was decided: a record in the log, the last few decisions for the page, and a live feed for
//! `hookwire tail`.
//!
//! Only a `tail` that asks for payloads is ever given content. Nothing here waits for a reader: a
//! slow `tail` is told how many events it has missed.

use std::{
    collections::{BTreeSet, VecDeque},
    sync::Arc,
};

use bytes::Bytes;
use hookwire_proto::{
    canonical::EncodedEvent,
    v1::{Decision, Event, Step, Verdict},
    wire,
};
use parking_lot::Mutex;
use tokio::sync::broadcast;

/// The log's target for the records of decisions and bypasses. No log filter may hide this target.
pub const RECORD: &str = "record";

const RECENT_DECISIONS: usize = 50;
/// How far a `tail` may fall behind before it misses events.
const TAIL_BACKLOG: usize = 1024;
const MAX_TAIL_EVENT_BYTES: usize = 64 << 10;
const MAX_ID_BYTES: usize = 200;
/// How many names of unknown hooks the log gets.
const MAX_UNKNOWN_HOOKS: usize = 64;

pub(crate) struct Journal {
    /// Summaries of the last decisions that got a record, newest first.
    recent: Mutex<VecDeque<Arc<Event>>>,
    summary_feed: broadcast::Sender<Arc<Event>>,
    payload_feed: broadcast::Sender<Arc<Event>>,
    unknown_hooks: Mutex<UnknownHooks>,
}

#[derive(Default)]
struct UnknownHooks {
    events: u64,
    logged: BTreeSet<String>,
}

impl Default for Journal {
    fn default() -> Self {
        Self {
            recent: Mutex::default(),
            unknown_hooks: Mutex::default(),
            summary_feed: broadcast::Sender::new(TAIL_BACKLOG),
            payload_feed: broadcast::Sender::new(TAIL_BACKLOG),
        }
    }
}

impl Journal {
    /// Notes a decision. A plain allow gets no record, and is only fed to `tail`. `fails_open` says
    /// whether the host goes on when a step's plugin fails.
    pub(crate) fn note_decided(
        &self,
        event: &EncodedEvent,
        decision: &Decision,
        fails_open: impl Fn(&Step) -> bool,
    ) {
        self.feed(event, Some(decision));
        let has_failed = |step: &Step| !step.failure.is_empty();
        let is_notable = |step: &Step| {
            step.changed || step.bypassed || has_failed(step) || !step.shadow_rules.is_empty()
        };
        if decision.verdict() == Verdict::Allow && !decision.steps.iter().any(is_notable) {
            return;
        }

        // A field whose value is `None` is left out of the record.
        let summary = summarize(event, Some(decision));
        let shadow_rules = decision.describe_shadow_rules().join(",");
        tracing::info!(
            target: RECORD,
            profile = summary.profile,
            hook = summary.hook,
            tool = non_empty(&summary.tool),
            verdict = decision.verdict().name(),
            cause = non_empty(&decision.cause),
            decided_by = non_empty(&decision.decided_by),
            rule = non_empty(&decision.rule),
            shadow_rules = non_empty(&shadow_rules),
            rewritten_by = list_plugins(decision, |step| step.changed),
            failed = list_plugins(decision, |step| has_failed(step) && !fails_open(step)),
            failed_open = list_plugins(decision, |step| has_failed(step) && fails_open(step)),
            bypassed = list_plugins(decision, |step| step.bypassed),
            shadow = decision.shadow.then_some(true),
            trial = event.is_trial().then_some(true),
            session = non_empty(&summary.session_id),
            event = summary.id,
            "decision"
        );
        let mut recent = self.recent.lock();
        recent.push_front(Arc::new(summary));
        recent.truncate(RECENT_DECISIONS);
    }

    /// Notes an event that nobody has decided.
    pub(crate) fn note_observed(&self, event: &EncodedEvent) {
        self.feed(event, None);
    }

    /// Notes an event of a hook that the catalogue lacks, which therefore reaches no plugin. The
    /// event is counted and fed to `tail`, and the log gets each name once (promise P9).
    pub(crate) fn note_unknown_hook(&self, event: &EncodedEvent) {
        self.feed(event, None);
        let mut unknown = self.unknown_hooks.lock();
        unknown.events += 1;
        if unknown.logged.len() < MAX_UNKNOWN_HOOKS && unknown.logged.insert(short(event.hook())) {
            tracing::warn!(
                hook = short(event.hook()),
                profile = short(event.profile()),
                "an event's hook is unknown, so the event reaches no plugin; correct the name in \
                 the gateway, or add the hook under `hooks` in hookwire.yaml"
            );
        }
    }

    pub(crate) fn unknown_hook_events(&self) -> u64 {
        self.unknown_hooks.lock().events
    }

    /// Returns a feed of the events from now on, without their content.
    pub(crate) fn follow_summaries(&self) -> broadcast::Receiver<Arc<Event>> {
        self.summary_feed.subscribe()
    }

    /// Returns a feed of the events from now on, with their payloads.
    pub(crate) fn follow_payloads(&self) -> broadcast::Receiver<Arc<Event>> {
        self.payload_feed.subscribe()
    }

    /// Returns the last decisions that got a record, newest first.
    pub(crate) fn recent(&self) -> Vec<Arc<Event>> {
        self.recent.lock().iter().cloned().collect()
    }

    fn feed(&self, event: &EncodedEvent, decision: Option<&Decision>) {
        // A send fails only if the last reader has just left, and then nobody misses the event.
        if self.summary_feed.receiver_count() > 0 {
            let summary = summarize(event, decision);
            drop(self.summary_feed.send(Arc::new(summary)));
        }
        if self.payload_feed.receiver_count() > 0 {
            let shown = with_payload(event, decision);
            drop(self.payload_feed.send(Arc::new(shown)));
        }
    }
}

fn short(id: &str) -> String {
    // Taking characters first keeps a huge id from being copied whole.
    wire::cut(id.chars().take(MAX_ID_BYTES).collect(), MAX_ID_BYTES)
}

/// Returns the event without its payload, and without what plugins have said, which may quote it.
fn summarize(event: &EncodedEvent, decision: Option<&Decision>) -> Event {
    let decision = decision.map(|decision| Decision {
        verdict: decision.verdict,
        cause: decision.cause.clone(),
        decided_by: decision.decided_by.clone(),
        rule: decision.rule.clone(),
        steps: decision.steps.clone(),
        shadow: decision.shadow,
        ..Decision::default()
    });
    Event {
        id: short(event.id()),
        session_id: short(event.session_id()),
        tool: short(event.tool()),
        time_unix_nano: event.time_unix_nano(),
        synthetic: event.is_synthetic(),
        close_reason: short(event.close_reason()),
        decision: decision.map(Box::new),
        ..Event::new(short(event.hook()), short(event.profile()))
    }
}

/// Returns the event with as much of its payload as a feed may hold.
fn with_payload(event: &EncodedEvent, decision: Option<&Decision>) -> Event {
    // The payload has the final value already.
    let without_value = decision.map(|decision| Decision {
        value: None,
        ..decision.clone()
    });
    let mut shown = Event {
        decision: without_value.map(Box::new),
        ..event.decode()
    };
    if !shown.trim_to(MAX_TAIL_EVENT_BYTES) {
        return summarize(event, decision);
    }
    // Each field is a slice of its frame, all of which would stay in memory without a copy.
    for text in shown.payload.values_mut() {
        *text = Bytes::copy_from_slice(text);
    }
    shown
}

/// Lists the plugins of the steps that are meant, as in `redact,policy:timeout`.
fn list_plugins(decision: &Decision, is_meant: impl Fn(&Step) -> bool) -> Option<String> {
    let mut names = Vec::new();
    for step in decision.steps.iter().filter(|step| is_meant(step)) {
        names.push(match non_empty(&step.failure) {
            Some(failure) => format!("{}:{failure}", step.plugin),
            None => step.plugin.clone(),
        });
    }
    (!names.is_empty()).then(|| names.join(","))
}

fn non_empty(text: &str) -> Option<&str> {
    (!text.is_empty()).then_some(text)
}
