//! The plan: what a gateway is told about who wants which hook, and who fails closed.
//!
//! With the plan, a gateway sends only the events and fields that somebody wants, and it applies
//! each guard's failure policy itself while the broker is away (promise P3). The plan's id is a
//! hash of its content, so equal configurations give equal ids in every broker.

use std::sync::Arc;

use hookwire_proto::v1::{Ends, FieldSelection, Interest, Plan, ProfilePlan};
use prost::Message;

use super::{
    config::{RoutingConfig, UnlistedPolicy},
    profile::ProfileRoutes,
};
use crate::{
    access::{OUT_OF_SCOPE, Scope},
    closing::TRACKED_HOOKS,
    id,
    plugin::Plugin,
};

const UNLISTED: &str = "this profile is not listed in hookwire.yaml, and other profiles guard this \
                        hook. Add it under `profiles`, or set `unlisted_profiles: allow`.";
const NO_PROFILE: &str = "the event names no profile, so its guards cannot be found. \
                          Send the profile, or set `unlisted_profiles: allow`.";

/// `unseen` stands for each unlisted profile that has not sent an event yet.
pub(super) fn compile<'a>(
    config: &RoutingConfig,
    profiles: impl Iterator<Item = &'a ProfileRoutes>,
    unseen: &ProfileRoutes,
) -> Plan {
    // An operator who lists "*" has said what an unlisted profile gets. An event with no profile
    // reaches no plugin at all, so it is blocked unless the operator says otherwise.
    let unlisted_default = match config.lists_every_profile {
        true => UnlistedPolicy::Allow,
        false => UnlistedPolicy::Block,
    };
    let unlisted_refusals = refusals(config, unlisted_default, UNLISTED);
    let no_profile = refusals(config, UnlistedPolicy::Block, NO_PROFILE);

    let mut unlisted_profile = unlisted_refusals.clone();
    let every_profile = config.every_profile.iter();
    let unregistered = every_profile.map(|plugin| plugin.as_registered(None));
    add_interests(&mut unlisted_profile, config, unregistered);
    unlisted_profile.providers = unseen.providers();

    let mut plugins = config.plugins();
    let mut plan = Plan {
        callbacks: plugins.any(|plugin| plugin.grants.needs_host()),
        ..Plan::default()
    };
    for (name, hook) in &config.catalogue.hooks {
        plan.hooks.insert(name.clone(), hook.traits());
    }
    for profile in profiles {
        let mut own = if profile.is_listed {
            ProfilePlan::default()
        } else {
            unlisted_refusals.clone()
        };
        let plugins = profile
            .members
            .iter()
            .map(|member| Arc::clone(&member.plugin));
        add_interests(&mut own, config, plugins);
        own.providers = profile.providers();
        // An unlisted profile needs an entry only once its plugins have registered other hooks.
        if profile.is_listed || own != unlisted_profile {
            plan.profiles.insert(profile.name.clone(), own);
        }
    }
    plan.unlisted_profile = Some(unlisted_profile);
    plan.no_profile = Some(no_profile);
    plan.id = id::derived(&[plan.encode_to_vec()]);
    plan
}

/// Returns the part of `plan` that is about the profiles in `scope`. For every other profile, the
/// result refuses each hook that fails closed by default, which reveals nothing about that profile.
pub(super) fn narrow(plan: &Plan, scope: &Scope, config: &RoutingConfig) -> Plan {
    let Scope::Only(profiles) = scope else {
        return plan.clone();
    };
    let mut out_of_scope = ProfilePlan::default();
    for (name, hook) in &config.catalogue.hooks {
        if hook.fail_closed {
            refuse(&mut out_of_scope, name, OUT_OF_SCOPE);
        }
    }

    let mut narrowed = Plan {
        id: plan.id.clone(),
        hooks: plan.hooks.clone(),
        profiles: Default::default(),
        unlisted_profile: Some(out_of_scope.clone()),
        no_profile: Some(out_of_scope),
        callbacks: plan.callbacks,
    };
    for name in profiles {
        if let Some(own) = plan.profiles.get(name).or(plan.unlisted_profile.as_ref()) {
            narrowed.profiles.insert(name.clone(), own.clone());
        }
    }
    narrowed
}

/// Returns a plan that refuses each hook on which any plugin fails closed. If the policy for
/// unlisted profiles is to allow, the plan is empty.
fn refusals(config: &RoutingConfig, default: UnlistedPolicy, message: &str) -> ProfilePlan {
    let mut plan = ProfilePlan::default();
    if config.unlisted_policy.unwrap_or(default) == UnlistedPolicy::Allow {
        return plan;
    }
    for subscription in config.plugins().flat_map(|plugin| &plugin.subscriptions) {
        if subscription.interest.fail_closed && !subscription.is_shadow {
            refuse(&mut plan, &subscription.hook, message);
        }
    }
    plan
}

fn refuse(plan: &mut ProfilePlan, hook: &str, message: &str) {
    plan.hooks.entry(hook.to_owned()).or_default().refusal = message.to_owned();
}

/// Adds what each of a profile's plugins wants.
fn add_interests(
    plan: &mut ProfilePlan,
    config: &RoutingConfig,
    plugins: impl Iterator<Item = Arc<Plugin>>,
) {
    let catalogue = &config.catalogue;
    let mut is_tracked = false;
    for plugin in plugins {
        is_tracked |= plugin.observes_closes(catalogue);
        for (name, hook) in &catalogue.hooks {
            let Some(index) = plugin.subscription(name, catalogue) else {
                continue;
            };
            let subscription = &plugin.subscriptions[index];
            let interest = subscription.interest_in(hook, catalogue);
            let wanted = plan.hooks.entry(name.clone()).or_default();
            if subscription.is_awaited() {
                wanted.deciders.push(interest.clone());
            }
            // A gateway does not wait for a shadow, so to the gateway a shadow is an observer.
            if subscription.roles.observe || subscription.is_shadow {
                wanted.observers.push(interest);
            }
        }
    }
    if is_tracked {
        add_tracker_interest(plan);
    }
}

/// Adds what the broker itself needs in order to close turns.
fn add_tracker_interest(plan: &mut ProfilePlan) {
    // A synthetic `post_llm_call` repeats the user's message from `pre_llm_call`. That is content,
    // so the broker asks for it only if a plugin would get it.
    let needs_user_message = wants_field(plan, "post_llm_call", "user_message");
    for hook in TRACKED_HOOKS {
        let mut selection = FieldSelection::default();
        for &field in hook.fields {
            selection.fields.insert(field.to_owned(), Ends::WHOLE);
        }
        if needs_user_message && hook.name == "pre_llm_call" {
            selection.fields.insert("user_message".into(), Ends::WHOLE);
        }
        let wanted = plan.hooks.entry(hook.name.to_owned()).or_default();
        wanted.observers.push(Interest {
            fields: Some(selection),
            ..Interest::default()
        });
    }
}

fn wants_field(plan: &ProfilePlan, hook: &str, field: &str) -> bool {
    let Some(wanted) = plan.hooks.get(hook) else {
        return false;
    };
    let mut interests = wanted.observers.iter().chain(&wanted.deciders);
    interests.any(|interest| match &interest.fields {
        Some(selection) => selection.fields.contains_key(field),
        None => true,
    })
}
