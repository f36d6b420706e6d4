//! Tests that a gateway without a broker follows its own true plan, or else fails closed.

use std::fs;

use hookwire_sdk::{Connection, Gateway, Home, gateway::saved_plan};
use rustix::process::Signal;
use serde_json::json;

use crate::support::*;

const UNGUARDED: &str = "profiles: {work: }";
const TOKENS: [&str; 2] = [
    "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa",
    "bbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbb",
];

async fn connect(home: &Home) -> Gateway {
    Gateway::builder(home.clone()).connect().await
}

async fn blocks(gateway: &Gateway, hook: &str, profile: &str) -> bool {
    fire(gateway, hook, profile, json!({})).await.is_block()
}

fn is_saved(home: &Home) -> bool {
    matches!(saved_plan::load(home), Ok(Some(_)))
}

#[test]
fn a_plan_that_cannot_be_saved_fails_a_reload_and_the_broker_recovers_by_itself() {
    let broker = Broker::ready(UNGUARDED);
    let before = saved_plan::load(&broker.home).unwrap();
    let file = broker.path("data/plan.pb");
    until("a folder is in the file's place", || {
        fs::remove_file(&file).is_ok() && fs::create_dir(&file).is_ok()
    });

    broker.configure(&guarded("", "config: {block: 'No.'}"));
    assert!(broker.fails(&["reload"]).contains("plan cannot be saved"));
    assert_eq!(broker.call("work", json!({}))["verdict"], "allow");
    broker.logs(&["saved plan", "cannot be written"]);
    broker.fails(&["status", "--wait", "1ms"]);

    fs::remove_dir(&file).unwrap();
    broker.succeeds(&["status", "--wait", "60s"]);
    assert_eq!(saved_plan::load(&broker.home).unwrap(), before);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_damaged_plan_blocks_every_hook_that_may_have_a_guard_until_a_true_one_is_saved() {
    let mut broker = Broker::ready(UNGUARDED);
    broker.end(Signal::TERM);
    let plan = saved_plan::load(&broker.home).unwrap().unwrap();
    let file = broker.path("data/plan.pb");
    let mut bytes = fs::read(&file).unwrap();
    let name = bytes.windows(4).position(|bytes| bytes == b"work").unwrap();
    bytes[name] = b'f';
    fs::write(&file, bytes).unwrap();

    let gateway = broker.gateway().await;
    assert!(gateway.plan().is_none());
    for hook in ["pre_tool_call", "transform_llm_output", "llm_request"] {
        assert!(blocks(&gateway, hook, "work").await, "{hook}");
    }
    assert!(!blocks(&gateway, "pre_llm_call", "work").await);

    saved_plan::save(&broker.home, &plan).unwrap();
    until("the gateway reads the plan", || gateway.plan().is_some());
    assert!(!blocks(&gateway, "pre_tool_call", "work").await);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_home_that_never_had_a_plan_withholds_what_redact_would_see() {
    let broker = Broker::configured("");
    assert!(blocks(&broker.gateway().await, "transform_tool_result", "work").await);
}

#[tokio::test(flavor = "multi_thread")]
async fn remote_gateways_in_one_home_each_keep_and_repair_their_own_plan() {
    let [a, b] = TOKENS;
    let mut broker = Broker::ready(&format!(
        "budgets: {{transform_tool_result: 100ms}}
listen: {{gateway: {{address: '127.0.0.1:0', tokens: [{{token: {a}, profiles: [a]}}, {{token: {b}, profiles: [b]}}]}}}}
plugins: {{redact: {{builtin: redact}}}}
profiles: {{a: {{plugins: [redact]}}, b: }}"
    ));
    let shared = Home::at(broker.path("remote")).unwrap();
    let address = broker.listener("gateway");
    let [a, b] =
        TOKENS.map(|token| shared.with_remote("gateway", Connection::new(&address, token)));

    let first = connect(&a).await;
    until("the first plan is saved", || is_saved(&a));
    fs::remove_dir_all(shared.data_dir().join("plans.d")).unwrap();
    until("the first plan is saved again", || is_saved(&a));
    drop(first);
    let second = connect(&b).await;
    until("the second plan is saved", || is_saved(&b));
    drop(second);
    broker.end(Signal::KILL);

    let decision = fire(&connect(&a).await, "transform_tool_result", "a", json!({})).await;
    assert_eq!(decision.decided_by, "redact");
    assert!(!blocks(&connect(&b).await, "transform_tool_result", "b").await);
}

/// Opening a named pipe blocks until it has a writer, as a stalled disk does.
#[tokio::test]
async fn a_stalled_disk_delays_no_decision() {
    let broker = Broker::ready(&guarded("deadline: 20s", "config: {block: 'Judged.'}"));
    let home = Home::at(broker.path("other")).unwrap();
    Home::create_private(&home.data_dir()).unwrap();
    std::os::unix::fs::symlink(broker.home.run_dir(), home.run_dir()).unwrap();
    let pipe = home.data_dir().join("plan.pb");
    let made = std::process::Command::new("mkfifo").arg(&pipe).status();
    assert!(made.unwrap().success());

    let gateway = connect(&home).await;
    let decision = call(&gateway, "work", json!({})).await;
    drop(gateway);
    // This lets the read go, so that the runtime can end.
    drop(fs::File::options().write(true).open(&pipe).unwrap());
    assert_eq!(decision.message, "Judged.");
}
