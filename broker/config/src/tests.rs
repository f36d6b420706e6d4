//! Loads whole files, with stand-ins for the bundled plugins and with no host.

use std::{path::Path, sync::Arc};

use hookwire_core::program::Program;
use serde_json::{Value, json};

use super::*;

/// Stands in for the check of the builtin `jsonl`: the only setting is `paths`, a list of strings.
fn check_jsonl(config: &Value) -> Result<(), Vec<BuiltinMistake>> {
    let mut mistakes = Vec::new();
    for key in config.as_object().unwrap().keys() {
        if key != "paths" {
            mistakes.push(BuiltinMistake {
                pointer: format!("/{key}"),
                message: format!("unknown field `{key}`"),
            });
        }
    }
    let paths = config["paths"].as_array().cloned().unwrap_or_default();
    if let Some(index) = paths.iter().position(|path| !path.is_string()) {
        mistakes.push(BuiltinMistake {
            pointer: format!("/paths/{index}"),
            message: "expected a string".to_owned(),
        });
    }
    if mistakes.is_empty() {
        Ok(())
    } else {
        Err(mistakes)
    }
}

fn loader() -> Loader {
    let exec = Builtin {
        name: "exec",
        defaults: "",
        decides: true,
        check: Box::new(|_| Ok(Default::default())),
    };
    let jsonl = Builtin {
        name: "jsonl",
        defaults: "hooks: {'*': observe}",
        decides: false,
        check: Box::new(|config| check_jsonl(config).map(|()| Default::default())),
    };
    Loader::new(vec![exec, jsonl], Arc::new(NoHost))
}

fn parse(source: &str) -> Result<Config, Mistakes> {
    let environment = Environment::from([
        ("PATH".to_owned(), "/bin:/usr/bin".to_owned()),
        ("HOME".to_owned(), "/home/user".to_owned()),
    ]);
    loader().parse(source, Path::new("/etc/hookwire.yaml"), environment)
}

fn mistakes(source: &str) -> Vec<String> {
    parse(source).err().expect("it has mistakes").0
}

/// A file whose one plugin has these keys, on line 3.
fn with_plugin(keys: &str) -> String {
    format!("version: 1\nplugins:\n  p: {{{keys}}}\nprofiles:\n  work: {{plugins: [p]}}\n")
}

fn names(config: &Config, profile: &str) -> Vec<String> {
    config.routing.profiles[profile]
        .iter()
        .map(|plugin| plugin.name.clone())
        .collect()
}

#[test]
fn a_file_as_people_save_it_loads() {
    let source = "\u{feff}---
version: 1
x-base: &base
  exec: [sleep, 010]
  hooks:
    pre_tool_call: &guard {role: veto}
plugins:
  1e3:
    <<: *base
  007:
    <<: [*base]
    env: {RATE: 1.10, ON: yes, BLANK: }
profiles:
  2024:
    plugins:
      - 007
  no:
    plugins:
  0x10:
  true: {plugins: 007}
budgets:
";
    let config = parse(&source.replace('\n', "\r\n")).unwrap();
    assert_eq!(
        config.routing.profiles.keys().collect::<Vec<_>>(),
        ["2024", "no", "0x10", "true"]
    );
    let plugin = &config.routing.profiles["2024"][0];
    assert_eq!(
        (plugin.name.as_str(), &plugin.config["command"]),
        ("007", &json!(["sleep", "010"]))
    );
    assert_eq!(
        ["RATE", "ON", "BLANK"].map(|name| plugin.env[name].fixed().unwrap()),
        ["1.10", "yes", ""]
    );
    assert_eq!(
        config.warnings,
        ["/etc/hookwire.yaml:8: plugin `1e3` is in no profile, so it never runs"]
    );
}

