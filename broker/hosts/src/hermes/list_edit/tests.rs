//! Edits lists in each layout that people write, and compares the whole text.

use serde_json::json;

use super::*;

const HOOKS: ListPath = ["hooks", "pre_tool_call"];

fn set(source: &str, list: &str, is_listed: bool) -> Result<String> {
    let edit = if is_listed { add } else { remove };
    edit(source, ["plugins", list], &json!("hookwire"))
}

#[test]
fn a_mapping_is_added_and_removed_in_each_layout() {
    let item = json!({"command": "say 'a, b' #1", "timeout": 5});
    for (with, without) in [
        (
            "hooks:\n  pre_tool_call:\n  - command: \"say 'a, b' #1\"\n    timeout: 5\n  # c\n  - command: b\nz: 1\n",
            "hooks:\n  pre_tool_call:\n  # c\n  - command: b\nz: 1\n",
        ),
        (
            "hooks:\n  pre_tool_call:\n    - command: b\n    - timeout: 5\n      command: >-\n        say 'a,\n        b' #1",
            "hooks:\n  pre_tool_call:\n    - command: b\n",
        ),
        (
            r#"{"hooks": {"pre_tool_call": [{"command": "b"}, {"command": "say 'a, b' #1", "timeout": 5}]}}"#,
            r#"{"hooks": {"pre_tool_call": [{"command": "b"}]}}"#,
        ),
    ] {
        assert_eq!(remove(with, HOOKS, &item).unwrap(), without);
        let added = add(without, HOOKS, &item).unwrap();
        assert_eq!(
            items(&added, HOOKS).unwrap(),
            [item.clone(), json!({"command": "b"})]
        );
        assert_eq!(remove(&added, HOOKS, &item).unwrap(), without);
    }
}

#[test]
fn only_empty_keys_that_the_original_lacked_are_pruned() {
    for (source, original, pruned) in [
        (
            "a: 1\nhooks:\n  pre_tool_call:\nb: 2\n",
            "a: 1",
            "a: 1\nb: 2\n",
        ),
        ("hooks:\n  pre_tool_call: []\n", "hooks: {}", "hooks:\n"),
        ("{hooks: {pre_tool_call: []}, a: 1}", "", "{a: 1}"),
        (
            "hooks:\n  pre_tool_call:\n  other: [a]\n",
            "",
            "hooks:\n  other: [a]\n",
        ),
        (
            "hooks: {pre_tool_call: [a]}",
            "",
            "hooks: {pre_tool_call: [a]}",
        ),
    ] {
        assert_eq!(prune(source, HOOKS, original).unwrap(), pruned);
    }
}

#[test]
fn each_layout_is_edited_in_place_and_can_be_put_back() {
    for (before, after, restored) in [
        (
            "",
            "plugins:\n  enabled:\n    - hookwire\n",
            "plugins:\n  enabled:\n",
        ),
        (
            "# é\na: 1 # b",
            "# é\na: 1 # b\nplugins:\n  enabled:\n    - hookwire\n",
            "# é\na: 1 # b\nplugins:\n  enabled:\n",
        ),
        (
            "{a: 1}",
            "{plugins: {enabled: [hookwire]}, a: 1}",
            "{plugins: {enabled: []}, a: 1}",
        ),
        (
            "plugins: # p\nb: 1\n",
            "plugins: # p\n  enabled:\n    - hookwire\nb: 1\n",
            "plugins: # p\n  enabled:\nb: 1\n",
        ),
        (
            "plugins: {}\n",
            "plugins: {enabled: [hookwire]}\n",
            "plugins: {enabled: []}\n",
        ),
        (
            "plugins:\n  x: 1\n",
            "plugins:\n  enabled: [hookwire]\n  x: 1\n",
            "plugins:\n  enabled: []\n  x: 1\n",
        ),
        (
            "plugins:\n  enabled: null\n",
            "plugins:\n  enabled: [hookwire]\n",
            "plugins:\n  enabled: []\n",
        ),
        (
            "plugins:\n  enabled: [] # e\n",
            "plugins:\n  enabled: [hookwire] # e\n",
            "",
        ),
        (
            "é: é\nplugins: {enabled: [a, b]}\n",
            "é: é\nplugins: {enabled: [hookwire, a, b]}\n",
            "",
        ),
        (
            "plugins:\n  enabled:\n  # c\n  - a # d\n",
            "plugins:\n  enabled:\n  # c\n  - hookwire\n  - a # d\n",
            "",
        ),
        (
            "\u{feff}plugins:\r\n  enabled:\r\n    - a\r\n",
            "\u{feff}plugins:\r\n  enabled:\r\n    - hookwire\r\n    - a\r\n",
            "",
        ),
    ] {
        assert_eq!(set(before, "enabled", true).unwrap(), after);
        assert_eq!(set(after, "enabled", true).unwrap(), after);
        assert_eq!(
            set(after, "enabled", false).unwrap(),
            if restored.is_empty() {
                before
            } else {
                restored
            }
        );
    }
}

#[test]
fn a_removal_keeps_comments_and_neighbours() {
    for (before, after) in [
        (
            "plugins:\n  disabled:\n    - hookwire # why\n    - a\n",
            "plugins:\n  disabled:\n     # why\n    - a\n",
        ),
        (
            "plugins: {disabled: [a, 'hookwire', b, hookwire]}",
            "plugins: {disabled: [a, b]}",
        ),
    ] {
        assert_eq!(set(before, "disabled", false).unwrap(), after);
    }
}

#[test]
fn an_edit_that_would_change_anything_else_is_refused() {
    for source in [
        "tools: &shared [a]\nplugins: {enabled: *shared}",
        "plugins: {enabled: a}",
        "plugins: [a]",
        "- a",
        "a: [",
    ] {
        assert!(set(source, "enabled", true).is_err(), "{source}");
    }
}
