//! Tests that the profiles that share one gateway do not harm each other.

use hookwire_proto::{Payload, v1::Event};
use rustix::process::Signal;
use serde_json::json;

use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_flood_that_overflows_the_gateway_costs_another_profile_no_event() {
    let broker = Broker::ready(
        "plugins: {audit: {builtin: jsonl}, sink: {builtin: jsonl, queue: {events: 10}}}
profiles: {quiet: {plugins: [audit]}, noisy: {plugins: [sink]}}",
    );
    let gateway = broker.gateway().await;
    until("the plan is live", || gateway.is_live());
    signal(broker.pid(), Signal::STOP);
    for n in 0..20 {
        for _ in 0..1000 {
            gateway.emit(Event::new("post_tool_call", "noisy"), &Payload::new());
        }
        // The last event is larger than a batch.
        let result = "x".repeat(n * 10_000);
        fire(
            &gateway,
            "post_tool_call",
            "quiet",
            json!({"n": n, "result": result}),
        )
        .await;
    }
    signal(broker.pid(), Signal::CONT);
    assert!(gateway.flush(PATIENCE).await);
    let lines = broker.observed("quiet", "audit", 20);
    assert_eq!(column(&lines, "/payload/n"), Vec::from_iter(0..20));
}

#[tokio::test(flavor = "multi_thread")]
async fn large_calls_and_floods_of_calls_are_judged_also_across_a_restart() {
    let mut broker = Broker::ready(&guarded("deadline: 50s", "config: {block: 'Judged.'}"));
    let gateway = broker.gateway().await;
    for _ in 0..2 {
        let sizes = [3 << 20, 300 << 10].into_iter().chain([1; 200]);
        let calls = sizes.map(|size| call(&gateway, "work", json!({"text": "x".repeat(size)})));
        for decision in futures::future::join_all(calls).await {
            assert_eq!(decision.message, "Judged.");
        }
        broker.end(Signal::KILL);
        broker.start();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn one_short_budget_that_runs_out_does_not_switch_off_the_guards_that_fail_open() {
    let config = guarded("deadline: 10ms, on_failure: skip", "");
    let broker = Broker::ready(&format!("budgets: {{pre_tool_call: 10ms}}\n{config}"));
    let gateway = broker.gateway().await;
    until("the plan is live", || gateway.is_live());
    signal(broker.pid(), Signal::STOP);

    let started = std::time::Instant::now();
    let decision = call(&gateway, "work", json!({})).await;
    assert_eq!(decision.steps[0].failure, "broker_timeout");
    assert!(gateway.is_live() || started.elapsed().as_secs() >= 1);

    while gateway.is_live() {
        assert!(started.elapsed() < PATIENCE);
        call(&gateway, "work", json!({})).await;
    }
    signal(broker.pid(), Signal::CONT);
    until("the broker is heard again", || gateway.is_live());
}
