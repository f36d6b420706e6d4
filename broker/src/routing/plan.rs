//! The configuration as a gateway needs to know it.

use std::sync::Arc;

use hookwire_proto::v1::{Ends, FieldSelection, HookPlan, Interest, Plan, ProfilePlan};
use prost::Message;

use super::Profile;
use crate::{
    closing,
    config::{Config, Plugin, Scope, Unlisted},
};

const UNLISTED: &str = "this profile is not listed in hookwire.yaml, and other profiles guard this hook. \
                        Add it under `profiles`, or set `unlisted_profiles: allow`.";
const NO_PROFILE: &str = "the event names no profile, so its guards cannot be found. \
                          Send the profile, or set `unlisted_profiles: allow`.";

pub(crate) const FOREIGN: &str =
    "this token does not name the profile. Add it to the token's `profiles`.";

pub(super) fn compile<'a>(
    config: &Config,
    profiles: impl Iterator<Item = &'a Arc<Profile>>,
) -> Plan {
    let default = if config.every_profile.is_some() {
        Unlisted::Allow
    } else {
        Unlisted::Block
    };
    let (mut unlisted, mut no_profile) = (ProfilePlan::default(), ProfilePlan::default());
    let subscriptions = config.plugins().flat_map(|plugin| &plugin.subscriptions);
    for guarded in subscriptions
        .filter(|subscription| subscription.interest.fail_closed && !subscription.is_shadow)
    {
        for (plan, default, refusal) in [
            (&mut unlisted, default, UNLISTED),
            (&mut no_profile, Unlisted::Block, NO_PROFILE),
        ] {
            if config.unlisted_profiles.unwrap_or(default) == Unlisted::Block {
                refusal
                    .clone_into(&mut plan.hooks.entry(guarded.hook.clone()).or_default().refusal);
            }
        }
    }
    let every_profile: Vec<_> = config
        .every_profile
        .iter()
        .flatten()
        .map(|it| it.as_registered(None))
        .collect();
    let unlisted_profile = of_profile(config, &every_profile, unlisted.clone());
    let own_plan = |profile: &Arc<Profile>| {
        let plugins: Vec<_> = profile
            .members
            .iter()
            .map(|member| Arc::clone(&member.plugin))
            .collect();
        let plan = of_profile(
            config,
            &plugins,
            if profile.is_listed {
                ProfilePlan::default()
            } else {
                unlisted.clone()
            },
        );
        (profile.is_listed || plan != unlisted_profile).then(|| (profile.name.clone(), plan))
    };
    let plan = Plan {
        id: String::new(),
        hooks: config
            .catalogue
            .hooks
            .iter()
            .map(|(name, hook)| (name.clone(), hook.traits()))
            .collect(),
        profiles: profiles.filter_map(own_plan).collect(),
        unlisted_profile: Some(unlisted_profile),
        no_profile: Some(no_profile),
    };
    Plan {
        id: crate::digest_id(&[plan.encode_to_vec()]),
        ..plan
    }
}

pub(super) fn narrow(plan: &Plan, scope: &Scope, config: &Config) -> Plan {
    let Scope::Only(profiles) = scope else {
        return plan.clone();
    };
    let guarded = config
        .catalogue
        .hooks
        .iter()
        .filter(|(_, hook)| hook.fail_closed);
    let refused = guarded.map(|(name, _)| {
        (
            name.clone(),
            HookPlan {
                refusal: FOREIGN.to_owned(),
                ..HookPlan::default()
            },
        )
    });
    let foreign = Some(ProfilePlan {
        hooks: refused.collect(),
    });
    let own = |name: &String| {
        Some((
            name.clone(),
            plan.profiles
                .get(name)
                .or(plan.unlisted_profile.as_ref())?
                .clone(),
        ))
    };
    let (id, hooks) = (plan.id.clone(), plan.hooks.clone());
    Plan {
        id,
        hooks,
        profiles: profiles.iter().filter_map(own).collect(),
        unlisted_profile: foreign.clone(),
        no_profile: foreign,
    }
}

fn of_profile(config: &Config, plugins: &[Arc<Plugin>], refusals: ProfilePlan) -> ProfilePlan {
    let mut plan = refusals;
    for plugin in plugins {
        for (hook, traits) in &config.catalogue.hooks {
            let Some(index) = plugin.subscription(hook, &config.catalogue) else {
                continue;
            };
            let (subscription, wanted) = (
                &plugin.subscriptions[index],
                plan.hooks.entry(hook.clone()).or_default(),
            );
            let interest = || subscription.interest_in(traits, &config.catalogue);
            wanted
                .deciders
                .extend(subscription.is_awaited().then(interest));
            // To a gateway, a shadow is an observer.
            wanted
                .observers
                .extend((subscription.roles.observe || subscription.is_shadow).then(interest));
        }
    }
    if plugins
        .iter()
        .any(|plugin| plugin.hears_closes(&config.catalogue))
    {
        ask_for_lifecycle(&mut plan);
    }
    plan
}

/// Adds the broker's own interest: the envelope of each lifecycle hook, and the few fields that closing needs.
fn ask_for_lifecycle(plan: &mut ProfilePlan) {
    let mut answered = plan
        .hooks
        .get("post_llm_call")
        .into_iter()
        .flat_map(|it| it.observers.iter().chain(&it.deciders));
    let wants_message = answered.any(|it| {
        it.fields
            .as_ref()
            .is_none_or(|it| it.fields.contains_key("user_message"))
    });
    for (hook, fields) in closing::needed_hooks() {
        let message = (wants_message && hook == "pre_llm_call").then_some(&"user_message");
        let fields = fields
            .iter()
            .chain(message)
            .map(|name| ((*name).to_owned(), Ends::WHOLE))
            .collect();
        let own = Interest {
            fields: Some(FieldSelection { fields }),
            ..Interest::default()
        };
        plan.hooks
            .entry(hook.to_owned())
            .or_default()
            .observers
            .push(own);
    }
}
