//! What was decided: a record in the log, the last few for the page, and a live feed for `hookwire tail`.

use std::{collections::VecDeque, sync::Arc};

use hookwire_proto::{
    v1::{Decision, Event, Step, Verdict},
    wire,
};
use parking_lot::Mutex;
use tokio::sync::broadcast;

/// The log's target for records, which no filter hides.
pub(crate) const RECORD: &str = "record";
const RECENT: usize = 50;
const TAIL_BACKLOG: usize = 1024;
const TAIL_EVENT_BYTES: usize = 64 << 10;
const MAX_ID_BYTES: usize = 200;

pub(crate) struct Journal {
    recent: Mutex<VecDeque<Arc<Event>>>,
    /// Without payloads, and with them.
    feeds: [broadcast::Sender<Arc<Event>>; 2],
}

impl Default for Journal {
    fn default() -> Self {
        Self {
            recent: Mutex::default(),
            feeds: [(); 2].map(|()| broadcast::Sender::new(TAIL_BACKLOG)),
        }
    }
}

impl Journal {
    /// `skipped` says whether a plugin's failure lets the host go on.
    pub(crate) fn decided(
        &self,
        event: &Event,
        decision: &Decision,
        skipped: impl Fn(&Step) -> bool,
    ) {
        self.feed(event, Some(decision));
        let is_notable = |step: &Step| step.changed || step.bypassed || !step.failure.is_empty();
        if decision.verdict() == Verdict::Allow && !decision.steps.iter().any(is_notable) {
            return;
        }
        let summary = Arc::new(summary(event, Some(decision)));
        let plugins = |is_meant: &dyn Fn(&Step) -> bool| {
            let name = |step: &Step| {
                [&*step.plugin, &step.failure]
                    .join(":")
                    .trim_end_matches(':')
                    .to_owned()
            };
            let names: Vec<_> = decision
                .steps
                .iter()
                .filter(|step| is_meant(step))
                .map(name)
                .collect();
            (!names.is_empty()).then(|| names.join(","))
        };
        let some = |text: &str| (!text.is_empty()).then(|| text.to_owned());
        tracing::info!(
            target: RECORD,
            profile = summary.profile,
            hook = summary.hook,
            tool = some(&summary.tool),
            verdict = decision.verdict().name(),
            cause = some(&decision.cause),
            decided_by = some(&decision.decided_by),
            rewritten_by = plugins(&|step| step.changed),
            failed = plugins(&|step| !step.failure.is_empty() && !skipped(step)),
            failed_open = plugins(&|step| !step.failure.is_empty() && skipped(step)),
            bypassed = plugins(&|step| step.bypassed),
            shadow = decision.shadow.then_some(true),
            trial = event.is_trial().then_some(true),
            session = some(&summary.session_id),
            event = summary.id,
            "decision"
        );
        let mut recent = self.recent.lock();
        recent.push_front(summary);
        recent.truncate(RECENT);
    }

    /// An event that nobody decided.
    pub(crate) fn observed(&self, event: &Event) {
        self.feed(event, None);
    }

    fn feed(&self, event: &Event, decision: Option<&Decision>) {
        // A send fails only if the last reader has just left.
        if self.feeds[0].receiver_count() > 0 {
            drop(self.feeds[0].send(Arc::new(summary(event, decision))));
        }
        if self.feeds[1].receiver_count() > 0 {
            let decision = decision.map(|decision| {
                Box::new(Decision {
                    value: None,
                    ..decision.clone()
                })
            });
            let mut whole = Event {
                decision,
                ..event.clone()
            };
            let mut shown = if whole.trim_to(TAIL_EVENT_BYTES) {
                whole
            } else {
                summary(event, whole.decision.as_deref())
            };
            // A slice would keep all of its frame in memory.
            shown
                .payload
                .values_mut()
                .for_each(|text| *text = bytes::Bytes::copy_from_slice(text));
            drop(self.feeds[1].send(Arc::new(shown)));
        }
    }

    pub(crate) fn follow(&self, with_payloads: bool) -> broadcast::Receiver<Arc<Event>> {
        self.feeds[usize::from(with_payloads)].subscribe()
    }

    /// The last decisions that got a record, newest first.
    pub(crate) fn recent(&self) -> Vec<Arc<Event>> {
        self.recent.lock().iter().cloned().collect()
    }
}

/// Without the payload, and without what a plugin said, which may quote it.
fn summary(event: &Event, decision: Option<&Decision>) -> Event {
    let short = |text: &str| wire::cut(text.chars().take(MAX_ID_BYTES).collect(), MAX_ID_BYTES);
    let bare = |it: &Decision| Decision {
        verdict: it.verdict,
        cause: it.cause.clone(),
        decided_by: it.decided_by.clone(),
        steps: it.steps.clone(),
        shadow: it.shadow,
        ..Decision::default()
    };
    Event {
        id: short(&event.id),
        session_id: short(&event.session_id),
        tool: short(&event.tool),
        time_unix_nano: event.time_unix_nano,
        synthetic: event.synthetic,
        close_reason: short(&event.close_reason),
        decision: decision.map(bare).map(Box::new),
        ..Event::new(short(&event.hook), short(&event.profile))
    }
}
