//! Tests brokers that share their durable queues on NATS, while brokers and NATS servers fail.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, future::join_all};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{nats_server::NatsServer, support::*, tcp::certify};

fn config(url: &str, keys: &str) -> String {
    format!(
        "plugins:
  audit: {{builtin: jsonl, delivery: durable, capture: redacted}}
  local: {{builtin: jsonl}}
  guard: {{command: ['${{SCRIPTED}}'], config: {{block: No.}}, hooks: {{pre_tool_call: {{role: veto, deadline: 30s}}}}}}
profiles: {{'*': {{plugins: [audit]}}, work: {{plugins: [guard, local]}}}}
store: {{nats: {{url: '{url}', {keys}}}}}"
    )
}

/// Starts a broker that may never be ready, because it cannot use NATS.
fn spawned(config: &str) -> Broker {
    let mut broker = Broker::configured(config);
    broker.spawn();
    broker
}

fn audited(broker: &Broker, profile: &str) -> Vec<Value> {
    broker.lines(profile, "audit", "events.jsonl")
}

/// Waits until the status of the observer `audit` has these words in its detail.
fn says(broker: &Broker, words: &str) {
    until(&format!("status says {words}"), || {
        broker.plugin("work", "audit")["detail"]
            .as_str()
            .unwrap()
            .contains(words)
    });
}

