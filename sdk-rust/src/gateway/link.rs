//! The connection that carries decisions and the plan, and what is known of the broker at each
//! moment.
//!
//! One task, [`Link::keep_connected`], dials the broker for as long as the gateway lives. The link
//! counts as connected only once the broker's plan has arrived, so a connected link's plan is live.
//! Nothing here touches the disk.

use std::{collections::HashSet, convert::Infallible, mem, sync::Arc, time::Duration};

use foldhash::fast::FixedState;
use futures::{StreamExt, TryStreamExt, stream::select_all};
use hookwire_home::{
    Home,
    channel::{Connection, backoff, root_cause},
};
use hookwire_proto::{
    catalogue::Catalogue,
    v1::{self, HookPlan, Plan, gateway_service_client::GatewayServiceClient},
    wire,
};
use prost::Message;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep},
};
use tokio_stream::wrappers::WatchStream;

use super::{
    decide_stream::{self, DecideStream, QUEUED_REQUESTS},
    direct_stream::DirectStream,
    plan::Absence,
    shares::Shares,
    side_streams::SideStreams,
};
use crate::error::{Error, Result};

/// A broker that owes a plan or an answer, and sends nothing for this long, counts as unresponsive.
/// One short budget that runs out proves nothing about other profiles' calls (promise P8).
const MAX_SILENCE: Duration = Duration::from_secs(1);

/// What the gateway knows of the broker.
pub(super) struct State {
    /// The live plan while the link is connected, and otherwise the last plan known.
    pub(super) plan: Option<Arc<Plan>>,
    /// Why `plan` is `None`, if it is.
    pub(super) absence: Absence,
    /// The hooks that the live plan has in any profile.
    pub(super) planned_hooks: HashSet<String, FixedState>,
    pub(super) phase: Phase,
    /// Whether the broker has been silent for too long, and has sent nothing since.
    pub(super) is_unresponsive: bool,
    /// When the first wait began that has run out since the broker was last heard from.
    silent_since: Option<Instant>,
    /// Goes up each time the broker is heard from, or is found to be gone.
    pub(super) epoch: u64,
    /// Why the last connection ended, or could not be made. Empty while the link is connected.
    pub(super) problem: String,
}

#[derive(Clone)]
pub(super) enum Phase {
    /// The link is dialling, or waiting for the first plan.
    Connecting,
    Connected(Arc<DecideStream>),
    /// The last attempt failed, and the link is pausing before the next.
    Absent,
}

impl State {
    /// The stream of decisions, if the link is connected.
    pub(super) fn stream(&self) -> Option<&Arc<DecideStream>> {
        match &self.phase {
            Phase::Connected(stream) => Some(stream),
            Phase::Connecting | Phase::Absent => None,
        }
    }

    pub(super) fn is_connected(&self) -> bool {
        self.stream().is_some()
    }

    fn is_connecting(&self) -> bool {
        matches!(self.phase, Phase::Connecting)
    }

    /// Who wants this hook in this profile, according to the plan.
    pub(super) fn hook_plan(&self, profile: &str, hook: &str) -> Option<&HookPlan> {
        self.plan.as_ref()?.hook(profile, hook)
    }

    /// Whether the host must wait for a decision on an event that has this [plan](Self::hook_plan).
    pub(super) fn needs_decision(
        &self,
        planned: Option<&HookPlan>,
        hook: &str,
        tool: &str,
    ) -> bool {
        if let Some(planned) = planned {
            let has_decider = planned.deciders.iter().any(|decider| decider.covers(tool));
            if has_decider || !planned.refusal.is_empty() {
                return true;
            }
        }
        // A plan that is not live may lack a guard that the broker has by now.
        !self.is_connected() && Catalogue::bundled().can_be_decided(hook)
    }

    /// Whether such an event must be published. Without a plan, any event may have an observer.
    pub(super) fn is_observed(&self, planned: Option<&HookPlan>, tool: &str) -> bool {
        let mut observers = planned.iter().flat_map(|planned| &planned.observers);
        self.plan.is_none() || observers.any(|observer| observer.covers(tool))
    }

