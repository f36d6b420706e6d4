//! The history service: an operator's questions about the past, and deleting it.
//!
//! The plugin `history` writes the database, and this service only reads it, in the pool. A caller
//! gets only the profiles of its token (promise P5), and is told what the answer lacks (P10).

use std::{sync::Arc, time::Duration};

use hookwire_config::HISTORY_PLUGIN;
use hookwire_core::access::{OUT_OF_SCOPE, Scope};
use hookwire_history::{Error, History};
use hookwire_proto::v1::{
    BackfillRequest, BackfillResponse, Coverage, ForgetRequest, ForgetResponse, LogRequest,
    LogResponse, PluginStatus, SessionsRequest, SessionsResponse, UsageRequest, UsageResponse,
    history_service_server::HistoryService,
};
use tokio::time::{sleep, timeout};
use tonic::{Request, Response, Status};

use super::{admin::Admin, backfill};
use crate::{clock, deployment::BoundProfile, journal::RECORD, pool::Owner};

/// How long a question waits for the events that were queued before it.
const CAUGHT_UP_WITHIN: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_millis(5);

const SWITCHED_OFF: &str =
    "the history is switched off; add `history: {}` to hookwire.yaml, and run `hookwire reload`";

#[tonic::async_trait]
impl HistoryService for Admin {
    async fn log(&self, request: Request<LogRequest>) -> Result<Response<LogResponse>, Status> {
        let scope = self.scope(&request)?;
        let mut request = request.into_inner();
        let profiles = &mut request.selection.get_or_insert_default().profiles;
        let question = Question::new(self, &scope, profiles)?;
        if request.cursor.is_none() {
            question.until_caught_up().await;
        }
        let (mut response, live) = question.ask(move |it| it.log(&request)).await?;
        live.add_to(&mut response.coverage);
        Ok(Response::new(response))
    }

    async fn sessions(
        &self,
        request: Request<SessionsRequest>,
    ) -> Result<Response<SessionsResponse>, Status> {
        let scope = self.scope(&request)?;
        let mut request = request.into_inner();
        let profiles = &mut request.selection.get_or_insert_default().profiles;
        let question = Question::new(self, &scope, profiles)?;
        question.until_caught_up().await;
        let (mut response, live) = question.ask(move |it| it.sessions(&request)).await?;
        live.add_to(&mut response.coverage);
        Ok(Response::new(response))
    }

    async fn usage(
        &self,
        request: Request<UsageRequest>,
    ) -> Result<Response<UsageResponse>, Status> {
        let scope = self.scope(&request)?;
        let mut request = request.into_inner();
        let profiles = &mut request.selection.get_or_insert_default().profiles;
        let question = Question::new(self, &scope, profiles)?;
        question.until_caught_up().await;
        let (mut response, live) = question.ask(move |it| it.usage(&request)).await?;
        live.add_to(&mut response.coverage);
        Ok(Response::new(response))
    }

    async fn forget(
        &self,
        request: Request<ForgetRequest>,
    ) -> Result<Response<ForgetResponse>, Status> {
        let scope = self.scope(&request)?;
        let mut request = request.into_inner();
        // The token's profiles stand in for none, which must not turn nothing into everything.
        if request == ForgetRequest::default() {
            return Err(Status::invalid_argument("name a session or a profile"));
        }
        let question = Question::new(self, &scope, &mut request.profiles)?;
        let is_caught_up = question.until_caught_up().await;

        let (profiles, session) = (request.profiles.join(","), &request.session_id);
        tracing::warn!(target: RECORD, profiles, ?session, "forget");
        let forgetting = move |history: &mut History| history.forget(&request, clock::unix_now());
        let (mut response, live) = question.ask(forgetting).await?;
        response.remains = match self.0.dispatcher.scrub().await {
            Err(why) => why,
            Ok(()) if is_caught_up => String::new(),
            Ok(()) if !live.problem.is_empty() => live.problem,
            Ok(()) => "events are still queued for the history".to_owned(),
        };
        Ok(Response::new(response))
    }

    async fn backfill(
        &self,
        request: Request<BackfillRequest>,
    ) -> Result<Response<BackfillResponse>, Status> {
        let scope = self.scope(&request)?;
        let response = backfill::run(&self.0, &scope, request.into_inner()).await;
        response.map(Response::new)
    }
}

/// One caller's question about some profiles.
struct Question<'a> {
    admin: &'a Admin,
    /// Empty for all of them.
    profiles: Vec<String>,
    owner: Owner,
}

