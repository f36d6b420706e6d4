//! The gateway side: a host's client of the broker.
//!
//! A [`Gateway`] never makes the host wait for an observer, and never makes it wait for a decision
//! beyond the hook's budget. While the broker is away, the gateway follows the last plan, so guards
//! still fail closed.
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
//!
//! A gateway keeps two connections, so that a flood of events cannot delay a decision. `link.rs`
//! keeps the one for decisions and the plan, and `decide.rs` makes one decision over it.
//! `publish.rs` keeps the one for observed events, which wait in `outbox/`. A call that is
//! beyond its profile's share (`shares.rs`) takes a further connection (`side_streams.rs`), and so
//! may the calls of a host's own threads (`direct_stream.rs`). Only `plan_file.rs` and `notes.rs`
//! touch the disk, each from a task of its own. `invoking.rs` runs plugins' tools and commands, and
//! `callbacks.rs` serves what plugins ask of the host.

mod callbacks;
mod decide;
mod decide_stream;
mod direct_stream;
mod extra_stream;
mod fields;
mod invoking;
mod link;
mod notes;
mod outbox;
mod plan;
mod plan_file;
mod publish;
mod request;
mod shares;
mod side_streams;

pub use fields::Fields;

/// The plan that a gateway follows if it starts while the broker is away.
pub mod saved_plan {
    pub use hookwire_home::saved_plan::{load, save};
}

/// How a source that ends while the broker is away still gets its losses reported.
pub mod loss_note {

    pub use hookwire_home::loss_note::collect;
}

use std::{
    borrow::Cow,
    env,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, SystemTime},
};

use hookwire_home::Home;
use hookwire_proto::{
    Cause, unix_nanos,
    v1::{Decision, Event, FieldSelection, Plan, Source},
};
use tokio::{runtime, task::JoinSet, time::timeout};

use crate::error::Result;
use direct_stream::DirectStream;
use link::Link;
use outbox::EncodedEntry;
use publish::Publisher;

/// How long [`Gateway::linger`] waits for a receipt, or for the disk.
const LINGER: Duration = Duration::from_millis(50);
/// How long a gateway that has a live plan waits for the disk as it starts.
const DISK_WAIT_IF_LIVE: Duration = Duration::from_millis(100);
/// How long a gateway waits for a saved plan that it needs, and for its last note to be written.
const DISK_WAIT: Duration = Duration::from_secs(1);

/// What must be done with an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Wanted {
    /// The host must wait for [`Gateway::decide`].
    pub decided: bool,
    /// The event may have observers, so [`Gateway::emit`] would send it.
    pub observed: bool,
}

/// Sets up a [`Gateway`].
#[must_use]
pub struct Builder {
    home: Home,
    source: Source,
    callers_runtime: Option<runtime::Handle>,
}

impl Builder {
    /// Adds a label that describes this process to each of its events.
    pub fn label(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.source.labels.insert(name.into(), value.into());
        self
    }

    /// Names a runtime that the host's threads run while they wait for decisions. While that
    /// runtime has tasks, the host must also run it several times a second, to answer pings.
    #[doc(hidden)]
    pub fn callers_runtime(mut self, runtime: runtime::Handle) -> Self {
        self.callers_runtime = Some(runtime);
        self
    }

    /// Starts the client on the current runtime.
    ///
    /// Connecting cannot fail: while the broker is away, the saved plan says what to do. This waits
    /// for the live plan for a second at most, and not at all if no broker is there. It then waits
    /// for the disk: up to 100 ms if it has the live plan, and otherwise up to a second.
    pub async fn connect(self) -> Gateway {
        let mut link = Link::new(self.home.clone(), self.source.clone());
        if let Some(runtime) = self.callers_runtime {
            link.direct_stream = DirectStream::new(self.home.connection("gateway"), runtime);
        }
        let link = Arc::new(link);
        let publisher = Arc::new(Publisher::new(self.home.clone(), self.source.clone()));
        let mut tasks = JoinSet::new();
        tasks.spawn(Arc::clone(&link).keep_connected());
        tasks.spawn(Arc::clone(&publisher).keep_connected());
        tasks.spawn(plan_file::keep_in_step(Arc::clone(&link), self.home));
        link.first_attempt().await;

        // The process may be short-lived, so the plan is saved and the ledger claimed first. After
        // the limit, both go on in the background.
        let is_connected = link.state().is_connected();
        let limit = if is_connected {
            DISK_WAIT_IF_LIVE
        } else {
            DISK_WAIT
        };
        let _ = tokio::join!(
            timeout(limit, link.until_confirmed()),
            publisher.notes.wait(limit)
        );
        Gateway {
            source: self.source,
            link,
            publisher,
            next_event: AtomicU64::new(1),
            _tasks: tasks,
        }
    }
}

