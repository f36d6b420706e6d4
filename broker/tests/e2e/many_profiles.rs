//! Tests what changes when there are many profiles: builtins that are stopped while idle, calls
//! that wait for a guard to start, and the limit on descriptors.

use std::{fs, os::unix::net::UnixStream, process::Command};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

const RULES: &str = r#"rules: {builtin: policy, config: {rules: [{when: 'has(args.bad)', block: "No."}]}, hooks: {pre_tool_call: {role: veto, deadline: 20s}}}"#;

fn until_stopped(broker: &Broker, profile: &str, plugin: &str) {
    until("the idle plugin is stopped", || {
        broker.plugin(profile, plugin)["pid"].is_null()
    });
}

#[test]
fn an_idle_builtin_is_stopped_and_misses_nothing() {
    let broker = Broker::ready(&format!(
        "limits: {{resident_plugins: 1, idle: 100ms}}
plugins:
  {RULES}
  audit: {{builtin: jsonl}}
  kept: {{builtin: jsonl, delivery: durable}}
  own: {{command: ['${{SCRIPTED}}'], hooks: {{post_tool_call: observe}}}}
profiles: {{first: {{plugins: [rules]}}, work: {{plugins: [rules, audit, kept, own]}}}}"
    ));
    let pids = || [("first", "rules"), ("work", "own")].map(|(of, it)| broker.plugin_pid(of, it));
    let pids_before = pids();

    for round in 1..=2 {
        for plugin in ["rules", "audit", "kept"] {
            until_stopped(&broker, "work", plugin);
        }
        assert_eq!(broker.status()["ready"], true);
        assert_eq!(broker.call("work", json!({}))["verdict"], "allow");
        assert_eq!(broker.call("work", json!({"bad": 1}))["message"], "No.");
        for observer in ["audit", "kept"] {
            let lines = broker.observed("work", observer, 2 * round);
            assert_eq!(column(&lines, "/hook"), vec!["pre_tool_call"; 2 * round]);
        }
    }
    assert_eq!(broker.plugin("work", "rules")["restarts"], 0);
    assert_eq!(pids(), pids_before);
}

#[test]
fn a_stopped_tracer_has_been_seen_with_its_own_keys() {
    let config = format!(
        "limits: {{resident_plugins: 1}}
plugins:
  {RULES}
  tracer: {{builtin: tracer, env_from: {{file: '{{profile}}.env', keys: ['*']}}}}
profiles: {{good: {{plugins: [rules, tracer]}}, bad: {{plugins: [tracer]}}}}"
    );
    let mut broker = Broker::configured(&config);
    let endpoint = "OTEL_EXPORTER_OTLP_ENDPOINT=http://127.0.0.1:1";
    fs::write(broker.path("good.env"), endpoint).unwrap();
    fs::write(broker.path("bad.env"), "").unwrap();
    broker.start();

    for (profile, state) in [("good", "ready"), ("bad", "degraded")] {
        until_stopped(&broker, profile, "tracer");
        assert_eq!(broker.plugin(profile, "tracer")["state"], state);
    }
    fs::write(broker.path("bad.env"), endpoint).unwrap();
    assert!(broker.reload(&config).contains("bad/tracer"));
    assert_eq!(broker.plugin("bad", "tracer")["state"], "ready");
}

/// A configuration in which every profile has a guard that `script` starts, as `$0`.
fn started_by(script: &str, deadline: &str) -> String {
    let wrapper = format!("wrapper: [sh, -c, '{script}']");
    guarded(&format!("deadline: {deadline}"), &wrapper).replace("{work:", "{'*':")
}

