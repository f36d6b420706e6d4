//! Tests that `capture` limits what a plugin or the disk gets of an event, and never changes what
//! runs.

use serde_json::json;

use crate::support::*;

#[test]
fn capture_is_enforced_before_the_plugin_or_the_disk_and_never_alters_what_is_judged() {
    let broker = Broker::ready(
        r"redact: {patterns: ['TICKET-\d+'], keys: [pin]}
plugins:
  masked: {builtin: jsonl, capture: redacted, delivery: durable}
  bare: {builtin: jsonl, capture: metadata}
  whole: {builtin: jsonl}
  guard: {command: ['${SCRIPTED}'], capture: redacted, hooks: {pre_tool_call: {role: veto, deadline: 20s}}}
  blind: {command: ['${SCRIPTED}'], capture: metadata, hooks: {pre_tool_call: {role: transform, deadline: 20s}}}
profiles: {work: {plugins: [masked, bare, whole, guard, blind]}}",
    );
    let args = json!({"command": "PASSWORD=hunter2 run TICKET-7", "pin": 1234});
    let payload =
        json!({"tool_name": "terminal", "args": args, "note": args.to_string(), "task_id": "k"});
    broker.emit("pre_tool_call", "work", payload.clone());
    broker.call(
        "work",
        json!({"script": {"block": "Not with token=hunter2"}}),
    );

    let masked_args = json!({"command": "PASSWORD=[REDACTED] run [REDACTED]", "pin": "[REDACTED]"});
    let masked = broker.observed("work", "masked", 2);
    assert_eq!(
        (&masked[0]["payload"]["args"], &masked[0]["payload"]["note"]),
        (&masked_args, &json!(masked_args.to_string()))
    );
    assert_eq!(
        masked[1]["decision"]["message"],
        "Not with token=[REDACTED]"
    );
    let bare = broker.observed("work", "bare", 2);
    assert_eq!(
        bare[0]["payload"],
        json!({"tool_name": "terminal", "task_id": "k"})
    );
    assert!(bare[1]["decision"]["verdict"] == "block" && bare[1]["decision"]["message"].is_null());
    assert_eq!(broker.observed("work", "whole", 2)[0]["payload"], payload);

    let call = |plugin| broker.lines("work", plugin, "calls.jsonl")[0]["payload"].clone();
    assert_eq!(
        (&call("guard")["args"], &call("guard")["note"]),
        (&args, &json!(masked_args.to_string()))
    );
    assert_eq!(
        call("blind"),
        json!({"tool_name": "terminal", "args": args, "task_id": "k"})
    );
    let stored = std::fs::read_dir(broker.path("data/queues.d"))
        .unwrap()
        .flat_map(|file| std::fs::read(file.unwrap().path()).unwrap());
    let stored = String::from_utf8_lossy(&stored.collect::<Vec<_>>()).into_owned();
    assert!(
        stored.contains("PASSWORD=")
            && !stored.contains("hunter2")
            && !broker.log().contains("hunter2")
    );
}