    /// Records that the broker was heard from, or is gone. Either way it is no longer unresponsive.
    /// Returns whether it had been.
    fn advance_epoch(&mut self) -> bool {
        self.epoch += 1;
        self.silent_since = None;
        mem::take(&mut self.is_unresponsive)
    }
}

/// A gateway's connection for decisions, across all its reconnects.
pub(super) struct Link {
    home: Home,
    source: v1::Source,
    /// The same source, as each call carries it.
    pub(super) encoded_source: Vec<u8>,
    state: watch::Sender<State>,
    /// Cuts the pause between two attempts short.
    retry_now: Notify,
    /// The id of the last plan that is both in use and saved, as far as it can be. The id is empty
    /// if there is no plan, and `None` until the saved plan has been looked for.
    confirmed_plan_id: watch::Sender<Option<String>>,
    pub(super) shares: Shares,
    pub(super) side_streams: SideStreams,
    pub(super) direct_stream: Option<DirectStream>,
}

impl Link {
    pub(super) fn new(home: Home, source: v1::Source) -> Self {
        let state = watch::Sender::new(State {
            plan: None,
            absence: Absence::Unusable,
            planned_hooks: HashSet::default(),
            phase: Phase::Connecting,
            is_unresponsive: false,
            silent_since: None,
            epoch: 0,
            problem: String::new(),
        });
        Self {
            side_streams: SideStreams::new(home.connection("gateway")),
            direct_stream: None,
            home,
            encoded_source: source.encode_to_vec(),
            source,
            state,
            retry_now: Notify::new(),
            confirmed_plan_id: watch::Sender::new(None),
            shares: Shares::default(),
        }
    }

    /// Where the broker is, for a further connection.
    pub(super) fn connection(&self) -> Connection {
        self.home.connection("gateway")
    }

