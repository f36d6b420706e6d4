//! Tests of a broker whose home disappears, whose log is not read, or whose neighbours end while it
//! is away. The simulation combines these faults with many more.

use std::{fs, io::Write, process::Stdio, time::Duration};

use futures::{StreamExt, stream};
use hookwire_proto::v1::{
    Entry, Event, PublishRequest, Source, entry, gateway_service_client::GatewayServiceClient,
};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{losses::story, support::*};

const AUDITED: &str = "plugins: {audit: {builtin: jsonl}}\n\
    profiles: {work: {plugins: [audit]}}\n\
    listen: {http: '127.0.0.1:0'}\n\
    limits: {drain: 200ms}\n";

fn close_reasons(broker: &Broker) -> Vec<Value> {
    let mut lines = broker.lines("work", "audit", "events.jsonl");
    lines.retain(|line| line["hook"] == "on_session_end");
    column(&lines, "/close_reason")
}

#[test]
fn sockets_that_are_deleted_are_made_again_and_the_home_stays_locked() {
    let broker = Broker::ready(AUDITED);
    fs::remove_dir_all(broker.path("run")).unwrap();
    broker.succeeds(&["status", "--wait", "60s"]);
    assert!(broker.fails(&["serve"]).contains("already running"));

    // A plugin that restarts needs its socket too.
    signal(broker.plugin_pid("work", "audit"), Signal::KILL);
    broker.emit("on_stream_start", "work", json!({"n": 1}));
    assert_eq!(story(&broker.observed("work", "audit", 1)), "1");
}

#[test]
fn a_ledger_that_cannot_be_written_shows_until_it_can_and_then_still_gives_its_gap() {
    let mut broker = Broker::ready(AUDITED);
    let folder = broker.path("data/ledger.d");
    // The broker may make the folder again before the file is in its place.
    until("a file is in the folder's place", || {
        fs::remove_dir_all(&folder).is_ok() && fs::write(&folder, "").is_ok()
    });
    until("the broker is not ready", || {
        broker.get("/readyz").starts_with("HTTP/1.1 503")
    });
    assert_eq!(broker.status()["problems"][0]["part"], "ledger");
    assert!(broker.get("/healthz").starts_with("HTTP/1.1 200"));
    broker.emit("on_stream_start", "work", json!({"n": 1}));
    broker.observed("work", "audit", 1);

    fs::remove_file(&folder).unwrap();
    broker.succeeds(&["status", "--wait", "60s"]);
    broker.end(Signal::KILL);
    broker.start();
    let lines = broker.observed("work", "audit", 2);
    assert_eq!(story(&lines), "1 [broker_restart null]");
}

