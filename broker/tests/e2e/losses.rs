//! Tests that whatever an observer loses becomes a gap.

use std::{fs, time::Duration};

use hookwire_sdk::{Connection, Gateway, Home, gateway::loss_note};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

const AUDITED: &str = "plugins: {audit: {builtin: jsonl}}\n\
    profiles: {work: {plugins: [audit]}}\n\
    limits: {drain: 200ms}";

/// Each event's `n`, and each gap's reason and count.
pub(crate) fn story(lines: &[Value]) -> String {
    let word = |line: &Value| match line["gap"]["reason"].as_str() {
        Some(reason) => format!("[{reason} {}]", line["gap"]["count"]),
        None => line["payload"]["n"].to_string(),
    };
    lines.iter().map(word).collect::<Vec<_>>().join(" ")
}

fn emit(broker: &Broker, numbers: std::ops::Range<u32>) {
    for n in numbers {
        broker.emit("on_stream_start", "work", json!({"n": n}));
    }
}

#[test]
fn events_sent_while_a_plugin_is_redeployed_arrive_in_order_afterwards() {
    let broker = Broker::ready(AUDITED);
    emit(&broker, 0..2);
    broker.observed("work", "audit", 2);
    let observer = broker.plugin_pid("work", "audit");
    signal(observer, Signal::STOP);
    emit(&broker, 2..5);
    signal(observer, Signal::KILL);
    emit(&broker, 5..7);
    assert_eq!(story(&broker.observed("work", "audit", 7)), "0 1 2 3 4 5 6");
}

