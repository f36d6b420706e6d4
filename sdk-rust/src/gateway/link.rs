//! The connection that carries decisions and the plan, and what is known of the broker at each moment.

use std::{
    collections::{HashMap, HashSet},
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use futures::StreamExt;
use hookwire_proto::{
    v1::{self, Plan, gateway_service_client::GatewayServiceClient},
    wire,
};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, mpsc, oneshot, watch},
    time::sleep,
};
use tokio_stream::wrappers::ReceiverStream;

use super::saved_plan;
use crate::{
    Home, Result,
    channel::{backoff, root_cause},
};

/// A broker that takes a connection and sends no plan for this long is known to be unresponsive.
const PLAN_PATIENCE: Duration = Duration::from_secs(1);

pub(super) struct State {
    /// Live while the phase is `Up`; otherwise the last one known.
    pub(super) plan: Option<Arc<Plan>>,
    /// The hooks that the live plan has in any profile.
    pub(super) planned_hooks: HashSet<String>,
    pub(super) phase: Phase,
    /// The broker has let a deadline pass, and has sent nothing since.
    pub(super) unresponsive: bool,
    /// Counts the times that the broker was heard from, or was found to be gone.
    pub(super) news: u64,
    /// Why the last connection ended, or could not be made.
    pub(super) problem: String,
}

pub(super) enum Phase {
    Connecting,
    Up(Arc<Session>),
    Absent,
}

impl State {
    /// Returns whether the broker had been unresponsive.
    fn note_news(&mut self) -> bool {
        self.news += 1;
        std::mem::take(&mut self.unresponsive)
    }

    pub(super) fn session(&self) -> Option<&Arc<Session>> {
        match &self.phase {
            Phase::Up(session) => Some(session),
            Phase::Connecting | Phase::Absent => None,
        }
    }
}

pub(super) struct Link {
    home: Home,
    source: v1::Source,
    state: watch::Sender<State>,
    retry_now: Notify,
}

impl Link {
    pub(super) fn new(home: Home, source: v1::Source) -> Self {
        let saved = saved_plan::load(&home)
            .inspect_err(|error| tracing::warn!(%error, "ignoring the saved plan"));
        let plan = saved.ok().flatten().map(Arc::new);
        let state = watch::Sender::new(State {
            plan,
            planned_hooks: HashSet::new(),
            phase: Phase::Connecting,
            unresponsive: false,
            news: 0,
            problem: String::new(),
        });
        Self {
            home,
            source,
            state,
            retry_now: Notify::new(),
        }
    }

