//! Tests what `doctor` reads from files and from the broker. The probe of `doctor` needs Hermes,
//! and is tested with the Python package.

use std::fs;

use crate::support::*;

/// Writes a file in Hermes's home.
fn write(broker: &Broker, path: &str, text: &str) {
    let path = broker.path("hermes").join(path);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}

/// Runs `hookwire doctor` with no Hermes to probe, and returns its exit code and its output.
pub(crate) fn doctor(broker: &Broker) -> (Option<i32>, String) {
    let output = broker
        .command(&["doctor", "--hermes", "/no/hermes"])
        .output()
        .unwrap();
    (
        output.status.code(),
        String::from_utf8(output.stdout).unwrap(),
    )
}

#[test]
fn each_warning_and_problem_names_its_profile_and_fix() {
    let plugins = "plugins:
  tracer: {builtin: tracer, env_from: {file: '{profile_home}/.env', keys: 'HERMES_*'}}
  script: {exec: [sh, -c, 'true'], hooks: {pre_tool_call: veto}}\n";
    let mut broker = Broker::configured(&format!(
        "{plugins}profiles: {{default: {{plugins: [tracer, script]}}, work: {{plugins: [tracer]}}}}"
    ));
    for home in ["", "profiles/work/"] {
        write(
            &broker,
            &format!("{home}config.yaml"),
            "plugins: {enabled: [hookwire, gate]}",
        );
        write(
            &broker,
            &format!("{home}.env"),
            "HERMES_LANGFUSE_PUBLIC_KEY=pk-lf-1\n\
             HERMES_LANGFUSE_SECRET_KEY=sk-lf-1\n\
             HERMES_LANGFUSE_BASE_URL=http://127.0.0.1:9",
        );
    }
    write(
        &broker,
        "plugins/gate/plugin.yaml",
        "hooks: [pre_tool_call]",
    );
    assert!(
        doctor(&broker)
            .1
            .contains("problem: every profile: no broker answers")
    );

    broker.start();
    let (code, printed) = doctor(&broker);
    assert_eq!(
        (code, printed.matches("problem: ").count()),
        (Some(1), 3),
        "{printed}"
    );
    for profile in ["default", "work"] {
        let words =
            format!("problem: {profile}: plugin `tracer`: http://127.0.0.1:9 is unreachable");
        assert!(printed.contains(&words), "{printed}");
    }
    assert!(
        printed.contains("problem: every profile: cannot tell whether Hermes asks the guards"),
        "{printed}"
    );
    for words in [
        "default, work: they have the same tracer key",
        "default: the in-process plugin `gate` acts on pre_tool_call",
    ] {
        assert!(
            printed.contains(&format!("warning: {words}")) && !printed.contains("pk-lf"),
            "{printed}"
        );
    }

    let hooks = "hooks_auto_accept: true\nhooks: {pre_tool_call: [{command: sh -c true}]}";
    write(
        &broker,
        "config.yaml",
        &format!("plugins: {{enabled: [hookwire, observability/langfuse]}}\n{hooks}"),
    );
    write(&broker, "profiles/work/.env", "HOOKWIRE_HOME=/elsewhere");
    write(&broker, "profiles/new/.env", "");
    broker.reload(&format!(
        "{plugins}profiles: {{default: {{plugins: [tracer, script]}}, work: {{plugins: [tracer]}}, wrok: }}"
    ));
    let (code, printed) = doctor(&broker);
    assert_eq!(code, Some(1));
    for words in [
        "new: Hermes does not load the bridge in it, so none of its hooks arrive\n    fix: run `hookwire hermes enable --profile new`",
        "new: it is a Hermes profile, and is not listed",
        "wrok: it is in hookwire.yaml, and Hermes has no such profile",
        "work: its bridge looks for a broker in another home",
        "work: plugin `tracer` is degraded",
        "default: plugin `tracer` also runs in Hermes's process",
        "default: plugin `script` also runs in Hermes",
    ] {
        assert!(
            printed.contains(&format!("problem: {words}")),
            "{words}\n{printed}"
        );
    }
}

#[test]
fn an_edit_that_was_not_reloaded_is_a_problem() {
    let broker = Broker::ready(&guarded("", "config: {block: Old.}"));
    let is_stale = || doctor(&broker).1.contains("has changed since");
    broker.configure(&guarded("", "config: {block: New.}"));
    assert!(is_stale());
    broker.succeeds(&["reload"]);
    assert!(!is_stale());
}

#[test]
fn a_policy_that_enforces_no_rule_is_named_in_status_and_doctor() {
    let broker = Broker::ready(
        "plugins:
  rules:
    builtin: policy
    config: {rules: [{name: trial, mode: shadow, when: 'tool == \"terminal\"', block: No.}]}
profiles:
  trying: {plugins: [rules]}
  emptied: {plugins: [rules: {config: {except: [trial]}}]}
  guarded: {plugins: [rules: {config: {presets: [git]}}]}",
    );
    let (status, report) = (broker.succeeds(&["status"]), doctor(&broker).1);
    for (profile, is_named) in [("trying", true), ("emptied", true), ("guarded", false)] {
        assert_eq!(
            broker.plugin(profile, "rules")["enforces_no_rule"],
            is_named
        );
        let note = format!("{profile}/rules: warning: it enforces no rule");
        assert_eq!(status.contains(&note), is_named, "{status}");
        let warning = format!("warning: {profile}: plugin `rules`: it enforces no rule");
        assert_eq!(report.contains(&warning), is_named, "{report}");
    }
}
