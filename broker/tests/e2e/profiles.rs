//! Tests that a profile's settings and secrets reach only its own plugins, and what happens in a
//! profile that is not listed.

use serde_json::{Value, json};

use crate::support::*;

/// Asks a profile's guard for all that it knows, such as its environment and its `config`.
fn told(broker: &Broker, profile: &str) -> Value {
    broker.call(profile, json!({"script": {"tell": true}}))["message"]
        .as_str()
        .unwrap()
        .parse()
        .unwrap()
}

#[test]
fn a_sidecar_gets_its_own_profiles_secrets_and_nothing_of_the_brokers() {
    let broker = Broker::ready(
        "hermes_home: /srv/hermes
plugins: {guard: {command: ['${SCRIPTED}'], env: {WHERE: '{profile_home}'}, hooks: {pre_tool_call: {role: veto, deadline: 20s}}}}
profiles:
  alpha: {plugins: [guard: {env: {KEY: '${MARKER}'}, config: {key: '${MARKER}'}}]}
  beta: {plugins: [guard]}",
    );
    let alpha = told(&broker, "alpha");
    let beta = told(&broker, "beta");
    assert_eq!(
        (&alpha["env"]["KEY"], &alpha["config"]["key"]),
        (&json!("m4rk3r"), &json!("m4rk3r"))
    );
    assert!(
        !beta.to_string().contains("m4rk3r") && beta["env"]["SCRIPTED"].is_null(),
        "{beta}"
    );
    assert_ne!(
        alpha["env"]["HOOKWIRE_TOKEN"],
        beta["env"]["HOOKWIRE_TOKEN"]
    );
    assert_eq!(
        (&beta["env"]["HOOKWIRE_PROFILE"], &beta["env"]["WHERE"]),
        (&json!("beta"), &json!("/srv/hermes/profiles/beta"))
    );
    assert_eq!(
        beta["env"]["HOOKWIRE_DATA_DIR"],
        json!(broker.path("data/guard/beta"))
    );
    assert_eq!(
        beta["cwd"],
        json!(broker.home.path().canonicalize().unwrap())
    );
    assert!(!(broker.log() + &broker.status().to_string()).contains("m4rk3r"));
}

#[test]
fn a_shared_plugin_has_one_process_and_each_profiles_settings() {
    let config = guarded("deadline: 20s", "shared: true, config: {name: '{profile}'}");
    let broker = Broker::ready(&config.replace(
        "{work: {plugins: [guard]}}",
        "{'*': {plugins: [guard]}, work: }",
    ));
    let listed = told(&broker, "work");
    let new = told(&broker, "new");
    assert_eq!(listed["pid"], new["pid"]);
    assert_eq!(
        (&listed["config"]["name"], &new["config"]["name"]),
        (&json!("work"), &json!("new"))
    );
}

#[test]
fn unlisted_and_missing_profiles_follow_the_stated_policy() {
    for (star, policy, unlisted, nameless) in [
        (false, "", "block", "block"),
        (false, "unlisted_profiles: allow", "allow", "allow"),
        (true, "", "allow", "block"),
        (true, "unlisted_profiles: allow", "allow", "allow"),
        (true, "unlisted_profiles: block", "block", "block"),
    ] {
        let profiles = if star {
            "profiles: {'*': , "
        } else {
            "profiles: {"
        };
        let broker = Broker::ready(&(guarded("", "").replace("profiles: {", profiles) + policy));
        assert_eq!(
            [
                &broker.call("wrok", json!({}))["verdict"],
                &broker.call("", json!({}))["verdict"]
            ],
            [unlisted, nameless]
        );
        assert_eq!(
            broker.emit("pre_verify", "wrok", json!({}))["verdict"],
            "allow"
        );
        assert_eq!(
            broker.plugin("work", "guard")["hooks"][0]["calls"],
            0,
            "no fallback to another profile"
        );
        assert!(
            broker
                .succeeds(&["status"])
                .contains("wrok (no event from a host yet; not listed in hookwire.yaml")
        );
    }
}

#[test]
fn the_guards_of_every_profile_start_on_demand_and_cannot_be_escaped() {
    let config = guarded("deadline: 20s", "").replace("{work:", "{'*':")
        + "unlisted_profiles: allow\nlimits: {unlisted_profiles: 1}";
    let broker = Broker::ready(&config);
    assert_eq!(told(&broker, "first")["env"]["HOOKWIRE_PROFILE"], "first");
    for (profile, words) in [
        ("second", "too many unlisted profiles"),
        ("../escape", "name is invalid"),
    ] {
        let answer = broker.call(profile, json!({}));
        assert!(
            answer["verdict"] == "block" && answer["message"].as_str().unwrap().contains(words),
            "{answer}"
        );
    }
    assert!(!broker.path("data/escape").exists());
}
