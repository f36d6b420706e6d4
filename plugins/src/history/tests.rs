use std::fs;

use hookwire_history::History;
use hookwire_sdk::{
    Harness, Retry,
    proto::{catalogue::Catalogue, v1::UsageRequest},
};
use serde_json::{Value, json};

use super::*;

/// The fields in which Hermes repeats the conversation.
const REPEATED: [&str; 6] = [
    "conversation_history",
    "request_messages",
    "request",
    "original_request",
    "system_prompt",
    "middleware_trace",
];

#[test]
fn every_hook_with_a_conversation_asks_for_all_its_other_fields() {
    let defaults: Value = serde_yaml::from_str(DEFAULTS).unwrap();
    for (name, hook) in &Catalogue::bundled().hooks {
        if !hook.content.iter().any(|it| REPEATED[..5].contains(&&**it)) {
            continue;
        }
        let asked = defaults["hooks"][name]["fields"].as_array().expect(name);
        for field in hook.metadata.iter().chain(&hook.content) {
            let is_repeated = REPEATED.contains(&field.as_str())
                || (name == "pre_api_request" && field == "user_message");
            assert_eq!(
                asked.contains(&json!(field)),
                !is_repeated,
                "{name} {field}"
            );
        }
    }
}

#[tokio::test]
async fn events_wait_while_the_file_is_damaged_and_are_stored_once_it_is_moved_away() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("history.sqlite");
    fs::write(&path, "x".repeat(5000)).unwrap();
    let harness = Harness::new(plugin())
        .data_dir(folder.path().join("default"))
        .config(json!({"keep": "100years", "prices": {"m": {"input": 0, "output": 2}}}));
    harness.welcome();
    assert!(harness.problem().unwrap().contains("is damaged"));

    let request = json!({"model": "m", "usage": {"output_tokens": 500_000}});
    let outcome = harness.observe_held("post_api_request", &request).await;
    assert!(outcome.unwrap_err().is::<Retry>());

    fs::remove_file(&path).unwrap();
    let outcome = harness.observe_held("post_api_request", &request).await;
    outcome.unwrap();
    let usage = History::open(&path)
        .unwrap()
        .usage(&UsageRequest::default());
    assert_eq!(usage.unwrap().rows[0].totals.unwrap().cost, 1.0);
}

#[test]
fn a_size_without_a_unit_and_an_unknown_key_are_mistakes() {
    assert!(check(&json!({"keep": "90days", "bytes": "2GiB"})).is_ok());
    for wrong in [json!({"bytes": 500}), json!({"keep": 30}), json!({"a": 1})] {
        assert!(check(&wrong).is_err(), "{wrong}");
    }
}