/// One source's connection to the broker. Share one gateway among all the sessions of a process.
///
/// Call [`close`](Self::close) before dropping the gateway, or the broker concludes that this
/// source was killed.
pub struct Gateway {
    source: Source,
    link: Arc<Link>,
    publisher: Arc<Publisher>,
    next_event: AtomicU64,
    /// The tasks that keep the two connections and the saved plan. Dropping the set aborts them.
    _tasks: JoinSet<()>,
}

impl Gateway {
    /// Starts setting up a client of the broker at `home`, as a new source.
    pub fn builder(home: Home) -> Builder {
        let (_, random) = uuid::Uuid::new_v4().as_u64_pair();
        let cwd = env::current_dir().unwrap_or_default();
        let source = Source {
            id: format!("{random:016x}"),
            cwd: cwd.display().to_string(),
            labels: [("pid".to_owned(), std::process::id().to_string())].into(),
        };
        Builder {
            home,
            source,
            callers_runtime: None,
        }
    }

    /// The plan in use: the live one, or else the saved one.
    pub fn plan(&self) -> Option<Arc<Plan>> {
        self.link.state().plan.clone()
    }

    /// Whether the broker is connected, and not known to be unresponsive.
    pub fn is_live(&self) -> bool {
        let state = self.link.state();
        state.is_connected() && !state.is_unresponsive
    }

    /// Why there is no connection to the broker, once one has been tried.
    pub fn problem(&self) -> Option<String> {
        let state = self.link.state();
        if state.problem.is_empty() {
            return None;
        }
        Some(state.problem.clone())
    }

    /// Whether it is certain that no profile wants this hook. Ask first if finding an event's
    /// profile has a cost.
    pub fn ignores(&self, hook: &str) -> bool {
        let state = self.link.state();
        state.is_connected() && !state.planned_hooks.contains(hook)
    }

    /// What must be done with an event. Ask first if building the event has a cost.
    pub fn wants(&self, profile: &str, hook: &str, tool: &str) -> Wanted {
        let state = self.link.state();
        let planned = state.hook_plan(profile, hook);
        Wanted {
            decided: state.needs_decision(planned, hook, tool),
            observed: state.is_observed(planned, tool),
        }
    }

    /// Gets a decision on an event if one is needed, and publishes the event as settled. Use this
    /// in a host that applies every decision exactly as given.
    pub async fn fire(&self, mut event: Event, fields: &impl Fields) -> Decision {
        let closing_profile = event.is_closing().then(|| event.profile.clone());
        let decision = if self.wants(&event.profile, &event.hook, &event.tool).decided {
            let decision = self.decide(&mut event, fields).await;
            self.publish(event, fields, Some(Cow::Borrowed(&decision)));
            decision
        } else {
            self.emit(event, fields);
            Decision::allow()
        };
        if let Some(profile) = closing_profile {
            self.linger_for(&profile).await;
        }
        decision
    }

    /// Waits up to 50 ms for the broker to receive the events of `profile`. Do so after a closing
    /// event, as [`fire`](Self::fire) does: a host may exit at once, with no chance to flush.
    ///
    /// This waits for no store, and not at all for a broker that is away, slow, or busy with
    /// another profile's events. It then waits only until the events are noted on disk.
    pub async fn linger_for(&self, profile: &str) {
        self.linger_on(Some(profile)).await;
    }

    /// Does what [`linger_for`](Self::linger_for) does, for the events of all profiles.
    pub async fn linger(&self) {
        self.linger_on(None).await;
    }

    async fn linger_on(&self, profile: Option<&str>) {
        let has_waited = self.is_live() && self.publisher.linger(profile, LINGER).await;
        if !has_waited && !self.publisher.notes.is_slow() {
            self.publisher.notes.wait(LINGER).await;
        }
    }

    /// The decision for an event that the host could not pass to [`decide`](Self::decide). Each
    /// decider counts as failed, and follows its failure policy.
    pub fn undecided(&self, event: &Event, why: &str) -> Decision {
        let state = self.link.state();
        let failure = Cause::HostError.with(why);
        plan::without_broker(state.plan.as_deref(), state.absence, event, &failure)
    }

