//! Runs real shell scripts through the `exec` builtin.

use hookwire_sdk::{Answer, Harness};
use serde_json::json;

use super::*;

const CALL: &str = r#"{"tool_name":"terminal","args":{"command":"ls \u00e9 a\/b","n":1.0,"id":9007199254740993},
    "session_id":"s1","turn_id":"t, 1"}"#;

fn harness(script: &str) -> Harness {
    Harness::new(plugin())
        .profile("work")
        .config(json!({"command": ["sh", "-c", script], "timeout": "200ms"}))
}

async fn says(script: &str) -> Result<Answer, String> {
    harness(script)
        .decide("pre_tool_call", CALL)
        .await
        .map_err(|error| error.to_string())
}

#[tokio::test]
async fn stdin_is_what_hermes_writes_to_the_byte() {
    let wanted = r#"{"hook_event_name": "pre_tool_call", "tool_name": "terminal", "tool_input": {"command": "ls é a/b", "n": 1.0, "id": 9007199254740993}, "session_id": "s1", "cwd": "", "profile": "work", "extra": {"turn_id": "t, 1"}}"#;
    assert_eq!(says("cat >&2; exit 2").await, Ok(Answer::block(wanted)));
}

#[tokio::test]
async fn other_hooks_have_null_tool_fields_and_the_parents_session() {
    let answer = harness("cat >&2; exit 2")
        .decide("pre_verify", json!({"parent_session_id": "p"}))
        .await
        .unwrap();
    assert!(
        answer
            .message()
            .contains(r#""tool_name": null, "tool_input": null, "session_id": "p""#)
    );
}

#[tokio::test]
async fn each_directive_is_understood() {
    for (script, wanted) in [
        ("true", Answer::allow()),
        ("echo '{}'", Answer::allow()),
        (
            r#"echo '{"action": "block", "message": "m"}'"#,
            Answer::block("m"),
        ),
        (
            r#"echo '{"decision": "block", "reason": "r"}'"#,
            Answer::block("r"),
        ),
        (
            r#"echo '{"action": "approve", "decision": "block", "reason": 3}'"#,
            Answer::block(""),
        ),
        (
            r#"echo '{"action": "block", "message": "m"}'; exit 1"#,
            Answer::block("m"),
        ),
        (
            r#"echo '{"action": "approve", "message": "sure?"}'"#,
            Answer::ask("sure?"),
        ),
        ("echo junk; echo why >&2; exit 2", Answer::block("why")),
    ] {
        assert_eq!(says(script).await, Ok(wanted), "{script}");
    }
    let added = harness(r#"echo '{"context": "c"}'"#)
        .decide("pre_llm_call", "{}")
        .await
        .unwrap();
    assert_eq!(added.context(), Some("c"));
    let verify = harness(r#"echo '{"action": "continue", "message": "more"}'"#)
        .decide("pre_verify", "{}")
        .await;
    assert_eq!(verify.unwrap(), Answer::block("more"));
}

#[tokio::test]
async fn modify_keeps_the_other_arguments_exactly() {
    let wanted =
        Answer::allow().with_json(r#"{"command":"pwd","n":1.0,"id":9007199254740993,"new":1}"#);
    for said in [
        r#""action": "modify", "args""#,
        r#""decision": "modify", "tool_input""#,
    ] {
        assert_eq!(
            says(&format!(
                r#"echo '{{{said}: {{"command": "pwd", "new": 1}}}}'"#
            ))
            .await,
            Ok(wanted.clone())
        );
    }
}

#[tokio::test]
async fn anything_else_is_a_failure() {
    for (script, reason) in [
        ("echo oops >&2; exit 1", "exit status: 1: oops"),
        ("kill -9 $$", "signal: 9"),
        ("echo hello", "one JSON object"),
        ("echo '[]'", "one JSON object"),
        (r#"echo '{"action": "deny"}'"#, "none of block"),
        (r#"echo '{"action": true}'"#, "not a string"),
        (
            r#"echo '{"action": "modify", "args": []}'"#,
            "without an object",
        ),
        (
            r#"echo '{"hookSpecificOutput": {"permissionDecision": "deny"}}'"#,
            "Hermes does not know",
        ),
        (
            r#"echo '{"action": "block", "action": "allow"}'"#,
            "duplicate key",
        ),
        ("yes", "32 MiB"),
    ] {
        let failure = says(script).await.unwrap_err();
        assert!(failure.contains(reason), "{script}: {failure}");
    }
}

#[tokio::test]
async fn a_script_need_not_read_a_large_input() {
    let payload = json!({"args": {"text": "x".repeat(1 << 20)}});
    assert_eq!(
        harness("true")
            .decide("pre_tool_call", payload)
            .await
            .unwrap(),
        Answer::allow()
    );
}

#[tokio::test]
async fn an_observing_script_has_a_time_limit() {
    let error = harness("sleep 600")
        .observe("on_session_end", "{}")
        .await
        .unwrap_err();
    assert_eq!(error.to_string(), "the script was killed after 200ms");
}

#[tokio::test]
async fn exit_code_75_is_a_retry_for_an_observer_and_a_failure_on_a_call() {
    let exiting = |code: u8| {
        let command = json!(["sh", "-c", format!("exit {code}")]);
        Harness::new(plugin()).config(json!({"command": command}))
    };
    for (code, is_retry) in [(75, true), (1, false)] {
        let error = exiting(code)
            .observe("post_tool_call", CALL)
            .await
            .unwrap_err();
        assert_eq!(error.is::<Retry>(), is_retry);
    }
    assert!(says("exit 75").await.unwrap_err().contains("75"));
}

#[tokio::test]
async fn a_script_that_cannot_start_or_is_terminated_does_not_consume_its_event() {
    for command in [json!(["/no/such/script"]), json!(["sh", "-c", "kill $$"])] {
        let harness = Harness::new(plugin()).config(json!({"command": command}));
        let error = harness.observe("post_tool_call", CALL).await.unwrap_err();
        assert!(error.is::<Retry>(), "{command}: {error}");
    }
}