    /// The present state. The result holds a lock, so drop it before any `await`.
    pub(super) fn state(&self) -> watch::Ref<'_, State> {
        self.state.borrow()
    }

    /// Notes that a wait that began at `since` has run out, and marks the broker unresponsive if
    /// its silence is long enough. Nothing is noted if the epoch has moved on from `epoch`.
    ///
    /// An answer can arrive just as its caller times out. Without the check, the mark would then be
    /// set after the very answer that should have cleared it.
    pub(super) fn note_silence(&self, epoch: u64, since: Instant) {
        self.state.send_if_modified(|state| {
            if state.epoch != epoch || state.is_unresponsive {
                return false;
            }
            let silent_since = state.silent_since.map_or(since, |first| first.min(since));
            state.silent_since = Some(silent_since);
            state.is_unresponsive = silent_since.elapsed() >= MAX_SILENCE;
            state.is_unresponsive
        });
    }

    /// Notes that the broker has sent something, and so is not unresponsive.
    pub(super) fn note_heard(&self) {
        self.state.send_if_modified(State::advance_epoch);
    }

    /// Follows what was read from the disk, unless the broker has sent a plan since `previous`.
    /// Returns whether the link does so.
    pub(super) fn follow_saved(
        &self,
        previous: Option<&Arc<Plan>>,
        saved: Result<Arc<Plan>, Absence>,
    ) -> bool {
        self.state.send_if_modified(|state| {
            let is_unchanged = state.plan.as_ref().map(Arc::as_ptr) == previous.map(Arc::as_ptr);
            if state.is_connected() || !is_unchanged {
                return false;
            }
            match saved {
                Ok(plan) => state.plan = Some(plan),
                Err(absence) => state.absence = absence,
            }
            true
        })
    }

    /// Notes that the saved plan is in step with `plan`. The broker is told, so that it knows when
    /// a reload has reached this gateway.
    pub(super) fn confirm(&self, plan: Option<&Plan>) {
        let id = Some(plan.map(|plan| plan.id.clone()).unwrap_or_default());
        self.confirmed_plan_id
            .send_if_modified(|confirmed| mem::replace(confirmed, id) != *confirmed);
    }

    /// Waits until the saved plan has been read, and is in step with any live one.
    pub(super) async fn until_confirmed(&self) {
        let mut confirmed = self.confirmed_plan_id.subscribe();
        let live_id = {
            let state = self.state();
            let live = state.plan.as_ref().filter(|_| state.is_connected());
            live.map(|plan| plan.id.clone())
        };
        let is_in_step =
            |id: &Option<String>| id.is_some() && (live_id.is_none() || *id == live_id);
        // The wait cannot fail, because `self` holds the sender.
        let _ = confirmed.wait_for(is_in_step).await;
    }

    /// Waits until the first attempt to connect has succeeded, failed or become overdue.
    pub(super) async fn first_attempt(&self) {
        self.wait_until(|state| state.is_unresponsive || !state.is_connecting())
            .await;
    }

    /// Tries the broker now, unless the link is connected. Waits until the attempt has ended, or
    /// the broker's responsiveness has changed.
    pub(super) async fn try_now(&self) {
        let mut before = (0, false);
        self.state.send_if_modified(|state| {
            before = (state.epoch, state.is_unresponsive);
            // The phase changes here, and not only in the link's task, so that the wait below
            // cannot mistake the previous attempt's failure for this one's.
            if matches!(state.phase, Phase::Absent) {
                state.phase = Phase::Connecting;
                self.retry_now.notify_one();
            }
            // Nobody waits for `Connecting`, so there is nobody to wake.
            false
        });
        // The epoch shows the attempt's end even if another caller has begun the next attempt.
        self.wait_until(|state| {
            (state.epoch, state.is_unresponsive) != before || !state.is_connecting()
        })
        .await;
    }

    pub(super) async fn wait_until(&self, condition: impl FnMut(&State) -> bool) {
        let mut changes = self.state.subscribe();
        // The wait cannot fail, because `self` holds the sender.
        let _ = changes.wait_for(condition).await;
    }

    /// Connects, and connects again whenever the connection ends. Runs until its task is aborted.
    pub(super) async fn keep_connected(self: Arc<Self>) {
        let mut failures = 0;
        loop {
            let epoch = self.state().epoch;
            let Err(error) = tokio::select! {
                ended = self.serve() => ended,
                never = self.watch_for_overdue_plan(epoch) => match never {},
            };
            let was_connected = self.mark_absent(&error);
            if was_connected {
                failures = 0;
            }

            tokio::select! {
                () = sleep(backoff(failures)) => {}
                () = self.retry_now.notified() => {}
            }
            failures = failures.saturating_add(1);
            self.state
                .send_modify(|state| state.phase = Phase::Connecting);
        }
    }

    /// Marks the broker unresponsive if nothing comes from it in time. This never returns, so that
    /// the connection stays open for a broker that is only slow.
    async fn watch_for_overdue_plan(&self, epoch: u64) -> Infallible {
        let since = Instant::now();
        sleep(MAX_SILENCE).await;
        self.note_silence(epoch, since);
        std::future::pending().await
    }

    /// Records the end of an attempt, and returns whether the link had been connected.
    fn mark_absent(&self, error: &Error) -> bool {
        let mut was_connected = false;
        self.state.send_modify(|state| {
            state.advance_epoch();
            state.problem = root_cause(&**error);
            // The stream is closed under the state's lock, so that the calls that this wakes cannot
            // find the same stream again.
            if let Phase::Connected(stream) = mem::replace(&mut state.phase, Phase::Absent) {
                tracing::warn!(%error, "lost the broker; following the saved plan");
                stream.close();
                was_connected = true;
            }
        });
        // Whatever has ended this connection may have cut the others off without a word.
        self.side_streams.retire();
        self.retire_direct_stream();
        was_connected
    }

    pub(super) fn retire_direct_stream(&self) {
        if let Some(direct_stream) = &self.direct_stream {
            direct_stream.retire();
        }
    }

    /// Opens one connection, and handles its answers and plans until it ends.
    async fn serve(&self) -> Result<Infallible> {
        let channel = self.connection().dial().await?;
        let (stream, outbound) = DecideStream::new(QUEUED_REQUESTS);
        let stream = Arc::new(stream);
        let mut answers = decide_stream::open(channel.clone(), outbound).await?;

        let mut client =
            GatewayServiceClient::new(channel).max_decoding_message_size(wire::MAX_FRAME_BYTES);
        let source = self.source.clone();
        let confirmations =
            WatchStream::new(self.confirmed_plan_id.subscribe()).map(move |plan_id| {
                v1::WatchPlanRequest {
                    source: Some(source.clone()),
                    applied_plan_id: plan_id.unwrap_or_default(),
                }
            });
        // A `SelectAll` polls the plans only when they have woken it, and not with each answer.
        let mut plans = select_all([client.watch_plan(confirmations).await?.into_inner()]);

        loop {
            // Answers go first, because a host is waiting for each of them.
            tokio::select! {
                biased;
                answer = answers.try_next() => {
                    self.note_heard();
                    let answer = answer?.ok_or("the broker is stopping")?;
                    stream.deliver(answer)?;
                }
                Some(update) = plans.next() => {
                    let plan = Arc::new(update?.plan.ok_or("the broker sent an empty plan")?);
                    self.apply_plan(plan, Arc::clone(&stream));
                }
            }
        }
    }

    /// Puts a plan into force, which also makes the link connected.
    fn apply_plan(&self, plan: Arc<Plan>, stream: Arc<DecideStream>) {
        let planned_hooks = hooks_in_any_profile(&plan);
        self.state.send_modify(|state| {
            state.plan = Some(plan);
            state.planned_hooks = planned_hooks;
            state.phase = Phase::Connected(stream);
            state.problem.clear();
            state.advance_epoch();
        });
    }
}

