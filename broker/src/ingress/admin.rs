//! The admin service.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, future::ready, stream::BoxStream};
use hookwire_proto::{
    names,
    v1::{
        BypassRequest, BypassResponse, Event, ReloadRequest, ReloadResponse, StatusRequest,
        StatusResponse, TailRequest, TailResponse, admin_service_server::AdminService,
    },
    wire,
};
use tokio_stream::wrappers::{BroadcastStream, errors::BroadcastStreamRecvError};
use tonic::{Request, Response, Status};

use super::callers::Caller;
use crate::{config::Scope, control::Control, journal::RECORD, routing::FOREIGN};

const MAX_BYPASS_SECONDS: u32 = 24 * 3600;

type Reply<T> = Result<Response<T>, Status>;

pub(super) struct Admin(pub(super) Arc<Control>);

impl Admin {
    fn scope<T>(&self, request: &Request<T>) -> Result<Scope, Status> {
        Caller::of(request)?.scope(&self.0.table()).cloned()
    }
}

#[tonic::async_trait]
impl AdminService for Admin {
    async fn status(&self, request: Request<StatusRequest>) -> Reply<StatusResponse> {
        let (control, scope) = (Arc::clone(&self.0), self.scope(&request)?);
        let status = tokio::task::spawn_blocking(move || control.status(&scope)).await;
        status
            .map(Response::new)
            .map_err(|error| Status::internal(error.to_string()))
    }

    async fn reload(&self, request: Request<ReloadRequest>) -> Reply<ReloadResponse> {
        if self.scope(&request)? != Scope::All {
            return Err(Status::permission_denied(
                r#"a reload needs a token whose `profiles` are "*""#,
            ));
        }
        let reloaded = self.0.reload(request.into_inner().restart).await;
        reloaded
            .map(Response::new)
            .map_err(|error| Status::internal(error.to_string()))
    }

    async fn bypass(&self, request: Request<BypassRequest>) -> Reply<BypassResponse> {
        let (scope, table) = (self.scope(&request)?, self.0.table());
        let BypassRequest {
            plugin,
            profile: name,
            seconds,
            reason,
        } = request.into_inner();
        if !scope.has(&name) {
            return Err(Status::permission_denied(FOREIGN));
        }
        let profile = table.known(&name).ok_or_else(|| {
            let profiles = table
                .config
                .profiles
                .keys()
                .map(String::as_str)
                .filter(|it| scope.has(it));
            Status::not_found(names::unknown("profile", &name, profiles))
        })?;
        let member = profile.member(&plugin).ok_or_else(|| {
            Status::not_found(names::unknown(
                "plugin",
                &plugin,
                profile.members.iter().map(|it| it.plugin.name.as_str()),
            ))
        })?;
        let reason = wire::cut(reason.trim().to_owned(), 200);
        for (is_wrong, why) in [
            (
                seconds > MAX_BYPASS_SECONDS,
                "a bypass lasts a day at most; to switch a plugin off for longer, unlist it",
            ),
            (seconds > 0 && reason.is_empty(), "a bypass needs a reason"),
            (
                !member.plugin.subscriptions.iter().any(|it| it.is_awaited()),
                "nobody waits for this plugin, so it blocks nothing",
            ),
        ] {
            if is_wrong {
                return Err(Status::invalid_argument(why));
            }
        }
        tracing::warn!(target: RECORD, profile = name, plugin, seconds, reason, "bypass");
        profile.bypass(&plugin, Duration::from_secs(seconds.into()), reason);
        Ok(Response::new(BypassResponse {}))
    }

    type TailStream = BoxStream<'static, Result<TailResponse, Status>>;

    async fn tail(&self, request: Request<TailRequest>) -> Reply<Self::TailStream> {
        let (control, caller, scope) = (
            Arc::clone(&self.0),
            Caller::of(&request)?,
            self.scope(&request)?,
        );
        let filter = request.into_inner();
        if !filter.profiles.iter().all(|profile| scope.has(profile)) {
            return Err(Status::permission_denied(FOREIGN));
        }
        let feed = BroadcastStream::new(control.table().journal.follow(filter.payloads));
        let shown = move |fed: Result<Arc<Event>, _>| match fed {
            Err(BroadcastStreamRecvError::Lagged(missed)) => Ok(Some(TailResponse {
                event: None,
                missed,
            })),
            Ok(event) => {
                let is_shown =
                    caller.scope(&control.table())?.has(&event.profile) && matches(&filter, &event);
                Ok(is_shown.then(|| TailResponse {
                    event: Some(Event::clone(&event)),
                    missed: 0,
                }))
            }
        };
        let responses = feed.filter_map(move |fed| ready(shown(fed).transpose()));
        Ok(Response::new(
            responses
                .take_until(self.0.stopping.clone().cancelled_owned())
                .boxed(),
        ))
    }
}

fn matches(filter: &TailRequest, event: &Event) -> bool {
    fn admits<'a, T: PartialEq>(wanted: &'a [T], found: impl IntoIterator<Item = &'a T>) -> bool {
        wanted.is_empty() || found.into_iter().any(|it| wanted.contains(it))
    }
    admits(&filter.profiles, [&event.profile])
        && admits(&filter.hooks, [&event.hook])
        && admits(
            &filter.verdicts,
            event.decision.iter().map(|decision| &decision.verdict),
        )
        && admits(
            &filter.plugins,
            event
                .decision
                .iter()
                .flat_map(|it| &it.steps)
                .map(|step| &step.plugin),
        )
}