    pub(super) fn state(&self) -> watch::Ref<'_, State> {
        self.state.borrow()
    }

    /// Marks the broker unresponsive, unless there has been news since the count was `news`. Otherwise an answer that
    /// crossed the timeout would leave the mark with nothing to clear it.
    pub(super) fn note_silence_since(&self, news: u64) {
        self.state.send_if_modified(|state| {
            state.news == news && !std::mem::replace(&mut state.unresponsive, true)
        });
    }

    pub(super) async fn first_attempt(&self) {
        self.until(|state| state.unresponsive || !matches!(state.phase, Phase::Connecting))
            .await;
    }

    /// Tries the broker now, unless it is connected, and waits until the outcome or the broker's responsiveness is news.
    pub(super) async fn attempt(&self) {
        let mut unresponsive = false;
        self.state.send_if_modified(|state| {
            unresponsive = state.unresponsive;
            if matches!(state.phase, Phase::Absent) {
                state.phase = Phase::Connecting;
                self.retry_now.notify_one();
            }
            false
        });
        self.until(|state| {
            state.unresponsive != unresponsive || !matches!(state.phase, Phase::Connecting)
        })
        .await;
    }

    async fn until(&self, condition: impl FnMut(&State) -> bool) {
        // This cannot fail, as `self` holds the sender.
        drop(self.state.subscribe().wait_for(condition).await);
    }

    pub(super) async fn keep_connected(self: Arc<Self>) {
        let mut failures = 0;
        loop {
            let news = self.state().news;
            let overdue = async {
                sleep(PLAN_PATIENCE).await;
                self.note_silence_since(news);
                std::future::pending().await
            };
            let Err(error) =
                tokio::select! { ended = self.serve() => ended, never = overdue => never };
            self.state.send_modify(|state| {
                state.note_news();
                state.problem = root_cause(&*error);
                if let Phase::Up(session) = std::mem::replace(&mut state.phase, Phase::Absent) {
                    tracing::warn!(%error, "lost the broker; following the saved plan");
                    session.close();
                    failures = 0;
                }
            });
            tokio::select! { () = sleep(backoff(failures)) => {}, () = self.retry_now.notified() => {} }
            failures = failures.saturating_add(1);
            self.state
                .send_modify(|state| state.phase = Phase::Connecting);
        }
    }

    async fn serve(&self) -> Result<Infallible> {
        let channel = self.home.connection("gateway").dial().await?;
        let mut client =
            GatewayServiceClient::new(channel).max_decoding_message_size(wire::MAX_FRAME_BYTES);
        let (requests, outbound) = mpsc::channel(64);
        let mut answers = client
            .decide_stream(ReceiverStream::new(outbound))
            .await?
            .into_inner();
        let session = Arc::new(Session {
            requests,
            waiting: Mutex::new(Some(HashMap::new())),
            next_id: 1.into(),
        });

        let applied = watch::Sender::new(String::new());
        let source = self.source.clone();
        let reports = tokio_stream::wrappers::WatchStream::new(applied.subscribe()).map(
            move |applied_plan_id| v1::WatchPlanRequest {
                source: Some(source.clone()),
                applied_plan_id,
            },
        );
        let mut plans = client.watch_plan(reports).await?.into_inner().fuse();
        loop {
            tokio::select! {
                biased;
                answer = answers.message() => {
                    self.state.send_if_modified(State::note_news);
                    session.deliver(answer?.ok_or("the broker is stopping")?);
                }
                Some(plan) = plans.next() => {
                    let plan = Arc::new(plan?.plan.ok_or("the broker sent an empty plan")?);
                    self.apply(Arc::clone(&plan), Arc::clone(&session));
                    applied.send_replace(plan.id.clone());
                }
            }
        }
    }

    fn apply(&self, plan: Arc<Plan>, session: Arc<Session>) {
        let is_new = self
            .state()
            .plan
            .as_ref()
            .is_none_or(|known| *known != plan);
        if is_new && let Err(error) = saved_plan::save(&self.home, &plan) {
            tracing::warn!(%error, "cannot save the plan, so a process that starts without the broker will lack it");
        }
        let profiles = plan
            .profiles
            .values()
            .chain(&plan.unlisted_profile)
            .chain(&plan.no_profile);
        let hooks = profiles
            .flat_map(|profile| profile.hooks.keys().cloned())
            .collect();
        self.state.send_modify(|state| {
            (state.plan, state.planned_hooks, state.phase) =
                (Some(plan), hooks, Phase::Up(session));
            state.problem.clear();
            state.note_news();
        });
    }
}

/// One decision stream.
pub(super) struct Session {
    requests: mpsc::Sender<v1::DecideStreamRequest>,
    /// `None` once the stream has ended.
    waiting: Mutex<Option<HashMap<u64, oneshot::Sender<v1::DecideResponse>>>>,
    next_id: AtomicU64,
}

impl Session {
    /// The broker's answer, or `None` if the stream ended first.
    pub(super) async fn call(&self, request: v1::DecideRequest) -> Option<v1::DecideResponse> {
        let call_id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let (answer, answered) = oneshot::channel();
        self.waiting.lock().as_mut()?.insert(call_id, answer);
        let _forget = Forget(self, call_id);
        // If the stream is gone, `close` is about to say so; returning sooner would make the caller retry on this session.
        drop(
            self.requests
                .send(v1::DecideStreamRequest {
                    call_id,
                    request: Some(request),
                })
                .await,
        );
        answered.await.ok()
    }

    fn take(&self, call_id: u64) -> Option<oneshot::Sender<v1::DecideResponse>> {
        self.waiting.lock().as_mut()?.remove(&call_id)
    }

    fn deliver(&self, answer: v1::DecideStreamResponse) {
        if let Some(caller) = self.take(answer.call_id) {
            // The caller may be giving up at this very moment.
            drop(caller.send(answer.response.unwrap_or_default()));
        }
    }

    fn close(&self) {
        self.waiting.lock().take();
    }
}

/// Forgets a call whose caller has stopped waiting.
struct Forget<'a>(&'a Session, u64);

impl Drop for Forget<'_> {
    fn drop(&mut self) {
        self.0.take(self.1);
    }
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
            let (event, payload) = (
                v1::Event::new("pre_tool_call", "work"),
                hookwire_proto::Payload::default(),
            );
            assert!(
                decide(&link, &link.source, &event, &payload)
                    .await
                    .is_block()
            );
            assert_eq!(link.state().unresponsive, unresponsive);
        }
    }
}
