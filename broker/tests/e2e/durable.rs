//! Tests the embedded store: an acknowledged event survives a kill, and a full disk gives a gap.

use std::{collections::HashSet, time::Duration};

use rustix::process::Signal;
use serde_json::json;

use crate::{losses::story, support::*};

const DURABLE: &str = "plugins:
  audit: {builtin: jsonl, delivery: durable, hooks: {on_stream_start: observe}}
  guard: {command: ['${SCRIPTED}'], hooks: {pre_tool_call: {role: veto, deadline: 20s}}}
profiles: {'*': {plugins: [audit]}, work: {plugins: [guard]}}
";

#[tokio::test(flavor = "multi_thread")]
async fn fifty_kills_at_random_moments_lose_no_acknowledged_event() {
    let mut broker = Broker::configured(DURABLE);
    let mut rng = fastrand::Rng::with_seed(4);
    let mut acknowledged = Vec::new();
    for round in 0..50 {
        broker.start();
        if rng.bool() {
            signal(broker.plugin_pid("work", "audit"), Signal::STOP);
        }
        // A new source each time, which dies with the broker, so that nothing is sent again.
        let gateway = broker.gateway().await;
        let (taken, mut was_taken) = tokio::sync::watch::channel(0);
        let source = tokio::spawn(async move {
            for n in 1..=2000 {
                fire(
                    &gateway,
                    "on_stream_start",
                    "work",
                    json!({"n": round * 10_000 + n}),
                )
                .await;
                if n % 5 == 0 && gateway.flush(PATIENCE).await {
                    taken.send_replace(n);
                }
            }
        });
        was_taken.changed().await.unwrap();
        tokio::time::sleep(Duration::from_micros(rng.u64(..60_000))).await;
        broker.end(Signal::KILL);
        source.abort();
        acknowledged.extend((1..=*was_taken.borrow()).map(|n| round * 10_000 + n));
    }
    broker.start();
    let lines = broker.observed("work", "audit", acknowledged.len());
    let mut seen = HashSet::new();
    let first_seen: Vec<_> = lines
        .iter()
        .filter_map(|line| line["payload"]["n"].as_u64())
        .filter(|n| seen.insert(*n))
        .collect();
    assert!(first_seen.is_sorted(), "out of order");
    assert_eq!(acknowledged.iter().find(|n| !seen.contains(n)), None);
    assert!(lines.iter().all(|line| {
        line["gap"].is_null()
            || line["gap"]["reason"]
                .as_str()
                .unwrap()
                .starts_with("source_")
    }));
}

#[test]
fn a_backlog_outlives_the_broker_even_in_an_unlisted_profile_and_is_delivered_once() {
    let mut broker = Broker::ready(
        &DURABLE
            .replace("builtin: jsonl", "command: [sleep, 600]")
            .replace("work: {plugins: [guard]}", ""),
    );
    for n in 0..3 {
        broker.emit("on_stream_start", "new", json!({"n": n}));
    }
    assert_eq!(broker.plugin("new", "audit")["queued"], 3);
    broker.end(Signal::KILL);
    broker.configure(DURABLE);
    broker.start();
    until("the backlog arrives", || {
        broker.lines("new", "audit", "events.jsonl").len() == 3
    });
    broker.end(Signal::TERM);
    broker.start();
    broker.emit("on_stream_start", "new", json!({"n": 3}));
    assert_eq!(story(&broker.observed("new", "audit", 4)), "0 1 2 3");
}

