//! Queues past events for one observer.
//!
//! The events take the ordinary way from the delivery thread on, so the observer's `fields`,
//! `capture` and queue apply. They pass no guard, and open no turn.

use std::{collections::BTreeSet, future::pending};

use hookwire_core::access::{OUT_OF_SCOPE, Scope};
use hookwire_proto::{
    canonical::EncodedEvent,
    names,
    v1::{BackfillRequest, BackfillResponse, Event},
};
use tonic::Status;

use crate::{clock, control::Control, deployment::Deployment};

pub(super) async fn run(
    control: &Control,
    scope: &Scope,
    BackfillRequest { plugin, events }: BackfillRequest,
) -> Result<BackfillResponse, Status> {
    let wanted = wanted_events(&control.deployment(), scope, &plugin, events)?;
    let mut response = BackfillResponse {
        taken: wanted.len() as u32,
        ..BackfillResponse::default()
    };
    if !wanted.is_empty() {
        let stopping = || Status::unavailable("the broker is stopping");
        let accepted = control.dispatcher.backfill(plugin.clone(), wanted).await;
        let handled = accepted.ok_or_else(stopping)?.await;
        handled.map_err(|_| stopping())?.until_safe(pending()).await;
    }

    for profile in control.deployment().profiles() {
        let member = profile.member(&plugin);
        if let Some(member) = member.filter(|_| scope.includes(profile.name())) {
            let status = member.status(profile.name());
            response.queued += status.queued;
            response.dropped += status.dropped;
            response.failed += status.hooks.iter().map(|hook| hook.failures).sum::<u64>();
        }
    }
    Ok(response)
}

/// Checks the request, and returns the events that the plugin observes.
fn wanted_events(
    deployment: &Deployment,
    scope: &Scope,
    plugin: &str,
    events: Vec<Event>,
) -> Result<Vec<EncodedEvent>, Status> {
    let observers = observers_in_scope(deployment, scope);
    if !observers.contains(plugin) {
        return Err(Status::not_found(names::unknown(
            "observer", plugin, observers,
        )));
    }
    let mut wanted = Vec::new();
    for mut event in events {
        if !scope.includes(&event.profile) {
            return Err(Status::permission_denied(OUT_OF_SCOPE));
        }
        // Looking the profile up would start its plugins, which is of use only if it has this one.
        let mut plugins = deployment.config.routing.plugins_of(&event.profile).iter();
        if !plugins.any(|it| it.name == plugin) {
            continue;
        }
        let Some(profile) = deployment.profile_for_event(&event.profile) else {
            continue;
        };
        let routes = profile.routes(&event.hook, &event.tool);
        let mut subscriptions = routes.map(|route| route.subscription());
        if subscriptions.any(|it| it.roles.observe && it.plugin() == plugin) {
            drop(subscriptions);
            clock::stamp(&mut event);
            wanted.push(EncodedEvent::from(&event));
        }
    }
    Ok(wanted)
}

fn observers_in_scope<'a>(deployment: &'a Deployment, scope: &Scope) -> BTreeSet<&'a str> {
    let routing = &deployment.config.routing;
    let plugins: Vec<_> = match scope {
        Scope::All => routing.plugins().collect(),
        Scope::Only(profiles) => profiles
            .iter()
            .flat_map(|it| routing.plugins_of(it))
            .collect(),
    };
    let observers = plugins
        .into_iter()
        .filter(|plugin| plugin.subscriptions.iter().any(|it| it.roles.observe));
    observers.map(|plugin| plugin.name.as_str()).collect()
}
