//! Tests that an idle unlisted profile gives up its processes and its place, and loses nothing.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

fn config(limits: &str) -> String {
    format!(
        "limits: {{{limits}}}
plugins:
  guard: {{command: ['${{SCRIPTED}}'], hooks: {{pre_tool_call: {{role: veto, deadline: 20s}}}}}}
  audit: {{builtin: jsonl}}
  kept: {{builtin: jsonl, delivery: durable}}
  common: {{builtin: jsonl, shared: true}}
profiles: {{'*': {{plugins: [guard, audit, kept, common]}}}}"
    )
}

fn served(broker: &Broker) -> Vec<Value> {
    column(broker.status()["profiles"].as_array().unwrap(), "/name")
}

#[test]
fn an_idle_profile_is_evicted_and_comes_back_without_a_block_or_a_gap() {
    let broker = Broker::ready(&config("idle: 200ms"));
    for round in 1..=2 {
        let told = broker.call("guest", json!({"script": {"tell": true}}));
        let told: Value = told["message"].as_str().unwrap().parse().unwrap();
        until("the profile is evicted", || {
            served(&broker).is_empty() && !is_running(told["pid"].as_u64().unwrap() as u32)
        });
        for observer in ["audit", "kept", "common"] {
            let lines = broker.lines("guest", observer, "events.jsonl");
            assert_eq!(column(&lines, "/hook"), vec!["pre_tool_call"; round]);
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_profile_stays_for_a_bypass_an_undelivered_event_or_an_open_turn() {
    let broker = Broker::ready(&config(""));
    let turn = json!({"session_id": "s", "turn_id": "t"});
    let gateway = broker.gateway().await;
    fire(&gateway, "pre_llm_call", "in-turn", turn).await;
    until("the turn has begun", || served(&broker) == ["in-turn"]);

    broker.call("bypassed", json!({}));
    let bypass = ["--profile", "bypassed", "--for", "1h", "--reason", "test"];
    broker.succeeds(&[&["bypass", "guard"], &bypass[..]].concat());

    broker.call("behind", json!({}));
    broker.observed("behind", "audit", 1);
    let frozen = broker.plugin_pid("behind", "audit");
    signal(frozen, Signal::STOP);
    broker.call("behind", json!({}));

    broker.call("idle", json!({}));
    broker.reload(&config("idle: 100ms"));
    until("the newest is evicted", || served(&broker).len() < 4);
    assert_eq!(served(&broker), ["in-turn", "bypassed", "behind"]);
    signal(frozen, Signal::CONT);
}

#[test]
fn invented_names_do_not_keep_a_real_profile_out() {
    let broker = Broker::ready(&config("unlisted_profiles: 1"));
    let mut invented = 0..;
    until("the real profile is served", || {
        let name = format!("invented{}", invented.next().unwrap());
        broker.call(&name, json!({}));
        broker.call("real", json!({}))["verdict"] == "allow"
    });
    until("the other has gone", || served(&broker) == ["real"]);

    // The calls that were turned away never reached the observer, which is told so.
    let lines = broker.observed("real", "audit", 2);
    assert_eq!(lines[0]["gap"]["reason"], "queue_full");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_guard_keeps_its_state_through_a_session_that_nobody_observes() {
    let guard = guarded("deadline: 20s", "").replace("work:", "'*':");
    let broker = Broker::ready(&format!("{guard}limits: {{idle: 100ms}}"));
    let gateway = broker.gateway().await;
    call(&gateway, "in-session", json!({})).await;
    let without_session = json!({"tool_name": "terminal", "args": {}});
    fire(&gateway, "pre_tool_call", "later", without_session).await;
    until("the later one is evicted", || served(&broker).len() < 2);
    assert_eq!(served(&broker), ["in-session"]);
}
