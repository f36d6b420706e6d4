//! Tests the commands for a plugin's author. The projects that `new` writes are built by the tests
//! of the examples, not here.

use std::fs;

use hookwire_proto::catalogue::{Catalogue, Transform};

use crate::support::*;

#[test]
fn the_bundled_plugins_conform() {
    let broker = Broker::configured("");
    let rules = r#"{"rules": [{"when": "tool == 'terminal'", "block": "No."}]}"#;
    for (name, config) in [
        ("jsonl", r#"{"path": "events.jsonl"}"#),
        ("policy", rules),
        ("tracer", "{}"),
    ] {
        let printed = broker.succeeds(&[
            "conformance",
            "--tcp",
            "--patience",
            "60s",
            "--config",
            config,
            "--junit",
            "out.xml",
            "--",
            HOOKWIRE,
            "plugin",
            name,
        ]);
        // None of these plugins provides anything, and each either decides or observes.
        assert!(
            printed.contains(" 0 failed, 2 skipped") && printed.contains("declare invoking"),
            "{printed}"
        );
        assert!(
            fs::read_to_string(broker.path("out.xml"))
                .unwrap()
                .contains(r#"failures="0""#)
        );
    }
}

#[test]
fn a_program_that_never_connects_fails_the_kit_and_is_ended() {
    let broker = Broker::configured("");
    let said = broker.fails(&[
        "conformance",
        "--start-within",
        "2s",
        "--",
        "sh",
        "-c",
        "sleep 600 & echo $! > pid; wait",
    ]);
    assert!(said.contains("does not conform"), "{said}");
    until("its child has ended", || {
        !is_running(pid_in(&broker.path("pid")))
    });
    assert!(
        broker
            .fails(&["conformance", "--only", "replys", "--", "true"])
            .contains("did you mean `replies/")
    );
}

#[test]
fn new_leaves_what_exists_alone() {
    let broker = Broker::configured("");
    assert!(
        broker
            .succeeds(&["new", "mine", "--lang", "rust", "--raw"])
            .contains("mine/target/debug/mine")
    );
    fs::write(broker.path("mine/Cargo.toml"), "changed").unwrap();
    assert!(
        broker
            .fails(&["new", "mine", "--lang", "go"])
            .contains("is not empty")
    );
    assert_eq!(
        fs::read_to_string(broker.path("mine/Cargo.toml")).unwrap(),
        "changed"
    );
    assert!(
        broker
            .fails(&["new", "a b", "--lang", "go"])
            .contains("cannot name a plugin")
    );
}

/// Rewrites the reference if it is out of date, so that running this again passes.
#[test]
fn the_reference_of_hooks_is_the_catalogue() {
    let catalogue = Catalogue::bundled();
    let list = |names: &[String]| {
        names
            .iter()
            .map(|name| format!("`{name}`"))
            .collect::<Vec<_>>()
            .join(", ")
    };
    let mut reference = format!(
        "Any hook may have these fields, which hold no content: {}.\n\n\
         | Hook | Powers | Fields with content | Other fields |\n|---|---|---|---|\n",
        list(&catalogue.common_metadata)
    );
    for (name, hook) in &catalogue.hooks {
        let vetoes = hook
            .veto
            .iter()
            .map(|veto| format!("{veto:?}").to_lowercase());
        let transform = hook.transform.map(|transform| match transform {
            Transform::Context => "add context".to_owned(),
            Transform::Object | Transform::Text => format!("replace `{}`", hook.field),
        });
        let powers = vetoes.chain(transform).collect::<Vec<_>>().join(", ");
        reference += &format!(
            "| `{name}` | {powers} | {} | {} |\n",
            list(&hook.content),
            list(&hook.metadata)
        );
    }
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/protocol.md");
    let marker = "<!-- Generated from the catalogue by a test. -->\n";
    let page = fs::read_to_string(path).unwrap();
    let (written, generated) = page.split_once(marker).unwrap();
    if generated != reference {
        fs::write(path, [written, marker, &reference].concat()).unwrap();
        panic!("docs/protocol.md was out of date; commit it");
    }
}

#[test]
fn init_refers_an_editor_to_the_schema_which_its_file_fits() {
    let broker = Broker::configured("");
    fs::remove_file(broker.home.config_file()).unwrap();
    broker.succeeds(&["init"]);
    let text = fs::read_to_string(broker.home.config_file()).unwrap();
    let (_, name) = text.lines().next().unwrap().split_once("$schema=").unwrap();
    let schema = fs::read_to_string(broker.path(name)).unwrap();
    assert_eq!(schema, broker.succeeds(&["schema"]));
    let content = hookwire_config::edit::content(&text).unwrap();
    jsonschema::validate(&schema.parse().unwrap(), &content).unwrap();
}

#[test]
fn a_typed_payload_has_defaults_for_nulls_at_any_depth() {
    use hookwire_sdk::{Event, hooks::PostApiRequest, proto::v1};
    let mut event = v1::Event::new("post_api_request", "work");
    let usage = r#"{"input_tokens": 7, "output_tokens": null, "later": 1}"#;
    event.payload.insert("usage".into(), usage.into());
    event.payload.insert("provider".into(), "null".into());
    let request: PostApiRequest = Event::detached(&event, None).parse().unwrap();
    let usage = request.usage;
    assert_eq!(
        (usage.input_tokens, usage.output_tokens, &*request.provider),
        (7, 0, "")
    );
}
