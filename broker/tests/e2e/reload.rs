//! Tests that a reload takes effect whole or not at all, lets no forbidden call pass, and loses no
//! event.

use std::{
    fs,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use hookwire_proto::v1::{WatchPlanRequest, gateway_service_client::GatewayServiceClient};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

/// A configuration with a policy that blocks `rm` with this message, and an observer that restarts
/// when `keep` changes.
fn rules(message: &str, delivery: &str, keep: u32) -> String {
    format!(
        "plugins:
  rules: {{builtin: policy, hooks: {{pre_tool_call: {{role: veto, deadline: 50s}}}}, config: {{rules: [{{when: 'args.command == \"rm\"', block: '{message}'}}]}}}}
  audit: {{builtin: jsonl, delivery: {delivery}, config: {{keep: {keep}}}}}
profiles: {{work: {{plugins: [rules, audit]}}}}\n"
    )
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hundred_reloads_under_traffic_let_no_forbidden_call_pass_and_lose_no_event() {
    let broker = Broker::ready(&rules("0", "memory", 1));
    let gateway = broker.gateway().await;
    let is_done = AtomicBool::new(false);
    let runtime = tokio::runtime::Handle::current();
    let sent = std::thread::scope(|scope| {
        let traffic = scope.spawn(|| {
            let mut sent = 0;
            while !is_done.load(Ordering::Relaxed) {
                let command = ["ls", "rm"][sent % 2];
                let decision = runtime.block_on(call(
                    &gateway,
                    "work",
                    json!({"command": command, "n": sent}),
                ));
                assert_eq!(
                    (decision.is_block(), decision.steps[0].failure.as_str()),
                    (command == "rm", "")
                );
                std::thread::sleep(Duration::from_millis(1));
                sent += 1;
            }
            sent
        });
        let _done = scopeguard::guard((), |()| is_done.store(true, Ordering::Relaxed));
        for round in 1..=100 {
            broker.reload(&rules(
                &round.to_string(),
                ["memory", "durable"][round as usize / 10 % 2],
                round,
            ));
        }
        drop(_done);
        traffic.join().unwrap()
    });
    assert!(gateway.flush(PATIENCE).await);
    let numbers = column(&broker.observed("work", "audit", sent), "/payload/args/n");
    assert_eq!(numbers, (0..sent).map(Value::from).collect::<Vec<_>>());
    assert_eq!(broker.plugin("work", "rules")["hooks"][0]["calls"], sent);
    assert_eq!(
        broker.call("work", json!({"command": "rm"}))["message"],
        "100"
    );
}

#[test]
fn any_failure_leaves_the_old_guard_in_force_and_no_new_process() {
    let broker = Broker::ready(&rules("old", "memory", 1));
    let pid = broker.plugin_pid("work", "rules");
    let canary = "canaries: [{hook: pre_tool_call, profile: work, payload: {args: {command: rm}}, expect: block}]";
    let dying = "dying: {command: [sh, -c, 'echo $$$$ > pid; echo oops; exit 3'], hooks: {pre_verify: veto}}\n  audit:";
    for (config, wanted) in [
        (
            rules("new", "memory", 1).replace("\"rm\"", "\"rn\"") + canary,
            "canary 1: pre_tool_call in profile work: expected block, got allow",
        ),
        (
            rules("new", "memory", 1).replace("args.command ==", "args.command.a ==") + canary,
            "plugin `rules` failed",
        ),
        (rules("new", "memry", 1), "did you mean `memory`"),
        (
            rules("new", "memory", 1) + "listen: {http: '127.0.0.1:0'}",
            "restart the broker",
        ),
        (
            rules("new", "memory", 1)
                .replace("audit:", dying)
                .replace("audit]", "dying]"),
            "work/dying ended with exit status: 3\n  | oops",
        ),
    ] {
        broker.configure(&config);
        let printed = broker.fails(&["reload"]);
        assert!(
            printed.contains("still in force") && printed.contains(wanted),
            "{printed}"
        );
        assert_eq!(
            broker.call("work", json!({"command": "rm"}))["message"],
            "old"
        );
    }
    assert_eq!(broker.plugin_pid("work", "rules"), pid);
    assert!(
        !is_running(pid_in(&broker.path("pid")))
            && broker.succeeds(&["status"]).contains("last reload failed")
    );
    assert!(
        broker
            .reload(&(rules("new", "memory", 1) + canary))
            .contains("Canaries passed: 1")
    );
    assert!(!is_running(pid) && broker.status()["reload_error"] == "");
}

#[test]
fn only_what_changed_is_restarted_and_sighup_reads_env_from_again() {
    let config = guarded(
        "",
        "config: {tell: true}, env_from: {file: '{profile}.env', keys: KEY}",
    )
    .replace("profiles: {", "profiles: {other: {plugins: [guard]}, ");
    let broker = Broker::ready(&config);
    let pids = || ["work", "other"].map(|profile| broker.plugin_pid(profile, "guard"));
    let before = pids();
    assert!(
        broker
            .reload(&config.replace("role: veto,", "role: veto, deadline: 9s,"))
            .contains("Started: none")
    );
    assert_eq!(pids(), before);

    fs::write(broker.path("work.env"), "KEY=rotated").unwrap();
    signal(broker.pid(), Signal::HUP);
    until("the old process has gone", || !is_running(before[0]));
    assert!(
        broker.call("work", json!({}))["message"]
            .as_str()
            .unwrap()
            .contains("rotated")
    );
    assert_eq!(pids()[1], before[1]);
    assert!(
        broker
            .succeeds(&["reload", "--restart", "guard"])
            .contains("Started: other/guard, work/guard")
    );
}

#[test]
fn a_frozen_observers_queue_goes_to_its_successor_in_order() {
    let config = |delivery, keep| rules("", delivery, keep) + "limits: {drain: 200ms}";
    for delivery in ["memory", "durable"] {
        let broker = Broker::ready(&config(delivery, 1));
        signal(broker.plugin_pid("work", "audit"), Signal::STOP);
        for n in 0..3 {
            broker.emit("on_stream_start", "work", json!({"n": n}));
        }
        // The signal that ends the observer also wakes it. So it may yet write some of these
        // events, which then come twice.
        broker.reload(&config(delivery, 2));
        broker.emit("on_stream_start", "work", json!({"n": 3}));
        let numbers = column(&broker.observed("work", "audit", 4), "/payload/n");
        assert!(
            numbers.starts_with(&[json!(0)]) && numbers.ends_with(&[json!(2), json!(3)]),
            "{numbers:?}"
        );
        assert!(
            numbers.contains(&json!(1)) && !numbers.contains(&Value::Null),
            "{numbers:?}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reload_waits_for_gateways_and_names_one_that_keeps_the_old_plan() {
    let broker = Broker::ready("profiles: {work: {plugins: []}}");
    let gateway = broker.gateway().await;
    let source = hookwire_proto::v1::Source {
        labels: [("pid".into(), "4242".into())].into(),
        ..Default::default()
    };
    let report = WatchPlanRequest {
        source: Some(source),
        applied_plan_id: String::new(),
    };
    let reports =
        futures::StreamExt::chain(futures::stream::iter([report]), futures::stream::pending());
    let mut client =
        GatewayServiceClient::new(broker.home.connection("gateway").dial().await.unwrap());
    let _stuck = client.watch_plan(reports).await.unwrap();

    broker.configure(&rules("new", "memory", 1));
    let printed = broker.fails(&["reload"]);
    assert!(
        printed.contains("is in force, but")
            && printed.matches("pid ").count() == 1
            && printed.contains("4242"),
        "{printed}"
    );
    assert!(gateway.wants("work", "pre_tool_call", "terminal").decided);
}

#[test]
fn a_bypass_holds_in_one_profile_is_marked_and_expires() {
    let config = guarded("", "config: {block: 'No.'}")
        .replace("profiles: {", "profiles: {other: {plugins: [guard]}, ");
    let broker = Broker::ready(&config);
    let bypass = |time| {
        [
            "bypass",
            "guard",
            "--profile",
            "work",
            "--for",
            time,
            "--reason",
            "repair\nfake",
        ]
    };
    assert!(broker.fails(&bypass("25h")).contains("a day at most"));
    broker.succeeds(&bypass("10m"));
    broker.succeeds(&["reload", "--restart", "guard"]);
    let answer = broker.call("work", json!({}));
    assert_eq!(
        (&answer["verdict"], &answer["bypassed"]),
        (&json!("allow"), &json!(["guard"]))
    );
    assert_eq!(broker.call("other", json!({}))["verdict"], "block");
    assert!(broker.succeeds(&["status"]).contains("more: repair\\nfake"));
    broker.logs(&["decision", "bypassed=\"guard\""]);

    broker.succeeds(&bypass("1s"));
    until("it expires", || {
        broker.call("work", json!({}))["verdict"] == "block"
    });
    assert!(broker.plugin("work", "guard")["bypass"].is_null());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_shadow_is_recorded_and_never_waited_for() {
    let broker = Broker::ready(&guarded(
        "mode: shadow, deadline: 50s",
        "config: {block: 'No.'}",
    ));
    let gateway = broker.gateway().await;
    assert!(!gateway.wants("work", "pre_tool_call", "terminal").decided);
    assert!(!call(&gateway, "work", json!({})).await.is_block());
    broker.logs(&["verdict=\"block\"", "decided_by=\"guard\"", "shadow=true"]);
    assert!(!call(&gateway, "unlisted", json!({})).await.is_block());

    signal(broker.plugin_pid("work", "guard"), Signal::STOP);
    assert_eq!(broker.call("work", json!({}))["verdict"], "allow");
    let hook = &broker.plugin("work", "guard")["hooks"][0];
    assert_eq!(
        (&hook["calls"], &hook["blocks"]),
        (&json!(1), &json!(1)),
        "the second call is still open"
    );
    signal(broker.plugin_pid("work", "guard"), Signal::CONT);
}

#[test]
fn a_diff_shows_what_would_change_and_tells_no_observer() {
    let broker = Broker::ready(&rules("No.", "memory", 1));
    for command in ["rm", "ls", "dd"] {
        broker.call("work", json!({"command": command}));
    }
    broker.observed("work", "audit", 3);
    broker.reload(&rules("No.", "memory", 1).replace("\"rm\"", "\"dd\""));
    let printed = broker.succeeds(&["replay", "--diff", "data/audit/work/events.jsonl"]);
    let wanted = "line 1: work pre_tool_call terminal: block -> allow\n\
                  line 3: work pre_tool_call terminal: allow -> block by rules: No.\n\
                      2 of 3 decisions would change.\n";
    assert_eq!(printed, wanted);
    broker.emit("on_stream_start", "work", json!({}));
    assert_eq!(
        broker.observed("work", "audit", 4)[3]["hook"],
        "on_stream_start"
    );
    assert_eq!(broker.plugin("work", "rules")["hooks"][0]["calls"], 3);
}

#[test]
fn a_shared_builtin_takes_one_profiles_settings_only_at_the_commit_and_keeps_its_process() {
    let config = |forbidden: &str, rest: &str| {
        format!(
            "plugins:
  rules: {{builtin: policy, shared: true, hooks: {{pre_tool_call: {{role: veto, deadline: 50s}}}},
    config: {{rules: [{{when: 'args.command == \"dd\"', block: No.}}]}}}}
  extra: {{builtin: jsonl, transport: tcp}}
canaries: [{{hook: pre_tool_call, profile: work, payload: {{args: {{command: rm}}}}, expect: block}}]
profiles:
  home: {{plugins: [rules]}}
  work: {{plugins: [rules: {{config: {{rules: [{{when: 'args.command == \"{forbidden}\"', block: No.}}]}}}}]}}
  {rest}"
        )
    };
    let broker = Broker::ready(&config("ls", ""));
    let pid = broker.plugin_pid("home", "rules");
    let verdict = |command| broker.call("work", json!({"command": command}))["verdict"].clone();
    let added = "added: {plugins: [rules, extra]}";

    broker.configure(&config("cp", added));
    assert!(
        broker
            .fails(&["reload"])
            .contains("expected block, got allow")
    );
    assert_eq!([verdict("ls"), verdict("cp")], ["block", "allow"]);
    assert!(!broker.path("data/rules/added").exists() && !broker.path("data/extra").exists());

    broker.reload(&config("rm", added));
    assert_eq!([verdict("ls"), verdict("rm")], ["allow", "block"]);
    assert_eq!(broker.plugin_pid("home", "rules"), pid);
    assert_eq!(
        broker.call("added", json!({"command": "dd"}))["verdict"],
        "block"
    );
    assert!(broker.path("data/rules/added").is_dir());
}