#[test]
fn a_disk_that_takes_no_more_gives_a_gap_and_a_status_and_decisions_go_on() {
    let broker = Broker::ready(DURABLE);
    let limit = |bytes| limit_file_size(broker.pid(), bytes);
    broker.emit("on_stream_start", "work", json!({"n": 0}));
    broker.observed("work", "audit", 1);
    limit(Some(8192));
    broker.emit("on_stream_start", "work", json!({"n": 1}));
    assert_eq!(
        broker.call("work", json!({"script": {"block": "Judged."}}))["message"],
        "Judged."
    );
    assert_eq!(
        story(&broker.observed("work", "audit", 2)),
        "0 [store_failed 1]"
    );
    assert!(
        broker
            .succeeds(&["status"])
            .contains("work/audit: the durable queue is failing")
    );

    limit(None);
    broker.emit("on_stream_start", "work", json!({"n": 2}));
    assert_eq!(
        story(&broker.observed("work", "audit", 3)),
        "0 [store_failed 1] 2"
    );
    assert_eq!(broker.plugin("work", "audit")["state"], "ready");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_source_that_dies_with_the_broker_is_missed_by_the_next() {
    let mut broker = Broker::ready(DURABLE);
    let gateway = broker.gateway().await;
    fire(&gateway, "on_stream_start", "work", json!({})).await;
    assert!(gateway.flush(PATIENCE).await);
    broker.end(Signal::KILL);
    drop(gateway);
    broker.start();
    until("a gap comes", || {
        column(&broker.observed("work", "audit", 1), "/gap/reason").contains(&json!("source_lost"))
    });
}

#[test]
fn a_backlog_whose_folder_is_deleted_under_the_broker_is_saved_and_outlives_a_kill() {
    let mut broker = Broker::ready(DURABLE);
    signal(broker.plugin_pid("work", "audit"), Signal::STOP);
    broker.emit("on_stream_start", "work", json!({"n": 0}));

    std::fs::remove_dir_all(broker.path("data/queues.d")).unwrap();
    broker.logs(&["deleted or replaced"]);
    broker.emit("on_stream_start", "work", json!({"n": 1}));
    broker.end(Signal::KILL);
    broker.start();
    let numbers = column(&broker.observed("work", "audit", 2), "/payload/n");
    assert!(numbers.contains(&json!(0)) && numbers.contains(&json!(1)));
}

#[test]
fn a_backlog_whose_files_go_between_two_brokers_leaves_a_gap() {
    // Only the ledger knows of the queue of a profile that is not listed.
    let config = "plugins: {audit: {builtin: jsonl, delivery: durable}}\n\
                  profiles: {'*': {plugins: [audit]}}\n\
                  limits: {drain: 200ms}";
    for mishap in [
        "rm -r queues.d",
        "rm queues.d/*",
        "for f in queues.d/*; do : > $f; done",
    ] {
        let mut broker = Broker::ready(config);
        broker.emit("on_stream_start", "work", json!({"n": 0}));
        broker.observed("work", "audit", 1);
        signal(broker.plugin_pid("work", "audit"), Signal::STOP);
        broker.emit("on_stream_start", "work", json!({"n": 1}));
        broker.end(Signal::TERM);
        let mut shell = std::process::Command::new("sh");
        shell.args(["-c", mishap]).current_dir(broker.path("data"));
        assert!(shell.status().unwrap().success());

        // The gap must outlive a broker that ends as soon as it has made new files.
        broker.start();
        until("the store has its files again", || {
            broker.path("data/queues.d/queues.sqlite").exists()
        });
        broker.end(Signal::KILL);
        broker.start();
        broker.emit("on_stream_start", "work", json!({"n": 2}));
        until(
            &format!("the observer has the gap after `{mishap}`"),
            || story(&broker.observed("work", "audit", 1)).contains("[store_damaged null]"),
        );
    }
}

#[test]
fn a_store_that_cannot_open_is_shown_before_any_profile_has_a_queue() {
    let mut broker = Broker::configured(
        "plugins: {audit: {builtin: jsonl, delivery: durable}}\n\
         profiles: {'*': {plugins: [audit]}}",
    );
    let obstacle = broker.path("data/queues.d/queues.sqlite");
    std::fs::create_dir_all(&obstacle).unwrap();
    broker.spawn();
    until("status shows the store", || {
        broker.status()["problems"][0]["part"] == "store"
    });
    assert_eq!(broker.status()["ready"], false);
    std::fs::remove_dir(obstacle).unwrap();
    broker.succeeds(&["status", "--wait", "60s"]);
}