/// How the plugin stands in a question's profiles, which the database cannot say.
#[derive(Default)]
struct Live {
    /// The events that have been queued for the plugin since the broker started.
    observed: u64,
    waiting: u64,
    unroutable: u64,
    problem: String,
}

impl<'a> Question<'a> {
    /// Checks `profiles`. If the caller has named none, those of its token are put there.
    fn new(admin: &'a Admin, scope: &Scope, profiles: &mut Vec<String>) -> Result<Self, Status> {
        let mut of_token = Vec::new();
        if let Scope::Only(names) = scope {
            of_token.extend(names.iter().cloned());
            if profiles.is_empty() {
                profiles.clone_from(&of_token);
            }
            if profiles.is_empty() || !profiles.iter().all(|name| names.contains(name)) {
                return Err(Status::permission_denied(OUT_OF_SCOPE));
            }
        }
        Ok(Self {
            admin,
            profiles: profiles.clone(),
            owner: Owner::History(of_token),
        })
    }

    /// Waits until as many events are stored as had been queued, so that an operator who has just
    /// sent one finds it. New events do not prolong the wait. Returns false if they are not.
    async fn until_caught_up(&self) -> bool {
        let catching_up = async {
            // A decision does not wait for the store, so its event may not be in the queue yet.
            let profiles = self.profiles().into_iter();
            let queues = profiles.filter_map(|it| Some(it.queue_name(it.member(HISTORY_PLUGIN)?)));
            let queueing = self.admin.0.dispatcher.until_stored(queues.collect());
            if queueing.await.is_none() {
                return false;
            }
            let target = self.live().observed;
            loop {
                let live = self.live();
                let is_caught_up = live.observed >= target + live.waiting;
                if is_caught_up || !live.problem.is_empty() {
                    return is_caught_up;
                }
                sleep(POLL_INTERVAL).await;
            }
        };
        timeout(CAUGHT_UP_WITHIN, catching_up).await == Ok(true)
    }

    async fn ask<T: Send + 'static>(
        self,
        ask: impl FnOnce(&mut History) -> Result<T, Error> + Send + 'static,
    ) -> Result<(T, Live), Status> {
        let control = &self.admin.0;
        let live = self.live();
        let is_on = control.deployment().config.has_history();
        let path = control.home.history_file();
        let answering = move || {
            if !is_on && !path.exists() {
                return Err(Status::failed_precondition(SWITCHED_OFF));
            }
            let answer = History::open(&path).and_then(|mut history| ask(&mut history));
            answer.map_err(|error| match error {
                Error::Invalid(why) => Status::invalid_argument(why),
                other => Status::failed_precondition(other.to_string()),
            })
        };
        let share = control.lifecycle.pool.share(self.owner);
        Ok((share.run(answering).await?, live))
    }

    fn live(&self) -> Live {
        let deployment = self.admin.0.deployment();
        let mut live = Live::default();
        if !deployment.config.has_history() {
            SWITCHED_OFF.clone_into(&mut live.problem);
            return live;
        }
        if self.profiles.is_empty() {
            live.unroutable = deployment.unroutable_events();
        }
        for profile in self.profiles() {
            if let Some(member) = profile.member(HISTORY_PLUGIN) {
                live.add(&member.status(profile.name()));
            }
        }
        live
    }

    /// Returns those of the question's profiles that the broker serves at present.
    fn profiles(&self) -> Vec<Arc<BoundProfile>> {
        let is_asked = |name| self.profiles.is_empty() || self.profiles.iter().any(|it| it == name);
        let served = self.admin.0.deployment().profiles();
        let asked = served.iter().filter(|profile| is_asked(profile.name()));
        asked.cloned().collect()
    }
}

impl Live {
    fn add(&mut self, plugin: &PluginStatus) {
        self.observed += plugin.hooks.iter().map(|hook| hook.observed).sum::<u64>();
        self.waiting += plugin.queued;
        if plugin.kind == "published" {
            self.problem = "this broker only publishes events; ask one that delivers them".into();
        } else if plugin.state == "down" || plugin.state == "degraded" {
            self.problem = format!("plugin `history` is {}: {}", plugin.state, plugin.detail);
        }
    }

    fn add_to(self, coverage: &mut Option<Coverage>) {
        let coverage = coverage.get_or_insert_default();
        coverage.waiting = self.waiting;
        coverage.unroutable_events = self.unroutable;
        coverage.problem = self.problem;
    }
}
