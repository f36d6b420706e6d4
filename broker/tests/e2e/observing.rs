//! Tests that observers get their own profile's events in order, and never hold up a gateway.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

const PROFILES: [&str; 3] = ["default", "alpha", "beta"];

fn replay_the_gateway_recording(audit: &str, stop_the_observers: bool) {
    let broker = Broker::ready(&format!(
        "plugins: {{audit: {audit}}}\n\
         profiles: {{'*': {{plugins: [audit]}}, default: , alpha: , beta: }}"
    ));
    let (path, recorded) = recording("gateway");
    let observers = PROFILES.map(|profile| broker.plugin_pid(profile, "audit"));
    if stop_the_observers {
        for pid in observers {
            signal(pid, Signal::STOP);
        }
    }
    assert!(
        broker
            .succeeds(&["replay", &path])
            .starts_with("Replayed 172 events")
    );
    if stop_the_observers {
        assert!(
            PROFILES
                .iter()
                .all(|profile| broker.lines(profile, "audit", "events.jsonl").is_empty())
        );
        for pid in observers {
            signal(pid, Signal::CONT);
        }
    }
    for profile in PROFILES {
        let wanted: Vec<_> = recorded
            .iter()
            .filter(|event| event["profile"] == profile)
            .cloned()
            .collect();
        let mut got = broker.observed(profile, "audit", wanted.len());
        assert!(got.iter().all(|event| event["profile"] == profile));
        got.retain(|event| event["synthetic"] != true);
        assert_eq!(column(&got, "/hook"), column(&wanted, "/hook"));
        assert_eq!(column(&got, "/payload"), column(&wanted, "/payload"));
    }
}

#[test]
fn each_profiles_observer_gets_exactly_its_own_events() {
    replay_the_gateway_recording("{builtin: jsonl}", false);
}

#[test]
fn stopped_observers_do_not_hold_up_a_replay_and_miss_nothing() {
    replay_the_gateway_recording("{builtin: jsonl}", true);
}

#[test]
fn a_shared_observer_on_tcp_keeps_the_profiles_apart() {
    replay_the_gateway_recording("{builtin: jsonl, shared: true, transport: tcp}", true);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stopped_observer_under_a_flood_holds_up_no_veto_and_gets_a_gap() {
    let broker = Broker::ready(
        "plugins:
  guard: {command: ['${SCRIPTED}'], hooks: {pre_tool_call: {role: veto, deadline: 20s}}}
  audit: {builtin: jsonl, hooks: {post_tool_call: observe}, queue: {bytes: 2MiB}}
profiles: {work: {plugins: [guard, audit]}}",
    );
    let gateway = broker.gateway().await;
    let observer = broker.plugin_pid("work", "audit");
    signal(observer, Signal::STOP);
    // More than the HTTP/2 window, and than all that may be in flight.
    let result = json!("x".repeat(100_000)).to_string();
    for n in 0..400 {
        let payload: hookwire_proto::Payload = [
            ("n".into(), n.to_string().into()),
            ("result".into(), result.clone().into()),
        ]
        .into();
        gateway.emit(
            hookwire_proto::v1::Event::new("post_tool_call", "work"),
            &payload,
        );
        assert!(n % 10 > 0 || !call(&gateway, "work", json!({})).await.is_block());
    }
    assert!(gateway.flush(PATIENCE).await);
    signal(observer, Signal::CONT);

    let lines = broker.observed("work", "audit", 1);
    let mut next = 0;
    for line in &lines {
        assert!(line["payload"]["n"] == next || line["gap"]["reason"] == "queue_full");
        next += line["gap"]["count"].as_u64().unwrap_or(1);
    }
    assert!(
        next == 400 && lines.len() < 200,
        "{next} accounted for in {} lines",
        lines.len()
    );
    assert!(broker.plugin("work", "audit")["dropped"].as_u64() > Some(200));
}

#[test]
fn an_event_is_observed_even_if_its_unary_caller_gives_up() {
    let config = guarded("deadline: 20s", "config: {sleep_ms: 1000}")
        .replace("role: veto", "role: [veto, observe]");
    let broker = Broker::ready(&config);
    let mut caller = broker
        .command(&["emit", "pre_tool_call", "--profile", "work"])
        .spawn()
        .unwrap();
    until("the guard has the call", || {
        !broker.lines("work", "guard", "calls.jsonl").is_empty()
    });
    caller.kill().and_then(|()| caller.wait()).unwrap();
    assert_eq!(
        broker.observed("work", "guard", 1)[0]["decision"]["verdict"],
        "allow"
    );
}

#[test]
fn a_plugin_whose_observer_is_wedged_still_decides() {
    let broker =
        Broker::ready(&guarded("deadline: 20s", "").replace("hooks: {", "hooks: {'*': observe, "));
    broker.emit("on_session_start", "work", json!({"wedge": true}));
    until("the event is with the plugin", || {
        broker.plugin("work", "guard")["queued"] == 1
    });
    assert_eq!(broker.call("work", json!({}))["verdict"], "allow");
}

#[test]
fn an_event_that_kills_its_observer_becomes_a_gap_and_the_rest_arrive() {
    let broker = Broker::ready(
        "plugins: {audit: {command: ['${SCRIPTED}'], hooks: {'*': observe}}}\n\
         profiles: {work: {plugins: [audit]}}",
    );
    for payload in [json!({"n": 1}), json!({"poison": true}), json!({"n": 2})] {
        broker.emit("on_session_start", "work", payload);
    }
    let mut lines = broker.observed("work", "audit", 3);
    lines.dedup();
    assert_eq!(
        column(&lines, "/payload/n"),
        [json!(1), Value::Null, json!(2)]
    );
    assert_eq!(
        (&lines[1]["gap"]["reason"], &lines[1]["gap"]["count"]),
        (&json!("poison"), &json!(1))
    );
}

#[test]
fn a_six_mebibyte_event_is_decided_rewritten_and_observed() {
    let broker = Broker::ready(
        &guarded("deadline: 50s", "config: {set: {b: 1}}")
            .replace("role: veto", "role: [transform, observe]"),
    );
    let text = "x".repeat(6 << 20);
    std::fs::write(
        broker.path("payload.json"),
        terminal(json!({"a": text})).to_string(),
    )
    .unwrap();
    let answer = broker.succeeds(&[
        "emit",
        "pre_tool_call",
        "--profile",
        "work",
        "--json",
        "--payload",
        "@payload.json",
    ]);
    let wanted = json!({"a": text, "b": 1});
    assert!(answer.parse::<Value>().unwrap()["value"] == wanted);
    assert!(broker.observed("work", "guard", 1)[0]["payload"]["args"] == wanted);
}
