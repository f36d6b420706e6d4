//! Tests that every decision gets a verdict, and that no forbidden call passes, when guards are
//! stopped, dead or overloaded.

use futures::future::join_all;
use hookwire_proto::v1::Verdict;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

/// Asserts that the call was blocked because `guard` failed, with these words in the message.
fn assert_failure_block(answer: &Value, words: &str) {
    assert_eq!(
        (&answer["verdict"], &answer["cause"]),
        (&json!("block"), &json!("failure")),
        "{answer}"
    );
    let message = answer["message"].as_str().unwrap();
    assert!(
        message.contains("`guard`") && message.contains(words),
        "{message}"
    );
}

#[test]
fn a_stopped_guard_still_gives_a_verdict_that_names_plugin_and_cause() {
    let broker = Broker::ready(&guarded("deadline: 2s", ""));
    signal(broker.plugin_pid("work", "guard"), Signal::STOP);
    assert_failure_block(&broker.call("work", json!({})), "timed out");
}

#[tokio::test(flavor = "multi_thread")]
async fn two_hundred_concurrent_calls_in_one_session_give_no_false_block() {
    // One after another they would take four seconds.
    let broker = Broker::ready(&guarded("deadline: 3s", "config: {sleep_ms: 20}"));
    let gateway = broker.gateway().await;
    let decisions = join_all((0..200).map(|_| call(&gateway, "work", json!({})))).await;
    assert!(
        decisions
            .iter()
            .all(|decision| decision.steps[0].verdict() == Verdict::Allow)
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn forbidden_calls_beyond_the_concurrency_limit_never_pass() {
    let broker = Broker::ready(&guarded(
        "deadline: 300ms",
        "env: {CONCURRENCY: 2}, config: {sleep_ms: 100, block: 'No.'}",
    ));
    let gateway = broker.gateway().await;
    let decisions = join_all((0..50).map(|_| call(&gateway, "work", json!({})))).await;
    assert!(decisions.iter().all(|decision| decision.is_block()));
    assert!(
        decisions
            .iter()
            .any(|decision| decision.steps[0].failure == "overloaded")
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_flooded_profile_is_refused_and_another_is_served() {
    let config = guarded("deadline: 50s", "")
        .replace("profiles: {", "profiles: {calm: {plugins: [guard]}, ");
    let mut broker = Broker::ready(&config);
    let gateway = broker.gateway().await;
    signal(broker.plugin_pid("work", "guard"), Signal::STOP);
    let mut flood: futures::stream::FuturesUnordered<_> = (0..4097)
        .map(|_| call(&gateway, "work", json!({})))
        .collect();
    let refused = futures::StreamExt::next(&mut flood).await.unwrap();
    assert_eq!(
        (refused.is_block(), refused.steps[0].failure.as_str()),
        (true, "overloaded")
    );
    assert!(!call(&gateway, "calm", json!({})).await.is_block());
    broker.end(Signal::KILL);
}

#[test]
fn a_dead_guard_blocks_its_own_tools_and_is_not_called_for_others() {
    let mut broker = Broker::configured(
        &guarded("deadline: 200ms, tools: [terminal]", "").replace("${SCRIPTED}", "false"),
    );
    broker.spawn();
    assert_eq!(
        broker.emit("pre_tool_call", "work", json!({"tool_name": "read_file"}))["verdict"],
        "allow"
    );
    assert_eq!(broker.plugin("work", "guard")["hooks"][0]["calls"], 0);
    assert_failure_block(&broker.call("work", json!({})), "not running");
}

#[test]
fn a_guard_that_never_connects_blocks_and_keeps_the_broker_unready() {
    let config = guarded("deadline: 200ms", "").replace("'${SCRIPTED}'", "sleep, 600");
    let mut broker = Broker::configured(&(config + "budgets: {pre_tool_call: 500ms}"));
    broker.spawn();
    assert_failure_block(&broker.call("work", json!({})), "not running");
    assert!(
        broker
            .fails(&["status", "--wait", "100ms"])
            .contains("not every plugin was ready")
    );
}

#[test]
fn a_hang_a_panic_or_a_crash_fails_that_call_and_the_next_succeeds() {
    let broker = Broker::ready(&guarded("deadline: 3s", "env: {CONCURRENCY: 1}"));
    for (script, words) in [
        (json!({"sleep_ms": 600_000}), "timed out"),
        (json!({"panic": true}), "panicked"),
        (json!({"crash": true}), "crashed"),
    ] {
        assert_failure_block(&broker.call("work", json!({"script": script})), words);
        assert_eq!(
            broker.call("work", json!({}))["verdict"],
            "allow",
            "after {script}"
        );
    }
    assert_eq!(broker.plugin("work", "guard")["restarts"], 1);
}

#[test]
fn a_guard_that_may_be_skipped_lets_the_call_go_on() {
    let broker = Broker::ready(&guarded(
        "deadline: 50s, on_failure: skip",
        "config: {crash: true}",
    ));
    let nothing =
        json!({"verdict": "allow", "message": null, "cause": null, "value": null, "context": null});
    assert_eq!(broker.call("work", json!({})), nothing);
    assert_eq!(broker.plugin("work", "guard")["hooks"][0]["failures"], 1);
}

#[test]
fn numbers_survive_a_rewrite_chain() {
    let broker = Broker::ready(
        r#"
plugins:
  sdk: {command: ['${SCRIPTED}'], config: {set: {a: 1}}, hooks: &hooks {pre_tool_call: {role: transform, deadline: 20s}}}
  shell: {exec: [echo, '{"action": "modify", "args": {"b": 2.0}}'], hooks: *hooks}
  audit: {builtin: jsonl}
profiles: {work: {plugins: [sdk, shell, audit]}}"#,
    );
    let numbers = r#""i":1,"f":1.0,"big":9007199254740993,"huge":123456789012345678901234567890"#;
    let payload = format!(r#"{{"args": {{{numbers}}}}}"#);
    let wanted = format!(r#"{{{numbers},"a":1,"b":2.0}}"#);
    assert!(
        broker
            .succeeds(&[
                "emit",
                "pre_tool_call",
                "--profile",
                "work",
                "--json",
                "--payload",
                &payload
            ])
            .contains(&wanted)
    );

    let settled = broker.observed("work", "audit", 1);
    assert_eq!(
        column(
            settled[0]["decision"]["steps"].as_array().unwrap(),
            "/changed"
        ),
        [true, true]
    );
    assert!(
        std::fs::read_to_string(broker.path("data/audit/work/events.jsonl"))
            .unwrap()
            .contains(&wanted)
    );
}

#[test]
fn a_timed_out_scripts_process_group_is_killed() {
    let config = guarded("deadline: 2s", "").replace(
        "command: ['${SCRIPTED}']",
        "exec: [sh, -c, 'sleep 600 & echo $! > child; wait']",
    );
    let broker = Broker::ready(&config);
    assert_failure_block(&broker.call("work", json!({})), "timed out");
    let child = pid_in(&broker.path("child"));
    until("the script's child is gone", || !is_running(child));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_tracker_has_seen_the_event_before_the_host_goes_on() {
    let config = guarded("", "config: {sleep_ms: 30}").replace(
        "hooks: {",
        "hooks: {post_tool_call: {role: track, deadline: 5s}, ",
    );
    let broker = Broker::ready(&config);
    let decision = fire(
        &broker.gateway().await,
        "post_tool_call",
        "work",
        terminal(json!({})),
    )
    .await;
    assert_eq!(decision.steps[0].verdict(), Verdict::Allow);
    assert_eq!(
        column(&broker.lines("work", "guard", "calls.jsonl"), "/hook"),
        ["post_tool_call"]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn oversize_and_too_deep_calls_are_refused_and_others_go_on() {
    let broker = Broker::ready(&guarded("deadline: 50s", ""));
    let gateway = broker.gateway().await;
    for (args, failure) in [
        (
            format!("{{\"a\": \"{}\"}}", "x".repeat(33 << 20)),
            "oversize",
        ),
        ("[".repeat(1 << 20), "too_deep"),
    ] {
        let payload: hookwire_proto::Payload = [("args".to_owned(), args.into())].into();
        let bad = gateway.fire(
            hookwire_proto::v1::Event::new("pre_tool_call", "work"),
            &payload,
        );
        let (bad, good) = tokio::join!(bad, call(&gateway, "work", json!({})));
        assert_eq!(
            (
                bad.is_block(),
                bad.steps[0].failure.as_str(),
                good.is_block()
            ),
            (true, failure, false)
        );
    }
}
