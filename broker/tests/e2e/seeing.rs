//! Tests the ways to see what the broker does, such as `explain`, `tail`, `status` and the log.

use std::{
    io::{BufRead, BufReader},
    process::Stdio,
};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

const MANY: &str = "listen: {http: '127.0.0.1:0'}
plugins:
  rewriter: {command: ['${SCRIPTED}'], config: {set: {a: 1}}, hooks: {pre_tool_call: {role: transform, deadline: 20s}}}
  asker: {builtin: policy, config: {rules: [{when: 'true', ask: 'About s3cret?'}]}, hooks: {pre_tool_call: {role: veto, deadline: 20s}}}
  flaky: {command: ['${SCRIPTED}'], config: {panic: true}, hooks: {pre_tool_call: {role: veto, on_failure: skip, deadline: 20s}}}
  trial: {command: ['${SCRIPTED}'], config: {block: Never.}, mode: shadow, hooks: {pre_tool_call: {role: veto, deadline: 20s}}}
  files: {command: ['${SCRIPTED}'], hooks: {pre_tool_call: {role: veto, tools: [read_file]}}}
  masker: {builtin: redact}
  audit: {builtin: jsonl}
  theirs: {builtin: jsonl}
profiles:
  work: {plugins: [rewriter, asker, flaky, trial, files, masker, audit]}
  other: {plugins: [theirs]}";