#[test]
fn a_broker_that_can_write_no_file_decides_and_its_crash_leaves_a_gap() {
    let config = "plugins:
  audit: {builtin: jsonl, config: {path: /dev/null}}
  rules: {builtin: policy, config: {rules: [{when: 'true', block: No.}]}}
profiles: {work: {plugins: [audit, rules]}}\n";
    let mut broker = Broker::configured(config);
    let mut limited = std::process::Command::new("sh");
    limited
        .args(["-c", r#"ulimit -f 0; exec "$0" serve"#, HOOKWIRE])
        .env("HOOKWIRE_HOME", broker.home.path())
        .stderr(Stdio::null());
    let running = Running(limited.spawn().unwrap());
    until("the broker listens", || {
        broker.home.socket("admin").exists()
    });
    until("the guard has started", || {
        broker.plugin("work", "rules")["state"] == "ready"
    });
    assert_eq!(broker.call("work", json!({}))["message"], "No.");
    until("the ledger's problem shows", || {
        broker.status()["problems"].to_string().contains("ledger.d")
    });

    drop(running);
    broker.configure(AUDITED);
    broker.start();
    let lines = broker.observed("work", "audit", 1);
    assert_eq!(lines[0]["gap"]["reason"], "broker_restart");
}

#[test]
fn status_says_that_a_broker_is_stopping_while_it_waits_for_a_frozen_observer() {
    let broker = Broker::ready(&AUDITED.replace("200ms", "10min"));
    let observer = broker.plugin_pid("work", "audit");
    signal(observer, Signal::STOP);
    broker.emit("on_stream_start", "work", json!({}));
    signal(broker.pid(), Signal::TERM);
    broker.logs(&["draining"]);
    until("status says so", || {
        let status = broker.succeeds(&["status"]);
        status.contains("Not ready because the broker is stopping.")
    });
    assert_eq!(broker.status()["problems"][0]["part"], "shutdown");
    signal(observer, Signal::CONT);
}

#[test]
fn sigterm_ends_a_broker_whose_log_nobody_reads() {
    let broker = Broker::configured(AUDITED);
    let (_reader, mut writer) = std::io::pipe().unwrap();
    rustix::io::ioctl_fionbio(&writer, true).unwrap();
    while writer.write(&[0]).is_ok() {}
    rustix::io::ioctl_fionbio(&writer, false).unwrap();
    let mut command = broker.command(&["serve"]);
    command.env("HOOKWIRE_LOG", "trace");
    command.stdout(writer.try_clone().unwrap()).stderr(writer);
    let mut running = Running(command.spawn().unwrap());
    broker.succeeds(&["status", "--wait", "60s"]);

    until("the log's buffer is full", || {
        broker.status()["dropped_log_lines"] != 0
    });
    signal(running.0.id(), Signal::TERM);
    until("the broker ends", || !is_running(running.0.id()));
    assert!(running.0.wait().unwrap().success());
}

#[tokio::test(flavor = "multi_thread")]
async fn the_turns_of_hosts_that_end_while_the_broker_is_away_are_closed_and_no_other() {
    let mut broker = Broker::ready(AUDITED);
    let mut gateways = Vec::new();
    for session in ["leaves", "dies", "lives"] {
        let gateway = broker.gateway().await;
        let ids = json!({"session_id": session, "turn_id": "t"});
        fire(&gateway, "pre_llm_call", "work", ids).await;
        assert!(gateway.flush(PATIENCE).await);
        gateways.push(gateway);
    }
    broker.end(Signal::TERM);
    let _lives = gateways.pop();
    gateways[0].close(Duration::ZERO).await;
    drop(gateways);

    // The ledger's notes must outlast a second restart too.
    broker.start();
    until("one turn is closed", || !close_reasons(&broker).is_empty());
    broker.end(Signal::TERM);
    broker.start();
    until("two turns are closed", || close_reasons(&broker).len() >= 2);
    assert_eq!(close_reasons(&broker), ["source_closed", "source_lost"]);
    let lines = broker.lines("work", "audit", "events.jsonl");
    let of_the_living = lines.iter().filter(|line| line["session_id"] == "lives");
    assert_eq!(of_the_living.count(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn entries_that_a_source_leaves_out_become_a_gap() {
    let broker = Broker::ready(AUDITED);
    let batch = |number: u64| {
        let mut event = Event::new("on_stream_start", "work");
        event.payload.insert("n".into(), number.to_string().into());
        PublishRequest {
            source: Some(Source {
                id: "careless".into(),
                ..Source::default()
            }),
            first_sequence: number,
            entries: vec![Entry {
                entry: Some(entry::Entry::Event(event)),
            }],
            ..PublishRequest::default()
        }
    };
    let channel = broker.home.connection("gateway").dial().await.unwrap();
    let batches = stream::iter([1, 2, 5, 6].map(batch));
    let published = GatewayServiceClient::new(channel).publish(batches).await;
    assert_eq!(published.unwrap().into_inner().count().await, 4);
    let lines = broker.observed("work", "audit", 5);
    assert_eq!(story(&lines[..5]), "1 2 [source_loss null] 5 6");
}