#[test]
fn mistakes_are_reported_together_and_once_with_line_and_nearest_name() {
    let source = "version: 1
plugins:
  guard:
    command: [sh]
    hooks:
      pre_tool_cal: {role: veto}
      pre_verify: {role: vetto, dedline: 1s}
    env: {KEY: '${MISSING}'}
  guard2: {builtin: jsonl}
  guard2: {builtin: jsonn}
profiles:
  a: {plugins: [guard, gaurd]}
  b: {plugins: [guard]}
budget: {}
";
    let wanted = [
        "6: unknown hook `pre_tool_cal`; did you mean `pre_tool_call`?",
        "7: unknown role `vetto`; did you mean `veto`?",
        "7: unknown key `dedline`; did you mean `deadline`?",
        "8: `${MISSING}` is not set; set it, or write `$$` for a plain `$`",
        "10: duplicate key `guard2`; keep one of them",
        "10: unknown builtin `jsonn`; did you mean `jsonl`?",
        "12: unknown plugin `gaurd`; did you mean `guard`?",
        "14: unknown key `budget`; did you mean `budgets`?",
    ];
    assert_eq!(
        mistakes(source),
        wanted.map(|line| format!("/etc/hookwire.yaml:{line}"))
    );
}

#[test]
fn each_mistake_in_a_plugin_names_its_remedy() {
    let hooked = |hooks: &str| format!("command: [sh], hooks: {{{hooks}}}");
    let observer = |keys: &str| format!("hooks: {{'*': observe}}, {keys}");
    for (keys, wanted) in [
        (
            hooked("post_tool_call: veto"),
            "has no veto; its roles are: track, observe",
        ),
        (hooked("pre_verify: transform"), "has no transform"),
        (hooked("'*': veto"), "may only observe"),
        (
            hooked("post_tool_call: track"),
            "only a plugin that also vetoes, transforms or provides",
        ),
        (hooked("pre_tool_call: "), "give this hook a role"),
        (
            hooked("pre_verify: {role: veto, tools: [a]}"),
            "has no tool",
        ),
        (
            hooked("pre_tool_call: {role: veto, tools: []}"),
            "`tools` is empty",
        ),
        (
            hooked("pre_tool_call: {role: veto, tools: 'a|b'}"),
            "list of globs",
        ),
        (
            hooked("pre_tool_call: {role: veto, tools: 'mcp_.+'}"),
            "list of globs",
        ),
        (
            "builtin: jsonl, hooks: {pre_tool_call: veto}".to_owned(),
            "only observes",
        ),
        (
            hooked("pre_tool_call: {role: veto, deadline: 200}"),
            "a time with its unit",
        ),
        (
            hooked("pre_tool_call: {role: veto, on_failure: allow}"),
            "unknown policy `allow`",
        ),
        (
            hooked("pre_llm_call: {role: transform, on_failure: block}"),
            "remove `on_failure`",
        ),
        (hooked(""), "has no hooks"),
        (hooked(""), "provides: [tools, commands, skills]"),
        (observer(""), "exactly one of"),
        (observer("command: [sh], exec: [sh]"), "exactly one of"),
        (observer("command: sh x.sh"), "write the words as a list"),
        (
            observer("command: [no-such-program]"),
            "`no-such-program` was not found on PATH",
        ),
        (observer("exec: [./passwd]"), "is not executable"),
        (
            observer("command: [sh], env: {HOOKWIRE_TOKEN: x}"),
            "the broker sets",
        ),
        (
            observer("command: [sh, '{profile}'], shared: true"),
            "only its `config` can name the profile",
        ),
        (
            observer("command: [sh], queue: {age: 1d}"),
            "add `delivery: durable`",
        ),
        (
            observer("command: [sh], capture: redact"),
            "did you mean `redacted`?",
        ),
        (
            observer("builtin: jsonl, config: {pth: x}"),
            "unknown field `pth`",
        ),
    ] {
        let found = mistakes(&with_plugin(&keys));
        assert!(
            matches!(&found[..], [one] if one.contains(":3: ") && one.contains(wanted)),
            "{keys}: {found:?}"
        );
    }
}