#[tokio::test(flavor = "multi_thread")]
async fn killing_a_node_a_publisher_and_a_consumer_loses_no_acknowledged_event_and_keeps_each_sessions_order()
 {
    let mut nodes = NatsServer::cluster();
    let urls = nodes
        .iter()
        .map(|node| node.url.as_str())
        .collect::<Vec<_>>()
        .join(",");
    let start = |consume| {
        Broker::ready(&config(
            &urls,
            &format!("partitions: 4, consume: {consume}"),
        ))
    };
    let mut publishers = ["none"; 3].map(start);
    let mut consumers = ["0/2", "1/2"].map(start);
    let gateways = join_all(publishers.iter().map(Broker::gateway)).await;

    // By session, how many of its events have been sent, and how many of them acknowledged.
    let mut sent = BTreeMap::<String, u64>::new();
    let mut acknowledged = BTreeMap::new();
    let mut alive = 3;
    for round in 0..5 {
        for (index, gateway) in gateways[..alive].iter().enumerate() {
            for number in 0..200 {
                let parent = format!("g{index}s{}", number % 8);
                let ids = if number % 5 == 0 {
                    [format!("{parent}-sub"), parent]
                } else {
                    [parent, String::new()]
                };
                let count = sent.entry(ids[0].clone()).or_default();
                fire(
                    gateway,
                    "on_stream_start",
                    "work",
                    json!({"session_id": ids[0], "parent_session_id": ids[1], "n": count}),
                )
                .await;
                *count += 1;
            }
        }
        match round {
            1 => nodes[0].kill(),
            2 => {
                publishers[2].end(Signal::KILL);
                alive = 2;
            }
            3 => {
                consumers[0].end(Signal::KILL);
                consumers[0].start();
            }
            _ => {}
        }
        for (index, gateway) in gateways[..alive].iter().enumerate() {
            assert!(
                gateway.flush(2 * PATIENCE).await,
                "round {round}: {}",
                publishers[index].status()
            );
            acknowledged.extend(
                sent.clone()
                    .into_iter()
                    .filter(|(session, _)| session.starts_with(&format!("g{index}"))),
            );
        }
    }

    // By consumer and session, the numbers in the order in which they first came.
    let arrived = || {
        consumers.each_ref().map(|consumer| {
            let mut sessions = BTreeMap::<String, Vec<u64>>::new();
            let mut ids = BTreeSet::new();
            for line in audited(consumer, "work")
                .into_iter()
                .filter(|line| ids.insert(line["id"].to_string()))
            {
                let session = line["session_id"]
                    .as_str()
                    .unwrap_or_else(|| panic!("{line}"));
                sessions
                    .entry(session.to_owned())
                    .or_default()
                    .push(line["payload"]["n"].as_u64().unwrap());
            }
            sessions
        })
    };
    until("every acknowledged event has arrived", || {
        let arrived = arrived();
        acknowledged.iter().all(|(session, &count)| {
            arrived
                .iter()
                .filter_map(|sessions| sessions.get(session))
                .any(|numbers| numbers.len() as u64 >= count)
        })
    });
    let arrived = arrived();
    for (ours, theirs) in [(&arrived[0], &arrived[1]), (&arrived[1], &arrived[0])] {
        assert!(!ours.is_empty());
        for (session, numbers) in ours {
            assert_eq!(
                *numbers,
                Vec::from_iter(0..numbers.len() as u64),
                "{session}"
            );
            assert!(
                !theirs.contains_key(session.trim_end_matches("-sub")),
                "{session} is apart from its parent"
            );
        }
    }
    let never_killed = column(&audited(&consumers[1], "work"), "/id");
    let distinct = BTreeSet::from_iter(never_killed.iter().map(Value::to_string));
    assert_eq!(never_killed.len(), distinct.len(), "an event was repeated");
    let published = publishers[0].plugin("work", "audit");
    assert_eq!(
        [&published["kind"], &published["pid"]],
        [&json!("published"), &Value::Null]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn events_leave_redacted_and_trimmed_on_their_profiles_subjects_and_wait_for_a_first_consumer()
 {
    let server = NatsServer::start("max_payload: 65536");
    let publisher = Broker::ready(&config(&server.url, "partitions: 2, consume: none"));
    let spy = async_nats::connect(&server.url).await.unwrap();
    let mut subjects = spy.subscribe("hookwire.*.audit.*").await.unwrap();
    drop(spy.request("nobody", "".into()).await);
    let gateway = publisher.gateway().await;
    let payload = json!({"session_id": "s", "password": "hunter2", "big": "x".repeat(70_000)});
    fire(&gateway, "on_stream_start", "unlisted", payload).await;
    assert!(gateway.close(PATIENCE).await);
    let message = subjects.next().await.unwrap();
    assert!(
        message.subject.starts_with("hookwire.unlisted.audit.")
            && !String::from_utf8_lossy(&message.payload).contains("hunter2")
    );

    let consumer = Broker::ready(&config(&server.url, "partitions: 2"));
    until("it arrives", || !audited(&consumer, "unlisted").is_empty());
    let line = &audited(&consumer, "unlisted")[0];
    assert_eq!(
        [&line["omitted_fields"], &line["payload"]["password"]],
        [&json!(["big"]), &json!("[REDACTED]")]
    );
    assert!(audited(&consumer, "work").is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn while_nats_is_away_events_wait_and_nothing_else_does() {
    let mut server = NatsServer::start("");
    let broker = Broker::ready(&config(&server.url, "partitions: 2"));
    broker.logs(&["joined the fleet"]);
    server.kill();
    says(&broker, "NATS is unreachable");
    let gateway = broker.gateway().await;
    for number in 0..200 {
        assert_eq!(
            call(&gateway, "work", json!({"n": number})).await.message,
            "No."
        );
    }
    broker.observed("work", "local", 200);
    assert!(
        !gateway.flush(PATIENCE / 600).await,
        "what is not stored is not acknowledged"
    );
    server.restart();
    assert!(gateway.flush(PATIENCE).await);
    assert_eq!(
        column(&broker.observed("work", "audit", 200), "/payload/args/n"),
        Vec::from_iter((0..200).map(Value::from))
    );
    until("it is well again", || {
        broker.plugin("work", "audit")["state"] == "ready"
    });
}

#[test]
fn what_a_stopping_broker_could_not_publish_becomes_a_gap() {
    let mut server = NatsServer::start("");
    server.kill();
    let mut broker = spawned(&config(&server.url, "partitions: 2"));
    says(&broker, "cannot connect");
    broker.call("work", json!({}));
    broker.end(Signal::TERM);
    server.restart();
    broker.start();
    assert_eq!(
        column(&broker.observed("work", "audit", 1), "/gap/reason"),
        ["broker_restart"]
    );
    // The gap has been stored, so another restart brings no other.
    broker.end(Signal::TERM);
    broker.start();
    broker.emit("on_stream_start", "work", json!({}));
    let lines = broker.observed("work", "audit", 2);
    assert_eq!(lines[1]["hook"], "on_stream_start");
}

#[test]
fn a_broker_that_disagrees_on_the_partitions_says_so() {
    let server = NatsServer::start("");
    let first = Broker::ready(&config(&server.url, "partitions: 2"));
    first.logs(&["joined the fleet"]);
    says(
        &spawned(&config(&server.url, "partitions: 3")),
        "with 2 partitions, and this broker has format 1 with 3",
    );
    first.configure(&config(&server.url, "partitions: 3"));
    assert!(first.fails(&["reload"]).contains("cannot change `store`"));
    for (keys, words) in [
        ("consume: 2/2", "`0/2` and `1/2`"),
        ("partitions: 2, consume: 0/3", "at most 2"),
        ("user: a", "both"),
    ] {
        assert!(
            Broker::configured(&config(&server.url, keys))
                .fails(&["check"])
                .contains(words),
            "{keys}"
        );
    }
}

#[test]
fn it_logs_in_over_mutual_tls() {
    let files = Broker::configured("");
    certify(&files, "nats");
    let [ca, cert, key] =
        ["ca", "crt", "key"].map(|end| files.path(&format!("nats.{end}")).display().to_string());
    let tls =
        format!("tls {{cert_file: '{cert}', key_file: '{key}', ca_file: '{ca}', verify: true}}");
    let server = NatsServer::start(&format!(
        "{tls}\nauthorization {{user: fleet, password: right}}"
    ));
    let start = |password| {
        let keys = format!(
            "partitions: 1, user: fleet, password: {password}, tls: {{ca: {ca}, cert: {cert}, key: {key}}}"
        );
        spawned(&config(
            &server.url.replace("127.0.0.1", "localhost"),
            &keys,
        ))
    };
    says(&start("wrong"), "authorization violation");
    let broker = start("right");
    broker.emit("on_stream_start", "work", json!({}));
    assert_eq!(
        broker.observed("work", "audit", 1)[0]["hook"],
        "on_stream_start"
    );
}
