//! Tests the SDK's gateway client against a broker that comes and goes.

use hookwire_proto::{
    Payload,
    v1::{Decision, Event, FieldSelection},
};
use hookwire_sdk::gateway::Fields;
use parking_lot::Mutex;
use rustix::process::Signal;
use serde_json::json;

use crate::support::*;

/// `work` fails closed. `open` has a guard that may be skipped, and an observer.
fn config(budget: &str) -> String {
    format!(
        "budgets: {{pre_tool_call: {budget}}}
plugins:
  guard: {{command: ['${{SCRIPTED}}'], hooks: {{pre_tool_call: {{role: veto, deadline: {budget}}}}}}}
  audit: {{builtin: jsonl, hooks: {{post_tool_call: observe}}}}
profiles:
  work: {{plugins: [guard]}}
  open: {{plugins: [audit, guard: {{hooks: {{pre_tool_call: {{role: veto, on_failure: skip}}}}}}]}}"
    )
}

/// Whether the call was blocked, and the failure of the first step.
fn outcome(decision: &Decision) -> (bool, &str) {
    (decision.is_block(), &decision.steps[0].failure)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stopped_broker_still_gives_a_verdict_that_names_plugin_and_cause() {
    let broker = Broker::ready(&config("2s"));
    let gateway = broker.gateway().await;
    until("the plan is live", || gateway.is_live());
    signal(broker.pid(), Signal::STOP);
    let decision = call(&gateway, "work", json!({})).await;
    assert_eq!(outcome(&decision), (true, "broker_timeout"));
    assert!(
        decision.message.contains("`guard`") && decision.message.contains("the broker timed out")
    );

    let unwaited = futures::FutureExt::now_or_never(call(&gateway, "open", json!({})));
    assert_eq!(
        outcome(&unwaited.expect("a broker known to be unresponsive costs no wait")),
        (false, "broker_timeout")
    );
    assert_eq!(
        outcome(&call(&broker.gateway().await, "work", json!({})).await),
        (true, "broker_timeout")
    );

    signal(broker.pid(), Signal::CONT);
    until("the broker is heard again", || gateway.is_live());
    assert_eq!(
        outcome(&call(&gateway, "work", json!({})).await),
        (false, "")
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_worker_that_starts_without_a_broker_follows_the_saved_plan() {
    let mut broker = Broker::ready(&config("300ms"));
    let saved = broker.path("data/plan.pb");
    std::fs::remove_file(&saved).unwrap();
    let first = broker.gateway().await;
    until("the client has saved the plan", || saved.exists());
    drop(first);
    broker.end(Signal::KILL);

    let gateway = broker.gateway().await;
    assert_eq!(
        outcome(&call(&gateway, "work", json!({})).await),
        (true, "broker_unreachable")
    );
    assert_eq!(
        outcome(&call(&gateway, "open", json!({})).await),
        (false, "broker_unreachable")
    );
    assert!(
        call(&gateway, "wrok", json!({}))
            .await
            .message
            .contains("not listed")
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn with_no_plan_and_no_broker_only_tool_calls_are_blocked() {
    let gateway = Broker::configured("").gateway().await;
    assert!(
        call(&gateway, "work", json!({}))
            .await
            .message
            .contains("no saved plan")
    );
    assert!(
        !fire(&gateway, "transform_llm_output", "work", json!({}))
            .await
            .is_block()
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_guarded_call_and_buffered_events_ride_out_a_restart() {
    let mut broker = Broker::ready(&config("60s"));
    let gateway = broker.gateway().await;
    broker.end(Signal::KILL);
    for n in 0..3 {
        fire(&gateway, "post_tool_call", "open", json!({"n": n})).await;
    }
    let judged = call(&gateway, "work", json!({"script": {"block": "Judged."}}));
    // With `biased`, the call is made first, while there is still no broker.
    let (decision, ()) = tokio::join!(biased; judged, async { broker.start() });
    assert_eq!(decision.message, "Judged.");
    assert!(gateway.flush(PATIENCE).await);
    let events: Vec<_> = broker
        .observed("open", "audit", 3)
        .into_iter()
        .filter(|line| line["gap"].is_null())
        .collect();
    assert_eq!(column(&events, "/payload/n"), [0, 1, 2]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_guard_that_the_saved_plan_lacks_is_still_asked() {
    let mut broker = Broker::ready("profiles: {work: }");
    broker.end(Signal::TERM);
    let gateway = broker.gateway().await;
    broker.configure(&guarded("deadline: 20s", "config: {block: 'New guard.'}"));
    broker.start();
    assert_eq!(
        call(&gateway, "work", json!({})).await.message,
        "New guard."
    );
}

/// Notes which fields it was asked to encode.
struct Spy(Payload, Mutex<Vec<String>>);

impl Fields for Spy {
    fn encode(&self, selection: Option<&FieldSelection>) -> Payload {
        let encoded = self.0.encode(selection);
        self.1
            .lock()
            .push(encoded.keys().cloned().collect::<Vec<_>>().join(" "));
        encoded
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn only_wanted_fields_are_encoded_and_each_plugin_gets_only_its_own() {
    let broker = Broker::ready(
        "plugins:
  guard: {command: ['${SCRIPTED}'], hooks: {pre_tool_call: {role: veto, deadline: 20s, fields: [a]}}}
  one: {builtin: jsonl, hooks: {pre_tool_call: {role: observe, fields: [list: {last: 1}]}}}
  two: {builtin: jsonl, hooks: {pre_tool_call: observe}, fields: [b, list: {last: 2}]}
profiles: {work: {plugins: [guard, one, two]}}",
    );
    let gateway = broker.gateway().await;
    until("the plan is live", || gateway.is_live());
    let payload = hookwire_sdk::event_file::read_payload(
        br#"{"args": {}, "a": 1, "b": 2, "c": 3, "list": [1, 2, 3]}"#,
    );
    let spy = Spy(payload.unwrap(), Mutex::default());
    for hook in ["pre_tool_call", "pre_llm_call", "post_tool_call"] {
        gateway.fire(Event::new(hook, "work"), &spy).await;
    }
    assert_eq!(*spy.1.lock(), ["a args", "b list"]);
    assert_eq!(
        broker.observed("work", "one", 1)[0]["payload"],
        json!({"list": [3]})
    );
    assert_eq!(
        broker.observed("work", "two", 1)[0]["payload"],
        json!({"b": 2, "list": [2, 3]})
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn observers_get_the_outcome_that_the_host_applied() {
    let broker =
        Broker::ready(&guarded("deadline: 20s", "").replace("role: veto", "role: [veto, observe]"));
    let gateway = broker.gateway().await;
    let mut event = Event::new("pre_tool_call", "work");
    let mut decision = gateway.decide(&mut event, &Payload::new()).await;
    decision.refuse("the host said so", false);
    gateway.settle(event, &Payload::new(), decision);
    let settled = &broker.observed("work", "guard", 1)[0];
    assert_eq!(
        (
            &settled["decision"]["verdict"],
            &settled["decision"]["steps"][0]["verdict"]
        ),
        (&json!("block"), &json!("allow"))
    );
    assert_eq!(
        settled["id"],
        broker.lines("work", "guard", "calls.jsonl")[0]["id"]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_source_that_overflows_reports_its_drops() {
    let broker = Broker::ready(&config("1s"));
    let gateway = broker.gateway().await;
    signal(broker.pid(), Signal::STOP);
    for _ in 0..20_000 {
        gateway.emit(Event::new("post_tool_call", "open"), &Payload::new());
    }
    signal(broker.pid(), Signal::CONT);
    assert!(gateway.flush(PATIENCE).await);
    let lines = broker.observed("open", "audit", 16_385);
    let gap = &lines.last().unwrap()["gap"];
    assert_eq!(
        (lines.len(), &gap["reason"], &gap["count"]),
        (16_385, &json!("source_overflow"), &json!(20_000 - 16_384))
    );
}
