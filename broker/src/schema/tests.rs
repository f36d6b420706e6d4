use super::*;
use crate::config;

const PROBE: &str = "no-such-name";

/// Calls `check` for each place at which the outline has `keys` or `choices`, with a document that
/// has [`PROBE`] there, and the names that the outline allows instead.
fn visit(
    outline: &Value,
    at: &Value,
    wrap: &dyn Fn(Value) -> Value,
    check: &mut dyn FnMut(Value, Vec<String>),
) {
    if let Some(reference) = at["$ref"].as_str() {
        return visit(
            outline,
            outline.pointer(&reference[1..]).unwrap(),
            wrap,
            check,
        );
    }
    if let Some(keys) = at["keys"].as_object().or(at["properties"].as_object()) {
        check(wrap(json!({PROBE: 1})), keys.keys().cloned().collect());
        for (key, value) in keys {
            visit(outline, value, &|inner| wrap(json!({key: inner})), check);
        }
    }
    if at["choices"].is_array() {
        check(
            wrap(json!(PROBE)),
            serde_json::from_value(at["choices"].clone()).unwrap(),
        );
    }
    for (keyword, key) in [("additionalProperties", "p"), ("by_hook", "pre_tool_call")] {
        if at[keyword].is_object() {
            visit(
                outline,
                &at[keyword],
                &|inner| wrap(json!({key: inner})),
                check,
            );
        }
    }
    if at["items_or_one"].is_object() {
        visit(
            outline,
            &at["items_or_one"],
            &|inner| wrap(json!([inner])),
            check,
        );
    }
    for alternative in at["anyOf"].as_array().into_iter().flatten() {
        visit(outline, alternative, wrap, check);
    }
}

/// Adds what the loader needs before it reads the place that has the probe.
fn completed(mut document: Value) -> Value {
    let add = |map: Option<&mut Value>, keys: Value| {
        if let Some(Value::Object(map)) = map {
            for (key, value) in keys.as_object().unwrap() {
                map.entry(key).or_insert(value.clone());
            }
        }
    };
    add(
        document.pointer_mut("/canaries/0"),
        json!({"command": "ls"}),
    );
    add(
        document.pointer_mut("/store/nats"),
        json!({"url": "nats://127.0.0.1"}),
    );
    let plugin = &document["plugins"]["p"];
    let kind = match () {
        () if plugin.get("tls").is_some() => json!({"address": "https://127.0.0.1:1"}),
        () if plugin.get("ignore").or(plugin.get("role")).is_some() => {
            json!({"hermes_plugin": "x", "python": "sh"})
        }
        () => json!({"exec": "sh"}),
    };
    add(document.pointer_mut("/plugins/p"), kind);
    add(
        document.pointer_mut("/plugins/p"),
        json!({"hooks": {"pre_tool_call": "veto"}}),
    );
    add(
        document.pointer_mut("/plugins/p/hooks/pre_tool_call"),
        json!({"role": "veto"}),
    );
    add(
        document.pointer_mut("/plugins/p/env_from"),
        json!({"file": "f", "keys": "K"}),
    );
    add(
        Some(&mut document),
        json!({"version": 1, "profiles": {"p": {"plugins": ["p"]}}}),
    );
    document
}

#[test]
fn the_schema_has_exactly_the_keys_and_choices_that_the_loader_takes() {
    let (outline, loader) = (outline(), config::loader());
    let mut places = 0;
    visit(
        &outline,
        &outline,
        &|root| root,
        &mut |document, mut described| {
            // An amendment has the keys of a definition, which are compared there.
            if document.pointer("/profiles/p/plugins").is_some() {
                return;
            }
            let source = completed(document).to_string();
            let mut taken = loader.names_in_place_of(PROBE, &source);
            described.sort();
            taken.sort();
            assert_eq!(described, taken, "{source}");
            places += 1;
        },
    );
    assert!(places > 40, "{places}");
}

#[test]
fn the_schema_finds_a_misspelt_key_a_wrong_choice_and_a_wrong_type() {
    let schema = jsonschema::validator_for(&generate()).unwrap();
    let with = |keys: &str| {
        edit::content(&format!(
            "{{version: 1, x-a: 1, plugins: {{p: {{{keys}}}}}}}"
        ))
        .unwrap()
    };
    for right in [
        "builtin: jsonl",
        "command: a, hooks: {'*': observe}",
        "delivery: '${D}'",
        "queue: ~",
    ] {
        assert!(schema.is_valid(&with(right)), "{right}");
    }
    for wrong in [
        "builtin: json",
        "comand: a",
        "hooks: {pre_tool_call: {role: vito}}",
        "queue: 3",
    ] {
        assert!(!schema.is_valid(&with(wrong)), "{wrong}");
    }
}