#[test]
fn each_mistake_in_the_document_names_its_remedy() {
    let profiles = |text: &str| {
        format!("version: 1\nplugins: {{p: {{builtin: jsonl, shared: true}}}}\nprofiles: {text}")
    };
    // Each alias doubles the one before it, so the last stands for billions of values.
    let mut doubling_aliases = "x-0: &a0 [1, 1]\n".to_owned();
    for level in 1..=30 {
        let below = level - 1;
        doubling_aliases += &format!("x-{level}: &a{level} [*a{below}, *a{below}]\n");
    }
    for (source, wanted) in [
        (String::new(), "start it with `version: 1`"),
        ("version: 2".to_owned(), "`version: 1` only"),
        (
            "version: 1\nplugins:\n\tp: 1".to_owned(),
            "indent with spaces",
        ),
        (profiles("{../up: }"), "cannot name a profile"),
        (profiles("{work: [p]}"), "goes under `plugins:`"),
        (profiles("{work: {plugins: [p, p]}}"), "listed twice"),
        (
            profiles("{work: {plugins: [p: {env: {A: b}}]}}"),
            "no `env` by profile",
        ),
        (
            "version: 1\nhooks: {mine: {transform: text}}".to_owned(),
            "name the `field`",
        ),
        (
            "version: 1\nredact: {patterns: ['(']}".to_owned(),
            "regular expression: unclosed group",
        ),
        ("[".repeat(1_000_000), "nests too deeply"),
        ("- ".repeat(100_000), "recursion limit"),
        (doubling_aliases, "cannot be read as YAML"),
    ] {
        let found = mistakes(&source);
        assert!(
            matches!(&found[..], [one] if one.contains(wanted)),
            "{wanted}: {found:?}"
        );
    }
}

#[test]
fn an_entry_merges_env_config_and_hooks_by_key_and_star_comes_first() {
    let config = parse(
        "version: 1
plugins:
  own: {builtin: jsonl}
  all:
    command: [sh]
    env: {A: 1, B: 1}
    config: {a: 1, b: {x: 1}}
    hooks: {pre_tool_call: {role: veto, deadline: 2s}, pre_verify: veto}
profiles:
  work:
    plugins:
      - own
      - all: {command: [cat], env: {B: 2}, config: {b: {y: 2}}, hooks: {pre_tool_call: observe}}
  home:
  '*': {plugins: [all]}",
    )
    .unwrap();
    assert_eq!(
        (names(&config, "work"), names(&config, "home")),
        (vec!["all".into(), "own".into()], vec!["all".into()])
    );
    let amended = &config.routing.profiles["work"][0];
    let plain = &config.routing.profiles["home"][0];
    assert_eq!(
        ["A", "B"].map(|name| amended.env[name].fixed().unwrap()),
        ["1", "2"]
    );
    assert_eq!(amended.config, json!({"a": 1, "b": {"y": 2}}));
    assert!(
        matches!(&amended.program, Program::Command(words) if words[0].fixed().unwrap() == "cat")
    );
    assert_eq!(
        amended
            .subscriptions
            .iter()
            .map(|subscription| subscription.roles.names().join(""))
            .collect::<Vec<_>>(),
        ["observe", "veto"]
    );
    assert!(plain.subscriptions[0].roles.veto && plain.env["B"].fixed().unwrap() == "1");
}

#[test]
fn deadlines_and_failure_policies_have_the_stated_defaults() {
    let hooks = "pre_tool_call: veto, pre_gateway_dispatch: veto, \
                 tool_request: transform, mine: {role: veto, fields: [a]}";
    let added =
        "hooks: {mine: {veto: [block], fail_closed: true, field: x}}\nbudgets: {mine: 300ms}";
    let config =
        parse(&(with_plugin(&format!("command: [sh], hooks: {{{hooks}}}")) + added)).unwrap();
    let subscriptions = &config.routing.profiles["work"][0].subscriptions;
    let found: Vec<_> = subscriptions
        .iter()
        .map(|hook| (hook.deadline.as_millis(), hook.interest.fail_closed))
        .collect();
    assert_eq!(
        found,
        [(1000, true), (100, false), (1000, false), (300, true)]
    );
    let fields = subscriptions[3]
        .interest_in(
            &config.routing.catalogue.hooks["mine"],
            &config.routing.catalogue,
        )
        .fields
        .unwrap()
        .fields;
    assert_eq!(
        fields.keys().collect::<Vec<_>>(),
        ["a", "x"],
        "a guard always gets the field that it judges"
    );
}

