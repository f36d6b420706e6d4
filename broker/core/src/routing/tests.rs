//! The routing table is built and examined here with nothing running.

use std::{sync::Arc, time::Duration};

use hookwire_proto::{
    catalogue::Catalogue,
    v1::{Event, Interest, Registration},
};

use super::*;
use crate::{
    access::{OUT_OF_SCOPE, Scope},
    plugin::Plugin,
    program::Program,
    subscription::{Roles, Subscription},
};

fn guard(name: &str, hooks: &[&str], tools: &[&str]) -> Plugin {
    let mut plugin = Plugin::new(name, Program::Command(Vec::new()));
    for &hook in hooks {
        plugin.subscriptions.push(Subscription {
            hook: hook.to_owned(),
            roles: Roles {
                veto: true,
                ..Roles::default()
            },
            deadline: Duration::from_secs(1),
            interest: Interest {
                plugin: name.to_owned(),
                tools: tools.iter().map(|&tool| tool.to_owned()).collect(),
                fail_closed: true,
                ..Interest::default()
            },
            capture: Default::default(),
            is_implied: false,
            is_shadow: false,
        });
    }
    plugin
}

fn config(profiles: Vec<(&str, Vec<Plugin>)>) -> RoutingConfig {
    let mut config = RoutingConfig {
        catalogue: Catalogue::bundled().clone(),
        profiles: Default::default(),
        every_profile: None,
        unlisted_policy: None,
        max_unlisted: 1,
    };
    for (name, plugins) in profiles {
        let plugins = plugins.into_iter().map(Arc::new).collect();
        match name {
            "*" => config.every_profile = Some(plugins),
            _ => _ = config.profiles.insert(name.to_owned(), plugins),
        }
    }
    config
}

fn two_profiles() -> Table {
    let shell = guard("shell", &["pre_tool_call"], &["terminal"]);
    let all = guard("all", &["pre_tool_call"], &[]);
    let profiles = vec![("work", vec![shell, all.clone()]), ("home", vec![all])];
    Table::new(config(profiles).into())
}

/// Returns the sidecars that an event reaches.
fn reached(table: &Table, profile: &str, hook: &str, tool: &str) -> Vec<String> {
    let profile = table.profile(profile).unwrap();
    let routes = profile.routes(hook, tool);
    routes
        .map(|route| profile.members[route.member].sidecar.to_string())
        .collect()
}

#[test]
fn an_event_reaches_only_its_own_profiles_sidecars_in_configured_order() {
    let table = two_profiles();
    let of_call = |profile, tool| reached(&table, profile, "pre_tool_call", tool);
    assert_eq!(of_call("work", "terminal"), ["work/shell", "work/all"]);
    assert_eq!(of_call("work", "read_file"), ["work/all"]);
    assert_eq!(of_call("home", "terminal"), ["home/all"]);
    assert!(reached(&table, "work", "post_tool_call", "terminal").is_empty());
}

#[test]
fn equal_configurations_have_equal_plans() {
    assert_eq!(two_profiles().plan(), two_profiles().plan());
    let other = Table::new(config(Vec::new()).into());
    assert_ne!(other.plan().id, two_profiles().plan().id);
}

#[test]
fn a_narrowed_plan_tells_nothing_of_other_profiles() {
    let plan = two_profiles().plan_for(&Scope::Only(["home".to_owned()].into()));
    assert_eq!(Vec::from_iter(plan.profiles.keys()), ["home"]);
    let of_work = plan.hook("work", "pre_tool_call").unwrap();
    assert_eq!(of_work.refusal, OUT_OF_SCOPE);
    assert!(of_work.deciders.is_empty());
}

#[test]
fn a_profile_beyond_the_limit_is_refused_and_not_left_unguarded() {
    let config = config(vec![("*", vec![guard("all", &["pre_tool_call"], &[])])]);
    let seen = ["first".to_owned(), "second".to_owned()];
    let table = Table::compile(config.into(), &seen, &|_| None);
    let refusal = |name| {
        let routes = table.profile(name).map(Arc::as_ref);
        table.refusal(routes, &(&Event::new("pre_tool_call", name)).into())
    };
    assert_eq!(refusal("first"), None);
    assert!(refusal("second").unwrap().starts_with("too many unlisted"));
}

#[test]
fn a_plugin_guards_tool_calls_until_it_has_said_what_it_registers() {
    let mut plugin = guard("hosted", &["pre_tool_call", "pre_llm_call"], &[]);
    for subscription in &mut plugin.subscriptions {
        subscription.is_implied = true;
    }
    let config = Arc::new(config(vec![("work", vec![plugin])]));
    let hooks_of = |table: Table| {
        ["pre_tool_call", "pre_llm_call"].map(|hook| reached(&table, "work", hook, "").len())
    };
    assert_eq!(hooks_of(Table::new(Arc::clone(&config))), [1, 0]);

    let registration = Registration {
        hooks: vec!["pre_llm_call".to_owned()],
        ..Registration::default()
    };
    let registered = Table::compile(config, &[], &|_| Some(registration.clone()));
    assert_eq!(hooks_of(registered), [0, 1]);
}
