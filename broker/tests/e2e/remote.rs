//! Tests plugins that the broker does not launch directly: those that dial in, are dialled, or run
//! inside a wrapper.

use std::{
    fs,
    io::{BufRead, BufReader},
    process::{Command, Stdio},
};

use futures::future::join_all;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

const DIALS_IN: &str = "listen: {plugin: {address: '127.0.0.1:0'}}
plugins:
  guard: {token: token-of-the-guard, hooks: {pre_tool_call: {role: veto, deadline: 50s}, post_tool_call: observe}}
profiles: {work: {plugins: [guard]}}";

/// The scripted plugin, which writes what it gets in the folder `name`.
pub(crate) fn plugin(broker: &Broker, name: &str) -> Command {
    fs::create_dir_all(broker.path(name)).unwrap();
    let mut command = Command::new(scripted());
    command
        .current_dir(broker.path(name))
        .env("HOOKWIRE_TOKEN", "token-of-the-guard");
    command
}

/// Starts a replica, and waits until the guard is ready with `count` replicas.
fn replica(broker: &Broker, name: &str, count: u32) -> Running {
    let running = Running(
        plugin(broker, name)
            .env("HOOKWIRE_ADDRESS", broker.listener("plugin"))
            .spawn()
            .unwrap(),
    );
    until("it dials in", || {
        let status = broker.plugin("work", "guard");
        status["replicas"] == count && status["state"] == "ready"
    });
    running
}

/// Starts it as a server, and returns its port.
pub(crate) fn listening(command: &mut Command) -> (Running, String) {
    let mut child = command
        .env("HOOKWIRE_LISTEN", "127.0.0.1:0")
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut line = String::new();
    BufReader::new(child.stderr.as_mut().unwrap())
        .read_line(&mut line)
        .unwrap();
    (
        Running(child),
        line.trim().rsplit(':').next().unwrap().to_owned(),
    )
}

/// The session id on each line that the plugin in the folder `name` has written to `file`.
fn sessions(broker: &Broker, name: &str, file: &str) -> Vec<Value> {
    let text = fs::read_to_string(broker.path(name).join(file)).unwrap_or_default();
    let lines = text
        .split_inclusive('\n')
        .filter(|line| line.ends_with('\n'));
    lines
        .map(|line| line.parse::<Value>().unwrap()["session_id"].clone())
        .collect()
}

/// The payload of a `terminal` call in this session, with a script for the guard.
fn in_session(session: usize, script: Value) -> Value {
    json!({"tool_name": "terminal", "session_id": session.to_string(), "args": {"script": script}})
}