#[test]
fn the_star_hook_leaves_out_middleware_and_deltas_and_yields_to_a_name() {
    let config = parse(&with_plugin(
        "command: [sh], hooks: {'*': observe, pre_tool_call: veto}",
    ))
    .unwrap();
    let subscription =
        |hook| config.routing.profiles["work"][0].subscription(hook, &config.routing.catalogue);
    let hooks = [
        "post_tool_call",
        "pre_tool_call",
        "tool_request",
        "llm_request",
        "on_stream_delta",
    ];
    assert_eq!(
        hooks.map(subscription),
        [Some(0), Some(1), None, None, None]
    );
}

#[test]
fn a_missing_script_and_an_unknown_field_are_warned_of() {
    let warnings = parse(&with_plugin(
        "exec: [sh, gone.sh], hooks: {'*': observe}, fields: [tool_nmae]",
    ))
    .unwrap()
    .warnings;
    assert!(
        warnings[0].contains("/etc/gone.sh does not exist") && warnings[1].contains("`tool_name`?"),
        "{warnings:?}"
    );
}

#[test]
fn a_builtins_mistake_is_reported_at_the_line_of_the_value() {
    let source = "version: 1
plugins:
  p:
    builtin: jsonl
    config:
      paths:
        - a
        - 2
profiles: {work: {plugins: [p]}}";
    assert_eq!(
        mistakes(source),
        ["/etc/hookwire.yaml:8: the `config` of plugin `p` is wrong: expected a string"]
    );
}

#[test]
fn a_loader_without_builtins_refuses_a_shell_hook() {
    let source = with_plugin("exec: [sh], hooks: {pre_tool_call: veto}");
    let result = Loader::bare().parse(&source, Path::new("/etc/hookwire.yaml"), Environment::new());
    let found = result.err().unwrap().to_string();
    assert!(found.contains("cannot run shell hooks"), "{found}");
}

const NATS_STORE: &str = "version: 1\nstore: {nats: {url: 'nats://127.0.0.1', consume: 1/8}}";

#[cfg(feature = "nats")]
#[test]
fn a_share_of_a_nats_store_is_an_index_and_a_count() {
    let Store::Nats(settings) = parse(NATS_STORE).unwrap().store else {
        panic!("the store is on NATS");
    };
    assert_eq!(settings.share, Some((1, 8)));
}

#[cfg(not(feature = "nats"))]
#[test]
fn a_build_without_nats_refuses_a_nats_store() {
    let found = mistakes(NATS_STORE);
    assert!(
        matches!(&found[..], [one] if one.contains(":2: this build of hookwire has no NATS")),
        "{found:?}"
    );
}

#[test]
fn a_secret_file_is_read_whole_or_refused() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("secret");
    let source = with_plugin(&format!(
        "hooks: {{pre_tool_call: veto}}, token_file: '{}'",
        path.display()
    ));
    std::fs::write(&path, "x".repeat(1 << 20)).unwrap();
    assert!(parse(&source).is_ok() && hookwire_home::env_file::read_all(&path).is_ok());

    std::fs::write(&path, "x".repeat((1 << 20) + 1)).unwrap();
    let of_env_file = hookwire_home::env_file::read_all(&path)
        .unwrap_err()
        .to_string();
    for message in [mistakes(&source).concat(), of_env_file] {
        assert!(message.contains("over the limit of 1 MiB"), "{message}");
    }
}

#[test]
fn a_text_in_place_of_a_map_is_not_quoted() {
    let keys = "exec: [sleep], hooks: {pre_tool_call: veto}, env: TOKEN=hush";
    let found = mistakes(&with_plugin(keys)).concat();
    assert!(found.contains("expected a map") && !found.contains("hush"));
}