#[test]
fn a_guard_that_starts_slowly_blocks_neither_a_first_call_nor_one_after_a_crash() {
    let broker = Broker::ready(&started_by(r#"sleep 1.5; exec "$0""#, "1s"));
    assert_eq!(broker.call("new", json!({}))["verdict"], "allow");

    let pid = broker.plugin_pid("new", "guard");
    signal(pid, Signal::KILL);
    broker.logs(&["restarting it"]);
    assert_eq!(broker.call("new", json!({}))["verdict"], "allow");
}

#[test]
fn a_guard_that_cannot_start_is_not_waited_for() {
    let broker = Broker::ready(&started_by("exit 3", "100ms"));
    for _ in 0..2 {
        let answer = broker.call("new", json!({})).to_string();
        assert!(answer.contains("exit status: 3"), "{answer}");
    }
}

/// The `hookwire` command of this home, under limits that a shell's `ulimit` sets.
fn limited(broker: &Broker, ulimit: &str, args: &[&str]) -> Command {
    let plain = broker.command(&[]);
    let mut command = Command::new("sh");
    command
        .args(["-c", &format!(r#"ulimit {ulimit}; exec "$0" "$@""#)])
        .arg(HOOKWIRE)
        .args(args)
        .envs(plain.get_envs().map(|(name, it)| (name, it.unwrap())));
    command
}

fn serve_limited(broker: &Broker, ulimit: &str) -> Running {
    let log = fs::File::create(broker.path("broker.log")).unwrap();
    let mut command = limited(broker, ulimit, &["serve"]);
    let running = Running(command.stderr(log).spawn().unwrap());
    broker.succeeds(&["status", "--wait", "60s"]);
    running
}

fn listing(profiles: usize) -> String {
    let listed: String = (0..profiles)
        .map(|number| format!(", p{number}: "))
        .collect();
    format!("plugins: {{{RULES}}}\nprofiles: {{'*': {{plugins: [rules]}}{listed}}}\n")
}

fn names_the_limit(text: &str) -> bool {
    let words = ["file descriptors", "limit is 140", "ulimit -Hn"];
    words.iter().all(|word| text.contains(word))
}

#[test]
fn too_low_a_limit_on_descriptors_is_named_by_check_serve_a_reload_and_a_first_call() {
    let broker = Broker::configured(&listing(20));
    // Under this limit, the broker could not even open its sockets.
    let refused = limited(&broker, "-n 12", &["serve"]).output().unwrap();
    assert!(String::from_utf8_lossy(&refused.stderr).contains("its limit is 12"));
    for (command, succeeds) in [("check", true), ("serve", false)] {
        let output = limited(&broker, "-n 140", &[command]).output().unwrap();
        let said = String::from_utf8(output.stderr).unwrap();
        assert!(names_the_limit(&said), "{said}");
        assert_eq!(output.status.success(), succeeds);
    }

    broker.configure(&listing(4));
    let _running = serve_limited(&broker, "-n 140");
    broker.configure(&listing(20));
    assert!(names_the_limit(&broker.fails(&["reload"])));
    let answer = broker.call("unlisted", json!({}));
    assert!(names_the_limit(&answer.to_string()), "{answer}");
    assert_eq!(broker.call("p0", json!({}))["verdict"], "allow");
}

#[test]
fn a_gateway_that_leaks_connections_keeps_out_neither_status_nor_another_gateway() {
    let broker = Broker::configured(&listing(1));
    let _running = serve_limited(&broker, "-n 140");
    let connect = |_| UnixStream::connect(broker.home.socket("gateway")).unwrap();
    let _leaked: Vec<_> = (0..200).map(connect).collect();

    assert_eq!(broker.call("p0", json!({}))["verdict"], "allow");
    assert_eq!(broker.status()["ready"], true);
    broker.logs(&["closed a connection", "file descriptors"]);
}

#[test]
fn a_plugin_does_not_inherit_the_raised_limit() {
    let broker = Broker::configured(&started_by(r#"ulimit -Sn > limit; exec "$0""#, "20s"));
    // This soft limit would be too low for the broker itself.
    let _running = serve_limited(&broker, "-Sn 20");
    assert_eq!(broker.call("new", json!({}))["verdict"], "allow");
    assert_eq!(fs::read_to_string(broker.path("limit")).unwrap(), "20\n");
}

#[test]
fn a_costly_call_to_a_shared_policy_holds_up_no_other_profile() {
    let broker = Broker::ready(
        "plugins:
  rules:
    builtin: policy
    shared: true
    config: {rules: [{when: 'args.all.exists(a, args.all.exists(b, args.all.exists(c, a + b + c < 0)))', block: No.}]}
profiles:
  costly: {plugins: [rules: {hooks: {pre_tool_call: {role: veto, deadline: 200ms}}}]}
  other: {plugins: [rules: {hooks: {pre_tool_call: {role: veto, deadline: 20s}}}]}",
    );
    let all: Value = (0..3000).collect();
    let costly = broker.call("costly", json!({"all": all}));
    assert_eq!(costly["verdict"], "block");
    assert_eq!(broker.call("other", json!({"all": []}))["verdict"], "allow");
}
