//! The routing table is built and examined here with nothing running.

use std::{sync::Arc, time::Duration};

use hookwire_proto::{
    catalogue::Catalogue,
    v1::{Event, Interest, Provisions, Registration, Skill, Tool},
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
            originals: Default::default(),
            is_implied: false,
            is_shadow: false,
            after_block: false,
        });
    }
    plugin
}

fn config(profiles: Vec<(&str, Vec<Plugin>)>) -> RoutingConfig {
    let mut config = RoutingConfig {
        catalogue: Catalogue::bundled().clone(),
        profiles: Default::default(),
        every_profile: Vec::new(),
        lists_every_profile: false,
        unlisted_policy: None,
        max_unlisted: 1,
    };
    for (name, plugins) in profiles {
        let plugins = plugins.into_iter().map(Arc::new).collect();
        match name {
            "*" => (config.every_profile, config.lists_every_profile) = (plugins, true),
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
    let table = Table::compile(config.into(), &seen, &|_| Declared::default());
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
    let registered = Table::compile(config, &[], &|_| Declared {
        registration: Some(registration.clone()),
        provisions: None,
    });
    assert_eq!(hooks_of(registered), [0, 1]);
}

fn provider(name: &str, provides: &[&'static str]) -> Plugin {
    let mut plugin = guard(name, &[], &[]);
    plugin.grants.provides = provides.to_vec();
    plugin
}

/// Compiles a table in which every plugin has declared these tools, and one skill.
fn declaring(profiles: Vec<(&str, Vec<Plugin>)>, tools: &[(&str, &str)]) -> Table {
    let tool = |&(name, schema): &(&str, &str)| Tool {
        name: name.to_owned(),
        schema: schema.to_owned(),
        ..Tool::default()
    };
    let provisions = Arc::new(Provisions {
        tools: tools.iter().map(tool).collect(),
        skills: vec![Skill {
            name: "how".to_owned(),
            path: "/etc/passwd".to_owned(),
            ..Skill::default()
        }],
        host_id: "trusted".to_owned(),
        ..Provisions::default()
    });
    Table::compile(Arc::new(config(profiles)), &[], &|_| Declared {
        registration: None,
        provisions: Some(Arc::clone(&provisions)),
    })
}

fn provided(table: &Table, profile: &str, member: usize) -> Provided {
    table.profile(profile).unwrap().members[member]
        .provided
        .clone()
}

#[test]
fn a_provision_needs_a_grant_and_a_name_of_its_own_within_its_profile() {
    let tools = || provider("second", &["tools"]);
    let work = vec![provider("first", &["tools", "skills"]), tools()];
    let table = declaring(
        vec![("work", work), ("home", vec![tools()])],
        &[("find", "{}")],
    );

    assert_eq!(
        provided(&table, "work", 0).labels(),
        ["tool find", "skill first:how"]
    );
    let second = provided(&table, "work", 1);
    assert!(second.labels().is_empty());
    assert!(second.problems[0].contains("plugin `first` has that name"));
    assert_eq!(second.ungranted, ["skill second:how"]);
    assert_eq!(provided(&table, "home", 0).labels(), ["tool find"]);
}

#[test]
fn a_plugin_can_neither_pass_for_one_of_the_hosts_nor_have_it_read_a_file() {
    let table = declaring(vec![("work", vec![provider("it", &["skills"])])], &[]);
    let provisions = provided(&table, "work", 0)
        .provider
        .unwrap()
        .provisions
        .unwrap();
    assert_eq!(
        (&*provisions.host_id, &*provisions.skills[0].path),
        ("it", "")
    );
}

#[test]
fn a_malformed_or_oversize_provision_is_left_out_with_its_reason() {
    let huge = format!(r#"{{"description": "{}"}}"#, "x".repeat(2 << 20));
    for (tool, reason, is_rest_kept) in [
        (("two words", "{}"), "no space", true),
        (("", "{}"), "1 to 128 bytes", true),
        (("list", "[]"), "not a JSON object", true),
        (("huge", &*huge), "over 2 MiB", false),
    ] {
        let work = vec![provider("it", &["tools"])];
        let table = declaring(vec![("work", work)], &[tool, ("sound", "{}")]);
        let provided = provided(&table, "work", 0);
        assert!(provided.problems[0].contains(reason), "{reason}");
        assert_eq!(provided.labels() == ["tool sound"], is_rest_kept);
    }
}
