//! Checks what is counted, with a clock that the tests move.

use std::{
    fs,
    sync::atomic::{AtomicI64, Ordering::Relaxed},
};

use hookwire_sdk::{Harness, proto::v1::Verdict};
use serde_json::json;
use tempfile::TempDir;
use tokio::task::JoinSet;

use super::*;

const HOUR: i64 = 3_600_000;

struct Rig {
    folder: TempDir,
    now: Arc<AtomicI64>,
}

impl Rig {
    fn new() -> Self {
        Self {
            folder: tempfile::tempdir().unwrap(),
            now: Arc::default(),
        }
    }

    /// Returns a plugin as a new process would have it.
    fn start(&self, limits: Value) -> Harness {
        let now = Arc::clone(&self.now);
        let prices = json!({"small": {"input": 1, "output": 2, "cache_read": 0.5}});
        Harness::new(plugin_with_clock(move || now.load(Relaxed)))
            .config(json!({"limits": limits, "prices": prices}))
            .data_dir(self.folder.path())
    }
}

async fn call(harness: &Harness, session: &str, turn: &str, tool: &str, args: &str) -> Verdict {
    let ids = format!(r#""session_id": "{session}", "turn_id": "{turn}""#);
    let payload = format!(r#"{{{ids}, "tool_name": "{tool}", "args": {args}}}"#);
    harness
        .decide("pre_tool_call", payload)
        .await
        .unwrap()
        .verdict()
}

/// Makes a model request, and reports its usage if it is allowed.
async fn request(harness: &Harness, sender: &str, model: &str) -> Answer {
    let usage = json!({
        "input_tokens": 100_000,
        "cache_read_tokens": 200_000,
        "output_tokens": 50_000,
        "reasoning_tokens": 9,
        "cache_write_tokens": null,
    });
    let payload = json!({"sender_id": sender, "model": model, "request": {}, "usage": usage});
    let answer = harness.decide("llm_request", &payload).await.unwrap();
    if answer.verdict() != Verdict::Block {
        let tracked = harness.decide("post_api_request", payload).await;
        assert_eq!(tracked.unwrap(), Answer::allow());
    }
    answer
}

#[tokio::test]
async fn calls_are_counted_by_tool_and_session_and_a_blocked_one_is_not() {
    let rig = Rig::new();
    let limit = |max| json!({"count": "calls", "tools": ["term*"], "per": "session", "max": max});
    let harness = rig.start(json!([limit(2)]));
    for (session, tool, verdict) in [
        ("a", "terminal", Verdict::Allow),
        ("a", "read_file", Verdict::Allow),
        ("a", "terminal", Verdict::Allow),
        ("a", "terminal", Verdict::Block),
        ("a", "read_file", Verdict::Allow),
        ("b", "terminal", Verdict::Allow),
    ] {
        assert_eq!(call(&harness, session, "t", tool, "{}").await, verdict);
    }

    let other = json!({"count": "repeats", "per": "turn", "max": 9});
    let raised = rig.start(json!([other, limit(3)]));
    assert_eq!(
        call(&raised, "a", "t", "terminal", "{}").await,
        Verdict::Allow
    );
    assert_eq!(
        call(&raised, "a", "t", "terminal", "{}").await,
        Verdict::Block
    );
}

#[tokio::test]
async fn a_repeat_is_the_same_tool_with_the_same_arguments_in_any_order() {
    let rig = Rig::new();
    let harness = rig.start(json!([{"count": "repeats", "per": "turn", "max": 1}]));
    for (turn, tool, args, verdict) in [
        ("1", "a", r#"{"x": 1, "y": 2}"#, Verdict::Allow),
        ("1", "a", r#"{"x": 1, "y": 3}"#, Verdict::Allow),
        ("1", "b", r#"{"x": 1, "y": 2}"#, Verdict::Allow),
        ("1", "a", r#"{"y":2,"x":1}"#, Verdict::Block),
        ("2", "a", r#"{"x": 1, "y": 2}"#, Verdict::Allow),
    ] {
        assert_eq!(
            call(&harness, "s", turn, tool, args).await,
            verdict,
            "{args}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn parallel_calls_in_two_processes_are_counted_exactly() {
    let rig = Rig::new();
    let limits = json!([{"count": "calls", "per": "profile", "max": 25}]);
    let processes = [(); 2].map(|()| Arc::new(rig.start(limits.clone())));
    let mut calls = JoinSet::new();
    for harness in processes.into_iter().cycle().take(80) {
        calls.spawn(async move { call(&harness, "s", "t", "a", "{}").await });
    }
    let verdicts = calls.join_all().await;
    assert_eq!(
        verdicts.iter().filter(|it| **it == Verdict::Allow).count(),
        25
    );
}

#[tokio::test]
async fn tokens_stop_the_next_request_until_they_leave_the_window() {
    let rig = Rig::new();
    let limit = json!({"count": "tokens", "per": "profile", "within": "24h", "max": 700_000});
    let harness = rig.start(json!([limit]));
    for (now, verdict) in [
        (0, Verdict::Allow),
        (10 * HOUR, Verdict::Allow),
        (24 * HOUR - 1, Verdict::Block),
        (24 * HOUR, Verdict::Allow),
        (33 * HOUR, Verdict::Block),
        (99 * HOUR, Verdict::Allow),
        (99 * HOUR, Verdict::Allow),
    ] {
        rig.now.store(now, Relaxed);
        assert_eq!(
            request(&harness, "a", "small").await.verdict(),
            verdict,
            "{now}"
        );
    }
}

#[tokio::test]
async fn cost_asks_and_then_blocks_each_sender_by_itself() {
    let rig = Rig::new();
    // Each request costs $0.30.
    let harness = rig.start(json!([
        {"count": "cost", "per": "sender", "max": 0.6, "then": "ask"},
        {"count": "cost", "per": "sender", "max": 0.9, "name": "hard"},
    ]));
    for rule in ["", "", "cost-per-sender", "hard"] {
        assert_eq!(request(&harness, "a", "small").await.rule(), rule);
    }
    assert_eq!(request(&harness, "b", "small").await, Answer::allow());
    assert_eq!(harness.problem(), None);

    assert_eq!(request(&harness, "b", "large").await, Answer::allow());
    assert!(harness.problem().unwrap().ends_with("`prices`: large"));
}

#[tokio::test]
async fn counts_that_cannot_be_read_fail_the_call_until_the_file_is_deleted() {
    let rig = Rig::new();
    let path = rig.folder.path().join(FILE_NAME);
    let later = rusqlite::Connection::open(&path).unwrap();
    later.pragma_update(None, "user_version", 2).unwrap();
    drop(later);

    let harness = rig.start(json!([{"count": "calls", "per": "profile", "max": 1}]));
    let error = harness.decide("pre_tool_call", "{}").await.unwrap_err();
    assert!(error.to_string().contains("later version"), "{error}");
    assert!(harness.problem().is_some());
    for _ in 0..2 {
        fs::remove_file(&path).unwrap();
        assert_eq!(call(&harness, "s", "t", "a", "{}").await, Verdict::Allow);
        assert_eq!(call(&harness, "s", "t", "a", "{}").await, Verdict::Block);
    }
    assert_eq!(harness.problem(), None);
}

#[test]
fn a_limit_that_makes_no_sense_is_a_mistake() {
    for (limit, key) in [
        (json!({"count": "call", "per": "turn", "max": 1}), "count"),
        (json!({"count": "calls", "per": "turn", "max": -1}), "max"),
        (json!({"count": "calls", "per": "turn", "max": 1.5}), "max"),
        (
            json!({"count": "calls", "per": "turn", "max": 1, "within": "0s"}),
            "within",
        ),
        (
            json!({"count": "calls", "per": "turn", "max": 1, "tools": ["a.*"]}),
            "tools",
        ),
        (
            json!({"count": "cost", "per": "turn", "max": 1, "tools": ["a"]}),
            "tools",
        ),
    ] {
        let mistakes = review(&json!({"limits": [limit]})).unwrap_err();
        assert_eq!(mistakes[0].pointer, format!("/limits/0/{key}"));
    }
}
