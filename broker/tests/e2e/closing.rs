//! Tests that every turn and session that opened is closed exactly once, also when its source or
//! the broker goes away.

use std::{collections::BTreeMap, fs};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

const AUDITED: &str =
    "plugins: {audit: {builtin: jsonl}}\nprofiles: {'*': {plugins: [audit]}, work: }\n";

/// The closing events of each session, in words. A synthetic one has its reason and its true flags.
fn closes(lines: &[Value]) -> BTreeMap<String, String> {
    let mut sessions = BTreeMap::<_, String>::new();
    for line in lines {
        let word = match line["hook"].as_str() {
            Some("pre_llm_call") => "turn",
            Some("post_llm_call") => "answer",
            Some("on_session_end") => "end",
            Some("on_session_finalize") => "finalize",
            _ => continue,
        };
        let flags = ["failed", "interrupted", "completed"]
            .into_iter()
            .filter(|flag| line["payload"][flag] == true);
        let how = line["close_reason"].as_str().map(|reason| {
            format!(
                "({})",
                [reason]
                    .into_iter()
                    .chain(flags)
                    .collect::<Vec<_>>()
                    .join(" ")
            )
        });
        assert!(
            line["late"].is_null() && how.is_some() == (line["synthetic"] == true),
            "{line}"
        );
        *sessions
            .entry(line["session_id"].as_str().unwrap().to_owned())
            .or_default() += &format!("{word}{} ", how.unwrap_or_default());
    }
    sessions
}