#[test]
fn a_broker_that_was_killed_or_stopped_with_a_backlog_leaves_a_gap_and_a_clean_one_none() {
    let mut broker = Broker::ready(&AUDITED.replace(
        "builtin: jsonl",
        "command: ['${SCRIPTED}'], hooks: {'*': observe}",
    ));
    for (n, end) in [(0, Signal::TERM), (1, Signal::KILL)] {
        emit(&broker, n..n + 1);
        broker.observed("work", "audit", n as usize + 1);
        broker.end(end);
        broker.start();
    }
    broker.observed("work", "audit", 3);
    broker.emit("on_stream_start", "work", json!({"wedge": true}));
    emit(&broker, 2..4);
    broker.end(Signal::TERM);
    broker.start();
    emit(&broker, 4..5);
    assert_eq!(
        story(&broker.observed("work", "audit", 5)),
        "0 1 [broker_restart null] [broker_restart 3] 4"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_worker_that_exits_while_the_broker_is_down_leaves_a_gap() {
    let mut broker = Broker::ready(AUDITED);
    broker.end(Signal::TERM);
    let orderly = broker.gateway().await;
    let abrupt = broker.gateway().await;
    let surviving = broker.gateway().await;
    for (n, gateway) in [&orderly, &orderly, &abrupt, &surviving]
        .into_iter()
        .enumerate()
    {
        fire(gateway, "on_session_end", "work", json!({"n": n})).await;
    }
    assert!(!orderly.close(Duration::ZERO).await);
    drop((orderly, abrupt));
    broker.start();
    let mut words: Vec<_> = broker
        .observed("work", "audit", 3)
        .chunks(1)
        .map(story)
        .collect();
    words.sort();
    assert_eq!(words, ["3", "[source_unsent 2]", "[source_unsent null]"]);
    assert!(surviving.close(PATIENCE).await);
    drop(surviving);
    broker.end(Signal::TERM);
    loss_note::collect(&broker.home, |left| panic!("{left:?}")).unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_token_flood_drops_only_in_its_own_queue_and_profile_and_closing_events_arrive() {
    let broker = Broker::ready(
        "plugins:
  small: {builtin: jsonl, shared: true, queue: {events: 100}, hooks: &hooks {'*': observe, on_stream_delta: observe}}
  roomy: {builtin: jsonl, hooks: *hooks}
profiles: {work: {plugins: [small, roomy]}, calm: {plugins: [small]}}",
    );
    let gateway = broker.gateway().await;
    let observer = broker.plugin_pid("work", "small");
    signal(observer, Signal::STOP);
    for n in 0..4000 {
        fire(
            &gateway,
            if n % 1000 == 999 {
                "on_session_end"
            } else {
                "on_stream_delta"
            },
            "work",
            json!({"n": n}),
        )
        .await;
        if n % 100 == 0 {
            fire(&gateway, "on_stream_delta", "calm", json!({"n": n})).await;
        }
    }
    assert!(gateway.flush(PATIENCE).await);
    signal(observer, Signal::CONT);

    let flooded = broker.observed("work", "small", 1);
    assert_eq!(
        flooded
            .iter()
            .filter(|line| line["hook"] == "on_session_end")
            .count(),
        4
    );
    assert_eq!(
        flooded
            .iter()
            .map(|line| line["gap"]["count"].as_u64().unwrap_or(1))
            .sum::<u64>(),
        4000
    );
    assert!(story(&flooded).ends_with("] 3999"));
    assert_eq!(
        (
            broker.observed("work", "roomy", 4000).len(),
            broker.observed("calm", "small", 40).len()
        ),
        (4000, 40)
    );
    assert_eq!(broker.plugin("calm", "small")["dropped"], 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_remote_gateway_reports_what_those_before_it_could_not_send() {
    const TOKEN: &str = "the-token-of-the-gateway";
    let mut broker = Broker::ready(AUDITED);
    // Unlike a port, the socket is sure to be the next broker's too.
    let address = broker.home.target("gateway");
    let remote = Home::at(broker.path("remote")).unwrap();
    let connect = |token: &str| {
        let home = remote.with_remote("gateway", Connection::new(&address, token));
        Gateway::builder(home).connect()
    };
    let files = || fs::read_dir(remote.data_dir().join("ledger.d")).unwrap();

    broker.end(Signal::TERM);
    for token in [TOKEN, "a-token-for-another-broker"] {
        let gateway = connect(token).await;
        for n in 0..2 {
            fire(&gateway, "on_stream_start", "work", json!({"n": n})).await;
        }
        assert!(!gateway.close(Duration::ZERO).await);
    }
    let mut left = files().map(|file| fs::File::open(file.unwrap().path()).unwrap());
    left.try_for_each(|file| file.lock()).unwrap();
    broker.start();

    let next = connect(TOKEN).await;
    assert_eq!(
        story(&broker.observed("work", "audit", 1)),
        "[source_unsent 2]"
    );
    assert!(next.close(PATIENCE).await);
    drop(next);
    broker.end(Signal::TERM);
    let mut others = 0;
    loss_note::collect(&remote, |_| others += 1).unwrap();
    assert_eq!(others, 1);
}

#[test]
fn a_damaged_ledger_gives_each_unlisted_profile_one_gap_even_after_another_restart() {
    let mut broker = Broker::ready(&AUDITED.replace("work:", "'*':"));
    let send = |broker: &Broker, profile: &str, n: usize| {
        broker.emit("on_stream_start", profile, json!({"n": n}));
        until("the event is observed", || {
            let lines = broker.lines(profile, "audit", "events.jsonl");
            lines.last().is_some_and(|last| last["payload"]["n"] == n)
        });
        story(&broker.observed(profile, "audit", 1))
    };
    broker.end(Signal::KILL);
    fs::write(broker.path("data/ledger.d/broker"), "damaged").unwrap();
    broker.start();
    assert_eq!(send(&broker, "early", 0), "[broker_restart null] 0");

    broker.end(Signal::TERM);
    broker.start();
    assert_eq!(send(&broker, "early", 1), "[broker_restart null] 0 1");
    assert_eq!(send(&broker, "late", 0), "[broker_restart null] 0");
}
