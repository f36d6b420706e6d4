//! The gateway side: a host's client of the broker.
//!
//! ```no_run
//! use hookwire_sdk::{Gateway, Home, event_file::read_payload, proto::v1::Event};
//!
//! # async fn host() -> hookwire_sdk::Result<()> {
//! let gateway = Gateway::builder(Home::from_env()?).connect().await;
//! let payload = read_payload(br#"{"tool_name": "terminal", "args": {"command": "ls"}}"#)?;
//! let mut event = Event::new("pre_tool_call", "work");
//! event.take_ids_from(&payload);
//! if gateway.fire(event, &payload).await.is_block() {
//!     // Do not run the tool.
//! }
//! # Ok(())
//! # }
//! ```

mod decide;
mod link;
pub mod loss_note;
mod outbox;
mod publish;
pub mod saved_plan;

use std::{
    env,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, SystemTime},
};

use hookwire_proto::{
    Cause, Payload, unix_nanos,
    v1::{Decision, Event, FieldSelection, Plan, Source},
};
use tokio::{task::JoinSet, time::timeout};

use crate::Home;
use link::Link;
use publish::Publisher;

/// A hook's arguments, encoded only as far as somebody wants them.
pub trait Fields {
    /// The JSON text of the selected fields, or of all if `selection` is `None`.
    fn encode(&self, selection: Option<&FieldSelection>) -> Payload;
}

impl Fields for Payload {
    fn encode(&self, selection: Option<&FieldSelection>) -> Payload {
        selection.map_or_else(|| self.clone(), |selection| selection.apply(self))
    }
}

/// What must be done with an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Wanted {
    /// The host must wait for [`Gateway::decide`].
    pub decided: bool,
    /// [`Gateway::emit`] would send it.
    pub observed: bool,
}

/// Sets up a [`Gateway`].
#[must_use]
pub struct Builder {
    home: Home,
    source: Source,
}

impl Builder {
    /// Says something of this process on each of its events.
    pub fn label(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.source.labels.insert(name.into(), value.into());
        self
    }

    /// Starts the client on the current runtime. It cannot fail: while the broker is away, the saved plan says what to
    /// do. It waits for the live plan for a second at most, and not at all if no broker is there.
    pub async fn connect(self) -> Gateway {
        let link = Arc::new(Link::new(self.home.clone(), self.source.clone()));
        let publisher = Arc::new(Publisher::new(self.home, self.source.clone()));
        let mut tasks = JoinSet::new();
        tasks.spawn(Arc::clone(&link).keep_connected());
        tasks.spawn(Arc::clone(&publisher).keep_connected());
        link.first_attempt().await;
        Gateway {
            source: self.source,
            link,
            publisher,
            next_event: AtomicU64::new(1),
            _tasks: tasks,
        }
    }
}

/// One source's connection to the broker. Share it among all the process's sessions.
///
/// [`close`](Self::close) it before it is dropped, or the broker takes this source for killed.
pub struct Gateway {
    source: Source,
    link: Arc<Link>,
    publisher: Arc<Publisher>,
    next_event: AtomicU64,
    _tasks: JoinSet<()>,
}

impl Gateway {
    /// A client of the broker at `home`.
    pub fn builder(home: Home) -> Builder {
        let source = Source {
            id: format!("{:016x}", uuid::Uuid::new_v4().as_u64_pair().1),
            cwd: env::current_dir()
                .map(|cwd| cwd.display().to_string())
                .unwrap_or_default(),
            labels: [("pid".to_owned(), std::process::id().to_string())].into(),
        };
        Builder { home, source }
    }

    /// The plan in use: the live one, or else the saved one.
    pub fn plan(&self) -> Option<Arc<Plan>> {
        self.link.state().plan.clone()
    }

    /// Whether the broker is connected, and not known to be unresponsive.
    pub fn is_live(&self) -> bool {
        let state = self.link.state();
        state.session().is_some() && !state.unresponsive
    }

    /// Why there is no connection to the broker, once one has been tried.
    pub fn problem(&self) -> Option<String> {
        Some(self.link.state().problem.clone()).filter(|problem| !problem.is_empty())
    }

    /// Whether it is certain that no profile wants this hook. Ask first if finding an event's profile has a cost.
    pub fn ignores(&self, hook: &str) -> bool {
        let state = self.link.state();
        state.session().is_some() && !state.planned_hooks.contains(hook)
    }

    /// What must be done with an event. Ask first if building the event has a cost.
    pub fn wants(&self, profile: &str, hook: &str, tool: &str) -> Wanted {
        let state = self.link.state();
        let observed = state.plan.as_ref().is_none_or(|plan| {
            plan.hook(profile, hook)
                .is_some_and(|wanted| wanted.observers.iter().any(|one| one.covers(tool)))
        });
        Wanted {
            decided: decide::is_needed(&state, profile, hook, tool),
            observed,
        }
    }

