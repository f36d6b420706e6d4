//! Asks the plugins in `mode: shadow` what they would have decided, after the host has gone on.

use std::{sync::Arc, time::Duration};

use hookwire_proto::{
    Cause,
    v1::{Decision, Event},
    wire,
};
use prost::Message;
use tokio::task::JoinHandle;

use super::{Terms, Transcript, account, fail_all, verdict::decide_unless_too_deep};
use crate::routing::{Profile, Route, Table};

/// Each shadow judges the settled event alone, in a task that nobody need wait for.
pub(crate) fn ask_shadows(
    table: &Arc<Table>,
    profile: &Arc<Profile>,
    event: &Event,
) -> Vec<JoinHandle<(Decision, Transcript)>> {
    let ask = |route: &Route| {
        let hook = table.config.catalogue.hooks.get(&event.hook)?;
        let Some(room) = profile.admit_shadow(event.encoded_len()) else {
            let decision = Decision {
                shadow: true,
                ..fail_all(hook, &[route], &Cause::Overloaded.into())
            };
            account(table, Some(profile), event, &decision, &decision.steps);
            return None;
        };
        let (hook, route, mut event) = (
            hook.clone(),
            route.clone(),
            Event {
                decision: None,
                ..event.clone()
            },
        );
        let (chores, table, profile) =
            (&table.fleet.chores, Arc::clone(table), Arc::clone(profile));
        Some(chores.spawn(async move {
            let (mut said, budget) = (
                Transcript::new(),
                Duration::from_millis(hook.budget_ms.into()),
            );
            let terms = Terms {
                budget,
                max_answer_bytes: wire::MAX_EVENT_BYTES,
                is_dry_run: false,
                transcript: Some(&mut said),
            };
            let decision = Decision {
                shadow: true,
                ..decide_unless_too_deep(&hook, &[&route], &mut event, terms).await
            };
            account(&table, Some(&profile), &event, &decision, &decision.steps);
            drop(room);
            (decision, said)
        }))
    };
    profile
        .routes(&event.hook, &event.tool)
        .filter(|route| route.subscription().is_shadow)
        .filter_map(ask)
        .collect()
}
