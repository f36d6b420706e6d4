//! The admin service: status, reloads, bypasses and the live feed of events.
//!
//! A caller sees and changes only the profiles of its token. The whole service runs in the pool.

use std::{future::ready, sync::Arc, time::Duration};

use futures::{StreamExt, stream::BoxStream};
use hookwire_core::access::{OUT_OF_SCOPE, Scope};
use hookwire_proto::{
    names,
    v1::{
        BypassRequest, BypassResponse, Event, ReloadRequest, ReloadResponse, StatusRequest,
        StatusResponse, TailRequest, TailResponse, admin_service_server::AdminService,
    },
    wire,
};
use tokio::task::JoinError;
use tokio_stream::wrappers::{BroadcastStream, errors::BroadcastStreamRecvError};
use tonic::{Request, Response, Status};

use super::caller::Caller;
use crate::{control::Control, deployment::BoundProfile, journal::RECORD};

const MAX_BYPASS_SECONDS: u32 = 24 * 3600;
const MAX_REASON_BYTES: usize = 200;

/// Serves the operator's three services. `history.rs` and `trial.rs` have the other two.
pub(super) struct Admin(pub(super) Arc<Control>);

impl Admin {
    pub(super) fn scope<T>(&self, request: &Request<T>) -> Result<Scope, Status> {
        let deployment = self.0.deployment();
        Caller::of(request)?.scope(&deployment.config).cloned()
    }

    /// Finds a profile that the caller has named. The error suggests only profiles in `scope`.
    fn profile(&self, name: &str, scope: &Scope) -> Result<Arc<BoundProfile>, Status> {
        if !scope.includes(name) {
            return Err(Status::permission_denied(OUT_OF_SCOPE));
        }
        let deployment = self.0.deployment();
        let known = deployment.known_profile(name);
        known.filter(|known| !known.is_evicted()).ok_or_else(|| {
            let listed = deployment.config.routing.profiles.keys();
            let visible = listed
                .map(String::as_str)
                .filter(|name| scope.includes(name));
            Status::not_found(names::unknown("profile", name, visible))
        })
    }
}

#[tonic::async_trait]
impl AdminService for Admin {
    async fn status(
        &self,
        request: Request<StatusRequest>,
    ) -> Result<Response<StatusResponse>, Status> {
        let scope = self.scope(&request)?;
        Ok(Response::new(self.0.status(&scope)))
    }

    async fn reload(
        &self,
        request: Request<ReloadRequest>,
    ) -> Result<Response<ReloadResponse>, Status> {
        if self.scope(&request)? != Scope::All {
            return Err(Status::permission_denied(
                r#"a reload needs a token whose `profiles` are "*""#,
            ));
        }
        let reloaded = self.0.reload(request.into_inner().restart).await;
        reloaded.map(Response::new).map_err(internal)
    }

    async fn bypass(
        &self,
        request: Request<BypassRequest>,
    ) -> Result<Response<BypassResponse>, Status> {
        let scope = self.scope(&request)?;
        let mut bypass = request.into_inner();
        bypass.reason = wire::cut(bypass.reason.trim().to_owned(), MAX_REASON_BYTES);
        let profile = self.profile(&bypass.profile, &scope)?;
        check_bypass(&profile, &bypass)?;

        tracing::warn!(
            target: RECORD,
            profile = bypass.profile,
            plugin = bypass.plugin,
            seconds = bypass.seconds,
            reason = bypass.reason,
            "bypass"
        );
        let duration = Duration::from_secs(bypass.seconds.into());
        let reason = bypass.reason.clone();
        profile.bypasses().set(&bypass.plugin, duration, reason);
        self.0.announce_bypass(&bypass).await;
        Ok(Response::new(BypassResponse {}))
    }

    type TailStream = BoxStream<'static, Result<TailResponse, Status>>;

    async fn tail(
        &self,
        request: Request<TailRequest>,
    ) -> Result<Response<Self::TailStream>, Status> {
        let caller = Caller::of(&request)?;
        let scope = self.scope(&request)?;
        let filter = request.into_inner();
        if !filter.profiles.iter().all(|name| scope.includes(name)) {
            return Err(Status::permission_denied(OUT_OF_SCOPE));
        }

        let journal = Arc::clone(&self.0.deployment().journal);
        let feed = if filter.payloads {
            journal.follow_payloads()
        } else {
            journal.follow_summaries()
        };
        let tail = Tail {
            control: Arc::clone(&self.0),
            caller,
            filter,
        };
        let responses = BroadcastStream::new(feed)
            .filter_map(move |fed| ready(tail.response_to(fed).transpose()))
            .take_until(self.0.stopping.clone().cancelled_owned());
        Ok(Response::new(responses.boxed()))
    }
}

fn internal(error: JoinError) -> Status {
    Status::internal(error.to_string())
}

fn check_bypass(profile: &BoundProfile, bypass: &BypassRequest) -> Result<(), Status> {
    let Some(member) = profile.member(&bypass.plugin) else {
        let members = profile.members.iter();
        let known = members.map(|member| member.plugin().name.as_str());
        return Err(Status::not_found(names::unknown(
            "plugin",
            &bypass.plugin,
            known,
        )));
    };
    if bypass.seconds > MAX_BYPASS_SECONDS {
        return Err(Status::invalid_argument(
            "a bypass lasts a day at most; to switch a plugin off for longer, unlist it",
        ));
    }
    if bypass.seconds > 0 && bypass.reason.is_empty() {
        return Err(Status::invalid_argument("a bypass needs a reason"));
    }
    let mut subscriptions = member.plugin().subscriptions.iter();
    if !subscriptions.any(|subscription| subscription.is_awaited()) {
        return Err(Status::invalid_argument(
            "nobody waits for this plugin, so it blocks nothing",
        ));
    }
    Ok(())
}

/// One caller's view of the journal's feed.
struct Tail {
    control: Arc<Control>,
    caller: Caller,
    filter: TailRequest,
}

impl Tail {
    /// Returns `None` for an event that the caller may not see, or has not asked for.
    fn response_to(
        &self,
        fed: Result<Arc<Event>, BroadcastStreamRecvError>,
    ) -> Result<Option<TailResponse>, Status> {
        let mut response = TailResponse::default();
        match fed {
            Err(BroadcastStreamRecvError::Lagged(missed)) => response.missed = missed,
            Ok(event) => {
                let deployment = self.control.deployment();
                let scope = self.caller.scope(&deployment.config)?;
                if !scope.includes(&event.profile) || !self.is_wanted(&event) {
                    return Ok(None);
                }
                response.event = Some(Event::clone(&event));
            }
        }
        Ok(Some(response))
    }

    fn is_wanted(&self, event: &Event) -> bool {
        let filter = &self.filter;
        let verdicts = event.decision.iter().map(|decision| &decision.verdict);
        let steps = event.decision.iter().flat_map(|decision| &decision.steps);
        matches_any(&filter.profiles, [&event.profile])
            && matches_any(&filter.hooks, [&event.hook])
            && matches_any(&filter.verdicts, verdicts)
            && matches_any(&filter.plugins, steps.map(|step| &step.plugin))
    }
}

/// Whether any of `found` is wanted. An empty list wants everything.
fn matches_any<'a, T: PartialEq>(wanted: &'a [T], found: impl IntoIterator<Item = &'a T>) -> bool {
    wanted.is_empty() || found.into_iter().any(|value| wanted.contains(value))
}
