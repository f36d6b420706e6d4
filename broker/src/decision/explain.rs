//! Says of every plugin why it was or was not called for an event.

use std::collections::BTreeSet;

use hookwire_proto::{
    v1::{Consideration, Decision, Event, Step},
    wire,
};

use super::Transcript;
use crate::{
    config::Scope,
    routing::{Member, Profile, Table},
};

/// `heard` is the real decision, and then those of the shadows.
pub(crate) fn explain(
    table: &Table,
    scope: &Scope,
    event: &Event,
    heard: &[(Decision, Transcript)],
) -> Vec<Consideration> {
    let profile = table.known(&event.profile);
    let members = profile
        .iter()
        .flat_map(|profile| profile.members.iter().map(move |member| (profile, member)));
    let mut considered: Vec<_> = members
        .flat_map(|(profile, member)| of_member(table, profile, member, event, heard))
        .collect();

    let others = table
        .config
        .profiles
        .iter()
        .filter(|(name, _)| scope.has(name))
        .flat_map(|(_, plugins)| plugins);
    let others = others
        .map(|plugin| &plugin.name)
        .filter(|name| profile.as_ref().is_none_or(|it| it.member(name).is_none()));
    let why = match &profile {
        Some(profile) if profile.is_listed => {
            format!("profile `{}` does not list it", profile.name)
        }
        _ => "this profile is not listed in hookwire.yaml".to_owned(),
    };
    considered.extend(
        others
            .collect::<BTreeSet<_>>()
            .into_iter()
            .map(|name| Consideration {
                plugin: name.clone(),
                outcome: "not_in_profile".to_owned(),
                detail: why.clone(),
                ..Consideration::default()
            }),
    );
    considered
}

fn of_member(
    table: &Table,
    profile: &Profile,
    member: &Member,
    event: &Event,
    heard: &[(Decision, Transcript)],
) -> Vec<Consideration> {
    let (plugin, catalogue) = (&member.plugin, &table.config.catalogue);
    let subscription = plugin
        .subscription(&event.hook, catalogue)
        .map(|index| &plugin.subscriptions[index]);
    let consider = |outcome: &str, detail: String| Consideration {
        plugin: plugin.name.clone(),
        roles: subscription.map(|it| it.roles.names()).unwrap_or_default(),
        outcome: outcome.to_owned(),
        detail: wire::cut(detail, 1024),
        duration_micros: None,
        shadow: subscription.is_some_and(|it| it.is_shadow),
    };
    let Some(subscription) = subscription else {
        let hooks: Vec<_> = plugin
            .subscriptions
            .iter()
            .map(|it| it.hook.as_str())
            .collect();
        let leaves_out = if hooks.contains(&"*") {
            "; `*` leaves this one out"
        } else {
            ""
        };
        return vec![consider(
            "not_subscribed",
            format!("its hooks are: {}{leaves_out}", hooks.join(", ")),
        )];
    };
    if !subscription.interest.covers(&event.tool) {
        return vec![consider(
            "other_tools",
            format!("its tools are: {}", subscription.interest.tools.join(", ")),
        )];
    }

    let mut words = heard
        .iter()
        .flat_map(|(_, said)| said)
        .filter(|(name, _)| *name == plugin.name)
        .map(|(_, it)| it);
    let of_step = |step: &Step| {
        if step.bypassed {
            let bypass = profile.bypass_of(&plugin.name).unwrap_or_default();
            return consider(
                "bypassed",
                format!("for {}s more: {}", bypass.seconds_left, bypass.reason),
            );
        }
        let said = (step.duration_micros > 0)
            .then(|| words.next().cloned())
            .flatten();
        let policy = if subscription.interest.fail_closed {
            "blocks"
        } else {
            "is skipped"
        };
        let (outcome, detail) = match step.verdict().name() {
            None => (
                "failed",
                format!(
                    "{}; on failure it {policy}",
                    said.unwrap_or_else(|| step.failure.clone())
                ),
            ),
            Some("allow") if step.changed => ("rewrite", said.unwrap_or_default()),
            Some(verdict) => (verdict, said.unwrap_or_default()),
        };
        Consideration {
            duration_micros: Some(step.duration_micros).filter(|&it| it > 0),
            ..consider(outcome, detail)
        }
    };
    let steps = heard
        .iter()
        .flat_map(|(decision, _)| &decision.steps)
        .filter(|step| step.plugin == plugin.name);
    let mut considered: Vec<_> = steps.map(of_step).collect();
    if considered.is_empty() && subscription.roles.decides() {
        considered.push(consider(
            "not_needed",
            "the call was blocked before it answered".to_owned(),
        ));
    }
    if subscription.roles.observe {
        let status = member
            .sidecar
            .status(member.seat, &profile.name, plugin.lanes());
        let state = [status.state, status.detail].join(": ");
        considered.push(consider(
            "queued",
            format!(
                "nobody waits for it; it is {}",
                state.trim_end_matches(": ")
            ),
        ));
    }
    considered
}