    /// Asks the deciders, and returns within the hook's budget whatever the broker does. `event` is
    /// the envelope, and gets its id and time here. Afterwards, pass the event to
    /// [`settle`](Self::settle).
    pub async fn decide(&self, event: &mut Event, fields: &impl Fields) -> Decision {
        self.stamp(event);
        decide::decide(&self.link, event, fields).await
    }

    /// Tests the way to the broker, which blocks `event` without asking a plugin or counting
    /// anything. The block's message depends on the event's profile and call id, and on which
    /// broker was reached.
    pub async fn probe(&self, event: &Event) -> Result<Decision> {
        decide::probe(&self.link, event).await
    }

    /// Publishes a decided event, with the outcome that the host really applied. The call never
    /// blocks.
    pub fn settle(&self, event: Event, fields: &impl Fields, applied: Decision) {
        self.publish(event, fields, Some(Cow::Owned(applied)));
    }

    /// Publishes an event to its observers, if it has any. The call never blocks: the client holds
    /// up to 16,384 events or 64 MiB for the broker, and beyond that the profile that holds the
    /// most loses events, which are reported as a gap.
    pub fn emit(&self, event: Event, fields: &impl Fields) {
        self.publish(event, fields, None);
    }

    /// Whether the client's buffer is half full. A producer that can wait should then
    /// [`flush`](Self::flush).
    pub fn is_congested(&self) -> bool {
        self.publisher.is_congested()
    }

    /// Waits until the broker has acknowledged everything that was published so far. Returns false
    /// if that takes longer than `limit`.
    pub async fn flush(&self, limit: Duration) -> bool {
        timeout(limit, self.publisher.flush()).await.is_ok()
    }

    /// Flushes and says goodbye, so that the broker closes what this source left open. Returns
    /// false if events were left unacknowledged; their observers then get a gap, whenever the
    /// broker returns. Noting that on disk may take up to a second beyond `limit`.
    pub async fn close(&self, limit: Duration) -> bool {
        let has_unacknowledged = self.publisher.say_goodbye();
        // The goodbye alone is not worth a wait for a broker that is away.
        let is_worth_waiting = has_unacknowledged || self.is_live();
        let is_flushed = is_worth_waiting && self.flush(limit).await;
        let is_anything_lost = self.publisher.holds_events();
        self.publisher.notes.close();
        self.publisher.notes.wait(DISK_WAIT).await;
        is_flushed || !is_anything_lost
    }

    fn publish(&self, mut event: Event, fields: &impl Fields, decision: Option<Cow<Decision>>) {
        let plan = self.plan();

        // Without a plan, nobody knows what is wanted, so every event is sent whole.
        let mut selection = None;
        if let Some(plan) = &plan {
            let mut observers = plan::observers(plan, &event).peekable();
            // The broker records and counts a failure that it never saw, even if nobody observes
            // the event.
            let failed_in_gateway = decision
                .as_ref()
                .is_some_and(|decision| decision.gateway_failures().next().is_some());
            if observers.peek().is_none() && !failed_in_gateway {
                return;
            }
            selection = FieldSelection::union(observers.map(|observer| observer.fields.as_ref()));
        }

        self.stamp(&mut event);
        let mut payload = fields.encode_or_borrow(selection.as_ref());
        if let Some(decision) = decision {
            let mut decision = decision.into_owned();
            if let Some(value) = decision.value.take() {
                let traits = plan::traits(plan.as_deref(), &event.hook);
                let original = payload.to_mut().insert(traits.field.clone(), value);
                let mut observers = plan.iter().flat_map(|plan| plan::observers(plan, &event));
                if observers.any(|observer| observer.originals) {
                    decision.original = original;
                }
            }
            event.decision = Some(Box::new(decision));
        }
        self.publisher.push(EncodedEntry::of_event(event, &payload));
    }

    /// Gives the event an id and a time, unless it has them.
    fn stamp(&self, event: &mut Event) {
        if event.id.is_empty() {
            let number = self.next_event.fetch_add(1, Ordering::Relaxed);
            let mut digits = itoa::Buffer::new();
            event.id = [&self.source.id, "-", digits.format(number)].concat();
        }
        if event.time_unix_nano == 0 {
            event.time_unix_nano = unix_nanos(SystemTime::now());
        }
    }
}

#[cfg(test)]
mod tests;