    /// Decides an event if anyone must, and publishes it as settled. For a host that applies every decision as given.
    pub async fn fire(&self, mut event: Event, fields: &impl Fields) -> Decision {
        let is_closing = event.is_closing();
        let decision = if self.wants(&event.profile, &event.hook, &event.tool).decided {
            let decision = self.decide(&mut event, fields).await;
            self.settle(event, fields, decision.clone());
            decision
        } else {
            self.emit(event, fields);
            Decision::allow()
        };
        if is_closing {
            self.linger().await;
        }
        decision
    }

    /// Waits up to 50 ms for a live broker's acknowledgement. Do so after a closing event, as [`fire`](Self::fire)
    /// does: a host may exit at once, with no chance to flush.
    pub async fn linger(&self) {
        if !(self.is_live() && self.flush(Duration::from_millis(50)).await) {
            self.publisher.leave_note(false);
        }
    }

    /// The verdict for an event that the host could not put to [`decide`](Self::decide): each decider has failed.
    pub fn undecided(&self, event: &Event, why: &str) -> Decision {
        decide::without_broker(self.plan().as_deref(), event, &Cause::HostError.with(why))
    }

    /// Asks the deciders, within the hook's budget whatever the broker does. `event` is the envelope, and gets its id
    /// and time here. Afterwards [`settle`](Self::settle) it.
    pub async fn decide(&self, event: &mut Event, fields: &impl Fields) -> Decision {
        self.stamp(event);
        decide::decide(&self.link, &self.source, event, fields).await
    }

    /// Tests the way to the broker, which blocks `event` without asking a plugin or counting anything. The block's
    /// message depends on the event's profile and call id, and on which broker was reached.
    pub async fn probe(&self, event: &Event) -> crate::Result<Decision> {
        decide::probe(&self.link, event).await
    }

    /// Publishes a decided event, with the outcome that the host really applied. It never blocks.
    pub fn settle(&self, event: Event, fields: &impl Fields, applied: Decision) {
        self.publish(event, fields, Some(applied));
    }

    /// Publishes an event to its observers, if it has any. It never blocks: the client holds up to 16,384 events or
    /// 64 MiB for the broker, and beyond that it drops events and reports them as a gap.
    pub fn emit(&self, event: Event, fields: &impl Fields) {
        self.publish(event, fields, None);
    }

    /// Whether the client's buffer is half full. A producer that can wait should then [`flush`](Self::flush).
    pub fn is_congested(&self) -> bool {
        self.publisher.is_congested()
    }

    /// Waits until the broker has acknowledged all that was published so far. False if that takes over `limit`.
    pub async fn flush(&self, limit: Duration) -> bool {
        timeout(limit, self.publisher.flush()).await.is_ok()
    }

    /// Flushes, and says goodbye, so that the broker closes what this source left open. False if events were left
    /// unacknowledged; their observers then get a gap, whenever the broker returns.
    pub async fn close(&self, limit: Duration) -> bool {
        let had_unsent = self.publisher.say_goodbye();
        let flushed = (had_unsent || self.is_live()) && self.flush(limit).await;
        let is_anything_lost = self.publisher.leave_note(true);
        flushed || !is_anything_lost
    }

    fn publish(&self, mut event: Event, fields: &impl Fields, decision: Option<Decision>) {
        let plan = self.plan();
        let mut selection = None;
        if let Some(plan) = &plan {
            let observers = plan
                .hook(&event.profile, &event.hook)
                .into_iter()
                .flat_map(|wanted| &wanted.observers);
            let mut observers = observers
                .filter(|observer| observer.covers(&event.tool))
                .peekable();
            // The broker records and counts a failure that it never saw, even if nobody observes the event.
            if observers.peek().is_none()
                && decision
                    .iter()
                    .flat_map(Decision::gateway_failures)
                    .next()
                    .is_none()
            {
                return;
            }
            selection = FieldSelection::union(observers.map(|observer| observer.fields.as_ref()));
        }
        self.stamp(&mut event);
        event.payload = fields.encode(selection.as_ref());
        if let Some(decision) = decision {
            event.settle(
                &decide::traits(plan.as_deref(), &event.hook).field,
                decision,
            );
        }
        self.publisher.push(event);
    }

    fn stamp(&self, event: &mut Event) {
        if event.id.is_empty() {
            event.id = format!(
                "{}-{}",
                self.source.id,
                self.next_event.fetch_add(1, Ordering::Relaxed)
            );
        }
        if event.time_unix_nano == 0 {
            event.time_unix_nano = unix_nanos(SystemTime::now());
        }
    }
}