#[test]
fn explain_accounts_for_every_plugin() {
    let broker = Broker::ready(MANY);
    let payload = terminal(json!({})).to_string();
    let emit = [
        "emit",
        "pre_tool_call",
        "--profile",
        "work",
        "--payload",
        &payload,
        "--explain",
        "--json",
    ];
    let printed: Value = broker.succeeds(&emit).parse().unwrap();
    let explanation = printed["explanation"].as_array().unwrap();
    let outcomes = [
        "rewrite",
        "ask",
        "failed",
        "block",
        "other_tools",
        "not_subscribed",
        "queued",
        "not_in_profile",
    ];
    assert_eq!(column(explanation, "/outcome"), outcomes);
    assert_eq!(
        (&explanation[3]["shadow"], &explanation[3]["detail"]),
        (&json!(true), &json!("Never."))
    );
    assert!(explanation[0]["duration_micros"].is_u64() && printed["verdict"] == "ask");
    assert!(
        broker
            .succeeds(&emit[..7])
            .contains("(its handler panicked); on failure it is skipped")
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn each_fail_open_has_a_record_and_a_count_even_when_the_broker_was_away() {
    let mut broker = Broker::ready(MANY);
    let gateway = broker.gateway().await;
    call(&gateway, "work", json!({"command": "s3cret"})).await;
    broker.logs(&[
        "profile=\"work\"",
        "verdict=\"ask\"",
        "rewritten_by=\"rewriter\"",
        "failed_open=\"flaky:error\"",
    ]);
    let labels =
        r#"{profile="work",plugin="flaky",hook="pre_tool_call",mode="enforce",role="veto",cause="#;
    let metrics = broker.get("/metrics");
    assert!(
        metrics.contains(&format!("hookwire_fail_open_total{labels}\"error\"}} 1")),
        "{metrics}"
    );
    assert!(metrics.contains(r#"plugin="asker",hook="pre_tool_call",mode="enforce",le="+Inf"} 1"#));
    assert!(
        [
            broker.log(),
            broker.get("/"),
            broker.succeeds(&["status", "--json"])
        ]
        .iter()
        .all(|text| !text.contains("s3cret"))
    );

    broker.configure(
        "plugins: {flaky: {command: ['${SCRIPTED}'], hooks: {pre_verify: veto}}}\n\
         profiles: {work: {plugins: [flaky]}}",
    );
    broker.end(Signal::TERM);
    broker.start();
    until("the gateway has the new plan", || gateway.is_live());
    broker.end(Signal::TERM);
    assert!(
        !fire(&gateway, "pre_verify", "work", json!({}))
            .await
            .is_block()
    );
    broker.start();
    broker.logs(&[
        "hook=\"pre_verify\"",
        "failed_open=\"flaky:broker_unreachable\"",
    ]);
    assert_eq!(
        broker.plugin("work", "flaky")["hooks"][0]["failed_open_by_cause"],
        json!({"broker_unreachable": 1})
    );
}

#[test]
fn tail_filters_and_shows_payloads_only_when_asked() {
    let broker = Broker::ready(MANY);
    let tail = |filters: &[&str]| {
        let mut command = broker.command(&[&["tail"], filters].concat());
        let mut child = command
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        assert!(
            BufReader::new(child.stderr.take().unwrap())
                .lines()
                .next()
                .unwrap()
                .unwrap()
                .starts_with("Following")
        );
        (
            BufReader::new(child.stdout.take().unwrap())
                .lines()
                .map(Result::unwrap),
            Running(child),
        )
    };
    let mut tails = [
        &["--verdict", "ask"][..],
        &["--plugin", "asker", "--payloads"],
        &["--profile", "other", "--json"],
    ]
    .map(tail);
    broker.emit("on_stream_start", "work", json!({}));
    broker.call("work", json!({"command": "s3cret"}));
    broker.emit("on_stream_end", "other", json!({"text": "s3cret"}));
    let [asks, payloads, other] = tails.each_mut().map(|(lines, _)| lines.next().unwrap());
    assert!(
        asks.contains("work  pre_tool_call  terminal  ask  [rewriter: rewrite in")
            && !asks.contains("s3cret"),
        "{asks}"
    );
    assert!(payloads.contains(r#""command":"s3cret""#), "{payloads}");
    assert!(
        other.contains("on_stream_end") && !other.contains("s3cret"),
        "{other}"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn status_shows_counts_and_the_last_real_event_in_a_hundred_columns() {
    let profiles: String = (1..=19)
        .map(|n| {
            format!(
                "  customer-support-{n}: {{plugins: [a-rather-long-plugin-name, tracer, dead]}}\n"
            )
        })
        .collect();
    let mut broker = Broker::configured(&format!(
        "listen: {{http: '127.0.0.1:0'}}
plugins:
  a-rather-long-plugin-name: {{builtin: redact, shared: true, hooks: {{transform_terminal_output: {{role: transform, deadline: 4s}}}}}}
  tracer: {{builtin: tracer, shared: true}}
  dead: {{command: [sh, -c, 'echo last words; exit 3'], shared: true, hooks: {{pre_tool_call: [transform, veto]}}}}
profiles:\n{profiles}"
    ));
    broker.spawn();
    until("it is up", || {
        broker.plugin("customer-support-1", "a-rather-long-plugin-name")["state"] == "ready"
    });
    broker.emit(
        "transform_terminal_output",
        "customer-support-1",
        json!({"output": ""}),
    );
    fire(
        &broker.gateway().await,
        "transform_terminal_output",
        "customer-support-2",
        json!({"output": ""}),
    )
    .await;
    let hook = &broker.plugin("customer-support-1", "a-rather-long-plugin-name")["hooks"][0];
    assert!(
        hook["calls"] == 1
            && hook["last_delivery_unix_nano"].is_i64()
            && hook["p99_micros"].is_u64(),
        "{hook}"
    );

    until("the dead one has spoken", || {
        broker.succeeds(&["status"]).contains("exit status: 3")
    });
    let printed = broker.succeeds(&["status"]);
    assert!(
        printed.lines().all(|line| line.chars().count() <= 100),
        "{printed}"
    );
    for words in [
        "support-1 (no event from a host yet)",
        "support-2 (last event ",
        "  | last words",
        "20 hooks",
    ] {
        assert!(printed.contains(words), "{printed}");
    }
    assert!(
        broker.get("/readyz").starts_with("HTTP/1.1 503")
            && broker.get("/healthz").starts_with("HTTP/1.1 200")
    );
}

#[test]
fn the_log_can_be_json_and_no_level_hides_a_record() {
    let broker = Broker::configured(&guarded("", "config: {block: 'No.'}"));
    let mut serve = broker.command(&["serve", "--log-format", "json"]);
    let mut serving = Running(
        serve
            .env("HOOKWIRE_LOG", "error")
            .stderr(Stdio::piped())
            .spawn()
            .unwrap(),
    );
    broker.succeeds(&["status", "--wait", "60s"]);
    broker.emit("pre_tool_call", "work", json!({"tool_name": "a\"\nb"}));
    let record: Value = BufReader::new(serving.0.stderr.take().unwrap())
        .lines()
        .next()
        .unwrap()
        .unwrap()
        .parse()
        .unwrap();
    assert_eq!(record["tool"], "a\"\nb");
    assert_eq!(
        (&record["verdict"], &record["decided_by"], &record["trial"]),
        (&json!("block"), &json!("guard"), &json!(true))
    );
}
