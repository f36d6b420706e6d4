//! Tests the everyday commands, such as `init`, `emit` and `replay`: what they print, and when they
//! fail.

use std::{fs, process::Stdio};

use serde_json::json;

use crate::support::*;

const AUDITED: &str = "plugins: {audit: {builtin: jsonl}}\nprofiles: {work: {plugins: [audit]}}";

#[test]
fn the_demo_shows_each_thing_and_needs_no_home() {
    let shown = Broker::configured("nonsense").succeeds(&["demo"]);
    for words in [
        "No code may run",
        r#""timeout":30"#,
        "events wait for it",
        "`hung-guard` failed: it timed out",
        "0 of another profile",
    ] {
        assert!(shown.contains(words), "{words}:\n{shown}");
    }
}

#[test]
fn init_writes_a_working_file_and_never_overwrites_one() {
    let mut broker = Broker::configured("");
    assert!(broker.fails(&["init"]).contains("exists already"));
    fs::remove_file(broker.home.config_file()).unwrap();
    assert!(broker.fails(&["serve"]).contains("hookwire init"));
    broker.succeeds(&["init"]);
    broker.succeeds(&["check"]);
    broker.start();
    fs::remove_file(broker.home.config_file()).unwrap();
    assert_eq!(
        broker.call("default", json!({"command": "git push -f"}))["rule"],
        "git-force-push"
    );
    assert_eq!(
        broker.call("default", json!({"command": "git push"}))["verdict"],
        "allow"
    );
}

#[test]
fn a_missing_program_and_a_long_socket_path_get_clear_messages() {
    let broker = Broker::configured(&guarded("", "").replace("${SCRIPTED}", "./missing"));
    for command in ["check", "serve"] {
        assert!(
            broker
                .fails(&[command])
                .contains("hookwire.yaml:3: program `./missing` was not found")
        );
    }
    let long = broker.path(&"x".repeat(100));
    fs::create_dir(&long).unwrap();
    fs::write(long.join("hookwire.yaml"), "version: 1").unwrap();
    for command in ["check", "serve", "status"] {
        let said = broker
            .command(&[command])
            .env("HOOKWIRE_HOME", &long)
            .output()
            .unwrap();
        assert!(
            !said.status.success()
                && String::from_utf8(said.stderr)
                    .unwrap()
                    .contains("set HOOKWIRE_HOME to a shorter path")
        );
    }
}

#[test]
fn emit_fails_unless_the_broker_gave_a_verdict() {
    let mut broker = Broker::configured(AUDITED);
    let emit = |broker: &Broker, hook, payload| {
        broker.fails(&["emit", hook, "--profile", "work", "--payload", payload])
    };
    assert!(emit(&broker, "pre_tool_call", "{}").contains("start one with `hookwire serve`"));
    broker.start();
    assert!(emit(&broker, "pre_tool_cal", "{}").contains("did you mean `pre_tool_call`?"));
    assert!(emit(&broker, "pre_tool_call", "[]").contains("not a JSON object"));
    assert!(emit(&broker, "pre_tool_call", "@nowhere").contains("cannot read nowhere"));
    assert!(emit(&broker, "pre_tool_call", "@/dev/zero").contains("the limit is 32 MiB"));
    signal(broker.pid(), rustix::process::Signal::STOP);
    assert!(emit(&broker, "pre_tool_call", "{}").contains("is not responding"));
}

#[test]
fn replay_takes_a_file_as_people_save_it_and_even_its_own_output() {
    let broker = Broker::ready(AUDITED);
    let line = |n| {
        format!(
            "{{\"hook\": \"on_session_start\", \"profile\": \"work\", \"id\": \"old\", \"payload\": {{\"n\": {n}}}}}"
        )
    };
    fs::write(
        broker.path("in.jsonl"),
        format!(
            "\u{feff}{}\r\n\r\n{{\"gap\": {{}}}}\r\n{}",
            line(1),
            line(2)
        ),
    )
    .unwrap();
    let cat = std::process::Command::new("cat")
        .arg(broker.path("in.jsonl"))
        .stdout(Stdio::piped())
        .spawn();
    assert!(
        broker
            .command(&["replay", "-"])
            .stdin(cat.unwrap().stdout.unwrap())
            .output()
            .unwrap()
            .status
            .success()
    );
    broker.observed("work", "audit", 2);
    broker.succeeds(&["replay", "data/audit/work/events.jsonl"]);

    let lines = broker.observed("work", "audit", 4);
    assert_eq!(column(&lines, "/payload/n"), [1, 2, 1, 2]);
    assert_eq!(
        column(&lines, "/id")
            .iter()
            .collect::<std::collections::HashSet<_>>()
            .len(),
        4
    );
}

#[test]
fn replay_names_each_bad_line_and_sends_nothing() {
    let broker = Broker::ready(AUDITED);
    let good = r#"{"hook": "on_session_start", "profile": "work"}"#;
    let text = format!(
        "{good}\n\n{{oops\n{}\n{}\n{good}",
        good.replace("start", "strat"),
        "x".repeat(34 << 20)
    );
    fs::write(broker.path("in.jsonl"), text).unwrap();
    let said = broker.fails(&["replay", "in.jsonl"]);
    for words in [
        "line 3 cannot be read as JSON",
        "line 4 has an unknown hook `on_session_strat`",
        "line 5 is too large",
    ] {
        assert!(said.contains(words), "{said}");
    }
    assert_eq!(broker.plugin("work", "audit")["hooks"][0]["observed"], 0);
}
