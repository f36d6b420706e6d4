//! `hookwire replay` with `--history`, `--config` and `--to`.

use std::fs;

use rustix::process::Signal;
use serde_json::json;

use crate::{
    history::{GUARDED, command, log, replay, until_decisions, until_stored},
    support::*,
};

const DIFF: [&str; 7] = [
    "replay",
    "--diff",
    "--history",
    "--since",
    "7d",
    "--config",
    "new.yaml",
];

fn write_new_config(broker: &Broker) {
    let present = fs::read_to_string(broker.home.config_file()).unwrap();
    let new = present.replace("push", "deploy").replace("home: ", "'*': ");
    fs::write(broker.path("new.yaml"), new).unwrap();
}

#[test]
fn a_new_configuration_is_tried_on_the_history_without_the_running_broker() {
    let mut broker = Broker::ready(GUARDED);
    let mut old = command("work", "s", "deploy long ago");
    old["time"] =
        json!(hookwire_proto::unix_nanos(std::time::SystemTime::now()) as f64 / 1e9 - 1e6);
    let calls = [("work", "push"), ("work", "ls"), ("home", "deploy")];
    let calls = calls.map(|(profile, text)| command(profile, "s", text));
    replay(&broker, &[&[old][..], &calls].concat(), &[]);
    until_stored(&broker);
    write_new_config(&broker);
    let state = |broker: &Broker| (broker.status()["profiles"].clone(), log(broker, &[]));
    let before = state(&broker);

    let printed = broker.succeeds(&DIFF);
    let lines: Vec<&str> = printed.lines().collect();
    assert!(lines[0].ends_with("work pre_tool_call terminal `push`: block -> allow"));
    assert!(lines[1].ends_with("`deploy`: allow -> block by rules (no-deploy): No deployes."));
    assert_eq!(lines[2..], ["2 of 3 decisions would change."]);
    assert_eq!(state(&broker), before);
    assert_eq!(
        broker.succeeds(&DIFF[..5]),
        "0 of 3 decisions would change.\n"
    );

    broker.end(Signal::TERM);
    assert_eq!(broker.succeeds(&DIFF), printed);
}

#[test]
fn calls_whose_arguments_were_not_kept_are_not_passed_off_as_unchanged() {
    let broker = Broker::ready(&GUARDED.replace("history: {}", "history: {capture: metadata}"));
    broker.call("work", json!({"command": "deploy"}));
    until_decisions(&broker, 1);
    write_new_config(&broker);
    let output = broker.command(&DIFF).output().unwrap();
    assert_eq!(output.stdout, b"0 of 0 decisions would change.\n");
    assert!(String::from_utf8_lossy(&output.stderr).contains("1 event was not tried"));
}

#[test]
fn one_observer_is_filled_with_recorded_decisions_and_closes_and_no_other_plugin_hears() {
    let config = |plugins| {
        format!(
            "history: {{}}
plugins:
  guard: {{command: ['${{SCRIPTED}}'], hooks: {{pre_tool_call: {{role: veto, deadline: 50s}}}}, config: {{block: No.}}}}
  audit: {{builtin: jsonl}}
  new: {{builtin: jsonl}}
profiles: {{default: {{plugins: {plugins}}}}}"
        )
    };
    let broker = Broker::ready(&config("[guard, audit]"));
    let (path, events) = recording("kill9");
    broker.succeeds(&["replay", &path]);
    let audited = broker.observed("default", "audit", events.len() + 3);
    let calls = broker.lines("default", "guard", "calls.jsonl");
    broker.reload(&config("[guard, audit, new]"));

    broker.succeeds(&["replay", "data/audit/default/events.jsonl", "--to", "new"]);
    assert_eq!(broker.lines("default", "new", "events.jsonl"), audited);

    // The recording itself ends in mid-turn, and has no ids or decisions.
    broker.succeeds(&["replay", &path, "--to", "new"]);
    let filled = broker.lines("default", "new", "events.jsonl");
    assert_eq!(
        column(&filled[audited.len()..], "/hook"),
        column(&audited, "/hook")
    );
    assert_eq!(broker.observed("default", "audit", 0), audited);
    assert_eq!(broker.lines("default", "guard", "calls.jsonl"), calls);

    for wrong in ["guard", "nwe"] {
        assert!(
            broker
                .fails(&["replay", &path, "--to", wrong])
                .contains("unknown observer")
        );
    }
}

#[test]
fn filling_from_the_history_does_not_close_a_turn_that_is_running() {
    let broker = Broker::ready("history: {}");
    broker.emit(
        "pre_llm_call",
        "work",
        json!({"session_id": "s", "turn_id": "t"}),
    );
    until_stored(&broker);
    broker.reload(
        "history: {}\nplugins: {audit: {builtin: jsonl}}\nprofiles: {work: {plugins: [audit]}}",
    );

    let stored = log(&broker, &[]);
    let printed = broker.succeeds(&["replay", "--history", "--to", "audit"]);
    assert_eq!(column(&stored, "/hook"), ["pre_llm_call"]);
    assert!(printed.starts_with("Sent 1 event "), "{printed}");
}
