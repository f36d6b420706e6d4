//! Says of every plugin why it was or was not called for an event (promise P9).
//!
//! An explanation names no plugin that the caller's token has no profile for.

use std::collections::BTreeSet;

use hookwire_core::{access::Scope, subscription::Subscription};
use hookwire_proto::{
    canonical::EncodedEvent,
    names,
    v1::{Consideration, Decision, Step},
    wire,
};

use super::Transcript;
use crate::deployment::{BoundMember, BoundProfile, Deployment};

const MAX_DETAIL_BYTES: usize = 1024;

/// Explains what became of `event`. `decisions` has the real decision, and then those of the
/// shadows.
pub(crate) fn explain(
    deployment: &Deployment,
    scope: &Scope,
    event: &EncodedEvent,
    decisions: &[(Decision, Transcript)],
) -> Vec<Consideration> {
    let profile = deployment.known_profile(event.profile());
    let mut considered = Vec::new();
    if let Some(profile) = &profile {
        let catalogue = &deployment.config.routing.catalogue;
        for member in &profile.members {
            let plugin = member.plugin();
            let index = plugin.subscription(event.hook(), catalogue);
            let subject = Subject {
                profile,
                member,
                subscription: index.map(|index| &plugin.subscriptions[index]),
            };
            considered.extend(subject.explain(event, decisions));
        }
    }

    let why = match &profile {
        Some(profile) if profile.table.is_listed => {
            format!("profile `{}` does not list it", profile.name())
        }
        None if names::is_valid(event.profile()) => {
            "this profile is not listed in hookwire.yaml, and has found no place among the \
             unlisted ones; see `limits.unlisted_profiles`, and the limit on open files"
                .to_owned()
        }
        _ => "this profile is not listed in hookwire.yaml".to_owned(),
    };
    for plugin in plugins_in_scope(deployment, scope) {
        let is_member = profile
            .as_ref()
            .is_some_and(|profile| profile.member(plugin).is_some());
        if !is_member {
            considered.push(Consideration {
                plugin: plugin.to_owned(),
                outcome: "not_in_profile".to_owned(),
                detail: why.clone(),
                ..Consideration::default()
            });
        }
    }
    considered
}

fn plugins_in_scope<'a>(deployment: &'a Deployment, scope: &Scope) -> BTreeSet<&'a str> {
    let mut names = BTreeSet::new();
    for (profile, plugins) in &deployment.config.routing.profiles {
        if scope.includes(profile) {
            names.extend(plugins.iter().map(|plugin| plugin.name.as_str()));
        }
    }
    names
}

/// One of the plugins of the event's profile.
struct Subject<'a> {
    profile: &'a BoundProfile,
    member: &'a BoundMember,
    /// The plugin's subscription to the event's hook.
    subscription: Option<&'a Subscription>,
}

impl Subject<'_> {
    /// Returns a line for each time that the plugin was asked, and one if it observes the event.
    fn explain(
        &self,
        event: &EncodedEvent,
        decisions: &[(Decision, Transcript)],
    ) -> Vec<Consideration> {
        let Some(subscription) = self.subscription else {
            return vec![self.not_subscribed()];
        };
        if !subscription.interest.covers(event.tool()) {
            let tools = subscription.interest.tools.join(", ");
            return vec![self.line("other_tools", format!("its tools are: {tools}"))];
        }

        let name = &self.member.plugin().name;
        let mut lines = Vec::new();
        for (decision, transcript) in decisions {
            let mut remarks = transcript.iter().filter(|remark| remark.plugin == *name);
            for step in decision.steps.iter().filter(|step| step.plugin == *name) {
                // Only a step that made a call has a duration, and only such a step has a remark.
                let remark = match step.duration_micros {
                    0 => None,
                    _ => remarks.next(),
                };
                let text = remark.map(|remark| remark.text.clone());
                lines.push(Consideration {
                    rule: step.rule.clone(),
                    facts: remark.map(|it| it.facts.clone()).unwrap_or_default(),
                    ..self.step_line(subscription, step, text)
                });
            }
        }
        if lines.is_empty() && subscription.roles.decides() {
            let why = "the call was blocked before it answered";
            lines.push(self.line("not_needed", why.to_owned()));
        }
        if subscription.roles.observe {
            lines.push(self.queued());
        }
        lines
    }

    fn not_subscribed(&self) -> Consideration {
        let subscriptions = self.member.plugin().subscriptions.iter();
        let hooks: Vec<&str> = subscriptions.map(|other| other.hook.as_str()).collect();
        let mut detail = format!("its hooks are: {}", hooks.join(", "));
        if hooks.contains(&"*") {
            detail += "; `*` leaves this one out";
        }
        self.line("not_subscribed", detail)
    }

    fn step_line(
        &self,
        subscription: &Subscription,
        step: &Step,
        remark: Option<String>,
    ) -> Consideration {
        if step.bypassed {
            let bypass = self.profile.bypasses().of(&step.plugin).unwrap_or_default();
            let detail = format!("for {}s more: {}", bypass.seconds_left, bypass.reason);
            return self.line("bypassed", detail);
        }
        let mut line = match step.verdict().name() {
            Some("allow") if step.changed => self.line("rewrite", remark.unwrap_or_default()),
            Some(verdict) => self.line(verdict, remark.unwrap_or_default()),
            None => {
                let failure = remark.unwrap_or_else(|| step.failure.clone());
                let fail_closed = subscription.interest.fail_closed;
                let policy = if fail_closed { "blocks" } else { "is skipped" };
                self.line("failed", format!("{failure}; on failure it {policy}"))
            }
        };
        if step.duration_micros > 0 {
            line.duration_micros = Some(step.duration_micros);
        }
        line
    }

    fn queued(&self) -> Consideration {
        let member = self.member;
        let lanes = member.plugin().lanes();
        let status = member
            .sidecar()
            .status(member.slot(), self.profile.name(), lanes);
        let mut detail = format!("nobody waits for it; it is {}", status.state);
        if !status.detail.is_empty() {
            detail += &format!(": {}", status.detail);
        }
        self.line("queued", detail)
    }

    fn line(&self, outcome: &str, detail: String) -> Consideration {
        let mut line = Consideration {
            plugin: self.member.plugin().name.clone(),
            outcome: outcome.to_owned(),
            detail: wire::cut(detail, MAX_DETAIL_BYTES),
            ..Consideration::default()
        };
        if let Some(subscription) = self.subscription {
            line.roles = subscription.roles.names();
            line.shadow = subscription.is_shadow;
        }
        line
    }
}
