//! Tests `policy`, `limits` and `hookwire test` behind a real broker. Commands are only judged.

use std::{fs, thread};

use hookwire_plugins::PRESETS;
use rustix::process::Signal;
use serde_json::json;

use crate::support::*;

/// Runs a command, and returns its exit code with all that it printed.
fn outcome(broker: &Broker, args: &[&str]) -> (i32, String) {
    let output = broker.command(args).output().unwrap();
    let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    (output.status.code().unwrap(), printed)
}

#[track_caller]
fn assert_has(printed: &str, parts: &[&str]) {
    for part in parts {
        assert!(printed.contains(part), "no `{part}` in:\n{printed}");
    }
}

#[test]
fn a_rules_name_is_in_the_verdict_the_log_the_metrics_and_the_observed_event() {
    let broker = Broker::ready(
        "listen: {http: '127.0.0.1:0'}
plugins:
  audit: {builtin: jsonl}
  rules:
    builtin: policy
    config:
      presets: [git]
      rules: [{name: trial, mode: shadow, when: 'size(writes) > 0', ask: Sure?}]
profiles: {work: {plugins: [rules, audit]}}",
    );
    assert_eq!(
        broker.call("work", json!({"command": "git push -f"}))["rule"],
        "git-force-push"
    );
    let allowed = broker.call("work", json!({"command": "touch a"}));
    assert_eq!(allowed["verdict"], "allow");
    assert_eq!(allowed["shadow_rules"], json!(["trial:ask"]));

    broker.logs(&["rule=\"git-force-push\""]);
    broker.logs(&["verdict=\"allow\"", "shadow_rules=\"trial:ask\""]);
    let enforced = r#"mode="enforce",rule="git-force-push",verdict="block"} 1"#;
    assert_has(
        &broker.get("/metrics"),
        &[enforced, r#"mode="shadow",rule="trial",verdict="ask"} 1"#],
    );
    let lines = broker.observed("work", "audit", 2);
    assert_eq!(lines[0]["decision"]["rule"], "git-force-push");

    let payload = terminal(json!({"command": "rm a"})).to_string();
    let explain = [
        "emit",
        "pre_tool_call",
        "--profile",
        "work",
        "--explain",
        "--payload",
        &payload,
    ];
    let deleted = broker.path("a");
    assert_has(
        &broker.succeeds(&explain),
        &[
            "What rules saw",
            r#""program":"rm""#,
            deleted.to_str().unwrap(),
        ],
    );
}

#[test]
fn status_says_what_each_shadow_rule_would_have_done_and_that_one_fails() {
    let broker = Broker::ready(
        r#"plugins:
  rules:
    builtin: policy
    config:
      rules:
        - {name: strict, mode: shadow, when: 'size(commands) > 0', block: No.}
        - {name: curious, mode: shadow, when: 'size(writes) > 0', ask: Sure?}
        - {name: broken, mode: shadow, when: 'args.command.name == "a"', block: No.}
profiles: {work: {plugins: [rules]}}"#,
    );
    for command in ["ls", "touch a"] {
        let answer = broker.call("work", json!({"command": command}));
        assert_eq!(answer["verdict"], "allow");
    }
    let status = broker.succeeds(&["status"]);
    assert_has(
        &Vec::from_iter(status.split_whitespace()).join(" "),
        &[
            "shadow rule `strict` would have blocked 2 calls",
            "shadow rule `curious` would have asked about 1 call",
            "shadow rule `broken` failed on 2 calls (`hookwire emit --explain` says why)",
        ],
    );
}

#[test]
fn emit_warns_of_a_tool_call_that_names_no_tool() {
    let broker = Broker::ready(
        "plugins: {rules: {builtin: policy, config: {presets: [git]}}}
profiles: {work: {plugins: [rules]}}",
    );
    let warns = |payload| {
        let args = [
            "emit",
            "pre_tool_call",
            "--profile=work",
            "--payload",
            payload,
        ];
        let (code, printed) = outcome(&broker, &args);
        assert_eq!(code, 0);
        printed.contains("warning: the payload names no tool")
    };
    assert!(warns(r#"{"command": "git push -f"}"#));
    assert!(!warns(
        r#"{"tool_name": "terminal", "args": {"command": "ls"}}"#
    ));
}

#[test]
fn extra_rules_add_up_and_check_warns_of_what_is_replaced_or_cannot_match() {
    let broker = Broker::configured(
        r#"plugins:
  rules:
    builtin: policy
    config:
      presets: [git]
      rules: [{when: 'args.command == "a"', block: A.}]
profiles:
  "*": {plugins: [rules: {config: {extra_rules: [{when: 'args.command == "b"', block: B.}]}}]}
  adds: {plugins: [rules: {config: {extra_rules: [{when: 'args.command == "c"', block: C.}]}}]}
  replaces: {plugins: [rules: {config: {presets: [], rules: [{when: 'model == "m"', block: M.}]}}]}"#,
    );
    let (code, printed) = outcome(&broker, &["check"]);
    assert_eq!(
        (code, printed.matches("warning").count()),
        (0, 3),
        "{printed}"
    );
    assert_has(
        &printed,
        &[
            "yaml:12: this replaces the shared `rules`",
            "shared `presets`",
            "llm_request: veto",
        ],
    );

    let cases =
        ["a", "b", "c"].map(|it| json!({"command": it, "profile": "adds", "expect": "block"}));
    fs::write(broker.path("cases"), json!(cases).to_string()).unwrap();
    assert_has(
        &broker.succeeds(&["test", "cases"]),
        &["3 passed, 0 failed"],
    );
}

#[test]
fn hooks_that_the_operator_writes_cannot_leave_a_guard_guarding_nothing() {
    let with = |plugin: &str| {
        Broker::configured(&format!(
            "plugins: {{guard: {{{plugin}}}}}\nprofiles: {{work: {{plugins: [guard]}}}}"
        ))
    };
    let policy = "builtin: policy, hooks: {llm_request: veto}";
    let presets = with(&format!("{policy}, config: {{presets: [git]}}"));
    assert_has(&presets.succeeds(&["check"]), &["pre_tool_call"]);
    let rules = with(&format!(
        "{policy}, config: {{rules: [{{when: opaque, block: No.}}]}}"
    ));
    assert_has(
        &outcome(&rules, &["check"]).1,
        &["`hooks` lacks `pre_tool_call: veto`"],
    );

    let limit = "config: {limits: [{count: tokens, per: turn, max: 1}]}";
    let limits = with(&format!(
        "builtin: limits, hooks: {{post_api_request: observe}}, {limit}"
    ));
    assert_has(
        &limits.fails(&["check"]),
        &["needs the role `track` on `post_api_request`"],
    );
}

#[test]
fn test_asks_every_guard_reports_each_mismatch_and_leaves_a_running_broker_alone() {
    let broker = Broker::ready(
        r#"plugins:
  audit: {builtin: jsonl}
  once: {builtin: limits, config: {limits: [{count: calls, per: profile, max: 1}]}}
  rules: {builtin: policy, config: {presets: [git, self]}}
  script:
    exec: [sh, -c, 'case $(cat) in *crash*) exit 9;; *secret*) exit 2;; esac']
    hooks: {pre_tool_call: {role: veto, deadline: 30s}}
profiles: {default: {plugins: [audit, once, rules, script]}}"#,
    );
    let cases = "\u{feff}- {command: 'git push -f ${REMOTE}', expect: block}\r
- {command: echo secret, expect: block}\r
- {command: touch hookwire.yaml, expect: block}\r
- {hook: pre_tool_call, profile: default, payload: {tool_name: todo}, expect: allow}\r
- {command: git reset --hard, expect: allow}\r
- {command: ls, expect: block}\r
- {command: crash, expect: block}\r
";
    fs::write(broker.path("cases"), cases).unwrap();
    let (code, printed) = outcome(&broker, &["test", "cases"]);
    assert_eq!(code, 1);
    assert_has(
        &printed,
        &[
            "cases:5: git reset --hard (profile default)\n  expected allow, got block from rule `git-hard",
            "cases:6: ls (profile default)\n  expected block, got allow",
            "expected block, but plugin `script` failed",
            "4 passed, 3 failed.",
        ],
    );
    assert_eq!(broker.plugin("default", "audit")["hooks"][0]["observed"], 0);
    assert_eq!(broker.call("default", json!({}))["verdict"], "allow");

    fs::write(
        broker.path("cases"),
        "- {command: ls, profile: defalt, expect: block}",
    )
    .unwrap();
    assert_has(
        &outcome(&broker, &["test", "cases"]).1,
        &["did you mean `default`"],
    );
    for (text, words) in [
        ("", "has no case"),
        ("- {command: a}", "cases:1: write `{command"),
    ] {
        fs::write(broker.path("cases"), text).unwrap();
        assert_has(&broker.fails(&["test", "cases"]), &[words]);
    }
}

#[test]
fn what_policy_show_prints_can_stand_under_rules() {
    let broker = Broker::configured("");
    let shown = broker.succeeds(&["policy", "show"]);
    assert!(
        PRESETS
            .iter()
            .all(|preset| shown.contains(preset.rules.trim_end()))
    );
    broker.configure(&format!(
        "profiles: {{default: {{plugins: [rules]}}}}\n\
         plugins:\n  rules:\n    builtin: policy\n    config:\n      rules:\n        {}",
        shown.replace('\n', "\n        ")
    ));
    fs::write(
        broker.path("cases"),
        "- {command: git clean -f, expect: block}",
    )
    .unwrap();
    assert_eq!(
        outcome(&broker, &["test", "cases"]),
        (0, "1 passed, 0 failed.\n".to_owned())
    );
}

#[test]
fn counts_are_exact_under_parallel_calls_and_survive_a_reload_and_a_kill() {
    let config = |max: u32| {
        format!(
            "plugins:
  limits:
    builtin: limits
    hooks: {{pre_tool_call: {{role: veto, deadline: 30s}}}}
    config: {{limits: [{{count: calls, per: profile, max: {max}}}]}}
profiles: {{work: {{plugins: [limits]}}, home: {{plugins: [limits]}}}}
canaries: [{{command: ls, profile: work, expect: allow}}]"
        )
    };
    let allowed_of_eight = |broker: &Broker, profile: &str| {
        let is_allowed = || broker.call(profile, json!({}))["verdict"] == "allow";
        thread::scope(|scope| {
            let calls = [(); 8].map(|()| scope.spawn(is_allowed));
            calls
                .map(|call| u32::from(call.join().unwrap()))
                .iter()
                .sum::<u32>()
        })
    };
    let mut broker = Broker::ready(&config(5));
    assert_eq!(allowed_of_eight(&broker, "work"), 5);
    broker.reload(&config(7));
    assert_eq!(allowed_of_eight(&broker, "work"), 2);

    broker.end(Signal::KILL);
    broker.start();
    assert_eq!(allowed_of_eight(&broker, "work"), 0);
    assert_eq!(allowed_of_eight(&broker, "home"), 7);
}
