//! Loads configurations with the real bundled plugins. The configuration's own crate knows none of
//! them, and tests the same rules with stand-ins.

use std::path::Path;

use hookwire::{Config, Environment};

/// Returns the mistakes of a file whose one plugin has these keys, on line 3.
fn mistakes(keys: &str) -> Vec<String> {
    let source =
        format!("version: 1\nplugins:\n  p: {{{keys}}}\nprofiles:\n  work: {{plugins: [p]}}\n");
    match Config::parse(&source, Path::new("/etc/hookwire.yaml"), Environment::new()) {
        Ok(_) => Vec::new(),
        Err(mistakes) => mistakes.0,
    }
}

#[test]
fn each_mistake_in_a_bundled_plugin_names_its_remedy() {
    for (keys, wanted) in [
        ("builtin: jsonn", "did you mean `jsonl`?"),
        (
            "builtin: jsonl, hooks: {pre_tool_call: veto}",
            "only observes",
        ),
        (
            "hooks: {'*': observe}, builtin: jsonl, config: {pth: x}",
            "unknown field `pth`",
        ),
    ] {
        let found = mistakes(keys);
        assert!(
            matches!(&found[..], [one] if one.contains(":3: ") && one.contains(wanted)),
            "{keys}: {found:?}"
        );
    }
}

#[test]
fn a_shell_hook_is_run_by_the_builtin_exec() {
    let found = mistakes("exec: [sh], hooks: {pre_tool_call: veto}");
    assert!(found.is_empty(), "{found:?}");
}

#[test]
fn each_builtins_defaults_can_be_read() {
    for builtin in hookwire_plugins::BUILTINS {
        let defaults = hookwire_config::yaml::parse(builtin.defaults);
        assert!(defaults.is_ok(), "{}", builtin.name);
    }
}
