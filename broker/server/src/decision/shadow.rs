//! Asks the plugins in `mode: shadow` what they would have decided, after the host has gone on.
//!
//! A shadow's answer is only recorded. It never changes the real decision, and only a caller that
//! asks for an explanation waits for it. The work is done in the pool, in a share of
//! the profile's own, so a shadow delays no real decision, no other profile and no supervisor.

use std::sync::Arc;

use hookwire_proto::{Cause, canonical::EncodedEvent, v1::Decision};
use tokio::task::JoinHandle;

use super::{Options, Transcript, calls, fail_all, record};
use crate::{
    deployment::{BoundProfile, BoundRoute, Deployment},
    pool::Owner,
};

/// Has each shadow judge the event's final value alone, in a task that nobody has to wait for.
pub(crate) fn ask_shadows(
    deployment: &Arc<Deployment>,
    profile: &Arc<BoundProfile>,
    event: &EncodedEvent,
    wants_facts: bool,
) -> Vec<JoinHandle<(Decision, Transcript)>> {
    let mut tasks = Vec::new();
    for route in profile.routes(event.hook(), event.tool()) {
        if route.subscription().is_shadow {
            tasks.extend(ask_shadow(deployment, profile, route, event, wants_facts));
        }
    }
    tasks
}

/// Returns `None` if there was no room for the call, which is recorded as the shadow's failure.
fn ask_shadow(
    deployment: &Arc<Deployment>,
    profile: &Arc<BoundProfile>,
    shadow: BoundRoute,
    event: &EncodedEvent,
    wants_facts: bool,
) -> Option<JoinHandle<(Decision, Transcript)>> {
    let hook = deployment.hook(event.hook())?;
    let Some(permit) = profile.try_reserve_shadow_call(event.bytes().len()) else {
        let mut decision = fail_all(hook, &[shadow], &Cause::Overloaded.into());
        decision.shadow = true;
        record(deployment, Some(profile), event, &decision, &decision.steps);
        return None;
    };

    let lifecycle = &deployment.sidecars.lifecycle;
    let pool = lifecycle.pool.clone();
    let share = pool.share(Owner::Shadows(profile.name().to_owned()));
    let deployment = Arc::clone(deployment);
    let profile = Arc::clone(profile);
    let hook = hook.clone();
    let route = shadow.route.clone();
    let subscriber = Arc::clone(shadow.subscriber);
    let mut event = event.clone();
    let asking = async move {
        let _permit = permit;
        // The shadow must not be told what the real guards have decided.
        if event.decision().is_some() {
            event.edit(|event| event.decision = None);
        }
        let shadow = BoundRoute {
            route: &route,
            subscriber: &subscriber,
        };
        let options = Options {
            wants_facts,
            ..Options::for_hook(&hook)
        };
        let mut transcript = Transcript::new();
        let mut decision = calls::ask_all(
            &pool,
            &hook,
            &[shadow],
            &mut event,
            options,
            Some(&mut transcript),
        )
        .await;
        decision.shadow = true;
        record(
            &deployment,
            Some(&profile),
            &event,
            &decision,
            &decision.steps,
        );
        (decision, transcript)
    };
    let task = async move { share.drive(asking).await };
    Some(lifecycle.background.spawn(task))
}
