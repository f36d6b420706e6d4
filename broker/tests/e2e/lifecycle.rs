//! Tests how the broker starts, restarts and stops sidecars, and that no process outlives it.

use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;
use serde_json::json;

use crate::support::*;

/// A configuration whose guard runs this shell script before it starts.
fn wrapped(script: &str) -> String {
    guarded("deadline: 20s", "").replace(
        "'${SCRIPTED}'",
        &format!("sh, -c, '{script}; exec ${{SCRIPTED}}'"),
    )
}

#[test]
fn ten_megabytes_of_output_are_harmless_and_stay_text_in_the_log() {
    let broker = Broker::ready(&wrapped(
        r#"printf "hello\033[2J\n"; yes | head -c 5000000; head -c 5000000 /dev/zero >&2"#,
    ));
    assert_eq!(broker.call("work", json!({}))["verdict"], "allow");
    until("the log says what it left out", || {
        broker.log().contains("left out of the log")
    });
    assert!(broker.log().contains(r"hello\u{1b}[2J"));
}

#[test]
fn a_killed_broker_leaves_no_process_and_its_stale_sockets_stop_no_restart() {
    let mut broker = Broker::ready(&wrapped(r#"trap "" TERM; sleep 600 & echo $! > child"#));
    let processes = [
        broker.plugin_pid("work", "guard"),
        pid_in(&broker.path("child")),
    ];
    signal(processes[0], Signal::STOP);
    broker.end(Signal::KILL);
    until("every process is gone", || {
        !processes.into_iter().any(is_running)
    });
    assert!(broker.home.socket("gateway").exists());
    broker.start();
    assert_eq!(broker.call("work", json!({}))["verdict"], "allow");
}

#[tokio::test(flavor = "multi_thread")]
async fn sigterm_finishes_calls_drains_queues_and_exits_beside_a_stopped_peer() {
    let mut broker = Broker::ready(
        "limits: {drain: 6s}
plugins:
  guard: {command: ['${SCRIPTED}'], config: {sleep_ms: 500, block: 'Judged.'}, hooks: {pre_tool_call: {role: veto, deadline: 20s}}}
  slow: {exec: [sh, -c, 'sleep 0.1; echo {} >> data/slow/work/events.jsonl'], hooks: {on_session_start: observe}}
  frozen: {builtin: jsonl}
profiles: {work: {plugins: [guard, slow, frozen]}}",
    );
    let gateway = broker.gateway().await;
    let frozen = broker.plugin_pid("work", "frozen");
    let _silent_client =
        std::os::unix::net::UnixStream::connect(broker.home.socket("gateway")).unwrap();
    signal(frozen, Signal::STOP);
    for _ in 0..10 {
        fire(&gateway, "on_session_start", "work", json!({})).await;
    }
    assert!(gateway.flush(PATIENCE).await);
    let call = tokio::spawn(async move { call(&gateway, "work", json!({})).await });
    until("the guard has the call", || {
        !broker.lines("work", "guard", "calls.jsonl").is_empty()
    });

    assert!(broker.end(Signal::TERM).success());
    assert_eq!(call.await.unwrap().message, "Judged.");
    assert_eq!(broker.lines("work", "slow", "events.jsonl").len(), 10);
    assert!(!is_running(frozen) && !broker.home.socket("gateway").exists());
    assert!(broker.log().contains("left undelivered plugin=\"frozen\""));
}

#[test]
fn a_process_that_answers_no_call_or_no_ping_is_restarted() {
    let config = "limits: {unresponsive: 3s}
plugins:
  script: {exec: [sleep, 600], hooks: {pre_tool_call: {role: veto, deadline: 1s}}}
  frozen: {builtin: jsonl}
  patient: {exec: [sleep, 600], hooks: {pre_tool_call: observe}}
profiles: {work: {plugins: [script, frozen, patient]}}";
    let mut broker = Broker::ready(config);
    signal(broker.plugin_pid("work", "frozen"), Signal::STOP);
    broker.call("work", json!({}));
    broker.call("work", json!({}));
    for (plugin, why) in [
        ("script", "answered no call for 3s"),
        ("frozen", "stopped answering pings"),
    ] {
        until("it is restarted", || {
            broker.plugin("work", plugin)["restarts"] == 1 && broker.log().contains(why)
        });
    }
    assert_eq!(
        broker.observed("work", "frozen", 1)[0]["hook"],
        "pre_tool_call"
    );
    assert_eq!(
        broker.plugin("work", "patient")["restarts"],
        0,
        "an observer may hold its acknowledgements"
    );
    broker.end(Signal::KILL);
}

#[test]
fn status_shows_how_a_plugin_ended_and_its_last_lines() {
    let mut broker = Broker::configured(&wrapped("echo no such module >&2; exit 3"));
    broker.spawn();
    until("it has been restarted", || {
        broker.plugin("work", "guard")["restarts"].as_u64() > Some(1)
    });
    let status = broker.succeeds(&["status"]);
    assert!(
        status.contains("ended with exit status: 3") && status.contains("| no such module"),
        "{status}"
    );
}

#[test]
fn a_second_broker_is_refused_and_the_sockets_are_private() {
    let broker = Broker::ready("");
    assert!(broker.fails(&["serve"]).contains(&format!(
        "another broker (pid {}) is already running",
        broker.pid()
    )));
    for service in ["gateway", "plugin", "admin"] {
        assert_eq!(
            broker
                .home
                .socket(service)
                .metadata()
                .unwrap()
                .permissions()
                .mode()
                & 0o777,
            0o600
        );
    }
    assert_eq!(broker.status()["ready"], true);
}