#[tokio::test(flavor = "multi_thread")]
async fn sessions_stick_to_a_replica_and_killing_one_fails_only_the_calls_that_it_held() {
    let broker = Broker::ready(DIALS_IN);
    let gateway = broker.gateway().await;
    let first = replica(&broker, "first", 1);
    let round =
        |sessions: std::ops::Range<usize>, hook, script: Value| {
            let gateway = &gateway;
            join_all(sessions.map(move |session| {
                fire(gateway, hook, "work", in_session(session, script.clone()))
            }))
        };
    round(0..10, "pre_tool_call", json!({})).await;
    let _second = replica(&broker, "second", 2);
    round(0..60, "pre_tool_call", json!({})).await;
    let theirs = sessions(&broker, "second", "calls.jsonl");
    assert!(
        theirs.len() > 5
            && theirs
                .iter()
                .all(|session| session.as_str().unwrap().len() == 2),
        "none is taken from the first"
    );
    round(0..60, "post_tool_call", json!({})).await;
    let seen = |file| ["first", "second"].map(|name| sessions(&broker, name, file));
    until("all is observed", || {
        seen("events.jsonl").concat().len() == 60
    });
    assert!(
        seen("events.jsonl")[1]
            .iter()
            .all(|session| theirs.contains(session))
    );

    signal(first.0.id(), Signal::STOP);
    let kill = async {
        while sessions(&broker, "second", "calls.jsonl").len() < 2 * theirs.len() {
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
        // It follows the others on their stream, so they have all been sent by its answer.
        fire(
            &gateway,
            "pre_tool_call",
            "work",
            json!({"session_id": theirs[0]}),
        )
        .await;
        signal(first.0.id(), Signal::KILL);
    };
    let (decisions, ()) = tokio::join!(round(0..60, "pre_tool_call", json!({})), kill);
    for (session, decision) in decisions.iter().enumerate() {
        let wanted = if theirs.contains(&json!(session.to_string())) {
            ""
        } else {
            "disconnected"
        };
        assert_eq!(decision.steps[0].failure, wanted, "session {session}");
    }
    assert!(
        round(0..60, "pre_tool_call", json!({}))
            .await
            .iter()
            .all(|decision| !decision.is_block())
    );
}

#[test]
fn a_plugin_that_dials_in_blocks_while_absent_and_follows_reloads_and_restarts() {
    let on_socket = DIALS_IN.replace("50s", "2s");
    let mut broker = Broker::ready(&on_socket);
    assert_eq!(broker.call("work", json!({}))["cause"], "failure");
    let dial = |token| {
        plugin(&broker, "it")
            .env("HOOKWIRE_ADDRESS", broker.home.target("plugin"))
            .env("HOOKWIRE_TOKEN", token)
            .spawn()
            .unwrap()
    };
    assert_eq!(dial("wrong").wait().unwrap().code(), Some(1));

    let mut running = Running(dial("token-of-the-guard"));
    until("it is asked", || {
        broker.call("work", json!({}))["verdict"] == "allow"
    });
    assert!(
        broker
            .reload(&on_socket.replace("hooks:", "config: {block: New.}, hooks:"))
            .contains("Started: none")
    );
    assert_eq!(broker.call("work", json!({}))["message"], "New.");
    broker.end(Signal::TERM);
    broker.start();
    until("it is back", || {
        broker.call("work", json!({}))["message"] == "New."
    });

    broker.reload(&on_socket.replace("token-of-the-guard", "a-token-that-is-new"));
    until("its token is refused", || {
        running.0.try_wait().unwrap().is_some()
    });
}

#[test]
fn the_broker_dials_a_server_with_its_token_for_both_lanes() {
    let mut broker = Broker::configured("");
    let (server, port) = listening(&mut plugin(&broker, "it"));
    let config = DIALS_IN.replace("50s", "5s").replace(
        "token: ",
        &format!("address: 'localhost:{port}', config: {{block: '{{profile}}'}}, token: "),
    );
    broker.configure(&config);
    broker.start();
    assert_eq!(broker.call("work", json!({}))["message"], "work");
    broker.emit("post_tool_call", "work", json!({"session_id": "s"}));
    until("it observes", || {
        sessions(&broker, "it", "events.jsonl") == ["s"]
    });

    broker.configure(
        &config
            .replace("token-of-the-guard", "a-token-that-is-wrong")
            .replace("localhost", "127.0.0.1"),
    );
    assert!(
        broker
            .fails(&["reload"])
            .contains("token is missing or wrong")
    );
    drop(server);
    until("it is down", || {
        broker.plugin("work", "guard")["state"] == "down"
    });
}

#[test]
fn a_wrapper_goes_around_the_process() {
    let broker = Broker::ready(&guarded(
        "",
        "config: {tell: true}, wrapper: [env, 'JAIL={profile}']",
    ));
    assert!(
        broker.call("work", json!({}))["message"]
            .as_str()
            .unwrap()
            .contains(r#""JAIL":"work""#)
    );
}

#[test]
fn a_valid_token_that_has_no_sidecar_is_not_called_wrong() {
    // The guard has no sidecar before the first profile joins, nor once it has drained.
    let slow =
        "  slow: {command: [sh, -c, 'trap \"\" TERM; sleep 600'], hooks: {pre_verify: observe}}\n";
    let config = DIALS_IN.replace("profiles: {work:", &format!("{slow}profiles: {{'*':"));
    let mut broker = Broker::ready(&config.replace("[guard]", "[guard, slow]"));
    let mut guard = plugin(&broker, "it");
    guard.env("HOOKWIRE_ADDRESS", broker.home.target("plugin"));
    let mut guard = Running(guard.spawn().unwrap());
    for _ in 0..2 {
        assert_eq!(broker.call("work", json!({}))["verdict"], "allow");
        broker.end(Signal::TERM);
        broker.start();
    }
    assert!(guard.0.try_wait().unwrap().is_none());
}

#[test]
fn a_canary_tries_a_new_guard_that_dials_in_during_the_reload() {
    let broker = Broker::ready("profiles: {work: }");
    let (_, guarded) = DIALS_IN.split_once('\n').unwrap();
    let payload = terminal(json!({"script": {"block": "No."}}));
    broker.configure(&format!(
        "{guarded}\n\
         canaries: [{{hook: pre_tool_call, profile: work, payload: {payload}, expect: block}}]"
    ));
    let mut command = plugin(&broker, "guard");
    command.env("HOOKWIRE_ADDRESS", broker.home.target("plugin"));

    std::thread::scope(|scope| {
        let reload = scope.spawn(|| broker.succeeds(&["reload"]));
        // The guard is refused until the reload has begun. A service manager would restart it.
        let mut guard = Running(command.spawn().unwrap());
        until("the reload ends", || {
            if guard.0.try_wait().unwrap().is_some() {
                guard = Running(command.spawn().unwrap());
            }
            reload.is_finished()
        });
        assert!(reload.join().unwrap().contains("Canaries passed: 1"));
    });
}
