//! Tests the bundled guards, and imported hooks, as a configuration file sets them up.

use std::fs;

use rustix::process::Signal;
use serde_json::json;

use crate::support::*;

#[test]
fn check_points_at_the_line_of_each_wrong_rule() {
    let broker = Broker::configured(
        "plugins:
  rules:
    builtin: policy
    config:
      rules:
        - {when: 'tool == \"a\"', block: Fine.}
        - block: No.
          when: 'tol == \"a\"'
        - {when: 'true'}
profiles: {work: {plugins: [rules]}}",
    );
    let printed = broker.fails(&["check"]);
    assert!(
        printed.contains("yaml:10: ")
            && printed.contains("rule 2: in its `when`: unknown variable `tol`"),
        "{printed}"
    );
    assert!(
        printed.contains("yaml:11: ") && printed.contains("rule 3: give it one of"),
        "{printed}"
    );
}

#[test]
fn redact_uses_the_operators_patterns_too_and_fails_closed() {
    let broker = Broker::ready(
        "plugins: {redact: {builtin: redact, config: {keys: [pin]}}}
profiles: {work: {plugins: [redact]}}
redact: {patterns: ['ACME-\\d+']}",
    );
    let result = json!({
        "tool_name": "terminal",
        "result": r#"{"output": "ACME-12 TOKEN=abc ok", "pin": 1}"#,
    });
    let masked = r#"{"output": "[REDACTED] TOKEN=[REDACTED] ok", "pin": "[REDACTED]"}"#;
    assert_eq!(
        broker.emit("transform_tool_result", "work", result)["value"],
        masked
    );
    assert_eq!(
        broker.emit(
            "transform_terminal_output",
            "work",
            json!({"output": "plain"})
        )["value"],
        json!(null)
    );

    signal(broker.plugin_pid("work", "redact"), Signal::STOP);
    let withheld = broker.emit(
        "transform_terminal_output",
        "work",
        json!({"output": "TOKEN=abc"}),
    );
    assert!(
        withheld["value"]
            .as_str()
            .unwrap()
            .starts_with("[Withheld by hookwire"),
        "{withheld}"
    );
}

#[test]
fn a_hermes_plugin_needs_a_role_and_blocks_while_it_cannot_load() {
    let config = "plugins: {gate: {hermes_plugin: ./gate, python: 'false', ROLE}}\n\
        profiles: {work: {plugins: [gate]}}";
    let mut broker = Broker::configured(&config.replace("ROLE", ""));
    fs::create_dir(broker.path("gate")).unwrap();
    fs::write(
        broker.path("gate/plugin.yaml"),
        "provides_hooks: [pre_tool_call]",
    )
    .unwrap();
    let printed = broker.fails(&["check"]);
    assert!(
        printed.contains("names pre_tool_call") && printed.contains("\n    role: decide"),
        "{printed}"
    );

    broker.configure(&config.replace("ROLE", "role: decide"));
    assert!(
        broker
            .fails(&["check"])
            .contains("work/gate cannot be loaded")
    );
    broker.spawn();
    assert_eq!(broker.call("work", json!({}))["cause"], "failure");
}

#[test]
fn imported_shell_hooks_keep_their_matcher_and_timeout_and_need_approval() {
    let mut broker = Broker::configured("");
    let dead = "/no/such/hook";
    let unapproved = "sh -c 'exit 2'";
    let block =
        r#"sh -c 'echo "{\"action\": \"block\", \"message\": \"in ${HOOKWIRE_PROFILE}\"}"'"#;
    let entries = json!([
        {"command": block, "matcher": "terminal|mcp_.*", "timeout": 7},
        {"command": block, "matcher": "(read|write)_file"},
        {"command": unapproved},
        {"command": dead},
    ]);
    let approvals =
        [block, dead].map(|command| json!({"event": "pre_tool_call", "command": command}));
    let work = broker.path("hermes/profiles/work");
    fs::create_dir_all(&work).unwrap();
    fs::write(
        work.join("config.yaml"),
        json!({"hooks": {"pre_tool_call": entries}}).to_string(),
    )
    .unwrap();
    fs::write(
        work.join("shell-hooks-allowlist.json"),
        json!({"approvals": approvals}).to_string(),
    )
    .unwrap();

    let imported = broker.succeeds(&["hermes", "import"]);
    for words in [
        r#"deadline: 7s, after_block: true, tools: ["terminal", "mcp_*"]"#,
        "2'`: it has not been approved",
        "was not found at /no/",
    ] {
        assert!(imported.contains(words), "{imported}");
    }
    fs::write(broker.home.config_file(), imported).unwrap();
    broker.start();
    let message = |profile, tool| {
        broker.emit("pre_tool_call", profile, json!({"tool_name": tool}))["message"].clone()
    };
    assert_eq!(
        [message("work", "mcp_a"), message("work", "write_file")],
        ["in work", "in work"]
    );
    assert!(message("work", "write_files").is_null() && message("default", "terminal").is_null());
}