#[test]
fn in_every_recording_each_turn_and_session_closes_once_with_or_without_turn_ids() {
    let proper = "turn answer end finalize ";
    let abandoned = "turn answer end finalize(source_closed) ";
    let failed = "turn answer(api_error failed) end(api_error failed) finalize";
    let failed_cli = format!("{failed} ");
    let failed_api = format!("{failed}(source_closed) ");
    let killed =
        "turn answer(source_closed failed) end(source_closed failed) finalize(source_closed) ";
    let twice = format!("turn answer end {abandoned}");
    let recordings = [
        ("approval", vec![proper]),
        ("delegate", vec![proper, abandoned, abandoned]),
        ("execute-code", vec![proper]),
        (
            "gateway",
            [vec![abandoned; 8], vec![&twice, &failed_api]].concat(),
        ),
        ("http-400", vec![&failed_cli]),
        (
            "interrupt",
            vec!["turn answer(no_answer interrupted) end finalize "],
        ),
        ("kanban", vec![proper]),
        ("kill9", vec![killed]),
        ("long", vec![proper]),
        ("oneshot", vec![abandoned]),
        ("retry-exhaustion", vec![&failed_cli]),
        ("tools", vec![proper]),
    ];
    assert_eq!(
        fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/recordings"))
            .unwrap()
            .count(),
        recordings.len()
    );
    let broker = Broker::ready(&AUDITED.replace(
        "jsonl",
        "jsonl, shared: true, fields: [failed, interrupted, completed]",
    ));
    for ((name, wanted), has_ids) in recordings
        .iter()
        .flat_map(|recording| [(recording, true), (recording, false)])
    {
        let mut events = recording(name).1;
        let mut profiles = Vec::new();
        for event in &mut events {
            profiles.push(format!(
                "{name}-{has_ids}-{}",
                event["profile"].as_str().unwrap()
            ));
            event["profile"] = json!(profiles.last());
            event["payload"]
                .as_object_mut()
                .unwrap()
                .retain(|field, _| has_ids || field != "turn_id");
        }
        fs::write(
            broker.path("in.jsonl"),
            events
                .iter()
                .map(|event| format!("{event}\n"))
                .collect::<String>(),
        )
        .unwrap();
        broker.succeeds(&["replay", "in.jsonl"]);
        profiles.sort();
        profiles.dedup();
        let mut found: Vec<_> = profiles
            .iter()
            .flat_map(|profile| closes(&broker.observed(profile, "audit", 1)).into_values())
            .collect();
        let mut wanted = wanted.clone();
        found.sort();
        wanted.sort();
        assert_eq!(found, wanted, "{name}, with turn ids: {has_ids}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_abandoned_session_of_three_turns_gets_one_close_and_emit_opens_nothing() {
    let broker = Broker::ready(&format!("{AUDITED}closing: {{idle_session: 3s}}"));
    broker.emit(
        "pre_llm_call",
        "work",
        json!({"session_id": "trial", "turn_id": "t"}),
    );
    let gateway = broker.gateway().await;
    for (turn, hook) in ["1", "2", "3"].into_iter().flat_map(|turn| {
        ["pre_llm_call", "post_llm_call", "on_session_end"].map(|hook| (turn, hook))
    }) {
        fire(
            &gateway,
            hook,
            "work",
            json!({"session_id": "s", "turn_id": turn}),
        )
        .await;
    }
    broker.observed("work", "audit", 11);
    assert!(gateway.close(PATIENCE).await);
    let closes = closes(&broker.observed("work", "audit", 11));
    assert_eq!(
        [&closes["s"], &closes["trial"]],
        [&("turn answer end ".repeat(3) + "finalize(idle) "), "turn "]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_turn_that_spans_a_restart_of_the_broker_is_closed_when_its_source_dies() {
    let mut broker = Broker::ready(AUDITED);
    let gateway = broker.gateway().await;
    fire(
        &gateway,
        "pre_llm_call",
        "work",
        json!({"session_id": "s", "turn_id": "t", "model": "m"}),
    )
    .await;
    assert!(gateway.flush(PATIENCE).await);
    broker.end(Signal::TERM);
    broker.start();
    fire(&gateway, "on_stream_start", "work", json!({})).await;
    assert!(gateway.flush(PATIENCE).await);
    drop(gateway);

    let lines = broker.observed("work", "audit", 6);
    assert_eq!(
        (
            &lines[2]["gap"]["reason"],
            &lines[2]["gap"]["count"],
            &lines[3]["payload"]["model"]
        ),
        (&json!("source_lost"), &Value::Null, &json!("m"))
    );
    assert_eq!(
        closes(&lines)["s"],
        "turn answer(source_lost failed) end(source_lost failed) finalize(source_lost) "
    );
}

#[test]
fn a_plugin_that_hears_only_closes_gets_the_synthetic_ones_even_as_a_tracker() {
    let broker = Broker::ready(
        "plugins:
  audit: {builtin: jsonl, hooks: {post_llm_call: observe}}
  guard: {command: ['${SCRIPTED}'], hooks: {pre_verify: veto, on_session_end: track}}
profiles: {default: {plugins: [audit]}, alpha: {plugins: [guard]}, beta: {plugins: [guard]}}",
    );
    broker.succeeds(&["replay", &recording("http-400").0]);
    let answer = &broker.observed("default", "audit", 1)[0]["payload"];
    assert!(
        answer["error"]
            .as_str()
            .unwrap()
            .starts_with("BadRequestError: ")
            && answer["user_message"].as_str() > Some("")
    );
    broker.succeeds(&["replay", &recording("gateway").0]);
    assert_eq!(
        column(&broker.observed("beta", "guard", 1), "/session_id"),
        ["s3-beta"]
    );
    assert_eq!(broker.plugin("alpha", "guard")["hooks"][1]["observed"], 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stopping_broker_closes_the_turns_of_a_source_that_has_just_died() {
    let mut broker = Broker::ready(AUDITED);
    let gateway = broker.gateway().await;
    fire(
        &gateway,
        "pre_llm_call",
        "work",
        json!({"session_id": "s", "turn_id": "t"}),
    )
    .await;
    assert!(gateway.flush(PATIENCE).await);
    drop(gateway);
    until("the broker sees it hang up", || {
        broker.log().contains("hung up")
    });
    broker.end(Signal::TERM);
    let closes = closes(&broker.lines("work", "audit", "events.jsonl"));
    assert_eq!(
        closes["s"],
        "turn answer(source_lost failed) end(source_lost failed) finalize(source_lost) "
    );
}