fn hooks_in_any_profile(plan: &Plan) -> HashSet<String, FixedState> {
    let mut profiles: Vec<_> = plan.profiles.values().collect();
    profiles.extend(&plan.unlisted_profile);
    profiles.extend(&plan.no_profile);

    let mut hooks = HashSet::default();
    for profile in profiles {
        hooks.extend(profile.hooks.keys().cloned());
    }
    hooks
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gateway::decide::decide;

    /// Nothing connects this link, so a call's deadline passes during its attempt.
    #[tokio::test(start_paused = true)]
    async fn a_deadline_that_passes_during_a_retry_does_not_make_an_absent_broker_unresponsive() {
        for (phase, unresponsive) in [(Phase::Absent, false), (Phase::Connecting, true)] {
            let link = Link::new(Home::at("/nowhere").unwrap(), v1::Source::default());
            link.state.send_modify(|state| state.phase = phase);
            let event = v1::Event::new("pre_tool_call", "work");
            let payload = hookwire_proto::Payload::default();
            assert!(decide(&link, &event, &payload).await.is_block());
            assert_eq!(link.state().is_unresponsive, unresponsive);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn an_unguarded_call_waits_for_one_attempt_even_if_the_next_begins_at_once() {
        let link = Link::new(Home::at("/nowhere").unwrap(), v1::Source::default());
        link.follow_saved(None, Ok(Arc::default()));
        let event = v1::Event::new("pre_llm_call", "work");
        let payload = hookwire_proto::Payload::default();
        let started = Instant::now();
        let fail_and_try_again = async {
            link.mark_absent(&"refused".into());
            link.try_now().await;
            std::future::pending().await
        };
        let decision = tokio::select! {
            biased;
            decision = decide(&link, &event, &payload) => decision,
            never = fail_and_try_again => never,
        };
        assert!(!decision.is_block());
        assert_eq!(started.elapsed(), Duration::ZERO);
    }
}
